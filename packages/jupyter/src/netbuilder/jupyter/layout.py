"""The inspector's fixed HTML skeleton. The browser fills each element that has `data-part` from the trait it names."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from markupsafe import Markup

from netbuilder import hooks

from .inspection import Inspection
from .markup import join_markup, render_element, render_note, render_row, render_table
from .panel import Panel
from .panels.registry import PANEL_TYPES

BUILTIN_TABS = frozenset(panel_type.tab for panel_type in PANEL_TYPES if panel_type.tab)


def collect_plugin_panels(inspection: Inspection) -> list[hooks.Panel]:
    return list(hooks.collect_contributions("netbuilder_panels", _validate_panel, program=inspection.program).values())


def render_layout(panels: Sequence[Panel], plugin_panels: Sequence[hooks.Panel]) -> Markup:
    tabs: dict[str, Markup] = defaultdict(Markup)
    for panel in panels:
        tabs[panel.tab] += panel.render_layout()
    always_visible = tabs.pop("")
    tabs |= {plugin_panel.title: _render_plugin_panel(plugin_panel) for plugin_panel in plugin_panels}
    tab_buttons = [render_element("button", title, type="button", role="tab", data_tab=title) for title in tabs]
    return join_markup(
        always_visible,
        render_element("nav", tab_buttons, role="tablist"),
        [
            render_element("div", content, role="tabpanel", data_panel=title, hidden=True)
            for title, content in tabs.items()
        ],
    )


def _render_plugin_panel(panel: hooks.Panel) -> Markup:
    table = render_table(panel.columns, [render_row(*cells) for cells in panel.rows], class_="plugin-table")
    return render_element("div", render_note(panel.note), table, class_="scroll", tabindex=0)


def _validate_panel(panel: object) -> str:
    """Return the title of a plugin's panel, or raise if it cannot be displayed."""
    if not (isinstance(panel, hooks.Panel) and isinstance(panel.title, str) and isinstance(panel.rows, Collection)):
        raise TypeError(f"{panel!r} is not a `hooks.Panel`, with a title and a list of rows")
    if panel.title in BUILTIN_TABS:
        raise ValueError(f"the inspector has its own tab {panel.title!r}")
    _render_plugin_panel(panel)  # an error here is attributed to the plugin
    return panel.title
