"""The frame of a small SVG chart, which is legible in both light and dark themes, and histograms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from .axes import Axis
from .markup import render_element

GRAY = "#868e96"
BLUE = "#2f7de1"

# The geometry of a chart, in pixels. The left margin depends on the labels.
PLOT_WIDTH = 272
TOP = 22
BOTTOM = 122
_HEIGHT = 140
_MIN_LEFT_MARGIN = 50
_RIGHT_MARGIN = 8
_LABEL_GAP = 5
_DIGIT_WIDTH = 6.5  # an upper bound for common fonts
_TITLE_BASELINE = 12
_X_LABEL_BASELINE = _HEIGHT - 4

_HISTOGRAM_BIN_COUNT = 34


class ChartFrame:
    """The axes and labels around a plot area."""

    def __init__(self, y_axis: Axis, y_ticks: Sequence[tuple[float, str]]) -> None:
        self._y_axis = y_axis
        self._y_ticks = y_ticks
        label_width = _DIGIT_WIDTH * max(len(label) for _, label in y_ticks)
        self.left = max(_MIN_LEFT_MARGIN, round(label_width) + _LABEL_GAP)
        self.right = self.left + PLOT_WIDTH

    def compute_y_coordinates(self, values: Any) -> NDArray[np.float64]:
        return BOTTOM + (TOP - BOTTOM) * self._y_axis.normalize(values)

    def render_svg(
        self, title: str, subtitle: str, x_labels: tuple[str, str, str], shapes: Sequence[Markup], **attributes: Any
    ) -> Markup:
        """Return the chart with `shapes`. `x_labels` are at the left, at the right and in the center."""
        y_coordinates = [round(float(self.compute_y_coordinates(value)), 1) for value, _ in self._y_ticks]
        grid_path = "".join(f"M{self.left} {y}H{self.right}" for y in y_coordinates)
        y_labels = [
            _render_label(label, self.left - _LABEL_GAP, y + 3, "end", class_="y-label")
            for (_, label), y in zip(self._y_ticks, y_coordinates, strict=True)
        ]
        first_label, last_label, center_label = x_labels
        width = self.right + _RIGHT_MARGIN
        return render_element(
            "svg",
            _render_label(title, self.left, _TITLE_BASELINE, "start", font_weight=600, font_size=11, class_="title"),
            _render_label(subtitle, self.right, _TITLE_BASELINE, "end"),
            render_element("path", d=grid_path, stroke=GRAY, stroke_opacity=0.25),
            y_labels,
            _render_label(first_label, self.left, _X_LABEL_BASELINE, "start", class_="x-label"),
            _render_label(last_label, self.right, _X_LABEL_BASELINE, "end", class_="x-label"),
            _render_label(center_label, self.left + PLOT_WIDTH // 2, _X_LABEL_BASELINE, "middle"),
            shapes,
            xmlns="http://www.w3.org/2000/svg",
            width=width,
            height=_HEIGHT,
            viewBox=f"0 0 {width} {_HEIGHT}",
            font_size=10,
            font_family="sans-serif",
            role="img",
            aria_label=f"{title}: {subtitle}",
            class_="chart",
            **attributes,
        )


def _render_label(text: str, x: float, y: float, anchor: str, **attributes: Any) -> Markup:
    return render_element("text", text, x=x, y=y, text_anchor=anchor, fill=GRAY, **attributes)


def render_histogram(title: str, subtitle: str, values: NDArray[Any]) -> Markup:
    x_axis = Axis(values.min(), values.max())
    bin_indices = (x_axis.normalize(values) * _HISTOGRAM_BIN_COUNT).astype(int)
    counts = np.bincount(bin_indices.clip(0, _HISTOGRAM_BIN_COUNT - 1), minlength=_HISTOGRAM_BIN_COUNT)
    max_count = int(counts.max())
    frame = ChartFrame(Axis(0, max_count), [(0, "0"), (max_count, f"{max_count:,}")])

    bin_width = PLOT_WIDTH / _HISTOGRAM_BIN_COUNT
    path = ""
    for index in np.flatnonzero(counts):
        top = frame.compute_y_coordinates(counts[index])
        path += f"M{frame.left + index * bin_width:.1f} {BOTTOM}V{top:.1f}h{bin_width - 1:.1f}V{BOTTOM}z"
    labels = [label for _, label in x_axis.list_ticks()]
    x_labels = (labels[0], labels[-1], "") if len(labels) > 1 else ("", "", labels[0])
    return frame.render_svg(title, subtitle, x_labels, [render_element("path", d=path, fill=BLUE)])
