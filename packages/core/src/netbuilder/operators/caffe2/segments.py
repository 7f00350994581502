"""Operators on segments of rows, which are defined by a length per segment or by a segment id per row."""

from typing import Any

import numpy as np

from netbuilder.primitives import (
    Array,
    add_at,
    arange,
    as_size,
    check_room,
    compute_segment_ids,
    full,
    get_at,
    require,
    segment_sum,
    update_rows,
)

from ..checks import check_dtypes, check_indices, check_rank
from ..definition import operator
from ..gradient_definition import gradient_of
from ..gradient_rule import GradientRule
from ..layouts import broadcast_to_rows
from ..traits import Trait


def check_lengths(lengths: Array, row_count: Any = None) -> None:
    """Raise unless `lengths` is a vector of non-negative integers, whose sum is `row_count` if that is given."""
    check_dtypes(lengths, kinds="iu")
    check_rank(lengths, 1, "lengths")
    require(lengths >= 0, lambda: f"lengths must not be negative, got {lengths.min()}")
    if row_count is not None:
        require(lengths.sum() == row_count, lambda: f"the lengths add up to {lengths.sum()}, not to {row_count}")


def get_row_count(x: Array) -> Any:
    require(x.ndim > 0, "expected an input with rows, got a scalar")
    return x.shape[0]


def gather_rows(table: Array, indices: Array) -> Array:
    """Return `table[indices]`, for a float `table` and a vector of non-negative `indices`."""
    check_dtypes(table, kinds="f")
    check_rank(indices, 1, "indices")
    check_indices(indices, get_row_count(table), "index")
    return get_at(table, indices)


def divide_by_counts(sums: Array, counts: Array) -> Array:
    """Divide each row of `sums` by its count, or by 1 if that is 0."""
    return sums / broadcast_to_rows(np.maximum(counts, 1).astype(sums.dtype), sums)


def broadcast_segments(values: Array, lengths: Array, row_count: Any) -> Array:
    """Return, for each of `row_count` rows, the row of `values` that belongs to its segment."""
    check_lengths(lengths, row_count)
    _check_one_length_per_row(values, lengths)
    return _repeat_rows(values, lengths, row_count)


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `range(start, start + length)` for each of `starts` and `lengths`."""
    shifts = LengthsTile(starts - _compute_offsets(lengths), lengths)
    return shifts + arange(shifts.shape[0])


def _compute_offsets(lengths: Array) -> Array:
    return np.cumsum(lengths) - lengths


def _check_one_length_per_row(x: Array, lengths: Array) -> None:
    require(lengths.size == get_row_count(x), lambda: f"there are {x.shape[0]} rows, but {lengths.size} lengths")


def _repeat_rows(x: Array, lengths: Array, row_count: Any) -> Array:
    check_room((row_count, *x.shape[1:]), x.dtype)
    return np.take(x, compute_segment_ids(lengths, row_count), 0)


@operator()
def LengthsTile(x: Array, lengths: Array) -> Array:
    """Repeat each row of `x` by the corresponding one of `lengths`."""
    check_lengths(lengths)
    _check_one_length_per_row(x, lengths)
    return _repeat_rows(x, lengths, as_size(lengths.sum()))


@operator()
def LengthsSum(x: Array, lengths: Array) -> Array:
    """Return the sum of each segment of rows."""
    check_dtypes(x, kinds="iuf")
    check_lengths(lengths, get_row_count(x))
    return segment_sum(x, lengths)


LengthsTile.gradient = GradientRule(LengthsSum.name, ("g0", "i1"), (0,))


@gradient_of(LengthsSum, "g0 i1 i0")
def LengthsIndicesInGradientSumGradient(dy: Array, lengths: Array, x: Array) -> Array:
    """Return the gradient of LengthsSum."""
    return broadcast_segments(dy, lengths, get_row_count(x))


@operator(gradient="none")
def LengthsToSegmentIds(lengths: Array) -> Array:
    """Return the int32 segment id of each row."""
    return LengthsTile(arange(lengths.size).astype(np.int32), lengths)


@operator(gradient="none", traits=Trait.FILL)
def LengthsRangeFill(lengths: Array) -> Array:
    """Return the int32 index of each row within its segment."""
    offsets = LengthsTile(_compute_offsets(lengths), lengths)
    return (arange(offsets.shape[0]) - offsets).astype(np.int32)


@operator(gradient="none")
def LengthsToRanges(lengths: Array) -> Array:
    """Return the offset and the length of each segment, as int32."""
    check_lengths(lengths)
    return np.stack([_compute_offsets(lengths), lengths], 1).astype(np.int32)


@operator(gradient="none")
def LengthsToWeights(lengths: Array, *, power: float = 0.5) -> Array:
    """Return, for each row, the length of its segment to the power `-power`, as float32."""
    return LengthsTile(lengths.astype(np.float32) ** -power, lengths)


@operator(gradient="none")
def LengthsGather(x: Array, lengths: Array, indices: Array) -> Array:
    """Return the rows of the segments at `indices`."""
    check_lengths(lengths, get_row_count(x))
    check_indices(indices, lengths.size, "index")
    selected_offsets = get_at(_compute_offsets(lengths), indices.ravel())
    selected_lengths = get_at(lengths, indices.ravel())
    return get_at(x, concatenate_ranges(selected_offsets, selected_lengths))


@operator()
def LengthsMax(x: Array, lengths: Array) -> Array:
    """Return the maximum of each segment of rows, or 0 for an empty segment."""
    check_dtypes(x, kinds="f")
    check_lengths(lengths, get_row_count(x))
    initial = full((lengths.size, *x.shape[1:]), -np.inf, x.dtype)
    segment_ids = compute_segment_ids(lengths, x.shape[0])
    (maxima,) = update_rows(lambda maximum, row: [np.maximum(maximum, row)], [initial], segment_ids, x)
    return np.where(broadcast_to_rows(lengths > 0, maxima), maxima, 0)


@gradient_of(LengthsMax, "o0 g0 i1 i0")
def LengthsMaxWithMainInputAndForwardOutputGradient(y: Array, dy: Array, lengths: Array, x: Array) -> Array:
    """Return the gradient of LengthsMax. Each tied element gets the full gradient."""
    row_count = get_row_count(x)
    is_maximum = x == broadcast_segments(y, lengths, row_count)
    return np.where(is_maximum, broadcast_segments(dy, lengths, row_count), 0)


@operator()
def UnsortedSegmentSum(x: Array, segment_ids: Array, *, num_segments: int | None = None) -> Array:
    """Return the sum of the rows that have each segment id. The default `num_segments` is the largest id plus 1."""
    check_dtypes(x, kinds="iuf")
    require(
        segment_ids.shape == (get_row_count(x),),
        lambda: f"there are {x.shape[0]} rows, but segment_ids has shape {list(segment_ids.shape)}",
    )
    if num_segments is None:
        num_segments = as_size(segment_ids.max()) + 1 if segment_ids.size else 0
    check_indices(segment_ids, num_segments, "segment")
    return add_at(full((num_segments, *x.shape[1:]), 0, x.dtype), segment_ids, x)


def _count_segment_rows(segment_ids: Array, segment_count: int) -> Array:
    return UnsortedSegmentSum(full(segment_ids.shape, 1, np.int64), segment_ids, num_segments=segment_count)


@operator()
def UnsortedSegmentMean(x: Array, segment_ids: Array, *, num_segments: int | None = None) -> Array:
    """Return the mean of each segment, as UnsortedSegmentSum does the sum. The mean of an empty segment is 0."""
    check_dtypes(x, kinds="f")
    sums = UnsortedSegmentSum(x, segment_ids, num_segments=num_segments)
    return divide_by_counts(sums, _count_segment_rows(segment_ids, sums.shape[0]))


@gradient_of(UnsortedSegmentSum, "g0 i1")
def UnsortedSegmentSumGradient(dy: Array, segment_ids: Array) -> Array:
    """Return the gradient of UnsortedSegmentSum."""
    return gather_rows(dy, segment_ids)


@gradient_of(UnsortedSegmentMean, "g0 i1")
def UnsortedSegmentMeanGradient(dy: Array, segment_ids: Array) -> Array:
    """Return the gradient of UnsortedSegmentMean."""
    counts = _count_segment_rows(segment_ids, get_row_count(dy))
    return gather_rows(divide_by_counts(dy, counts), segment_ids)
