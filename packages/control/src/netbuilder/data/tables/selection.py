"""Resolving the options `columns` and `dtype` of a `TableReader` against the columns of a file."""

import collections
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from netbuilder.errors import suggest_names

# For each field of a reader's record, the column that it holds, or those that make up its vectors.
Fields: TypeAlias = Mapping[str, str | Sequence[str]]

_SQL_TYPES = {
    "bool": ["boolean"],
    "int8": ["tinyint"],
    "int16": ["smallint"],
    "int32": ["int", "integer"],
    "int64": ["bigint"],
    "uint8": ["utinyint"],
    "uint16": ["usmallint"],
    "uint32": ["uinteger"],
    "uint64": ["ubigint"],
    "float32": ["float", "real"],
    "float64": ["double", "decimal", "numeric"],
    "str": ["varchar", "text", "string", "char", "blob", "date", "time", "timestamp", "datetime", "uuid"],
}
_DTYPES_BY_SQL_TYPE = {sql_type: dtype for dtype, sql_types in _SQL_TYPES.items() for sql_type in sql_types}


class _ColumnLookup:
    """Finds a column by its name, or else by the only name that differs in case, spaces or Unicode form."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = dict.fromkeys(names)
        self._names_by_key: dict[str, list[str]] = collections.defaultdict(list)
        for name in names:
            self._names_by_key[self._get_key(name)].append(name)

    @staticmethod
    def _get_key(name: str) -> str:
        return unicodedata.normalize("NFC", name).strip().casefold().replace(" ", "_")

    def find_column(self, name: str) -> str:
        if name in self._names:
            return name
        matches = self._names_by_key[self._get_key(name)]
        if len(matches) != 1:
            advice = suggest_names(name, self._names) or f" The columns are {list(self._names)}."
            raise ValueError(f"there is no column {name!r}.{advice}")
        return matches[0]


class Selection:
    """The selected fields, with the column names as the file spells them. Empty `fields` select all columns."""

    def __init__(self, fields: Fields, available_names: Sequence[str]) -> None:
        lookup = _ColumnLookup(available_names)
        self.fields: dict[str, str | list[str]] = {}
        self.vector_names: set[str] = set()  # the columns that are part of a vector
        column_names: list[str] = []
        for field, source in (fields or {name: name for name in available_names}).items():
            if not source:
                raise ValueError(f"field {field!r} has no columns")
            if isinstance(source, str):
                name = lookup.find_column(source)
                self.fields[field] = name
                column_names.append(name)
            else:
                names = list(map(lookup.find_column, source))
                self.fields[field] = names
                self.vector_names.update(names)
                column_names += names
        self.column_names = list(dict.fromkeys(column_names))


def parse_dtypes(dtype: Any, column_names: Sequence[str]) -> dict[str, pa.DataType]:
    """Return the type of each column that `dtype` declares: a type name for all, a list of them, or a mapping."""
    if isinstance(dtype, str):
        dtype = [dtype] * len(column_names)
    if isinstance(dtype, list):
        if len(dtype) > len(column_names):
            raise ValueError(f"dtype has {len(dtype)} types, but there are {len(column_names)} columns")
        dtype = dict(zip(column_names, dtype, strict=False))
    lookup = _ColumnLookup(column_names)
    return {lookup.find_column(name): _parse_type(type_name) for name, type_name in (dtype or {}).items()}


def _parse_type(type_name: str) -> pa.DataType:
    base_name = str(type_name).lower().partition("(")[0]
    dtype = _DTYPES_BY_SQL_TYPE.get(base_name, base_name)
    if dtype in ("str", "object", "bytes"):
        return pa.string()
    if dtype not in _SQL_TYPES:
        raise ValueError(f"dtype {type_name!r} is not one of {list(_SQL_TYPES)}")
    return pa.from_numpy_dtype(np.dtype(dtype))
