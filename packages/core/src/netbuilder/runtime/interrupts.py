"""Deferring SIGINT during updates that must be atomic."""

import _signal  # type: ignore[import-not-found]  # `signal` tries to convert each handler to an enum, which is slow
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sized
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")


class _DeferredSignalHandler:
    """Wraps the handler of SIGINT. Only the main thread receives signals, so no other thread uses this."""

    def __init__(self) -> None:
        self.wrapped_handler: Callable[[int, FrameType | None], Any] = signal.default_int_handler
        self.is_deferring = False
        self.pending_signals: list[tuple[int, FrameType | None]] = []  # at most one

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        self.pending_signals[:] = [(signal_number, frame)]
        self.deliver_pending()

    def deliver_pending(self) -> None:
        if self.pending_signals and not self.is_deferring:
            self.wrapped_handler(*self.pending_signals.pop())


_handler = _DeferredSignalHandler()


@contextlib.contextmanager
def defer_interrupts() -> Iterator[Sized]:
    """Defer an interrupt until the block exits. Yield a collection that is not empty while one is pending."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = _signal.getsignal(signal.SIGINT) if is_main_thread else None
    if not callable(previous_handler):
        yield ()
        return
    was_deferring = _handler.is_deferring
    try:
        _handler.is_deferring = True
        if previous_handler is not _handler:
            _handler.wrapped_handler = previous_handler
            _signal.signal(signal.SIGINT, _handler)
        yield _handler.pending_signals
    finally:
        try:
            if previous_handler is not _handler:
                _signal.signal(signal.SIGINT, previous_handler)
        finally:
            _handler.is_deferring = was_deferring
        _handler.deliver_pending()


def call_interruptibly(function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, with interrupts enabled even inside `defer_interrupts`."""
    if threading.current_thread() is not threading.main_thread():
        return function(*arguments)
    was_deferring = _handler.is_deferring
    try:
        _handler.is_deferring = False
        _handler.deliver_pending()
        return function(*arguments)
    finally:
        _handler.is_deferring = was_deferring
