"""The kinds of rule for elementwise primitives. The functions that are not CUDA's are in `prelude.cuh`."""

from collections.abc import Sequence

from netbuilder.extend.tensor_ir import DType

from ..cuda.source import ElementRule
from ..cuda.syntax import format_type


def make_infix_rule(operator: str) -> ElementRule:
    return lambda operands, operand_dtype, dtype: f" {operator} ".join(operands)


def make_call_rule(function: str) -> ElementRule:
    return lambda operands, operand_dtype, dtype: f"{function}({', '.join(operands)})"


def make_libm_rule(function: str) -> ElementRule:
    def format_call(operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
        return f"{function}{'f' if dtype.itemsize == 4 else ''}({', '.join(operands)})"

    return format_call


def make_overloaded_rule(float_rule: ElementRule, integer_function: str) -> ElementRule:
    integer_rule = make_call_rule(integer_function)

    def format_overload(operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
        rule = float_rule if operand_dtype.kind == "f" else integer_rule
        return rule(operands, operand_dtype, dtype)

    return format_overload


def format_float_negation(operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
    return f"-{operands[0]}"


def format_invert(operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
    return f"{'!' if dtype.kind == 'b' else '~'}{operands[0]}"


def format_where(operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
    condition, if_true, if_false = operands
    return f"{condition} ? {if_true} : {if_false}"


def format_cast(operands: Sequence[str], operand_dtype: DType, dtype: DType) -> str:
    """A float is converted to most integer types through int64, as in NumPy."""
    is_indirect = operand_dtype.kind == "f" and dtype.kind in "iu" and dtype.name not in ("int32", "uint64")
    return f"({format_type(dtype)}){'(i64)' if is_indirect else ''}{operands[0]}"
