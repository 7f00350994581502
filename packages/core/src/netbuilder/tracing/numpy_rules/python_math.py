"""The `math` module, `round`, and Python's `sum`, `min` and `max` of an array.

Where Python would raise, or the result is not finite, a guard fails and the code deoptimizes to the interpreter.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netbuilder.tensor_ir import FLOAT64, INT64, primitives
from netbuilder.values import Array, ValueCategory

from ..tracer import RULES, Tracer, register_rule, require, to_tracer
from .casting import cast
from .elementwise import apply_elementwise

_MAX_ROUNDED_MAGNITUDE = 2.0**62  # smaller floats fit in int64 after rounding
# Beyond these limits, the rounding error of scaling by a power of ten could change the result of `round`.
_MIN_DISTANCE_FROM_TIE = 1e-6
_MAX_SCALED_MAGNITUDE = 1e9


def _to_python_number(x: Array) -> Tracer:
    return Tracer(x.node, ValueCategory.NUMBER)


def _to_float_scalar(x: Array) -> Array:
    x = to_tracer(x)
    require(not x.ndim, f"expected a scalar, got an array of rank {x.ndim}", TypeError)
    return cast(x, FLOAT64)


def _apply_math_function(function: Callable[..., Array], *operands: Array) -> Tracer:
    result = function(*map(_to_float_scalar, operands))
    require(result.dtype != FLOAT64 or np.isfinite(result), "math domain error")
    return _to_python_number(result)


def _round_to_integer(rounding: np.ufunc, x: Array) -> Tracer:
    x = to_tracer(x)
    if x.dtype.kind != "f" and x.dtype != np.uint64 and not x.ndim:
        return _to_python_number(cast(x, INT64))
    x = _to_float_scalar(x)
    require(np.abs(x) < _MAX_ROUNDED_MAGNITUDE, "the rounded value does not fit in int64")
    return _to_python_number(cast(rounding(x), INT64))


def _compute_logarithm(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / _apply_math_function(np.log, base)


_NAMES_SHARED_WITH_NUMPY = (
    "sqrt cbrt exp exp2 expm1 log1p log2 log10 sin cos tan sinh cosh tanh "
    "fabs copysign fmod degrees radians isnan isinf isfinite"
).split()
_FLOAT_FUNCTIONS: dict[object, Callable[..., Any]] = {
    **{getattr(math, name): getattr(np, name) for name in _NAMES_SHARED_WITH_NUMPY},
    **{primitive.scalar_function: functools.partial(apply_elementwise, primitive) for primitive in primitives.SPECIAL},
    math.asin: np.arcsin,
    math.acos: np.arccos,
    math.atan: np.arctan,
    math.atan2: np.arctan2,
    math.asinh: np.arcsinh,
    math.acosh: np.arccosh,
    math.atanh: np.arctanh,
    math.pow: np.float_power,
    math.log: _compute_logarithm,
    math.hypot: lambda *coordinates: functools.reduce(np.hypot, coordinates, _to_float_scalar(0)),
}
for _function, _implementation in _FLOAT_FUNCTIONS.items():
    RULES[_function] = functools.partial(_apply_math_function, _implementation)
RULES[math.floor] = functools.partial(_round_to_integer, np.floor)
RULES[math.ceil] = functools.partial(_round_to_integer, np.ceil)
RULES[math.trunc] = functools.partial(_round_to_integer, np.trunc)


@register_rule(math.isclose)
def isclose(a: Array, b: Array, *, rel_tol: Array = 1e-9, abs_tol: Array = 0.0) -> Tracer:
    a, b, rel_tol, abs_tol = map(_to_float_scalar, (a, b, rel_tol, abs_tol))
    require((rel_tol >= 0) & (abs_tol >= 0), "rel_tol and abs_tol must be non-negative")
    is_within_tolerance = abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return _to_python_number((a == b) | (is_within_tolerance & np.isfinite(a - b)))


@register_rule(round)
def _lower_round(number: Array, ndigits: int | None = None) -> Array:
    x = to_tracer(number)
    if ndigits is None:
        return _round_to_integer(np.rint, x)
    if x.category is not ValueCategory.NUMBER:
        return np.round(x, ndigits)
    # Python rounds the exact decimal value, which scaling can move across a tie.
    scaled = _to_float_scalar(x) * 10.0**ndigits
    distance_from_tie = abs(abs(scaled - np.rint(scaled)) - 0.5)
    require(
        (distance_from_tie > _MIN_DISTANCE_FROM_TIE) & (abs(scaled) < _MAX_SCALED_MAGNITUDE),
        f"the number is too close to a tie, or too large, for ndigits={ndigits}",
    )
    return _to_python_number(np.round(x, ndigits))


@register_rule(sum)
def _lower_sum(items: Array, /, start: Array = 0) -> Array:
    require(items.shape[0] > 0, "the sum of an array of length 0 is `start`, which has another type")
    return start + items.sum(0, None if items.dtype == bool else items.dtype)


def _lower_extremum(reduction: Callable[..., Array], items: Array, /) -> Array:
    require(items.ndim == 1, f"min and max require a vector, got an array of rank {items.ndim}")
    first_item = items[0]
    result = reduction(np.where(items == items, items, first_item))  # Python returns NaN only if it comes first
    return Tracer(result.node)


RULES[min] = functools.partial(_lower_extremum, np.min)
RULES[max] = functools.partial(_lower_extremum, np.max)
