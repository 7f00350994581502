"""The geometry of a convolution or a pooling, and the loads of one element from each of several adjacent windows."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netbuilder.extend.compiler import get_storage_node
from netbuilder.extend.tensor_ir import Node

from ..llvm.expressions import Point, VectorIndex
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_chunked_loop, emit_loop
from ..llvm.masks import load_masked, make_lane_numbers
from ..llvm.values import Int, Value, make_constant, to_value

_LANE_INDEX_DTYPE = np.dtype(np.int32)


class WindowAxis(NamedTuple):
    size: int = 1  # of an image
    window_count: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    leading_pad: int = 0

    @property
    def has_padding(self) -> bool:
        last_index = (self.window_count - 1) * self.stride + (self.kernel - 1) * self.dilation
        return self.leading_pad > 0 or last_index >= self.size

    @property
    def is_pointwise(self) -> bool:
        return self == WindowAxis(self.size, self.size, dilation=self.dilation)


def get_window_axes(node: Node) -> tuple[WindowAxis, WindowAxis]:
    """Return the vertical and the horizontal axis. Images of one axis, or with windows of one pixel, are one row."""
    params = node.params
    leading_pads = [before for before, _ in params.pads]
    fields = (node.inputs[0].shape[2:], node.shape[2:], params.kernel, params.strides, params.dilations, leading_pads)
    axes = list(map(WindowAxis, *fields))
    if all(axis.is_pointwise for axis in axes):
        pixel_count = math.prod(axis.size for axis in axes)
        return WindowAxis(), WindowAxis(pixel_count, pixel_count)
    return (axes[0], axes[1]) if len(axes) == 2 else (WindowAxis(), axes[0])


def create_pixel_point(writer: KernelWriter, image: Int, channel: Int, pixels: VectorIndex) -> Point:
    """Return a point of the result. `pixels` are row-major offsets, which is how all fused consumers index them."""
    rows = [VectorIndex(0)] * (len(writer.sizes) - 3)
    return (VectorIndex(image), VectorIndex(channel), *rows, pixels)


def emit_partition_loop(writer: KernelWriter, sizes: Sequence[Int], is_partitioned: bool = True) -> Iterator[list[Int]]:
    """Loop over the indices of `sizes` as one loop, so that the partitions are balanced whichever size is large."""
    builder = writer.builder
    partition = writer.partition if is_partitioned else None
    for number, _ in emit_chunked_loop(builder, builder.multiply(*sizes), [1], partition):
        indices: list[Int] = []
        for size in reversed(sizes[1:]):
            quotient = builder.divide(number, size)
            indices.insert(0, 0 if size == 1 else builder.subtract(number, builder.multiply(quotient, size)))
            number = quotient
        yield [number, *indices]


class Tap(NamedTuple):
    """One element of the kernel, for adjacent windows of one row.

    Attributes:
        number: Its row-major index in the kernel.
        offset: The offset in a channel of its element in the first window.
        mask: Which of the adjacent elements from `offset` are in the image.
    """

    number: Int
    offset: Int
    mask: Value


class WindowReader:
    """Reads the first input of the root of `writer`, for `lanes` windows at a time."""

    def __init__(self, writer: KernelWriter, axes: tuple[WindowAxis, WindowAxis] | None = None) -> None:
        root = writer.kernel.root
        self.vertical, self.horizontal = axes or get_window_axes(root)
        self.tap_count = self.vertical.kernel * self.horizontal.kernel
        self.lanes = writer.scope.get_lane_count([root])
        self._builder = writer.builder
        self._ops = writer.scope.ops
        self._dtype = root.dtype
        self._pointer = writer.scope.pointers[get_storage_node(root.inputs[0])]
        self.span = self.lanes << (self.horizontal.stride - 1).bit_length()  # of the elements that are loaded

    def iter_taps(self, row: Int, column: Int, is_unrolled: bool) -> Iterator[Tap]:
        """Loop over the kernel, for the windows from `column` of `row`."""
        for tap_column in self.iter_kernel_axis(self.horizontal, is_unrolled):
            yield from self.iter_column_taps(row, column, tap_column, is_unrolled)

    def iter_column_taps(self, row: Int, column: Int, tap_column: Int, is_unrolled: bool) -> Iterator[Tap]:
        """Loop over one column of the kernel."""
        builder = self._builder
        image_column = self._compute_image_index(self.horizontal, column, tap_column)
        first_columns = builder.splat(self._ops.cast(to_value(image_column), _LANE_INDEX_DTYPE), self.span)
        columns = self._ops.add(first_columns, make_lane_numbers(_LANE_INDEX_DTYPE, self.span))
        column_mask = self._test_range(columns, self.horizontal.size)
        for tap_row in self.iter_kernel_axis(self.vertical, is_unrolled):
            image_row = self._compute_image_index(self.vertical, row, tap_row)
            mask = column_mask
            if self.vertical.has_padding:
                is_row_inside = self._test_range(to_value(image_row), self.vertical.size)
                mask = self._ops.bitwise_and(mask, builder.splat(is_row_inside, self.span))
            number = builder.add(builder.multiply(tap_row, self.horizontal.kernel), tap_column)
            yield Tap(number, builder.add(builder.multiply(image_row, self.horizontal.size), image_column), mask)

    def load_tap(self, plane: Int, tap: Tap) -> Value:
        """Return the elements of `tap`, with 0 for padding. `plane` is a row-major index of images and channels."""
        return self.select_windows(self.load_span(plane, tap))

    def load_span(self, plane: Int, tap: Tap) -> Value:
        """Return the elements of `tap`, with those between the windows."""
        return load_masked(self._builder, self.compute_address(plane, tap.offset), self._dtype, self.span, tap.mask)

    def compute_address(self, plane: Int, offset: Int) -> str:
        builder = self._builder
        plane_offset = builder.multiply(plane, self.vertical.size * self.horizontal.size)
        return builder.compute_address(self._pointer, self._dtype, builder.add(plane_offset, offset))

    def select_windows(self, elements: Value) -> Value:
        """Return the lanes that belong to windows, of a vector with adjacent elements of a row."""
        if self.horizontal.stride == 1:
            return elements
        return self._builder.shuffle(elements, elements, [lane * self.horizontal.stride for lane in range(self.lanes)])

    def iter_kernel_axis(self, axis: WindowAxis, is_unrolled: bool) -> Iterator[Int]:
        return iter(range(axis.kernel)) if is_unrolled else emit_loop(self._builder, 0, axis.kernel)

    def _compute_image_index(self, axis: WindowAxis, window: Int, tap: Int) -> Int:
        builder = self._builder
        tap_offset = builder.add(builder.multiply(tap, axis.dilation), -axis.leading_pad)
        return builder.add(builder.multiply(window, axis.stride), tap_offset)

    def _test_range(self, index: Value, size: int) -> Value:
        """Return whether `0 <= index < size`."""
        dtype = np.dtype(f"u{index.dtype.itemsize}")
        return self._ops.less(index._replace(dtype=dtype), make_constant(size, dtype, index.lanes))
