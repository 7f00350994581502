"""The kernels that read their windows straight from the images: pooling, and convolution with few filters per group."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from netbuilder.extend.tensor_ir import Primitive, primitives

from ..llvm.expressions import VectorIndex, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_loop
from ..llvm.values import Int, Value, make_constant
from .windows import Tap, WindowReader, create_pixel_point, emit_partition_loop

_MAX_UNROLLED_TAPS = 25


class _Windows(NamedTuple):
    """One vector of windows in `group` of the channels of `image`."""

    image: Int
    group: Int
    row: Int
    column: Int


def emit_pooling(writer: KernelWriter) -> None:
    builder = writer.builder
    ops = writer.scope.ops
    root = writer.kernel.root
    reader = WindowReader(writer)
    channel_count = writer.sizes[1]
    ones = make_constant(1, root.dtype, reader.span)
    for windows in _iter_windows(writer, reader, channel_count):
        plane = builder.add(builder.multiply(windows.image, channel_count), windows.group)
        load_span = functools.partial(reader.load_span, plane)
        if root.primitive is primitives.MAX_POOL:
            result = _reduce_windows(writer, reader, windows, primitives.MAXIMUM, load_span)
        else:
            count = make_constant(reader.tap_count, root.dtype, reader.lanes)
            if any(map(any, root.params.pads)) and not root.params.includes_pads:
                count = ops.maximum(_reduce_windows(writer, reader, windows, primitives.ADD, lambda _: ones), 1)
            result = ops.divide(_reduce_windows(writer, reader, windows, primitives.ADD, load_span), count)
        _emit_result(writer, reader, windows, windows.group, result)


def _reduce_windows(
    writer: KernelWriter, reader: WindowReader, windows: _Windows, combiner: Primitive, load: Callable[[Tap], Value]
) -> Value:
    """Reduce each column of the kernel before the lanes of the windows are selected, which saves shuffles."""
    scope = writer.scope
    dtype = writer.kernel.root.dtype
    is_unrolled = reader.tap_count <= _MAX_UNROLLED_TAPS
    identity = primitives.get_reduction_identity(combiner, dtype)
    padding = make_constant(identity, dtype, reader.span)
    total = scope.builder.create_variable(make_constant(identity, dtype, reader.lanes))
    for tap_column in reader.iter_kernel_axis(reader.horizontal, is_unrolled):
        column_total = scope.builder.create_variable(padding)
        for tap in reader.iter_column_taps(windows.row, windows.column, tap_column, is_unrolled):
            elements = scope.ops.select(tap.mask, load(tap), padding)
            column_total.store(scope.combine(combiner, column_total.load(), elements))
        total.store(scope.combine(combiner, total.load(), reader.select_windows(column_total.load())))
    return total.load()


def emit_direct_convolution(writer: KernelWriter) -> None:
    builder = writer.builder
    root = writer.kernel.root
    reader = WindowReader(writer)
    group_count = root.params.group
    total_filter_count, channel_count = map(int, writer.scope.get_sizes(root.inputs[1].shape[:2]))
    filter_count = total_filter_count // group_count
    filter_rows = make_point(*[0] * (len(root.shape) - 3))

    for windows in _iter_windows(writer, reader, group_count):
        first_plane = builder.multiply(
            builder.add(builder.multiply(windows.image, group_count), windows.group), channel_count
        )
        filters = [builder.add(builder.multiply(windows.group, filter_count), index) for index in range(filter_count)]
        sums = [builder.create_variable(make_constant(0, root.dtype, reader.lanes)) for _ in filters]
        for channel in emit_loop(builder, 0, channel_count):
            for tap in reader.iter_taps(windows.row, windows.column, reader.tap_count <= _MAX_UNROLLED_TAPS):
                elements = reader.load_tap(builder.add(first_plane, channel), tap)
                for filter_index, total in zip(filters, sums, strict=True):
                    point = (*make_point(filter_index, channel), *filter_rows, VectorIndex(tap.number))
                    weight = builder.splat(writer.load_operand(1, point), reader.lanes)
                    total.store(writer.scope.ops.multiply_add(weight, elements, total.load()))
        for filter_index, total in zip(filters, sums, strict=True):
            _emit_result(writer, reader, windows, filter_index, total.load())


def _iter_windows(writer: KernelWriter, reader: WindowReader, group_count: Int) -> Iterator[_Windows]:
    """The loop over the rows is innermost, so that the masks of the columns are loop invariant."""
    builder = writer.builder
    for image, group in emit_partition_loop(writer, [writer.sizes[0], group_count]):
        for column in emit_loop(builder, 0, reader.horizontal.window_count, reader.lanes):
            for row in emit_loop(builder, 0, reader.vertical.window_count):
                yield _Windows(image, group, row, column)


def _emit_result(writer: KernelWriter, reader: WindowReader, windows: _Windows, channel: Int, result: Value) -> None:
    builder = writer.builder
    width = reader.horizontal.window_count
    active_lanes = builder.subtract(width, windows.column) if width % reader.lanes else None
    first_pixel = builder.add(builder.multiply(windows.row, width), windows.column)
    pixels = VectorIndex(first_pixel, step=1, active_lanes=active_lanes)
    writer.emit_result(create_pixel_point(writer, windows.image, channel, pixels), result)
