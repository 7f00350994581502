"""The controls, the elements and the images of a slice of an array."""

from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from netbuilder.printer import escape_unprintable

from ..array_slice import PAGE_COLUMN_COUNT, ArraySlice
from ..images import RGB_CHANNEL_COUNT, colorize_image, colorize_matrices, downsample_image, encode_png
from ..markup import join_markup, render_button, render_element, render_image

_MAX_IMAGE_SIZE = 160
_MAX_TILE_SIZE = 56
_MAX_CELL_LENGTH = 24
_MAX_TOOLTIP_LENGTH = 1000


def render_slice_controls(array_slice: ArraySlice) -> Markup:
    """Return a pager for each axis that exceeds a page, and for a rank above 2 the choice of the page's axes."""
    controls = []
    if len(array_slice.shape) > 2:
        controls += [_render_axis_selector(array_slice, position) for position in range(2)]
    for axis, size in enumerate(array_slice.shape):
        if size > array_slice.get_page_size(axis) or array_slice.indices[axis]:
            controls.append(_render_pager(array_slice, axis))
    return join_markup(controls)


def _render_axis_selector(array_slice: ArraySlice, position: int) -> Markup:
    label, action = (("Rows", "set_row_axis"), ("Columns", "set_column_axis"))[position]
    options = [
        render_element(
            "option", f"axis {axis} ({size:,})", value=axis, selected=axis == array_slice.page_axes[position]
        )
        for axis, size in enumerate(array_slice.shape)
    ]
    return render_element("label", label, render_element("select", options, data_action=action, aria_label=label))


def _render_pager(array_slice: ArraySlice, axis: int) -> Markup:
    """Return the controls for the index of `axis`. They send `axis:index`: see static/slices.js."""
    index = array_slice.indices[axis]
    size = array_slice.shape[axis]
    page_size = array_slice.get_page_size(axis)

    def render_step(symbol: str, name: str, new_index: int, is_possible: bool) -> Markup:
        label = f"{name} on axis {axis}"
        value = f"{axis}:{new_index}"
        return render_button(
            symbol, "set_slice_index", value, aria_label=label, data_key=label, disabled=not is_possible
        )

    label = f"Index of axis {axis}"
    index_input = render_element(
        "input", type="number", min=0, max=size - 1, value=index, data_axis=axis, aria_label=label, data_key=label
    )
    return render_element(
        "span",
        f"Axis {axis}",
        render_step("\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}", "Previous", index - page_size, index > 0),
        index_input,
        render_step(
            "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}", "Next", index + page_size, index + page_size < size
        ),
        f"of {size:,}",
    )


def format_page_key(array_slice: ArraySlice) -> str:
    """Return the NumPy subscript of the displayed elements."""
    items = list(map(str, array_slice.indices))
    for axis in array_slice.page_axes:
        indices = array_slice.get_page_range(axis)
        items[axis] = ":" if len(indices) == array_slice.shape[axis] else f"{indices.start}:{indices.stop}"
    return f"[{', '.join(items)}]"


def render_page(array_slice: ArraySlice, page: NDArray[Any]) -> Markup:
    """Return the table of `page`, with the indices of its rows and columns. A vector is wrapped into rows."""
    row_labels, *other_ranges = map(array_slice.get_page_range, array_slice.page_axes)
    if other_ranges:
        column_labels = list(map(str, other_ranges[0]))
        rows = list(page)
    else:
        row_labels = row_labels[::PAGE_COLUMN_COUNT]
        rows = [page[start : start + PAGE_COLUMN_COUNT] for start in range(0, len(page), PAGE_COLUMN_COUNT)]
        column_labels = [f"+{offset}" for offset in range(len(rows[0]))]
    header = render_element("tr", [render_element("th", label) for label in ["", *column_labels]])
    body = [
        render_element("tr", render_element("th", label), map(_render_cell, row))
        for label, row in zip(row_labels, rows, strict=True)
    ]
    return render_element("div", render_element("table", header, body), class_="elements")


def _render_cell(element: Any) -> Markup:
    full_text = escape_unprintable(str(element)[:_MAX_TOOLTIP_LENGTH])
    if isinstance(element, float | np.floating):
        return render_element(
            "td", f"{element:.4g}", title=full_text, class_=None if np.isfinite(element) else "warning"
        )
    text = full_text if len(full_text) <= _MAX_CELL_LENGTH else full_text[: _MAX_CELL_LENGTH - 1] + "…"
    return render_element("td", text, title=full_text)


def read_images(array_slice: ArraySlice, array: NDArray[Any]) -> NDArray[np.float64] | None:
    """Return a downsampled copy of the displayed channels of `array`, with channels last, or None if it is no image."""
    page_sizes = [array.shape[axis] for axis in array_slice.page_axes]
    if array.dtype.kind not in "biuf" or len(page_sizes) < 2 or min(page_sizes) < 2:
        return None
    axis = array_slice.channel_axis
    if axis is None:
        return downsample_image(array_slice.select_axes(array, array_slice.page_axes)[..., None], _MAX_IMAGE_SIZE)
    channels = array_slice.get_channel_range(axis)
    view = array_slice.select_axes(array, [*array_slice.page_axes, axis])[..., channels.start : channels.stop]
    return downsample_image(view, _MAX_IMAGE_SIZE if len(channels) <= RGB_CHANNEL_COUNT else _MAX_TILE_SIZE)


def render_images(array_slice: ArraySlice, images: NDArray[np.float64]) -> Markup:
    """Return the matrix as an image, or else a grid of the channels, in which a click selects one."""
    tiles = [encode_png(pixels) for pixels in colorize_matrices(np.moveaxis(images, -1, 0))]
    axis = array_slice.channel_axis
    if axis is None:
        return render_image(tiles[0], "png", "The matrix", class_="thumbnail")

    buttons = [
        render_element(
            "button",
            render_image(tile, "png", ""),
            index,
            type="button",
            data_action="set_slice_index",
            data_value=f"{axis}:{index}",
            aria_pressed="true" if index == array_slice.indices[axis] else "false",
            title=f"Index {index} of axis {axis}",
        )
        for index, tile in zip(array_slice.get_channel_range(axis), tiles, strict=True)
    ]
    color_image = None
    if array_slice.shape[axis] == RGB_CHANNEL_COUNT:
        color_image = render_image(encode_png(colorize_image(images)), "png", "The channels as RGB", class_="thumbnail")
    return join_markup(color_image, render_element("div", buttons, class_="channels"))
