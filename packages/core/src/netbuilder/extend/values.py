"""The values that blobs hold, their types, and the ownership of their buffers."""

from netbuilder.values import (
    Array,
    Composite,
    Growable,
    RemoteValue,
    TensorType,
    ValueCategory,
    ValueType,
    assemble_parts,
    get_dtype,
    get_parts,
    get_value_type,
    to_host,
)
from netbuilder.values.borrowing import borrow_array, detach_slots, get_owner, has_overlap, shares_memory
from netbuilder.values.slots import BlobSlot, is_only_holder, owns_buffer

__all__ = [
    "Array",
    "BlobSlot",
    "Composite",
    "Growable",
    "RemoteValue",
    "TensorType",
    "ValueCategory",
    "ValueType",
    "assemble_parts",
    "borrow_array",
    "detach_slots",
    "get_dtype",
    "get_owner",
    "get_parts",
    "get_value_type",
    "has_overlap",
    "is_only_holder",
    "owns_buffer",
    "shares_memory",
    "to_host",
]
