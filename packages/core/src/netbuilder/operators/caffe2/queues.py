"""Bounded, blocking queues of records."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder import forking
from netbuilder.primitives import as_array

from ..checks import check_dtypes, check_positive, require_type
from ..context import UNCHANGED, RunContext
from ..definition import UNBOUNDED, operator
from ..traits import Trait

_BATCH_TIMEOUT_SECONDS = 0.004
# The values of the last output of the Safe operators.
_CONTINUE = np.array(False)
_STOP = np.array(True)


class BlobsQueue:
    """A first-in, first-out queue of up to `capacity` records, each of `blob_count` values.

    Waking a thread costs more than most operators do. To batch wake-ups, a blocked thread first waits up to 4 ms for
    `capacity / 2` records or free slots, and only then for a single one.
    """

    description = "a queue"

    def __init__(self, name: str, capacity: int, blob_count: int, owner: object) -> None:
        self.name = name
        self.capacity = capacity
        self.blob_count = blob_count
        self.records: deque[Sequence[Any]] = deque()
        self.is_closed = False
        self._owner = owner
        self._lock = forking.create_lock()
        self._changed = threading.Condition(self._lock)
        self._batch_size = (capacity + 1) // 2
        self._waiter_count = 0  # the threads that wait for a single record or slot
        self._use_batched_wakeup = True  # False while each record is a reply to the previous one

    def put(self, record: Sequence[Any], run: RunContext) -> bool:
        """Append `record` and return True, or return False if the queue is full and closed."""
        while True:
            with self._lock:
                if len(self.records) < self.capacity:
                    self.records.append(record)
                    if self._waiter_count or len(self.records) == self._batch_size:
                        self._changed.notify_all()
                    return True
                if self.is_closed:
                    return False
            self._wait_until_available(run, self._count_free_slots, "write to the full queue", None)

    def get(self, run: RunContext, timeout: float | None = None, /) -> Sequence[Any] | None:
        """Remove and return the oldest record, or return None if the queue is empty and closed."""
        while True:
            with self._lock:
                if self.records:
                    if self._waiter_count or self.capacity - len(self.records) + 1 == self._batch_size:
                        self._changed.notify_all()
                    return self.records.popleft()
                if self.is_closed:
                    return None
            if not self._wait_until_available(run, self.records.__len__, "read the empty queue", timeout):
                raise TimeoutError(f"queue {self.name!r} stayed empty for {timeout:g} s")

    def _count_free_slots(self) -> int:
        return self.capacity - len(self.records)

    def _wait_until_available(
        self, run: RunContext, count_available: Callable[[], int], action: str, timeout: float | None
    ) -> bool:
        """Wait until `count_available()` is positive or the queue is closed. Return False on a timeout."""

        def is_batch_ready() -> bool:
            return self.is_closed or count_available() >= self._batch_size

        def is_ready() -> bool:
            return self.is_closed or count_available() > 0

        if self._use_batched_wakeup and self._batch_size > 1:
            run.wait(self._changed, is_batch_ready, action, self._owner, _BATCH_TIMEOUT_SECONDS)
        try:
            with self._lock:
                self._waiter_count += 1
            return is_ready() or run.wait(self._changed, is_ready, f"{action} {self.name!r}", self._owner, timeout)
        finally:
            with self._lock:
                self._waiter_count -= 1
                self._use_batched_wakeup = count_available() > 1

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def get_state(self) -> dict[str, Any]:
        with self._lock:
            state: dict[str, Any] = {"capacity": self.capacity, "width": self.blob_count, "is_closed": self.is_closed}
            records = list(self.records)
        state["record_count"] = len(records)
        for row, record in enumerate(records):
            state.update({f"{row}/{column}": value for column, value in enumerate(record)})
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        saved_size = (state["capacity"], state["width"])
        expected_size = (self.capacity, self.blob_count)
        if saved_size != expected_size:
            raise ValueError(f"the saved queue has (capacity, num_blobs) = {saved_size}, expected {expected_size}")
        rows = range(state["record_count"])
        records = [tuple(state[f"{row}/{column}"] for column in range(self.blob_count)) for row in rows]
        with self._changed:
            self.records.clear()
            self.records.extend(records)
            self.is_closed = state["is_closed"]
            self._changed.notify_all()


def _require_queue(value: Any, blob_count: int) -> BlobsQueue:
    """Return `value`, or raise unless it is a queue whose records have `blob_count` values."""
    queue = require_type(value, BlobsQueue)
    if blob_count != queue.blob_count:
        raise ValueError(f"a record of queue {queue.name!r} has {queue.blob_count} blobs, not {blob_count}")
    return queue


@operator(takes="values", traits=Trait.CREATES_QUEUE)
def CreateBlobsQueue(*, capacity: int = 1, num_blobs: int = 1, run: RunContext) -> BlobsQueue:
    """Create a first-in, first-out queue of up to `capacity` records, each of `num_blobs` blobs."""
    check_positive(capacity, "capacity")
    return BlobsQueue(run.outputs[0], capacity, num_blobs, run.identity)


@operator(takes="values", outputs=(0, UNBOUNDED), traits=Trait.ENQUEUES)
def EnqueueBlobs(queue: Any, *blobs: Any, run: RunContext) -> tuple[Any, ...]:
    """Append `blobs` to `queue`, and return them. It blocks while the queue is full, or fails if it is also closed."""
    if not _require_queue(queue, len(blobs)).put(blobs, run):
        raise ValueError(f"queue {queue.name!r} is full and closed")
    return blobs


@operator(takes="values", outputs=(1, UNBOUNDED), traits=Trait.ENQUEUES | Trait.RETURNS_STOP_FLAG)
def SafeEnqueueBlobs(queue: Any, *blobs: Any, run: RunContext) -> tuple[Any, ...]:
    """Apply EnqueueBlobs, but set an additional last output to true instead of failing."""
    is_enqueued = _require_queue(queue, len(blobs)).put(blobs, run)
    return *blobs, _CONTINUE if is_enqueued else _STOP


@operator(takes="values", outputs=(1, UNBOUNDED), traits=Trait.DEQUEUES)
def DequeueBlobs(queue: Any, *, timeout_secs: float = 0.0, output_count: int, run: RunContext) -> tuple[Any, ...]:
    """Remove and return the oldest record of `queue`.

    It blocks while the queue is empty, and fails if the queue is also closed or a nonzero `timeout_secs` expires.
    """
    record = _require_queue(queue, output_count).get(run, timeout_secs or None)
    if record is None:
        raise ValueError(f"queue {queue.name!r} is empty and closed")
    return tuple(record)


@operator(takes="values", outputs=(1, UNBOUNDED), traits=Trait.DEQUEUES | Trait.RETURNS_STOP_FLAG)
def SafeDequeueBlobs(queue: Any, *, num_records: int = 1, output_count: int, run: RunContext) -> tuple[Any, ...]:
    """Remove up to `num_records` records, and concatenate them along axis 0.

    The last output is true if there was no record, because the queue is empty and closed.
    """
    source = _require_queue(queue, output_count - 1)
    records: list[Sequence[Any]] = []
    while len(records) < num_records and (record := source.get(run)) is not None:
        records.append(record)
    if not records:
        return *[UNCHANGED] * source.blob_count, _STOP
    if len(records) == 1:
        return *records[0], _CONTINUE
    return *map(_concatenate_column, zip(*records, strict=True)), _CONTINUE


def _concatenate_column(values: Sequence[Any]) -> Any:
    arrays = [np.atleast_1d(as_array(value)) for value in values]
    check_dtypes(*arrays)
    return np.concatenate(arrays)


@operator(takes="values", outputs=0, traceable=False, traits=Trait.CLOSES_QUEUE)
def CloseBlobsQueue(queue: Any) -> tuple[()]:
    """Close `queue`, and wake all blocked threads. Reads still succeed until it is empty, and writes until full."""
    require_type(queue, BlobsQueue).close()
    return ()
