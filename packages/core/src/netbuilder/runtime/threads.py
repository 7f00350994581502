"""The threads of a concurrent step, and its periodic reporters."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import Any

from netbuilder.operators import QUEUE_TRAITS
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph, Fork

from .cancellation import CancellationToken, Cancelled
from .deadlock import DeadlockDetector, StepThread

# `_thread.interrupt_main` does not end a blocking join, so each join has a timeout.
_JOIN_TIMEOUT_SECONDS = 0.05


class ThreadGroup:
    """One execution of a `Fork` instruction. The first error in a thread cancels the others."""

    def __init__(
        self,
        fork: Fork,
        run_thread: Callable[[ControlFlowGraph, CancellationToken], None],
        run_cancellation: CancellationToken,
        deadlock_detector: DeadlockDetector,
    ) -> None:
        self._fork = fork
        self._run_thread = run_thread
        self._run_cancellation = run_cancellation
        self._deadlock_detector = deadlock_detector
        self._cancellation = CancellationToken()
        self._workers_finished = threading.Event()
        self._unfinished_count = len(fork.threads)
        self._errors: list[BaseException] = []

    def run(self, parent_cancellation: CancellationToken) -> None:
        """Run the threads, the first of them on the current thread, and join them. Then run each reporter once more."""
        parent_cancellation.children.append(self._cancellation)
        self._cancellation.is_set |= parent_cancellation.is_set
        try:
            self._start_and_join()
        finally:
            parent_cancellation.children.remove(self._cancellation)
        for cfg, _ in self._fork.reporters:
            self._run_and_record_error(cfg, self._run_cancellation)
        if self._errors:
            interrupt_errors = (error for error in self._errors if not isinstance(error, Exception))
            raise next(interrupt_errors, self._errors[0])
        if parent_cancellation.is_set:
            raise Cancelled

    def _start_and_join(self) -> None:
        fork = self._fork
        workers = [_create_thread(self._run_worker, cfg) for cfg in fork.threads[1:]]
        reporters = [_create_thread(self._run_reporter, *reporter) for reporter in fork.reporters]
        queue_reporter_count = sum(_has_queue_operators(cfg) for cfg, _ in fork.reporters)
        self._deadlock_detector.add_threads(len(workers) + queue_reporter_count)
        try:
            for thread in workers + reporters:
                thread.start()
            if fork.threads:
                self._run_worker(fork.threads[0])
            _join_threads(workers)
            self._workers_finished.set()
            _join_threads(reporters)
        except BaseException:
            self._run_cancellation.set()
            self._workers_finished.set()
            _join_threads(workers + reporters)
            raise
        self._deadlock_detector.add_threads(-queue_reporter_count)

    def _run_worker(self, cfg: ControlFlowGraph) -> None:
        self._run_and_record_error(cfg, self._cancellation)
        with self._deadlock_detector.lock:
            self._unfinished_count -= 1
            if self._unfinished_count:
                self._deadlock_detector.add_threads(-1)

    def _run_reporter(self, cfg: ControlFlowGraph, interval_seconds: float) -> None:
        while not self._workers_finished.wait(interval_seconds) and not self._cancellation.is_set:
            self._run_and_record_error(cfg, self._cancellation)

    def _run_and_record_error(self, cfg: ControlFlowGraph, cancellation: CancellationToken) -> None:
        try:
            self._run_thread(cfg, cancellation)
        except Cancelled:
            pass
        except Exception as error:
            self._errors.append(error)
            self._cancellation.set()
        except BaseException as error:
            self._errors.append(error)
            self._run_cancellation.set()


def _create_thread(function: Callable[..., None], *arguments: Any) -> StepThread:
    """Return a thread with a copy of the current context, by which a kernel assigns prints to their cell."""
    context = contextvars.copy_context()
    return StepThread(target=context.run, args=(function, *arguments), name="netbuilder step", daemon=True)


def _has_queue_operators(cfg: ControlFlowGraph) -> bool:
    return any(
        isinstance(instruction, Apply) and instruction.call.operator.has_trait(QUEUE_TRAITS)
        for thread_cfg in cfg.iter_thread_graphs()
        for instruction in thread_cfg.instructions
    )


def _join_threads(threads: Sequence[threading.Thread]) -> None:
    for thread in threads:
        while thread.is_alive():
            thread.join(_JOIN_TIMEOUT_SECONDS)
