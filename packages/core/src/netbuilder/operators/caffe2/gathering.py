"""Operators that gather or scatter rows by index."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netbuilder.primitives import Array, add_at, arange, as_array, as_size, check_room, full, get_at, require, set_at

from ..checks import check_dtypes, check_indices, check_rank
from ..definition import operator
from ..gradient_definition import gradient_of
from ..gradient_rule import GradientRule
from ..sparse_gradient import SparseGradient
from .segments import LengthsToSegmentIds, UnsortedSegmentSum, check_lengths


def _build_gather_key(data: Array, indices: Array, axis: int, match_outer: bool) -> tuple[Any, ...]:
    if not match_outer:
        return (*[slice(None)] * axis, indices)
    require(axis > 0, lambda: f"match_outer needs an axis of at least 1, got axis={axis}")
    require(
        indices.shape[:axis] == data.shape[:axis],
        lambda: f"with match_outer, indices {list(indices.shape)} must start with the sizes {list(data.shape[:axis])}",
    )
    key = []
    for outer_axis, size in enumerate(data.shape[:axis]):
        trailing_ones = [1] * (indices.ndim - outer_axis - 1)
        key.append(arange(size).reshape(size, *trailing_ones))
    return (*key, indices)


@operator()
def Gather(
    data: Array,
    indices: Array,
    *,
    axis: int = 0,
    dense_gradient: bool = False,
    wrap_indices: bool = True,
    match_outer: bool = False,
) -> Array:
    """Return the slices of `data` at `indices` along `axis`.

    On axis 0, a negative index counts from the end if `wrap_indices`, and the gradient is sparse unless
    `dense_gradient`. With `match_outer`, the axes of `data` before `axis` are batch axes, which `indices` has too.
    """
    check_dtypes(indices, kinds="iu")
    axis = normalize_axis_index(axis, data.ndim)
    if axis or not wrap_indices:
        check_indices(indices, data.shape[axis], "index")
    return get_at(data, _build_gather_key(data, indices, axis, match_outer))


@gradient_of(Gather, "g0 i0 i1", takes="values")
def GatherGradient(
    dy: Any, data: Any, indices: Any, *, axis: int = 0, dense_gradient: bool = False, match_outer: bool = False
) -> Any:
    """Return the gradient of Gather."""
    dy, data, indices = map(as_array, (dy, data, indices))
    axis = normalize_axis_index(axis, data.ndim)
    if axis or dense_gradient:
        return add_at(full(data.shape, 0, data.dtype), _build_gather_key(data, indices, axis, match_outer), dy)
    return SparseGradient.from_rows(data, indices, dy)


@operator()
def BatchGather(data: Array, indices: Array, *, axis: int = 1, match_outer: bool = False) -> Array:
    """Apply Gather on axis 1, with the same `indices` for each row unless `match_outer`."""
    return Gather(data, indices, axis=axis, match_outer=match_outer)


@gradient_of(BatchGather, "i0 i1 g0")
def BatchGatherGradient(data: Array, indices: Array, dy: Array, *, axis: int = 1, match_outer: bool = False) -> Array:
    """Return the gradient of BatchGather."""
    return GatherGradient(dy, data, indices, axis=axis, dense_gradient=True, match_outer=match_outer)


@operator(gradient="none")
def OneHot(indices: Array, size: Array) -> Array:
    """Return, for each of `indices`, a float32 row of length `size` that is 1 at that index and 0 elsewhere."""
    check_rank(indices, 1, "indices")
    size = as_size(size)
    check_indices(indices, size, "index")
    check_room((indices.size, size), np.float32)
    return (indices[:, None] == arange(size)).astype(np.float32)


@operator()
def SparseToDense(indices: Array, values: Array, like: Array = None, *, output_first_dim: int = 0) -> Array:
    """Add each row of `values` to a tensor of zeros, at the corresponding one of `indices`.

    The row count is `output_first_dim`, or that of `like`, or else the largest index plus 1.
    """
    row_count = output_first_dim or (None if like is None else like.shape[0])
    return UnsortedSegmentSum(values, indices, num_segments=row_count)


SparseToDense.gradient = GradientRule(Gather.name, ("g0", "i0"), (1,))


def _match_ids_to_mask(ids: Array, lengths: Array | None, mask: Sequence[int]) -> tuple[Array, Array, tuple[int, ...]]:
    """Return the indices of the ids to copy, their flat indices in the result, and the result's leading sizes."""
    check_dtypes(ids, kinds="iu")
    check_rank(ids, 1, "ids")
    require(len(set(mask)) == len(mask) > 0, lambda: f"mask must be non-empty and have no duplicates, got {list(mask)}")
    mask_ids = np.array(mask)
    mask_order = np.argsort(mask)
    targets = mask_order[np.searchsorted(mask_ids, ids, sorter=mask_order) % len(mask)]
    # Reversed, so that np.unique selects the last occurrence of each id.
    sources = np.flatnonzero(mask_ids[targets] == ids)[::-1]
    leading_sizes: tuple[int, ...] = (len(mask),)
    if lengths is not None:
        check_lengths(lengths, ids.size)
        targets = targets + len(mask) * LengthsToSegmentIds(lengths).astype(np.int64)
        leading_sizes = (lengths.size, len(mask))
    targets, last_occurrences = np.unique(targets[sources], return_index=True)
    return sources[last_occurrences], targets, leading_sizes


@operator(outputs=(1, 2))
def SparseToDenseMask(
    ids: Array,
    values: Array,
    default: Array,
    lengths: Array = None,
    *,
    mask: Sequence[int],
    return_presence_mask: bool = False,
) -> tuple[Array, ...]:
    """Return, for each id in `mask`, its last value or else `default`. With `lengths`, do so for each segment.

    `return_presence_mask` adds a boolean output that is true for the ids that have a value.
    """
    check_dtypes(values, default)
    sources, targets, leading_sizes = _match_ids_to_mask(ids, lengths, mask)
    rows = full((int(math.prod(leading_sizes)), *default.shape), default, values.dtype)
    rows[targets] = values.reshape(ids.size, *default.shape)[sources]
    result = rows.reshape(*leading_sizes, *default.shape)
    if not return_presence_mask:
        return (result,)
    return result, set_at(np.zeros(len(rows), bool), targets, True).reshape(leading_sizes)


@operator(forward=SparseToDenseMask)
def SparseToDenseMaskGradient(ids: Array, dy: Array, lengths: Array = None, *, mask: Sequence[int]) -> Array:
    """Return the gradient of the input `values` of SparseToDenseMask."""
    sources, targets, leading_sizes = _match_ids_to_mask(ids, lengths, mask)
    rows = dy.reshape(int(math.prod(leading_sizes)), *dy.shape[len(leading_sizes) :])
    return set_at(np.zeros((ids.size, *rows.shape[1:]), dy.dtype), sources, rows[targets])


SparseToDenseMask.gradient = lambda op: GradientRule(
    SparseToDenseMaskGradient.name, ("i0", "g0", "i3")[: len(op.input) - 1], (1,)
)


@operator()
def CopyRowsToTensor(x: Array, indices: Array, row: Array) -> Array:
    """Return the matrix `x` with each of its rows `indices` replaced by `row`."""
    check_dtypes(x, row)
    require(
        x.ndim == 2 and row.shape == x.shape[1:],
        lambda: f"expected x and row of shapes [m, n] and [n], got {list(x.shape)} and {list(row.shape)}",
    )
    check_indices(indices, x.shape[0], "index")
    return set_at(x, indices, row)


@operator(forward=CopyRowsToTensor)
def CopyRowsToTensorGradient(dy: Array) -> Array:
    """Return `dy`, as saved nets expect. A new backward pass derives the exact gradient of CopyRowsToTensor instead."""
    return dy
