"""Callbacks that receive the IR after each compiler pass."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

# Receives the name of a pass, and its `Region`, `Schedule`, `BlockPlan` or `LoopNest`, or a remark as text.
PassObserver: TypeAlias = Callable[[str, object], None]

_observers: list[PassObserver] = []


@contextlib.contextmanager
def observe_passes(observer: PassObserver) -> Iterator[None]:
    """Within this block, call `observer(pass_name, ir)` after each pass, on whichever thread compiles."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def notify_observers(pass_name: str, ir: object) -> None:
    for observer in tuple(_observers):
        observer(pass_name, ir)
