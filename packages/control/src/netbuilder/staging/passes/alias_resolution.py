"""Resolution of the conflicts that the alias analysis finds, so that no in-place update is lost.

A conflict is resolved by a run-time check, by writing the update back to an input, or by a decision to use the real
Python objects in the next attempt.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from netbuilder.builders import NetBuilder
from netbuilder.errors import append_source_location
from netbuilder.extend.operators import PyFlush, PyUnshared
from netbuilder.extend.program_ir import (
    Body,
    Call,
    ControlFlowGraph,
    Node,
    Origin,
    build_structured_ir,
    create_call,
    insert_nodes,
    list_temporaries,
    lower_to_cfg,
)

from ..errors import Restart, StagingError
from ..interface.recipes import SharedArray
from ..layouts import Layout
from ..session import Session
from .alias_analysis import AliasAnalysis, Conflict
from .alias_classes import HOST_BLOB, find_connected_components
from .staged_program import iter_calls


def resolve_aliases(
    session: Session,
    builder: NetBuilder,
    bodies: list[Body],
    alias_classes: Mapping[str, int],
    retained_blobs: Collection[str],
) -> list[Body]:
    """Return `bodies` with the checks and flushes that the updates need, or raise `Restart` with new decisions."""
    updated_blobs = {blob for pair in session.emitter.updates for blob in pair}
    updated_classes = {alias_classes[blob] for blob in updated_blobs if blob in alias_classes}
    if not updated_classes:
        return bodies

    tracked_blobs = {blob for blob, number in alias_classes.items() if number in updated_classes}
    escaping_blobs = _find_escaping_blobs(session, alias_classes, retained_blobs)
    unwritten_inputs = _find_unwritten_inputs(session)
    analysis = AliasAnalysis(session, escaping_blobs, tracked_blobs, unwritten_inputs)
    for cfg in _lower_program(session, builder, retained_blobs).iter_thread_graphs():
        analysis.analyze_thread(cfg)

    resolver = _ConflictResolver(session, unwritten_inputs, analysis.dropped_inputs)
    for conflict in analysis.conflicts:
        resolver.resolve_conflict(conflict)
    for conflict in analysis.input_conflicts:
        if not resolver.try_write_through(conflict):
            resolver.resolve_conflict(conflict)
    if resolver.has_new_decisions:
        raise Restart
    if resolver.errors:
        raise resolver.errors[0]

    insertions: dict[Node, list[Call]] = defaultdict(list)
    calls_by_origin = {call.origin: call for call in iter_calls(bodies)}
    for (origin, _), check in resolver.checks.items():
        insertions[calls_by_origin[origin]].append(check)
    for input_blob, storage_blobs in resolver.flushed_inputs.items():
        for call, flush in _iter_flushes(session, bodies, input_blob, storage_blobs):
            insertions[call].append(flush)
    return [insert_nodes(body, before=insertions, after={}) for body in bodies]


def _find_escaping_blobs(session: Session, aliased_blobs: Collection[str], retained_blobs: Collection[str]) -> set[str]:
    """Return the blobs whose contents host code may read after the run."""
    edges = session.emitter.alias_edges.items()
    named_blobs = set(aliased_blobs) - session.emitter.anonymous_blobs
    # Host code receives the real view for these, so their blobs need not be current.
    republished_blobs = {output for (output, _), edge in edges if edge.is_republished}
    republished_blobs -= {output for (output, _), edge in edges if not edge.is_republished}
    return (named_blobs.union(retained_blobs) - republished_blobs) | {HOST_BLOB}


def _find_unwritten_inputs(session: Session) -> dict[str, SharedArray]:
    inputs = {}
    for array in session.interface.arrays:
        if array.source_index is not None and not array.is_written:
            value = session.sources.sources[array.source_index].value
            if isinstance(value, np.ndarray) and value.flags.writeable:
                inputs[array.blobs[-1]] = array
    return inputs


def _lower_program(session: Session, builder: NetBuilder, retained_blobs: Collection[str]) -> ControlFlowGraph:
    step = builder.to_preview_step()
    nets = {net.Name(): net.Proto() for net in step.Nets()}
    temporaries = session.emitter.anonymous_blobs.difference(retained_blobs).union(
        *map(list_temporaries, nets.values())
    )
    step_ir = build_structured_ir(step.Proto(), nets, _AllBlobs(), frozenset(temporaries))
    # Without temporaries, the lowering keeps each constant as an instruction.
    return lower_to_cfg(dataclasses.replace(step_ir, temporaries=frozenset())).cfg


class _AllBlobs(Collection[str]):
    """A workspace in which every blob exists."""

    def __contains__(self, _: object) -> bool:
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


class _ConflictResolver:
    def __init__(
        self, session: Session, unwritten_inputs: Mapping[str, SharedArray], dropped_inputs: Collection[str]
    ) -> None:
        self.checks: dict[tuple[Origin | None, str], Call] = {}  # by the origin of the update, and the alias
        self.flushed_inputs: dict[str, list[str]] = {}  # with the storage blobs that may drop each input
        self.errors: list[StagingError] = []  # for the conflicts that no further decision can resolve
        self.has_new_decisions = False
        self._session = session
        self._unwritten_inputs = unwritten_inputs
        self._dropped_inputs = dropped_inputs
        self._write_through_slots = {key for key, layout in session.decisions.layouts.items() if layout.writes_through}

    def try_write_through(self, conflict: Conflict) -> bool:
        """Let the slots that the input `conflict.alias` is assigned to update it. Return false if they cannot."""
        session = self._session
        input_blob = conflict.alias
        slot_edges = {pair: edge.slot_key for pair, edge in session.emitter.alias_edges.items() if edge.slot_key}
        classes = find_connected_components(slot_edges)
        target_class = classes.get(conflict.target)
        slot_keys = {key for (output, _), key in slot_edges.items() if classes[output] == target_class}
        slot_keys &= session.promoted_slots
        if classes.get(input_blob) != target_class or not slot_keys:
            return False

        if slot_keys <= self._write_through_slots and input_blob in self._dropped_inputs:
            moving_blobs = session.interface.moving_blobs.keys()
            mirror_sets = session.views.mirrors_at_updates[conflict.target]
            if any(moving_blobs.isdisjoint([conflict.target, *mirrors]) for mirrors in mirror_sets):
                return False
            self.flushed_inputs[input_blob] = [blob for blob in moving_blobs if classes.get(blob) == target_class]

        layouts = session.decisions.layouts
        for key in slot_keys:
            layout = layouts.get(key, Layout())
            if layout.is_boxed:
                return False
            if not layout.writes_through:
                layouts[key] = dataclasses.replace(layout, tracks_origins=True, writes_through=True)
                self.has_new_decisions = True

        array = self._unwritten_inputs[input_blob]
        assert array.source_index is not None
        array.is_written = True
        array.is_moving = True
        session.sources.sources[array.source_index].add_guard("{value}.flags.writeable")
        return True

    def resolve_conflict(self, conflict: Conflict) -> None:
        call, output, target, alias = conflict
        updates = self._session.emitter.updates[output, target]
        is_host_alias = self._is_held_by_host(alias)
        message = self._describe_conflict(conflict)
        updates_array = any(update.is_array for update in updates)
        if not updates_array and not (is_host_alias and target == call.outputs[0]):
            # Only the run can tell whether the update is in place.
            inputs = [target, target if alias == HOST_BLOB else alias]
            check = create_call(PyUnshared, inputs, [], source_location=call.source_location, problem=message)
            self.checks[call.origin, alias] = check
        elif self._request_real_objects(conflict, is_host_alias):
            self.has_new_decisions = True
        else:
            self.errors.append(StagingError(append_source_location(call.source_location, message)))

    def _is_held_by_host(self, blob: str) -> bool:
        results = self._session.host.results.values()
        return blob == HOST_BLOB or any(blob == value.name for values in results for value in values)

    def _request_real_objects(self, conflict: Conflict, is_host_alias: bool) -> bool:
        """Record the decision that makes the update visible through the alias. Return whether the decision is new."""
        session = self._session
        decisions = session.decisions
        if is_host_alias:
            update_keys = {update.key for update in session.emitter.updates[conflict.output, conflict.target]}
            is_new = not update_keys <= decisions.host_updates
            decisions.host_updates |= update_keys
        elif holder := session.containers.holders_by_blob.get(conflict.alias):
            is_new = holder.key not in decisions.object_lists
            decisions.object_lists.add(holder.key)
        else:
            blobs = (conflict.target, conflict.alias)
            edges = session.emitter.alias_edges.items()
            slot_keys = {edge.slot_key for (output, _), edge in edges if output in blobs and edge.slot_key}
            boxed_layout = Layout(is_boxed=True)
            is_new = any(decisions.layouts.get(key) != boxed_layout for key in slot_keys)
            decisions.layouts.update(dict.fromkeys(slot_keys, boxed_layout))
        return is_new

    def _describe_conflict(self, conflict: Conflict) -> str:
        is_unnamed = conflict.alias == HOST_BLOB or conflict.alias in self._session.emitter.anonymous_blobs
        alias = "another name or container" if is_unnamed else repr(conflict.alias)
        return (
            f"in NumPy this update would also show through {alias}, which shares the array's memory. "
            "Take a .copy() where the two come to share it, or make a new array in place of the update"
        )


def _iter_flushes(
    session: Session, bodies: Sequence[Body], input_blob: str, storage_blobs: Collection[str]
) -> Iterator[tuple[Call, Call]]:
    """Yield each call that reassigns one of `storage_blobs`, with the flush to `input_blob` that must precede it."""
    interface = session.interface
    index = next(index for index, array in enumerate(interface.origins) if array.blobs[-1] == input_blob)
    storage_blobs_by_origin = {interface.moving_blobs[blob]: blob for blob in storage_blobs}
    initialized_origins = set()
    for call in iter_calls(bodies):
        for origin_blob in storage_blobs_by_origin.keys() & call.outputs:
            if origin_blob in initialized_origins:
                inputs = [input_blob, storage_blobs_by_origin[origin_blob], origin_blob]
                yield (
                    call,
                    create_call(PyFlush, inputs, [input_blob], source_location=call.source_location, index=index),
                )
            initialized_origins.add(origin_blob)
