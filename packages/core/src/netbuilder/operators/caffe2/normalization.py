"""Norm, layer, batch and local response normalization."""

import functools
from typing import Literal

import numpy as np

from netbuilder.primitives import Array, full, padded, require, strong_multiply
from netbuilder.proto import OperatorDef

from ..arguments import is_flag_set
from ..checks import check_dtypes
from ..definition import operator
from ..gradient_definition import derive_gradient
from ..gradient_rule import GradientRule
from ..layouts import broadcast_to_channels, from_channels_first, is_channels_last, reshape_to_matrix, to_channels_first
from .reductions import Moments, ReduceMean

_MIN_SQUARED_NORM = 1e-24


@operator()
def Normalize(x: Array, *, axis: int = -1) -> Array:
    """Return `x` divided by its L2 norm along `axis`, or by 1e-12 if that is larger."""
    check_dtypes(x, kinds="f")
    return x / np.sqrt(np.maximum((x * x).sum(axis, keepdims=True), _MIN_SQUARED_NORM))


NormalizeGradient = derive_gradient(Normalize, "i0 g0")


def _compute_standardization_vjp(dy: Array, standardized: Array, inverse_std: Array, axes: tuple[int, ...]) -> Array:
    """Return the gradient of `x`, given the gradient `dy` of `standardized = (x - mean(x, axes)) * inverse_std`."""
    products = strong_multiply(dy, standardized)
    mean = ReduceMean(dy, axes=axes)
    projection = ReduceMean(products, axes=axes)
    return strong_multiply(dy - mean - strong_multiply(projection, standardized), inverse_std)


@operator(outputs=3)
def LayerNorm(
    x: Array,
    scale: Array = None,
    bias: Array = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> tuple[Array, Array, Array]:
    """Return `x` standardized over the axes from `axis` on, the means, and `sqrt(variance + epsilon)`.

    With `elementwise_affine`, the result is multiplied by `scale`, and `bias` is added.
    """
    input_count = sum(value is not None for value in (x, scale, bias))
    expected_count = 3 if elementwise_affine else 1
    if input_count != expected_count:
        raise ValueError(f"elementwise_affine={elementwise_affine} needs {expected_count} inputs, got {input_count}")
    rows = reshape_to_matrix(x, axis)
    mean, variance = Moments(rows, axes=[1])
    std = np.sqrt(variance + epsilon)
    y = (rows - mean) / std
    if elementwise_affine:
        check_dtypes(x, scale, bias)
        y = y * scale.reshape(rows.shape[1]) + bias.reshape(rows.shape[1])
    return y.reshape(x.shape), mean.reshape(*x.shape[:axis], 1), std.reshape(*x.shape[:axis], 1)


@operator(outputs=(1, 3), forward=LayerNorm)
def LayerNormGradient(
    dy: Array, y: Array, mean: Array, std: Array, x: Array, scale: Array = None, *, axis: int = 1
) -> tuple[Array, ...]:
    """Return the gradients of LayerNorm's input, and of its scale and bias if it has them."""
    rows = reshape_to_matrix(x, axis)
    dy = reshape_to_matrix(dy, axis)
    inverse_std = 1 / std.reshape(std.size, 1)
    standardized = (rows - mean.reshape(mean.size, 1)) * inverse_std
    cotangent = dy if scale is None else strong_multiply(dy, scale.ravel())
    dx = _compute_standardization_vjp(cotangent, standardized, inverse_std, (1,)).reshape(x.shape)
    if scale is None:
        return (dx,)
    return dx, strong_multiply(dy, standardized).sum(0).reshape(scale.shape), dy.sum(0).reshape(scale.shape)


def _make_layer_norm_rule(op: OperatorDef) -> GradientRule:
    reads = ("g0", "o*", "i0", "i1") if len(op.input) > 1 else ("g0", "o*", "i0")
    return GradientRule(LayerNormGradient.name, reads, tuple(range(len(op.input))), requires_all_outputs=True)


LayerNorm.gradient = _make_layer_norm_rule


def _list_non_channel_axes(x: Array, order: str) -> tuple[int, ...]:
    return tuple(range(x.ndim - 1)) if is_channels_last(order) else (0, *range(2, x.ndim))


@operator(outputs=(1, 5))
def SpatialBN(
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array,
    running_variance: Array,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: str = "NCHW",
) -> tuple[Array, ...]:
    """Apply batch normalization, with the running statistics if `is_test` and otherwise with those of the batch.

    In training, the further outputs are the new running mean and variance, in which the old values have the weight
    `momentum`, and the batch's mean and `1 / sqrt(variance + epsilon)`.
    """
    check_dtypes(x, scale, bias, running_mean, running_variance, kinds="f")
    if is_test:
        mean, variance = running_mean, running_variance
    else:
        mean, variance = Moments(x, axes=_list_non_channel_axes(x, order), keepdims=False)
    broadcast = functools.partial(broadcast_to_channels, x=x, order=order)
    inverse_std = 1 / np.sqrt(variance + epsilon)
    factor = broadcast(scale) * broadcast(inverse_std)
    y = x * factor + (broadcast(bias) - broadcast(mean) * factor)
    if is_test:
        return y, running_mean, running_variance, mean, inverse_std
    if not x.size:
        return y, running_mean, running_variance, mean, full(mean.shape, 0, x.dtype)
    sample_count = x.size // mean.size
    unbiased_variance = variance * (sample_count / (sample_count - 1) if sample_count > 1 else 1.0)
    new_mean = _update_moving_average(running_mean, mean, momentum)
    new_variance = _update_moving_average(running_variance, unbiased_variance, momentum)
    return y, new_mean, new_variance, mean, inverse_std


def _update_moving_average(average: Array, value: Array, momentum: float) -> Array:
    return momentum * average + (1 - momentum) * value.reshape(average.shape)


@operator(outputs=3, forward=SpatialBN)
def SpatialBNGradient(
    x: Array, scale: Array, dy: Array, mean: Array, inverse_std: Array, *, is_test: bool = False, order: str = "NCHW"
) -> tuple[Array, Array, Array]:
    """Return the gradients of SpatialBN's input, scale and bias in training, computed from the batch's statistics."""
    require(not is_test, "is_test=1 is not supported; rebuild the backward pass with AddGradientOperators")
    axes = _list_non_channel_axes(x, order)
    broadcast = functools.partial(broadcast_to_channels, x=x, order=order)
    standardized = (x - broadcast(mean)) * broadcast(inverse_std)
    dx = _compute_standardization_vjp(dy, standardized, broadcast(scale) * broadcast(inverse_std), axes)
    return dx, strong_multiply(dy, standardized).sum(axes), dy.sum(axes)


def _make_batch_norm_rule(op: OperatorDef) -> GradientRule | Literal["derived"]:
    has_batch_statistics = not is_flag_set(op, "is_test") and len(op.output) == 5
    if not has_batch_statistics:
        return "derived"
    return GradientRule(SpatialBNGradient.name, ("i0", "i1", "g0", "o3", "o4"), (0, 1, 2), requires_all_outputs=True)


SpatialBN.gradient = _make_batch_norm_rule


@operator(outputs=(1, 2))
def LRN(
    x: Array, *, size: int, alpha: float, beta: float, bias: float = 1.0, order: str = "NCHW"
) -> tuple[Array, Array]:
    """Return `x / base ** beta` and `base = bias + alpha / size * s`. `s` sums the squares of `size` channels."""
    check_dtypes(x, kinds="f")
    require(size > 0 and size % 2 == 1, lambda: f"size must be positive and odd, got {size}")
    images = to_channels_first(x, order)
    channel_count = images.shape[1]
    radius = min(size // 2, int(channel_count))
    squares = padded(images * images, [(0, 0), (radius, radius)], 0)
    shifted_squares = (squares[:, offset : offset + channel_count] for offset in range(2 * radius + 1))
    base = from_channels_first(bias + alpha / size * functools.reduce(np.add, shifted_squares), order)
    return x * np.exp(-beta * np.log(base)), base


LRNGradient = derive_gradient(LRN, "i0 o0 g0")
