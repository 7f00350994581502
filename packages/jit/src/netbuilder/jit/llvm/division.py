"""Correctly rounded division of float64 vectors by a loop-invariant scalar, with its reciprocal.

With `r = 1 / d` and `q = x * r`, two fused multiply-adds give `q - (q * d - x) * r`, which has the bits of `x / d`
unless an intermediate overflows or underflows (Brisebarre, Muller and Raina, 2004).
A vector for which that may happen is divided as usual.
"""

import math

from .arithmetic import Arithmetic, coerce_operand
from .values import Value

_MAX_DIVISOR = 2.0**53
_MIN_DIVIDEND = 2.0 ** (-1022 + 55)  # keeps the quotient normal, and the residual exact


def emit_reciprocal(ops: Arithmetic, divisor: Value) -> Value:
    """Return `1 / divisor`, or NaN if that is out of range. A negative one would give a zero the wrong sign."""
    is_in_range = ops.bitwise_and(ops.greater(divisor, 1 / _MAX_DIVISOR), ops.less(divisor, _MAX_DIVISOR))
    return ops.select(is_in_range, ops.divide(coerce_operand(divisor, 1.0), divisor), math.nan)


def emit_division_by_reciprocal(ops: Arithmetic, dividend: Value, divisor: Value, reciprocal: Value) -> Value:
    """`reciprocal` is the result of `emit_reciprocal` for the scalar `divisor`."""
    divisor = ops.builder.splat(divisor, dividend.lanes)
    reciprocal = ops.builder.splat(reciprocal, dividend.lanes)
    estimate = ops.multiply(dividend, reciprocal)
    residual = ops.call_intrinsic("fma", estimate, divisor, ops.negative(dividend))
    quotient = ops.call_intrinsic("fma", ops.negative(residual), reciprocal, estimate)
    is_tiny = ops.bitwise_and(ops.less(ops.absolute(dividend), _MIN_DIVIDEND), ops.not_equal(dividend, 0))
    is_unreliable = ops.bitwise_or(is_tiny, ops.is_nan(quotient))  # an overflow gives NaN
    return ops.replace_if_any(is_unreliable, quotient, lambda: ops.divide(dividend, divisor))
