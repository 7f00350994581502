"""Kernels with stages: one loop over tiles of rows, with the loop nest of each stage inside it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from netbuilder.extend.compiler import KernelIR, RowTiling, estimate_element_count
from netbuilder.extend.tensor_ir import Node, primitives

from ..llvm.builder import Builder
from ..llvm.expressions import Evaluator, Point, get_active_lanes, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_chunked_loop, emit_loop
from ..llvm.masks import create_mask, load_masked, store_masked
from ..llvm.values import Int, Value, make_constant
from .maps import emit_map
from .prefetch import emit_prefetch, plan_prefetches
from .reduction import ReductionSchedule


class _Tile(NamedTuple):
    origin: list[Int]  # the index of its first row on each axis
    sizes: list[Int]  # all but the last are 1
    first_row: Int  # the row-major offset of `origin`


class _StageWriter(KernelWriter):
    """Emits a stage for one tile. Its sizes are those of the tile, and its points are relative to the tile."""

    def __init__(self, parent: KernelWriter, stage: KernelIR, outputs: Mapping[Node, str], tile: _Tile) -> None:
        super().__init__(parent.scope, parent.rules, stage, outputs)
        self._tile = tile
        self._row_sizes = self.sizes[len(tile.sizes) :]
        self.sizes = [*tile.sizes, *self._row_sizes]
        first_point = super().create_evaluator(make_point(*tile.origin, *(0 for _ in self._row_sizes)))
        self._prefetches = plan_prefetches(self.scope, parent.kernel, stage, first_point)

    def create_evaluator(self, point: Point, lanes: int = 1, is_flat: bool = False) -> Evaluator:
        origin = [self.builder.multiply(self._tile.first_row, *self._row_sizes)] if is_flat else self._tile.origin
        evaluator = super().create_evaluator(self._translate_point(point, origin), lanes, is_flat)
        for prefetch in self._prefetches:
            emit_prefetch(self.scope, prefetch, evaluator, lanes)
        return evaluator

    def compute_output_address(self, node: Node, point: Point) -> str:
        return super().compute_output_address(node, self._translate_point(point, self._tile.origin))

    def _translate_point(self, point: Point, origin: Sequence[Int]) -> Point:
        pairs = zip(point, origin, strict=False)
        translated = (index._replace(base=self.builder.add(index.base, offset)) for index, offset in pairs)
        return (*translated, *point[len(origin) :])


class _PartialReductionSchedule(ReductionSchedule):
    """Reduces the rows of a tile, and combines the results with those of the earlier tiles of its group."""

    def __init__(self, writer: KernelWriter, size_bounds: Sequence[Int], partial_results: Mapping[Node, Node]) -> None:
        super().__init__(writer, size_bounds)
        self._partial_results = partial_results

    def _should_block_rows(self) -> bool:
        return False

    def _store_result(self, node: Node, point: Point, result: Value) -> None:
        scope = self._writer.scope
        dtype = self._partial_results[node].dtype
        offset = Evaluator(scope).compute_offset(node.shape, point)
        address = scope.builder.compute_address(self._writer.outputs[node], dtype, offset.base)
        mask = create_mask(scope.ops, get_active_lanes(point), result.lanes)
        previous = load_masked(scope.builder, address, dtype, result.lanes, mask)
        total = scope.combine(node.params.combiner, previous, scope.ops.cast(result, dtype))
        store_masked(scope.builder, total, address, mask)


def emit_row_tiles(writer: KernelWriter) -> None:
    builder = writer.builder
    tiling = writer.kernel.row_tiling
    assert tiling is not None
    row_shape = writer.sizes[: tiling.rank]
    tiles_per_axis = builder.divide(builder.add(row_shape[-1], tiling.tile_size - 1), tiling.tile_size)
    tile_count = builder.multiply(*row_shape[:-1], tiles_per_axis)
    outputs = dict(writer.outputs)
    local_memory = {node: _allocate_tile(builder, node, tiling) for node in tiling.tile_local_members}

    for tile_number in _emit_tile_loop(writer, tiling, tile_count, outputs):
        tile = _locate_tile(builder, tile_number, row_shape, tiles_per_axis, tiling.tile_size)
        for node, pointer in local_memory.items():  # the address at which row 0 would be
            offset = builder.multiply(tile.first_row, -_get_row_length(node, tiling))
            outputs[node] = builder.compute_address(pointer, node.dtype, offset)
        for stage in writer.kernel.stages:
            _emit_stage(_StageWriter(writer, stage, outputs, tile), tiling)
            writer.scope.pointers.update({node: outputs[node] for node in stage.stored})


def _get_row_length(node: Node, tiling: RowTiling) -> int:
    return estimate_element_count(node.shape[tiling.rank :], dynamic_size=1)  # these sizes are static


def _allocate_tile(builder: Builder, node: Node, tiling: RowTiling) -> str:
    byte_count = tiling.tile_size * _get_row_length(node, tiling) * node.dtype.itemsize
    return builder.allocate_stack(f"[{byte_count} x i8], align 64")


def _emit_tile_loop(
    writer: KernelWriter, tiling: RowTiling, tile_count: Int, outputs: dict[Node, str]
) -> Iterator[Int]:
    """Loop over the tiles of this partition, and point `outputs` at the partial results of the current group."""
    builder = writer.builder
    if not tiling.partial_results:
        for tile_number, _ in emit_chunked_loop(builder, tile_count, [1], writer.partition):
            yield tile_number
        return
    for group, _ in emit_chunked_loop(builder, tiling.group_count, [1], writer.partition):
        for reduction, partials in tiling.partial_results.items():
            outputs[reduction] = _initialize_partial_results(writer, partials, group)
        start = builder.divide(builder.multiply(tile_count, group), tiling.group_count)
        stop = builder.divide(builder.multiply(tile_count, builder.add(group, 1)), tiling.group_count)
        yield from emit_loop(builder, start, stop)


def _initialize_partial_results(writer: KernelWriter, partials: Node, group: Int) -> str:
    """Fill the row of `group` with the identity, and return its address."""
    builder = writer.builder
    dtype = partials.dtype
    length = estimate_element_count(partials.shape[1:], dynamic_size=1)
    pointer = builder.compute_address(writer.outputs[partials], dtype, builder.multiply(group, length))
    identity = primitives.get_reduction_identity(partials.params.combiner, dtype)
    for start, lanes in emit_chunked_loop(builder, length, [writer.scope.get_lane_count([partials]), 1]):
        builder.store(make_constant(identity, dtype, lanes), builder.compute_address(pointer, dtype, start))
    return pointer


def _locate_tile(builder: Builder, number: Int, row_shape: Sequence[Int], tiles_per_axis: Int, tile_size: int) -> _Tile:
    *outer_sizes, length = row_shape
    outer_offset, tile_index = _divide_with_remainder(builder, number, tiles_per_axis) if outer_sizes else (0, number)
    start = builder.multiply(tile_index, tile_size)
    first_row = builder.add(builder.multiply(outer_offset, length), start)
    origin = [start]
    for size in reversed(outer_sizes):
        outer_offset, index = _divide_with_remainder(builder, outer_offset, size)
        origin.insert(0, index)
    row_count: Int = tile_size
    if not isinstance(length, int) or length % tile_size:
        row_count = builder.minimum(tile_size, builder.add(length, builder.multiply(start, -1)))
    return _Tile(origin, [*[1] * len(outer_sizes), row_count], first_row)


def _divide_with_remainder(builder: Builder, dividend: Int, divisor: Int) -> tuple[Int, Int]:
    quotient = builder.divide(dividend, divisor)
    return quotient, builder.add(dividend, builder.multiply(quotient, divisor, -1))


def _emit_stage(writer: KernelWriter, tiling: RowTiling) -> None:
    stage = writer.kernel
    size_bounds = list(writer.sizes)
    size_bounds[tiling.rank - 1] = tiling.tile_size
    if not stage.reductions:
        emit_map(writer, prefetches_streams=False)
    elif stage.reductions[0].node in tiling.partial_results:
        _PartialReductionSchedule(writer, size_bounds, tiling.partial_results).emit_loops()
    else:
        ReductionSchedule(writer, size_bounds).emit_loops()
