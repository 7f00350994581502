"""Deadlock detection across the live runs of a workspace."""

import dataclasses
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.program_ir.structured import Call


class StepThread(threading.Thread):
    """A thread of a concurrent step. It belongs to a run, so it cannot start another run that ends a deadlock."""


@dataclasses.dataclass(eq=False)
class Wait:
    """One blocking call of an operator, without a timeout."""

    call: Call
    operation: str  # completes the phrase "waits to ..."
    is_ready: Callable[[], Any]
    get_queue: Callable[[], Any]
    run_identity: object
    queue_owner: object  # the identity of the run that created the queue

    def describe(self) -> str:
        waiter = f"task {self.call.task!r}" if self.call.task else self.call.source_location
        return f"{waiter} waits to {self.operation}"


class DeadlockDetector:
    """Tracks the threads of one run, and those of them that are blocked."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # A thread that joins its children is not counted. The last child to exit passes its count back to it.
        self.thread_count = 1
        self.main_thread_id = threading.get_ident()
        self.waits: dict[int, Wait] = {}  # by thread id
        self.cfg_stacks: dict[int, list[ControlFlowGraph]] = {}  # by thread id, the code that it runs, innermost last

    def add_threads(self, count: int) -> None:
        with self.lock:
            self.thread_count += count

    def is_run_thread(self) -> bool:
        """Return whether the current thread is executing code of the run."""
        return bool(self.cfg_stacks.get(threading.get_ident()))

    def get_waits_if_blocked(self) -> list[Wait]:
        """Return the wait of each thread if none of them can proceed, or else an empty list."""
        with self.lock:
            waits = list(self.waits.values())
            if len(waits) < self.thread_count or any(wait.is_ready() for wait in waits):
                return []
            return waits


class MonitoredRun(Protocol):
    """A live run, as deadlock detection sees it."""

    def get_deadlock_detector(self) -> DeadlockDetector | None:
        """Return the detector of the step that is running, or None between steps."""

    def uses_value(self, value: object) -> bool:
        """Return whether `value` is in a blob of the workspace that the run reads."""

    def may_start_runs(self) -> bool:
        """Return whether a thread of the run may execute user code, during the run or after it."""


def find_deadlock(detector: DeadlockDetector, runs: Sequence[MonitoredRun]) -> list[str]:
    """Describe the waits of the run that has `detector` if they can never end. Otherwise return an empty list.

    They cannot if all its threads are blocked, and so are those of each run that uses a queue on which they wait,
    transitively. A queue that none of those runs has created may also be served by any thread that executes Python.
    """
    blocked_runs = _collect_blocked_runs(detector, runs)
    if not blocked_runs:
        return []
    all_waits = [wait for waits in blocked_runs.values() for wait in waits]
    if _has_external_queue(all_waits) and _has_external_thread(runs, blocked_runs):
        return []
    # The runs were inspected at different times. If the same waits are still blocked, they all were at one time.
    if any(other.get_waits_if_blocked() != waits for other, waits in blocked_runs.items()):
        return []
    return sorted(wait.describe() for wait in all_waits)


def _collect_blocked_runs(
    detector: DeadlockDetector, runs: Sequence[MonitoredRun]
) -> dict[DeadlockDetector, list[Wait]]:
    """Return the waits of a run and of the runs that it depends on, or nothing if one of them can proceed."""
    waits = detector.get_waits_if_blocked()
    if not waits:
        return {}
    blocked_runs = {detector: waits}
    unvisited_waits = list(waits)
    while unvisited_waits:
        queue = unvisited_waits.pop().get_queue()
        for run in runs:
            other = run.get_deadlock_detector()
            if other in blocked_runs or not run.uses_value(queue):
                continue
            if other is None or not (waits := other.get_waits_if_blocked()):
                return {}
            blocked_runs[other] = waits
            unvisited_waits += waits
    return blocked_runs


def _has_external_queue(waits: Sequence[Wait]) -> bool:
    waiting_runs = {wait.run_identity for wait in waits}
    return any(wait.queue_owner not in waiting_runs for wait in waits)


def _has_external_thread(runs: Sequence[MonitoredRun], blocked_runs: Collection[DeadlockDetector]) -> bool:
    """Return whether any thread outside `blocked_runs` executes Python, and so could start a new run."""
    internal_thread_ids = {detector.main_thread_id for detector in blocked_runs}
    for run in runs:
        detector = run.get_deadlock_detector()
        if detector in blocked_runs:
            continue
        if detector is None or run.may_start_runs():
            return True
        internal_thread_ids.add(detector.main_thread_id)
    return any(
        thread.ident not in internal_thread_ids and not isinstance(thread, StepThread)
        for thread in threading.enumerate()
    )
