"""Elementwise arithmetic, comparison and logic, with Caffe2's rules: no dtype promotion, and truncating division."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from netbuilder.primitives import Array, require, strong_divide, strong_multiply, truncate_divide
from netbuilder.proto import OperatorDef
from netbuilder.proto.tensors import decode_dtype

from ..arguments import is_flag_set
from ..checks import check_dtypes, check_same_shape
from ..definition import UNBOUNDED, Operator, operator
from ..gradient_definition import derive_gradient, gradient_of
from ..gradient_rule import GradientRule


def _align_for_broadcast(a: Array, b: Array, axis: int) -> Array:
    """Return `b` reshaped to the rank of `a`, with its axes starting at `axis`. -1 aligns the trailing axes."""
    start = a.ndim - b.ndim if axis == -1 else axis
    shape = [1] * start + list(b.shape) + [1] * (a.ndim - start - b.ndim)
    has_valid_rank = start >= 0 and len(shape) == a.ndim
    if not has_valid_rank or any(size != 1 and size != a.shape[index] for index, size in enumerate(shape)):
        raise ValueError(f"shape {list(b.shape)} does not align with {list(a.shape)} at axis={axis}")
    return b.reshape(shape)


def _define_binary(name: str, function: Callable[[Array, Array], Array], formula: str, kinds: str = "iuf") -> Operator:
    def apply_binary(a: Array, b: Array, *, broadcast: bool = False, axis: int = -1) -> Array:
        check_dtypes(a, b, kinds=kinds)
        if axis != -1 and not broadcast:
            raise ValueError(f"axis={axis} needs broadcast=1")
        return function(a, _align_for_broadcast(a, b, axis) if broadcast else b)

    apply_binary.__doc__ = (
        f"Return {formula}, broadcast as in NumPy. With `broadcast=1`, `b` is aligned with `a` at `axis`."
    )
    gradient: Literal["derived", "none"] = "derived" if kinds == "iuf" else "none"
    return operator(name=name, in_place="same shape", gradient=gradient)(apply_binary)


def _define_unary(name: str, function: Callable[[Array], Array], formula: str, kinds: str = "f") -> Operator:
    def apply_unary(x: Array) -> Array:
        check_dtypes(x, kinds=kinds)
        return function(x)

    apply_unary.__doc__ = f"Return `{formula}` for each element."
    return operator(name=name)(apply_unary)


def _divide_arrays(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return a / b
    if a.dtype.kind == "i":
        minimum = np.iinfo(a.dtype).min
        require(
            (a != minimum) | (b != -1), lambda: f"the quotient {minimum} / -1 does not fit {a.dtype}", OverflowError
        )
    return truncate_divide(a, b)


Add = _define_binary("Add", np.add, "`a + b`")
Sub = _define_binary("Sub", np.subtract, "`a - b`")
Mul = _define_binary("Mul", np.multiply, "`a * b`")
Div = _define_binary("Div", _divide_arrays, "`a / b`, truncated for integers")
AddGradient = derive_gradient(Add, "g0 i0 i1", "i0 i1")
SubGradient = derive_gradient(Sub, "g0 i0 i1", "i0 i1")
MulGradient = derive_gradient(Mul, "g0 i0 i1", "i0 i1")


@gradient_of(Div, "g0 i0 i1 o0", "i0 i1")
def DivGradient(dc: Array, a: Array, b: Array, c: Array, *, broadcast: bool = False, axis: int = -1) -> Array:
    """Return the gradients of `c = a / b`. Only the shape of `a` is used, so it may have been overwritten."""
    check_dtypes(dc, b)
    if dc.dtype.kind == "f":
        dividend_terms = strong_divide(dc, _align_for_broadcast(dc, b, axis) if broadcast else b)
        divisor_terms = strong_multiply(-dividend_terms, c)
    else:
        dividend_terms = Div(dc, b, broadcast=broadcast, axis=axis)
        divisor_terms = -dividend_terms * c
    sum_to_operands = functools.partial(AddGradient, broadcast=broadcast, axis=axis, output_count=2)
    return sum_to_operands(dividend_terms, a, b)[0], sum_to_operands(divisor_terms, a, b)[1]


EQ = _define_binary("EQ", np.equal, "`a == b`", "biufO")
NE = _define_binary("NE", np.not_equal, "`a != b`", "biufO")
LT = _define_binary("LT", np.less, "`a < b`", "biuf")
LE = _define_binary("LE", np.less_equal, "`a <= b`", "biuf")
GT = _define_binary("GT", np.greater, "`a > b`", "biuf")
GE = _define_binary("GE", np.greater_equal, "`a >= b`", "biuf")
And = _define_binary("And", np.bitwise_and, "`a and b`", "b")
Or = _define_binary("Or", np.bitwise_or, "`a or b`", "b")
Xor = _define_binary("Xor", np.bitwise_xor, "`a != b`", "b")

Not = _define_unary("Not", np.invert, "not x", "b")
Negative = _define_unary("Negative", np.negative, "-x", "iuf")
Abs = _define_unary("Abs", np.absolute, "abs(x)", "iuf")
Sign = _define_unary("Sign", np.sign, "sign(x)", "iuf")
Sqr = _define_unary("Sqr", np.square, "x * x", "iuf")
Sqrt = _define_unary("Sqrt", np.sqrt, "sqrt(x)")
Exp = _define_unary("Exp", np.exp, "exp(x)")
Log = _define_unary("Log", np.log, "log(x)")
Sin = _define_unary("Sin", np.sin, "sin(x)")
Cos = _define_unary("Cos", np.cos, "cos(x)")
Floor = _define_unary("Floor", np.floor, "floor(x)")
Ceil = _define_unary("Ceil", np.ceil, "ceil(x)")
IsNaN = _define_unary("IsNaN", lambda x: np.isnan(x).astype(np.uint8), "uint8(x != x)")
AbsGradient = derive_gradient(Abs, "i0 g0")
SinGradient = derive_gradient(Sin, "i0 g0")
CosGradient = derive_gradient(Cos, "i0 g0")


@operator(in_place="same shape")
def Pow(
    x: Array, power: Array = None, *, exponent: float | None = None, broadcast: bool = False, axis: int = -1
) -> Array:
    """Return `x ** power`, broadcast as in Add, or `x ** exponent`."""
    if (power is None) == (exponent is None):
        raise ValueError(f"specify exactly one of the input power and the argument exponent, got exponent={exponent}")
    if power is None:
        check_dtypes(x, kinds="f")
        return x**exponent
    check_dtypes(x, power, kinds="f")
    return x ** (_align_for_broadcast(x, power, axis) if broadcast else power)


@operator()
def SumReduceLike(a: Array, b: Array, *, axis: int = -1) -> Array:
    """Return `a` summed to the shape of `b`, which is aligned with `a` at `axis`."""
    check_dtypes(a, b, kinds="f")
    aligned_shape = _align_for_broadcast(a, b, axis).shape
    broadcast_axes = tuple(index for index, size in enumerate(aligned_shape) if size == 1)
    return a.sum(broadcast_axes).reshape(b.shape)


@operator()
def Mod(x: Array, *, divisor: int, sign_follow_divisor: bool = False) -> Array:
    """Return the remainder of the integers `x` by `divisor`. It has the sign of `x`, unless `sign_follow_divisor`."""
    check_dtypes(x, kinds="iu")
    require(divisor != 0, "divisor must not be zero", ZeroDivisionError)
    return x % divisor if sign_follow_divisor else np.fmod(x, divisor)


@operator()
def Scale(x: Array, *, scale: float = 1.0) -> Array:
    """Return `scale * x`."""
    check_dtypes(x, kinds="f")
    return x * scale


@operator()
def Sum(first: Array, *others: Array) -> Array:
    """Return the sum of tensors of one shape, added from left to right."""
    check_dtypes(first, *others, kinds="biuf")
    check_same_shape(first, *others)
    return functools.reduce(np.add, others, first)


@operator()
def Mean(first: Array, *others: Array) -> Array:
    """Return the mean of tensors of one shape."""
    check_dtypes(first, kinds="f")
    return Sum(first, *others) / (len(others) + 1)


@gradient_of(Mean, "g0", "i*")
def MeanGradient(dy: Array, *, output_count: int) -> tuple[Array, ...]:
    """Return the gradient of each input of Mean."""
    return (dy / output_count,) * output_count


def check_weights(weights: Sequence[Array], tensor_count: int) -> None:
    """Raise `ValueError` unless there is one weight, with a single element, for each of `tensor_count` tensors."""
    if len(weights) != tensor_count or any(weight.size != 1 for weight in weights):
        shapes = [list(weight.shape) for weight in weights]
        raise ValueError(f"expected a single weight for each of {tensor_count} tensors, got weights of shapes {shapes}")


def compute_weighted_sum(tensors: Sequence[Array], weights: Sequence[Array]) -> Array:
    terms = (tensor * weight.reshape(()) for tensor, weight in zip(tensors, weights, strict=True))
    return functools.reduce(np.add, terms)


@operator()
def WeightedSum(x: Array, weight: Array, *more: Array, grad_on_w: bool = False) -> Array:
    """Return `x * weight + ...` over pairs of a tensor and a weight with one element.

    A net's backward pass computes the gradients of the weights only with `grad_on_w`.
    """
    pairs = (x, weight, *more)
    tensors, weights = pairs[::2], pairs[1::2]
    check_dtypes(*pairs, kinds="f")
    check_same_shape(*tensors)
    check_weights(weights, len(tensors))
    return compute_weighted_sum(tensors, weights)


@operator(outputs=(1, UNBOUNDED), forward=WeightedSum)
def WeightedSumGradient(dy: Array, *pairs: Array, grad_on_w: bool = False) -> tuple[Array, ...]:
    """Return the gradients of WeightedSum's tensors, followed with `grad_on_w` by those of its weights."""
    tensors, weights = pairs[::2], pairs[1::2]
    gradients = [strong_multiply(dy, weight.reshape(())) for weight in weights]
    if grad_on_w:
        for tensor, weight in zip(tensors, weights, strict=True):
            gradients.append(strong_multiply(dy, tensor).sum().reshape(weight.shape))
    return tuple(gradients)


def _make_weighted_sum_rule(op: OperatorDef) -> GradientRule:
    tensor_indices = tuple(range(0, len(op.input), 2))
    weight_indices = tuple(range(1, len(op.input), 2))
    tensor_rule = GradientRule(WeightedSumGradient.name, ("g0", "i*"), tensor_indices)
    full_rule = tensor_rule._replace(
        writes=tensor_indices + weight_indices, requires_all_outputs=True, flags=("grad_on_w",)
    )
    return full_rule if is_flag_set(op, "grad_on_w") else tensor_rule._replace(fallback_rule=full_rule)


WeightedSum.gradient = _make_weighted_sum_rule


@operator()
def Cast(x: Array, *, to: int | str) -> Array:
    """Convert `x` to the dtype `to`, a `core.DataType`. Conversion from floats to integers truncates."""
    dtype = decode_dtype(to)
    if "O" in (x.dtype.kind, dtype.kind):
        raise TypeError(f"cannot cast to or from strings, got an input of dtype {x.dtype} and to={to!r}")
    return x.astype(dtype)
