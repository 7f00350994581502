"""Operators that pad and resize images, and reorder their channels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, add_at, arange, check_room, full, get_at, padded, require

from ..checks import check_rank
from ..definition import operator
from ..gradient_definition import gradient_of
from ..gradient_rule import GradientRule
from ..layouts import from_channels_first, to_channels_first
from .windows import resolve_axis_values


@operator()
def PadImage(
    x: Array,
    *,
    mode: str = "constant",
    value: float = 0.0,
    pad: int | None = None,
    pad_t: int | None = None,
    pad_l: int | None = None,
    pad_b: int | None = None,
    pad_r: int | None = None,
    pads: Sequence[int] = (),
    order: str = "NCHW",
) -> Array:
    """Pad images with the constant `value`, or in the `mode` "reflect" or "edge". A negative pad crops."""
    if mode not in ("constant", "reflect", "edge"):
        raise ValueError(f"mode must be 'constant', 'reflect' or 'edge', got {mode!r}")
    x = to_channels_first(x, order)
    rank = x.ndim - 2
    sides = resolve_axis_values("pad", 2 * rank, pad, (pad_t, pad_l, pad_b, pad_r), pads) or [0] * (2 * rank)
    for axis, before, after in zip(range(2, x.ndim), sides[:rank], sides[rank:], strict=True):
        x = _pad_axis(x, axis, (before, after), mode, value)
    return from_channels_first(x, order)


def _pad_axis(x: Array, axis: int, pads: tuple[int, int], mode: str, value: float) -> Array:
    """Pad `x` along `axis`, by gathering the source element of each result element."""
    before, after = pads
    size = x.shape[axis]
    padded_size = before + size + after
    require(padded_size >= 0, lambda: f"pads {pads} crop more than the size {size} of axis {axis}")
    check_room([*x.shape[:axis], padded_size, *x.shape[axis + 1 :]], x.dtype)
    indices = arange(padded_size) - before
    if mode == "constant":
        x = padded(x, [*[(0, 0)] * axis, (0, 1)], value)  # the padding gathers this appended element
        indices = np.where((indices < 0) | (indices >= size), size, indices)
    elif mode == "reflect":
        require(max(pads) < size, lambda: f"with mode='reflect', pads {pads} must be less than the size {size}")
        indices = size - 1 - np.abs(size - 1 - np.abs(indices))
    else:
        indices = np.minimum(np.maximum(indices, 0), size - 1)
    return get_at(x, (*[slice(None)] * axis, indices))


def _build_resize_key(x: Array, scales: Array | None, height_scale: float, width_scale: float) -> tuple[Any, ...]:
    """Return the index that gathers the resized images from `x`, which is NCHW."""
    factors = np.array((height_scale, width_scale) if scales is None else scales.tolist(), np.float32)
    check_rank(x, 4, "the input")
    require(
        factors.shape == (2,) and factors.min() > 0, lambda: f"expected two positive scales, got {factors.tolist()}"
    )
    sizes = [int(size) for size in x.shape[2:]]
    new_sizes = [int(size * factor) for size, factor in zip(sizes, factors, strict=True)]
    check_room([*x.shape[:2], *new_sizes], x.dtype)
    rows, columns = map(_compute_nearest_indices, sizes, new_sizes, factors)
    return ..., rows[:, None], columns


def _compute_nearest_indices(size: int, new_size: int, factor: np.float32) -> Array:
    return np.minimum(np.arange(new_size, dtype=np.float32) / factor, size - 1).astype(np.int64)


@operator()
def ResizeNearest(
    x: Array, scales: Array = None, *, height_scale: float = 1.0, width_scale: float = 1.0, order: str = "NCHW"
) -> Array:
    """Resize images by `height_scale` and `width_scale` (or the two `scales`), with nearest-neighbor sampling."""
    x = to_channels_first(x, order)
    return from_channels_first(get_at(x, _build_resize_key(x, scales, height_scale, width_scale)), order)


@operator(forward=ResizeNearest)
def ResizeNearestGradient(
    dy: Array,
    x: Array,
    scales: Array = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: str = "NCHW",
) -> Array:
    """Return the gradient of ResizeNearest."""
    x = to_channels_first(x, order)
    dy = to_channels_first(dy, order)
    dx = add_at(full(x.shape, 0, dy.dtype), _build_resize_key(x, scales, height_scale, width_scale), dy)
    return from_channels_first(dx, order)


ResizeNearest.gradient = GradientRule(ResizeNearestGradient.name, ("g0", "i*"), (0,))


def _shuffle_channels(x: Array, group: int, order: str, is_inverse: bool) -> Array:
    x = to_channels_first(x, order)
    require(group > 0 and x.shape[1] % group == 0, lambda: f"group={group} does not divide the {x.shape[1]} channels")
    group_size = x.shape[1] // group
    channel_grid = (group_size, group) if is_inverse else (group, group_size)
    transposed = x.reshape(x.shape[0], *channel_grid, math.prod(x.shape[2:])).transpose(0, 2, 1, 3)
    return from_channels_first(transposed.reshape(x.shape), order)


@operator()
def ChannelShuffle(x: Array, *, group: int = 1, order: str = "NCHW") -> Array:
    """Interleave the channels of `x`: the first of each `group`, then the second of each, and so on."""
    return _shuffle_channels(x, group, order, is_inverse=False)


@gradient_of(ChannelShuffle, "g0")
def ChannelShuffleGradient(dy: Array, *, group: int = 1, order: str = "NCHW") -> Array:
    """Apply the inverse of ChannelShuffle."""
    return _shuffle_channels(dy, group, order, is_inverse=True)


@operator()
def NHWC2NCHW(x: Array) -> Array:
    """Move the last axis of `x` to index 1."""
    return to_channels_first(x, "NHWC")


@operator()
def NCHW2NHWC(x: Array) -> Array:
    """Move axis 1 of `x` to the end."""
    return from_channels_first(to_channels_first(x, "NCHW"), "NHWC")


NHWC2NCHW.gradient = GradientRule(NCHW2NHWC.name, ("g0",), (0,))
NCHW2NHWC.gradient = GradientRule(NHWC2NCHW.name, ("g0",), (0,))
