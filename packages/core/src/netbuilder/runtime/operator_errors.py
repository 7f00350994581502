"""The errors that the interpreter raises when an instruction fails."""

import traceback
from collections.abc import Container, Sequence
from typing import Any

from netbuilder.errors import (
    NetBuilderError,
    RunError,
    append_source_location,
    combine_error_types,
    format_source_location,
    get_source_label,
)
from netbuilder.operators import Trait
from netbuilder.program_ir.structured import Call, demangle_name
from netbuilder.values import get_value_type
from netbuilder.values.slots import BlobSlot

_MAX_INPUTS_SHOWN = 5


def format_call_location(call: Call) -> str:
    if call.task:
        return f"{call.source_location}\n  in task {call.task!r}"
    return call.source_location


def make_unset_blob_error(name: str, slot: BlobSlot, source_location: str) -> NetBuilderError:
    message = f"{demangle_name(name)!r} has no value: {slot.get_unset_reason()}"
    return combine_error_types(RunError, NameError)(append_source_location(source_location, message))


def make_condition_error(name: str, cause: TypeError, source_location: str) -> NetBuilderError:
    message = f"blob {demangle_name(name)!r}: {cause}"
    return combine_error_types(RunError, TypeError)(append_source_location(source_location, message))


def make_operator_error(
    call: Call, input_values: Sequence[Any], cause: Exception, staged_programs: Container[str]
) -> NetBuilderError:
    """Return a `RunError` that also has the built-in type of `cause`, with the location and input types of `call`."""
    if call.observer and isinstance(cause, RunError):
        error: NetBuilderError = cause
    else:
        error = combine_error_types(RunError, type(cause))(_format_failure(call, input_values, cause, staged_programs))
    error.origin = call.origin
    return error


def _format_failure(call: Call, input_values: Sequence[Any], cause: Exception, staged_programs: Container[str]) -> str:
    location = format_call_location(call)
    if call.operator.has_trait(Trait.RAISES):
        return append_source_location(location, str(cause))
    message = append_source_location(location, f"{call.title} failed: {str(cause).strip()}")
    if call.inputs:
        message += f"\n  with {_format_input_types(call, input_values, staged_programs)}"
    if call.operator.has_trait(Trait.CALLS_CALLBACK):  # the user's function has raised, so show its line
        frame = traceback.extract_tb(cause.__traceback__)[-1]
        raise_location = format_source_location(get_source_label(frame.filename), frame.lineno or 0, frame.line or "")
        message += f"\n  raised at {raise_location}"
    return message


def _format_input_types(call: Call, input_values: Sequence[Any], staged_programs: Container[str]) -> str:
    descriptions = [
        f"{call.get_input_label(index, staged_programs)}: {get_value_type(value)}"
        for index, value in enumerate(input_values[: len(call.inputs)])
    ]
    if len(descriptions) > _MAX_INPUTS_SHOWN:
        shown_count = _MAX_INPUTS_SHOWN - 1
        descriptions[shown_count:] = [f"and {len(descriptions) - shown_count} more"]
    return ", ".join(descriptions)
