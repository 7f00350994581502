"""Exponentials and hyperbolic functions."""

import math
from fractions import Fraction

from . import coefficients
from .constants import LOG_2
from .lanes import (
    Lanes,
    clamp,
    compute_power_of_two,
    defer_to_libm,
    evaluate_polynomial,
    fma,
    round_product,
    select,
    split_constant,
)

# log(2) = _LOG_2_HIGH + _LOG_2_LOW. The first has so few bits that its product with an exponent is exact.
_LOG_2_HIGH = 0.693359375
_LOG_2_LOW = float(LOG_2 - Fraction(_LOG_2_HIGH))
_EXPM1_LIMIT = 45  # below its negative, expm1 rounds to -1
_TANH_LIMIT = 22  # beyond it, tanh rounds to 1
_RANGE_MARGIN = 1.25  # this multiple of the logarithm of the largest float is past both overflow and underflow


def get_exp_limit(x: Lanes) -> float:
    """Return a magnitude below which the exponential is a normal number."""
    return (x.info.maxexp - 3) * math.log(2)


def emit_exp(x: Lanes) -> Lanes:
    limit = _RANGE_MARGIN * math.log(x.info.max)
    exponent, remainder = _reduce_argument(clamp(x, -limit, limit))
    return scale_by_power_of_two(_emit_small_expm1(remainder) + 1, exponent)


def emit_exp2(x: Lanes) -> Lanes:
    limit = _RANGE_MARGIN * x.info.maxexp
    x = clamp(x, -limit, limit)
    nearest, exponent = round_product(x, 1)
    return scale_by_power_of_two(_emit_small_expm1((x - nearest) * math.log(2)) + 1, exponent)


def emit_expm1(x: Lanes) -> Lanes:
    limit = get_exp_limit(x)
    result = _emit_bounded_expm1(clamp(x, -_EXPM1_LIMIT, limit)).with_sign_of(x)  # preserves -0.0
    return defer_to_libm(x > limit, result, "expm1", x)


def emit_sinh(x: Lanes) -> Lanes:
    expm1 = _emit_bounded_expm1(abs(x))
    result = 0.5 * (expm1 + expm1 / (expm1 + 1))
    return defer_to_libm(abs(x) > get_exp_limit(x), result.with_sign_of(x), "sinh", x)


def emit_cosh(x: Lanes) -> Lanes:
    exponent, remainder = _reduce_argument(abs(x))
    exp = (_emit_small_expm1(remainder) + 1) * compute_power_of_two(exponent)
    return defer_to_libm(abs(x) > get_exp_limit(x), 0.5 * (exp + 1 / exp), "cosh", x)


def emit_tanh(x: Lanes) -> Lanes:
    magnitude = abs(x)
    expm1 = _emit_bounded_expm1(2 * select(magnitude > _TANH_LIMIT, _TANH_LIMIT, magnitude))
    return (expm1 / (expm1 + 2)).with_sign_of(x)


def emit_extended_exp(high: Lanes, low: Lanes) -> tuple[Lanes, Lanes]:
    """Return the `m` near 1 and the integer `n` for which `exp(high + low) = m * 2**n`, within 0.7 ULP."""
    log_2_high, log_2_low = split_constant(LOG_2, high.dtype)
    nearest, exponent = round_product(high + low, 1 / math.log(2))
    remainder_high = fma(nearest, -log_2_high, high)  # exact
    remainder_low = fma(nearest, -log_2_low, low)
    remainder = remainder_high + remainder_low
    tail = fma(remainder * remainder, evaluate_polynomial(remainder, coefficients.EXP), remainder_low)
    head = 1 + remainder_high
    head_error = remainder_high - (head - 1)
    return head + (head_error + tail), exponent


def scale_by_power_of_two(x: Lanes, exponent: Lanes) -> Lanes:
    """Return `x * 2**exponent`. With two factors, it can overflow, and underflow gradually."""
    half_exponent = exponent >> 1
    return x * compute_power_of_two(half_exponent) * compute_power_of_two(exponent - half_exponent)


def _emit_bounded_expm1(x: Lanes) -> Lanes:
    exponent, remainder = _reduce_argument(x)
    scale = compute_power_of_two(exponent)
    return fma(_emit_small_expm1(remainder), scale, scale - 1)


def _emit_small_expm1(remainder: Lanes) -> Lanes:
    return fma(remainder * remainder, evaluate_polynomial(remainder, coefficients.EXP), remainder)


def _reduce_argument(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the integer `n` and the small `r` for which `exp(x) = 2**n * exp(r)`."""
    nearest, exponent = round_product(x, 1 / math.log(2))
    return exponent, fma(nearest, -_LOG_2_LOW, fma(nearest, -_LOG_2_HIGH, x))
