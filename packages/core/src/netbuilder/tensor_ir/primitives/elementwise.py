"""Elementwise primitives. Their operands have one dtype, and each is a scalar or has the shape of the result.

In a VJP, `g` is the cotangent of the result, `y` is the result, and the remaining arguments are the operands.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netbuilder.values import Array

from ..core import (
    FusionClass,
    Node,
    Primitive,
    Shape,
    StaticShape,
    VjpContext,
    are_shapes_compatible,
    check_invariant,
)
from ..dtypes import BOOL, DType
from ..registry import register_primitive
from ..strong_zero import compute_strong_product, compute_strong_quotient

# Maps `(context, g, y, *operands)` to the cotangent of one operand. None stands for a zero derivative.
_Vjp: TypeAlias = Callable[..., Array] | None


class Elementwise(Primitive):
    """A primitive that applies `function` to each element. It has one VJP for each operand, or no gradient."""

    fusion_class = FusionClass.ELEMENTWISE

    def __init__(self, name: str, function: Callable[..., Array], input_count: int, vjps: Sequence[_Vjp] = ()) -> None:
        super().__init__(name)
        self.input_count = input_count
        self._function = function
        self._vjps = vjps

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> DType | None:
        return inputs[-1].dtype

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> Shape:
        return next((operand.shape for operand in inputs if operand.shape), ())

    def verify_operands(self, node: Node) -> None:
        for operand in node.inputs:
            check_invariant(
                not operand.shape or are_shapes_compatible(operand.shape, node.shape),
                f"the operand {operand} has shape {operand.shape}, expected () or {node.shape}",
            )
        dtypes = [operand.dtype for operand in node.inputs[-2:]]  # this skips the condition of `where`
        check_invariant(dtypes[0] == dtypes[-1], f"the operands have dtypes {dtypes[0]} and {dtypes[-1]}")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return self._function(*operands)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array | None:
        if not self._vjps:
            return super().compute_vjp(context, node, input_index, cotangent)
        vjp = self._vjps[input_index]
        if vjp is None:
            return None
        return vjp(context, cotangent, context.to_tracer(node), *map(context.to_tracer, node.inputs))


class Ufunc(Elementwise):
    """A primitive with the name and the semantics of a NumPy ufunc."""

    def __init__(self, ufunc: np.ufunc, *vjps: _Vjp) -> None:
        super().__init__(ufunc.__name__, ufunc, ufunc.nin, vjps)
        self.ufunc = ufunc


class Comparison(Ufunc):
    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> DType:
        return BOOL


class Combiner(Ufunc):
    """An associative and commutative ufunc, which `reduce` accepts."""

    def __init__(self, ufunc: np.ufunc, get_identity: Callable[[DType], float], *vjps: _Vjp) -> None:
        super().__init__(ufunc, *vjps)
        self.get_identity = get_identity


class OverflowTest(Elementwise):
    """Tests whether `ufunc` overflows on two integers."""

    def __init__(self, ufunc: np.ufunc) -> None:
        def detect_overflow(a: Array, b: Array) -> Array:
            return np.asarray(ufunc(a, b) != ufunc(a, b, dtype=object), bool)

        super().__init__(f"{ufunc.__name__}_overflows", detect_overflow, 2)

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> DType:
        return BOOL


class SpecialFunction(Elementwise):
    """A function of the `math` module that NumPy lacks."""

    def __init__(self, function: Callable[[float], float], *vjps: _Vjp) -> None:
        super().__init__(function.__name__, lambda x: np.vectorize(function, [x.dtype])(x), 1, vjps)
        self.scalar_function = function


class StrongArithmetic(Elementwise):
    """Multiplication or division with a strong zero; see `tensor_ir.strong_zero`."""

    def has_strong_zero(self, node: Node) -> bool:
        return True


class _Where(Elementwise):
    def verify_operands(self, node: Node) -> None:
        super().verify_operands(node)
        dtype = node.inputs[0].dtype
        check_invariant(dtype == BOOL, f"the condition has dtype {dtype}, expected bool")


class _Cast(Elementwise):
    """Conversion to the dtype of the node, as by `astype`."""

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> None:
        return None

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return self._function(operands[0], node.dtype)


def _get_lowest_value(dtype: DType) -> float:
    if dtype.kind == "b":
        return False
    return np.iinfo(dtype).min if dtype.kind in "iu" else -math.inf


def _get_highest_value(dtype: DType) -> float:
    if dtype.kind == "b":
        return True
    return np.iinfo(dtype).max if dtype.kind in "iu" else math.inf


def _multiply_by(derivative: Callable[..., Array]) -> _Vjp:
    """Return the VJP for the local `derivative`, a function of the result and the operands."""
    return lambda context, g, *values: context.strong_multiply(g, derivative(*values))


def _divide_by(reciprocal: Callable[..., Array]) -> _Vjp:
    """Return the VJP for the `reciprocal` of the local derivative, which is finite where the derivative overflows."""
    return lambda context, g, *values: context.strong_divide(g, reciprocal(*values))


def _forward_cotangent(context: VjpContext, g: Array, *values: Array) -> Array:
    return g


def _negate_cotangent(context: VjpContext, g: Array, *values: Array) -> Array:
    return -g


def _compute_divisor_vjp(context: VjpContext, g: Array, y: Array, a: Array, b: Array) -> Array:
    return context.strong_divide(context.strong_multiply(-g, y), b)


def _compute_power_base_vjp(context: VjpContext, g: Array, y: Array, base: Array, exponent: Array) -> Array:
    constant = context.get_constant_value(exponent)
    if constant is None:
        return context.strong_multiply(g, context.strong_multiply(exponent, base ** (exponent - 1)))
    return context.strong_multiply(g, exponent * base ** (constant - 1 if constant else 0))


def _compute_extremum_vjp(context: VjpContext, g: Array, y: Array, operand: Array, other: Array) -> Array:
    """Split `g` evenly at a tie. That is the mean of the one-sided derivatives, as is 0 for `abs` at 0."""
    return np.where(operand == y, np.where(operand == other, 0.5 * g, g), 0)


def _scale_by_inverse_squared_radius(context: VjpContext, g: Array, numerator: Array, a: Array, b: Array) -> Array:
    """Return `g * numerator / (a * a + b * b)`, without overflow or underflow of the squares."""
    radius = np.hypot(a, b)
    return context.strong_multiply(g, context.strong_divide(context.strong_divide(numerator, radius), radius))


def _define_ufunc(ufunc: np.ufunc, *vjps: _Vjp) -> Ufunc:
    return register_primitive(Ufunc(ufunc, *vjps))


_MULTIPLY_VJPS = (_multiply_by(lambda y, a, b: b), _multiply_by(lambda y, a, b: a))
_DIVIDE_VJPS = (_divide_by(lambda y, a, b: b), _compute_divisor_vjp)
_EXTREMUM_VJPS = (_compute_extremum_vjp, lambda context, g, y, a, b: _compute_extremum_vjp(context, g, y, b, a))
_WHERE_VJPS = (
    None,
    lambda context, g, y, condition, a, b: np.where(condition, g, 0),
    lambda context, g, y, condition, a, b: np.where(condition, 0, g),
)
_ERF_SCALE = 2 / math.sqrt(math.pi)

# Arithmetic
ADD = register_primitive(Combiner(np.add, lambda dtype: False, _forward_cotangent, _forward_cotangent))
MULTIPLY = register_primitive(Combiner(np.multiply, lambda dtype: True, *_MULTIPLY_VJPS))
MAXIMUM = register_primitive(Combiner(np.maximum, _get_lowest_value, *_EXTREMUM_VJPS))
MINIMUM = register_primitive(Combiner(np.minimum, _get_highest_value, *_EXTREMUM_VJPS))
SUBTRACT = _define_ufunc(np.subtract, _forward_cotangent, _negate_cotangent)
DIVIDE = _define_ufunc(np.divide, *_DIVIDE_VJPS)
FMOD = _define_ufunc(np.fmod, _forward_cotangent, _multiply_by(lambda y, a, b: np.rint((y - a) / b)))
POWER = _define_ufunc(
    np.power, _compute_power_base_vjp, _multiply_by(lambda y, a, b: y * np.log(np.where(a == 0, 1, a)))
)
NEGATIVE = _define_ufunc(np.negative, _negate_cotangent)
ABSOLUTE = _define_ufunc(np.absolute, _multiply_by(lambda y, x: np.sign(x)))
COPYSIGN = _define_ufunc(np.copysign, _multiply_by(lambda y, a, b: np.sign(a) * np.sign(y)), None)
STRONG_MULTIPLY = register_primitive(StrongArithmetic("strong_multiply", compute_strong_product, 2, _MULTIPLY_VJPS))
STRONG_DIVIDE = register_primitive(StrongArithmetic("strong_divide", compute_strong_quotient, 2, _DIVIDE_VJPS))

# Integer arithmetic. The quotient is rounded towards zero.
QUOTIENT = register_primitive(Elementwise("quotient", lambda a, b: (a - np.fmod(a, b)) // b, 2))
ADD_OVERFLOWS = register_primitive(OverflowTest(np.add))
SUBTRACT_OVERFLOWS = register_primitive(OverflowTest(np.subtract))
MULTIPLY_OVERFLOWS = register_primitive(OverflowTest(np.multiply))
BITWISE_AND = _define_ufunc(np.bitwise_and)
BITWISE_OR = _define_ufunc(np.bitwise_or)
BITWISE_XOR = _define_ufunc(np.bitwise_xor)
INVERT = _define_ufunc(np.invert)
LEFT_SHIFT = _define_ufunc(np.left_shift)
RIGHT_SHIFT = _define_ufunc(np.right_shift)

# Comparisons
EQUAL = register_primitive(Comparison(np.equal))
NOT_EQUAL = register_primitive(Comparison(np.not_equal))
LESS = register_primitive(Comparison(np.less))
LESS_EQUAL = register_primitive(Comparison(np.less_equal))
GREATER = register_primitive(Comparison(np.greater))
GREATER_EQUAL = register_primitive(Comparison(np.greater_equal))

# Rounding
FLOOR = _define_ufunc(np.floor, None)
CEIL = _define_ufunc(np.ceil, None)
RINT = _define_ufunc(np.rint, None)
TRUNC = _define_ufunc(np.trunc, None)

# Roots, exponentials and logarithms
SQRT = _define_ufunc(np.sqrt, _divide_by(lambda y, x: 2 * abs(y)))  # `abs`, because sqrt(-0.0) is -0.0
CBRT = _define_ufunc(np.cbrt, _divide_by(lambda y, x: 3 * y * y))
HYPOT = _define_ufunc(
    np.hypot,
    lambda context, g, y, a, b: context.strong_multiply(g, context.strong_divide(a, y)),
    lambda context, g, y, a, b: context.strong_multiply(g, context.strong_divide(b, y)),
)
EXP = _define_ufunc(np.exp, _multiply_by(lambda y, x: y))
EXP2 = _define_ufunc(np.exp2, _multiply_by(lambda y, x: y * math.log(2)))
EXPM1 = _define_ufunc(np.expm1, _multiply_by(lambda y, x: np.exp(x)))
LOG = _define_ufunc(np.log, _divide_by(lambda y, x: x))
LOG2 = _define_ufunc(np.log2, _divide_by(lambda y, x: x * math.log(2)))
LOG10 = _define_ufunc(np.log10, _divide_by(lambda y, x: x * math.log(10)))
LOG1P = _define_ufunc(np.log1p, _divide_by(lambda y, x: x + 1))

# Trigonometric and hyperbolic functions
SIN = _define_ufunc(np.sin, _multiply_by(lambda y, x: np.cos(x)))
COS = _define_ufunc(np.cos, _multiply_by(lambda y, x: -np.sin(x)))
TAN = _define_ufunc(np.tan, _multiply_by(lambda y, x: 1 + y * y))
ARCSIN = _define_ufunc(np.arcsin, _divide_by(lambda y, x: np.sqrt((1 - x) * (1 + x))))
ARCCOS = _define_ufunc(np.arccos, _divide_by(lambda y, x: -np.sqrt((1 - x) * (1 + x))))
ARCTAN = _define_ufunc(np.arctan, _divide_by(lambda y, x: 1 + x * x))
ARCTAN2 = _define_ufunc(
    np.arctan2,
    lambda context, g, y, a, b: _scale_by_inverse_squared_radius(context, g, b, a, b),
    lambda context, g, y, a, b: _scale_by_inverse_squared_radius(context, g, -a, a, b),
)
SINH = _define_ufunc(np.sinh, _multiply_by(lambda y, x: np.cosh(x)))
COSH = _define_ufunc(np.cosh, _multiply_by(lambda y, x: np.sinh(x)))
TANH = _define_ufunc(np.tanh, _multiply_by(lambda y, x: 1 - y * y))
ARCSINH = _define_ufunc(np.arcsinh, _divide_by(lambda y, x: np.hypot(x, 1)))
ARCCOSH = _define_ufunc(np.arccosh, _divide_by(lambda y, x: np.sqrt(x - 1) * np.sqrt(x + 1)))
ARCTANH = _define_ufunc(np.arctanh, _divide_by(lambda y, x: (1 - x) * (1 + x)))

# Special functions
ERF = register_primitive(SpecialFunction(math.erf, _multiply_by(lambda y, x: np.exp(-x * x) * _ERF_SCALE)))
ERFC = register_primitive(SpecialFunction(math.erfc, _multiply_by(lambda y, x: np.exp(-x * x) * -_ERF_SCALE)))
GAMMA = register_primitive(SpecialFunction(math.gamma))
LGAMMA = register_primitive(SpecialFunction(math.lgamma))

# Selection and conversion. The scheduler inserts `copy` where a result needs a buffer of its own.
WHERE = register_primitive(_Where("where", np.where, 3, _WHERE_VJPS))
CAST = register_primitive(_Cast("cast", np.asarray, 1, [lambda context, g, y, x: g.astype(x.dtype)]))
COPY = register_primitive(Elementwise("copy", np.array, 1, [_forward_cotangent]))
