"""The description of the selected operators, below the graph."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup

from netbuilder import proto
from netbuilder.extend.values import ValueType
from netbuilder.operators import Trait
from netbuilder.printer import Graph, Op, OperatorTypes, escape_unprintable, format_abstract_type

from ..formatting import format_count
from ..graph_view import describe_device
from ..inspection import Inspection
from ..markup import join_markup, render_button, render_code, render_element, render_note, render_row, render_toggle

_MAX_ROW_COUNT = 100  # of the inputs or outputs of a group
_MAX_LIST_LENGTH = 64
_MAX_STRING_LENGTH = 1000


class _Operand(NamedTuple):
    blob: str
    abstract_value: Any
    parameter: str = ""  # of the operator's definition


def render_selection(inspection: Inspection, indices: Sequence[int], graph: Graph) -> Markup:
    if not indices:
        return render_note(
            "Click selects. A double click folds or unfolds a group. Drag to pan, and Ctrl+wheel to zoom."
        )
    operators = [inspection.operators[index] for index in indices]
    blob_names = set(inspection.blob_names)
    if len(operators) == 1:
        title = operators[0].title
        inputs, outputs = _list_operands(operators[0], graph)
        argument_rows = _render_arguments(operators[0])
    else:
        title = format_count(len(operators), "operator")
        inputs, outputs = _list_group_operands(operators, graph, blob_names)
        argument_rows = []

    locations = {op.proto.debug_info for op in operators}
    location = render_element("span", locations.pop() if len(locations) == 1 else "", class_="note")
    heading = render_element("div", render_element("b", escape_unprintable(title)), " ", location, class_="spacer")
    watched_blob = next((output.blob for output in outputs if output.blob in blob_names), None)
    sections = [
        _render_section("Inputs", _render_operands(inspection, inputs)),
        _render_section("Outputs", _render_operands(inspection, outputs)),
        _render_section("Arguments", argument_rows),
    ]
    return join_markup(
        render_element("div", heading, _render_buttons(inspection, indices[0], watched_blob), class_="toolbar"),
        render_element("div", sections, class_="sections"),
    )


def _render_buttons(inspection: Inspection, operator_index: int, blob: str | None) -> list[Markup]:
    if not inspection.can_run:
        return []
    buttons = []
    if blob is not None:
        is_watched = blob in inspection.watches.traces
        buttons.append(render_toggle("Watch", "toggle_watch", blob, is_pressed=is_watched, title=f"Plot {blob}"))
    has_breakpoint = operator_index in inspection.debugging.breakpoints
    return [*buttons, render_toggle("Breakpoint", "toggle_breakpoint", operator_index, is_pressed=has_breakpoint)]


def _render_section(title: str, rows: Sequence[Markup]) -> Markup | None:
    return render_element("section", render_element("h4", title), render_element("table", rows)) if rows else None


# Inputs and outputs


def _list_operands(op: Op, graph: Graph) -> tuple[list[_Operand], list[_Operand]]:
    """Return the inputs and the outputs of `op`."""
    types = graph.operator_types.get(op.origin, OperatorTypes([None] * len(op.inputs), [None] * len(op.outputs)))
    parameters = [*_list_input_parameters(op), *[""] * len(op.inputs)]
    return list(map(_Operand, op.inputs, types.inputs, parameters)), list(map(_Operand, op.outputs, types.outputs))


def _list_input_parameters(op: Op) -> list[str]:
    if op.definition is None or op.has_trait(Trait.STAGED):
        return []
    parameters = inspect.signature(op.definition.function).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]


def _list_group_operands(
    operators: Sequence[Op], graph: Graph, blob_names: set[str]
) -> tuple[list[_Operand], list[_Operand]]:
    """Return those of `blob_names` that `operators` read before they write them, and those they write, latest first."""
    inputs: dict[str, Any] = {}
    outputs: dict[str, Any] = {}
    for op in operators:
        op_inputs, op_outputs = _list_operands(op, graph)
        for blob, abstract_value, _ in op_inputs:
            if blob not in outputs:
                inputs.setdefault(blob, abstract_value)
        outputs.update({blob: abstract_value for blob, abstract_value, _ in op_outputs})
    return (
        [_Operand(blob, value) for blob, value in inputs.items() if blob in blob_names],
        [_Operand(blob, value) for blob, value in reversed(outputs.items()) if blob in blob_names],
    )


def _render_operands(inspection: Inspection, operands: Sequence[_Operand]) -> list[Markup]:
    blob_names = set(inspection.blob_names)
    rows = []
    for blob, abstract_value, parameter in operands[:_MAX_ROW_COUNT]:
        if blob in blob_names:
            name = render_button(
                escape_unprintable(inspection.get_blob_label(blob)), "select_blob", blob, class_="link"
            )
        elif abstract_value is None or isinstance(abstract_value, ValueType):
            name = render_element("span", "temporary", class_="note")
        else:
            name = render_code(repr(abstract_value))
        label = render_element("span", f"{parameter} = ", class_="note") if parameter else None
        rows.append(render_row([label, name], render_code(format_abstract_type(abstract_value))))
    if len(operands) > _MAX_ROW_COUNT:
        rows.append(render_row(f"and {len(operands) - _MAX_ROW_COUNT:,} more"))
    return rows


# Arguments


def _render_arguments(op: Op) -> list[Markup]:
    """Return a row for each argument. Those of a staged operator only encode its source line."""
    if op.has_trait(Trait.STAGED):
        return []
    texts = {name: _format_argument(value) for name, value in op.arguments.items()}
    if op.proto.engine:
        texts["engine"] = op.proto.engine
    if op.proto.HasField("device_option"):
        texts["device"] = describe_device(op)
    return [
        render_row(render_element("span", escape_unprintable(name), class_="note"), render_code(text))
        for name, text in texts.items()
    ]


def _format_argument(value: Any) -> str:
    match value:
        case float():
            return str(np.float32(value))  # the precision of the stored value
        case bytes():
            suffix = "…" if len(value) > _MAX_STRING_LENGTH else ""
            return repr(value[:_MAX_STRING_LENGTH].decode(errors="replace")) + suffix
        case proto.NetDef():
            return f"a net of {format_count(len(value.op), 'operator')}"
        case proto.TensorProto():
            return f"a tensor of shape {list(value.dims)}"
        case list() | tuple() | np.ndarray():
            items = [_format_argument(item) for item in value[:_MAX_LIST_LENGTH]]
            if len(value) > _MAX_LIST_LENGTH:
                items.append(f"… {len(value):,} in all")
            return f"[{', '.join(items)}]"
    return str(value)
