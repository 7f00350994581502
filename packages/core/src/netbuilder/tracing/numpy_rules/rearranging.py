"""Rules that reverse, rotate, repeat or pad the elements of an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from netbuilder.tensor_ir import INT64, Untraceable, get_active_graph
from netbuilder.tensor_ir.primitives import ScatterMode
from netbuilder.values import Array

from ..tracer import Tracer, register_rule, require, to_dim, to_tracer
from .broadcasting import broadcast_to, broadcast_to_shape, create_iota, create_view
from .casting import cast
from .creation import full, full_like
from .indexing import index_along_axis, make_axis_key, update_at
from .joining import array as to_array
from .selection import Selection
from .sequences import compute_segment_ids
from .shapes import Axes, expand_dims, expand_to_rank, normalize_shape, normalize_size, ravel, reshape

_MAX_REPEATS = 2**31
_COPYING_PAD_MODES = ("edge", "reflect", "symmetric", "wrap")  # these pad with elements of the array


@register_rule(np.flip)
def flip(m: Tracer, axis: int | Sequence[int] | None = None) -> Tracer:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    starts = tuple(to_tracer(size - 1 if index in axes else 0).node for index, size in enumerate(m.shape))
    strides = tuple((index, -1 if index in axes else 1) for index in range(m.ndim))
    return Selection(m.node.shape, starts, strides).gather(m) if m.ndim else m


@register_rule(np.roll)
def roll(a: Tracer, shift: Any, axis: Axes = None) -> Tracer:
    shifts = list(shift) if isinstance(shift, list | tuple) else [shift]
    if axis is None:
        return reshape(roll(ravel(a), shifts, 0), a.shape)
    axes = [axis] if isinstance(axis, int) else list(axis)
    pair_count = max(len(shifts), len(axes))
    shifts *= pair_count // len(shifts)
    axes *= pair_count // len(axes)
    for axis_shift, rolled_axis in zip(shifts, axes, strict=True):
        a = _roll_axis(a, axis_shift, normalize_axis_index(rolled_axis, a.ndim))
    return a


def _roll_axis(x: Tracer, shift: Any, axis: int) -> Tracer:
    size = x.shape[axis]
    split = size - normalize_size(shift) % (max(size, 1) if isinstance(size, int) else np.maximum(size, 1))
    if not get_active_graph().is_for_library:  # a library, and the gradient, are faster with slices
        indices: Array = np.add(create_iota(x.node.shape[axis]), split)
        return _remap_axis(x, axis, np.where(indices < size, indices, indices - size))
    result = full_like(x, 0)
    for source, target in ((slice(split, None), slice(size - split)), (slice(split), slice(size - split, None))):
        result = update_at(result, make_axis_key(axis, target), index_along_axis(x, axis, source), ScatterMode.SET)
    return result


def _remap_axis(x: Tracer, axis: int, indices: Tracer) -> Tracer:
    """Return `np.take(x, indices, axis)` for a vector of `indices` that are known to be in range."""
    shape = (*x.node.shape[:axis], *indices.node.shape, *x.node.shape[axis + 1 :])
    starts = [to_tracer(0).node] * x.ndim
    starts[axis] = create_view(indices, shape, [axis]).node
    strides = tuple((None, 0) if index == axis else (index, 1) for index in range(x.ndim))
    return Selection(shape, tuple(starts), strides).gather(x)


@register_rule(np.tile)
def tile(A: Array, reps: Any) -> Tracer:
    counts = normalize_shape(reps)
    x = expand_to_rank(to_array(A), len(counts))
    counts = [*[1] * (x.ndim - len(counts)), *counts]
    # An axis for the repetitions is inserted before each axis, and then merged with it.
    axis_pairs = list(zip(counts, x.shape, strict=True))
    repeated = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), [size for pair in axis_pairs for size in pair])
    return reshape(repeated, [count * size for count, size in axis_pairs])


@register_rule(np.repeat)
def repeat(a: Array, repeats: Array, axis: int | None = None) -> Array:
    a = ravel(to_tracer(a)) if axis is None else to_tracer(a)
    repeats = cast(to_tracer(repeats), INT64)
    axis = normalize_axis_index(axis or 0, a.ndim)
    require((repeats >= 0) & (repeats < _MAX_REPEATS), f"`repeats` must be in [0, {_MAX_REPEATS})")
    lengths: Array = broadcast_to_shape(repeats, (a.node.shape[axis],))
    result_size = Tracer(lengths.sum().node, is_size=True)
    return index_along_axis(a, axis, compute_segment_ids(lengths, result_size))


@register_rule(np.pad)
def pad(array: Tracer, pad_width: Any, mode: str = "constant", *, constant_values: Array = 0) -> Array:
    array = to_tracer(array)
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    require(np.min(pad_width) >= 0, f"pad_width must be non-negative, got {pad_width}")
    widths_and_sizes = list(zip(widths, array.shape, strict=True))
    if mode == "constant":
        if to_tracer(constant_values).ndim:
            raise Untraceable("np.pad has no primitive if constant_values is not a scalar")
        shape = [before + size + after for (before, after), size in widths_and_sizes]
        result = full(shape, constant_values, array.dtype)
        interior = tuple(slice(before, before + size) for (before, _), size in widths_and_sizes)
        return update_at(result, interior, array, ScatterMode.SET)
    is_static = all(isinstance(size, int) for size in array.shape)
    if mode not in _COPYING_PAD_MODES or (get_active_graph().is_for_library and not is_static):
        raise Untraceable(f"np.pad has no primitive for mode={mode!r} on {array}")
    for axis, (width, size) in enumerate(widths_and_sizes):
        if any(width):
            array = _remap_axis(array, axis, _compute_padded_indices(size, width, mode))
    return array


def _compute_padded_indices(size: Any, width: Sequence[int], mode: str) -> Tracer:
    """Return `np.pad(np.arange(size), width, mode)`."""
    if isinstance(size, int) and (size <= max(width) or get_active_graph().is_for_library):
        return to_tracer(np.pad(np.arange(size), width, mode))  # type: ignore[call-overload]
    require(size > max(width), f"np.pad with mode={mode!r} requires a dynamic axis to be longer than {max(width)}")
    indices: Array = np.subtract(create_iota(to_dim(size + sum(width))), width[0])
    if mode == "edge":
        before, after = 0, size - 1
    elif mode == "wrap":
        before, after = indices + size, indices - size
    else:
        repeated_count = int(mode == "symmetric")  # whether the element at the edge appears twice
        before, after = -repeated_count - indices, (2 * size - 2 + repeated_count) - indices
    return to_tracer(np.where(indices < 0, before, np.where(indices < size, indices, after)))
