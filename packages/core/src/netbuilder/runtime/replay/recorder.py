"""Taking snapshots of a running step, and keeping its journal."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder.operators.python.objects import HostSite
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph, LoopHeader
from netbuilder.values import RemoteValue, get_value_type

from ..bound_step import BoundStep
from ..host_access import HostAccess
from ..monitor import Monitor
from ..tiering import TieringController
from .journal import calls_python, find_host_fallbacks, list_operators
from .journal_writer import JournalWriter
from .recording import Recording
from .saved_values import MAX_FINGERPRINT_BYTES, ScratchBuffer, SharedInput, copy_value, count_bytes
from .snapshot import Change, ChangeKind, IterationCounts, RecordedStep, Snapshot, read_count

_MIN_INTERVAL_SECONDS = 0.02
_INTERVALS_PER_RUN = 16  # the interval is this fraction of the time so far
_MIN_BASELINE_ITERATIONS = 1024  # between two visits
_MIN_SCRATCH_BYTES = 1 << 10  # a smaller value of a plugin is copied
_SNAPSHOT_OVERHEAD_BYTES = 128 << 10  # the fixed time of a snapshot, as that of a copy


def list_counter_slots(cfg: ControlFlowGraph) -> list[int]:
    """Return the slot indices of the iteration counters. A loop has one if it is watched or checked."""
    loops = (header.loop for header in cfg.instructions if isinstance(header, LoopHeader) and header.loop)
    return [loop.iteration_counter for loop in loops if loop.iteration_counter is not None]


class Recorder(Monitor):
    """Adds a snapshot to `recording` at growing intervals, and after each change."""

    def __init__(
        self, recording: Recording, step: BoundStep, host: HostAccess, tiering: TieringController | None
    ) -> None:
        super().__init__()
        self._recording = recording
        self._slots = step.slots
        self._host = host
        self._tiering = tiering
        self._read_clock = step.debugger.read_clock
        self._plugin_indices = {index for index, slot in enumerate(step.slots) if slot in step.plugin_slots}
        self._step = self._describe_step(step)
        self.host_sites = self._host_fallbacks = find_host_fallbacks(step.cfg)
        self._due_time = 0.0  # of the next snapshot
        self._earliest_time = 0.0  # of the next snapshot, even after a change
        own_slots = {index: slot for index, slot in enumerate(step.slots) if index not in self._plugin_indices}
        self._journal_writer = JournalWriter(recording, own_slots)
        self.substitutes = self._journal_writer.create_substitutes(self._step.journaled_operators)
        self.is_requested = host.monitor is not None  # the thread has moved here from another instrumentation

        self._listeners = {
            step.slots[index]: functools.partial(self._record_change, Change(ChangeKind.FEED, name))
            for name, index in self._step.visible_slots.items()
        }
        for slot, listener in self._listeners.items():
            slot.listeners += (listener,)

    def _describe_step(self, step: BoundStep) -> RecordedStep:
        names = enumerate(step.cfg.blob_names)
        return RecordedStep(
            step.cfg,
            counters={step.slots[index]: index for index in list_counter_slots(step.cfg)},
            visible_slots={name: index for index, name in names if self._host.has_slot(name, step.slots[index])},
            journaled_operators=set(filter(self._needs_journal, list_operators(step.cfg))),
        )

    def _needs_journal(self, apply: Apply) -> bool:
        """Return whether a replay must not run `apply`, although the program may depend on what it does."""
        if apply.call.operator.traceable:
            return False
        return calls_python(apply) or not self._plugin_indices.issuperset(apply.writes)

    def close(self) -> None:
        self._record_change(Change(ChangeKind.INSTRUMENTATION))
        for slot, own_listener in self._listeners.items():
            slot.listeners = tuple(listener for listener in slot.listeners if listener is not own_listener)
        self._listeners.clear()

    # Changes

    def notify_compiled(self) -> None:
        self._record_change(Change(ChangeKind.COMPILATION))

    def notify_resumed(self, pc: int) -> None:
        self._record_change(Change(ChangeKind.PAUSE))
        self.visit(pc)

    def _record_change(self, change: Change) -> None:
        with self._recording.lock:
            if self._recording.snapshots:
                self._recording.snapshots[-1].changes.setdefault(change, self._read_counts())
        self.is_requested = self._read_clock() >= self._earliest_time

    def _read_counts(self) -> IterationCounts:
        return {counter: read_count(counter) for counter in self._step.counters}

    # Snapshots

    def should_yield(self) -> bool:
        return self.is_requested or self._read_clock() >= self._due_time

    def limit_iterations(self, iteration_count: int) -> int:
        # This does not depend on the clock, because it affects when the loop is compiled.
        return min(iteration_count, max(iteration_count // _INTERVALS_PER_RUN, _MIN_BASELINE_ITERATIONS))

    def visit(self, pc: int) -> None:
        if self.is_requested or self._read_clock() >= self._due_time:
            self.is_requested = False
            self._try_take_snapshot(pc)

    def _try_take_snapshot(self, pc: int) -> None:
        """Take a snapshot if the limits allow it, and set the time of the next attempt."""
        recording = self._recording
        now = self._read_clock()
        self._due_time = now + max((now - recording.start_time) / _INTERVALS_PER_RUN, _MIN_INTERVAL_SECONDS)

        shared_inputs, scratch_buffers = self._select_uncopied_values(pc)
        uncopied: dict[int, Any] = {**shared_inputs, **scratch_buffers}
        byte_count = sum(count_bytes(slot.value) for index, slot in enumerate(self._slots) if index not in uncopied)
        if byte_count > recording.max_snapshot_bytes:
            self._earliest_time = self._due_time
            return
        charged_bytes = byte_count + _SNAPSHOT_OVERHEAD_BYTES
        if not recording.snapshot_budget.try_spend(charged_bytes):
            self._earliest_time = recording.snapshot_budget.compute_available_time(charged_bytes)
            self._due_time = self._earliest_time
            return

        values = [uncopied.get(index) or copy_value(slot.value) for index, slot in enumerate(self._slots)]
        native_code = self._tiering.get_native_code() if self._tiering else None
        counts = self._read_counts()
        snapshot = Snapshot(self._step, pc, values, shared_inputs, byte_count, native_code, counts, now)
        if self._host.shared_buffers:
            snapshot.changes[Change(ChangeKind.ALIASING)] = counts
        self._journal_writer.start_journal(recording.add_snapshot(snapshot).journal)

    def _select_uncopied_values(self, pc: int) -> tuple[dict[int, SharedInput], dict[int, ScratchBuffer]]:
        instructions = self._step.cfg.instructions
        loop = instructions[pc].loop
        first_pc = loop.list_enclosing_loops()[-1].header_pc if loop else pc
        written_indices = {index for instruction in instructions[first_pc:] for index in instruction.writes}
        shared_inputs = {}
        scratch_buffers = {}
        for index, slot in enumerate(self._slots):
            if not _is_tensor(slot.value):
                continue
            byte_count = count_bytes(slot.value)
            if index in self._plugin_indices and byte_count >= _MIN_SCRATCH_BYTES:
                dtype, shape, _ = get_value_type(slot.value).parts[0]
                scratch_buffers[index] = ScratchBuffer(shape, dtype)
            elif index not in written_indices and byte_count > MAX_FINGERPRINT_BYTES:
                shared_inputs[index] = SharedInput(slot.value)
        return shared_inputs, scratch_buffers

    # The journal

    def call_host(
        self, site: HostSite, inputs: Sequence[Any], call: Callable[[HostSite, Sequence[Any]], Sequence[Any]]
    ) -> Sequence[Any]:
        results = call(site, inputs)
        self._journal_writer.record_results(site, results[: len(self._host_fallbacks[site].writes)])
        return results


def _is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, RemoteValue) and value.type.container is None)
