"""Finds the sequences of maps that can sweep over the rows of their arrays together, while those are in the cache.

A *row* is an index on the first axis. If each kernel accesses the buffers that the sequence writes only within a few
rows of the one that it stores, then it can follow the earlier kernels at a constant *lag*, as one *wavefront*. Threads
split the rows at *cuts*. Around a cut each kernel leaves a gap, which depends on both sides and is filled in later.

The analysis is on buffers, so it covers updates in place and the reuse of a buffer too.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from netbuilder.tensor_ir import FusionClass, Node, Shape

from ..accesses import is_slice_update
from ..operation_costs import estimate_element_count
from ..schedule import get_storage_node
from .block_plan import BlockPlan, KernelCall, PlanStep
from .kernel_ir import AffineIndex, Indices, Interval, KernelIR

_MAX_STAGE_COUNT = 64  # keeps the analysis linear
_MIN_ROWS_PER_GAP_ROW = 4  # in a partition


class Stage(NamedTuple):
    """A kernel of a wavefront.

    Attributes:
        rows: The rows that its iterations over the first axis of its domain stand for.
        is_split: If false, it stores one row, and its whole domain counts as one iteration.
        lag: How many rows it stays behind the wavefront, and so where it stops before a cut.
        lead: How many rows after a cut it starts.
    """

    kernel: KernelIR
    rows: range
    is_split: bool
    lag: int = 0
    lead: int = 0


class _RowAccess(NamedTuple):
    """An iteration of a stage accesses `buffer` at `offsets` from its row, or anywhere if that is None."""

    buffer: int
    row_bytes: int
    offsets: Interval | None
    is_write: bool


@dataclasses.dataclass
class Wavefront:
    stages: list[Stage] = dataclasses.field(default_factory=list)
    row_bytes: dict[int, int] = dataclasses.field(default_factory=dict)  # of each buffer that is accessed by row
    has_reuse: bool = False  # whether two stages access the same buffer by row

    @property
    def rows(self) -> range:
        """The positions of the wavefront, from before the first iteration of each stage to after its last."""
        start = min(stage.rows.start - stage.lead for stage in self.stages)
        return range(start, max(stage.rows.stop + stage.lag for stage in self.stages))

    @property
    def max_partition_count(self) -> int:
        return _count_partitions(self.stages)


def _count_partitions(stages: list[Stage]) -> int:
    """Return how many partitions are much longer than the gaps between them."""
    gap_length = max(stage.lag + stage.lead for stage in stages)
    return max(len(stage.rows) for stage in stages) // (_MIN_ROWS_PER_GAP_ROW * max(gap_length, 1))


def find_wavefronts(plan: BlockPlan, min_partition_count: int) -> list[Wavefront]:
    """Return disjoint sequences of adjacent steps of `plan`, each of which allows `min_partition_count` partitions."""
    builders = [_WavefrontBuilder(plan.buffers, min_partition_count)]
    for step in plan.steps:
        stage = _create_stage(step)
        if stage is None or not builders[-1].try_append(stage):
            if builders[-1].wavefront.stages:
                builders.append(_WavefrontBuilder(plan.buffers, min_partition_count))
            if stage is not None:
                builders[-1].try_append(stage)
    return [builder.wavefront for builder in builders if builder.wavefront.has_reuse]


def _create_stage(step: PlanStep) -> Stage | None:
    if not isinstance(step, KernelCall) or step.hoisting or not _is_static_map(step.kernel):
        return None
    kernel = step.kernel
    row_index = kernel.stores[0].indices[0]
    if not row_index.terms:
        return Stage(kernel, range(row_index.constant, row_index.constant + 1), is_split=False)
    if row_index.terms != ((kernel.domain[0], 1),):
        return None
    row_count = estimate_element_count(kernel.shape[:1], dynamic_size=0)
    return Stage(kernel, range(row_index.constant, row_index.constant + row_count), is_split=True)


def _is_static_map(kernel: KernelIR) -> bool:
    if kernel.stages or kernel.is_sunk or kernel.base_copies or not (kernel.stores and kernel.domain):
        return False
    if kernel.root.is_transposed or any(node.static_bytes is None for node in kernel.nodes):
        return False
    map_classes = (FusionClass.ELEMENTWISE, FusionClass.INDEXING)
    is_map = all(is_slice_update(node) or node.primitive.fusion_class in map_classes for node in kernel.members)
    return is_map and all(isinstance(size, int) and size > 0 for size in kernel.shape)


class _WavefrontBuilder:
    def __init__(self, buffers: Mapping[Node, int], min_partition_count: int) -> None:
        self.wavefront = Wavefront()
        self._buffers = buffers
        self._min_partition_count = min_partition_count
        self._accesses: dict[int, list[tuple[Stage, _RowAccess]]] = defaultdict(list)  # by buffer

    def try_append(self, stage: Stage) -> bool:
        """Append `stage` with the least lag and lead that respect its dependences, unless those are too large."""
        wavefront = self.wavefront
        accesses = set(self._iter_accesses(stage))
        lag = lead = 0
        has_reuse = False
        for access in accesses:
            for earlier, earlier_access in self._accesses[access.buffer]:
                is_dependence = access.is_write or earlier_access.is_write
                if not (access.offsets and earlier_access.offsets and access.row_bytes == earlier_access.row_bytes):
                    if is_dependence:
                        return False
                    continue
                has_reuse = has_reuse or (stage.is_split and earlier.is_split)
                if is_dependence:
                    distances = access.offsets.add(earlier_access.offsets.scale(-1))
                    lag = max(lag, earlier.lag + int(distances.high))
                    lead = max(lead, earlier.lead - int(distances.low))

        stage = stage._replace(lag=lag, lead=lead)
        stages = [*wavefront.stages, stage]
        is_too_short = bool(wavefront.stages) and _count_partitions(stages) < self._min_partition_count
        if is_too_short or len(stages) > _MAX_STAGE_COUNT:
            return False
        wavefront.stages = stages
        wavefront.has_reuse |= has_reuse
        for access in accesses:
            self._accesses[access.buffer].append((stage, access))
            if access.offsets:
                wavefront.row_bytes[access.buffer] = access.row_bytes
        return True

    def _iter_accesses(self, stage: Stage) -> Iterator[_RowAccess]:
        kernel = stage.kernel
        for load in kernel.loads:
            if load.array in self._buffers:  # otherwise it is a constant
                yield self._create_access(load.array, load.shape, _compute_offsets(stage, load.indices), is_write=False)
        for store in kernel.stores:
            offsets = _compute_offsets(stage, store.indices)
            yield self._create_access(store.array, store.array.shape, offsets, is_write=True)
        for update in kernel.border_copies:
            offsets = _compute_border_offsets(stage, update)
            yield self._create_access(update, update.shape, offsets, is_write=True)
            if (base := get_storage_node(update.inputs[0])) in self._buffers:
                yield self._create_access(base, update.shape, offsets, is_write=False)

    def _create_access(self, array: Node, shape: Shape, offsets: Interval | None, is_write: bool) -> _RowAccess:
        row_bytes = estimate_element_count(shape[1:], dynamic_size=0) * array.dtype.itemsize
        return _RowAccess(self._buffers[array], row_bytes, offsets if row_bytes else None, is_write)


def _compute_offsets(stage: Stage, indices: Indices) -> Interval | None:
    row_index = indices[0] if indices else AffineIndex()
    if row_index.terms != (((stage.kernel.domain[0], 1),) if stage.is_split else ()):
        return None
    offset = row_index.constant - stage.rows.start
    return Interval(offset, offset)


def _compute_border_offsets(stage: Stage, update: Node) -> Interval | None:
    """The first iteration also copies the rows before the box, and the last one those after it."""
    axis, _ = update.params.strides[0]
    if not stage.is_split or axis != 0 or not isinstance(update.shape[0], int):
        return None
    return Interval(-stage.rows.start, update.shape[0] - stage.rows.stop)
