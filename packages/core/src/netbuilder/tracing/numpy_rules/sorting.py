"""Sorting, and the rules that depend on sorted arrays."""

import numpy as np

from netbuilder.tensor_ir import primitives
from netbuilder.values import Array

from ..tracer import Tracer, register_rule, require, to_tracer
from .broadcasting import broadcast_to_shape
from .casting import cast_to_float
from .elementwise import where
from .indexing import take
from .sequences import apply_along_axis

_DYNAMIC_SIZE_BITS = 32  # the number of steps of a binary search in an array of dynamic size


def _is_stable(kind: str | None, stable: bool | None) -> bool:
    return bool(stable) or kind in ("stable", "mergesort")


@register_rule(np.sort)
def sort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return apply_along_axis(primitives.SORT, a, axis, _is_stable(kind, stable))


@register_rule(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Array:
    return apply_along_axis(primitives.ARGSORT, a, axis if a.ndim else None, _is_stable(kind, stable))


@register_rule(np.median)
def median(a: Tracer, axis: int | None = None) -> Array:
    sorted_values = sort(cast_to_float(a), axis)
    axis = axis or 0
    size = sorted_values.shape[axis]
    low, high, last = (take(sorted_values, index, axis) for index in ((size - 1) // 2, size // 2, -1))
    # As in NumPy's mean of one or two elements, a single element cannot overflow, and the sum starts at +0.0.
    middle = where(size % 2 == 1, np.add(low, 0.0), (np.add(low, 0.0) + high) / 2)
    return Tracer(where(np.isnan(last), last, middle).node)


@register_rule(np.searchsorted)
def searchsorted(a: Tracer, v: Array, side: str = "left") -> Array:
    """Lower to an unrolled binary search, in which NaN sorts last."""
    a, v = to_tracer(a), to_tracer(v)
    require(side in ("left", "right"), f"side must be 'left' or 'right', got {side!r}")
    require(a.ndim == 1 and a.size > 0, lambda: f"searchsorted requires a non-empty vector, got shape {a.shape}")
    step_count = a.size.bit_length() if isinstance(a.size, int) else _DYNAMIC_SIZE_BITS
    indices: Array = broadcast_to_shape(to_tracer(np.int64(0)), v.node.shape)
    for bit in reversed(range(step_count)):
        probe = indices + (1 << bit)
        item: Array = take(a, np.minimum(probe, a.size) - 1)
        precedes = (item < v) | ((v != v) & (item == item)) if side == "left" else (item <= v) | (v != v)
        indices = np.where((probe <= a.size) & precedes, probe, indices)
    return Tracer(indices.node)
