"""The controls for the selected blob: its watch, and the input for a pause condition."""

from typing import Any

from markupsafe import Markup

from ..inspection import Inspection
from ..markup import join_markup, render_code, render_element, render_toggle
from ..panel import Panel
from ..tensors import get_array
from .breakpoints import render_condition_input

_MAX_UNSUMMARIZED_SIZE = 8  # for a larger array, the suggested call of `watch` has summary=True


class BlobToolsPanel(Panel):
    tab = "Blobs"
    part_names = ("blob_tools",)
    _rendered_key: object = None

    def render_parts(self) -> dict[str, str]:
        name = self.state.selected_blob
        key = (name, name in self.inspection.watches.traces)
        if not name or key == self._rendered_key:
            return {}
        self._rendered_key = key
        return {"blob_tools": render_blob_tools(self.inspection, name)}


def render_blob_tools(inspection: Inspection, name: str) -> Markup:
    """Return the controls. They are not refreshed with the value, so that they do not move while in use."""
    label = inspection.get_blob_label(name)
    if not inspection.can_run or name not in inspection.blob_names:
        return render_element("h4", render_code(label))
    is_watched = name in inspection.watches.traces
    value = inspection.values.get_value(name)
    example = f"{name if name.isidentifier() else 'x'} > 10"
    condition_input = render_condition_input("Pause when", "add_blob_condition", example)
    heading = render_element("h4", render_code(label), class_="spacer")
    watch_button = render_toggle("Watch", "toggle_watch", name, is_pressed=is_watched)
    return join_markup(
        render_element("div", heading, watch_button, condition_input, class_="toolbar"),
        render_element("pre", _format_watch_call(inspection, name, value)) if is_watched else None,
    )


def _format_watch_call(inspection: Inspection, name: str, value: Any) -> str:
    """Return the code that is equivalent to the Watch button."""
    arguments = [repr(name)]
    if inspection.source:
        arguments.append(f"within={inspection.outline.name}")
    array = get_array(value)
    if array is not None and array.size > _MAX_UNSUMMARIZED_SIZE:
        arguments.append("summary=True")
    return f"trace = watch({', '.join(arguments)})"
