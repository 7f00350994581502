"""Powers and roots. An error below 1 ULP makes the result exact whenever it is representable, as for `10.0 ** 3`."""

import functools
import math
from collections.abc import Callable

import numpy as np

from .exponential import emit_extended_exp, get_exp_limit
from .lanes import Lanes, compute_power_of_two, defer_to_libm, fma, select, sqrt
from .logarithm import emit_extended_log, reduce_argument

_MAX_SCALED_SERIES_TAIL = 0.1  # beyond it, the error of the logarithm would be a large part of an ULP of the power
_MAX_EXPANDED_EXPONENT = 32
_CUBE_ROOT_ITERATIONS = {4: 1, 8: 2}  # by item size


def emit_power(base: Lanes, exponent: Lanes) -> Lanes:
    """Return C's `pow`, as `exp(exponent * log(abs(base)))` in extended precision."""
    magnitude = abs(base)
    is_zero_or_nan = ~(magnitude > 0)
    log = emit_extended_log(*reduce_argument(select(is_zero_or_nan, 1, magnitude)))
    high = exponent * log.high
    mantissa, binary_exponent = emit_extended_exp(high, fma(exponent, log.low, fma(exponent, log.high, -high)))
    result = select(is_zero_or_nan, magnitude, mantissa * compute_power_of_two(binary_exponent))

    is_integer = exponent.call_intrinsic("trunc").equals(exponent)
    half_exponent = 0.5 * exponent
    is_odd = is_integer & half_exponent.call_intrinsic("trunc").differs_from(half_exponent)
    result = select(is_odd, result.with_sign_of(base), result)
    result = select((base < 0) & ~is_integer, math.nan, result)

    is_in_range = (abs(high) < get_exp_limit(base)) & (abs(exponent * log.series_tail) < _MAX_SCALED_SERIES_TAIL)
    is_special = (base.equals(0) & (exponent < 0)) | (is_zero_or_nan & exponent.equals(0))
    is_deferred = ~is_in_range | is_special | _is_outside(magnitude, base.info.smallest_normal, base.info.max)
    return defer_to_libm(is_deferred, result, "pow", base, exponent)


def can_expand_power(exponent: float) -> bool:
    return 0 < abs(exponent) <= _MAX_EXPANDED_EXPONENT and (2 * exponent).is_integer()


@functools.cache
def make_power_formula(exponent: float) -> Callable[[Lanes], Lanes]:
    return functools.partial(_emit_expanded_power, exponent=exponent)


def _emit_expanded_power(base: Lanes, exponent: float) -> Lanes:
    """Return `pow` for a constant multiple of 0.5, by square-and-multiply on a sum of two floats."""
    if exponent == -1:
        return 1 / base
    count = int(abs(exponent))
    zero = base.coerce(0)
    high, low = (base, zero) if count else (base.coerce(1), zero)
    for bit in f"{count:b}"[1:]:
        high, low = _multiply_extended(high, 2 * low, high)
        if bit == "1":
            high, low = _multiply_extended(high, low, base)
    if count != abs(exponent):
        root = sqrt(base + 0)  # the power of -0.0 is positive
        root_error = fma(-root, root, base) / (2 * root)
        product, product_error = _multiply_extended(high, low, root)
        high, low = abs(product), fma(high, root_error, product_error)

    # The low part must neither underflow nor overflow.
    limit = float(base.info.max) * float(base.info.eps) ** 2
    is_deferred = base.differs_from(0) & ((abs(high) < 1 / limit) | (abs(high) > limit) | base.equals(-math.inf))
    if exponent < 0:
        reciprocal = 1 / high
        high, low = reciprocal, reciprocal * fma(-reciprocal, low, fma(-reciprocal, high, 1))
    result = select(base.equals(0), high, high + low)
    return defer_to_libm(is_deferred, result, "pow", base, base.coerce(exponent))


def _multiply_extended(high: Lanes, low: Lanes, factor: Lanes) -> tuple[Lanes, Lanes]:
    product = high * factor
    return product, fma(low, factor, fma(high, factor, -product))


def emit_cbrt(x: Lanes) -> Lanes:
    """Refine an estimate of `abs(x) ** (-1 / 3)`, which needs no division, and end with a Newton step on the root."""
    info = x.info
    scale = 2.0**info.nmant
    is_tiny = abs(x) < 1 / scale**3  # the residuals must not underflow
    magnitude = select(is_tiny, abs(x) * scale**3, abs(x))
    # The bits of a float approximate its logarithm. Their upper 32 give an estimate within 4%.
    dropped_bits = 8 * x.dtype.itemsize - 32
    bits_of_one = (info.maxexp - 1.05) * 2.0 ** (info.nmant - dropped_bits)
    upper_bits = (magnitude.to_bits() >> dropped_bits).cast(np.int32).cast(np.float32)
    estimate_bits = fma(upper_bits, -1 / 3, 4 / 3 * bits_of_one).cast(np.int32).cast(f"i{x.dtype.itemsize}")
    inverse = (estimate_bits << dropped_bits).to_float()
    for _ in range(_CUBE_ROOT_ITERATIONS[x.dtype.itemsize]):
        residual = fma(-magnitude * inverse, inverse * inverse, 1)
        series = fma(fma(residual, 14 / 81, 2 / 9), residual, 1 / 3)  # of (1 - residual) ** (-1 / 3)
        inverse = fma(inverse * residual, series, inverse)

    inverse_square = inverse * inverse
    root = magnitude * inverse_square
    square = root * root
    residual = fma(-fma(root, root, -square), root, fma(-square, root, magnitude))
    root = fma(residual, inverse_square * (1 / 3), root)
    root = select(is_tiny, root * (1 / scale), root)
    return select(x.equals(0) | magnitude.equals(math.inf), x, root.with_sign_of(x))


def emit_hypot(a: Lanes, b: Lanes) -> Lanes:
    is_first_larger = abs(a) > abs(b)
    larger = select(is_first_larger, abs(a), abs(b))
    smaller = select(is_first_larger, abs(b), abs(a))
    result = sqrt(fma(larger, larger, smaller * smaller))
    limit = math.sqrt(a.info.max) * float(a.info.eps)  # the squares must neither overflow nor underflow
    return defer_to_libm(_is_outside(larger, 1 / limit, limit) | (smaller > limit), result, "hypot", a, b)


def _is_outside(magnitude: Lanes, low: float, high: float) -> Lanes:
    """Return whether `magnitude` is outside [`low`, `high`], and neither 0 nor NaN."""
    return ((magnitude < float(low)) & (magnitude > 0)) | (magnitude > float(high))
