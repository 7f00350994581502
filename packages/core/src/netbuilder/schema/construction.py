"""Constructing and comparing schemas."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from netbuilder.proto.tensors import decode_dtype

from .fields import SEPARATOR, Field, List, Metadata, Scalar, Struct, to_field

FieldT = TypeVar("FieldT", bound=Field)


def dtype_for_core_type(core_type: int) -> np.dtype[Any]:
    """Return the NumPy dtype of a `core.DataType` code."""
    return decode_dtype(core_type)


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    """Return a `Struct` whose fields are named `<name_prefix>_0`, `<name_prefix>_1`, ..."""
    return Struct(*((f"{name_prefix}_{index}", field) for index, field in enumerate(fields)))


def Tuple(*fields: Any) -> Struct:
    """Return a `Struct` whose fields are named `field_0`, `field_1`, ..."""
    return NamedTuple("field", *fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    """Return a tuple of `num_fields` columns of unknown dtype."""
    return NamedTuple(name_prefix, *(Scalar() for _ in range(num_fields)))


def from_dtype(dtype: Any, _outer_shape: Sequence[int] = ()) -> Field:
    """Return a `Struct` for a structured dtype, and a `Scalar` for any other."""
    dtype = np.dtype(dtype)
    shape = (*_outer_shape, *dtype.shape)
    if not dtype.base.names:
        return Scalar((dtype.base, shape))
    return Struct(*((name, from_dtype(dtype.base[name], shape)) for name in dtype.base.names))


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Metadata | None] | None = None,
) -> Field:
    """Return the record whose `field_names()` are `col_names`, in any order."""
    defaults = [None] * len(col_names)
    columns = zip(
        col_names,
        defaults if col_types is None else col_types,
        defaults if col_blobs is None else col_blobs,
        defaults if col_metadata is None else col_metadata,
        strict=True,
    )
    return _build_tree({name: Scalar(dtype, blob, metadata) for name, dtype, blob, metadata in columns})


def _build_tree(columns: dict[str, Scalar]) -> Field:
    """Return the record whose leaves are `columns`, which are keyed by path."""
    if list(columns) == [""]:
        return columns[""]
    columns_by_child: dict[str, dict[str, Scalar]] = defaultdict(dict)
    for path, scalar in columns.items():
        child_name, _, subpath = path.partition(SEPARATOR)
        columns_by_child[child_name][subpath] = scalar
    children = {name: _build_tree(child_columns) for name, child_columns in columns_by_child.items()}
    if children.keys() != {"lengths", "values"}:
        return Struct(*children.items())
    lengths = children["lengths"]
    if isinstance(lengths, Scalar) and lengths.dtype == np.void:
        lengths.set_type(np.int32)
    return List(children["values"], lengths)


def from_blob_list(schema: FieldT, values: Sequence[Any], throw_on_type_mismatch: bool = False) -> FieldT:
    """Return a copy of `schema` whose columns hold `values`, in order."""
    return schema.with_blobs(values, throw_on_type_mismatch)


def as_record(value: Any) -> Field:
    """Convert `value` to a record.

    A dict or a list of `(name, value)` pairs becomes a `Struct`, and any other list a `Tuple`. A record is returned
    unchanged.
    """
    if isinstance(value, dict):
        return Struct(*((name, as_record(item)) for name, item in value.items()))
    if isinstance(value, list | tuple):
        if value and all(map(_is_named_pair, value)):
            return as_record(dict(value))
        return Tuple(*map(as_record, value))
    return value if isinstance(value, Field) else to_field(value)


def _is_named_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    """Return whether `original_schema` has all the column names of `schema`."""
    return set(schema.field_names()) <= set(original_schema.field_names())


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    """Return whether the columns of the two schemas are equal in the selected properties."""
    if check_field_names and schema.field_names() != original_schema.field_names():
        return False
    if check_field_types and schema.field_types() != original_schema.field_types():
        return False
    return not check_field_metas or schema.field_metadata() == original_schema.field_metadata()
