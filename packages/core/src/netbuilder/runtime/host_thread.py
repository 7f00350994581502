"""Forwarding the host calls of a run to the thread that waits for the run."""

import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from . import interrupts

_SLICE_SECONDS = 0.05


class HostCallReply(NamedTuple):
    result: Any
    error: BaseException | None
    context: contextvars.Context  # the context variables after the call


class _Request(NamedTuple):
    function: Callable[[], Any]
    replies: queue.Queue[HostCallReply | None]


class HostThread:
    """Runs host calls on the thread that waits for the run, where signals and thread-bound objects work."""

    def __init__(self) -> None:
        self._thread_id: int | None = None
        self._is_calling = False
        self._lock = threading.Lock()
        # Not a `SimpleQueue`, whose `get` never times out if a signal handler runs past its deadline.
        self._requests: queue.Queue[_Request | None] = queue.Queue()

    @contextlib.contextmanager
    def accept_requests(self) -> Iterator[None]:
        """During the block, make host calls wait until the current thread calls `serve_request`."""
        self._thread_id = threading.get_ident()
        try:
            yield
        finally:
            with self._lock:
                self._thread_id = None
            while not self._requests.empty():
                if request := self._requests.get():
                    request.replies.put(None)

    def submit(self, function: Callable[[], Any]) -> HostCallReply | None:
        """Wait until the serving thread has called `function`. Return None if no thread serves the request."""
        if self.is_current_thread():  # inside a slice
            return None
        return self._enqueue_request(lambda: interrupts.call_interruptibly(function)).get()

    def submit_slice(self, function: Callable[[Sized], Any], on_timeout: Callable[[], None]) -> HostCallReply | None:
        """As `submit`, for a `function` that returns soon after its argument is no longer empty.

        That is after one time slice, at which `on_timeout` is called. Interrupts stay deferred.
        """
        exit_requests: list[bool] = []
        replies = self._enqueue_request(lambda: function(exit_requests))
        with contextlib.suppress(queue.Empty):
            return replies.get(timeout=_SLICE_SECONDS)
        on_timeout()
        exit_requests.append(True)
        return replies.get()

    def _enqueue_request(self, function: Callable[[], Any]) -> queue.Queue[HostCallReply | None]:
        replies: queue.Queue[HostCallReply | None] = queue.Queue()
        with self._lock:
            if self._thread_id is None:
                replies.put(None)
            else:
                self._requests.put(_Request(function, replies))
        return replies

    def is_current_thread(self) -> bool:
        return self._thread_id == threading.get_ident()

    def is_inside_call(self) -> bool:
        return self._is_calling and self.is_current_thread()

    def wake(self) -> None:
        """Make a blocked `serve_request` return."""
        self._requests.put(None)

    def serve_request(self, timeout: float) -> None:
        """Run one host call or slice, if one arrives within `timeout` seconds. The caller defers interrupts."""
        try:
            request = self._requests.get(timeout=timeout)
        except queue.Empty:
            return
        if request is None:
            return
        try:
            self._is_calling = True
            result = request.function()
            request.replies.put(HostCallReply(result, None, contextvars.copy_context()))
        except BaseException as error:
            request.replies.put(HostCallReply(None, error, contextvars.copy_context()))
        finally:
            self._is_calling = False


def adopt_context(context: contextvars.Context) -> None:
    """Copy the variables of `context`, such as NumPy's print options, except NumPy's error state."""
    with np.errstate(**np.geterr()):
        for variable, value in context.items():
            variable.set(value)
