"""Types, literals and index arithmetic, as C++ expressions."""

import math
from typing import Any, TypeAlias

import numpy as np

from netbuilder.extend.tensor_ir import DType

Int: TypeAlias = int | str  # a constant, or an expression

_MAX_32_BIT_LOOP_BOUND = 1 << 30  # a counter that passes it by a step still fits


def format_type(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def format_literal(value: Any, dtype: DType) -> str:
    number = np.asarray(value, dtype).item()
    if dtype.kind != "f":
        text = str(int(number)) if abs(number) < 2**31 else f"{number % 2**64}ULL"
    elif math.isfinite(number):
        text = number.hex()
    else:
        text = f"__longlong_as_double({np.float64(number).view(np.uint64)}ULL)"
    return f"({format_type(dtype)}){text}"


def format_bounds_test(index: Int, size: Int) -> str:
    return f"(u64){index} < (u64){size}"


def select_counter_type(stop: Int) -> str:
    """Return the type of a counter up to `stop`. A GPU divides 32-bit integers much faster than 64-bit ones."""
    return "u32" if isinstance(stop, int) and stop < _MAX_32_BIT_LOOP_BOUND else "i64"


def add(*terms: Int) -> Int:
    constant = sum(term for term in terms if isinstance(term, int))
    expressions = [term for term in terms if isinstance(term, str)]
    if not expressions:
        return constant
    if constant:
        expressions.append(str(constant))
    return _join_operands(" + ", expressions)


def multiply(*factors: Int) -> Int:
    constant = math.prod(factor for factor in factors if isinstance(factor, int))
    expressions = [factor for factor in factors if isinstance(factor, str)]
    if not expressions or constant == 0:
        return constant
    if constant != 1:
        expressions.append(f"{constant}LL")
    return _join_operands(" * ", expressions)


def divide(dividend: Int, divisor: int) -> Int:
    return dividend // divisor if isinstance(dividend, int) else f"({dividend} / {divisor})"


def divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _join_operands(operator: str, operands: list[str]) -> str:
    return operands[0] if len(operands) == 1 else f"({operator.join(operands)})"
