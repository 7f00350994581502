"""The matmul with few rows or few columns, whose large operand is read once, in memory order and without a copy.

The rows of that operand are along the inner axis. A block of the result stays on the stack, and each step adds the
terms of a few of those rows to it.
"""

import functools

from ..llvm.expressions import Point, VectorIndex, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_chunked_loop, emit_loop, emit_nested_loops
from ..llvm.values import Int, format_type
from .matmul_tiles import (
    ColumnChunk,
    IndexRange,
    accumulate_tile,
    emit_block_loop,
    emit_panel_loop,
    get_inner_size,
    get_lane_count,
    load_right_row,
    select_panel_width,
    select_tile_height,
)
from .strong_zero import emit_if_any_nan, emit_strong_sums

MAX_THIN_SIZE = 64  # with no more rows or columns, BLAS spends most of its time on packing
_MAX_BLOCK_BYTES = 1 << 18
# The rows in one step. Each long row is a stream for the hardware prefetcher, but short ones are adjacent.
_LONG_ROWS_PER_STEP = 16
_SHORT_ROWS_PER_STEP = 64
MAX_SHORT_ROW_BYTES = 1024


class _Block:
    """The sums for `rows` and `columns` of one matrix of the result."""

    def __init__(
        self, writer: KernelWriter, batch: Point, rows: IndexRange, columns: IndexRange, capacity: tuple[int, int]
    ):
        self._writer = writer
        self._builder = writer.builder
        self._dtype = writer.kernel.root.dtype
        self._batch = batch
        self._rows = rows
        self._columns = columns
        lanes = get_lane_count(writer)
        vectors_per_row = -(-capacity[1] // lanes) | 1  # odd, so that the rows fall into different cache sets
        self._row_stride = vectors_per_row * lanes
        vector_type = format_type(self._dtype, lanes)
        self._pointer = self._builder.allocate_stack(f"[{capacity[0] * vectors_per_row} x {vector_type}]")

    def clear_sums(self) -> None:
        byte_count = self._builder.multiply(self._rows.length, self._row_stride * self._dtype.itemsize)
        self._builder.call(
            "void", "llvm.memset.p0.i64", f"ptr {self._pointer}", "i8 0", f"i64 {byte_count}", "i1 false"
        )

    def add_terms(self, inner_range: tuple[Int, Int]) -> None:
        writer = self._writer
        builder = self._builder
        for chunks in emit_panel_loop(writer, self._columns, select_panel_width(writer)):
            load_row = functools.partial(load_right_row, writer, self._batch, chunks)
            tile_height = select_tile_height(writer, len(chunks))
            for first_offset, height in emit_chunked_loop(builder, self._rows.length, [tile_height]):
                row_offsets = [builder.add(first_offset, offset) for offset in range(height)]
                rows = list(map(self._compute_row, row_offsets))
                tile = accumulate_tile(writer, rows, load_row, [chunk.lanes for chunk in chunks], inner_range)
                for row_offset, vectors in zip(row_offsets, tile, strict=True):
                    for chunk, vector in zip(chunks, vectors, strict=True):
                        address = self._compute_address(row_offset, chunk.start)
                        previous = builder.load(address, self._dtype, chunk.lanes)
                        builder.store(writer.scope.ops.add(previous, vector), address)

    def emit_results(self) -> None:
        """Run the body of the kernel on the sums."""
        writer = self._writer
        builder = self._builder
        widths = writer.get_chunk_widths(self._columns.length, [get_lane_count(writer)])
        for row_offset in emit_loop(builder, 0, self._rows.length):
            row = self._compute_row(row_offset)
            for column_offset, lanes in emit_chunked_loop(builder, self._columns.length, widths):
                chunk = ColumnChunk(builder.add(self._columns.start, column_offset), lanes)
                address = self._compute_address(row_offset, chunk.start)
                if writer.kernel.root.has_strong_zero:
                    with emit_if_any_nan(writer.scope, [builder.load(address, self._dtype, lanes)]):
                        load_row = functools.partial(load_right_row, writer, self._batch, [chunk])
                        (sums,) = emit_strong_sums(writer, row, load_row, [lanes])
                        builder.store(sums, address)
                writer.emit_result((*row, chunk.vector_index), builder.load(address, self._dtype, lanes))

    def _compute_row(self, row_offset: Int) -> Point:
        return (*self._batch, VectorIndex(self._builder.add(self._rows.start, row_offset)))

    def _compute_address(self, row_offset: Int, column: Int) -> str:
        column_offset = self._builder.add(column, self._builder.multiply(self._columns.start, -1))
        offset = self._builder.add(self._builder.multiply(row_offset, self._row_stride), column_offset)
        return self._builder.compute_address(self._pointer, self._dtype, offset)


def emit_streaming_matmul(writer: KernelWriter) -> None:
    """The number of rows or of columns must be static and small. Blocks and threads divide the other axis."""
    builder = writer.builder
    *batch_sizes, row_count, column_count = writer.sizes
    item_size = writer.kernel.root.dtype.itemsize
    panel_width = select_panel_width(writer)
    has_few_columns = (
        isinstance(column_count, int)
        and column_count <= MAX_THIN_SIZE
        and (not isinstance(row_count, int) or column_count <= max(row_count, 2 * panel_width))
    )
    if has_few_columns:
        short_size, long_size = int(column_count), row_count
        tile_size = select_tile_height(writer, -(-min(panel_width, short_size) // get_lane_count(writer)))
    else:
        short_size, long_size, tile_size = int(row_count), column_count, panel_width
    padded_bytes = max(short_size * item_size, writer.scope.target.vector_bytes if has_few_columns else 1)
    block_size = max(_MAX_BLOCK_BYTES // padded_bytes // tile_size, 1) * tile_size
    has_short_rows = isinstance(long_size, int) and long_size * item_size <= MAX_SHORT_ROW_BYTES
    step = _SHORT_ROWS_PER_STEP if has_short_rows else _LONG_ROWS_PER_STEP
    inner_size = get_inner_size(writer)

    for batch_indices in emit_nested_loops(builder, batch_sizes):
        batch = make_point(*batch_indices)
        for long_range in emit_block_loop(writer, long_size, block_size, tile_size):
            if has_few_columns:
                block = _Block(writer, batch, long_range, IndexRange(0, short_size), (block_size, short_size))
            else:
                block = _Block(writer, batch, IndexRange(0, short_size), long_range, (short_size, block_size))
            block.clear_sums()
            for k in emit_loop(builder, 0, inner_size, step):
                block.add_terms((k, builder.minimum(builder.add(k, step), inner_size)))
            block.emit_results()
