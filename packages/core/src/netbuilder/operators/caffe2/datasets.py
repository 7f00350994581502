"""Datasets, with one blob per column. A column `x:lengths` counts each row's entries in the columns under `x:`."""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, get_at

from ..checks import check_indices, check_positive, require_type
from ..definition import UNBOUNDED, operator
from ..random import Stream
from .dataset_layout import count_rows, get_layout
from .segments import concatenate_ranges


class Cursor:
    """A read position in a dataset, which threads can share."""

    description = "a cursor"

    def __init__(self, fields: tuple[str, ...]) -> None:
        self.layout = get_layout(fields)
        self.lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        self.position = [0] * self.layout.level_count


@operator(takes="values", traceable=False)
def CreateTreeCursor(*, fields: Sequence[str] = ()) -> Cursor:
    """Create a read position, which threads can share, in a dataset with the columns `fields`."""
    return Cursor(tuple(fields))


@operator(takes="values", outputs=0, traceable=False)
def ResetCursor(cursor: Any) -> tuple[()]:
    """Move `cursor` to the first row."""
    with require_type(cursor, Cursor).lock:
        cursor.reset()
    return ()


def _compute_batch_size(remaining_count: int, batch_size: int, enforce_batch_size: bool) -> int:
    """Return the row count of the next batch, given the number of remaining rows."""
    check_positive(batch_size, "batch_size")
    if remaining_count >= batch_size:
        return batch_size
    return 0 if enforce_batch_size else max(remaining_count, 0)


@operator(takes="values", outputs=(1, UNBOUNDED), traceable=False)
def ReadNextBatch(
    cursor: Any, *columns: Any, batch_size: int = 1, enforce_batch_size: bool = False
) -> tuple[Array, ...]:
    """Return the next `batch_size` rows, or empty tensors at the end. `enforce_batch_size` drops a partial batch."""
    layout = require_type(cursor, Cursor).layout
    arrays = layout.normalize_columns(columns)
    with cursor.lock:
        start = cursor.position
        row_count = _compute_batch_size(count_rows(arrays) - start[0], batch_size, enforce_batch_size)
        end = layout.advance_position(arrays, start, row_count)
        cursor.position = end
    return layout.slice_columns(arrays, start, end)


@operator(takes="values", traceable=False)
def ComputeOffset(cursor: Any, *columns: Any) -> Array:
    """Return int64 [rows + 1, levels]: the index of each row, followed by its offset under each lengths column."""
    layout = require_type(cursor, Cursor).layout
    return layout.compute_offsets(layout.normalize_columns(columns))


@operator(takes="values", traceable=False)
def SortAndShuffle(
    cursor: Any, *columns: Any, sort_by_field_idx: int = -1, batch_size: int = 1, shuffle_size: int = 1, random: Stream
) -> Array:
    """Return a permutation of the rows.

    It sorts them by a column, shuffles them within chunks of `shuffle_size` batches, and then shuffles the batches.
    """
    layout = require_type(cursor, Cursor).layout
    arrays = layout.normalize_columns(columns)
    generator = np.random.default_rng(int(random.bits(())))
    check_positive(batch_size, "batch_size")
    check_positive(shuffle_size, "shuffle_size")
    row_count = count_rows(arrays)
    order = np.arange(row_count)
    if sort_by_field_idx >= 0:
        if layout.levels[sort_by_field_idx] != 0:
            name = layout.fields[sort_by_field_idx]
            raise ValueError(f"sort_by_field_idx={sort_by_field_idx} selects {name!r}, which is a nested column")
        order = np.argsort(arrays[sort_by_field_idx], kind="stable")
    chunk_ids = np.arange(row_count) // (batch_size * shuffle_size)
    order = order[np.lexsort([generator.random(row_count), chunk_ids])]
    full_batches_end = row_count - row_count % batch_size
    shuffled_batches = generator.permutation(order[:full_batches_end].reshape(-1, batch_size))
    return np.concatenate([shuffled_batches.ravel(), order[full_batches_end:]])


@operator(takes="values", outputs=(1, UNBOUNDED), traceable=False)
def ReadRandomBatch(
    cursor: Any,
    order: Any,
    offsets: Any,
    *columns: Any,
    batch_size: int = 1,
    enforce_batch_size: bool = False,
    loop_over: bool = False,
) -> tuple[Array, ...]:
    """Return the next `batch_size` rows in `order`, given the `offsets` of ComputeOffset. `loop_over` wraps around."""
    layout = require_type(cursor, Cursor).layout
    with cursor.lock:
        start = cursor.position[0]
        if loop_over and not _compute_batch_size(len(order) - start, batch_size, enforce_batch_size):
            start = 0
        end = start + _compute_batch_size(len(order) - start, batch_size, enforce_batch_size)
        cursor.position[0] = end
    return tuple(ReadRows(order[start:end], offsets, *layout.normalize_columns(columns), fields=layout.fields))


@operator(outputs=(1, UNBOUNDED), gradient="none")
def ReadRows(rows: Array, offsets: Array, *columns: Array, fields: Sequence[str]) -> tuple[Array, ...]:
    """Return the `rows` of a dataset, given the `offsets` of ComputeOffset. It has no cursor, so it can be compiled."""
    layout = get_layout(tuple(fields))
    check_indices(rows, offsets.shape[0] - 1, "row")
    indices_by_level = [rows]
    for level in range(1, layout.level_count):
        starts = get_at(offsets, (rows, level))
        ends = get_at(offsets, (rows + 1, level))
        indices_by_level.append(concatenate_ranges(starts, ends - starts))
    return tuple(get_at(values, indices_by_level[level]) for values, level in zip(columns, layout.levels, strict=True))


@operator(outputs=0, traceable=False)
def CheckDatasetConsistency(*columns: Array, fields: Sequence[str] = ()) -> tuple[()]:
    """Raise an error unless the size of each column equals the row count, or the sum of its lengths column."""
    layout = get_layout(tuple(fields))
    arrays = layout.normalize_columns(columns)
    for name, actual, expected in zip(fields, arrays, layout.take_first_rows(arrays, count_rows(arrays)), strict=True):
        if len(actual) != len(expected):
            raise ValueError(f"column {name!r} has {len(actual)} entries, expected {len(expected)}")
    return ()


@operator(outputs=(1, UNBOUNDED), traceable=False)
def TrimDataset(*columns: Array, fields: Sequence[str] = (), multiple_of: int = 1) -> tuple[Array, ...]:
    """Drop the last rows of the columns, so that the row count is a multiple of `multiple_of`."""
    check_positive(multiple_of, "multiple_of")
    layout = get_layout(tuple(fields))
    arrays = layout.normalize_columns(columns)
    return layout.take_first_rows(arrays, count_rows(arrays) // multiple_of * multiple_of)


@operator(traceable=False)
def PackRecords(*columns: Array, fields: Sequence[str] = ()) -> Array:
    """Return a vector with one opaque element per row."""
    layout = get_layout(tuple(fields))
    arrays = layout.normalize_columns(columns)
    offsets = layout.compute_offsets(arrays)
    rows = (layout.slice_columns(arrays, start, end) for start, end in itertools.pairwise(offsets))
    return np.fromiter(rows, object, len(offsets) - 1)


def is_packed(value: Any) -> bool:
    """Return whether `value` is a non-empty result of PackRecords."""
    return isinstance(value, np.ndarray) and value.dtype == object and isinstance(next(value.flat, None), tuple)


@operator(outputs=(1, UNBOUNDED), traceable=False)
def UnPackRecords(rows: Array, *like: Array, fields: Sequence[str] = ()) -> tuple[Array, ...]:
    """Return the columns of the packed `rows`. If there are no rows, `like` supplies the dtypes and row shapes."""
    if not rows.size:
        return tuple(x[:0] for x in like) or tuple(np.zeros(0, np.float32) for _ in fields)
    if not is_packed(rows):
        raise TypeError(f"rows must come from PackRecords, got elements of type {type(rows.flat[0]).__name__}")
    columns = [np.concatenate(entries) for entries in zip(*rows.flat, strict=True)]
    return tuple(get_layout(tuple(fields)).normalize_columns(columns))
