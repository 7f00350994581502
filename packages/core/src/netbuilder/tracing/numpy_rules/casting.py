"""Type promotion and conversion."""

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.tensor_ir import FLOAT64, INT64, DType, get_active_graph, primitives
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, get_constant_value, register_rule, require, to_tracer

_INT64_MAX = 2**63 - 1


@register_rule(np.astype)
def cast(x: Array, dtype: DTypeLike, copy: bool = True) -> Tracer:
    """Return `x` converted to `dtype`. Traced arrays are immutable, so `copy` makes no difference."""
    dtype = np.dtype(dtype)
    category = ValueCategory.ARRAY if x.category is ValueCategory.ARRAY else ValueCategory.SCALAR
    if x.dtype == dtype:
        return Tracer(x.node, category)
    if x.node.primitive is primitives.CONSTANT:
        return Tracer(get_active_graph().add_constant(x.node.params.value.astype(dtype)), category)
    return Tracer(get_active_graph().apply_primitive(primitives.CAST, [x.node], dtype=dtype), category)


def cast_operand(x: Tracer, dtype: DType) -> Tracer:
    """Convert an operand as NumPy does, which rejects a Python int that is out of range for `dtype`."""
    if x.category is ValueCategory.NUMBER and x.dtype == INT64 and dtype.kind in "iu" and dtype != INT64:
        limits = np.iinfo(dtype)
        constant = get_constant_value(x)
        value = x if constant is None else constant
        is_in_range = (value >= limits.min) & (value <= min(limits.max, _INT64_MAX))
        require(is_in_range, lambda: f"the Python integer {value} is out of bounds for {dtype}", OverflowError)
    return cast(x, dtype)


def cast_to_float(x: Array) -> Array:
    """Return `x` if its dtype is a float type, or else `x` as float64."""
    x = to_tracer(x)
    return cast(x, x.dtype if x.dtype.kind == "f" else FLOAT64)


def promote_dtypes(*operands: Tracer) -> DType:
    """Return the common dtype of `operands`, in which Python numbers are weakly typed."""
    return np.result_type(*(x.dtype.type().item() if x.category is ValueCategory.NUMBER else x.dtype for x in operands))
