"""The values that a blob can hold at run time, their types, and the ownership of their buffers."""

from .arrays import Array, SymbolicArray, ValueCategory, get_category, get_dtype
from .containers import Composite, Growable, assemble_parts, get_parts
from .introspection import get_value_type
from .remote import RemoteValue, to_host
from .types import TensorType, ValueType

__all__ = [
    "Array",
    "Composite",
    "Growable",
    "RemoteValue",
    "SymbolicArray",
    "TensorType",
    "ValueCategory",
    "ValueType",
    "assemble_parts",
    "get_category",
    "get_dtype",
    "get_parts",
    "get_value_type",
    "to_host",
]
