"""Alias analysis: finds the in-place updates that NumPy would show through a second blob.

The evaluator tracks aliases and views itself wherever they are the same on every path. What remains are the copies
that it makes where paths join, and the arrays that host code holds. An update conflicts with each live one.
"""

import functools
import heapq
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeAlias

from netbuilder.extend.operators import PyAppend, PyKeep, PyUpdate
from netbuilder.extend.program_ir import (
    Apply,
    Call,
    ControlFlowGraph,
    Instruction,
    compute_liveness,
    contains_slot,
    encode_slot_mask,
)
from netbuilder.operators import Trait

from ..session import Session
from .alias_classes import HOST_BLOB

# Blobs that may share memory at one program point.
AliasSet: TypeAlias = frozenset[str]


class Conflict(NamedTuple):
    """`call` computes `output` by updating `target`, and NumPy would show the update through `alias`."""

    call: Call
    output: str
    target: str
    alias: str


class AliasAnalysis:
    """A forward dataflow analysis, whose state is a collection of alias sets.

    Args:
        session: The session whose program is analyzed.
        escaping_blobs: The blobs that are read after the run.
        tracked_blobs: The blobs of the alias classes that contain an update.
        unwritten_inputs: The writable input arrays that the program does not update under their own names.
    """

    def __init__(
        self,
        session: Session,
        escaping_blobs: Collection[str],
        tracked_blobs: set[str],
        unwritten_inputs: Collection[str],
    ) -> None:
        self.conflicts: dict[Conflict, None] = {}
        # The conflicts whose alias is an unwritten input that only host code reads later.
        self.input_conflicts: dict[Conflict, None] = {}
        self.dropped_inputs: set[str] = set()  # the last blob that shares memory with such an input may be overwritten
        self._session = session
        self._emitter = session.emitter
        self._escaping_blobs = escaping_blobs
        self._tracked_blobs = tracked_blobs
        self._unwritten_inputs = unwritten_inputs

    def analyze_thread(self, cfg: ControlFlowGraph) -> None:
        liveness = _BlobLiveness(self._session, cfg, self._escaping_blobs)
        states: dict[int, frozenset[AliasSet]] = {0: frozenset()}
        worklist = [0]
        while worklist and (pc := heapq.heappop(worklist)) < len(cfg.instructions):
            instruction = cfg.instructions[pc]
            alias_sets: Collection[AliasSet] = states[pc]
            if isinstance(instruction, Apply) and self._is_tracked(instruction.call):
                self._find_conflicts(instruction.call, alias_sets, liveness, instruction.targets[0])
                alias_sets = self._apply_transfer(instruction.call, alias_sets)

            # A set that the instruction has only extended is represented by its extension.
            outputs = {cfg.blob_names[slot] for slot in instruction.writes}
            outgoing_sets = [
                blobs for blobs in alias_sets if not any(blobs < other <= blobs | outputs for other in alias_sets)
            ]
            for target in instruction.targets:
                live_sets = [liveness.select_live_blobs(blobs, target) for blobs in outgoing_sets]
                merged = self._merge_alias_sets([*states.get(target, ()), *live_sets])
                if merged != states.get(target):
                    states[target] = merged
                    heapq.heappush(worklist, target)

    def _is_tracked(self, call: Call) -> bool:
        return not (self._tracked_blobs.isdisjoint(call.inputs) and self._tracked_blobs.isdisjoint(call.outputs))

    def _merge_alias_sets(self, alias_sets: Collection[AliasSet]) -> frozenset[AliasSet]:
        """Return the maximal sets of two or more blobs. An input in any other set may be dropped later."""
        candidates = {blobs for blobs in alias_sets if len(blobs) > 1}
        merged = frozenset(blobs for blobs in candidates if not any(blobs < other for other in candidates))
        for blobs in set(alias_sets) - merged:
            self.dropped_inputs.update(blob for blob in blobs if blob in self._unwritten_inputs)
        return merged

    def _list_alias_edges(self, call: Call) -> list[tuple[str, str]]:
        """Return the pairs of an output and an input of `call` that share memory in NumPy."""
        pairs = [(output, source) for output in call.outputs[:1] for source in call.inputs]
        return [pair for pair in pairs if pair in self._emitter.alias_edges]

    def _apply_transfer(self, call: Call, alias_sets: Collection[AliasSet]) -> list[AliasSet]:
        """Return the alias sets after `call`."""
        edges = self._list_alias_edges(call)
        is_accumulating = call.operator is PyAppend or call.operator.has_trait(Trait.CALLS_HOST)
        updates_in_place = is_accumulating or not edges
        rebound_blobs = {blob for blob in call.outputs if not (updates_in_place and blob in call.inputs)}
        result = [blobs - rebound_blobs for blobs in alias_sets]
        if call.operator is PyUpdate:
            return result

        host_aliases = self._session.host.aliases.get(call.host_site.site_index) if call.host_site else None
        if host_aliases:
            edges = [(host_aliases.result_blob or HOST_BLOB, blob) for blob in host_aliases.blobs]
        for output, source in edges:
            source_sets = [blobs for blobs in alias_sets if source in blobs] or [frozenset([source])]
            result += [(blobs - rebound_blobs) | {output} for blobs in source_sets]
        return result

    def _find_conflicts(
        self, call: Call, alias_sets: Collection[AliasSet], liveness: "_BlobLiveness", next_pc: int
    ) -> None:
        creates_alias = call.operator is not PyUpdate and self._list_alias_edges(call)
        if creates_alias or call.operator.has_trait(Trait.CALLS_HOST):
            return
        for output in call.outputs:
            if output not in call.inputs and call.operator is not PyUpdate:
                continue
            target = output if output in call.inputs else call.inputs[0]
            updates = self._emitter.updates.get((output, target))
            if not updates:
                continue
            aliases = {target}.union(*(blobs for blobs in alias_sets if target in blobs))
            aliases -= {output} | self._find_mirrors(output)
            updates_array = any(update.is_array for update in updates)
            for alias in sorted(liveness.select_live_blobs(aliases, next_pc)):
                is_unread_input = alias in self._unwritten_inputs and not liveness.is_read_by_program(alias, next_pc)
                conflicts = self.input_conflicts if is_unread_input and updates_array else self.conflicts
                conflicts[Conflict(call, output, target, alias)] = None

    def _find_mirrors(self, blob: str) -> set[str]:
        """Return the blobs to which the evaluator assigns the new contents of `blob` after each of its updates."""
        mirror_sets = self._session.views.mirrors_at_updates.get(blob)
        return set.intersection(*mirror_sets) if mirror_sets else set()


class _BlobLiveness:
    """Liveness by blob name, which ignores the reads that cannot observe an update."""

    def __init__(self, session: Session, cfg: ControlFlowGraph, escaping_blobs: Collection[str]) -> None:
        self._session = session
        self._cfg = cfg
        self._escaping_blobs = escaping_blobs
        self._slots = {blob: slot for slot, blob in enumerate(cfg.blob_names)}
        escaping_mask = encode_slot_mask([self._slots[blob] for blob in escaping_blobs if blob in self._slots])
        self._live_masks = compute_liveness(cfg, escaping_mask, self._observes_updates)

    def select_live_blobs(self, blobs: Iterable[str], pc: int) -> AliasSet:
        return frozenset(blob for blob in blobs if self._is_live(blob, pc))

    def is_read_by_program(self, blob: str, pc: int) -> bool:
        """Return whether an instruction may read, from `pc` on, the value that `blob` has there."""
        return blob in self._slots and contains_slot(self._read_masks[pc], self._slots[blob])

    @functools.cached_property
    def _read_masks(self) -> list[int]:
        return compute_liveness(self._cfg, 0, self._observes_updates)

    def _is_live(self, blob: str, pc: int) -> bool:
        if blob in self._session.interface.moving_blobs:
            return True  # it may be written back at any time
        if blob in self._slots:
            return contains_slot(self._live_masks[pc], self._slots[blob])
        return blob in self._escaping_blobs

    def _observes_updates(self, instruction: Instruction, _live_after: int) -> bool:
        """Return false for the backward pass and its snapshots, which read values as they were."""
        if not isinstance(instruction, Apply):
            return True
        call = instruction.call
        if call.operator is PyKeep:
            return (call.outputs[0], call.inputs[0]) in self._session.emitter.alias_edges
        return not call.is_gradient
