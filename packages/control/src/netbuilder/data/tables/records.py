"""Converting DataFrames and Arrow tables to records of arrays."""

import sys
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from netbuilder import schema
from netbuilder.schema import Field

_MAX_EXACT_INTEGER = 2**53  # of float64


def convert_to_arrow(table: Any) -> pa.Table:
    """Return `table` as an Arrow table. The index of a DataFrame is dropped."""
    pandas = sys.modules.get("pandas")  # optional, and already imported if `table` is a DataFrame
    if pandas and isinstance(table, pandas.DataFrame):
        return pa.Table.from_pandas(table, preserve_index=False)
    return pa.table(table)


def convert_columns(table: pa.Table) -> Field:
    """Return a record with a field for each column of `table`."""
    columns = zip(table.column_names, table.columns, strict=True)
    return schema.Struct(*((name, _convert_column(name, column.combine_chunks())) for name, column in columns))


def convert_fields(table: pa.Table, fields: Mapping[str, str | Sequence[str]]) -> Field:
    """Return a record whose fields each hold one column of `table`, or a matrix of several."""
    children = []
    for name, source in fields.items():
        if isinstance(source, str):
            children.append((name, _convert_column(name, table[source].combine_chunks())))
        else:
            children.append((name, _convert_vector(name, table.select(source))))
    return schema.Struct(*children)


def _convert_vector(name: str, table: pa.Table) -> Field:
    matrix = np.empty((table.num_rows, table.num_columns), order="F")
    for values, column_name, column in zip(matrix.T, table.column_names, table.columns, strict=True):
        if not _is_numeric(column.type):
            kind = "a nested column" if pa.types.is_nested(column.type) else "text"
            raise ValueError(f"field {name!r} requires numeric columns, but {column_name!r} is {kind}")
        values[:] = (column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)).to_numpy()
    return schema.Scalar((np.float64, (table.num_columns,))).with_raw_values([matrix])


def _is_numeric(data_type: pa.DataType) -> bool:
    types = pa.types
    predicates = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null
    return any(predicate(data_type) for predicate in predicates)


def _convert_column(name: str, column: pa.Array) -> Field:
    data_type = column.type
    types = pa.types
    if _is_numeric(data_type):
        return _convert_numbers(name, column)
    if types.is_dictionary(data_type):
        return _convert_column(name, column.dictionary_decode())
    if isinstance(data_type, pa.BaseExtensionType):
        if data_type.extension_name == "arrow.uuid":
            strings = [value and str(uuid.UUID(bytes=value)) for value in column.storage.to_pylist()]
            return _convert_text(pa.array(strings, "str"))
        return _convert_column(name, column.storage)
    if types.is_map(data_type):
        entry_fields = [data_type.key_field.with_name("keys"), data_type.item_field.with_name("values")]
        entries = pa.StructArray.from_arrays([column.keys, column.items], fields=entry_fields)
        return _convert_column(name, pa.ListArray.from_arrays(column.offsets, entries))
    if types.is_list(data_type) or types.is_large_list(data_type) or types.is_fixed_size_list(data_type):
        lengths = column.value_lengths().fill_null(0).to_numpy().astype(np.int32)
        return schema.List(_convert_column(name, column.flatten()), lengths)
    if types.is_struct(data_type):
        children = [
            (field.name, _convert_column(f"{name}:{field.name}", child))
            for field, child in zip(data_type, column.flatten(), strict=True)
        ]
        return schema.Struct(*children)
    return _convert_text(column)


def _convert_numbers(name: str, column: pa.Array) -> Field:
    data_type = column.type
    if pa.types.is_decimal(data_type) or pa.types.is_null(data_type):
        if pa.types.is_decimal(data_type) and data_type.scale == 0:
            _validate_exact_in_float64(name, column)
        column = column.cast(pa.float64())
    elif column.null_count and not pa.types.is_floating(data_type):
        raise ValueError(
            f"column {name!r} has missing values, which {data_type} cannot hold. "
            f"Fill them or make it a float, for a TableReader with dtype={{{name!r}: 'float64'}}"
        )
    array = column.to_numpy(zero_copy_only=False)
    return schema.Scalar(array.dtype, array)


def _validate_exact_in_float64(name: str, column: pa.Array) -> None:
    """Raise if float64 would round a value. Databases export 64-bit ids as decimals, and rounding would merge them."""
    for value in pc.min_max(column).as_py().values():
        if value is not None and abs(value) > _MAX_EXACT_INTEGER:
            raise ValueError(
                f"decimal column {name!r} holds {value}, which float64 would round. "
                f"Cast it to an integer, a float or text, for a TableReader with dtype={{{name!r}: 'int64'}}"
            )


def _convert_text(column: pa.Array) -> Field:
    types = pa.types
    binary_predicates = types.is_binary, types.is_large_binary, types.is_fixed_size_binary, types.is_binary_view
    if not any(predicate(column.type) for predicate in binary_predicates):
        column = column.cast(pa.large_string())
    array = column.cast(pa.large_binary()).fill_null(b"").to_numpy(zero_copy_only=False)
    return schema.Scalar(str).with_raw_values([array])
