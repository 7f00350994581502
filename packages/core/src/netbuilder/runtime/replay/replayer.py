"""Running a step from a snapshot to the end of a loop iteration, without effects."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netbuilder.errors import NetBuilderError, ReplayError
from netbuilder.operators import Trait
from netbuilder.operators.context import UNCHANGED
from netbuilder.operators.python.objects import HostSite
from netbuilder.program_ir.binding import bind_call
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph
from netbuilder.values.slots import BlobSlot

from ..bound_step import BoundStep, StepExecution
from ..cancellation import CancellationToken
from ..deadlock import DeadlockDetector
from ..debugger import DebugController
from ..host_access import HostAccess
from ..interpreter import Interpreter
from ..monitor import Monitor
from ..store import Store
from ..tiering import TieringController
from .journal import JournalKey, find_host_fallbacks, list_operators
from .saved_values import copy_value, restore_value
from .snapshot import Snapshot

_INITIAL_FUEL = 1 << 24
_FUEL_DIVISOR = 16
_FUEL_PER_BASELINE_ITERATION = 256


class MissingResult(BaseException):
    """The journal has no result for `apply`, after `iteration_count` iterations. No operator may catch this."""

    def __init__(self, apply: Apply, iteration_count: int) -> None:
        self.apply = apply
        self.iteration_count = iteration_count


class _TargetPassed(BaseException):
    """Ends an attempt, when the loop has completed the target's iterations or more."""


class _Checkpoint(NamedTuple):
    pc: int
    values: Sequence[Any]  # by slot index, for `restore_value`
    journal_offsets: Counter[JournalKey]


class Replayer(Monitor):
    """Runs from `snapshot` until the loop with the counter at `counter_index` has completed `target_count` iterations.

    It runs the same code as the original, so that it rounds the same. Native code can only be given an amount of fuel,
    so this searches: after a slice has passed the target, it repeats that slice in shorter ones. With no fuel, native
    code pauses at each loop header.
    """

    def __init__(self, snapshot: Snapshot, counter_index: int, target_count: int, cancellation: CancellationToken):
        super().__init__()
        self._snapshot = snapshot
        self._cfg = snapshot.step.cfg
        self._counter_index = counter_index
        self._target_count = target_count
        self._cancellation = cancellation
        self._host_writes = snapshot.journal.host_writes
        self._results = snapshot.journal.results  # read last: if the run has discarded the writes, these are empty
        self.host_sites = self._host_fallbacks = find_host_fallbacks(self._cfg)
        self._checkpoint = _Checkpoint(snapshot.pc, snapshot.values, Counter())

        # The state of the current attempt.
        self._slots: list[BlobSlot] = []
        self._journal_offsets = Counter[JournalKey]()
        self._visit_count = 0
        self._checkpoint_visit: int | None = None  # the visit after which the previous attempt passed the target

    def run(self) -> dict[str, Any]:
        """Return the blobs of the workspace at the target. Raise `Cancelled` once `cancellation` is set."""
        self.fuel = _INITIAL_FUEL
        self.substitutes = self._create_substitutes()
        try:
            self._run_attempt()
            while self.fuel:
                self._checkpoint_visit = max(self._visit_count - 1, 0)
                self._run_attempt()
        finally:
            self.substitutes = {}  # they refer to this object
        return {name: self._slots[index].value for name, index in self._snapshot.step.visible_slots.items()}

    def _run_attempt(self) -> None:
        """Run from the checkpoint until the target is reached or passed."""
        pc, values, journal_offsets = self._checkpoint
        self._slots = [BlobSlot(restore_value(saved)) for saved in values]
        self._journal_offsets = journal_offsets.copy()
        self._visit_count = 0
        self.is_requested = True
        try:
            self._create_interpreter().run(pc)
        except _TargetPassed:
            return
        except (MissingResult, NetBuilderError) as error:
            if self._has_passed_target():  # the original run may have ended there
                return
            if isinstance(error, MissingResult):
                raise
            raise ReplayError(f"the replay has diverged from the run, and failed: {error}") from error
        if not self._has_passed_target():
            raise ReplayError(
                f"the replay has diverged from the run: its loop ended after {self._get_count():,} iterations"
            )

    def _create_interpreter(self) -> Interpreter:
        native_code = self._snapshot.native_code
        store = Store(None)

        def create_tiering(cfg: ControlFlowGraph) -> TieringController | None:
            if native_code is None or not native_code.is_metered:
                return None
            return TieringController.restore(cfg, self._slots, native_code)

        step = BoundStep(self._cfg, self._slots, store, self._cancellation, DebugController(), lambda *_: self)
        interpreter = Interpreter(step, create_tiering)
        interpreter.attach(StepExecution(object(), (), HostAccess(store, {}), DeadlockDetector()))
        return interpreter

    # The search

    def _get_count(self) -> int:
        return int(self._slots[self._counter_index].value)

    def _has_passed_target(self) -> bool:
        return self._get_count() >= self._target_count

    def visit(self, pc: int) -> None:
        self.is_requested = False
        if self._has_passed_target():
            raise _TargetPassed
        if self._visit_count == self._checkpoint_visit:
            self._move_checkpoint(pc)
        self._visit_count += 1

    def _move_checkpoint(self, pc: int) -> None:
        overwritten_indices = set[int]().union(*self._host_writes.copy().values())
        values = [
            self._snapshot.values[index]
            if index in self._snapshot.shared_inputs and index not in overwritten_indices
            else copy_value(slot.value)
            for index, slot in enumerate(self._slots)
        ]
        self._checkpoint = _Checkpoint(pc, values, self._journal_offsets.copy())
        self._checkpoint_visit = None
        self._visit_count = 0
        self.fuel = (self.fuel or 0) // _FUEL_DIVISOR

    def should_yield(self) -> bool:
        return True

    def limit_iterations(self, iteration_count: int) -> int:
        return min(iteration_count, max((self.fuel or 0) // _FUEL_PER_BASELINE_ITERATION, 1))

    # Operators that are not run

    def _create_substitutes(self) -> Mapping[Apply, Apply]:
        substitutes = {}
        for apply in list_operators(self._cfg):
            if apply in self._snapshot.step.journaled_operators:
                function = functools.partial(self._read_results, apply, apply)
                substitutes[apply] = dataclasses.replace(apply, function=function, needs_run=False)
            elif substitute := _remove_effects(apply):
                substitutes[apply] = substitute
        return substitutes

    def call_host(
        self, site: HostSite, inputs: Sequence[Any], call: Callable[[HostSite, Sequence[Any]], Sequence[Any]]
    ) -> Sequence[Any]:
        return self._read_results(site, self._host_fallbacks[site])

    def _read_results(self, key: JournalKey, apply: Apply, *_inputs: Any) -> Sequence[Any]:
        start = self._journal_offsets[key]
        end = self._journal_offsets[key] = start + max(len(apply.writes), 1)
        results = self._results.get(key, [])[start:end]
        if len(results) < end - start:
            raise MissingResult(apply, self._get_count())
        for slot_index, value in self._host_writes.get((apply, start), {}).items():
            self._slots[slot_index].value = copy_value(value)
        return list(map(copy_value, results))


def _remove_effects(apply: Apply) -> Apply | None:
    """Return a substitute for an operator that needs no journal, or None if it has no effect outside its slots."""
    call = apply.call
    if not call.operator.traceable:
        return _replace_with_constant(apply, UNCHANGED)
    if call.origin is None and call.operator.has_trait(Trait.CALLS_CALLBACK):  # the condition of a watch
        return _replace_with_constant(apply, False)
    if call.observer:
        function = bind_call(dataclasses.replace(call, observer=None))
        return dataclasses.replace(
            apply, function=function, reads=apply.reads[: -1 if call.iteration_counter else None]
        )
    return None


def _replace_with_constant(apply: Apply, result: Any) -> Apply:
    return dataclasses.replace(apply, function=lambda *_inputs: [result] * len(apply.writes), needs_run=False)
