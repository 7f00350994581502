"""Reshapes and transposes that several operators share: matrices, rows, and the channel order of images."""

import math

from netbuilder.primitives import Array, require


def reshape_to_matrix(x: Array, axis: int) -> Array:
    """Return `x` as a matrix, with the axes before `axis` merged into rows and the others into columns."""
    if not -x.ndim <= axis <= x.ndim:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {x.ndim}")
    if x.ndim == 2 and axis == 1:
        return x
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def broadcast_to_rows(values: Array, x: Array) -> Array:
    """Return `values`, which has one element per row of `x`, reshaped to broadcast against `x`."""
    require(
        x.ndim > 0 and values.size == x.shape[0],
        lambda: f"expected one value per row of shape {list(x.shape)}, got {values.size} values",
    )
    return values.reshape(x.shape[0], *[1] * (x.ndim - 1))


def is_channels_last(order: str) -> bool:
    require(order.upper() in ("NCHW", "NHWC"), lambda: f"order must be 'NCHW' or 'NHWC', got {order!r}")
    return order.upper() == "NHWC"


def to_channels_first(x: Array, order: str) -> Array:
    """Transpose a batch of images from `order` to NCHW."""
    require(x.ndim >= 2, lambda: f"the input needs a batch axis and a channel axis, got shape {list(x.shape)}")
    return x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)) if is_channels_last(order) else x


def from_channels_first(x: Array, order: str) -> Array:
    """Transpose a batch of images from NCHW to `order`."""
    return x.transpose(0, *range(2, x.ndim), 1) if is_channels_last(order) else x


def check_channel_count(values: Array, channel_count: int) -> None:
    require(
        values.size == channel_count,
        lambda: f"expected one value for each of {channel_count} channels, got {values.size} values",
    )


def broadcast_to_channels(values: Array, x: Array, order: str) -> Array:
    """Return `values`, which has one element per channel of `x`, reshaped to broadcast against `x`."""
    channel_count = to_channels_first(x, order).shape[1]
    check_channel_count(values, channel_count)
    trailing_axis_count = 0 if is_channels_last(order) else x.ndim - 2
    return values.reshape(channel_count, *[1] * trailing_axis_count)
