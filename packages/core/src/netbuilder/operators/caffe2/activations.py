"""Activation functions."""

import functools
import math

import numpy as np
from numpy.polynomial import Chebyshev

from netbuilder.primitives import Array, apply_in_place, strong_multiply

from ..checks import check_dtypes, check_same_shape
from ..definition import operator
from ..gradient_definition import derive_gradient, gradient_of
from ..layouts import broadcast_to_channels, reshape_to_matrix

_ERF_SATURATION = 6  # beyond this magnitude, erf is ±1 in float64
_GELU_CUBIC_COEFFICIENT = 0.044715  # of the tanh approximation


@operator()
def Relu(x: Array) -> Array:
    """Return `max(x, 0)`."""
    check_dtypes(x, kinds="f")
    return apply_in_place(np.maximum, x, 0)


@gradient_of(Relu, "o0 g0")
def ReluGradient(y: Array, dy: Array) -> Array:
    """Return the gradient of Relu, computed from its output."""
    check_same_shape(y, dy)
    return np.where(y > 0, dy, 0)


@operator()
def Sigmoid(x: Array) -> Array:
    """Return `1 / (1 + exp(-x))`."""
    check_dtypes(x, kinds="f")
    return 1 / (1 + np.exp(-x))


@gradient_of(Sigmoid, "o0 g0")
def SigmoidGradient(y: Array, dy: Array) -> Array:
    """Return the gradient of Sigmoid, computed from its output."""
    check_same_shape(y, dy)
    return strong_multiply(dy, y * (1 - y))


@operator()
def Tanh(x: Array) -> Array:
    """Return `tanh(x)`."""
    check_dtypes(x, kinds="f")
    return np.tanh(x)


@gradient_of(Tanh, "o0 g0")
def TanhGradient(y: Array, dy: Array) -> Array:
    """Return the gradient of Tanh, computed from its output."""
    check_same_shape(y, dy)
    return strong_multiply(dy, 1 - y * y)


def compute_softmax_terms(rows: Array) -> tuple[Array, Array, Array]:
    """Return, for each row, the probabilities, the logits minus their maximum, and the normalizing sum."""
    check_dtypes(rows, kinds="f")
    shifted = rows - rows.max(1, keepdims=True) if rows.shape[1] else rows
    exponentials = np.exp(shifted)
    sums = exponentials.sum(1, keepdims=True)
    return exponentials / sums, shifted, sums


@operator()
def Softmax(x: Array, *, axis: int = 1) -> Array:
    """Return `exp(x) / sum(exp(x))` over all the axes from `axis` on."""
    return compute_softmax_terms(reshape_to_matrix(x, axis))[0].reshape(x.shape)


@gradient_of(Softmax, "o0 g0")
def SoftmaxGradient(y: Array, dy: Array, *, axis: int = 1) -> Array:
    """Return the gradient of Softmax, computed from its output."""
    check_same_shape(y, dy)
    p = reshape_to_matrix(y, axis)
    dp = reshape_to_matrix(dy, axis)
    return strong_multiply(p, dp - strong_multiply(p, dp).sum(1, keepdims=True)).reshape(y.shape)


@operator()
def Softplus(x: Array) -> Array:
    """Return `log(1 + exp(x))`, without overflow."""
    check_dtypes(x, kinds="f")
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@gradient_of(Softplus, "o0 g0")
def SoftplusGradient(y: Array, dy: Array) -> Array:
    """Return the gradient of Softplus, computed from its output."""
    check_same_shape(y, dy)
    return strong_multiply(dy, -np.expm1(-y))


@operator()
def Softsign(x: Array) -> Array:
    """Return `x / (1 + abs(x))`."""
    check_dtypes(x, kinds="f")
    return x / (1 + np.abs(x))


SoftsignGradient = derive_gradient(Softsign, "i0 g0")


@operator()
def LeakyRelu(x: Array, *, alpha: float = 0.01) -> Array:
    """Return `x` where it is positive, and `alpha * x` elsewhere."""
    check_dtypes(x, kinds="f")
    return np.where(x > 0, x, alpha * x)


@operator()
def PRelu(x: Array, slope: Array, *, order: str = "NCHW") -> Array:
    """Return `x` where it is positive, and `slope * x` elsewhere. `slope` is scalar or per channel."""
    check_dtypes(x, slope, kinds="f")
    is_positive = x > 0
    slope = slope.reshape(()) if slope.size == 1 else broadcast_to_channels(slope, x, order)
    return np.where(is_positive, x, x * slope)


@operator()
def Elu(x: Array, *, alpha: float = 1.0) -> Array:
    """Return `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    check_dtypes(x, kinds="f")
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


@functools.cache
def _fit_erf_series(itemsize: int) -> tuple[Chebyshev, Chebyshev]:
    """Return the series that approximate erf for floats of `itemsize` bytes.

    The first is `erf(x) / x` as a function of `x * x`, for x up to 1. The second is `erfc(x) * exp(x * x)` as a
    function of `1 / x`, for x from 1 to the saturation point.
    """
    near = np.vectorize(lambda square: math.erf(square**0.5) / square**0.5)
    far = np.vectorize(lambda inverse: math.erfc(1 / inverse) * math.exp(inverse**-2))
    degree = 8 if itemsize == 4 else 22
    return Chebyshev.interpolate(near, degree, [0, 1]), Chebyshev.interpolate(far, degree, [1 / _ERF_SATURATION, 1])


def _evaluate_series(series: Chebyshev, x: Array) -> Array:
    """Evaluate `series` by Clenshaw's recurrence, in the dtype of `x`."""
    offset, scale = map(float, series.mapparms())
    x = offset + scale * x
    current = previous = 0.0
    for coefficient in series.coef[:0:-1].tolist():
        current, previous = coefficient + 2 * x * current - previous, current
    return float(series.coef[0]) + x * current - previous


@operator()
def Erf(x: Array) -> Array:
    """Return the error function."""
    check_dtypes(x, kinds="f")
    near, far = _fit_erf_series(x.dtype.itemsize)
    is_near = np.abs(x) < 1
    # Each branch gets an argument in its domain, so that the unselected one has a finite gradient.
    small = np.where(is_near, x, 0)
    large = np.where(is_near, 1, np.minimum(np.abs(x), _ERF_SATURATION))
    tail = _evaluate_series(far, 1 / large) * np.exp(-large * large)
    return np.where(is_near, small * _evaluate_series(near, small * small), np.where(x < 0, tail - 1, 1 - tail))


@operator()
def Gelu(x: Array, *, fast_gelu: bool = False) -> Array:
    """Return `x` times the standard normal CDF of `x`. `fast_gelu` approximates the CDF with tanh."""
    check_dtypes(x, kinds="f")
    if fast_gelu:
        return 0.5 * x * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + _GELU_CUBIC_COEFFICIENT * x * x * x)))
    return 0.5 * x * (1 + Erf(x * 0.5**0.5))
