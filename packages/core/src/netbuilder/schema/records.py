"""Records whose columns are blobs: creating them in a net, and feeding and fetching them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder import workspace
from netbuilder.core import BlobReference, Net
from netbuilder.core.operator import describe_fill_operator
from netbuilder.workspace import Workspace

from .construction import FieldT
from .fields import Field, Struct

# The dtype of an empty column, by the kind of its declared dtype: unknown, bytes and str.
_EMPTY_COLUMN_DTYPES = {"V": np.float32, "S": object, "U": object}


def _get_net(net_or_ops: Any) -> Net:
    return net_or_ops if isinstance(net_or_ops, Net) else net_or_ops.net()


def _add_fill_operator(net_or_ops: Any, blob: BlobReference, array: NDArray[Any]) -> None:
    op_type, arguments = describe_fill_operator(array)
    _get_net(net_or_ops).add_operator(op_type, [], blob, arguments)


def NewRecord(net: Any, schema: FieldT) -> FieldT:
    """Return a copy of `schema` with a new blob for each column, named after it. `net` is a net or `ops`."""
    return schema.with_blobs([_get_net(net).NextScopedBlob(name or "unnamed_scalar") for name in schema.field_names()])


def ConstRecord(net: Any, array_record: FieldT) -> FieldT:
    """Return a record of new blobs, which `net` fills with the arrays of `array_record`."""
    record = NewRecord(net, array_record)
    for blob, array in zip(record.field_blobs(), array_record.field_blobs(), strict=True):
        _add_fill_operator(net, blob, array)
    return record


def InitEmptyRecord(net: Any, schema_or_record: FieldT, enforce_types: bool = False) -> FieldT:
    """Add operators to `net` that set each column to an empty array, and return the record.

    A schema gets new blobs first. With `enforce_types`, a column of unknown dtype is an error.
    """
    record = schema_or_record if schema_or_record.has_blobs() else NewRecord(net, schema_or_record)
    for name, dtype, blob in zip(record.field_names(), record.field_types(), record.field_blobs(), strict=True):
        if dtype.base.kind == "V" and enforce_types:
            raise TypeError(f"enforce_types is true, but field {name!r} has no dtype")
        element_dtype = _EMPTY_COLUMN_DTYPES.get(dtype.base.kind, dtype.base)
        _add_fill_operator(net, blob, np.zeros((0, *dtype.shape), element_dtype))
    return record


def FeedRecord(blob_record: Field, arrays: Field | Sequence[Any], ws: Workspace | None = None) -> None:
    """Feed each blob of `blob_record` from a record or a list of arrays.

    Each array is converted to the element type of its column, and keeps its shape.
    """
    array_list = arrays.field_blobs() if isinstance(arrays, Field) else arrays
    element_schema = blob_record.clone_schema()
    for column, array in zip(element_schema.all_scalars(), array_list, strict=False):
        if np.size(array):
            column.set_type(column.dtype.base)
    values = element_schema.with_blobs(array_list).field_blobs()
    target = ws or workspace.current()
    with target.paused():
        for blob, value in zip(blob_record.field_blobs(), values, strict=True):
            target.put(blob, value)


def FetchRecord(blob_record: FieldT, ws: Workspace | None = None, throw_on_type_mismatch: bool = False) -> FieldT:
    """Return a copy of `blob_record` that holds the values of its blobs, without conversion."""
    source = ws or workspace.current()
    with source.paused():
        arrays = [source.fetch(blob) for blob in blob_record.field_blobs()]
    if throw_on_type_mismatch:
        blob_record.with_blobs(arrays, throw_on_type_mismatch=True)
    record = blob_record.with_raw_values(arrays)
    for column, array in zip(record.all_scalars(), arrays, strict=True):
        if column.dtype.shape and array.ndim > 1:
            column.set_type((column.dtype.base, array.shape[1:]))
    return record


def remove_columns(record: Any, blobs: set[str]) -> Any:
    """Return `record` without the columns that hold `blobs`. A list is removed only if all its columns are."""
    if not isinstance(record, Struct):
        return None if blobs.issuperset(map(str, record.field_blobs())) else record
    remaining_children = []
    for name, child in record.get_children():
        remainder = remove_columns(child, blobs)
        if remainder is None:
            continue
        has_become_empty = child.all_scalars() and not remainder.all_scalars()
        if not has_become_empty:
            remaining_children.append((name, remainder))
    return Struct(*remaining_children)
