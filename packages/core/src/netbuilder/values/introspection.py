"""The type of a run-time value or a tracer."""

from typing import Any

from .arrays import Array, SymbolicArray, get_category, get_dtype
from .containers import TENSOR_TYPES, get_parts
from .remote import RemoteValue
from .types import TensorType, ValueType


def get_value_type(value: Any) -> ValueType:
    if isinstance(value, RemoteValue):
        return value.type
    container = None if isinstance(value, TENSOR_TYPES) else type(value)
    return ValueType(container, tuple(map(_get_tensor_type, get_parts(value))))


def _get_tensor_type(tensor: Array) -> TensorType:
    shape = getattr(tensor, "shape", ())
    if isinstance(tensor, SymbolicArray):
        shape = tuple(size if isinstance(size, int) else None for size in shape)
    return TensorType(get_dtype(tensor), shape, get_category(tensor))
