"""The Graph tab: its toolbar, the graph and the description of the selection."""

import functools
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from ..graph_search import GraphSearch
from ..graph_view import GraphView, assign_device_colors
from ..inspection import Inspection
from ..markup import join_markup, render_button, render_element
from ..panel import Action, InspectorState, Panel, render_part
from .selection import render_selection

_CANVAS_COMMANDS = {"out": "\N{MINUS SIGN}", "in": "+", "fit": "Fit", "save": "Save SVG"}  # with their labels


class GraphPanel(Panel):
    tab = "Graph"
    part_names = ("graph", "search_status", "selection")

    def __init__(self, inspection: Inspection, state: InspectorState) -> None:
        super().__init__(inspection, state)
        self._revealed_failures: list[int] = []
        self._search: GraphSearch | None = None
        self._search_step_count = 0

    @functools.cached_property
    def _view(self) -> GraphView:
        return GraphView(self.inspection)

    def handle_program_change(self) -> None:
        vars(self).pop("_view", None)
        self._revealed_failures = []
        self._search = None

    def render_layout(self) -> Markup:
        canvas = render_part("graph", class_="canvas", tabindex=0, aria_label="Graph")
        return join_markup(_render_toolbar(self.inspection), canvas, render_part("selection", class_="selection"))

    def render_parts(self) -> dict[str, str]:
        failed_indices = self.inspection.get_failed_indices()
        if failed_indices != self._revealed_failures:
            self._view.reveal_operators(failed_indices)
            self._revealed_failures = failed_indices
        self._view.update_types()
        return {
            "graph": self._view.render_html(),
            "search_status": _render_search_status(self._search),
            "selection": render_selection(self.inspection, self.state.selected_indices, self._view.graph),
        }

    def get_marks(self) -> dict[str, Any]:
        search_marks = {}  # see static/search.js
        if self._search and self._search.current_match:
            search_marks = {
                "matches": sorted({node.id for node in map(self._view.find_visible_node, self._search.matches)}),
                "current": self._view.find_visible_node(self._search.current_match).id,
                "step": self._search_step_count,
            }
        return {"selected": self.state.selected_indices, "search": search_marks}

    def get_actions(self) -> dict[str, Action]:
        return {
            "select_operators": self._select_operators,
            "toggle_group": lambda node_id: self._view.toggle_group(node_id),
            "collapse_all": lambda _: self._view.collapse_all(),
            "search": lambda query: self._select_match(query, 1),
            "search_backward": lambda query: self._select_match(query, -1),
        }

    def _select_operators(self, indices: Sequence[int]) -> None:
        self.state.selected_indices = list(map(int, indices))

    def _select_match(self, query: str, offset: int) -> None:
        """Select the first match of a new `query`, or else the one at `offset` from the current match."""
        if self._search and self._search.query == query:
            self._search.advance(offset)
        else:
            self._search = GraphSearch(self._view.graph, query)
        self._search_step_count += 1
        if node := self._search.current_match:
            self._view.reveal_nodes([node])
            self.state.selected_indices = self._view.list_indices(node)


def _render_toolbar(inspection: Inspection) -> Markup:
    search_input = render_element(
        "input",
        type="search",
        placeholder="Find nodes, blobs",
        aria_label="Find",
        data_enter_action="search",
    )
    is_mode_useful = {"kind": True, "time": inspection.can_run, "device": len(assign_device_colors(inspection)) > 1}
    color_options = [
        render_element("option", f"Color by {mode}", value=mode)
        for mode, is_useful in is_mode_useful.items()
        if is_useful
    ]
    color_selector = render_element(
        "select", color_options, aria_label="Color", data_color_selector=True, hidden=len(color_options) == 1
    )
    canvas_buttons = [
        render_element("button", label, type="button", data_canvas_command=command, aria_label=command)
        for command, label in _CANVAS_COMMANDS.items()
    ]
    return render_element(
        "div",
        search_input,
        render_part("search_status", class_="toolbar", aria_live="polite"),
        render_element("span", class_="spacer"),
        color_selector,
        canvas_buttons,
        render_button("Fold all", "collapse_all"),
        class_="toolbar",
    )


def _render_search_status(search: GraphSearch | None) -> Markup:
    if search is None or not search.query.strip():
        return Markup()
    if not search.matches:
        return render_element("span", "No matches", class_="note warning")
    position = render_element("span", f"{search.index + 1:,} of {len(search.matches):,}", class_="note")
    if len(search.matches) == 1:
        return position
    return join_markup(
        render_button("↑", "search_backward", search.query, aria_label="Previous match", title="Shift+Enter"),
        render_button("↓", "search", search.query, aria_label="Next match", title="Enter"),
        position,
    )
