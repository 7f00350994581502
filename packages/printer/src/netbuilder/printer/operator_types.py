"""The types of the inputs and outputs of a program's operators."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from netbuilder.extend.program_ir import Origin, infer_input_type, infer_output_types
from netbuilder.extend.values import ValueType, get_value_type
from netbuilder.operators import Trait

from .outline import Op, Outline

_MAX_LOOKAHEAD = 256  # operators from the first read of an input to its weight, so that the time stays linear


class OperatorTypes(NamedTuple):
    """The abstract values of an operator's operands. Each is a `ValueType`, a constant number, or None if unknown."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]


def format_abstract_type(abstract_value: Any) -> str:
    """Return the type of `abstract_value`, or an empty string if it is unknown."""
    if abstract_value is None:
        return ""
    value_type = abstract_value if isinstance(abstract_value, ValueType) else get_value_type(abstract_value)
    return str(value_type).removesuffix("[]")


def infer_operator_types(
    outline: Outline, ops: Sequence[Op], blob_types: Mapping[str, ValueType]
) -> dict[Origin, OperatorTypes]:
    """Propagate types through `ops`, in order. `blob_types` are those of the blobs' current values."""
    known_types = dict(blob_types)
    known_types.update({blob: get_value_type(value) for blob, value in outline.captured.items() if value is not None})
    known_types.update({**outline.weight_types, **outline.input_types})
    abstract_values: dict[str, Any] = known_types | _infer_missing_inputs(ops, known_types)

    write_counts = Counter(blob for op in ops if not op.has_trait(Trait.UNSETS_OUTPUTS) for blob in op.outputs)
    last_writers = {blob: op for op in ops for blob in op.outputs}
    operator_types = {}
    for op in ops:
        inputs = [abstract_values.get(blob) for blob in op.inputs]
        for blob, result in itertools.zip_longest(op.outputs, _infer_outputs(op, inputs)):
            # A net may reuse a blob for values of any type. Its current value is that of the last writer.
            current_type = known_types.get(blob) if last_writers[blob] is op or outline.temporaries else None
            is_refined = write_counts[blob] == 1 and isinstance(result, ValueType) and result.covers(current_type)
            abstract_values[blob] = current_type if result is None or is_refined else result
        operator_types[op.origin] = OperatorTypes(inputs, [abstract_values[blob] for blob in op.outputs])
    return operator_types


def _infer_missing_inputs(ops: Sequence[Op], known_types: Mapping[str, ValueType]) -> dict[str, ValueType]:
    """Return the types that the weights imply for the inputs that have no value, or only a placeholder."""
    input_types = {}
    seen_blobs: set[str] = set()
    protos = [op.proto for op in ops]
    for index, op in enumerate(ops):
        for blob in op.inputs[:1]:
            is_missing = blob not in seen_blobs and (blob not in known_types or _is_placeholder(known_types[blob]))
            if is_missing and (
                input_type := infer_input_type(blob, protos[index : index + _MAX_LOOKAHEAD], known_types)
            ):
                input_types[blob] = input_type
        seen_blobs.update(op.inputs[:1], op.outputs)
    return input_types


def _is_placeholder(value_type: ValueType) -> bool:
    """Return whether this is the type of the vector with one element that exporters store for a model's input."""
    return value_type.container is None and value_type.parts[0].shape in ((0,), (1,))


def _infer_outputs(op: Op, inputs: Sequence[Any]) -> Sequence[Any]:
    if op.type == "PyRangeItem":
        return [get_value_type(0)] * len(op.outputs)
    try:
        return infer_output_types(op.proto, inputs) if op.definition else []
    except (TypeError, ValueError):  # its arguments are invalid, which a run would report
        return []
