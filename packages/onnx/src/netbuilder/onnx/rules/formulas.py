"""Elementwise functions that ONNX Runtime lacks, or computes inaccurately, in terms of those that it has.

A formula must be exact wherever the true result is representable, because programs apply `floor` and `==` to results.
"""

import math
from collections.abc import Callable

import numpy as np

from netbuilder.extend.tensor_ir import (
    FLOAT64,
    DType,
    Primitive,
    compute_strong_product,
    compute_strong_quotient,
    primitives,
)
from netbuilder.extend.values import Array

from .native import apply_native

Formula = Callable[..., Array]

_LOG_2 = math.log(2)
# Pi as a sum of three floats. The first two have few bits, so their multiples below _REDUCTION_LIMIT are exact.
_PI_HIGH = round(math.pi * 2**30) / 2**30
_PI_TERMS = (_PI_HIGH, math.pi - _PI_HIGH, 1.2246467991473532e-16)
_REDUCTION_LIMIT = 2.0**19
_ASYMPTOTIC_LIMIT = 2.0**28  # above this, x * x + 1 rounds to x * x
_EXP_OVERFLOW_LIMIT = 700  # slightly above this, exp overflows in float64
_EXPM1_CANCELLATION_LIMIT = 0.7  # below this, exp(x) - 1 loses digits
_ERF_SATURATION = 6  # from here on, erf rounds to 1
_ERF_TERM_COUNT = 100


def _widen_to_float64(function: Formula) -> Formula:
    """Return a formula that evaluates `function` in float64 and rounds the result once."""
    return lambda *operands: function(*(x.astype(FLOAT64) for x in operands)).astype(operands[0].dtype)


def _compute_log(x: Array, base: float, min_exponent: int, max_exponent: int) -> Array:
    """Divide by the nearest power of `base` first, so that only the fractional part has a rounding error."""
    exponent = np.clip(np.floor(np.log(x) / math.log(base) + 0.5), min_exponent, max_exponent)
    return exponent + np.log(x / np.power(base, exponent)) / math.log(base)


def _compute_log1p(x: Array) -> Array:
    rounded = 1 + x  # the ratio compensates for this rounding
    return np.where((rounded == 1) | (x == np.inf), x, np.log(rounded) * (x / (rounded - 1)))


def _compute_expm1(x: Array) -> Array:
    half_tanh = apply_native("Tanh", x / 2)
    return np.where(abs(x) >= _EXPM1_CANCELLATION_LIMIT, np.exp(x) - 1, 2 * half_tanh / (1 - half_tanh))


def _compute_cbrt(x: Array) -> Array:
    """Take one Halley step from an estimate of 22 bits, which is already the root if `x` is a perfect cube."""
    magnitude = abs(x)
    estimate = magnitude ** (1 / 3)
    scaled = estimate * (2.0**31 + 1)
    estimate = scaled - (scaled - estimate)  # Veltkamp splitting
    quotient = magnitude / (estimate * estimate)
    root = estimate + estimate * ((quotient - estimate) / (2 * estimate + quotient))
    return np.where((magnitude > 0) & (magnitude < np.inf), np.copysign(root, x), x)


def _compute_hypot(a: Array, b: Array) -> Array:
    """Scale by a power of two, which is exact and prevents overflow and underflow of the squares."""
    largest = np.maximum(abs(a), abs(b))
    scale = np.where(largest > 2.0**400, 2.0**-600, np.where(largest < 2.0**-400, 2.0**600, 1.0))
    length = np.sqrt((a * scale) ** 2 + (b * scale) ** 2) / scale
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)


def _compute_reduced_sine(x: Array, multiple: Array) -> Array:
    """Return `sin(x - multiple * pi)`, by Cody-Waite reduction. ONNX Runtime's own loses all digits near a zero."""
    for term in _PI_TERMS:
        x = x - multiple * term
    return apply_native("Sin", x)


def _compute_parity_sign(count: Array) -> Array:
    """Return `(-1) ** count` for an integral float."""
    return 1 - 2 * (count - 2 * np.floor(count / 2))


def _compute_sin(x: Array) -> Array:
    half_turns = np.where(abs(x) >= _REDUCTION_LIMIT, 0, np.floor(x / math.pi + 0.5))
    return _compute_parity_sign(half_turns) * _compute_reduced_sine(x, half_turns)


def _compute_cos(x: Array) -> Array:
    half_turns = np.floor(x / math.pi)
    reduced = _compute_parity_sign(half_turns + 1) * _compute_reduced_sine(x, half_turns + 0.5)
    return np.where((abs(x) < 1) | (abs(x) >= _REDUCTION_LIMIT), apply_native("Cos", x), reduced)


def _compute_arctan(x: Array) -> Array:
    """Add the nearest of 0, pi / 4 and pi / 2 to the remaining angle: a float32 estimate after one Newton step."""
    slope = abs(x)
    base_angle = np.where(slope > 2, math.pi / 2, np.where(slope > 0.5, math.pi / 4, 0))
    tangent = np.where(slope > 2, -1 / slope, np.where(slope > 0.5, (slope - 1) / (slope + 1), slope))
    estimate = np.arctan(tangent.astype(np.float32)).astype(x.dtype)
    sine, cosine = apply_native("Sin", estimate), apply_native("Cos", estimate)
    angle = estimate + (tangent * cosine - sine) / (cosine + tangent * sine)
    return np.copysign(base_angle + angle, x)


def _compute_arctan2(y: Array, x: Array) -> Array:
    slope = np.where(y == 0, 0 * np.sign(x), np.where(abs(y) == abs(x), 1, abs(y / x)))
    return np.copysign(np.where(np.signbit(x), np.pi - np.arctan(slope), np.arctan(slope)), y)


def _compute_half_exp(x: Array) -> Array:
    """Return `exp(abs(x)) / 2`, also where `exp` alone overflows."""
    root = np.exp(abs(x) / 2)
    return root / 2 * root


def _compute_sinh(x: Array) -> Array:
    expm1 = np.expm1(abs(x))
    return np.copysign(
        np.where(abs(x) > _EXP_OVERFLOW_LIMIT, _compute_half_exp(x), (expm1 + expm1 / (expm1 + 1)) / 2), x
    )


def _compute_cosh(x: Array) -> Array:
    expm1 = np.expm1(abs(x))
    return np.where(abs(x) > _EXP_OVERFLOW_LIMIT, _compute_half_exp(x), 1 + expm1 * (expm1 / (expm1 + 1)) / 2)


def _compute_arcsinh(x: Array) -> Array:
    magnitude = abs(x)
    moderate = np.log1p(magnitude + x * x / (1 + np.sqrt(1 + x * x)))
    return np.copysign(np.where(magnitude > _ASYMPTOTIC_LIMIT, np.log(magnitude) + _LOG_2, moderate), x)


def _compute_arccosh(x: Array) -> Array:
    moderate = np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))
    return np.where(x > _ASYMPTOTIC_LIMIT, np.log(x) + _LOG_2, moderate)


def _compute_erf(x: Array) -> Array:
    """Sum a series of positive terms."""
    bounded = np.clip(x, -_ERF_SATURATION, _ERF_SATURATION)
    series = 1.0
    square = bounded * bounded
    for odd in range(2 * _ERF_TERM_COUNT - 1, 1, -2):
        series = 1 + series * (2 * square) / odd
    result = np.clip(2 / math.sqrt(math.pi) * bounded * np.exp(-square) * series, -1, 1)
    return np.where(abs(x) >= _ERF_SATURATION, np.sign(x), result)


# The formulas that apply to every dtype.
FORMULAS: dict[Primitive, Formula] = {
    primitives.NOT_EQUAL: lambda a, b: ~np.equal(a, b),
    primitives.COPYSIGN: lambda a, b: np.where((b < 0) | (1 / b < 0), -1, 1).astype(a.dtype) * abs(a),
    primitives.TRUNC: lambda x: np.where(x > 0, abs(np.floor(x)), np.ceil(x)),
    primitives.LOG1P: _compute_log1p,
    primitives.EXPM1: _compute_expm1,
    primitives.EXP2: lambda x: np.power(2, x),
    primitives.LOG2: _widen_to_float64(lambda x: _compute_log(x, 2.0, -1022, 1023)),
    primitives.LOG10: _widen_to_float64(lambda x: _compute_log(x, 10.0, -307, 308)),
    primitives.CBRT: _widen_to_float64(_compute_cbrt),
    primitives.HYPOT: _widen_to_float64(_compute_hypot),
    primitives.ARCTAN2: _widen_to_float64(_compute_arctan2),
    primitives.STRONG_MULTIPLY: compute_strong_product,
    primitives.STRONG_DIVIDE: compute_strong_quotient,
    primitives.ADD_OVERFLOWS: lambda a, b: (a ^ (a + b)) & (b ^ (a + b)) < 0,
    primitives.SUBTRACT_OVERFLOWS: lambda a, b: (a ^ b) & (a ^ (a - b)) < 0,
    primitives.MULTIPLY_OVERFLOWS: lambda a, b: abs(a.astype(FLOAT64) * b - (a * b).astype(FLOAT64)) > 2.0**62,
}
_FLOAT32_FORMULAS: dict[Primitive, Formula] = {
    # ONNX Runtime's `Tanh` reaches 1.0000002.
    primitives.TANH: lambda x: apply_native("Clip", apply_native("Tanh", x), -1, 1),
}
_FLOAT64_FORMULAS: dict[Primitive, Formula] = {
    primitives.SIN: _compute_sin,
    primitives.COS: _compute_cos,
    primitives.TAN: lambda x: np.sin(x) / np.cos(x),
    primitives.ARCTAN: _compute_arctan,
    primitives.ARCSIN: lambda x: np.arctan(x / np.sqrt((1 - x) * (1 + x))),
    primitives.ARCCOS: lambda x: 2 * np.arctan(np.sqrt((1 - x) / (1 + x))),
    primitives.SINH: _compute_sinh,
    primitives.COSH: _compute_cosh,
    primitives.ARCSINH: _compute_arcsinh,
    primitives.ARCCOSH: _compute_arccosh,
    primitives.ARCTANH: lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    primitives.ERF: _compute_erf,
}


def find_formula(primitive: Primitive, dtype: DType) -> Formula | None:
    """Return the formula of `primitive` on operands of `dtype`, or None if one ONNX operator computes it."""
    dtype_formulas = _FLOAT64_FORMULAS if dtype == FLOAT64 else _FLOAT32_FORMULAS
    return dtype_formulas.get(primitive) or FORMULAS.get(primitive)
