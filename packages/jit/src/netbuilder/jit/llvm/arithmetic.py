"""Arithmetic on scalars and vectors, with NumPy's semantics. Nothing here traps.

The operands of a method have one dtype and one number of lanes. A Python number takes those of the first operand.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from netbuilder.extend.tensor_ir import BOOL, FLOAT64, INT64, DType

from .builder import Builder
from .values import Value, format_type, make_constant

Operand: TypeAlias = Value | float

_MAX_EXACT_INTEGER = 2.0**53  # of float64


def coerce_operand(prototype: Value, operand: Operand) -> Value:
    """Return `operand` as a value, with the type of `prototype` if it is a Python number."""
    if isinstance(operand, Value):
        return operand
    return make_constant(operand, prototype.dtype, prototype.lanes)


def _is_float(value: Value) -> bool:
    return value.dtype.kind == "f"


class Arithmetic:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.uses_vector_math = False

    @contextlib.contextmanager
    def use_vector_math(self) -> Iterator[None]:
        """Make the math functions of a scalar give the bits of a vector's lane, and not those of the C library."""
        previous = self.uses_vector_math
        self.uses_vector_math = True
        yield
        self.uses_vector_math = previous

    # Instructions and calls

    def emit_binary(self, instruction: str, a: Value, b: Operand) -> Value:
        return a._replace(name=self.builder.assign(f"{instruction} {a}, {coerce_operand(a, b).name}"))

    def call_intrinsic(self, name: str, a: Value, *others: Value) -> Value:
        return a._replace(name=self.builder.call(a.type, f"llvm.{name}.{a.intrinsic_suffix}", a, *others))

    def call_libm(self, name: str, a: Value, *others: Value) -> Value:
        """Call the function `name` of the C math library on each lane."""
        function = f"{name}f" if a.dtype.itemsize == 4 else name
        result = a
        for lane in range(a.lanes):
            operands = [self.builder.extract_lane(operand, lane) for operand in (a, *others)]
            element = Value(self.builder.call(operands[0].type, function, *operands), a.dtype)
            result = element if a.lanes == 1 else self.builder.insert_lane(result, element, lane)
        return result

    def select(self, condition: Value, if_true: Value, if_false: Operand) -> Value:
        name = self.builder.assign(f"select {condition}, {if_true}, {coerce_operand(if_true, if_false)}")
        return if_true._replace(name=name)

    def replace_if_any(self, mask: Value, value: Value, emit_replacement: Callable[[], Value]) -> Value:
        """Return `value`, or in the unlikely case that a lane of `mask` is true, the result of `emit_replacement`."""
        builder = self.builder
        result = builder.create_variable(value)
        is_any_true = mask.name
        if mask.lanes > 1:
            is_any_true = builder.call("i1", f"llvm.vector.reduce.or.v{mask.lanes}i1", mask)
        replace_label = builder.create_name("replace")
        end_label = builder.create_name("end.replace")
        builder.branch(self.invert(Value(is_any_true, BOOL)).name, end_label, replace_label, is_likely=True)
        builder.emit_label(replace_label)
        result.store(emit_replacement())
        builder.jump(end_label)
        builder.emit_label(end_label)
        return result.load()

    def cast(self, x: Value, dtype: DType) -> Value:
        target_type = format_type(dtype, x.lanes)
        if dtype.kind == "b":
            return x if x.dtype.kind == "b" else self.not_equal(x, 0)
        if target_type == x.type:
            return x._replace(dtype=dtype)
        if _is_float(x) and dtype.kind != "f":
            return self._cast_float_to_integer(x, dtype)
        instruction = _select_cast_instruction(x.dtype, dtype)
        return Value(self.builder.assign(f"{instruction} {x} to {target_type}"), dtype, x.lanes)

    def _cast_float_to_integer(self, x: Value, dtype: DType) -> Value:
        """Convert through a wide integer, as NumPy does. `freeze` replaces the poison that LLVM returns for NaN."""
        wide_dtype = dtype if dtype.name in ("int32", "uint64") else INT64
        wide_type = format_type(wide_dtype, x.lanes)
        instruction = "fptoui" if wide_dtype.kind == "u" else "fptosi"
        converted = self.builder.assign(f"{instruction} {x} to {wide_type}")
        frozen = self.builder.assign(f"freeze {wide_type} {converted}")
        return self.cast(Value(frozen, wide_dtype, x.lanes), dtype)

    # Comparisons

    def equal(self, a: Value, b: Operand) -> Value:
        return self._emit_comparison("fcmp oeq" if _is_float(a) else "icmp eq", a, b)

    def not_equal(self, a: Value, b: Operand) -> Value:
        return self._emit_comparison("fcmp une" if _is_float(a) else "icmp ne", a, b)

    def less(self, a: Value, b: Operand) -> Value:
        return self._compare_order("lt", a, b)

    def less_equal(self, a: Value, b: Operand) -> Value:
        return self._compare_order("le", a, b)

    def greater(self, a: Value, b: Operand) -> Value:
        return self._compare_order("gt", a, b)

    def greater_equal(self, a: Value, b: Operand) -> Value:
        return self._compare_order("ge", a, b)

    def is_nan(self, x: Value) -> Value:
        return self.not_equal(x, x)

    def _compare_order(self, predicate: str, a: Value, b: Operand) -> Value:
        prefix = {"f": "fcmp o", "i": "icmp s"}.get(a.dtype.kind, "icmp u")
        return self._emit_comparison(prefix + predicate, a, b)

    def _emit_comparison(self, instruction: str, a: Value, b: Operand) -> Value:
        return self.emit_binary(instruction, a, b)._replace(dtype=BOOL)

    # Arithmetic

    def add(self, a: Value, b: Operand) -> Value:
        return self.emit_binary("fadd" if _is_float(a) else "add", a, b)

    def accumulate(self, a: Value, b: Value) -> Value:
        """Add as a NumPy sum does, which for bools is a logical or."""
        return self.bitwise_or(a, b) if a.dtype.kind == "b" else self.add(a, b)

    def subtract(self, a: Value, b: Operand) -> Value:
        return self.emit_binary("fsub" if _is_float(a) else "sub", a, b)

    def multiply(self, a: Value, b: Operand) -> Value:
        return self.emit_binary("fmul" if _is_float(a) else "mul", a, b)

    def divide(self, a: Value, b: Operand) -> Value:
        return self.emit_binary("fdiv", a, b)

    def multiply_add(self, a: Value, b: Operand, c: Operand) -> Value:
        if not _is_float(a):
            return self.add(self.multiply(a, b), c)
        return self.call_intrinsic("fmuladd", a, coerce_operand(a, b), coerce_operand(a, c))

    def negative(self, x: Value) -> Value:
        if _is_float(x):
            return x._replace(name=self.builder.assign(f"fneg {x}"))
        return self.subtract(coerce_operand(x, 0), x)

    def absolute(self, x: Value) -> Value:
        if _is_float(x):
            return self.call_intrinsic("fabs", x)
        if x.dtype.kind == "i":
            return self.select(self.less(x, 0), self.negative(x), x)
        return x

    def copysign(self, magnitude: Value, sign: Value) -> Value:
        return self.call_intrinsic("copysign", magnitude, sign)

    def maximum(self, a: Value, b: Operand) -> Value:
        return self._propagate_nan(a, self.select(self.greater(a, b), a, b))

    def minimum(self, a: Value, b: Operand) -> Value:
        return self._propagate_nan(a, self.select(self.less(a, b), a, b))

    def _propagate_nan(self, operand: Value, result: Value) -> Value:
        return self.select(self.is_nan(operand), operand, result) if _is_float(operand) else result

    def quotient(self, a: Value, b: Value) -> Value:
        """Divide integers, rounding towards zero. A divisor of 0 has the same result as -1."""
        would_trap, divisor = self._replace_trapping_divisor(b)
        return self.select(would_trap, self.negative(a), self._divide_integers(a, divisor, b.is_register))

    def remainder(self, a: Value, b: Value) -> Value:
        """Return the remainder of `quotient`."""
        _, divisor = self._replace_trapping_divisor(b)
        if a.lanes == 1:
            return self.emit_binary("srem" if a.dtype.kind == "i" else "urem", a, divisor)
        return self.subtract(a, self.multiply(self._divide_integers(a, divisor, b.is_register), divisor))

    def _replace_trapping_divisor(self, divisor: Value) -> tuple[Value, Value]:
        """Return whether `divisor` is 0 or -1, and `divisor` with 1 for those."""
        would_trap = self.equal(divisor, 0)
        if divisor.dtype.kind == "i":
            would_trap = self.bitwise_or(would_trap, self.equal(divisor, -1))
        return would_trap, self.select(would_trap, coerce_operand(divisor, 1), divisor)

    def _divide_integers(self, a: Value, b: Value, is_variable: bool) -> Value:
        """Vector units divide only floats, which is exact below 2**53. LLVM multiplies for a constant divisor."""
        instruction = "sdiv" if a.dtype.kind == "i" else "udiv"
        if a.lanes == 1 or not is_variable:
            return self.emit_binary(instruction, a, b)
        dividend = self.cast(a, FLOAT64)
        quotient = self.cast(self.divide(dividend, self.cast(b, FLOAT64)), a.dtype)
        if a.dtype.itemsize < 8:
            return quotient
        is_inexact = self.greater_equal(self.absolute(dividend), _MAX_EXACT_INTEGER)
        return self.replace_if_any(is_inexact, quotient, lambda: self.emit_binary(instruction, a, b))

    def detect_overflow(self, instruction: str, a: Value, b: Value) -> Value:
        """Return whether `instruction`, which is "add", "sub" or "mul", overflows on the int64 values `a` and `b`."""
        if instruction == "mul" and a.lanes > 1:
            # Vector units lack the upper half of a product. Overflow changes it by 2**64 or more, and rounding by less.
            estimate = self.multiply(self.cast(a, FLOAT64), self.cast(b, FLOAT64))
            error = self.subtract(estimate, self.cast(self.multiply(a, b), FLOAT64))
            return self.greater(self.absolute(error), 2.0**63)
        pair_type = f"{{{a.type}, {format_type(BOOL, a.lanes)}}}"
        pair = self.builder.call(pair_type, f"llvm.s{instruction}.with.overflow.{a.intrinsic_suffix}", a, b)
        return Value(self.builder.assign(f"extractvalue {pair_type} {pair}, 1"), BOOL, a.lanes)

    # Arithmetic with a strong zero

    def strong_multiply(self, a: Value, b: Value) -> Value:
        has_zero = self.bitwise_or(self.equal(a, 0), self.equal(b, 0))
        return self._replace_nan_with_zero(self.multiply(a, b), has_zero)

    def strong_divide(self, a: Value, b: Value) -> Value:
        has_zero = self.bitwise_or(self.equal(a, 0), self.equal(self.absolute(b), math.inf))
        return self._replace_nan_with_zero(self.divide(a, b), has_zero)

    def strong_multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        """Return `a * b + c`, or `c` where a factor is 0."""
        has_term = self.bitwise_and(self.not_equal(a, 0), self.not_equal(b, 0))
        return self.select(has_term, self.multiply_add(a, b, c), c)

    def _replace_nan_with_zero(self, x: Value, condition: Value) -> Value:
        return self.select(self.bitwise_and(self.is_nan(x), condition), coerce_operand(x, 0), x)

    # Bits

    def bitwise_and(self, a: Value, b: Value) -> Value:
        return self.emit_binary("and", a, b)

    def bitwise_or(self, a: Value, b: Value) -> Value:
        return self.emit_binary("or", a, b)

    def bitwise_xor(self, a: Value, b: Value) -> Value:
        return self.emit_binary("xor", a, b)

    def invert(self, x: Value) -> Value:
        return self.emit_binary("xor", x, -1)

    def left_shift(self, a: Value, b: Value) -> Value:
        return self._emit_shift("shl", a, b, out_of_range_result=0)

    def right_shift(self, a: Value, b: Value) -> Value:
        if a.dtype.kind == "u":
            return self._emit_shift("lshr", a, b, out_of_range_result=0)
        sign_bits = self.emit_binary("ashr", a, 8 * a.dtype.itemsize - 1)
        return self._emit_shift("ashr", a, b, out_of_range_result=sign_bits)

    def _emit_shift(self, instruction: str, a: Value, b: Value, out_of_range_result: Operand) -> Value:
        is_in_range = self._emit_comparison("icmp ult", b, 8 * a.dtype.itemsize)
        return self.select(is_in_range, self.emit_binary(instruction, a, b), out_of_range_result)


def _select_cast_instruction(source: DType, target: DType) -> str:
    if source.kind == "f":
        return "fpext" if target.itemsize > source.itemsize else "fptrunc"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if target.itemsize < source.itemsize:
        return "trunc"
    return "sext" if source.kind == "i" else "zext"
