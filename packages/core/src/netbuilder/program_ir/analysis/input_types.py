"""Inference of the type of a model's input from the weights that it is multiplied with."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from netbuilder import proto
from netbuilder.operators import get_operators
from netbuilder.proto.arguments import get_argument_value
from netbuilder.values import TensorType, ValueCategory, ValueType

from .type_inference import infer_output_types

_Shape = tuple[int | None, ...]


def infer_input_type(name: str, ops: Sequence[proto.OperatorDef], types: Mapping[str, ValueType]) -> ValueType | None:
    """Return the type that `ops` require of their input `name`, given the `types` of the weights, or None.

    Sizes that the weights leave open, such as those of the batch and of an image, are dynamic.
    """
    derived_blobs = {name}
    path: list[proto.OperatorDef] = []
    for op in ops:
        if derived_blobs.isdisjoint(op.input):
            derived_blobs.difference_update(op.output)
            continue
        weight_type = types.get(op.input[1]) if len(op.input) > 1 and op.input[1] not in derived_blobs else None
        if weight_type and (required_type := _get_required_type(op, weight_type)):
            read_types = {blob: types[blob] for step in path for blob in step.input if blob in types}
            path_types = _propagate_types(path, read_types | {name: required_type})
            return required_type if required_type.covers(path_types.get(op.input[0])) else None
        path.append(op)
        derived_blobs.update(op.output)
    return None


def _get_required_type(op: proto.OperatorDef, weight_type: ValueType) -> ValueType | None:
    """Return the type of the first input of `op` that its second input implies."""
    if weight_type.container is not None:
        return None
    dtype, weight_shape, _ = weight_type.parts[0]
    static_shape = [size for size in weight_shape if size is not None]
    if len(static_shape) < max(len(weight_shape), 2):
        return None
    arguments = {argument.name: get_argument_value(argument) for argument in op.arg}
    shape = _get_image_shape(op.type, static_shape, arguments) or _get_matrix_shape(op.type, static_shape, arguments)
    return ValueType(None, (TensorType(dtype, shape, ValueCategory.ARRAY),)) if shape else None


def _get_image_shape(op_type: str, weight_shape: Sequence[int], arguments: Mapping[str, Any]) -> _Shape | None:
    is_channels_last = arguments.get("order") == b"NHWC"
    group = arguments.get("group", 1)
    if op_type == "ConvTranspose":
        channel_count = weight_shape[0]
    elif op_type in ("Conv", "Conv1D", "Conv2D", "Conv3D") and isinstance(group, int):
        channel_count = weight_shape[-1 if is_channels_last else 1] * group
    else:
        return None
    spatial_sizes = (None,) * (len(weight_shape) - 2)
    return (None, *spatial_sizes, channel_count) if is_channels_last else (None, channel_count, *spatial_sizes)


def _get_matrix_shape(op_type: str, weight_shape: Sequence[int], arguments: Mapping[str, Any]) -> _Shape | None:
    has_default_axes = all(arguments.get(name, 1) == 1 for name in ("axis", "axis_w", "axis_a", "axis_b"))
    if op_type not in ("FC", "FCTransposed", "MatMul") or not has_default_axes:
        return None
    has_transposed_weight = op_type == "FC" or arguments.get("trans_b")
    inner_size = math.prod(weight_shape[1:]) if has_transposed_weight else weight_shape[0]
    return (inner_size, None) if arguments.get("trans_a") else (None, inner_size)


def _propagate_types(ops: Sequence[proto.OperatorDef], types: Mapping[str, ValueType]) -> dict[str, Any]:
    """Return the abstract values of the blobs after `ops`. It is empty if an operator is unknown or invalid."""
    abstract_values: dict[str, Any] = dict(types)
    for op in ops:
        if op.type not in get_operators():
            return {}
        try:
            outputs = infer_output_types(op, [abstract_values.get(name) for name in op.input])
        except (TypeError, ValueError):
            return {}
        abstract_values.update(zip(op.output, outputs, strict=False))
    return abstract_values
