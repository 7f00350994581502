"""Trigonometric functions and their inverses."""

import math

from . import coefficients
from .constants import PI
from .lanes import (
    Lanes,
    defer_to_libm,
    evaluate_polynomial,
    flip_sign,
    fma,
    round_product,
    select,
    split_constant,
    sqrt,
)

# By item size. Up to these, three parts of pi / 2 leave an accurate remainder.
_MAX_REDUCIBLE_ANGLE = {4: 2.0**17, 8: 2.0**40}


def emit_sin(x: Lanes) -> Lanes:
    quadrant, sine, cosine = _reduce_angle(abs(x))
    result = flip_sign(_select_quadrant(quadrant, sine, cosine), x.to_bits())
    return _defer_large_angles(result, "sin", x)


def emit_cos(x: Lanes) -> Lanes:
    quadrant, sine, cosine = _reduce_angle(abs(x))
    return _defer_large_angles(_select_quadrant(quadrant + 1, sine, cosine), "cos", x)


def emit_tan(x: Lanes) -> Lanes:
    quadrant, sine, cosine = _reduce_angle(abs(x))
    is_even = (quadrant & 1).equals(0)
    result = select(is_even, sine, -cosine) / select(is_even, cosine, sine)
    return _defer_large_angles(flip_sign(result, x.to_bits()), "tan", x)


def _reduce_angle(angle: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the integer `n`, and the sine and cosine of the small `r`, for which `angle = n * pi / 2 + r`."""
    nearest, quadrant = round_product(angle, 2 / math.pi)
    for part in split_constant(PI / 2, angle.dtype, part_count=3):
        angle = fma(nearest, -part, angle)
    square = angle * angle
    sine = fma(angle * square, evaluate_polynomial(square, coefficients.SIN), angle)
    cosine = fma(square, evaluate_polynomial(square, coefficients.COS), 1)
    return quadrant, sine, cosine


def _select_quadrant(quadrant: Lanes, sine: Lanes, cosine: Lanes) -> Lanes:
    """Return `sin(quadrant * pi / 2 + r)`, given the `sine` and `cosine` of `r`."""
    magnitude = select((quadrant & 1).equals(0), sine, cosine)
    return flip_sign(magnitude, quadrant << (8 * quadrant.dtype.itemsize - 2))


def _defer_large_angles(result: Lanes, name: str, x: Lanes) -> Lanes:
    return defer_to_libm(abs(x) > _MAX_REDUCIBLE_ANGLE[x.dtype.itemsize], result, name, x)


def emit_arctan(x: Lanes) -> Lanes:
    return emit_arctan2(x, x.coerce(1))


def emit_arctan2(y: Lanes, x: Lanes) -> Lanes:
    """Compute the angle as `octant * pi / 4 + arctan(ratio)`, with `abs(ratio) <= tan(pi / 8)`."""
    is_steep = abs(y) > abs(x)
    smaller = select(is_steep, abs(x), abs(y))
    larger = select(is_steep, abs(y), abs(x))
    is_diagonal = smaller > larger * math.tan(math.pi / 8)
    numerator = select(is_diagonal, smaller - larger, smaller)
    denominator = select(is_diagonal, smaller + larger, select(larger.equals(0), 1, larger))
    ratio = numerator / denominator
    octant = select(is_diagonal, x.coerce(1), 0)
    for is_reflected, axis_octant in ((is_steep, 2), (x.to_bits() < 0, 4)):
        octant = select(is_reflected, axis_octant - octant, octant)
        ratio = select(is_reflected, -ratio, ratio)

    square = ratio * ratio
    quarter_high, quarter_low = split_constant(PI / 4, x.dtype)
    tail = fma(ratio * square, evaluate_polynomial(square, coefficients.ARCTAN), octant * quarter_low)
    result = fma(octant, quarter_high, ratio + tail).with_sign_of(y)
    is_subnormal = (larger < float(x.info.smallest_normal)) & (larger > 0)
    return defer_to_libm((larger > float(x.info.max) / 2) | is_subnormal, result, "atan2", y, x)


def emit_arcsin(x: Lanes) -> Lanes:
    is_large, angle = _reduce_arcsin(x)
    half_high, half_low = split_constant(PI / 2, x.dtype)
    return select(is_large, half_high - fma(angle, 2, -half_low), angle).with_sign_of(x)


def emit_arccos(x: Lanes) -> Lanes:
    is_large, angle = _reduce_arcsin(x)
    half_high, half_low = split_constant(PI / 2, x.dtype)
    large_result = select(x < 0, 2 * half_high - fma(angle, 2, -2 * half_low), 2 * angle)
    return select(is_large, large_result, half_high - (angle.with_sign_of(x) - half_low))


def _reduce_arcsin(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return whether `abs(x) > 0.5`, and if so half of `arccos(abs(x))`, or else `arcsin(abs(x))`."""
    magnitude = abs(x)
    is_large = magnitude > 0.5
    square = select(is_large, fma(magnitude, -0.5, 0.5), x * x)
    sine = select(is_large, sqrt(square), magnitude)
    return is_large, fma(sine * square, evaluate_polynomial(square, coefficients.ARCSIN), sine)
