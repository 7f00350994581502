"""The main graph of a model, with its declared inputs and outputs, and the model that contains it."""

from collections.abc import Collection, Mapping

import numpy as np

import onnx
from netbuilder.extend.tensor_ir import BOOL, INT64, Dim, Node, Untraceable
from netbuilder.extend.tracing import Tracer, create_placeholder, to_tracer
from netbuilder.extend.values import ValueType
from netbuilder.primitives import as_array
from onnx import helper, numpy_helper

from .builder import GraphBuilder, ModelContext, collect_read_values, get_element_type, make_value_info
from .errors import ExportError
from .rules import RULES
from .states import State, TypedSlot

_OPSET = 19
_MAX_WEIGHT_BYTES = (1 << 31) - (1 << 24)  # protobuf's limit, less a margin for the nodes


class MainGraph:
    def __init__(self, input_types: Mapping[str, ValueType], output_names: Collection[str]) -> None:
        """Declare the inputs, as new nodes of the active graph."""
        self.builder = GraphBuilder(ModelContext(RULES, [*input_types, *output_names]))
        self.inputs: dict[str, Tracer] = {}
        self._dim_names: dict[Dim, str] = {}
        self._outputs: list[tuple[str, onnx.ValueInfoProto]] = []  # each value, with its declaration
        for name, value_type in input_types.items():
            self.inputs[name] = create_placeholder(value_type)
            node = self.inputs[name].node
            self.builder.bind_input(node, name)
            for axis, dim in enumerate(node.shape):
                if isinstance(dim, Node):
                    is_batch_axis = len(input_types) == 1 and axis == 0
                    self._dim_names[dim] = "batch" if is_batch_axis else f"{name}.shape[{axis}]"

    def _declare_value(self, name: str, node: Node) -> onnx.ValueInfoProto:
        shape = [dim if isinstance(dim, int) else self._dim_names.get(dim) for dim in node.shape]
        return make_value_info(name, node, shape)

    def add_output(self, name: str, slot: int, exit_state: State) -> None:
        """Declare the final value of `slot` as an output, and select among its types if it has several."""
        builder = self.builder
        candidates = _collect_output_candidates(name, slot, exit_state)
        versions = {
            typed_slot: [version for version in exit_state.versions if typed_slot in version.typed_slots]
            for typed_slot in candidates
        }
        (_, first_node), *other_candidates = candidates.items()
        is_defined = exit_state.build_version_test([version for group in versions.values() for version in group])
        builder.emit_guard(is_defined, f"check that {name} has {len(first_node.shape)} axes")

        value = builder.emit_full(first_node)
        for typed_slot, node in other_candidates:
            then_branch = builder.create_child().build_subgraph([], [(builder.emit_full(node), node)])
            else_branch = builder.create_child().build_subgraph([], [(value, node)])
            condition = builder.emit_full(exit_state.build_version_test(versions[typed_slot]))
            value = builder.emit("If", condition, then_branch=then_branch, else_branch=else_branch)

        if name in self.inputs:
            name = builder.context.allocate_name(f"{name}_out", add_suffix=False)
        has_one_shape = all(node.shape == first_node.shape for node in candidates.values())
        declaration = self._declare_value(name, first_node) if has_one_shape else make_value_info(name, first_node)
        self._outputs.append((value, declaration))

    def build_model(self, name: str) -> onnx.ModelProto:
        graph = self._build_graph(name)
        read_values = collect_read_values(graph.node)
        weights = {key: array for key, array in self.builder.context.initializers.items() if key in read_values}
        byte_count = sum(array.nbytes for array in weights.values())
        if byte_count > _MAX_WEIGHT_BYTES:
            raise ExportError(f"the weights take {byte_count:,} bytes, but a model holds at most {_MAX_WEIGHT_BYTES:,}")
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="netbuilder")
        for weight_name, array in weights.items():
            element_type = get_element_type(array.dtype)
            tensor = model.graph.initializer.add(name=weight_name, data_type=element_type, dims=array.shape)
            tensor.raw_data = numpy_helper.tobytes_little_endian(array)
        return model

    def _build_graph(self, name: str) -> onnx.GraphProto:
        """Return the graph. Its outputs depend on the guards, so that no optimizer removes those."""
        builder = self.builder
        for value, declaration in self._outputs:
            if builder.guard_token:
                one = builder.emit_cast(builder.guard_token, BOOL, INT64)
                shape = builder.emit("Mul", builder.emit("Shape", value), one)
                value = builder.emit("Reshape", value, shape, allowzero=1)
            builder.nodes.append(helper.make_node("Identity", [value], [declaration.name]))
        inputs = [self._declare_value(input_name, tracer.node) for input_name, tracer in self.inputs.items()]
        return builder.build_graph(name, inputs, [declaration for _, declaration in self._outputs])


def _collect_output_candidates(name: str, slot: int, exit_state: State) -> dict[TypedSlot, Node]:
    """Return the final values of `slot` that have the highest rank, converted to the widest of all its dtypes."""
    try:
        values = {key: to_tracer(as_array(value)) for key, value in exit_state.values.items() if key.slot == slot}
    except (TypeError, Untraceable) as error:
        raise ExportError(f"output {name!r} is not a tensor of numbers: {error}") from None
    if not values:
        raise ExportError(f"output {name!r} never gets a value")
    rank = max(value.ndim for value in values.values())
    dtype = np.result_type(*(value.dtype for value in values.values()))
    return {key: value.astype(dtype).node for key, value in values.items() if value.ndim == rank}
