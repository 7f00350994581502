"""The curve of a watched blob over a whole run, in bounded memory.

Consecutive values fall into buckets whose widths grow geometrically, so the table is never compacted. For each series,
a bucket keeps its first value, the minimum, the maximum, the first NaN or infinity, and the latest other value.
Recording has no branch, which would split the block of a compiled loop: it selects one of those rows and overwrites it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder.extend.values import BlobSlot, to_host
from netbuilder.operators import operator
from netbuilder.primitives import Array, arange, as_array, update_slices

from .operators import allocate_zeros, check_allocation_is_traceable, select_value

_MAX_SERIES_COUNT = 8
_WIDTH_SHIFT = 8  # a bucket that starts at index n has 1 + (n >> 8) values
_BUCKET_COUNT = 10_000  # sufficient for 2**63 values
# The rows of a bucket. The sum of the two extremes' rows is that of a value that was both.
_OTHER_ROW, _MINIMUM_ROW, _MAXIMUM_ROW, _NON_FINITE_ROW = map(np.int64, [0, 1, 2, 4])
_ROWS_PER_BUCKET = 5
_FIELD_COUNT = 3  # of a row: the value, its index plus one (so that an unused row has zero), and its iteration
_INITIAL_CURSOR = {"count": 0, "first_row": -_ROWS_PER_BUCKET, "bucket_end": 0, "last_iteration": -1}
_BUFFER_NAMES = ("table", "minimum", "maximum", "non_finite_row")
_INFINITY = np.float64(np.inf)


class Series(NamedTuple):
    """Points of one element's curve, in the order in which they were recorded."""

    values: NDArray[np.float64]
    indices: NDArray[np.int64]  # among all values that the run has recorded
    iterations: NDArray[np.int64]  # of the innermost loop; outside loops, the latest one, or -1 before the first


class Curve(NamedTuple):
    """One run's values of a blob. It has a series for each of the first 8 elements."""

    series: Sequence[Series] = ()
    is_summary: bool = False  # if true, the first series are the mean, the norm, the minimum and the maximum
    write_stride: int | None = None  # the run's writes per value, if the first value is that of the first write


@operator(takes="unset", outputs=8, atomic=True, gradient="none")
def WatchCurve(value: Any, iteration: Any, *state: Any, eager: bool) -> tuple[Any, ...]:
    """Add the first elements of `value` to their bucket, and return the new `state`: see `CurveRecorder.slots`.

    A value is skipped if it is not numeric, or if it has another number of elements than the first.
    """
    if value is None or (array := as_array(value)).dtype.kind not in "biuf":
        return state
    elements = array.ravel()[:_MAX_SERIES_COUNT].astype(np.float64)
    if elements.size == 1:
        elements = elements[0]  # scalars are faster than arrays, both interpreted and compiled
    count, first_row, bucket_end, last_iteration, *buffers = state
    if buffers[0] is None:
        check_allocation_is_traceable(eager)
        buffers = _create_buffers(elements.shape)
    table, minimum, maximum, non_finite_row = buffers
    if minimum.shape != elements.shape:
        return state

    is_first = count >= bucket_end
    first_row = select_value(is_first, first_row + _ROWS_PER_BUCKET, first_row)
    next_count = count + 1
    bucket_end = select_value(is_first, next_count + (count >> _WIDTH_SHIFT), bucket_end)
    iteration = select_value(iteration < 0, last_iteration, np.int64(0) + iteration)
    minimum = select_value(is_first, _INFINITY, minimum)
    maximum = select_value(is_first, -_INFINITY, maximum)
    non_finite_row = select_value(is_first, _NON_FINITE_ROW, non_finite_row)

    finite_elements = elements + (elements - elements)  # an infinity becomes NaN, with which every comparison is false
    is_finite = finite_elements == finite_elements
    is_minimum = finite_elements < minimum
    is_maximum = finite_elements > maximum
    finite_row = select_value(is_minimum, _MINIMUM_ROW, _OTHER_ROW) + select_value(is_maximum, _MAXIMUM_ROW, _OTHER_ROW)
    row = first_row + select_value(is_finite, finite_row, non_finite_row)
    minimum = select_value(is_minimum, finite_elements, minimum)
    maximum = select_value(is_maximum, finite_elements, maximum)
    non_finite_row = select_value(is_finite, non_finite_row, _OTHER_ROW)

    series = arange(elements.size) if elements.ndim else 0
    updates = [((row, series, 0), elements), ((row, series, 1), next_count), ((row, series, 2), iteration)]
    table = update_slices(table, updates, "set")
    return next_count, first_row, bucket_end, iteration, table, minimum, maximum, non_finite_row


def _create_buffers(shape: tuple[int, ...]) -> list[Array]:
    """Return the values of `_BUFFER_NAMES` for elements of `shape`."""
    table = allocate_zeros((_BUCKET_COUNT * _ROWS_PER_BUCKET, *(shape or (1,)), _FIELD_COUNT), np.float64)
    return [table, *(allocate_zeros(shape, dtype)[()] for dtype in (np.float64, np.float64, np.int64))]


class CurveRecorder:
    """The state of one watch's curve. It must be accessed at a safepoint."""

    def __init__(self) -> None:
        self.slots = {name: BlobSlot() for name in (*_INITIAL_CURSOR, *_BUFFER_NAMES)}
        self.clear()

    @property
    def count(self) -> int:
        return int(self._read_slot("count"))

    @property
    def has_looped(self) -> bool:
        """Whether a value was recorded in a loop."""
        return bool(self._read_slot("last_iteration") >= 0)

    def clear(self) -> None:
        """Remove all points. The buffers keep their types, so that compiled code remains valid."""
        for name, number in _INITIAL_CURSOR.items():
            self.slots[name].value = np.int64(number)
        if self.slots["table"].value is not None:
            for name, array in zip(_BUFFER_NAMES, _create_buffers(self._read_slot("minimum").shape), strict=True):
                self.slots[name].value = array

    def read_series(self) -> list[Series]:
        """Return a copy of the points of each series. They include the first value and the latest."""
        if not self.count:
            return []
        used_rows = self._read_slot("table")[: self._read_slot("first_row") + _ROWS_PER_BUCKET]
        series_list = []
        for rows in used_rows.swapaxes(0, 1):
            rows = rows[rows[:, 1] > 0]
            values, positions, iterations = rows[rows[:, 1].argsort()].T
            series_list.append(Series(values, positions.astype(np.int64) - 1, iterations.astype(np.int64)))
        return series_list

    def _read_slot(self, name: str) -> Any:
        return to_host(self.slots[name].value)
