"""NumPy's ufuncs, as single primitives or as decompositions, and `where` and `clip`."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from netbuilder.tensor_ir import BOOL, DType, Primitive, Untraceable, primitives
from netbuilder.values import Array, ValueCategory

from ..tracer import RULES, Tracer, apply_primitive, get_constant_value, register_rule, require, to_tracer
from .broadcasting import broadcast_shapes, broadcast_to_shape
from .casting import cast, cast_operand, promote_dtypes

COMPARISON_UFUNCS = frozenset(primitive.ufunc for primitive in primitives.COMPARISONS)

_UNROLLED_EXPONENTS = (1, 2, 3, 4)
_EXPONENT_BITS = 6  # integer powers use square-and-multiply over this many bits


def apply_elementwise(primitive: Primitive, *operands: Tracer) -> Tracer:
    """Broadcast `operands`, whose dtypes are already correct, and apply an elementwise `primitive`."""
    shape = broadcast_shapes(*(x.node.shape for x in operands))
    broadcast_operands = [broadcast_to_shape(x, shape) if x.ndim else x for x in operands]
    return apply_primitive(primitive, broadcast_operands, shape=shape)


@register_rule(np.where)
def where(condition: Array, if_true: Array, if_false: Array, /) -> Tracer:
    if_true = to_tracer(if_true)
    if_false = to_tracer(if_false)
    dtype = promote_dtypes(if_true, if_false)
    mask = cast(to_tracer(condition), BOOL)
    result = apply_elementwise(primitives.WHERE, mask, cast(if_true, dtype), cast(if_false, dtype))
    return Tracer(result.node, ValueCategory.ARRAY)


@register_rule(np.clip)
def clip(a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None) -> Array:
    lower_bound = a_min if min is None else min
    upper_bound = a_max if max is None else max
    if lower_bound is not None:
        a = np.maximum(to_tracer(a), lower_bound)
    return a if upper_bound is None else np.minimum(to_tracer(a), upper_bound)


@register_rule(np.round, np.around)
def round(a: Tracer, decimals: int = 0) -> Array:
    if a.dtype.kind in "iu" and decimals >= 0:
        return cast(a, a.dtype)
    scale = 10.0 ** abs(decimals)
    if decimals >= 0:
        return cast(np.rint(a * scale) / scale, a.dtype)
    return cast(np.rint(np.divide(a, scale)) * scale, a.dtype)


@register_rule(np.nan_to_num)
def nan_to_num(x: Tracer, *, nan: Array = 0.0) -> Array:
    if x.dtype.kind != "f":
        return x
    limit = np.finfo(x.dtype).max
    return Tracer(where(np.isnan(x), cast(to_tracer(nan), x.dtype), np.clip(x, -limit, limit)).node)


def _create_scalar_like(x: Tracer, number: float) -> Tracer:
    return to_tracer(x.dtype.type(number))


def _replace_zeros(x: Array, signed_zero: Array) -> Array:
    """Replace each zero of `x`. Subtracting `floor(x) - x`, which is +0.0 there, keeps the derivative 1."""
    return np.where(x == 0, signed_zero - (np.floor(x) - x), x)


def _lower_divmod(a: Tracer, b: Tracer) -> tuple[Array, Array]:
    """Return the floored quotient and the remainder, from their truncated counterparts."""
    quotient: Array
    remainder: Array
    if a.dtype.kind in "iu":
        divisor = get_constant_value(b)
        if divisor and divisor > 0 and divisor.bit_count() == 1:
            quotient = np.right_shift(a, _create_scalar_like(a, divisor.bit_length() - 1))
            return quotient, np.bitwise_and(a, _create_scalar_like(a, divisor - 1))
        if not divisor:
            require(np.not_equal(b, 0), "integer division by zero")
        quotient = apply_elementwise(primitives.QUOTIENT, a, b)
        remainder = apply_elementwise(primitives.FMOD, a, b)
    else:
        remainder = apply_elementwise(primitives.FMOD, a, b)
        quotient = np.rint(np.subtract(a, remainder) / b)

    has_opposite_sign = np.not_equal(remainder, 0) & (np.less(remainder, 0) != np.less(b, 0))
    quotient = np.where(has_opposite_sign, np.subtract(quotient, 1), quotient)
    remainder = np.where(has_opposite_sign, np.add(remainder, b), remainder)
    if a.dtype.kind == "f":
        ratio = np.divide(a, b)
        quotient = np.where(np.equal(b, 0), ratio, np.where(np.equal(quotient, 0), np.copysign(0, ratio), quotient))
        remainder = _replace_zeros(remainder, np.copysign(0, b))
    return quotient, remainder


def _lower_power_ufunc(base: Array, exponent: Array) -> Array:
    """Lower `np.power`. For a broadcast exponent of 0.5 it is `sqrt`, which differs from `pow` at -inf and -0.0."""
    if get_constant_value(exponent) == 0.5:
        return np.sqrt(base)
    result = lower_power(base, exponent)
    is_broadcast = not exponent.ndim or (set(exponent.node.shape) == {1} and set(result.node.shape) != {1})
    if base.dtype.kind != "f" or get_constant_value(exponent) is not None or not is_broadcast:
        return result
    return np.where((exponent == 0.5) & ((base == 0) | (base == -np.inf)), np.sqrt(base), result)


def lower_power(base: Array, exponent: Array) -> Array:
    """Return `base ** exponent` for operands of one dtype. On floats it has the semantics of C's `pow`."""
    constant = get_constant_value(exponent)
    if constant == 0:
        return broadcast_to_shape(_create_scalar_like(base, 1), base.node.shape)
    if constant in _UNROLLED_EXPONENTS:
        return functools.reduce(np.multiply, [base] * int(constant))
    if base.dtype.kind == "f" and constant == 0.5:
        return np.sqrt(np.where(base == -np.inf, np.inf, _replace_zeros(base, 0.0)))
    if base.dtype.kind == "f":
        return apply_elementwise(primitives.POWER, base, exponent)

    limit = 1 << _EXPONENT_BITS
    require((exponent >= 0) & (exponent < limit), f"an integer exponent must be in [0, {limit})")
    result: Array = _create_scalar_like(base, 1)
    for bit in range(_EXPONENT_BITS):
        result = np.where(exponent & (1 << bit), result * base, result)
        base = base * base
    return result


def _lower_reciprocal(x: Array) -> Array:
    if x.dtype.kind == "f":
        return 1 / x
    require(x != 0, "integer division by zero")
    return apply_elementwise(primitives.QUOTIENT, _create_scalar_like(x, 1), x)


def _lower_sign(x: Array) -> Array:
    negative_sign = 0 if x.dtype.kind == "u" else -1
    return np.where(x > 0, 1, np.where(x < 0, _create_scalar_like(x, negative_sign), np.abs(x)))


def _lower_logaddexp(a: Array, b: Array) -> Array:
    """Lower `np.logaddexp`. The formula holds for either operand order, so its derivatives are correct at a tie."""
    larger: Array = np.where(a > b, a, b)
    smaller: Array = np.where(a > b, b, a)
    return np.where((a == b) & np.isinf(a), np.maximum(a, b), larger + np.log1p(np.exp(smaller - larger)))


def _lower_extremum_ignoring_nan(extremum: np.ufunc, a: Array, b: Array) -> Array:
    return np.where(b != b, a, np.where(a != a, b, extremum(a, b)))


def _lower_rounding(primitive: Primitive, x: Tracer) -> Tracer:
    return apply_elementwise(primitive, x) if x.dtype.kind == "f" else x


# The ufuncs that are not exactly one primitive. Each function receives operands that have been promoted.
_DECOMPOSITIONS: dict[np.ufunc, Callable[..., Array]] = {
    np.floor_divide: lambda a, b: _lower_divmod(a, b)[0],
    np.remainder: lambda a, b: _lower_divmod(a, b)[1],
    np.power: _lower_power_ufunc,
    np.float_power: lower_power,
    np.positive: lambda x: x,
    np.square: lambda x: x * x,
    np.sign: _lower_sign,
    np.fabs: np.abs,
    np.reciprocal: _lower_reciprocal,
    np.fmax: functools.partial(_lower_extremum_ignoring_nan, np.maximum),
    np.fmin: functools.partial(_lower_extremum_ignoring_nan, np.minimum),
    np.logaddexp: _lower_logaddexp,
    np.heaviside: lambda x, value_at_zero: np.where(x == 0, value_at_zero, np.maximum(np.sign(x), 0)),
    np.signbit: lambda x: np.copysign(1, x) < 0,
    np.deg2rad: lambda x: x * (np.pi / 180),
    np.radians: np.deg2rad,
    np.rad2deg: lambda x: x * (180 / np.pi),
    np.degrees: np.rad2deg,
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: np.abs(x) == np.inf,
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.floor: functools.partial(_lower_rounding, primitives.FLOOR),
    np.ceil: functools.partial(_lower_rounding, primitives.CEIL),
    np.trunc: functools.partial(_lower_rounding, primitives.TRUNC),
}
_LOGICAL_PRIMITIVES: dict[np.ufunc, Primitive] = {
    np.logical_and: primitives.BITWISE_AND,
    np.logical_or: primitives.BITWISE_OR,
    np.logical_xor: primitives.BITWISE_XOR,
    np.logical_not: primitives.INVERT,
}
_UFUNC_PRIMITIVES = {primitive.ufunc: primitive for primitive in primitives.UFUNCS} | _LOGICAL_PRIMITIVES
_PRIMITIVES_FOR_BOOLS: dict[Primitive, Primitive] = {
    primitives.ADD: primitives.BITWISE_OR,
    primitives.MAXIMUM: primitives.BITWISE_OR,
    primitives.MULTIPLY: primitives.BITWISE_AND,
    primitives.MINIMUM: primitives.BITWISE_AND,
}
# How `resolve_dtypes` denotes Python numbers, by dtype kind.
_WEAK_TYPES: dict[str, type | DType] = {"i": int, "f": float, "b": BOOL}


def _resolve_operand_dtypes(ufunc: np.ufunc, operands: Sequence[Tracer]) -> Sequence[DType]:
    if ufunc in _LOGICAL_PRIMITIVES:
        return [BOOL] * len(operands)
    if ufunc in COMPARISON_UFUNCS:
        dtype = promote_dtypes(*operands)
        if dtype.kind == "f" and all(x.dtype.kind in "iu" for x in operands):
            raise Untraceable(
                f"it compares {operands[0].dtype} with {operands[1].dtype}, which have no common integer dtype"
            )
        return [dtype, dtype]
    dtypes = [_WEAK_TYPES[x.dtype.kind] if x.category is ValueCategory.NUMBER else x.dtype for x in operands]
    return ufunc.resolve_dtypes((*dtypes, None))[:-1]


def _apply_ufunc(ufunc: np.ufunc, *values: Array) -> Tracer:
    operands = list(map(to_tracer, values))
    dtypes = _resolve_operand_dtypes(ufunc, operands)
    operands = [cast_operand(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    if ufunc in _DECOMPOSITIONS:
        return Tracer(_DECOMPOSITIONS[ufunc](*operands).node)
    primitive = _UFUNC_PRIMITIVES[ufunc]
    if dtypes[0] == BOOL:
        primitive = _PRIMITIVES_FOR_BOOLS.get(primitive, primitive)
    return apply_elementwise(primitive, *operands)


UFUNC_NAMES = sorted(ufunc.__name__ for ufunc in {*_UFUNC_PRIMITIVES, *_DECOMPOSITIONS})
for _name in UFUNC_NAMES:
    RULES[getattr(np, _name)] = functools.partial(_apply_ufunc, getattr(np, _name))
