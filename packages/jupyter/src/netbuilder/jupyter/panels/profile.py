"""The Profile tab: the time of each operator or fused kernel, and what was compiled."""

import contextlib
from collections import defaultdict
from typing import Any

from markupsafe import Markup

from netbuilder.errors import RunError
from netbuilder.extend.program_ir import Call
from netbuilder.extend.runtime import ProfileEntry

from ..formatting import format_duration
from ..inspection import Inspection
from ..markup import (
    format_operator_indices,
    join_markup,
    render_bar,
    render_code,
    render_element,
    render_note,
    render_row,
    render_table,
)
from ..panel import Panel, render_list_part

_MAX_ROW_COUNT = 40
_MAX_TITLES_PER_ROW = 5
_LOOP_OPERATORS = ("CountPass", "CountedPasses", "PyCount", "PyRangeItem", "PyRangeLength")


class ProfilePanel(Panel):
    tab = "Profile"
    part_names = ("profile",)

    def is_available(self) -> bool:
        return self.inspection.can_run

    def render_layout(self) -> Markup:
        return render_list_part("profile", "Profile")

    def render_parts(self) -> dict[str, str]:
        return {"profile": render_profile(self.inspection)}

    def get_marks(self) -> dict[str, Any]:
        return {"seconds": compute_operator_times(self.inspection) if self.state.tab == "Graph" else {}}


def render_profile(inspection: Inspection) -> Markup:
    if inspection.run is None:
        return render_note("Run the program to see its profile.")
    profile = inspection.run.profile
    entries = profile.list_entries()
    total_seconds = sum(entry.seconds for entry in entries) or 1
    rows = [_render_entry(inspection, entry, total_seconds) for entry in entries[:_MAX_ROW_COUNT]]
    compile_note = ""
    if profile.compile_seconds:
        compile_note = (
            f"Compiling took another {format_duration(profile.compile_seconds)}. The shares of native code are sampled."
        )
    explanation = ""
    with contextlib.suppress(RunError):  # the workspace evicts it after many other runs
        explanation = str(inspection.workspace.explain(inspection.program))
    table = render_table(["Share", "Time", "How", "Operators"], rows)
    return join_markup(table, render_note(compile_note), render_element("pre", explanation))


def _render_entry(inspection: Inspection, entry: ProfileEntry, total_seconds: float) -> Markup:
    calls, seconds, is_native = entry
    titles = list(dict.fromkeys(map(_get_title, calls))) or ["entry and exit"]
    if len(titles) > _MAX_TITLES_PER_ROW:
        titles[_MAX_TITLES_PER_ROW:] = ["…"]
    locations = list(dict.fromkeys(call.source_location for call in calls if call.source_location))
    location_text = locations[0] if locations else ""
    if len(locations) > 1:
        location_text += f" and {len(locations) - 1} more"
    mode = "interpreted"
    if is_native:
        mode = "fused" if len(calls) > 1 else "native"
    fraction = seconds / total_seconds
    return render_row(
        [render_bar(fraction), f"{fraction:.0%}"],
        format_duration(seconds),
        mode,
        [render_code(", ".join(titles)), render_element("div", location_text, class_="note")],
        data_ops=format_operator_indices(inspection.get_operator_indices(call.origin for call in calls)),
        tabindex=-1,
    )


def _get_title(call: Call) -> str:
    """Return the title of a user's operator, or the purpose of a generated one."""
    if call.operator.name in _LOOP_OPERATORS:
        return "loop"
    return "inspection" if call.origin is None and call.operator.name.startswith("Watch") else call.title


def compute_operator_times(inspection: Inspection) -> dict[int, float]:
    """Return the seconds of each operator, by index. The time of a fused kernel is divided evenly."""
    seconds_by_index: dict[int, float] = defaultdict(float)
    for entry in inspection.run.profile.list_entries() if inspection.run else ():
        indices = inspection.get_operator_indices(call.origin for call in entry.calls)
        for index in indices:
            seconds_by_index[index] += entry.seconds / len(indices)
    return seconds_by_index
