"""Layers without parameters, which wrap a function or one operator."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder import proto, schema
from netbuilder.core import Net
from netbuilder.operators import find_operator
from netbuilder.schema import Field, Struct

from ..layer import Model, ModelLayer
from ..type_table import BlobType

# By operator type and output index. Caffe2 declares a narrower dtype than the blob has, and programs check for it.
_DECLARED_DTYPES = {("TopK", 1): np.dtype(np.int32)}


class Functional(ModelLayer):
    """The operators that `function(net, input_record, output_record, **kwargs)` adds.

    `output_names_or_num` is 1 for a column, a larger number for a tuple, or names for a Struct. The output types are
    inferred, unless `output_dtypes` is one dtype for all outputs, or a list.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        output_names_or_num: int | str | Sequence[str],
        function: Callable[..., Any],
        name: str = "functional",
        output_dtypes: Any = None,
        tags: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, tags=tags)
        self.function = function
        self.arguments = kwargs
        record = self.create_record(_build_output_template(output_names_or_num))
        self.output_schema = record.all_scalars()[0] if output_names_or_num == 1 else record

        net = Net.from_proto(proto.NetDef(name="net"))
        self.add_operators(net)  # also reports invalid arguments at the line that creates the layer
        if output_dtypes is None:
            self._infer_output_types(net)
        else:
            self._set_output_types(output_dtypes)

    def _set_output_types(self, output_dtypes: Any) -> None:
        columns = self.output_schema.all_scalars()
        dtypes = output_dtypes if isinstance(output_dtypes, list) else [output_dtypes] * len(columns)
        if len(dtypes) != len(columns):
            self.raise_error(f"output_dtypes has {len(dtypes)} entries, but the layer has {len(columns)} outputs")
        for column, dtype in zip(columns, dtypes, strict=True):
            column.set_type(dtype)

    def _infer_output_types(self, net: Net) -> None:
        types = self.model.types
        inferred_types = types.infer_outputs(net, self.input_record.all_scalars())
        input_shapes = [types.get_blob_type(column).shape for column in self.input_record.all_scalars()]
        producers = {name: (op.type, index) for op in net.Proto().op for index, name in enumerate(op.output)}
        for column in self.output_schema.all_scalars():
            name = column().name
            if name not in inferred_types:
                continue
            dtype, shape = inferred_types[name]
            column.set_type(BlobType(_DECLARED_DTYPES.get(producers[name], dtype), shape).column_dtype)
            types.set_blob_type(column, dtype, shape)
            op_type, _ = producers[name]
            if shape in input_shapes and op_type != "Transpose":  # the axes are still in the input's order
                types.set_image_order(column, types.get_image_order(self.input_record))

    def add_ops(self, net: Net) -> None:
        self.function(net, self.input_record, self.output_schema, **self.arguments)


def _build_output_template(names_or_count: int | str | Sequence[str]) -> Field:
    if isinstance(names_or_count, int):
        return schema.RawTuple(names_or_count)
    names = [names_or_count] if isinstance(names_or_count, str) else names_or_count
    return Struct(*((name, schema.Scalar()) for name in names))


@functools.cache
def get_operator_layer(op_type: str) -> Callable[..., Functional]:
    """Return the constructor of a layer that applies the operator `op_type` to the columns of its input."""

    def add_operator(net: Net, inputs: Field, outputs: Field, **arguments: Any) -> None:
        net.add_operator(op_type, inputs.field_blobs(), outputs.field_blobs(), arguments)

    def create_layer(
        model: Model, input_record: Any, output_names_or_num: Any = None, name: str = op_type, **kwargs: Any
    ) -> Functional:
        operator = find_operator(op_type)
        if output_names_or_num is None:
            output_names_or_num = operator.outputs[0]
        if "order" in operator.arguments:
            input_order = model.types.get_image_order(schema.as_record(input_record))
            if input_order:
                kwargs.setdefault("order", input_order)
        layer = Functional(model, input_record, output_names_or_num, add_operator, name, **kwargs)
        model.types.set_image_order(layer.output_schema, kwargs.get("order"))
        return layer

    create_layer.__doc__ = find_operator(op_type).help
    return create_layer
