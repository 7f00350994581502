"""`Lanes`, with which a math function is written as a formula, and the operations that several functions share."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from netbuilder.extend.tensor_ir import BOOL, DType

from ..arithmetic import Arithmetic, coerce_operand
from ..loops import emit_loop
from ..values import Value, format_type

Term: TypeAlias = "Lanes | float"


def _define_operator(method: Callable[[Arithmetic, Value, Value], Value]) -> Callable[["Lanes", Term], "Lanes"]:
    return lambda a, b: a.wrap(method(a.ops, a.value, a.coerce(b).value))


def _define_reflected(method: Callable[[Arithmetic, Value, Value], Value]) -> Callable[["Lanes", Term], "Lanes"]:
    return lambda b, a: b.wrap(method(b.ops, b.coerce(a).value, b.value))


@dataclasses.dataclass(frozen=True, eq=False)
class Lanes:
    """A scalar or a vector whose operators emit instructions. A Python number takes the type of the other operand."""

    ops: Arithmetic
    value: Value

    __add__ = __radd__ = _define_operator(Arithmetic.add)
    __mul__ = __rmul__ = _define_operator(Arithmetic.multiply)
    __sub__ = _define_operator(Arithmetic.subtract)
    __rsub__ = _define_reflected(Arithmetic.subtract)
    __truediv__ = _define_operator(Arithmetic.divide)
    __rtruediv__ = _define_reflected(Arithmetic.divide)
    __lt__ = _define_operator(Arithmetic.less)
    __le__ = _define_operator(Arithmetic.less_equal)
    __gt__ = _define_operator(Arithmetic.greater)
    __ge__ = _define_operator(Arithmetic.greater_equal)
    __and__ = _define_operator(Arithmetic.bitwise_and)
    __or__ = _define_operator(Arithmetic.bitwise_or)
    __xor__ = _define_operator(Arithmetic.bitwise_xor)
    __lshift__ = _define_operator(lambda ops, a, b: ops.emit_binary("shl", a, b))
    __rshift__ = _define_operator(lambda ops, a, b: ops.emit_binary("ashr", a, b))
    equals = _define_operator(Arithmetic.equal)
    differs_from = _define_operator(Arithmetic.not_equal)
    with_sign_of = _define_operator(Arithmetic.copysign)

    def __neg__(self) -> "Lanes":
        return self.wrap(self.ops.negative(self.value))

    def __abs__(self) -> "Lanes":
        return self.wrap(self.ops.absolute(self.value))

    def __invert__(self) -> "Lanes":
        return self.wrap(self.ops.invert(self.value))

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def info(self) -> np.finfo[Any]:
        """The limits of the float dtype of this size."""
        return np.finfo(np.dtype(f"f{self.dtype.itemsize}"))

    def wrap(self, value: Value) -> "Lanes":
        return Lanes(self.ops, value)

    def coerce(self, term: Term) -> "Lanes":
        return term if isinstance(term, Lanes) else self.wrap(coerce_operand(self.value, term))

    def cast(self, dtype: Any) -> "Lanes":
        return self.wrap(self.ops.cast(self.value, np.dtype(dtype)))

    def call_intrinsic(self, name: str, *others: Term) -> "Lanes":
        return self.wrap(self.ops.call_intrinsic(name, self.value, *(self.coerce(other).value for other in others)))

    def to_bits(self) -> "Lanes":
        return self._reinterpret_bits("i")

    def to_float(self) -> "Lanes":
        """Return the floats whose bits are these integers."""
        return self._reinterpret_bits("f")

    def _reinterpret_bits(self, kind: str) -> "Lanes":
        dtype = np.dtype(f"{kind}{self.dtype.itemsize}")
        lanes = self.value.lanes
        name = self.ops.builder.assign(f"bitcast {self.value} to {format_type(dtype, lanes)}")
        return self.wrap(Value(name, dtype, lanes))


def select(condition: Lanes, if_true: Term, if_false: Term) -> Lanes:
    prototype = if_true if isinstance(if_true, Lanes) else if_false
    assert isinstance(prototype, Lanes), "one of `if_true` and `if_false` must give the dtype"
    operands = (prototype.coerce(term).value for term in (if_true, if_false))
    return prototype.wrap(prototype.ops.select(condition.value, *operands))


def fma(a: Lanes, b: Term, c: Term) -> Lanes:
    """Return `a * b + c`, rounded once if the processor can."""
    return a.call_intrinsic("fmuladd", b, c)


def sqrt(x: Lanes) -> Lanes:
    return x.call_intrinsic("sqrt")


def clamp(x: Lanes, low: float, high: float) -> Lanes:
    """Clamp `x` to [`low`, `high`]. NaN propagates."""
    x = select(x > high, high, x)
    return select(x < low, low, x)


def flip_sign(x: Lanes, sign_source: Lanes) -> Lanes:
    """Negate `x` where the highest bit of the integers `sign_source` is set."""
    sign_bit = 1 << (8 * x.dtype.itemsize - 1)
    return (x.to_bits() ^ (sign_source & sign_bit)).to_float()


def round_product(x: Lanes, factor: float) -> tuple[Lanes, Lanes]:
    """Return the integer nearest to `x * factor`, as a float and as an integer. It must have fewer bits than `x`."""
    bias = x.coerce(1.5 * 2.0**x.info.nmant)  # adding it leaves an integer in the low bits
    biased = fma(x, factor, bias)
    return biased - bias, biased.to_bits() - bias.to_bits()


def compute_power_of_two(exponent: Lanes) -> Lanes:
    """Return `2.0 ** exponent`, which must be a normal number, for an integer `exponent`."""
    info = exponent.info
    return ((exponent + (info.maxexp - 1)) << info.nmant).to_float()


def split_constant(constant: Fraction, dtype: DType, part_count: int = 2) -> list[float]:
    """Return numbers of `dtype`, the largest first, whose sum approximates `constant`."""
    parts = []
    for _ in range(part_count):
        parts.append(float(dtype.type(float(constant))))
        constant -= Fraction(parts[-1])
    return parts


def evaluate_polynomial(x: Lanes, coefficients_by_size: Mapping[int, Sequence[float]]) -> Lanes:
    """Use Estrin's scheme, which has a short dependency chain. The constant term comes last, to be rounded once."""
    constant, *coefficients = coefficients_by_size[x.dtype.itemsize]
    terms = [x.coerce(coefficient) for coefficient in coefficients]
    power = x
    while len(terms) > 1:
        unpaired = terms[-1:] if len(terms) % 2 else []
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [fma(high, power, low) for low, high in pairs] + unpaired
        power = power * power
    return fma(terms[0], x, constant)


def defer_to_libm(is_deferred: Lanes, result: Lanes, name: str, *operands: Lanes) -> Lanes:
    """Return `result`, but in the rare lanes where `is_deferred`, the C library's function `name` of `operands`."""
    builder = result.ops.builder

    def call_in_loop() -> Value:
        mask_array, result_array, *operand_arrays = map(_spill_lanes, (is_deferred, result, *operands))
        for lane in emit_loop(builder, 0, result.value.lanes):
            with builder.emit_if(builder.load(builder.compute_address(mask_array, BOOL, lane), BOOL).name):
                addresses = [builder.compute_address(array, result.dtype, lane) for array in operand_arrays]
                element = result.ops.call_libm(name, *(builder.load(address, result.dtype) for address in addresses))
                builder.store(element, builder.compute_address(result_array, result.dtype, lane))
        return builder.load(result_array, result.dtype, result.value.lanes)

    return result.wrap(result.ops.replace_if_any(is_deferred.value, result.value, call_in_loop))


def _spill_lanes(x: Lanes) -> str:
    """Store `x` on the stack, and return its address."""
    builder = x.ops.builder
    pointer = builder.allocate_stack(f"[{x.value.lanes} x {format_type(x.dtype, in_memory=True)}]")
    builder.store(x.value, pointer)
    return pointer
