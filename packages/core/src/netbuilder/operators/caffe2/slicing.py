"""Operators that slice, tile, split and concatenate tensors."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netbuilder.primitives import Array, as_size, check_room, get_at, require

from ..checks import check_dtypes, check_positive
from ..definition import UNBOUNDED, operator
from ..gradient_definition import derive_gradient
from ..gradient_rule import GradientRule
from ..layouts import is_channels_last
from .shapes import Squeeze, build_size_vector, resolve_sizes


@operator()
def Slice(
    x: Array,
    start_indices: Array = None,
    end_indices: Array = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
) -> Array:
    """Return `x` from `starts` up to `ends` on each axis. The bounds may be inputs instead. -1 is the axis's end."""
    start_list = resolve_sizes(start_indices, starts, "starts")
    end_list = resolve_sizes(end_indices, ends, "ends")
    require(
        len(start_list) == len(end_list) <= x.ndim,
        lambda: f"got {len(start_list)} starts and {len(end_list)} ends for an input of rank {x.ndim}",
    )
    key = map(_build_slice, x.shape, start_list, end_list)
    return get_at(x, (*key, ...))


def _build_slice(size: Any, start: Any, end: Any) -> slice:
    lower, upper = (np.minimum(np.where(bound < 0, size + 1 + bound, bound), size) for bound in (start, end))
    require(
        (size == 0) | ((lower >= 0) & (lower <= upper)),
        lambda: f"start {start} and end {end} are not a valid range on an axis of size {size}",
    )
    return slice(lower, upper)


SliceGradient = derive_gradient(Slice, "i* g0")


def _resolve_tiling(x: Array, tiles_input: Array, axis_input: Array, tiles: int, axis: int) -> tuple[Any, int]:
    """Return the tile count and the normalized axis. The inputs override the arguments."""
    tile_count = tiles if tiles_input is None else as_size(tiles_input)
    check_positive(tile_count, "tiles")
    return tile_count, normalize_axis_index(axis if axis_input is None else int(as_size(axis_input)), x.ndim)


@operator()
def Tile(x: Array, tiles_input: Array = None, axis_input: Array = None, *, tiles: int = 1, axis: int = 0) -> Array:
    """Return `x` repeated `tiles` times along `axis`. The optional inputs override these arguments."""
    tiles, axis = _resolve_tiling(x, tiles_input, axis_input, tiles, axis)
    leading, size, trailing = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    tiled_shape = (*leading, tiles, size, *trailing)
    check_room(tiled_shape, x.dtype)
    return np.broadcast_to(np.expand_dims(x, axis), tiled_shape).reshape(*leading, tiles * size, *trailing)


@operator(forward=Tile)
def TileGradient(
    dy: Array, tiles_input: Array = None, axis_input: Array = None, *, tiles: int = 1, axis: int = 0
) -> Array:
    """Return the gradient of Tile."""
    tiles, axis = _resolve_tiling(dy, tiles_input, axis_input, tiles, axis)
    tiled = dy.reshape(*dy.shape[:axis], tiles, dy.shape[axis] // tiles, *dy.shape[axis + 1 :])
    return tiled.sum(axis, dtype=dy.dtype)


Tile.gradient = lambda op: GradientRule(TileGradient.name, ("g0", "i1", "i2")[: len(op.input)], (0,))


def _get_channel_axis(order: str) -> int:
    return 3 if is_channels_last(order) else 1


@operator(outputs=(1, UNBOUNDED))
def Split(
    x: Array,
    sizes: Array = None,
    *,
    split: Sequence[int] | None = None,
    axis: int | None = None,
    add_axis: bool = False,
    order: str = "NCHW",
    output_count: int,
) -> tuple[Array, ...]:
    """Split `x` along `axis` (default: the channel axis of `order`), evenly or by the sizes `split` (or `sizes`).

    With `add_axis`, each part has size 1 on that axis, and the axis is removed.
    """
    axis = normalize_axis_index(_get_channel_axis(order) if axis is None else axis, x.ndim)
    if sizes is None and not split:
        lengths: Sequence[Any] = [x.shape[axis] // output_count] * output_count
    else:
        lengths = resolve_sizes(sizes, split or None, "split")
    offsets = list(itertools.accumulate(lengths, initial=0))
    require(
        len(lengths) == output_count and offsets[-1] == x.shape[axis] and all(length >= 0 for length in lengths),
        lambda: f"an axis of size {x.shape[axis]} cannot be split into {output_count} parts of sizes {list(lengths)}",
    )
    leading_slices = [slice(None)] * axis
    parts = (get_at(x, (*leading_slices, slice(start, end))) for start, end in itertools.pairwise(offsets))
    return tuple(Squeeze(part, dims=[axis]) if add_axis else part for part in parts)


@operator(outputs=2)
def Concat(
    first: Array, *others: Array, axis: int | None = None, add_axis: bool = False, order: str = "NCHW"
) -> tuple[Array, Array]:
    """Concatenate the inputs along `axis` (default: the channel axis of `order`), which is new with `add_axis`.

    The second output is their sizes on that axis, as int32.
    """
    check_dtypes(first, *others)
    if axis is None:
        axis = _get_channel_axis(order)
    parts = [np.expand_dims(x, axis) if add_axis else x for x in (first, *others)]
    return np.concatenate(parts, axis), build_size_vector([part.shape[axis] for part in parts], np.int32)


Concat.gradient = lambda op: GradientRule(
    Split.name, ("g0", "o1"), tuple(range(len(op.input))), requires_all_outputs=True
)
