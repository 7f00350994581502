"""Row fusion: kernels that use the same rows of a large array become the stages of one kernel.

That kernel runs all stages on one tile of rows, while the tile is in the cache, and then goes to the next tile. So
`(A @ x) @ A` or a softmax reads its matrix from memory once. A reduction over the rows accumulates one partial result
for each group of tiles, and another kernel combines those in a fixed order.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from netbuilder.tensor_ir import FLOAT64, FusionClass, Node, Shape, primitives

from ..row_accesses import compute_aligned_ranks
from ..schedule import GuardStep, Kernel, RowTiling, Schedule, ScheduleStep

MIN_ARRAY_BYTES = 1 << 18  # a smaller array stays in the cache between kernels
_MAX_ROW_BYTES = 1 << 18  # the smallest tile must fit the L2 cache
_TILE_BYTES = 1 << 14  # half of the L1 cache
_MIN_TILE_SIZE = 4
_MAX_TILE_BYTES = 1 << 18  # or else a tile has only two rows, so that the next tile fits the L2 cache too
_MIN_ROW_COUNT = 64
_MAX_TILE_LOCAL_BYTES = 1 << 18  # they are on the stack
_MAX_LOOKAHEAD = 24  # steps
_MAX_GROUP_COUNT = 16
_MIN_GROUP_ROWS = 64  # so that the partial results are small beside the array
_MAX_DYNAMIC_PARTIAL_BYTES = 1 << 12  # of one group, if the number of rows is unknown
_ASSUMED_DYNAMIC_SIZE = 1 << 16
_LONG_SUM = 1 << 14  # rows; the partial results of a longer sum are float64


def fuse_rows(schedule: Schedule) -> None:
    """Replace kernels of `schedule.steps` by kernels with stages, which may reorder independent steps."""
    if not schedule.options.fuses_rows:
        return
    steps = schedule.steps
    serials = itertools.count(len(schedule.graph.nodes))
    index = 0
    while index < len(steps):
        sweep = _find_sweep(schedule, steps[index : index + _MAX_LOOKAHEAD])
        if sweep is not None:
            end = index + len(sweep.earlier_steps) + len(sweep.stages) + len(sweep.later_steps)
            kernels = _merge_stages(schedule, sweep, {node for step in steps[end:] for node in step.reads}, serials)
            steps[index:end] = [*sweep.earlier_steps, *kernels, *sweep.later_steps]
            _update_last_reads(schedule)
        index += 1


@dataclasses.dataclass(frozen=True)
class _Stage:
    kernel: Kernel
    aligned_ranks: dict[Node, int]
    arrays: list[Node]  # the buffers that it reads or writes, and the slices that it reads

    def list_row_arrays(self, rank: int) -> list[Node]:
        """Return the arrays of which it accesses one row for each of its own rows."""
        return [node for node in self.arrays if self.aligned_ranks[node] >= rank]


@dataclasses.dataclass(frozen=True)
class _Sweep:
    """The stages that have been selected, and the steps between them, which move before or after them all."""

    ranks: Sequence[int] = ()  # the valid numbers of axes for a row, ascending
    stages: Sequence[_Stage] = ()
    earlier_steps: Sequence[ScheduleStep] = ()
    later_steps: Sequence[ScheduleStep] = ()

    @property
    def kernels(self) -> list[Kernel]:
        return [stage.kernel for stage in self.stages]


# Selecting the stages


def _find_sweep(schedule: Schedule, steps: Sequence[ScheduleStep]) -> _Sweep | None:
    """Return the longest sweep that starts with the first of `steps`, if it saves memory traffic."""
    first = _create_stage(schedule, steps[0])
    if first is None:
        return None
    sweep = _add_stage(_Sweep(ranks=range(1, len(first.kernel.shape))), first)
    if sweep is None:
        return None
    candidate = sweep
    for step in itertools.takewhile(lambda step: not isinstance(step, GuardStep), steps[1:]):
        follows_later_step = _depends_on(step, candidate.later_steps)
        stage = None if follows_later_step else _create_stage(schedule, step)
        if stage and (extended := _add_stage(candidate, stage)):
            sweep = candidate = extended
        elif follows_later_step or _depends_on(step, candidate.kernels):
            candidate = dataclasses.replace(candidate, later_steps=[*candidate.later_steps, step])
        else:
            candidate = dataclasses.replace(candidate, earlier_steps=[*candidate.earlier_steps, step])
    return sweep if _is_profitable(sweep) else None


def _create_stage(schedule: Schedule, step: ScheduleStep) -> _Stage | None:
    if not isinstance(step, Kernel) or not step.accepts_members or step.is_hoisted or step.is_sunk:
        return None
    fusible_classes = (FusionClass.ELEMENTWISE, FusionClass.INDEXING, FusionClass.REDUCTION)
    if any(member.primitive.fusion_class not in fusible_classes for member in step.members):
        return None
    ranks = compute_aligned_ranks(step, schedule.realized)
    slices = [node for node in ranks if node.primitive is primitives.GATHER]
    return _Stage(step, ranks, [*(node for node in step.reads if node in ranks), *step.stored, *slices])


def _depends_on(step: ScheduleStep, others: Sequence[ScheduleStep]) -> bool:
    """Return whether `step` reads a result of `others`, or overwrites an array that they read."""
    overwritten = step.input_output_aliases.values() if isinstance(step, Kernel) else ()
    for other in others:
        results = other.members if isinstance(other, Kernel) else [other.node]
        if any(node in step.reads for node in results) or any(node in other.reads for node in overwritten):
            return True
    return False


def _add_stage(sweep: _Sweep, stage: _Stage) -> _Sweep | None:
    """Return `sweep` with `stage`, if that is valid and they have rows in common."""
    ranks = [rank for rank in sweep.ranks if _can_tile(stage, rank) and _can_follow(stage, sweep.stages, rank)]
    return dataclasses.replace(sweep, ranks=ranks, stages=[*sweep.stages, stage]) if ranks else None


def _can_tile(stage: _Stage, rank: int) -> bool:
    shape = stage.kernel.shape
    shapes = [(node.inputs[0] if node in stage.kernel.reductions else node).shape for node in stage.kernel.members]
    if len(shape) < rank or 0 in shape or any(isinstance(dim, Node) for other in shapes for dim in other[rank:]):
        return False
    if _estimate_size(shape[:rank]) < _MIN_ROW_COUNT or _compute_row_bytes([stage], rank) > _MAX_ROW_BYTES:
        return False
    for reduction in _list_reductions_over_rows([stage.kernel], rank):
        if reduction.params.axes[:rank] != tuple(range(rank)) or _estimate_size(shape[:rank]) < 2 * _MIN_GROUP_ROWS:
            return False
        is_dynamic = any(isinstance(dim, Node) for dim in shape)
        if _count_row_bytes(reduction, 0) > (_MAX_DYNAMIC_PARTIAL_BYTES if is_dynamic else _MAX_ROW_BYTES):
            return False
    return True


def _can_follow(stage: _Stage, predecessors: Sequence[_Stage], rank: int) -> bool:
    """Return whether `stage` can run on a tile before `predecessors` have run on the later tiles, and gains by it."""
    kernel = stage.kernel
    for predecessor in predecessors:
        if predecessor.kernel.shape[:rank] != kernel.shape[:rank]:
            return False
        incomplete_results = _list_reductions_over_rows([predecessor.kernel], rank)
        for member in predecessor.kernel.members:
            if member in kernel.reads and (member in incomplete_results or stage.aligned_ranks.get(member, 0) < rank):
                return False
        for overwritten in kernel.input_output_aliases.values():
            if overwritten in predecessor.kernel.reads and predecessor.aligned_ranks[overwritten] < rank:
                return False
    cached_arrays = {node for predecessor in predecessors for node in predecessor.list_row_arrays(rank)}
    return not predecessors or not cached_arrays.isdisjoint(stage.list_row_arrays(rank))


def _is_profitable(sweep: _Sweep) -> bool:
    """Return whether two stages access a large matrix, or whether one sums its columns."""
    rank = _select_rank(sweep)
    accessed_matrices: set[Node] = set()
    for stage in sweep.stages:
        matrices = {node for node in stage.list_row_arrays(rank) if _is_large_matrix(node, rank)}
        reduces_columns = any(node.shape for node in _list_reductions_over_rows([stage.kernel], rank))
        if matrices and (reduces_columns or not matrices.isdisjoint(accessed_matrices)):
            return True
        accessed_matrices |= matrices
    return False


def _is_large_matrix(node: Node, rank: int) -> bool:
    byte_count = _estimate_size(node.shape) * node.dtype.itemsize
    return _estimate_size(node.shape[rank:]) > 1 and byte_count >= MIN_ARRAY_BYTES


def _list_reductions_over_rows(kernels: Sequence[Kernel], rank: int) -> list[Node]:
    return [node for kernel in kernels for node in kernel.reductions if node.params.axes[0] < rank]


def _select_rank(sweep: _Sweep) -> int:
    """Return the lowest rank at which the smallest tile fits the L1 cache, or else the highest."""
    for rank in sweep.ranks:
        if _compute_row_bytes(sweep.stages, rank) * _MIN_TILE_SIZE <= _TILE_BYTES:
            return rank
    return sweep.ranks[-1]


def _estimate_size(shape: Shape) -> int:
    return math.prod(dim if isinstance(dim, int) else _ASSUMED_DYNAMIC_SIZE for dim in shape)


def _count_row_bytes(node: Node, rank: int) -> int:
    return _estimate_size(node.shape[rank:]) * node.dtype.itemsize


def _compute_row_bytes(stages: Sequence[_Stage], rank: int) -> int:
    """Return the size of a row of the widest array."""
    return max((_count_row_bytes(node, rank) for stage in stages for node in stage.list_row_arrays(rank)), default=1)


# Merging them


def _merge_stages(schedule: Schedule, sweep: _Sweep, later_reads: set[Node], serials: Iterator[int]) -> list[Kernel]:
    """Return the kernel that has the stages of `sweep`, and those that combine its partial results."""
    stages = sweep.kernels
    live_nodes = later_reads.union(schedule.outputs, *(step.reads for step in sweep.later_steps))
    tiling = _plan_tiling(sweep, live_nodes, serials)
    partial_results = tiling.partial_results
    members = [member for stage in stages for member in stage.members]
    stored = [member for stage in stages for member in stage.stored]
    merged = Kernel(
        shape=stages[0].shape,
        members=[partial_results.get(member, member) for member in members],
        reads={source: False for stage in stages for source in stage.reads if source not in members},
        accepts_members=False,
        is_hoisted=False,
        stored=[node for node in stored if node not in tiling.tile_local_members and node not in partial_results],
        sunk_members={member for stage in stages for member in stage.sunk_members},
        stages=stages,
        row_tiling=tiling,
    )
    merged.input_output_aliases = {
        member: donor for member, donor in _collect_aliases(stages).items() if member in merged.stored
    }
    merged.stored += partial_results.values()
    kernels = [merged]
    for reduction, partials in partial_results.items():
        kernel = Kernel(partials.shape, [reduction], {partials: False}, accepts_members=False, is_hoisted=False)
        kernel.stored = [reduction] if reduction.shape else []
        kernel.combined_partials = partials
        kernels.append(kernel)
        schedule.realized.add(partials)
        schedule.last_read[partials] = kernel
    for member in tiling.tile_local_members:
        schedule.last_read.pop(member, None)
    return kernels


def _plan_tiling(sweep: _Sweep, live_nodes: set[Node], serials: Iterator[int]) -> RowTiling:
    rank = _select_rank(sweep)
    row_shape = sweep.kernels[0].shape[:rank]
    row_count = _estimate_size(row_shape)
    tile_size = _select_tile_size(row_count, _compute_row_bytes(sweep.stages, rank))
    group_count = _round_down_to_power_of_two(min(row_count // _MIN_GROUP_ROWS, _MAX_GROUP_COUNT))

    partial_results = {}
    for node in _list_reductions_over_rows(sweep.kernels, rank):
        is_float_sum = node.params.combiner is primitives.ADD and node.dtype.kind == "f"
        dtype = FLOAT64 if is_float_sum and (row_count >= _LONG_SUM or not node.shape) else node.dtype
        shape = (group_count, *node.shape)
        partial_results[node] = Node(node.primitive, node.inputs, dtype, shape, node.params, next(serials))

    chains = _list_alias_chains(sweep.kernels, excluded=live_nodes.union(partial_results))
    tile_local_members: list[Node] = []
    tile_local_bytes = 0
    for chain in chains:
        chain_bytes = tile_size * sum(_count_row_bytes(member, rank) for member in chain)
        if tile_local_bytes + chain_bytes <= _MAX_TILE_LOCAL_BYTES:
            tile_local_members += chain
            tile_local_bytes += chain_bytes
    return RowTiling(
        rank=rank,
        tile_size=tile_size,
        group_count=group_count,
        tile_local_members=tile_local_members,
        partial_results=partial_results,
    )


def _select_tile_size(row_count: int, row_bytes: int) -> int:
    if _MIN_TILE_SIZE * row_bytes > _MAX_TILE_BYTES:
        return 2
    cached_rows = min(_TILE_BYTES // row_bytes, row_count // _MAX_GROUP_COUNT)
    return _round_down_to_power_of_two(max(cached_rows, _MIN_TILE_SIZE))


def _round_down_to_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _collect_aliases(kernels: Sequence[Kernel]) -> dict[Node, Node]:
    return {member: donor for kernel in kernels for member, donor in kernel.input_output_aliases.items()}


def _list_alias_chains(kernels: Sequence[Kernel], excluded: set[Node]) -> list[list[Node]]:
    """Return the successive occupants of each buffer that `kernels` allocate, unless one of them is `excluded`."""
    aliases = _collect_aliases(kernels)
    successors = {donor: member for member, donor in aliases.items()}
    chains = [[member] for kernel in kernels for member in kernel.stored if member not in aliases]
    for chain in chains:
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
    return [chain for chain in chains if excluded.isdisjoint(chain)]


def _update_last_reads(schedule: Schedule) -> None:
    for step in schedule.steps:
        for source in [*step.reads, *(step.stored if isinstance(step, Kernel) else ())]:
            if source in schedule.last_read:
                schedule.last_read[source] = step
