"""Approximate comparison, and comparison of whole arrays."""

import numpy as np

from netbuilder.tensor_ir.primitives import MINIMUM
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, register_rule, to_tracer
from .reductions import apply_reduction


@register_rule(np.isclose)
def isclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Array:
    a, b = to_tracer(a), to_tracer(b)
    if b.dtype.kind != "f":
        b = b + 0.0
    is_close = (np.less_equal(abs(a - b), atol + rtol * abs(b)) & np.isfinite(b)) | np.equal(a, b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


def _reduce_to_python_bool(mask: Array) -> Tracer:
    return Tracer(apply_reduction(MINIMUM, mask, None).node, ValueCategory.NUMBER)


@register_rule(np.allclose)
def allclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Array:
    return _reduce_to_python_bool(isclose(a, b, rtol, atol, equal_nan))


@register_rule(np.array_equal)
def array_equal(a1: Array, a2: Array) -> Array:
    a1, a2 = to_tracer(a1), to_tracer(a2)
    return _reduce_to_python_bool(np.equal(a1, a2)) if a1.shape == a2.shape else to_tracer(False)
