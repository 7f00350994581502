"""Convolution as an implicit matmul: the filters times panels of windows, which are packed as they are needed.

A vector has adjacent pixels of the result. So the filters are read as they are, and no array changes its layout.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from netbuilder.extend.compiler import KernelIR, estimate_element_count, get_storage_node
from netbuilder.extend.tensor_ir import Node

from ..llvm.expressions import VectorIndex
from ..llvm.kernel_writer import Execution, KernelWriter
from ..llvm.loops import emit_chunked_loop, emit_loop, emit_masked_loop, emit_variable_step_loop
from ..llvm.target import Target
from ..llvm.values import Int, make_constant, to_value
from .direct_windows import emit_direct_convolution
from .matmul_tiles import VectorArray
from .windows import WindowReader, create_pixel_point, emit_partition_loop

_MAX_DIRECT_FILTERS = 3  # in a group
_MAX_TILE_HEIGHT = 8  # more filters could exceed the associativity of the L1 cache
_MAX_TILE_VECTORS = 4
_MAX_CACHED_PANEL_BYTES = 3 << 18
_MAX_PANEL_BYTES = 3 << 19  # on the stack
_UNCACHED_PANEL_PENALTY = 1.3
_ASSUMED_BATCH_SIZE = 8


class _Tile(NamedTuple):
    """The accumulators: `vector_count` vectors of pixels for each of `height` filters."""

    height: int
    vector_count: int


class FilterTile(NamedTuple):
    """The filters from `first`. The last tile overlaps the one before it, up to `first_own_offset`."""

    first: Int
    first_own_offset: Int


def select_convolution_execution(kernel: KernelIR) -> Execution:
    return Execution.PARALLEL_BY_ROW if _partitions_filters(kernel.root) else Execution.PARALLEL


def emit_convolution(writer: KernelWriter) -> None:
    if _is_direct(writer.kernel.root):
        emit_direct_convolution(writer)
    else:
        PanelConvolution(writer, WindowReader(writer)).emit_loops()


def _count_group_filters(node: Node) -> int:
    return estimate_element_count(node.shape[1:2], dynamic_size=0) // int(node.params.group)


def _is_direct(node: Node) -> bool:
    return _count_group_filters(node) <= _MAX_DIRECT_FILTERS


def _partitions_filters(node: Node) -> bool:
    """Return whether each thread takes a range of the filters, and so packs all panels."""
    pixel_count = estimate_element_count((node.shape[0], *node.shape[2:]), _ASSUMED_BATCH_SIZE)
    return node.params.group == 1 and pixel_count < _count_group_filters(node) and not _is_direct(node)


def _select_tile(target: Target, filter_count: int, vector_count: int, inner_size: int) -> _Tile:
    """Return the tile with the fewest operations, which include those of the last, partial tiles."""

    def compute_panel_bytes(tile: _Tile) -> int:
        return inner_size * tile.vector_count * target.vector_bytes

    def estimate_cost(tile: _Tile) -> float:
        tile_count = math.ceil(filter_count / tile.height) * math.ceil(vector_count / tile.vector_count)
        operation_count = tile.height * tile.vector_count + tile.vector_count + tile.height / 2
        is_cached = compute_panel_bytes(tile) <= _MAX_CACHED_PANEL_BYTES
        return tile_count * operation_count * (1 if is_cached else _UNCACHED_PANEL_PENALTY)

    tiles = [
        _Tile(height, width)
        for width in range(1, _MAX_TILE_VECTORS + 1)
        for height in range(1, min(_MAX_TILE_HEIGHT, filter_count) + 1)
        if (height + 1) * width < target.vector_registers
    ]
    tiles = [tile for tile in tiles if tile.vector_count == 1 or compute_panel_bytes(tile) <= _MAX_PANEL_BYTES]
    return min(tiles, key=estimate_cost)


class PanelConvolution:
    """The loops over the panels and the tiles. The inner axis has the channels of a group and the taps of `reader`."""

    def __init__(self, writer: KernelWriter, reader: WindowReader) -> None:
        self.writer = writer
        self.builder = writer.builder
        self.reader = reader
        self.root = root = writer.kernel.root
        self.channel_count = int(writer.scope.get_sizes(root.inputs[0].shape)[1]) // root.params.group
        self._filter_count = _count_group_filters(root)
        self._inner_size = self.channel_count * reader.tap_count
        self._window_count = reader.vertical.window_count * reader.horizontal.window_count
        vector_count = math.ceil(self._window_count / reader.lanes)
        self.tile = _select_tile(writer.scope.target, self._filter_count, vector_count, self._inner_size)
        self._panel_width = self.tile.vector_count * reader.lanes
        # The last vector that is packed into a row of the panel can extend past it, unless no image row ends there.
        has_whole_vectors = reader.vertical.window_count == 1 or reader.horizontal.window_count % reader.lanes == 0
        self.panel = VectorArray(writer, self._inner_size, self.tile.vector_count + (not has_whole_vectors))

    def emit_loops(self) -> None:
        builder = self.builder
        writer = self.writer
        partitions_filters = _partitions_filters(self.root)
        group_count = self.root.params.group
        height = self.tile.height
        sizes = [writer.sizes[0], group_count, math.ceil(self._window_count / self._panel_width)]
        for image, group, panel_number in emit_partition_loop(writer, sizes, is_partitioned=not partitions_filters):
            first_window = builder.multiply(panel_number, self._panel_width)
            first_plane = builder.multiply(builder.add(builder.multiply(image, group_count), group), self.channel_count)
            for offset, row, column, _ in self.iter_segments(first_window, self._panel_width):
                self.pack_segment(first_plane, offset, row, column)
            partition = writer.partition if partitions_filters else None
            for tile_number, _ in emit_chunked_loop(builder, math.ceil(self._filter_count / height), [1], partition):
                own_start = builder.multiply(tile_number, height)
                start = builder.minimum(own_start, self._filter_count - height)
                first_filter = builder.add(builder.multiply(group, self._filter_count), start)
                self.emit_tile(image, FilterTile(first_filter, builder.subtract(own_start, start)), first_window)

    def count_panel_windows(self, first_window: Int) -> Int:
        return self.builder.minimum(self.builder.subtract(self._window_count, first_window), self._panel_width)

    def iter_segments(self, first_window: Int, count: Int) -> Iterator[tuple[Int, Int, Int, Int]]:
        """Loop over `count` windows, by at most a vector within one row. Those past the last row repeat that row.

        Yield the offset in the panel, the row, the column and the length.
        """
        builder = self.builder
        lanes = self.reader.lanes
        width = self.reader.horizontal.window_count
        last_row = self.reader.vertical.window_count - 1
        if not last_row:
            for offset in emit_loop(builder, 0, count, lanes):
                yield (
                    offset,
                    0,
                    builder.add(first_window, offset),
                    builder.minimum(builder.subtract(count, offset), lanes),
                )
            return
        for counter, _ in emit_variable_step_loop(builder, count, None):
            offset = counter.load().name
            window = builder.add(first_window, offset)
            row = builder.divide(window, width)
            column = builder.subtract(window, builder.multiply(row, width))
            length = builder.minimum(builder.subtract(width, column), builder.subtract(count, offset))
            length = builder.minimum(length, lanes)
            yield offset, builder.minimum(row, last_row), column, length
            counter.store(to_value(builder.add(offset, length)))

    def pack_segment(self, first_plane: Int, offset: Int, row: Int, column: Int) -> None:
        """Store a vector of windows at `offset` in each row of the panel."""
        builder = self.builder
        reader = self.reader
        for tap in reader.iter_taps(row, column, is_unrolled=False):
            for channel in emit_loop(builder, 0, self.channel_count):
                plane = builder.add(first_plane, channel)
                panel_row = builder.add(builder.multiply(channel, reader.tap_count), tap.number)
                builder.store(reader.load_tap(plane, tap), self.panel.compute_address(panel_row, 0, offset))
                if reader.tap_count == 1:  # the hardware does not prefetch across as many channels
                    next_offset = builder.add(tap.offset, self._panel_width)
                    builder.prefetch(reader.compute_address(plane, next_offset), 1, cache_level=2)

    def emit_tile(self, image: Int, filters: FilterTile, first_window: Int) -> None:
        builder = self.builder
        writer = self.writer
        lanes = self.reader.lanes
        sums = VectorArray(writer, *self.tile)
        self.accumulate_tile(filters.first, self._inner_size, 0, sums, first_row=0)
        length = self.count_panel_windows(first_window)
        for row in emit_loop(builder, filters.first_own_offset, self.tile.height):
            for offset, _, active_lanes in emit_masked_loop(builder, length, lanes, lanes):
                if active_lanes is None or self._window_count % lanes:
                    pixels = VectorIndex(builder.add(first_window, offset), step=1, active_lanes=active_lanes)
                    result = builder.load(sums.compute_address(row, 0, offset), self.root.dtype, lanes)
                    writer.emit_result(
                        create_pixel_point(writer, image, builder.add(filters.first, row), pixels), result
                    )

    def accumulate_tile(
        self, first_filter: Int, length: int, panel_row: Int, sums: VectorArray, first_row: Int
    ) -> None:
        """Multiply filters of `length` weights by the panel from `panel_row`, and store in `sums` from `first_row`."""
        builder = self.builder
        dtype = self.root.dtype
        lanes = self.reader.lanes
        height, vector_count = self.tile
        filters = self.writer.scope.pointers[get_storage_node(self.root.inputs[1])]
        filters = builder.compute_address(filters, dtype, builder.multiply(first_filter, length))
        zeros = make_constant(0, dtype, lanes)
        accumulators = [[builder.create_variable(zeros) for _ in range(vector_count)] for _ in range(height)]
        for k in emit_loop(builder, 0, length):
            addresses = [self.panel.compute_address(builder.add(panel_row, k), index) for index in range(vector_count)]
            vectors = [builder.load(address, dtype, lanes) for address in addresses]
            for row, row_accumulators in enumerate(accumulators):
                address = builder.compute_address(filters, dtype, builder.add(k, row * length))
                weight = builder.splat(builder.load(address, dtype), lanes)
                for accumulator, vector in zip(row_accumulators, vectors, strict=True):
                    accumulator.store(self.writer.scope.ops.multiply_add(weight, vector, accumulator.load()))
        for row, row_accumulators in enumerate(accumulators):
            for index, accumulator in enumerate(row_accumulators):
                builder.store(accumulator.load(), sums.compute_address(builder.add(first_row, row), index))
