"""Operators that measure time or sleep."""

import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from netbuilder.primitives import Array, require

from ..checks import require_type
from ..context import RunContext
from ..definition import operator


class Timer:
    """Measures the time since its creation, until it is stopped."""

    description = "a timer"

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_running = True
        self._start_nanoseconds = time.perf_counter_ns()

    def get_elapsed_nanoseconds(self) -> int:
        require(self.is_running, f"timer {self.name!r} has been stopped")
        return time.perf_counter_ns() - self._start_nanoseconds

    def get_state(self) -> dict[str, Any]:
        return {"elapsed_nanoseconds": time.perf_counter_ns() - self._start_nanoseconds, "is_running": self.is_running}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._start_nanoseconds = time.perf_counter_ns() - state["elapsed_nanoseconds"]
        self.is_running = state["is_running"]


@operator(takes="values", traceable=False)
def TimerBegin(*, counter_name: str = "") -> Timer:
    """Create a running timer."""
    return Timer(counter_name)


@operator(takes="values", traceable=False)
def TimerGet(timer: Any) -> Array:
    """Return the nanoseconds since TimerBegin, as an int64 scalar."""
    return np.array(require_type(timer, Timer).get_elapsed_nanoseconds())


@operator(takes="values", traceable=False)
def TimerGetAndEnd(timer: Any) -> Array:
    """Stop `timer`, and return the nanoseconds since TimerBegin with shape [1]."""
    elapsed = TimerGet(timer).reshape(1)
    TimerEnd(timer)
    return elapsed


@operator(takes="values", outputs=0, traceable=False)
def TimerEnd(timer: Any) -> tuple[()]:
    """Stop `timer`."""
    require_type(timer, Timer).is_running = False
    return ()


@operator(outputs=0)
def Sleep(*, seconds: float, run: RunContext) -> tuple[()]:
    """Block for `seconds`."""
    run.wait(threading.Condition(), lambda: False, "sleep", None, seconds)
    return ()
