"""The Code tab: the user's source beside the printed program."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from netbuilder.operators import Trait
from netbuilder.printer import Op, Printer
from netbuilder.staging import DEFAULT_CELL_NAME

from ..formatting import format_duration
from ..inspection import FIRST_SOURCE_LINE, Inspection
from ..markup import format_operator_indices, join_markup, render_button, render_element, render_note
from ..panel import Panel, render_part
from ..source_map import parse_location
from .breakpoints import render_condition_input
from .profile import compute_operator_times

MAX_LINE_LENGTH = 240
_MAX_LINE_COUNT = 5000


class _Line(NamedTuple):
    label: str  # the text in the margin
    text: str
    operator_indices: list[int]
    source_location: str = ""


class CodePanel(Panel):
    tab = "Code"
    part_names = ("code",)
    _is_rendered = False

    def handle_program_change(self) -> None:
        self._is_rendered = False

    def render_layout(self) -> Markup:
        listings = render_part("code", class_="columns")
        if not self.inspection.can_run:
            return listings
        note = render_element("span", "A click on a line number sets a breakpoint.", class_="note spacer")
        condition_input = render_condition_input("Pause condition", "add_pause_condition", "step > 100")
        return join_markup(listings, render_element("div", note, condition_input, class_="toolbar"))

    def render_parts(self) -> dict[str, str]:
        if self._is_rendered:
            return {}
        listings = render_listings(self.inspection)
        self._is_rendered = True
        return {"code": listings}

    def get_marks(self) -> dict[str, Any]:
        """The times are marks, because new HTML would reset the scroll positions."""
        line_seconds = compute_line_times(self.inspection) if self.state.tab == self.tab else {}
        times = {location: [seconds, format_duration(seconds)] for location, seconds in line_seconds.items()}
        return {"line_times": times}


def compute_line_times(inspection: Inspection) -> dict[str, float]:
    """Return the seconds of each source location. Those of a line include its calls, but not its nested lines."""
    line_seconds: dict[str, float] = defaultdict(float)
    for index, seconds in compute_operator_times(inspection).items():
        op = inspection.operators[index]
        for location in set(inspection.debugging.source_map.list_active_locations(op.origin) or [op.proto.debug_info]):
            line_seconds[location] += seconds
    return line_seconds


def render_listings(inspection: Inspection) -> Markup:
    listings = {"Source": _collect_source_lines(inspection), "Program": _collect_program_lines(inspection)}
    return join_markup(_render_listing(inspection, title, lines) for title, lines in listings.items() if lines)


def _collect_program_lines(inspection: Inspection) -> list[_Line]:
    printer = Printer(c2_syntax=False)
    for part in inspection.outline.parts:
        printer.print_outline(part)
    return [
        _Line("", text, inspection.get_operator_indices([printer.origins.get(index)]))
        for index, text in enumerate(printer.lines)
    ]


def _collect_source_lines(inspection: Inspection) -> list[_Line]:
    """Return all lines of the cell, followed by the lines elsewhere that created operators."""
    name = inspection.outline.name
    cell_section = ("cell" if name == DEFAULT_CELL_NAME else f"cell {name}", 0)
    # Different cells can have the same file label, so a section is a label and a serial number.
    sections: dict[tuple[str, int], dict[int, _Line]] = defaultdict(dict)
    for number, text in enumerate(inspection.source.splitlines(), FIRST_SOURCE_LINE):
        sections[cell_section][number] = _Line(str(number), text, [])

    for location, indices in _group_operators_by_location(inspection).items():
        source_line = parse_location(location)
        if source_line is None:
            continue
        file, number, text = source_line
        new_line = _Line(str(number), text, [])
        section = (file, 0)
        while section != cell_section and sections[section].get(number, new_line).text != text:
            section = (file, section[1] + 1)
        line = sections[section].get(number, new_line)
        sections[section][number] = line._replace(operator_indices=indices, source_location=location)

    lines = []
    for section in sorted(sections, key=lambda section: section != cell_section):
        if section != cell_section:
            lines.append(_Line("", f"# {section[0]}", []))
        lines += [line for _, line in sorted(sections[section].items())]
    return lines


def _group_operators_by_location(inspection: Inspection) -> dict[str, list[int]]:
    """Return the operators of each line, including those of the functions that it calls."""
    source_map = inspection.debugging.source_map
    indices: dict[str, list[int]] = {location: [] for location in source_map.list_locations()}
    for index, op in enumerate(inspection.operators):
        for location in {op.proto.debug_info, *source_map.list_active_locations(op.origin)}:
            indices.setdefault(location, []).append(index)
    return indices


def _render_listing(inspection: Inspection, title: str, lines: Sequence[_Line]) -> Markup:
    shown_lines = lines[:_MAX_LINE_COUNT]
    if title == "Source":
        has_host_calls = any(op.has_trait(Trait.CALLS_HOST) for op in inspection.operators)
        rows = [_render_source_line(inspection, line, has_host_calls) for line in shown_lines]
    else:
        rows = [_render_program_line(inspection, line) for line in shown_lines]
    if len(lines) > _MAX_LINE_COUNT:
        rows.append(render_note(f"and {len(lines) - _MAX_LINE_COUNT:,} more lines"))
    body = render_element("div", rows, class_="scroll", data_list=True, tabindex=0, aria_label=title)
    return render_element("section", render_element("h4", title), body)


def _render_source_line(inspection: Inspection, line: _Line, has_host_calls: bool) -> Markup:
    can_break = inspection.can_run and inspection.debugging.source_map.list_entries(line.source_location)
    margin = [_render_margin(line, "toggle_line_breakpoint", line.source_location if can_break else None)]
    if inspection.can_run:
        margin.append(render_element("span", class_="line-time"))
    if has_host_calls:
        margin.append(_render_host_mark([inspection.operators[index] for index in line.operator_indices]))
    return _render_line(line, margin)


def _render_program_line(inspection: Inspection, line: _Line) -> Markup:
    index = line.operator_indices[0] if line.operator_indices and inspection.can_run else None
    return _render_line(line, [_render_margin(line, "toggle_breakpoint", index)])


def _render_margin(line: _Line, action: str, value: str | int | None) -> Markup:
    if value is None:
        return render_element("span", line.label)
    return render_button(line.label, action, value, title="Breakpoint", aria_label="Breakpoint", tabindex=-1)


def _render_host_mark(operators: Sequence[Op]) -> Markup:
    reasons = [op.arguments.get("reason", b"").decode() for op in operators if op.has_trait(Trait.CALLS_HOST)]
    title = f"This line calls Python: {'; '.join(dict.fromkeys(reasons))}" if reasons else None
    return render_element("span", "host" if reasons else "", class_="host-call", title=title)


def _render_line(line: _Line, margin: list[Markup]) -> Markup:
    is_selectable = bool(line.operator_indices or line.source_location)
    return render_element(
        "div",
        margin,
        render_element("code", line.text[:MAX_LINE_LENGTH]),
        class_="line",
        data_ops=format_operator_indices(line.operator_indices) if is_selectable else None,
        data_location=line.source_location or None,
        tabindex=-1 if is_selectable else None,
    )
