"""The Winograd convolution F(2x2, 3x3). A lane has a *tile* of 2x2 results, whose window has 4x4 pixels.

The windows are transformed as they are packed. Each of their 16 positions is then a matmul over the channels.
"""

import math
from collections.abc import Sequence

from ..llvm.arithmetic import Arithmetic
from ..llvm.expressions import VectorIndex
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_loop
from ..llvm.values import Int, Value
from .convolution import FilterTile, PanelConvolution
from .matmul_tiles import VectorArray
from .windows import WindowReader, create_pixel_point, get_window_axes

_WINDOW_SIZE = 4
_TILE_SIZE = 2
_POSITION_COUNT = _WINDOW_SIZE**2


def emit_winograd_convolution(writer: KernelWriter) -> None:
    vertical, horizontal = (
        axis._replace(window_count=math.ceil(axis.window_count / _TILE_SIZE), kernel=_WINDOW_SIZE, stride=_TILE_SIZE)
        for axis in get_window_axes(writer.kernel.root)
    )
    _WinogradConvolution(writer, WindowReader(writer, (vertical, horizontal))).emit_loops()


def _transform_pixels(ops: Arithmetic, pixels: Sequence[Value]) -> list[Value]:
    first, second, third, fourth = pixels
    return [
        ops.subtract(first, third),
        ops.add(second, third),
        ops.subtract(third, second),
        ops.subtract(second, fourth),
    ]


def _transform_products(ops: Arithmetic, products: Sequence[Value]) -> list[Value]:
    first, second, third, fourth = products
    return [ops.add(ops.add(first, second), third), ops.subtract(ops.subtract(second, third), fourth)]


class _WinogradConvolution(PanelConvolution):
    def pack_segment(self, first_plane: Int, offset: Int, row: Int, column: Int) -> None:
        builder = self.builder
        reader = self.reader
        ops = self.writer.scope.ops
        # One load has the even pixels of a row for one column of the window, and the odd ones for the next.
        tap_columns = [list(reader.iter_column_taps(row, column, index, is_unrolled=True)) for index in (0, 2)]
        for channel in emit_loop(builder, 0, self.channel_count):
            columns = []
            for taps in tap_columns:
                spans = _transform_pixels(
                    ops, [reader.load_span(builder.add(first_plane, channel), tap) for tap in taps]
                )
                for parity in (0, 1):
                    columns.append([builder.shuffle(span, span, range(parity, reader.span, 2)) for span in spans])
            values = [value for pixels in zip(*columns, strict=True) for value in _transform_pixels(ops, pixels)]
            for position, value in enumerate(values):
                panel_row = builder.add(channel, position * self.channel_count)
                builder.store(value, self.panel.compute_address(panel_row, 0, offset))

    def emit_tile(self, image: Int, filters: FilterTile, first_window: Int) -> None:
        builder = self.builder
        height, vector_count = self.tile
        products = VectorArray(self.writer, _POSITION_COUNT * height + 1, vector_count)  # a load can pass a row's end
        for position in emit_loop(builder, 0, _POSITION_COUNT):
            first_filter = builder.add(builder.multiply(position, self.writer.sizes[1]), filters.first)
            panel_row = builder.multiply(position, self.channel_count)
            self.accumulate_tile(
                first_filter, self.channel_count, panel_row, products, builder.multiply(position, height)
            )
        for offset, row, column, length in self.iter_segments(first_window, self.count_panel_windows(first_window)):
            for filter_offset in emit_loop(builder, filters.first_own_offset, height):
                results = self._transform_results(products, filter_offset, offset)
                self._emit_results(results, image, builder.add(filters.first, filter_offset), row, column, length)

    def _transform_results(self, products: VectorArray, filter_offset: Int, offset: Int) -> VectorArray:
        """Return the two rows of results of a vector of tiles."""
        builder = self.builder
        ops = self.writer.scope.ops
        lanes = self.reader.lanes
        rows = [builder.add(filter_offset, position * self.tile.height) for position in range(_POSITION_COUNT)]
        values = [builder.load(products.compute_address(row, 0, offset), self.root.dtype, lanes) for row in rows]
        columns = [_transform_products(ops, values[index::_WINDOW_SIZE]) for index in range(_WINDOW_SIZE)]
        interleaving = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
        results = VectorArray(self.writer, _TILE_SIZE, _TILE_SIZE)
        for index, row_values in enumerate(zip(*columns, strict=True)):
            even, odd = _transform_products(ops, row_values)
            builder.store(builder.shuffle(even, odd, interleaving), results.compute_address(index, 0))
        return results

    def _emit_results(self, results: VectorArray, image: Int, channel: Int, row: Int, column: Int, length: Int) -> None:
        """Run the body of the kernel for `length` tiles from `column` of `row`, within the bounds of the image."""
        builder = self.builder
        lanes = self.reader.lanes
        height, width = self.writer.sizes[2:]
        first_row = builder.multiply(row, _TILE_SIZE)
        first_column = builder.multiply(column, _TILE_SIZE)
        row_count = builder.minimum(builder.subtract(height, first_row), _TILE_SIZE)
        pixel_count = builder.minimum(builder.subtract(width, first_column), builder.multiply(length, _TILE_SIZE))
        for index in emit_loop(builder, 0, row_count):
            first_pixel = builder.add(builder.multiply(builder.add(first_row, index), width), first_column)
            for offset in emit_loop(builder, 0, pixel_count, lanes):
                active_lanes = builder.subtract(pixel_count, offset)
                pixels = VectorIndex(builder.add(first_pixel, offset), step=1, active_lanes=active_lanes)
                result = builder.load(results.compute_address(index, 0, offset), self.root.dtype, lanes)
                self.writer.emit_result(create_pixel_point(self.writer, image, channel, pixels), result)
