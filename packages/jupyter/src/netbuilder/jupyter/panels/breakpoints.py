"""The list of the breakpoints and pause conditions that are set, each with a button that removes it."""

import json
from typing import Any

from markupsafe import Markup

from ..debugging import ConditionSource
from ..markup import join_markup, render_button, render_code, render_element
from ..panel import Action, Panel, render_part
from ..source_map import parse_location


class BreakpointsPanel(Panel):
    part_names = ("breakpoints",)

    def render_layout(self) -> Markup:
        return render_part("breakpoints", class_="breakpoints")

    def render_parts(self) -> dict[str, str]:
        debugging = self.inspection.debugging
        items = [
            _render_item("Break at", _shorten_location(location), "toggle_line_breakpoint", location)
            for location in debugging.line_breakpoints
        ]
        for index in self.inspection.get_operator_indices(debugging.operator_breakpoints):
            op = self.inspection.operators[index]
            text = debugging.formatter.format_operator(op) or _shorten_location(op.proto.debug_info) or op.title
            items.append(_render_item("Break before", text, "toggle_breakpoint", index))
        items += [
            _render_item("Pause when", str(source), "remove_pause_condition", json.dumps(source))
            for source in debugging.pause_conditions
        ]
        notes = [
            render_element("span", f"Removed {setting}, which no longer applies.", class_="note")
            for setting in debugging.dropped_settings
        ]
        return {"breakpoints": join_markup(items, notes)}

    def get_marks(self) -> dict[str, Any]:
        debugging = self.inspection.debugging
        return {"breakpoint": debugging.breakpoints, "breakpoint_lines": list(debugging.line_breakpoints)}

    def get_actions(self) -> dict[str, Action]:
        return {
            "toggle_breakpoint": self._toggle_operator_breakpoint,
            "toggle_line_breakpoint": lambda location: self.inspection.debugging.toggle_line_breakpoint(location),
            "add_pause_condition": lambda expression: self._add_condition(expression, ""),
            "add_blob_condition": lambda expression: self._add_condition(expression, self.state.selected_blob),
            "remove_pause_condition": self._remove_condition,
        }

    def _toggle_operator_breakpoint(self, index: str) -> None:
        self.inspection.debugging.toggle_operator_breakpoint(self.inspection.operators[int(index)].origin)

    def _add_condition(self, expression: str, blob: str) -> None:
        if expression.strip():
            self.inspection.debugging.add_pause_condition(expression, blob, self.state.namespace)

    def _remove_condition(self, source_json: str) -> None:
        self.inspection.debugging.remove_pause_condition(ConditionSource(*json.loads(source_json)))


def render_condition_input(label: str, action: str, example: str) -> Markup:
    placeholder = f"Pause when, as in {example}"
    return render_element(
        "input", type="text", placeholder=placeholder, aria_label=label, data_enter_action=action, data_key="condition"
    )


def _shorten_location(source_location: str) -> str:
    line = parse_location(source_location)
    return f"line {line.number}: {line.text}" if line else source_location


def _render_item(kind: str, text: str, remove_action: str, value: Any) -> Markup:
    button = render_button("\N{MULTIPLICATION SIGN}", remove_action, value, aria_label=f"Remove {text}", title="Remove")
    return render_element("span", kind, render_code(text), button, class_="setting", title=text)
