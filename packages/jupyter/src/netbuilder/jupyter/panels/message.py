"""The message below the header: an error, the cause of a NaN, or why and where the run is paused."""

from typing import Any

from markupsafe import Markup

from netbuilder.extend.runtime import PausePoint
from netbuilder.extend.values import to_host
from netbuilder.subscribe import NumericsError

from ..debugging import DebugSettings
from ..inspection import Inspection
from ..markup import format_operator_indices, join_markup, render_button, render_code, render_element
from ..operands import read_operands
from ..panel import Panel, render_part
from ..source_map import list_call_stack
from ..tensors import format_preview, format_type, sample_elements
from .status import format_iterations

_MAX_PAUSE_POINTS = 4
_MAX_OPERAND_COUNT = 6
_OPERAND_SAMPLE_SIZE = 100_000


class MessagePanel(Panel):
    part_names = ("message",)

    def render_layout(self) -> Markup:
        return render_part("message", aria_live="polite")

    def render_parts(self) -> dict[str, str]:
        action_error = self.state.action_error
        error_message = render_element("pre", action_error, class_="error") if action_error else None
        return {"message": join_markup(error_message, render_message(self.inspection, self.state.shows_error))}

    def get_marks(self) -> dict[str, Any]:
        return {"current": self.inspection.get_current_indices(), "failed": self.inspection.get_failed_indices()}


def render_message(inspection: Inspection, shows_error: bool) -> Markup:
    """Return the run's error, or why and where it is paused or stopped."""
    failed_indices = format_operator_indices(inspection.get_failed_indices())
    if fault := inspection.debugging.fault:
        report = _render_fault(inspection.debugging, fault)
        return render_element("div", report, class_="error report", data_ops=failed_indices)
    if inspection.error and shows_error:
        return render_element("pre", str(inspection.error), class_="error", data_ops=failed_indices)
    run = inspection.run
    if run is None:
        return Markup()
    reason = _describe_condition_error(inspection.debugging) if run.reason else ""
    reason = reason or run.reason
    lines = [render_element("div", f"{inspection.status.capitalize()}: {reason}.")] if reason else []
    lines += [_render_pause_point(inspection, point) for point in run.list_pause_points()[:_MAX_PAUSE_POINTS]]
    return render_element("div", lines, class_="pause-message report") if lines else Markup()


def _describe_condition_error(debugging: DebugSettings) -> str:
    for source, condition in list(debugging.pause_conditions.items()):
        if error := condition.error:
            return f"the condition `{source}` raised {type(error).__name__}: {error}"
    return ""


def _render_fault(debugging: DebugSettings, fault: NumericsError) -> Markup:
    op = debugging.source_map.operators.get(fault.origin or ())
    expression = debugging.formatter.format_operator(op) if op else ""
    iterations = format_iterations(fault.list_iteration_progress())
    heading = [render_element("b", render_code(expression or fault.operator)), f" gave {fault.problem}"]
    locations = debugging.source_map.list_active_locations(fault.origin or ())
    return join_markup(
        render_element("div", heading, f" in {iterations}" if iterations else None),
        _render_call_stack("At", list(dict.fromkeys([fault.where, *locations]))),
        _render_operands(read_operands(debugging, fault)),
    )


def _render_pause_point(inspection: Inspection, pause_point: PausePoint) -> Markup:
    debugging = inspection.debugging
    call = pause_point.instruction.call
    op = debugging.source_map.operators.get(call.origin or ())
    statement = debugging.source_map.find_current_statement(call.origin or (), debugging.line_breakpoints)
    expression = debugging.formatter.format_operator(op) if op else ""
    return render_element(
        "div",
        _render_call_stack("Before", list_call_stack(statement) if statement else [call.source_location]),
        render_element("div", "Next: ", render_code(expression), class_="note") if expression else None,
        _render_operands(read_operands(debugging, pause_point)),
        data_ops=format_operator_indices(inspection.get_operator_indices([call.origin])),
    )


def _render_call_stack(preposition: str, source_locations: list[str]) -> list[Markup]:
    innermost, *callers = source_locations
    return [
        render_element("div", f"{preposition} ", render_code(innermost), class_="location"),
        *(render_element("div", "called from ", render_code(caller), class_="note") for caller in callers),
    ]


def _render_operands(operands: dict[str, Any]) -> Markup | None:
    """Return a line for each operand, with a button that opens it in the Blobs tab."""
    rows = []
    for label, remote_value in list(operands.items())[:_MAX_OPERAND_COUNT]:
        value = to_host(remote_value)
        sample = sample_elements(value, _OPERAND_SAMPLE_SIZE)
        warning = (
            render_element("b", "holds NaN or ∞", class_="warning") if sample and sample.non_finite_count else None
        )
        button = render_button(label, "select_blob", label, class_="link", title="Open in Blobs")
        type_label = render_element("span", format_type(value), class_="note")
        rows.append(render_element("div", button, type_label, render_code(format_preview(value)), warning))
    return render_element("div", rows, class_="operands") if rows else None
