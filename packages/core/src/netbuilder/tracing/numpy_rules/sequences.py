"""Prefix sums, differences, segments and growing arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from netbuilder.tensor_ir import BOOL, Primitive, primitives
from netbuilder.tensor_ir.primitives import ScatterMode
from netbuilder.values import Array

from ..tracer import Tracer, apply_primitive, register_rule, to_dim, to_tracer
from .broadcasting import broadcast_to_shape, require_equal_shapes
from .casting import cast
from .indexing import index_along_axis, update_at
from .selection import Selection
from .shapes import moveaxis, ravel


def apply_along_axis(primitive: Primitive, x: Array, axis: int | None, *params: Hashable) -> Tracer:
    """Apply a primitive for the last axis along `axis`, or to the flattened array if `axis` is None."""
    x = to_tracer(x)
    if axis is None:
        return apply_primitive(primitive, [ravel(x)], *params)
    return moveaxis(apply_primitive(primitive, [moveaxis(x, axis, -1)], *params), -1, axis)


@register_rule(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    accumulator_dtype = np.zeros(0, a.dtype).cumsum(dtype=dtype).dtype
    return apply_along_axis(primitives.CUMSUM, cast(a, accumulator_dtype), axis if a.ndim else None)


def split_adjacent_pairs(x: Tracer, axis: int) -> tuple[Tracer, Tracer]:
    """Return `x[1:]` and `x[:-1]` along the non-negative `axis`."""
    return index_along_axis(x, axis, slice(1, None)), index_along_axis(x, axis, slice(-1))


@register_rule(np.diff)
def diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    axis = normalize_axis_index(axis, a.ndim)
    subtract = np.not_equal if a.dtype == BOOL else np.subtract
    for _ in range(n):
        a = subtract(*split_adjacent_pairs(a, axis))
    return a


def resize_rows(x: Tracer, row_count: Any) -> Tracer:
    return apply_primitive(primitives.RESIZE, [x], shape=(to_dim(row_count), *x.node.shape[1:]))


def append_rows(x: Tracer, rows: Tracer) -> Tracer:
    require_equal_shapes(x.node.shape[1:], rows.node.shape[1:])
    row_count = x.shape[0] + rows.shape[0]
    selection = Selection.from_offsets(rows.node.shape, [x.shape[0], *[0] * (x.ndim - 1)])
    return selection.scatter(resize_rows(x, row_count), rows, ScatterMode.SET)


def compute_segment_ids(lengths: Array, row_count: Any) -> Array:
    """Return the segment index of each row, which is the number of segments that end at or before it."""
    zeros = broadcast_to_shape(to_tracer(np.int64(0)), (to_dim(row_count + 1),))
    end_counts = update_at(zeros, cumsum(lengths), np.int64(1), ScatterMode.ADD)
    segment_ids = cumsum(end_counts)
    return Selection.from_offsets((to_dim(row_count),), [0]).gather(segment_ids)
