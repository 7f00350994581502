"""The inspector's header: the status of the run."""

from collections.abc import Sequence

from markupsafe import Markup

from netbuilder.errors import NetBuilderError
from netbuilder.workspace import RunHandle

from ..formatting import align_columns, format_count, format_duration
from ..inspection import Inspection
from ..markup import (
    join_markup,
    render_element,
)
from ..panel import Panel, render_part
from ..sliders import update_bound_controls
from .results import collect_results

_STATUS_COLORS = {"done": "#2e9e5b", "running": "#2f7de1", "paused": "#e8a13a", "failed": "#d64545"}
_DEFAULT_STATUS_COLOR = "#a0a0a0"
_STATISTIC_STYLE = "opacity:.65;white-space:nowrap"  # inline, because the static view has no style sheet


class StatusPanel(Panel):
    part_names = ("status",)

    def render_layout(self) -> Markup:
        return render_element("header", render_part("status"), render_part("controls", class_="controls"))

    def render_parts(self) -> dict[str, str]:
        if self.inspection.status != "running":
            update_bound_controls()
        return {"status": render_status(self.inspection)}


def format_iterations(loops: Sequence[tuple[int, int | None] | None]) -> str:
    """Return the index and the count of the iteration of each of the nested `loops` that has them, outermost first."""
    texts = [f"{index:,}" if total is None else f"{index:,} of {total:,}" for index, total in filter(None, loops)]
    return f"iteration {', inner iteration '.join(texts)}" if texts else ""


def _list_iterations(inspection: Inspection, run: RunHandle) -> Sequence[tuple[int, int | None] | None]:
    if fault := inspection.debugging.fault:
        return fault.list_iteration_progress()
    if run.is_done():
        return run.error.loop_progress if isinstance(run.error, NetBuilderError) else []
    pause_points = run.list_pause_points()
    return pause_points[0].read_loop_progress() if len(pause_points) == 1 else [run.progress()]


def _list_statistics(inspection: Inspection) -> list[str]:
    statistics = [format_count(len(inspection.operators), "operator")]
    run = inspection.run
    if run:
        statistics += [format_duration(run.seconds), "native code" if run.has_compiled() else "interpreted"]
        if iterations := format_iterations(_list_iterations(inspection, run)):
            statistics.append(iterations)
    return statistics


def format_summary(inspection: Inspection) -> str:
    """Return the status and the results as plain text."""
    details = align_columns(collect_results(inspection))
    if inspection.run and inspection.run.reason:
        details.insert(0, inspection.run.reason)
    heading = f"{inspection.outline.name}: {', '.join([inspection.status, *_list_statistics(inspection)])}"
    return "\n  ".join([heading, *details])


def render_status(inspection: Inspection) -> Markup:
    run = inspection.run
    status = inspection.status
    progress = run.progress() if run and not run.is_done() else None
    progress_bar = None
    if progress:
        progress_bar = render_element("progress", value=progress.done, max=progress.total)
    elif status == "running":
        progress_bar = render_element("progress")
    return join_markup(
        render_element("span", "● ", style=f"color:{_STATUS_COLORS.get(status, _DEFAULT_STATUS_COLOR)}"),
        render_element("b", inspection.outline.name),
        render_element("span", f" {status}", class_="state"),
        [[" ", render_element("span", f"· {text}", style=_STATISTIC_STYLE)] for text in _list_statistics(inspection)],
        progress_bar,
    )
