"""The matmul for operands that fit the cache: each panel of the right operand meets all rows of the left one."""

from collections.abc import Iterable, Sequence

from netbuilder.extend.compiler import estimate_element_count
from netbuilder.extend.tensor_ir import Dim, Node

from ..llvm.expressions import Point, VectorIndex, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import Partition, emit_chunked_loop, emit_loop, emit_nested_loops
from ..llvm.values import Int, Value
from .matmul_tiles import (
    ColumnChunk,
    IndexRange,
    VectorArray,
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

L2_CACHE_BYTES = 1 << 20
_ASSUMED_DYNAMIC_SIZE = 64
_ROWS_PER_BLOCK = 96  # a multiple of the usual tile heights
_MIN_BLOCK_COUNT = 16
_MAX_TRANSPOSE_TILE_SIZE = 8


def emit_panel_matmul(writer: KernelWriter, is_packed: bool) -> None:
    builder = writer.builder
    *batch_sizes, row_count, column_count = writer.sizes
    panel_width = select_panel_width(writer)
    batch_partition, column_partition, row_partition = _assign_partition(writer, panel_width)
    row_blocks: Iterable[IndexRange] = [IndexRange(0, row_count)]
    if is_tall_matmul(writer.kernel.root):
        batch_partition = column_partition = row_partition = None
        row_blocks = emit_block_loop(writer, row_count, _ROWS_PER_BLOCK, _ROWS_PER_BLOCK)

    for rows in row_blocks:
        for batch_indices in emit_nested_loops(builder, batch_sizes, batch_partition):
            for chunks in emit_panel_loop(writer, IndexRange(0, column_count), panel_width, column_partition):
                panel = _Panel(writer, make_point(*batch_indices), chunks, is_packed)
                tile_height = select_tile_height(writer, len(panel.chunks))
                for row_offset, height in emit_chunked_loop(builder, rows.length, [tile_height], row_partition):
                    _emit_tile(writer, panel, builder.add(rows.start, row_offset), height)


def is_tall_matmul(node: Node) -> bool:
    """Return whether only the right operand fits the L2 cache, so that all panels should meet one block of rows."""
    rows, inner = node.inputs[0].shape[-2:]
    columns = node.shape[-1]
    row_bytes = (estimate_product(inner) + estimate_product(columns)) * node.dtype.itemsize
    return (
        estimate_product(inner, columns) * node.dtype.itemsize <= L2_CACHE_BYTES
        and estimate_product(rows) * row_bytes > 2 * L2_CACHE_BYTES
        and estimate_product(rows) >= _MIN_BLOCK_COUNT * _ROWS_PER_BLOCK
    )


def estimate_product(*dims: Dim) -> int:
    return estimate_element_count(dims, _ASSUMED_DYNAMIC_SIZE)


def _estimate_size(size: Int) -> int:
    return size if isinstance(size, int) else _ASSUMED_DYNAMIC_SIZE


def _assign_partition(writer: KernelWriter, panel_width: int) -> list[Partition | None]:
    """Return the partitions of the loops over batches, columns and rows. Only the longest loop is partitioned."""
    *batch_sizes, row_count, column_count = writer.sizes
    # The weights favor the outer loops, whose partitions do not pack the same panel.
    weighted_lengths = [
        _estimate_size(batch_sizes[0] if batch_sizes else 1) * 2,
        _estimate_size(column_count) // panel_width * 4,
        _estimate_size(row_count) // 12,
    ]
    longest = weighted_lengths.index(max(weighted_lengths))
    return [writer.partition if index == longest else None for index in range(len(weighted_lengths))]


class _Panel:
    """The columns in `chunks` of the right operand. If `is_packed`, they are copied to the stack."""

    def __init__(self, writer: KernelWriter, batch: Point, chunks: Sequence[ColumnChunk], is_packed: bool) -> None:
        self.batch = batch
        self.chunks = chunks
        self.lane_counts = [chunk.lanes for chunk in chunks]  # of the vectors that `load_row` returns
        self._writer = writer
        self._lanes = get_lane_count(writer)
        self._packed: VectorArray | None = None
        if is_packed:
            self._packed = self._pack_panel()
            self.lane_counts = [self._lanes] * len(chunks)

    def load_row(self, k: Int) -> list[Value]:
        if self._packed is None:
            return load_right_row(self._writer, self.batch, self.chunks, k)
        dtype = self._writer.kernel.root.dtype
        addresses = (self._packed.compute_address(k, index) for index in range(len(self.chunks)))
        return [self._writer.builder.load(address, dtype, self._lanes) for address in addresses]

    def _pack_panel(self) -> VectorArray:
        """Fill every lane. Uninitialized stack bytes are often subnormal, which makes arithmetic many times slower."""
        builder = self._writer.builder
        kernel = self._writer.kernel
        inner_size = int(get_inner_size(self._writer))
        packed = VectorArray(self._writer, inner_size, len(self.chunks))
        tile_size = min(self._lanes, _MAX_TRANSPOSE_TILE_SIZE)
        if kernel.is_inlined_transpose(kernel.root.inputs[1]) and inner_size >= tile_size:
            self._pack_transposed(packed, inner_size, tile_size)
            return packed
        for k in emit_loop(builder, 0, inner_size):
            for index, vector in enumerate(load_right_row(self._writer, self.batch, self.chunks, k)):
                builder.store(builder.repeat_lanes(vector, self._lanes), packed.compute_address(k, index))
        return packed

    def _pack_transposed(self, packed: VectorArray, inner_size: int, tile_size: int) -> None:
        """Transpose square tiles in registers. The last tile overlaps, and extra columns repeat the last column."""
        builder = self._writer.builder
        first_column = self.chunks[0].start
        last_offset: Int = sum(chunk.lanes for chunk in self.chunks) - 1
        if (active_lanes := self.chunks[0].active_lanes) is not None:
            last_offset = builder.minimum(last_offset, builder.add(active_lanes, -1))
        for tile_column in emit_loop(builder, 0, len(self.chunks) * self._lanes, tile_size):
            for tile_row in emit_loop(builder, 0, inner_size, tile_size):
                k = builder.minimum(tile_row, inner_size - tile_size)
                offsets = (builder.minimum(builder.add(tile_column, lane), last_offset) for lane in range(tile_size))
                points = [
                    (VectorIndex(k, step=1), VectorIndex(builder.add(first_column, offset))) for offset in offsets
                ]
                columns = [self._writer.load_operand(1, point, tile_size) for point in points]
                for row_offset, vector in enumerate(builder.transpose_vectors(columns)):
                    builder.store(vector, packed.compute_address(builder.add(k, row_offset), 0, tile_column))


def _emit_tile(writer: KernelWriter, panel: _Panel, first_row: Int, height: int) -> None:
    """Accumulate `height` rows of `panel` in registers, and then run the body of the kernel row by row."""
    builder = writer.builder
    node = writer.kernel.root

    def compute_row(offset: Int) -> Point:
        return (*panel.batch, VectorIndex(builder.add(first_row, offset)))

    rows = [compute_row(offset) for offset in range(height)]
    tile = accumulate_tile(writer, rows, panel.load_row, panel.lane_counts, (0, get_inner_size(writer)))
    sums = VectorArray(writer, height, len(panel.chunks))
    for row_offset, vectors in enumerate(tile):
        for index, vector in enumerate(vectors):
            builder.store(vector, sums.compute_address(row_offset, index))
    if node.has_strong_zero:
        with emit_if_any_nan(writer.scope, [vector for vectors in tile for vector in vectors]):
            for offset in emit_loop(builder, 0, height):
                strong_sums = emit_strong_sums(writer, compute_row(offset), panel.load_row, panel.lane_counts)
                for index, vector in enumerate(strong_sums):
                    builder.store(vector, sums.compute_address(offset, index))

    for offset in emit_loop(builder, 0, height):
        for index, chunk in enumerate(panel.chunks):
            point = (*compute_row(offset), chunk.vector_index)
            writer.emit_result(point, builder.load(sums.compute_address(offset, index), node.dtype, chunk.lanes))
