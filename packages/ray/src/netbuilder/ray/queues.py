"""Queues that several nodes share. One node owns the queue, and the others access it through a proxy."""

import enum
import math
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from netbuilder.extend.operators import BlobsQueue, RunContext

from .pickling import deserialize, serialize
from .write_log import WriteLog

# A blocked request is rejected after this long, so that blocked requests cannot occupy all threads of an actor.
_REQUEST_TIMEOUT_SECONDS = 0.5
_RETRY_RESPONSE = "retry"


class QueueMethod(enum.Enum):
    PUT = enum.auto()
    GET = enum.auto()
    LEAVE = enum.auto()
    CLOSE = enum.auto()


class _TimeoutWaiter:
    """Replaces the `RunContext` for a request from another node. An unlimited wait raises `TimeoutError` instead."""

    def wait(
        self,
        condition: threading.Condition,
        is_ready: Callable[[], Any],
        description: str,
        owner: object,
        timeout: float | None,
    ) -> bool:
        with condition:
            became_ready = bool(condition.wait_for(is_ready, timeout or _REQUEST_TIMEOUT_SECONDS))
        if not (became_ready or timeout):
            raise TimeoutError(description)
        return became_ready


class OwnedQueue(BlobsQueue):
    """A shared queue on the node that stores its records. It closes when all readers or all writers have left."""

    def __init__(self, queue: BlobsQueue, node_counts: Mapping[str, int]) -> None:
        super().__init__(queue.name, queue.capacity, queue.blob_count, None)
        self.records = queue.records
        self.is_closed = queue.is_closed
        self.transfer_count = 0
        self._node_counts = Counter(node_counts)

    def leave(self, side: str) -> None:
        with self._lock:
            self._node_counts[side] -= 1
        if not self._node_counts[side]:
            self.close()

    def handle_request(self, method: QueueMethod, argument: Any) -> Any:
        waiter: Any = _TimeoutWaiter()
        response: Any = None
        try:
            if method is QueueMethod.PUT:
                response = self.put(deserialize(argument), waiter)
            elif method is QueueMethod.GET:
                response = serialize(self.get(waiter), f"a record of queue {self.name!r}")
            elif method is QueueMethod.LEAVE:
                self.leave(argument)
            else:
                self.close()
        except TimeoutError:
            return _RETRY_RESPONSE
        self.transfer_count += 1
        return response


class QueueProxy(BlobsQueue):
    """Each call returns once the owner has completed it, so back-pressure and closing are as on one node."""

    def __init__(self, name: str, blob_count: int, owner_actor: Any, write_log: WriteLog) -> None:
        super().__init__(name, 1, blob_count, None)
        self._owner_actor = owner_actor
        self._write_log = write_log

    def put(self, record: Sequence[Any], run: RunContext) -> bool:
        data = serialize(tuple(record), f"a record of queue {self.name!r}")
        return bool(self._call_with_retries(QueueMethod.PUT, data, run, "write to the full queue", None))

    def get(self, run: RunContext, seconds: float | None = None) -> Sequence[Any] | None:
        data = self._call_with_retries(QueueMethod.GET, None, run, "read the empty queue", seconds)
        record: Sequence[Any] | None = deserialize(data)
        return record

    def close(self) -> None:
        self._receive_response(self._send_request(QueueMethod.CLOSE, None))

    def leave(self, side: str) -> None:
        self._receive_response(self._send_request(QueueMethod.LEAVE, side))

    def _send_request(self, method: QueueMethod, argument: Any) -> Future[Any]:
        reference = self._owner_actor.handle_queue_request.remote(self.name, method, argument, self._write_log.clock)
        future: Future[Any] = reference.future()
        return future

    def _receive_response(self, future: Future[Any]) -> Any:
        response, clock = future.result()
        self._write_log.merge_clock(clock)
        return response

    def _call_with_retries(
        self, method: QueueMethod, argument: Any, run: RunContext, description: str, timeout: float | None
    ) -> Any:
        retry_count = 0
        while timeout is None or retry_count * _REQUEST_TIMEOUT_SECONDS < timeout:
            future = self._send_request(method, argument)
            future.add_done_callback(self._notify_waiters)
            # Deadlock detection counts a wait without a timeout as blocked. The first request may just be in transit.
            wait_timeout = None if retry_count else math.inf
            run.wait(self._changed, future.done, f"{description} {self.name!r}", None, wait_timeout)
            response = self._receive_response(future)
            if response != _RETRY_RESPONSE:
                return response
            retry_count += 1
        raise TimeoutError(f"queue {self.name!r} stayed empty for {timeout:g} s")

    def _notify_waiters(self, _: object) -> None:
        with self._changed:
            self._changed.notify_all()
