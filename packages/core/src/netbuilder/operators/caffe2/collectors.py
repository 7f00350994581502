"""Operators that keep a bounded sample of the rows of all their calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, as_array, make_writable, require
from netbuilder.proto.tensors import decode_dtype

from ..checks import check_dtypes, check_positive, require_type
from ..definition import operator
from ..random import Stream
from ..traits import Trait
from .mutexes import Mutex
from .segments import get_row_count


class Map(dict[int, int]):
    """A mapping from the id of a sampled row to its index in the sample."""

    description = "a map"


@operator(takes="values", traceable=False)
def CreateMap(*, key_dtype: int = 2, value_dtype: int = 2) -> Map:
    """Create an empty map from integers to integers, for ReservoirSampling."""
    for name, dtype in (("key_dtype", decode_dtype(key_dtype)), ("value_dtype", decode_dtype(value_dtype))):
        if dtype.kind != "i":
            raise TypeError(f"{name} must be a signed integer type, got {dtype}")
    return Map()


def _count_sample_rows(sample: Array) -> int:
    return len(sample) if sample.ndim and sample.size else 0


def _grow_sample(sample: Array, rows: Array, row_count: int) -> Array:
    """Return `sample` as a writable array of at least `row_count` rows, with the dtype and row shape of `rows`."""
    if not _count_sample_rows(sample):
        sample = rows[:0]
    check_dtypes(sample, rows)
    require(
        sample.shape[1:] == rows.shape[1:],
        lambda: f"the new rows have shape {list(rows.shape[1:])}, but the collected rows {list(sample.shape[1:])}",
    )
    if len(sample) >= row_count:
        return make_writable(sample)
    return np.concatenate([sample, np.empty((row_count - len(sample), *rows.shape[1:]), rows.dtype)])


@operator(takes="values", outputs=(2, 3), traceable=False, atomic=True, gradient="none", traits=Trait.COLLECTS_ROWS)
def LastNWindowCollector(
    window: Any, cursor: Any, rows: Any, mutex: Any = None, seen_count: Any = 0, *, num_to_collect: int
) -> tuple[Array, Array, Array]:
    """Write `rows` to `window`, a ring buffer of the last `num_to_collect` rows.

    The outputs are the new `window`, the index for the next row, and the total number of rows seen.
    """
    window, cursor, rows, seen_count = map(as_array, (window, cursor, rows, seen_count))
    if mutex is not None:
        require_type(mutex, Mutex)
    check_positive(num_to_collect, "num_to_collect")
    stored_count = _count_sample_rows(window)
    start = cursor.item() if stored_count else 0
    max_start = min(stored_count, num_to_collect - 1)
    require(0 <= start <= max_start, lambda: f"cursor {start} is not in 0 to {max_start}")
    window = _grow_sample(window, rows, min(stored_count + get_row_count(rows), num_to_collect))
    seen_count = seen_count + len(rows)
    if len(rows) > num_to_collect:
        start = 0
        rows = rows[-num_to_collect:]
    window[(start + np.arange(len(rows))) % num_to_collect] = rows
    return window, np.full_like(cursor, (start + len(rows)) % num_to_collect), as_array(seen_count)


class _Reservoir:
    """The index state of reservoir sampling (Algorithm R), which optionally skips rows whose id is in the sample."""

    def __init__(self, capacity: int, seen_count: int, index_by_id: Map, sample_ids: list[int]) -> None:
        self.capacity = capacity
        self.seen_count = seen_count
        self.index_by_id = index_by_id
        self.sample_ids = sample_ids

    def select_rows(self, row_ids: Sequence[int | None], fractions: Sequence[float]) -> dict[int, int]:
        """Return the row to store at each changed index of the sample, given a uniform random number per row."""
        row_by_index = {}
        for row, (row_id, fraction) in enumerate(zip(row_ids, fractions, strict=True)):
            if row_id in self.index_by_id:
                continue
            index = self.seen_count if self.seen_count < self.capacity else int(fraction * (self.seen_count + 1))
            self.seen_count += 1
            if index < self.capacity:
                row_by_index[index] = row
                if row_id is not None:
                    self._store_id(index, row_id)
        return row_by_index

    def _store_id(self, index: int, row_id: int) -> None:
        if index < len(self.sample_ids):
            self.index_by_id.pop(self.sample_ids[index], None)
            self.sample_ids[index] = row_id
        else:
            self.sample_ids.append(row_id)
        self.index_by_id[row_id] = index


@operator(takes="values", outputs=(2, 4), traceable=False, gradient="none", traits=Trait.COLLECTS_ROWS)
def ReservoirSampling(
    sample: Any,
    seen_count: Any,
    rows: Any,
    mutex: Any,
    ids: Any = None,
    index_by_id: Any = None,
    sample_ids: Any = None,
    *,
    num_to_collect: int,
    random: Stream,
) -> tuple[Any, ...]:
    """Update `sample`, a uniform sample of `num_to_collect` of all rows so far, and `seen_count`, their number.

    With `ids` for the rows, the sample has no id twice. `index_by_id` is from CreateMap, and `sample_ids` holds the ids
    of the sample. Their new values are the further outputs.
    """
    sample, seen_count, rows = map(as_array, (sample, seen_count, rows))
    require_type(mutex, Mutex)
    check_positive(num_to_collect, "num_to_collect")
    row_count = get_row_count(rows)
    previous_count = seen_count.item() if sample.size else 0  # emptying the sample resets the state
    reservoir = _Reservoir(num_to_collect, previous_count, Map(), [])
    row_ids = [None] * row_count
    if ids is not None:
        row_ids = as_array(ids).ravel().tolist()
        reservoir.sample_ids = as_array(sample_ids).ravel()[: min(previous_count, num_to_collect)].tolist()
        if previous_count:
            reservoir.index_by_id = Map(require_type(index_by_id, Map))
    row_by_index = reservoir.select_rows(row_ids, random.uniform([row_count], np.float64).tolist())
    sample = _grow_sample(sample, rows, min(reservoir.seen_count, num_to_collect))
    sample[list(row_by_index)] = rows[list(row_by_index.values())]
    new_seen_count = np.full_like(seen_count, reservoir.seen_count)
    return sample, new_seen_count, reservoir.index_by_id, np.array(reservoir.sample_ids, np.int64)
