"""Adapters that turn the methods of `Arithmetic` into rules for elementwise primitives."""

import functools
from collections.abc import Callable, Sequence

from netbuilder.extend.tensor_ir import DType

from ..llvm.arithmetic import Arithmetic
from ..llvm.scope import ElementRule
from ..llvm.values import Value
from ..llvm.vector_math.functions import emit_math_function


def make_function_rule(function: Callable[..., Value]) -> ElementRule:
    """Return the rule that calls `function(ops, *operands)`, with scalar operands broadcast to vectors."""

    def emit_element(ops: Arithmetic, operands: Sequence[Value], dtype: DType) -> Value:
        lanes = max(operand.lanes for operand in operands)
        return function(ops, *(ops.builder.splat(operand, lanes) for operand in operands))

    return emit_element


def make_intrinsic_rule(name: str) -> ElementRule:
    return make_function_rule(lambda ops, *operands: ops.call_intrinsic(name, *operands))


def make_math_rule(name: str) -> ElementRule:
    """Return the rule for the function that has `name` in the C library."""
    return make_function_rule(functools.partial(emit_math_function, name))


def emit_fmod(ops: Arithmetic, a: Value, b: Value) -> Value:
    if a.dtype.kind != "f":
        return ops.remainder(a, b)
    with ops.use_vector_math():  # it has the C library's bits, and is faster even on a scalar
        return emit_math_function("fmod", ops, a, b)


def make_overflow_rule(instruction: str) -> ElementRule:
    return make_function_rule(lambda ops, *operands: ops.detect_overflow(instruction, *operands))


def emit_where(ops: Arithmetic, operands: Sequence[Value], dtype: DType) -> Value:
    """A scalar condition selects a whole vector."""
    condition, if_true, if_false = operands
    lanes = max(operand.lanes for operand in operands)
    return ops.select(condition, ops.builder.splat(if_true, lanes), ops.builder.splat(if_false, lanes))


def emit_cast(ops: Arithmetic, operands: Sequence[Value], dtype: DType) -> Value:
    return ops.cast(operands[0], dtype)
