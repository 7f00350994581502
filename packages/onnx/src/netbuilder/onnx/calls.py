"""The translation of one operator call: constant folding if its inputs are concrete, and tracing otherwise."""

import contextlib
import contextvars
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.errors import append_source_location
from netbuilder.extend.program_ir import Apply, Call, Instruction, demangle_name, encode_slot_mask
from netbuilder.extend.tensor_ir import Untraceable, get_active_graph
from netbuilder.extend.tracing import Tracer, to_tracer
from netbuilder.extend.values import assemble_parts, get_parts, get_value_type
from netbuilder.operators import Trait

from .builder import GraphBuilder
from .states import UnrepresentableValue, list_nodes


class PathFailure(Exception):
    """Raised at an instruction at which every run that reaches it fails."""


def is_needed(instruction: Instruction, live_after: int) -> bool:
    """Return whether the model needs `instruction`. Operators without outputs are needed, unless they only log."""
    if not isinstance(instruction, Apply):
        return True
    if not instruction.writes:
        return not instruction.call.operator.has_trait(Trait.LOGS)
    return bool(encode_slot_mask(instruction.writes) & live_after)


def translate_call(instruction: Apply, inputs: Sequence[Any], live_after: int, builder: GraphBuilder) -> Sequence[Any]:
    """Return the results of an operator, and emit its guards and the results whose slots are in `live_after`."""
    call = instruction.call
    for name, value in zip(call.reads, inputs, strict=True):
        if value is None and call.operator.takes != "unset":
            message = f"{call.title} reads {demangle_name(name)!r}, which has no value"
            raise PathFailure(append_source_location(call.source_location, message))

    is_constant = all(map(_is_concrete, inputs))
    try:
        if is_constant:  # an empty context has no active graph
            return contextvars.Context().run(_call_ignoring_float_errors, instruction, inputs)
        results = _trace_call(instruction, inputs)
    except Untraceable:
        raise
    except Exception as error:
        if is_constant or not call.outputs:
            raise PathFailure(append_source_location(call.source_location, f"{call.title} failed: {error!r}")) from None
        input_types = ", ".join(str(get_value_type(value)) for value in inputs[: len(call.inputs)])
        raise Untraceable(f"it fails on {input_types}: {error}") from None

    for guard in list(get_active_graph().guards):
        builder.emit_guard(guard, _describe_guard(call))
    for slot, result in zip(instruction.writes, results, strict=True):
        if live_after >> slot & 1:
            for node in list_nodes(result):
                builder.emit_compact(node)
    return results


def _is_concrete(value: Any) -> bool:
    if isinstance(value, UnrepresentableValue):
        return False
    return not any(isinstance(part, Tracer) for part in get_parts(value))


def _describe_guard(call: Call) -> str:
    description = f"check of the sizes and values for {call.title}"
    file_and_line = call.source_location.partition(": ")[0]
    return f"{description} at {file_and_line}" if file_and_line else description


def _call_ignoring_float_errors(instruction: Apply, inputs: Sequence[Any]) -> Sequence[Any]:
    with np.errstate(all="ignore"):
        return instruction.function(*inputs)


def _trace_call(instruction: Apply, inputs: Sequence[Any]) -> Sequence[Any]:
    """Trace an operator. If it accepts concrete vectors, they stay concrete, which folds shapes and statistics."""
    for value in inputs:
        if isinstance(value, UnrepresentableValue):
            raise Untraceable("an input is text or an object that varies at run time")
        if value is not None and not get_value_type(value).is_traceable:
            raise Untraceable(f"an input has the unsupported type {get_value_type(value)}")
    if any(map(_is_concrete_vector, inputs)):
        with contextlib.suppress(Exception):
            operands = [value if _is_concrete_vector(value) else _convert_to_tracers(value) for value in inputs]
            return _record_call(instruction, operands)
    return _record_call(instruction, list(map(_convert_to_tracers, inputs)))


def _record_call(instruction: Apply, inputs: Sequence[Any]) -> Sequence[Any]:
    """Call the operator, after which the active graph has only the guards of this call."""
    get_active_graph().guards.clear()
    return _call_ignoring_float_errors(instruction, inputs)


def _is_concrete_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim <= 1


def _convert_to_tracers(value: Any) -> Any:
    if value is None:
        return None
    return assemble_parts(get_value_type(value).container, list(map(to_tracer, get_parts(value))))
