"""Logarithms and inverse hyperbolic functions.

With `x = 2**n * (1 + f)`, and `1 + f` within a factor sqrt(2) of 1, `log(1 + f) = 2 * atanh(f / (2 + f))`.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from . import coefficients
from .constants import LOG_2, LOG_10
from .lanes import Lanes, compute_power_of_two, defer_to_libm, evaluate_polynomial, fma, select, split_constant, sqrt


class ExtendedLog(NamedTuple):
    """A logarithm as the sum of `high` and `low`. Its error is a few ULP of `series_tail`, at most 1% of it."""

    high: Lanes
    low: Lanes
    series_tail: Lanes


def emit_log(x: Lanes) -> Lanes:
    return _select_special_values(x, _emit_reduced_log(*_reduce_any_argument(x)))


def emit_log2(x: Lanes) -> Lanes:
    return _emit_log_to_base(x, LOG_2)


def emit_log10(x: Lanes) -> Lanes:
    return _emit_log_to_base(x, LOG_10)


def emit_log1p(x: Lanes) -> Lanes:
    return defer_to_libm(x > float(x.info.max) / 8, _emit_bounded_log1p(x).with_sign_of(x), "log1p", x)


def emit_arcsinh(x: Lanes) -> Lanes:
    square = x * x
    result = _emit_bounded_log1p(abs(x) + square / (1 + sqrt(1 + square)))
    return defer_to_libm(square > float(x.info.max), result.with_sign_of(x), "asinh", x)


def emit_arccosh(x: Lanes) -> Lanes:
    excess = x - 1
    product = excess * (x + 1)
    result = select(x < 1, math.nan, _emit_bounded_log1p(excess + sqrt(product)))
    return defer_to_libm(product > float(x.info.max), result, "acosh", x)


def emit_arctanh(x: Lanes) -> Lanes:
    magnitude = abs(x)
    return (0.5 * _emit_bounded_log1p(2 * magnitude / (1 - magnitude))).with_sign_of(x)


def emit_extended_log(exponent: Lanes, fraction: Lanes) -> ExtendedLog:
    """Return `log(2**exponent * (1 + fraction))`, with about 6 bits more than a float has."""
    reciprocal = 1 / (2 + fraction)
    ratio = fraction * reciprocal
    ratio_error = fma(-ratio, fraction, fma(ratio, -2, fraction)) * reciprocal
    square = ratio * ratio
    series_tail = ratio * square * evaluate_polynomial(square, coefficients.LOG)

    log_2_high, log_2_low = split_constant(LOG_2, fraction.dtype)
    product = exponent * log_2_high
    product_error = fma(exponent, log_2_low, fma(exponent, log_2_high, -product))
    head, head_error = _add_exactly(product, 2 * ratio)
    high, high_error = _add_exactly(head, series_tail)
    low = fma(ratio_error, fma(square, 2, 2), product_error) + head_error + high_error
    return ExtendedLog(high, low, series_tail)


def reduce_argument(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the `n` and the `f` of the positive normal number `x`, as floats."""
    exponent = _extract_exponent(x)
    mantissa = (x.to_bits() - (exponent << x.info.nmant)).to_float()
    return _convert_exponent(exponent), mantissa - 1


def _reduce_any_argument(x: Lanes) -> tuple[Lanes, Lanes]:
    """Like `reduce_argument`, but `x` may be subnormal."""
    is_subnormal = x < float(x.info.smallest_normal)
    exponent, fraction = reduce_argument(select(is_subnormal, x * 2.0**x.info.nmant, x))
    return select(is_subnormal, exponent - x.info.nmant, exponent), fraction


def _extract_exponent(x: Lanes) -> Lanes:
    return (x.to_bits() - x.coerce(math.sqrt(0.5)).to_bits()) >> x.info.nmant


def _convert_exponent(exponent: Lanes) -> Lanes:
    return exponent.cast(np.int32).cast(exponent.info.dtype)  # AVX2 cannot convert int64


def _add_exactly(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """Return the rounded sum and its rounding error. `larger` is 0, or has the larger magnitude."""
    rounded_sum = larger + smaller
    return rounded_sum, smaller - (rounded_sum - larger)


def _emit_reduced_log(exponent: Lanes, fraction: Lanes) -> Lanes:
    """Write `2 * ratio` as `fraction - ratio * fraction`, so that the largest term is exact."""
    log_2_high, log_2_low = split_constant(LOG_2, fraction.dtype)
    ratio = fraction / (2 + fraction)
    square = ratio * ratio
    factor = fma(square, evaluate_polynomial(square, coefficients.LOG), -fraction)
    return fma(exponent, log_2_high, fraction + fma(ratio, factor, exponent * log_2_low))


def _emit_bounded_log1p(x: Lanes) -> Lanes:
    """Return `log(1 + x)`, unless `x` is finite and above an eighth of the largest float."""
    rounded_sum = 1 + x
    exponent = _extract_exponent(rounded_sum)
    scale = compute_power_of_two(-exponent)
    result = _emit_reduced_log(_convert_exponent(exponent), fma(x, scale, scale - 1))
    return _select_special_values(rounded_sum, result)


def _emit_log_to_base(x: Lanes, log_of_base: Fraction) -> Lanes:
    """The error is below 1 ULP, so the result for a power of the base is exact."""
    high, low, _ = emit_extended_log(*_reduce_any_argument(x))
    factor_high, factor_low = split_constant(1 / log_of_base, x.dtype)
    return _select_special_values(x, fma(high, factor_high, fma(high, factor_low, low * factor_high)))


def _select_special_values(x: Lanes, result: Lanes) -> Lanes:
    """Return `result` where `x` is positive and finite, and elsewhere the logarithm of `x`."""
    special_result = select(x.equals(0), -math.inf, select(x > 0, x, math.nan))
    return select((x > 0) & (x < math.inf), result, special_result)
