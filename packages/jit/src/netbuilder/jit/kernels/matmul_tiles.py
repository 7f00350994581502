"""The register tile of a matmul: some rows of the left operand times a panel of columns of the right one."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..llvm.builder import Variable
from ..llvm.expressions import Point, VectorIndex, make_chunk_index
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import Partition, emit_chunked_loop, emit_loop, emit_masked_loop
from ..llvm.values import Int, Value, format_type, make_constant

_MAX_TILE_HEIGHT = 8
_MIN_TILE_HEIGHT = 4
_MIN_ACCUMULATORS = 8  # to hide the latency of a multiply-add
_MANY_TILES = 12  # with more along an axis, the efficiency of the last, partial tile does not matter
_MANY_REGISTERS = 32


class ColumnChunk(NamedTuple):
    """The columns in one vector. With `active_lanes`, only that many of its lanes are in the matrix."""

    start: Int
    lanes: int
    active_lanes: Int | None = None

    @property
    def vector_index(self) -> VectorIndex:
        return make_chunk_index(self.start, self.lanes)._replace(active_lanes=self.active_lanes)


class IndexRange(NamedTuple):
    start: Int
    length: Int


class VectorArray:
    """A matrix of vectors on the stack."""

    def __init__(self, writer: KernelWriter, row_count: int, vectors_per_row: int) -> None:
        self._builder = writer.builder
        self._dtype = writer.kernel.root.dtype
        self._lanes = get_lane_count(writer)
        self._vectors_per_row = vectors_per_row
        vector_type = format_type(self._dtype, self._lanes)
        self._pointer = self._builder.allocate_stack(f"[{row_count * vectors_per_row} x {vector_type}]")

    def compute_address(self, row: Int, vector_index: int, lane_offset: Int = 0) -> str:
        builder = self._builder
        vector_offset = builder.add(builder.multiply(row, self._vectors_per_row), vector_index)
        offset = builder.add(builder.multiply(vector_offset, self._lanes), lane_offset)
        return builder.compute_address(self._pointer, self._dtype, offset)


def get_inner_size(writer: KernelWriter) -> Int:
    """Return the left operand's inner size, which selected the algorithm. The right one's may be dynamic even so."""
    return writer.scope.get_sizes(writer.kernel.root.inputs[0].shape)[-1]


def get_lane_count(writer: KernelWriter) -> int:
    return writer.scope.get_lane_count([writer.kernel.root])


def select_panel_width(writer: KernelWriter) -> int:
    lanes = get_lane_count(writer)
    column_count = writer.sizes[-1]
    vector_count = -(-column_count // lanes) if isinstance(column_count, int) else 2
    has_many_registers = writer.scope.target.vector_registers >= _MANY_REGISTERS
    if has_many_registers and (vector_count > _MANY_TILES or vector_count % 4 == 0):
        return 4 * lanes
    if vector_count > _MANY_TILES:
        return 2 * lanes
    return lanes * (2 if vector_count % 2 == 0 and vector_count % 3 != 0 else 3)


def select_tile_height(writer: KernelWriter, vector_count: int) -> int:
    """Return the largest height whose accumulators use 3/4 of the registers, or a smaller one without a remainder."""
    row_count = writer.sizes[-2]
    max_height = min(_MAX_TILE_HEIGHT, writer.scope.target.vector_registers * 3 // 4 // vector_count)
    if isinstance(row_count, int) and row_count <= _MANY_TILES * max_height:
        for height in range(max_height, _MIN_TILE_HEIGHT - 1, -1):
            if row_count % height == 0 and height * vector_count >= _MIN_ACCUMULATORS:
                return height
    return max_height


def emit_panel_loop(
    writer: KernelWriter, columns: IndexRange, panel_width: int, partition: Partition | None = None
) -> Iterator[list[ColumnChunk]]:
    """Loop over `columns` in panels. A static remainder is one narrower panel, and a dynamic one single vectors."""
    builder = writer.builder
    lanes = get_lane_count(writer)
    is_static = isinstance(columns.length, int)
    ranges: Iterator[tuple[Int, int, Int | None]]
    if writer.supports_masks and not is_static:
        ranges = emit_masked_loop(builder, columns.length, panel_width, lanes, partition)
    else:
        widths = [panel_width]
        if not is_static or writer.kernel.root.dtype.itemsize < 4:
            widths = writer.get_chunk_widths(columns.length, [panel_width, lanes])
        ranges = (
            (start, width, None) for start, width in emit_chunked_loop(builder, columns.length, widths, partition)
        )
    for start, width, active_lanes in ranges:
        first_column = builder.add(columns.start, start)
        yield [
            ColumnChunk(builder.add(first_column, offset), min(lanes, width - offset), active_lanes)
            for offset in range(0, width, lanes)
        ]


def load_right_row(writer: KernelWriter, batch: Point, chunks: Sequence[ColumnChunk], k: Int) -> list[Value]:
    return [writer.load_operand(1, (*batch, VectorIndex(k), chunk.vector_index), chunk.lanes) for chunk in chunks]


def accumulate_tile(
    writer: KernelWriter,
    rows: Sequence[Point],
    load_row: Callable[[Int], Sequence[Value]],
    lane_counts: Sequence[int],
    inner_range: tuple[Int, Int],
) -> list[list[Value]]:
    """Return the sums over `inner_range`: for each of `rows`, a vector for each of those that `load_row` returns."""
    builder = writer.builder
    zeros = [make_constant(0, writer.kernel.root.dtype, lanes) for lanes in lane_counts]
    accumulators: list[list[Variable]] = [[builder.create_variable(zero) for zero in zeros] for _ in rows]
    for k in emit_loop(builder, *inner_range):
        right_vectors = load_row(k)
        for row, row_accumulators in zip(rows, accumulators, strict=True):
            left = writer.load_operand(0, (*row, VectorIndex(k)))
            for accumulator, right in zip(row_accumulators, right_vectors, strict=True):
                left_vector = builder.splat(left, right.lanes)
                accumulator.store(writer.scope.ops.multiply_add(left_vector, right, accumulator.load()))
    return [[accumulator.load() for accumulator in row_accumulators] for row_accumulators in accumulators]


def emit_block_loop(writer: KernelWriter, size: Int, block_size: int, tile_size: int) -> Iterator[IndexRange]:
    """Loop over the blocks of the writer's partition of `size`, whose bounds are multiples of `tile_size`."""
    builder = writer.builder
    start: Int = 0
    stop = size
    if partition := writer.partition:
        tile_count = builder.divide(builder.add(size, tile_size - 1), tile_size)
        numbers = (partition.number, builder.add(partition.number, 1))
        first_tile, end_tile = (builder.divide(builder.multiply(tile_count, n), partition.total) for n in numbers)
        start = builder.multiply(first_tile, tile_size)
        stop = builder.minimum(builder.multiply(end_tile, tile_size), size)
    for block_start in emit_loop(builder, start, stop, block_size):
        remaining = builder.add(stop, builder.multiply(block_start, -1))
        yield IndexRange(block_start, builder.minimum(remaining, block_size))
