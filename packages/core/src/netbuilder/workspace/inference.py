"""Inference of the shapes and types of a net's blobs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netbuilder import proto
from netbuilder.core.blob import Blob, get_blob_name
from netbuilder.program_ir.analysis.type_inference import infer_output_types
from netbuilder.proto import tensors
from netbuilder.values import TensorType, ValueCategory, ValueType, get_value_type

from .workspace import Workspace


def read_blob_types(workspace: Workspace, names: Iterable[str]) -> dict[str, ValueType]:
    """Return the type of each of the blobs `names` that has a value in `workspace`."""
    with workspace.paused():
        values = ((name, workspace.peek_remote(name, required=False)) for name in names)
        return {name: get_value_type(value) for name, value in values if value is not None}


def make_tensor_types(shapes: Mapping[Blob, Sequence[int]], data_types: Mapping[Blob, int]) -> dict[str, ValueType]:
    """Return a tensor type for each blob in `shapes`. The default of `data_types` is float32."""
    data_types_by_name = {get_blob_name(blob): data_type for blob, data_type in data_types.items()}
    types = {}
    for blob, shape in shapes.items():
        name = get_blob_name(blob)
        dtype = tensors.decode_dtype(data_types_by_name.get(name, proto.TensorProto.FLOAT))
        types[name] = ValueType(None, (TensorType(dtype, tuple(shape), ValueCategory.ARRAY),))
    return types


def infer_shapes_and_types(
    nets: Sequence[proto.NetDef], input_types: Mapping[str, ValueType]
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Return the static shapes and the `DataType` codes of the tensors that `nets` read or write."""
    abstract_values: dict[str, Any] = dict(input_types)  # each is a type, a constant, or None if it is unknown
    for op in (op for net in nets for op in net.op):
        outputs = infer_output_types(op, [abstract_values.get(name) for name in op.input])
        abstract_values.update(zip(op.output, outputs, strict=True))

    shapes = {}
    data_types = {}
    for name, value in abstract_values.items():
        if value is None:
            continue
        value_type = value if isinstance(value, ValueType) else get_value_type(value)
        if value_type.container is not None or value_type.parts[0].dtype not in tensors.DTYPE_CODES:
            continue
        (tensor_type,) = value_type.parts
        data_types[name] = tensors.DTYPE_CODES[tensor_type.dtype]
        static_sizes = [size for size in tensor_type.shape if size is not None]
        if len(static_sizes) == len(tensor_type.shape):
            shapes[name] = static_sizes
    return shapes, data_types
