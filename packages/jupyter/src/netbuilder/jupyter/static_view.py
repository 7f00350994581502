"""The HTML that an output shows where no widget runs: without a kernel, on GitHub, or in nbconvert.

It needs neither scripts nor a style sheet. Each tab is a `details` element.
"""

import re

from markupsafe import Markup

from netbuilder.control import Value
from netbuilder.printer import Graph, Printer, render_svg

from .graph_view import read_displayed_types
from .inspection import Inspection
from .layout import collect_plugin_panels
from .markup import join_markup, render_element, render_image, render_note, render_row, render_table
from .panels.blobs import render_blob_table
from .panels.message import render_message
from .panels.plots import render_plot
from .panels.profile import render_profile
from .panels.results import render_results
from .panels.status import render_status
from .panels.tasks import has_threads, render_tasks
from .tensors import format_type, get_array

_MAX_LISTED_OPERATORS = 1000
_MAX_GRAPH_NODES = 14
_TAB_STYLE = "max-height:480px;overflow:auto;width:fit-content;max-width:100%;margin:4px 0 8px"


def render_static_html(inspection: Inspection, include_tabs: bool) -> Markup:
    plots = [render_plot(trace) for trace in inspection.watches.list_plotted_traces()]
    images = [render_image(svg.encode(), "svg+xml", "A watched blob") for svg in plots if svg]
    overview_style = "display:flex;flex-wrap:wrap;gap:8px 24px;align-items:start"
    return join_markup(
        render_element("div", render_status(inspection), style="margin-bottom:4px"),
        _replace_buttons(render_message(inspection, not inspection.is_error_raised)),
        render_element("div", render_results(inspection), images, style=overview_style),
        _render_tabs(inspection) if include_tabs else None,
    )


def _render_tabs(inspection: Inspection) -> list[Markup]:
    tabs = {"Graph": _render_graph(inspection), "Code": _render_code(inspection)}
    tabs["Blobs"] = render_blob_table(inspection)
    if inspection.run:
        tabs["Profile"] = render_profile(inspection)
        if has_threads(inspection):
            tabs["Tasks"] = render_tasks(inspection)
    plugin_panels = collect_plugin_panels(inspection)
    for panel in plugin_panels:
        table = render_table(
            panel.columns, [render_row(*cells) for cells in panel.rows], style="overflow-wrap:anywhere"
        )
        tabs[panel.title] = join_markup(render_note(panel.note), table)

    open_titles = [] if inspection.run else ["Graph", *(panel.title for panel in plugin_panels)]
    return [
        render_element(
            "details",
            render_element("summary", title, style="cursor:pointer"),
            render_element("div", content, style=_TAB_STYLE),
            open=title in open_titles,
        )
        for title, content in tabs.items()
    ]


def _render_graph(inspection: Inspection) -> Markup:
    if not 0 < len(inspection.operators) <= _MAX_LISTED_OPERATORS:
        return render_note(f"A saved output has the graph of a program of 1 to {_MAX_LISTED_OPERATORS:,} operators.")
    graph = Graph(inspection.outline)
    graph.infer_types(read_displayed_types(inspection, graph.blob_names))
    svg = render_svg(graph, graph.choose_expanded_groups(_MAX_GRAPH_NODES, False), is_compact=True)
    return render_image(svg.encode(), "svg+xml", "The program", style="max-width:none")  # scaled text is illegible


def _render_code(inspection: Inspection) -> Markup:
    if len(inspection.operators) > _MAX_LISTED_OPERATORS:
        return render_note(f"A saved output lists a program of up to {_MAX_LISTED_OPERATORS:,} operators.")
    printer = Printer(c2_syntax=False)
    for part in inspection.outline.parts:
        printer.print_outline(part)
    return render_element("pre", str(printer), style="white-space:pre;margin:0;font-family:monospace")


def _replace_buttons(html: Markup) -> Markup:
    """Return `html` with the label of each button in place of the button, which would have no effect."""
    return Markup(re.sub(r"<button[^>]*>(.*?)</button>", r"<b>\1</b> ", str(html)))


def render_proxy_html(proxy: Value) -> str | None:
    """Return a blob's name and type above its value, or None for a scalar, whose plain text suffices."""
    value = proxy.peek()
    array = get_array(value)
    if array is None or not array.ndim:
        return None
    heading = render_element("div", f"{proxy.name}: {format_type(value)}", style="opacity:.65;font-family:monospace")
    return str(heading + render_element("pre", str(proxy), style="margin:0"))
