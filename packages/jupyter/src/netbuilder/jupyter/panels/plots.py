"""Plots of watched blobs."""

from markupsafe import Markup

from netbuilder.subscribe import Curve, Trace

from ..inspection import Inspection
from ..line_charts import LineChart
from ..markup import join_markup, render_element, render_toggle
from ..panel import Action, InspectorState, Panel
from ..time_travel import ReplayedValues


class PlotsPanel(Panel):
    part_names = ("plots",)

    def __init__(self, inspection: Inspection, state: InspectorState) -> None:
        super().__init__(inspection, state)
        self._scales: dict[str, str] = {}  # "log" or "linear", for each blob whose scale the user has chosen
        self._blobs_without_previous: set[str] = set()

    def render_parts(self) -> dict[str, str]:
        return {"plots": join_markup(map(self._render_figure, self.inspection.watches.list_plotted_traces()))}

    def get_actions(self) -> dict[str, Action]:
        return {
            "toggle_watch": self.inspection.watches.toggle,
            "use_log_scale": lambda blob: self._scales.update({blob: "log"}),
            "use_linear_scale": lambda blob: self._scales.update({blob: "linear"}),
            "toggle_previous_curve": lambda blob: self._blobs_without_previous.symmetric_difference_update([blob]),
        }

    def _render_figure(self, trace: Trace) -> Markup:
        blob = trace.blob
        curve = trace.read_curve()
        if not curve.series:
            return Markup()
        shows_previous = blob not in self._blobs_without_previous
        chart = LineChart(blob, curve, trace.previous_curve if shows_previous else Curve())
        scale = self._scales.get(blob, "log" if chart.prefers_log_scale else "linear")
        is_logarithmic = scale == "log" and chart.allows_log_scale

        buttons = []
        if chart.allows_log_scale:
            action = "use_linear_scale" if is_logarithmic else "use_log_scale"
            buttons.append(render_toggle("Log", action, blob, is_pressed=is_logarithmic, data_key=f"scale {blob}"))
        if trace.previous_curve.series:
            hint = "The previous run's curve, dashed"
            buttons.append(
                render_toggle("Previous", "toggle_previous_curve", blob, is_pressed=shows_previous, title=hint)
            )
        replayed = self.inspection.replayed_values
        iteration = replayed.iteration if isinstance(replayed, ReplayedValues) and replayed.blob == blob else None
        svg = chart.render_svg(is_logarithmic, is_interactive=True, marked_iteration=iteration)
        return render_element("div", svg, render_element("div", buttons, class_="options"), class_="plot")


def render_plot(trace: Trace) -> Markup:
    """Return a static chart of the latest two runs in `trace`, or empty markup if it has no numeric values."""
    curve = trace.read_curve()
    if not curve.series:
        return Markup()
    chart = LineChart(trace.blob, curve, trace.previous_curve)
    return chart.render_svg(chart.prefers_log_scale, is_interactive=False)
