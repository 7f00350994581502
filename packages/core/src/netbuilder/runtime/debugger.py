"""Pausing a run, and stepping it by one operator or one loop iteration."""

import threading
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from netbuilder.program_ir.cfg import Apply, ControlFlowGraph, Instruction, LoopHeader
from netbuilder.program_ir.structured import Origin
from netbuilder.values.slots import BlobSlot

from .profiler import Profile
from .progress import Progress, read_nested_progress

StepMode = Literal["operator", "pass"]  # "pass" is one iteration of a loop
_POLL_SECONDS = 0.02


class PausePoint(NamedTuple):
    """The operator before which a thread is paused, and the slots that the operator's indices refer to."""

    instruction: Apply
    slots: list[BlobSlot]
    cfg: ControlFlowGraph
    pc: int

    def read_loop_progress(self) -> list[Progress | None]:
        """Return the progress of each loop around the operator, outermost first. It is None for an uncounted one."""
        return read_nested_progress(self.cfg, self.pc, self.slots)

    def find_outer_loop_start(self) -> Origin | None:
        """Return the first operator of the outermost loop around this one, if that loop contains another."""
        if self.instruction.loop is None:
            return None
        loop = self.instruction.loop.list_enclosing_loops()[-1]
        body = self.cfg.instructions[loop.header_pc : loop.end_pc]
        if all(instruction.loop is loop for instruction in body):
            return None
        return next(item.call.origin for item in body if isinstance(item, Apply) and item.is_original)


class DebugController:
    """The pause state of a run. While `is_active`, threads stay in the interpreter and check each instruction."""

    def __init__(self) -> None:
        self.is_active = False
        self.can_pause = False  # the run has a handle that can resume it
        self.profile: Profile | None = None  # set if the run has a handle that can read it
        self.reason = ""  # why the run has paused or stopped itself
        self.pause_points: dict[int, PausePoint] = {}  # by thread id
        self._paused_seconds = 0.0
        self._pause_start_time = 0.0
        self._threads_stepping_to_header: set[int] = set()
        self._released_threads: set[int] = set()  # these execute the operator before which they were paused
        self._state_changed = threading.Condition()

    def read_clock(self) -> float:
        """Return the time in seconds, on a clock that does not advance while the run is paused."""
        now = self._pause_start_time if self.pause_points else time.perf_counter()
        return now - self._paused_seconds

    def pause(self, reason: str = "") -> None:
        with self._state_changed:
            self.is_active = True
            self.reason = reason
            self._threads_stepping_to_header.clear()

    def resume(self, step_mode: StepMode | None = None) -> None:
        """Resume the paused threads. With a `step_mode`, they pause again after one step."""
        with self._state_changed:
            self.is_active = step_mode is not None
            self.reason = ""
            self._threads_stepping_to_header = set(self.pause_points) if step_mode == "pass" else set()
            self._released_threads = set(self.pause_points) if step_mode else set()
            if self.pause_points:
                self._paused_seconds += time.perf_counter() - self._pause_start_time
            self.pause_points.clear()
            self._state_changed.notify_all()

    def should_pause_at(self, instruction: Instruction) -> bool:
        """Return whether the current thread must pause before `instruction`."""
        thread_id = threading.get_ident()
        if thread_id in self._released_threads:
            self._released_threads.discard(thread_id)
            return False
        if isinstance(instruction, LoopHeader):
            self._threads_stepping_to_header.discard(thread_id)
        return self.is_active and instruction.is_original and thread_id not in self._threads_stepping_to_header

    def wait_until_resumed(self, pause_point: PausePoint, should_abort: Callable[[], bool]) -> None:
        """Block the current thread at `pause_point` until `resume` is called or `should_abort()` is true."""
        thread_id = threading.get_ident()
        with self._state_changed:
            if self.is_active and thread_id not in self._released_threads:
                if not self.pause_points:
                    self._pause_start_time = time.perf_counter()
                self.pause_points[thread_id] = pause_point
                self._state_changed.notify_all()
            while thread_id in self.pause_points and not should_abort():
                self._state_changed.wait(_POLL_SECONDS)

    def wait_until_paused(self, has_ended: Callable[[], bool], timeout: float) -> None:
        """Block until a thread is paused, `has_ended()` is true, or `timeout` seconds have passed."""
        with self._state_changed:
            for _ in range(round(timeout / _POLL_SECONDS)):
                if self._state_changed.wait_for(lambda: self.pause_points or has_ended(), _POLL_SECONDS):
                    return
