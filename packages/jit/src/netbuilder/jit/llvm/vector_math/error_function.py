"""The error function and its complement."""

import math

from . import coefficients
from .exponential import emit_extended_exp, scale_by_power_of_two
from .lanes import Lanes, evaluate_polynomial, fma, select

_ERF_SERIES_LIMIT = 0.75
_ERFC_SERIES_LIMIT = 0.5  # beyond it, `1 - erf(x)` would lose a bit
_SATURATION_LIMIT = 6  # beyond it, erf rounds to 1


def emit_erf(x: Lanes) -> Lanes:
    magnitude = abs(x)
    complement = _emit_large_erfc(magnitude, _SATURATION_LIMIT)
    return select(magnitude < _ERF_SERIES_LIMIT, _emit_small_erf(x), (1 - complement).with_sign_of(x))


def emit_erfc(x: Lanes) -> Lanes:
    magnitude = abs(x)
    underflow_limit = math.sqrt(1 - math.log(x.info.smallest_subnormal))
    complement = _emit_large_erfc(magnitude, underflow_limit)
    large_result = select(x < 0, 2 - complement, complement)
    return select(magnitude < _ERFC_SERIES_LIMIT, 1 - _emit_small_erf(x), large_result)


def _emit_small_erf(x: Lanes) -> Lanes:
    return fma(x, evaluate_polynomial(x * x, coefficients.ERF), x)


def _emit_large_erfc(x: Lanes, limit: float) -> Lanes:
    """Return `erfc(min(x, limit))`, for `x >= 0.5`."""
    x = select(x > limit, limit, x)
    square = x * x
    mantissa, exponent = emit_extended_exp(-square, fma(-x, x, square))
    scaled = evaluate_polynomial((x - 3) / (x + 3), coefficients.ERFC) / (x + 0.5)
    return scale_by_power_of_two(mantissa * scaled, exponent)
