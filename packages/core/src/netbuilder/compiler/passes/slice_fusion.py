"""Slice fusion: merging slice assignments with each other and with maps over the same domain, into one loop nest.

At each point a kernel evaluates all of its values, and then runs its stores in order. So a read of a slice that the
kernel assigns is either *forwarded* from the assigned value, or is disjoint from that slice and reads the base.
"""

import dataclasses

from netbuilder.tensor_ir import FusionClass, Node, primitives

from ..accesses import (
    Access,
    are_disjoint,
    collect_reads,
    compute_write_access,
    get_origin,
    has_loop_carried_dependence,
    is_slice_assignment,
    make_identity_access,
)
from ..schedule import GuardStep, Kernel, ScalarStep, Schedule, ScheduleStep, get_storage_node

_MAX_SKIPPED_STEPS = 8  # how far a kernel moves up; this keeps the pass linear
_MAX_ACCESS_COUNT = 48  # more would spill addresses from registers


@dataclasses.dataclass
class _Candidate:
    """A kernel without reductions, and its accesses to the realized arrays that it does not compute."""

    kernel: Kernel
    reads: dict[Node, set[Access | None]]

    @property
    def updates(self) -> list[Node]:
        return [member for member in self.kernel.members if member.base]

    def count_accesses(self) -> int:
        return len(self.kernel.members) + sum(map(len, self.reads.values()))


def fuse_slice_assignments(schedule: Schedule) -> None:
    """Merge kernels of `schedule.steps` into earlier ones."""
    if schedule.options.fuses_slices and any(is_slice_assignment(kernel.members[0]) for kernel in schedule.kernels):
        schedule.steps = _SliceFuser(schedule).merge_kernels()


class _SliceFuser:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._outputs = set(schedule.outputs)
        self._last_readers = {source: step for step in schedule.steps for source in step.reads}
        self._candidates: dict[ScheduleStep, _Candidate] = {}

    def merge_kernels(self) -> list[ScheduleStep]:
        steps: list[ScheduleStep] = []
        for step in self._schedule.steps:
            if isinstance(step, Kernel) and all(map(_is_mergeable, step.members)):
                reads = collect_reads(step.members, self._schedule.realized)
                candidate = _Candidate(step, {node: reads[node] for node in reads if node not in step.members})
                if self._try_merge_upward(candidate, steps[-_MAX_SKIPPED_STEPS:]):
                    continue
                self._candidates[step] = candidate
            steps.append(step)
        return steps

    def _try_merge_upward(self, later: _Candidate, earlier_steps: list[ScheduleStep]) -> bool:
        bases = {get_storage_node(update.inputs[0]) for update in later.updates}
        for step in reversed(earlier_steps):
            if step in self._candidates and self._try_merge(self._candidates[step], later):
                return True
            if isinstance(step, GuardStep) or not bases.isdisjoint(step.reads):
                return False
            results = [step.node] if isinstance(step, ScalarStep) else step.members
            if not later.kernel.reads.keys().isdisjoint(results):
                return False
        return False

    def _try_merge(self, earlier: _Candidate, later: _Candidate) -> bool:
        first, second = earlier.kernel, later.kernel
        if first.shape != second.shape or first.is_hoisted != second.is_hoisted:
            return False
        if not (earlier.updates or later.updates):
            return False
        if earlier.count_accesses() + later.count_accesses() > _MAX_ACCESS_COUNT:
            return False
        if not all(self._can_follow(update, earlier, later) for update in later.updates):
            return False
        reads = _resolve_reads(earlier, later)
        if reads is None or self._prevents_update_in_place(earlier, later, reads):
            return False

        for source, is_aligned in second.reads.items():
            if source not in first.members:
                first.reads[source] = first.reads.get(source, True) and is_aligned
        first.members += second.members
        for update in earlier.updates:  # no other member may take the buffer of a base
            if (base := get_storage_node(update.inputs[0])) in first.reads:
                first.reads[base] = False
        earlier.reads = reads
        return True

    def _can_follow(self, update: Node, earlier: _Candidate, later: _Candidate) -> bool:
        """Return whether `update` can have a buffer in the merged kernel: a new one, or that of its base."""
        members = earlier.kernel.members
        base = update.inputs[0]
        storage = get_storage_node(base)
        if storage not in members:
            return not any(storage is get_storage_node(other.inputs[0]) for other in earlier.updates)
        if base is not storage or base in self._outputs or self._last_readers[base] is not later.kernel:
            return False
        if sum(other.inputs[0] is base for other in [*earlier.updates, *later.updates]) > 1:
            return False
        access = compute_write_access(update)
        while base in members:
            if not base.base or has_loop_carried_dependence(base, access):
                return False
            has_border = base in self._schedule.dense_updates or base.inputs[0] not in self._schedule.realized
            if has_border and compute_write_access(base) != access:  # another thread may be writing that border
                return False
            base = base.inputs[0]
        return True

    def _prevents_update_in_place(
        self, earlier: _Candidate, later: _Candidate, reads: dict[Node, set[Access | None]]
    ) -> bool:
        """Return whether an update that could run in place would have to copy its base after the merge."""
        members = [*earlier.kernel.members, *later.kernel.members]
        for candidate in (earlier, later):
            for update in candidate.updates:
                origin = get_origin(update, members)
                own_reads = candidate.reads.get(get_storage_node(update.inputs[0]), ())
                is_copied = origin is get_storage_node(update.inputs[0]) and any(
                    has_loop_carried_dependence(update, access) for access in own_reads
                )
                if not is_copied and any(has_loop_carried_dependence(update, read) for read in reads.get(origin, ())):
                    return True
        return False


def _is_mergeable(member: Node) -> bool:
    if member.primitive is primitives.SCATTER:
        return is_slice_assignment(member) and bool(member.inputs[1].shape)
    return member.primitive.fusion_class in (FusionClass.ELEMENTWISE, FusionClass.INDEXING)


def _resolve_reads(earlier: _Candidate, later: _Candidate) -> dict[Node, set[Access | None]] | None:
    """Return the reads of the merged kernel, or None if a point of `later` needs the result of another point."""
    members = earlier.kernel.members
    reads = {source: set(accesses) for source, accesses in earlier.reads.items()}
    worklist = [(source, access) for source, accesses in later.reads.items() for access in accesses]
    while worklist:
        source, access = worklist.pop()
        if source not in members:
            reads.setdefault(source, set()).add(access)
            continue
        write_access = compute_write_access(source) if source.base else make_identity_access(len(source.shape))
        if access == write_access:
            continue
        if access is None or not source.base or source.inputs[0].primitive is primitives.RESHAPE:
            return None
        if not are_disjoint(write_access, access, earlier.kernel.shape):
            return None
        worklist.append((source.inputs[0], access))
    return reads
