"""The part of an array that the inspector displays: a page of one matrix, and the neighboring channels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .images import RGB_CHANNEL_COUNT

PAGE_ROW_COUNT = 10
PAGE_COLUMN_COUNT = 8
_PAGE_CHANNEL_COUNT = 32


class ArraySlice:
    """A position in a non-empty array of `shape`, which has at least one axis.

    The `page_axes` are those of the rows and the columns, or the only one of a vector. For each of them `indices` has
    the first index of the page, and for any other axis the selected index.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.indices = [0] * len(shape)
        self.page_axes = _choose_page_axes(shape)

    def set_shape(self, shape: tuple[int, ...]) -> None:
        """Keep the position for an array of the same rank, as far as it is in bounds."""
        self.shape = shape
        for axis, index in enumerate(self.indices):
            self.set_index(axis, index)

    def set_index(self, axis: int, index: int) -> None:
        self.indices[axis] = min(max(index, 0), self.shape[axis] - 1)

    def set_page_axis(self, position: int, axis: int) -> None:
        """Display `axis` as the rows (`position` 0) or as the columns (1). If it has the other role, swap them."""
        if axis == self.page_axes[1 - position]:
            self.page_axes.reverse()
        self.page_axes[position] = axis

    def get_page_size(self, axis: int) -> int:
        """Return the number of indices of `axis` that one page has."""
        if axis not in self.page_axes:
            return 1
        if len(self.page_axes) == 1:
            return PAGE_ROW_COUNT * PAGE_COLUMN_COUNT
        return PAGE_ROW_COUNT if axis == self.page_axes[0] else PAGE_COLUMN_COUNT

    def get_page_range(self, axis: int) -> range:
        return range(self.shape[axis])[self.indices[axis] :][: self.get_page_size(axis)]

    def read_page(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return a copy of the displayed elements, with the `page_axes`."""
        ranges = [self.get_page_range(axis) for axis in self.page_axes]
        view = self.select_axes(array, self.page_axes)
        return view[tuple(slice(indices.start, indices.stop) for indices in ranges)].copy()

    @property
    def channel_axis(self) -> int | None:
        """The last axis that is no page axis and has several indices."""
        axes = [axis for axis, size in enumerate(self.shape) if size > 1 and axis not in self.page_axes]
        return axes[-1] if axes else None

    def get_channel_range(self, axis: int) -> range:
        """Return the indices of the page of channels that includes the selected one."""
        start = self.indices[axis] - self.indices[axis] % _PAGE_CHANNEL_COUNT
        return range(self.shape[axis])[start:][:_PAGE_CHANNEL_COUNT]

    def select_axes(self, array: NDArray[Any], axes: list[int]) -> NDArray[Any]:
        """Return a view of `array` that has `axes`, in that order, at the selected index of each other axis."""
        other_indices = [index for axis, index in enumerate(self.indices) if axis not in axes]
        key: Any = (..., *other_indices)
        view: NDArray[Any] = np.moveaxis(array, axes, range(len(axes)))[key]
        return view


def _choose_page_axes(shape: tuple[int, ...]) -> list[int]:
    """Return the last two axes that have several indices, except for the channels of an RGB image."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(axes) < 2:
        unit_axes = [axis for axis, size in enumerate(shape) if size == 1]
        return sorted([*unit_axes, *axes][-2:])
    is_channels_last = len(axes) > 2 and shape[axes[-1]] == RGB_CHANNEL_COUNT < min(shape[axes[-2]], shape[axes[-3]])
    return axes[-3:-1] if is_channels_last else axes[-2:]
