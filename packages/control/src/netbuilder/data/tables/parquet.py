"""A table in one or more Parquet files."""

import contextlib
import pathlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from netbuilder.errors import FileError

from .paths import TableFile
from .selection import Fields, Selection, parse_dtypes

_CHUNK_BYTES = 1 << 22
_MAX_CHUNK_ROWS = 1 << 14
_DECODED_VALUE_BYTES = 8
_BUFFER_BYTES = 1 << 16  # for each column. Without a buffer size, Arrow reads a whole row group at once.


@contextlib.contextmanager
def _open_file(path: pathlib.Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{path}: {error}") from None


class ParquetSource:
    """Reads the selected columns of Parquet files as Arrow tables of one schema."""

    def __init__(self, files: tuple[TableFile, ...], fields: Fields, dtype: Any) -> None:
        self._files = files
        schemas = {}
        for file in files:
            with _open_file(file.path) as parquet_file:
                schemas[file] = parquet_file.schema_arrow
        stored_names = dict.fromkeys(name for schema in schemas.values() for name in schema.names)
        self._partition_names = [name for name, _ in files[0].partition if name not in stored_names]
        all_names = [*stored_names, *self._partition_names]
        self.selection = Selection(fields, all_names)
        declared_types = parse_dtypes(dtype, all_names)
        self.schema = pa.schema(
            (name, declared_types.get(name) or self._find_common_type(name, schemas))
            for name in self.selection.column_names
        )

    def _find_common_type(self, name: str, schemas: dict[TableFile, pa.Schema]) -> pa.DataType:
        if name in self._partition_names:
            return self._files[0].get_partition_column(name, 0).type
        common_schema = pa.schema([(name, pa.null())])
        for file, schema in schemas.items():
            count = len(schema.get_all_field_indices(name))
            if count != 1:
                raise FileError(f"{file.path} has {count or 'no'} columns {name!r}. Pass columns=... to exclude it")
            data_type = _normalize_type(schema.field(name).type)
            try:
                schema = pa.schema([(name, data_type)])
                common_schema = pa.unify_schemas([common_schema, schema], promote_options="permissive")
            except pa.ArrowException:
                raise FileError(
                    f"column {name!r} is {data_type} in {file.path}, but {common_schema.field(0).type} in the files "
                    "before it. Pass a dtype for it"
                ) from None
        return common_schema.field(0).type

    def read_chunks(self) -> Iterator[pa.Table]:
        stored_names = [name for name in self.schema.names if name not in self._partition_names]
        for file in self._files:
            with _open_file(file.path) as parquet_file:
                for index in range(parquet_file.num_row_groups):
                    row_count = _choose_chunk_row_count(parquet_file.metadata.row_group(index))
                    for batch in parquet_file.iter_batches(row_count, [index], stored_names, use_threads=False):
                        file.validate_unchanged()
                        columns = [self._get_column(file, batch, field) for field in self.schema]
                        yield pa.Table.from_arrays(columns, schema=self.schema)

    def _get_column(self, file: TableFile, batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
        if field.name in self._partition_names:
            column = file.get_partition_column(field.name, batch.num_rows)
        elif batch.schema.get_field_index(field.name) < 0:
            raise FileError(f"{file.path} has no column {field.name!r}. Pass columns=... to exclude it")
        else:
            column = batch.column(field.name)
        try:
            return column if column.type == field.type else column.cast(field.type)
        except pa.ArrowException as error:
            raise FileError(f"{file.path}: column {field.name!r} cannot be read as {field.type}: {error}") from None


def _normalize_type(data_type: pa.DataType) -> pa.DataType:
    """Return a type that does not depend on the program that wrote the file."""
    if pa.types.is_dictionary(data_type):
        return _normalize_type(data_type.value_type)
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.large_list(_normalize_type(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, _normalize_type(field.type)) for field in data_type])
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("ns" if data_type.unit == "ns" else "us", data_type.tz and "Etc/UTC")
    if pa.types.is_time32(data_type):
        return pa.time64("us")
    if pa.types.is_duration(data_type):
        return pa.int64()
    return pa.float32() if pa.types.is_float16(data_type) else data_type


def _choose_chunk_row_count(row_group: pq.RowGroupMetaData) -> int:
    """Return the number of rows that take about `_CHUNK_BYTES` once they are decoded."""
    value_count = sum(row_group.column(index).num_values for index in range(row_group.num_columns))
    byte_count = max(row_group.total_byte_size, _DECODED_VALUE_BYTES * value_count, 1)
    return int(min(max(_CHUNK_BYTES * row_group.num_rows // byte_count, 1), _MAX_CHUNK_ROWS))
