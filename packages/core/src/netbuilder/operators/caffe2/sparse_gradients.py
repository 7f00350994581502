"""Operators that prepare a sparse gradient for an optimizer, whose sparse updates apply once per index."""

import numpy as np

from netbuilder.primitives import Array, arange, as_size, get_at, require

from ..checks import check_dtypes, check_indices
from ..definition import operator
from .segments import UnsortedSegmentMean, UnsortedSegmentSum


@operator(gradient="none")
def NormalizeRowIndices(table: Array, indices: Array) -> Array:
    """Return `indices` into the rows of `table` as an int64 vector, with negative ones counted from the end."""
    check_dtypes(indices, kinds="iu")
    require(table.ndim > 0, "table must have at least one axis, got a scalar")
    indices = indices.ravel().astype(np.int64)
    indices = np.where(indices < 0, indices + table.shape[0], indices)
    check_indices(indices, table.shape[0], "index")
    return indices


@operator(outputs=2, gradient="none")
def CoalesceRows(table: Array, indices: Array, rows: Array, *, mean: bool = False) -> tuple[Array, Array]:
    """Return the distinct `indices` into `table` in ascending order, and the sum or `mean` of the `rows` of each."""
    indices = NormalizeRowIndices(table, indices)
    rows = rows.reshape(indices.size, *table.shape[1:])
    sorted_indices, order = _sort_with_permutation(indices)
    positions = arange(indices.size)
    is_first = (positions == 0) | (sorted_indices != get_at(sorted_indices, positions - 1))
    distinct_indices = sorted_indices[is_first]
    segment_ids = np.cumsum(is_first) - 1
    reduce_segments = UnsortedSegmentMean if mean else UnsortedSegmentSum
    return distinct_indices, reduce_segments(get_at(rows, order), segment_ids, num_segments=distinct_indices.size)


def _sort_with_permutation(indices: Array) -> tuple[Array, Array]:
    """Return `indices` sorted stably, and the permutation.

    This sorts packed keys, because `np.sort` is vectorized and a stable `np.argsort` is not.
    """
    stride = as_size(np.maximum(indices.size, 1))
    keys = np.sort(indices * stride + arange(indices.size))
    sorted_indices = keys // stride
    return sorted_indices, keys - sorted_indices * stride
