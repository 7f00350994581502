"""Convolution and transposed convolution."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from netbuilder.primitives import Array, map_row_chunks, require, strong_matmul
from netbuilder.proto import OperatorDef
from netbuilder.tensor_ir import primitives

from ..checks import check_dtypes, check_positive
from ..definition import operator
from ..gradient_rule import GradientRule
from ..layouts import broadcast_to_channels, check_channel_count, from_channels_first, to_channels_first
from .windows import (
    WINDOW_COMPILE_COST,
    WINDOW_KERNEL_COMPILE_COST,
    WindowArguments,
    WindowGeometry,
    compute_dilated_size,
    resolve_axis_values,
)

_MAX_COMPILED_FILTER_SIZE = 20_000  # a kernel keeps as many vectors on its stack


def _normalize_operands(x: Array, w: Array, group: int, order: str) -> tuple[Array, Array]:
    """Validate the images `x` and the filters `w`, and return both in NCHW order."""
    check_dtypes(x, w, kinds="f")
    require(x.ndim == w.ndim, lambda: f"the input has {x.ndim} axes, but the filters have {w.ndim}")
    require(group > 0 and w.shape[0] % group == 0, lambda: f"group={group} does not divide the {w.shape[0]} filters")
    return to_channels_first(x, order), to_channels_first(w, order)


def _check_input_channels(x: Array, expected_count: int) -> None:
    require(x.shape[1] == expected_count, lambda: f"the filters take {expected_count} channels, not {x.shape[1]}")


def _group_images(x: Array, group: int) -> Array:
    """Reshape images to [batch, group, channels per group, pixels]."""
    return x.reshape(x.shape[0], group, x.shape[1] // group, math.prod(x.shape[2:]))


def _group_filters(w: Array, group: int) -> Array:
    """Reshape filters to one matrix per group."""
    return w.reshape(group, w.shape[0] // group, math.prod(w.shape[1:]))


def _apply_im2col(x: Array, geometry: WindowGeometry, group: int) -> Array:
    """Return [batch, group, channels per group * kernel size, windows], so that convolution is a matmul."""
    taps = [tap[:, :, None] for tap in geometry.extract_taps(x)]
    stacked = np.concatenate(taps, 2) if len(taps) > 1 else taps[0]
    return stacked.reshape(x.shape[0], group, x.shape[1] // group * len(taps), math.prod(geometry.window_counts))


def _compute_conv_transpose(
    y: Array, w: Array, geometry: WindowGeometry, group: int, matmul: Callable[[Array, Array], Array]
) -> Array:
    """Apply the transpose of the convolution with `w` to `y`: a matmul, followed by col2im."""
    tap_count = math.prod(geometry.kernel)
    columns = matmul(_group_filters(w, group).transpose(0, 2, 1), _group_images(y, group))
    columns = columns.reshape(y.shape[0], group * w.shape[1], tap_count, *geometry.window_counts)
    return geometry.scatter_taps([columns[:, :, index] for index in range(tap_count)])


def _add_bias(y: Array, bias: Array | None) -> Array:
    if bias is None:
        return y
    check_dtypes(y, bias)
    return y + broadcast_to_channels(bias, y, "NCHW")


def _reshape_bias(bias: Array | None, x: Array, channel_count: int) -> Array | None:
    """Validate `bias` against the images `x`, and return it as a vector."""
    if bias is None:
        return None
    check_dtypes(x, bias)
    check_channel_count(bias, channel_count)
    return bias.reshape(channel_count)


def _can_compile_filters(w: Array) -> bool:
    is_static = all(isinstance(size, int) and size > 0 for size in w.shape)
    return is_static and math.prod(w.shape[1:]) <= _MAX_COMPILED_FILTER_SIZE


@operator(compile_cost=WINDOW_KERNEL_COMPILE_COST)
def Conv(x: Array, w: Array, bias: Array = None, *, group: int = 1, window: WindowArguments) -> Array:
    """Convolve the images `x` with filters `w` of shape [outputs, inputs / group, *kernel], and add `bias`.

    The kernel size is specified as `kernel`, as `kernel_h` and `kernel_w`, or as a list `kernels`, and so are strides
    and dilations. `pads` lists all leading pads and then all trailing pads. `legacy_pad=2` pads for
    `ceil(size / stride)` outputs. With `order="NHWC"`, the channel axis is last, in `w` too.
    """
    x, w = _normalize_operands(x, w, group, window.order)
    _check_input_channels(x, group * w.shape[1])
    geometry = window.compute_geometry(x.shape[2:], w.shape[2:])
    shape = [x.shape[0], w.shape[0], *geometry.window_counts]
    if geometry.can_export_as_primitive(x):
        inputs = [x, w, _reshape_bias(bias, x, w.shape[0])]
        return from_channels_first(geometry.emit_primitive(primitives.CONV, inputs, shape, group), window.order)
    if geometry.can_compile_as_primitive(x) and _can_compile_filters(w):
        y = geometry.emit_primitive(primitives.CONV, [x, w], shape, group)
        return from_channels_first(_add_bias(y, bias), window.order)

    def convolve_images(images: Array) -> Array:
        y = _group_filters(w, group) @ _apply_im2col(images, geometry, group)
        return _add_bias(y.reshape(images.shape[0], w.shape[0], *geometry.window_counts), bias)

    return from_channels_first(map_row_chunks(convolve_images, x), window.order)


@operator(outputs=(1, 3), forward=Conv, compile_cost=WINDOW_COMPILE_COST)
def ConvGradient(
    x: Array, w: Array, dy: Array, *, group: int = 1, no_bias: bool = False, output_count: int, window: WindowArguments
) -> tuple[Array, ...]:
    """Return the gradients of Conv's filters, of its bias unless `no_bias`, and of its input."""
    x, w = _normalize_operands(x, w, group, window.order)
    dy = to_channels_first(dy, window.order)
    geometry = window.compute_geometry(x.shape[2:], w.shape[2:])
    dw_per_image = strong_matmul(_group_images(dy, group), _apply_im2col(x, geometry, group).transpose(0, 1, 3, 2))
    gradients = [from_channels_first(dw_per_image.sum(0).reshape(w.shape), window.order)]
    if not no_bias:
        gradients.append(dy.sum((0, *range(2, dy.ndim))))
    if output_count > len(gradients):
        dx = _compute_conv_transpose(dy, w, geometry, group, strong_matmul)
        gradients.append(from_channels_first(dx, window.order))
    return tuple(gradients)


def _make_conv_rule(op: OperatorDef) -> GradientRule:
    reads = ("i0", "i1", "g0")
    if len(op.input) == 3:
        return GradientRule(ConvGradient.name, reads, (1, 2, 0))
    return GradientRule(ConvGradient.name, reads, (1, 0), flags=("no_bias",))


Conv.gradient = _make_conv_rule


@operator(compile_cost=WINDOW_COMPILE_COST)
def ConvTranspose(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    group: int = 1,
    adj: int | None = None,
    adj_h: int | None = None,
    adj_w: int | None = None,
    adjs: Sequence[int] = (),
    window: WindowArguments,
) -> Array:
    """Apply the transpose of Conv, with filters of shape [inputs, outputs / group, *kernel].

    `adj` is added to the spatial sizes of the result.
    """
    x, w = _normalize_operands(x, w, group, window.order)
    _check_input_channels(x, w.shape[0])
    rank = x.ndim - 2
    kernel, strides, dilations, pads = window.resolve_settings(rank, w.shape[2:])
    output_padding = resolve_axis_values("adj", rank, adj, (adj_h, adj_w), adjs) or [0] * rank
    require(min(output_padding) >= 0, lambda: f"adj must not be negative, got {list(output_padding)}")
    output_sizes = []
    for axis, input_size in enumerate(x.shape[2:]):
        window_size = compute_dilated_size(kernel[axis], dilations[axis])
        output_size = (input_size - 1) * strides[axis] + window_size + output_padding[axis] - sum(pads[axis])
        check_positive(output_size, f"with pads {pads[axis]}, the output size on axis {axis + 2}")
        output_sizes.append(output_size)
    geometry = WindowGeometry(output_sizes, kernel, strides, dilations, pads, window_counts=x.shape[2:])
    is_padding_below_stride = all(padding < stride for padding, stride in zip(output_padding, strides, strict=True))
    if geometry.can_export_as_primitive(x) and is_padding_below_stride:
        shape = [x.shape[0], group * w.shape[1], *output_sizes]
        inputs = [x, w, _reshape_bias(bias, x, shape[1])]
        y = geometry.emit_primitive(primitives.CONV_TRANSPOSE, inputs, shape, group, tuple(output_padding))
    else:
        y = _add_bias(_compute_conv_transpose(x, w, geometry, group, np.matmul), bias)
    return from_channels_first(y, window.order)
