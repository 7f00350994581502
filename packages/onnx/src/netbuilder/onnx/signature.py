"""The inputs and outputs of a model: which blobs they are, and their names and types."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.core import Net
from netbuilder.errors import suggest_names
from netbuilder.extend.building import as_tensor, get_blob_name, to_list
from netbuilder.extend.values import TensorType, ValueCategory, ValueType, get_value_type

from .errors import ExportError


def _is_record(value: Any) -> bool:
    return hasattr(type(value), "field_blobs")


def list_blob_names(blobs: Any) -> list[str]:
    """Return the distinct names in a blob, a record, or a list or the keys of a mapping of them."""
    flat_blobs: list[Any] = []
    for item in list(blobs) if isinstance(blobs, Mapping) else to_list(blobs):
        flat_blobs += item.field_blobs() if _is_record(item) else [item]
    return list(dict.fromkeys(map(get_blob_name, flat_blobs)))


def get_default_inputs(program: Any) -> Any:
    if not isinstance(program, Net):
        raise ExportError(
            f"only a net has default inputs and outputs, but `program` is a {type(program).__name__}; pass "
            "inputs=[...] and outputs=[...]. For the edited source of a loaded `model`, those are `model.inputs` and "
            "`model.outputs`"
        )
    if program.input_record() is not None:
        return program.input_record()
    # Nets also list their weights as external inputs, after the data.
    net = program.Proto()
    if net.external_input:
        return [net.external_input[0]]
    return list(net.op[0].input[:1]) if net.op else []


def get_default_outputs(program: Any) -> Any:
    if not isinstance(program, Net):
        raise ExportError(
            f"only a net has default outputs, but `program` is a {type(program).__name__}; pass outputs=[...]"
        )
    if program.output_record() is not None:
        return program.output_record()
    net = program.Proto()
    if net.external_output:
        return list(net.external_output)
    return list(net.op[-1].output[:1]) if net.op else []


def assign_output_names(outputs: Any, input_names: Sequence[str]) -> dict[str, str]:
    """Return the name in the model of each output blob: its field name if `outputs` is a record, or else its own."""
    blob_names = list_blob_names(outputs)
    output_names = {name: name for name in blob_names}
    if _is_record(outputs):
        for blob, field_name in zip(outputs.field_blobs(), outputs.field_names(), strict=True):
            if field_name and field_name not in [*input_names, *blob_names]:
                output_names[get_blob_name(blob)] = field_name
    return output_names


def infer_input_types(
    inputs: Any, dynamic: Mapping[Any, Sequence[int]], values: Mapping[str, Any], records: Sequence[Any]
) -> dict[str, ValueType]:
    """Return the type of each input: that of its example, of its field in `records`, or of its current value."""
    names = list_blob_names(inputs)
    dynamic_axes = {get_blob_name(blob): axes for blob, axes in dynamic.items()}
    for name in dynamic_axes:
        if name not in names:
            raise ExportError(f"`dynamic` has {name!r}, which is not an input.{suggest_names(name, names)}")

    examples = dict(values)
    for record in records:
        for blob, dtype in zip(record.field_blobs(), record.field_types(), strict=True):
            if dtype.base.kind != "V":
                examples[get_blob_name(blob)] = np.empty(0, dtype)
    if isinstance(inputs, Mapping):
        examples |= {get_blob_name(blob): as_tensor(example) for blob, example in inputs.items()}
    return {name: _infer_input_type(name, examples.get(name), dynamic_axes.get(name)) for name in names}


def _infer_input_type(name: str, example: Any, dynamic_axes: Sequence[int] | None) -> ValueType:
    if example is None:
        raise ExportError(f"the type of input {name!r} is unknown. Feed it, or pass inputs={{{name!r}: example}}")
    value_type = get_value_type(example)
    if value_type.container or not value_type.is_traceable:
        raise ExportError(f"input {name!r} is {value_type}; it must be bools, integers, float32 or float64")
    dtype, shape, category = value_type.parts[0]
    if dynamic_axes is None:
        dynamic_axes = [0] if shape else []
    if not all(0 <= axis < len(shape) for axis in dynamic_axes):
        raise ExportError(f"input {name!r} is {value_type}, so it does not have the axes {list(dynamic_axes)}")
    sizes = tuple(None if axis in dynamic_axes else size for axis, size in enumerate(shape))
    return ValueType(None, (TensorType(dtype, sizes, ValueCategory.ARRAY if shape else category),))
