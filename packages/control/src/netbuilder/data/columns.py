"""Extracting the columns of a net's input record from a `Dataset`, a DataFrame, an Arrow table or a dict."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder.core import BlobReference
from netbuilder.errors import BuildError, combine_error_types, suggest_names
from netbuilder.schema import Field, Struct, as_record
from netbuilder.workspace import Workspace

from .dataset import Dataset
from .interfaces import Reader
from .tables import convert_table

Columns = dict[str, NDArray[Any]]


def get_named_blobs(record: Field, name: str) -> dict[str, BlobReference]:
    """Return the blobs of `record` by column name. The unnamed column of a `Scalar` gets `name`."""
    return {field or name: blob for field, blob in zip(record.field_names(), record.field_blobs(), strict=True)}


def extract_columns(data: Any, record: Field, workspace: Workspace) -> Columns:
    """Return the arrays in `data` for the fields of `record`, converted to the fields' dtypes."""
    field_names = [name or "features" for name in record.field_names()]
    top_level_names = [name.partition(":")[0] for name in field_names]
    available_columns = _read_columns(data, workspace, {*field_names, *top_level_names})
    columns = {}
    for name, dtype in zip(field_names, record.field_types(), strict=True):
        array = _find_column(available_columns, name, dtype.shape)
        columns[name] = _cast_column(name, array, dtype) if dtype.base.kind in "biuf" else array
    return columns


def _read_columns(data: Any, workspace: Workspace, requested_names: set[str]) -> Columns:
    """Return the flattened columns of `data`. Those that are not requested may be empty placeholders."""
    if isinstance(data, Dataset):
        return {name: workspace.peek(blob) for name, blob in get_named_blobs(data.content(), "").items()}
    if isinstance(data, Reader | str | os.PathLike):
        raise combine_error_types(BuildError, TypeError)(
            f"data must be in memory, got a {type(data).__name__}. Load it, as with pd.read_csv, or stream it: "
            "a pipe's processor can train on each batch with `ops.call(train_net, batch)`"
        )
    names = data.column_names if hasattr(type(data), "column_names") else list(data.keys())
    columns: Columns = {}
    for name in names:
        if name in requested_names:
            columns.update(_flatten_column(name, data[name]))
        else:
            columns[str(name)] = np.zeros(0)  # only its name is used, in error messages
    return columns


def _flatten_column(name: str, column: Any) -> Columns:
    if isinstance(column, np.ndarray) and column.dtype != object:
        return {name: column}
    if getattr(column, "ndim", 1) > 1:  # a DataFrame or a tensor, with a vector in each row
        return {name: np.asarray(column)}
    record = Struct((name, as_record(column))) if isinstance(column, Field) else convert_table({name: column})
    return dict(zip(record.field_names(), record.field_blobs(), strict=True))


def _find_column(columns: Columns, name: str, row_shape: Sequence[int]) -> NDArray[Any]:
    if name in columns:
        return columns[name]
    if f"{name}:values" in columns and np.all(columns[f"{name}:lengths"] == math.prod(row_shape)):
        return columns[f"{name}:values"].reshape(-1, *row_shape)  # lists of equal length are vectors
    advice = suggest_names(name, columns) or f" It has {', '.join(map(repr, columns))}."
    raise combine_error_types(BuildError, KeyError)(f"the data has no column {name!r}.{advice}")


def _cast_column(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `array` with rows of the numeric `dtype`. A cast to an integer or boolean dtype must be exact."""
    is_castable = np.can_cast(array.dtype, dtype.base, "same_kind") or array.dtype.kind in "biu"
    if is_castable and dtype.base.kind != "f":
        is_castable = bool((array.astype(dtype.base) == array).all())
    has_row_size = array.ndim > 0 and math.prod(array.shape[1:]) == math.prod(dtype.shape)
    if not (is_castable and has_row_size):
        actual = _format_row_type(array.dtype, array.shape[1:])
        expected = _format_row_type(dtype.base, dtype.shape)
        raise combine_error_types(BuildError, TypeError)(
            f"column {name!r} holds {actual}, but the model needs {expected}"
        )
    return array.astype(dtype.base, copy=False).reshape(len(array), *dtype.shape)


def _format_row_type(dtype: np.dtype[Any], shape: Sequence[int]) -> str:
    dtype_name = "text" if dtype.kind == "O" else str(dtype)
    return f"{dtype_name}{list(shape)}" if shape else dtype_name
