"""The chart of a watched blob's curve."""

import json
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from netbuilder.printer import escape_unprintable
from netbuilder.subscribe import Curve, Series

from .axes import Axis
from .charts import BLUE, BOTTOM, GRAY, PLOT_WIDTH, TOP, ChartFrame
from .markup import render_element

_RED = "#d64545"
_AMBER = "#e8a13a"
_SERIES_COLORS = (BLUE, "#e8833a", "#2e9e5b", _RED, "#8e5fd0", "#22a5b5", "#c9579d", "#a09324")
_SUMMARY_SERIES = {"mean": 0, "min": 2, "max": 3}  # with their indices in a curve
_LOG_SCALE_RATIO = 100  # by default, the scale is logarithmic if the maximum exceeds the minimum by this factor
_MAX_TITLE_LENGTH = 22


class _Line(NamedTuple):
    name: str  # empty for a scalar
    series: Series
    is_previous: bool = False


class _Points(NamedTuple):
    """The points of a line that are drawn."""

    line: _Line
    x_coordinates: NDArray[np.float64]
    y_coordinates: NDArray[np.float64]

    @property
    def is_finite(self) -> NDArray[np.bool_]:
        return np.isfinite(self.line.series.values)

    def format_coordinates(self) -> list[str]:
        pairs = zip(self.x_coordinates[self.is_finite], self.y_coordinates[self.is_finite], strict=True)
        return [f"{x:.1f},{y:.1f}" for x, y in pairs]


class LineChart:
    """Plots `curve`, which must have a series, over `previous_curve`. A NaN or an infinity is a red vertical line."""

    def __init__(self, blob: str, curve: Curve, previous_curve: Curve) -> None:
        self._blob = blob
        self._curve = curve
        self._lines = _list_lines(curve)
        previous_lines = _list_lines(previous_curve)[: 1 if previous_curve.is_summary else None]
        self._lines += [line._replace(is_previous=True) for line in previous_lines]

        # Iterations are no abscissa if consecutive loops restart them, or if they never advance.
        has_restarts = any((np.diff(line.series.iterations) < 0).any() for line in self._lines)
        self._uses_iterations = not has_restarts and curve.series[0].iterations[-1] > 0
        abscissas = np.concatenate([self._get_abscissas(line.series) for line in self._lines])
        self._x_axis = Axis(int(abscissas.min()), int(abscissas.max()))

        values = np.concatenate([line.series.values for line in self._lines])
        self._finite_values = values[np.isfinite(values)]

    @property
    def allows_log_scale(self) -> bool:
        """Whether no value is negative, and the positive ones are not all equal."""
        values = self._finite_values
        return bool((values >= 0).all() and len(np.unique(values[values > 0])) > 1)

    @property
    def prefers_log_scale(self) -> bool:
        return self.allows_log_scale and 0 < self._finite_values.min() < self._finite_values.max() / _LOG_SCALE_RATIO

    def render_svg(self, is_logarithmic: bool, is_interactive: bool, marked_iteration: int | None = None) -> Markup:
        """Return the chart. If it `is_interactive`, it has the data that static/plots.js reads."""
        values = self._finite_values[self._finite_values > 0] if is_logarithmic else self._finite_values
        y_axis = Axis(values.min(), values.max(), is_logarithmic) if values.size else Axis(0, 0)
        frame = ChartFrame(y_axis, y_axis.list_ticks() if values.size else [(0, "")])
        all_points = [self._project_line(line, frame) for line in self._lines]
        current_points = [points for points in all_points if not points.line.is_previous]

        shapes = [
            _render_polyline(points, GRAY, stroke_dasharray="3 3", opacity=0.7, class_="previous")
            for points in all_points
            if points.line.is_previous
        ]
        shapes += self._render_lines(current_points)
        non_finite_coordinates = np.concatenate([points.x_coordinates[~points.is_finite] for points in current_points])
        shapes.append(_render_rules(non_finite_coordinates, stroke=_RED, opacity=0.35, class_="non-finite"))
        if marked_iteration is not None and self._uses_iterations:
            coordinates = frame.left + PLOT_WIDTH * self._x_axis.normalize(np.array([marked_iteration]))
            shapes.append(_render_rules(coordinates, stroke=_AMBER, stroke_width=2, class_="marker"))

        title = _truncate_title(self._blob) + (" (log)" if is_logarithmic else "")
        x_labels = (f"{self._x_axis.low:,}", f"{self._x_axis.high:,}", self._get_x_name())
        data = self._encode_points(all_points) if is_interactive else None
        return frame.render_svg(title, self._format_latest_value(), x_labels, shapes, data_plot=data)

    def _get_abscissas(self, series: Series) -> NDArray[np.int64]:
        return series.iterations.clip(0) if self._uses_iterations else series.indices

    def _get_x_name(self) -> str:
        return "iteration" if self._uses_iterations else "index"

    def _format_latest_value(self) -> str:
        latest_value = self._curve.series[0].values[-1]
        if self._curve.is_summary:
            return f"mean {latest_value:.4g}"
        return f"{latest_value:.6g}" if len(self._curve.series) == 1 else ""

    def _project_line(self, line: _Line, frame: ChartFrame) -> _Points:
        x_coordinates = frame.left + PLOT_WIDTH * self._x_axis.normalize(self._get_abscissas(line.series))
        kept = _select_extremes(x_coordinates.astype(int), line.series.values)
        series = Series._make(field[kept] for field in line.series)
        y_coordinates = np.where(np.isfinite(series.values), frame.compute_y_coordinates(series.values), TOP)
        return _Points(line._replace(series=series), x_coordinates[kept], y_coordinates)

    def _render_lines(self, all_points: list[_Points]) -> list[Markup]:
        if not self._curve.is_summary:
            return list(map(_render_polyline, all_points, _SERIES_COLORS))
        mean, minimum, maximum = all_points
        outline = " ".join(minimum.format_coordinates() + maximum.format_coordinates()[::-1])
        return [render_element("polygon", points=outline, fill=BLUE, opacity=0.18), _render_polyline(mean, BLUE)]

    def _encode_points(self, all_points: list[_Points]) -> str:
        lines = []
        for line, x_coordinates, y_coordinates in all_points:
            columns = (
                x_coordinates.round(1).tolist(),
                y_coordinates.round(1).tolist(),
                [f"{value:.10g}" for value in line.series.values],
                line.series.indices.tolist(),
                line.series.iterations.tolist(),
            )
            lines.append({"name": line.name, "isPrevious": line.is_previous, "points": [*zip(*columns, strict=True)]})
        plot = {"blob": self._blob, "writeStride": self._curve.write_stride, "lines": lines}
        return json.dumps(plot, separators=(",", ":"))


def _list_lines(curve: Curve) -> list[_Line]:
    if curve.is_summary:
        return [_Line(name, curve.series[index]) for name, index in _SUMMARY_SERIES.items()]
    return [_Line(f"[{index}]" if len(curve.series) > 1 else "", series) for index, series in enumerate(curve.series)]


def _select_extremes(columns: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the indices of both ends, and of each column's minimum, maximum and first non-finite value."""
    is_finite = np.isfinite(values)
    _, column_starts = np.unique(columns, return_index=True)  # `columns` is sorted
    sort_keys = (np.where(is_finite, values, np.inf), np.where(is_finite, -values, np.inf), is_finite)
    extremes = [np.lexsort((keys, columns))[column_starts] for keys in sort_keys]
    extremes[-1] = extremes[-1][~is_finite[extremes[-1]]]
    return np.unique(np.concatenate([[0, len(values) - 1], *extremes]))


def _truncate_title(blob: str) -> str:
    title = escape_unprintable(blob)
    return title if len(title) <= _MAX_TITLE_LENGTH else "…" + title[1 - _MAX_TITLE_LENGTH :]


def _render_polyline(points: _Points, color: str, **attributes: Any) -> Markup:
    coordinates = points.format_coordinates()
    return render_element(
        "polyline",
        points=" ".join(coordinates + coordinates[-1:]),  # the last point is repeated, so that one point is visible
        fill="none",
        stroke=color,
        stroke_width=1.5,
        stroke_linejoin="round",
        stroke_linecap="round",
        **attributes,
    )


def _render_rules(x_coordinates: NDArray[np.float64], **attributes: Any) -> Markup:
    """Return a vertical line at each of `x_coordinates`."""
    path = "".join(f"M{x} {TOP}V{BOTTOM}" for x in np.unique(x_coordinates.round().astype(int)))
    return render_element("path", d=path, **attributes) if path else Markup()
