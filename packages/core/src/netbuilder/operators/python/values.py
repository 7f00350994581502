"""Predicates, conversions and checks on the values of staged Python."""

from typing import Any

from netbuilder.primitives import Array, Composite, ValueCategory, get_category, get_dtype, require

from .objects import HostObject, NoneValue

NUMBER_TYPES = (bool, int, float)


def to_dense(value: Any) -> Array:
    """Return a sparse gradient or a list as an array, and any other `value` unchanged."""
    return value.as_array() if isinstance(value, Composite) else value


def is_array(value: Any) -> bool:
    """Return whether `value` is mutable in place, unlike a number or a scalar."""
    return (
        value is not None
        and not isinstance(value, NoneValue | HostObject)
        and get_category(value) is ValueCategory.ARRAY
    )


def check_number_range(number: Any) -> Any:
    """Return `number`, or raise if it is a complex number or an integer outside the range of int64."""
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise OverflowError("the integer result does not fit in 64 bits; use floats for numbers this large")
    if type(number) is complex:
        raise ValueError(f"the result {number} is a complex number, which a blob cannot hold")
    return number


def check_divisor(dividend: Array, divisor: Array) -> None:
    """Raise `ZeroDivisionError` if both operands are integers and `divisor` contains a zero."""
    if get_dtype(dividend).kind in "biu" and get_dtype(divisor).kind in "biu":
        require(divisor != 0, "integer division or modulo by zero", ZeroDivisionError)
