"""Operators that append rows to a tensor in amortized constant time."""

import weakref
from typing import Any

import numpy as np

from netbuilder import forking
from netbuilder.primitives import Array, as_array, require

from ..checks import check_dtypes, require_type
from ..definition import UNBOUNDED, operator
from .mutexes import Mutex

# For each buffer with spare capacity, by its id, the number of rows in use.
_used_row_counts: dict[int, int] = {}
_used_row_counts_lock = forking.create_lock()


def _append_rows(x: Array, rows: Array) -> Array:
    """Return `x` followed by `rows`, as a view of a buffer whose spare capacity the next call can use."""
    x = np.atleast_1d(x)
    rows = np.atleast_1d(rows)
    if not len(x):
        return rows
    if not len(rows):
        return x
    check_dtypes(x, rows)
    require(
        x.shape[1:] == rows.shape[1:],
        lambda: f"cannot append rows of shape {list(rows.shape[1:])} to a tensor of shape {list(x.shape)}",
    )
    row_count = len(x) + len(rows)
    with _used_row_counts_lock:
        buffer = x.base
        if not (_is_used_prefix(x, buffer) and row_count <= len(buffer)):
            buffer = np.empty((row_count + row_count // 2, *x.shape[1:]), x.dtype)
            buffer[: len(x)] = x
            weakref.finalize(buffer, _used_row_counts.pop, id(buffer), None)
        _used_row_counts[id(buffer)] = row_count
    buffer[len(x) : row_count] = rows
    return buffer[:row_count]


def _is_used_prefix(x: Array, buffer: Any) -> bool:
    """Return whether `x` is a view of exactly the used rows of `buffer`."""
    if _used_row_counts.get(id(buffer)) != len(x):
        return False
    return bool(x.dtype == buffer.dtype and x.strides == buffer.strides and x.shape[1:] == buffer.shape[1:])


@operator(traceable=False)
def Append(x: Array, rows: Array) -> Array:
    """Return `x` followed by `rows`. If `x` is empty, the result has the dtype of `rows`."""
    return _append_rows(x, rows)


@operator(takes="values", outputs=(1, UNBOUNDED), traceable=False, atomic=True)
def AtomicAppend(mutex: Any, *tensors: Any, output_count: int) -> tuple[Array, ...]:
    """Apply Append to n tensors atomically, under `mutex`. The inputs are the n tensors and then the rows for each."""
    require_type(mutex, Mutex)
    if len(tensors) != 2 * output_count:
        raise ValueError(f"{output_count} outputs need {2 * output_count} inputs after the mutex, got {len(tensors)}")
    arrays = list(map(as_array, tensors))
    return tuple(map(_append_rows, arrays[:output_count], arrays[output_count:]))
