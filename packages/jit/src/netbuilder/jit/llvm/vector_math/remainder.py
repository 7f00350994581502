"""The remainder of floats, which is exact."""

import math

from .lanes import Lanes, defer_to_libm, fma, select


def emit_fmod(a: Lanes, b: Lanes) -> Lanes:
    divisor = abs(b)
    quotient = (abs(a) / divisor).call_intrinsic("trunc")
    remainder = fma(-quotient, divisor, abs(a))
    remainder = select(remainder < 0, remainder + divisor, remainder)  # the division may round up to an integer
    is_deferred = (quotient >= 2.0**a.info.nmant) | divisor.equals(math.inf)
    return defer_to_libm(is_deferred, remainder.with_sign_of(a), "fmod", a, b)
