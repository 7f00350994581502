"""The construction of ONNX graphs, into which nodes of the tensor IR are translated on demand."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

import onnx
from netbuilder.extend.tensor_ir import BOOL, INT64, Dim, FusionClass, Node, Primitive, get_active_graph, primitives
from onnx import helper

from .size_analysis import SizeAnalysis

# Emits the ONNX nodes for a node whose dependencies have been emitted, and returns the name of its compact value.
Rule: TypeAlias = Callable[["GraphBuilder", Node], str]


class ModelContext:
    """The state that all graphs of one model share."""

    def __init__(self, rules: Mapping[Primitive, Rule], reserved_names: Collection[str]) -> None:
        self.rules = rules
        self.initializers: dict[str, NDArray[Any]] = {}
        self.weight_names: dict[int, str] = {}  # the blob name of each array of the workspace, by its id
        self.full_axes: dict[Node, frozenset[int]] = {}  # the cache of `GraphBuilder.get_full_axes`
        self.size_analysis = SizeAnalysis()
        self._initializer_names: dict[Node, str] = {}
        self._used_names = set(reserved_names)
        self._suffixes = itertools.count()

    def allocate_name(self, prefix: str, add_suffix: bool = True) -> str:
        """Return a unique name. Without `add_suffix`, it has a numeric suffix only if `prefix` is already in use."""
        name = f"{prefix}_{next(self._suffixes)}" if add_suffix else prefix
        if name in self._used_names:
            return self.allocate_name(prefix)
        self._used_names.add(name)
        return name

    def add_initializer(self, constant: Node) -> str:
        if constant not in self._initializer_names:
            array = constant.params.value
            blob_name = self.weight_names.get(id(array)) if array.size > 1 else None
            name = self.allocate_name(blob_name or "constant", add_suffix=not blob_name)
            self._initializer_names[constant] = name
            self.initializers[name] = array
        return self._initializer_names[constant]


class GraphBuilder:
    """Builds the main graph, or the body of a `Loop` or a branch of an `If` within the graph of `parent`.

    ONNX values are identified by their names. The *compact* value of a node broadcasts to the node's shape: it has
    size 1 on the axes along which the node only repeats. The *full* value has exactly the node's shape.
    """

    def __init__(self, context: ModelContext, parent: "GraphBuilder | None" = None) -> None:
        self.context = context
        self.nodes: list[onnx.NodeProto] = []
        self.depth: int = parent.depth + 1 if parent else 0
        self.guard_token: str | None = None  # a true bool that depends on all guards so far
        self._compact_values: ChainMap[Node, str] = parent._compact_values.new_child() if parent else ChainMap()
        self._emitted_guards: ChainMap[Node, None] = parent._emitted_guards.new_child() if parent else ChainMap()

    def create_child(self) -> "GraphBuilder":
        return GraphBuilder(self.context, self)

    # ONNX operators

    def emit(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Append an operator that has one output, and return that output."""
        return self.emit_multi_output(op_type, inputs, 1, **attributes)[0]

    def emit_multi_output(self, op_type: str, inputs: Sequence[str], output_count: int, **attributes: Any) -> list[str]:
        outputs = [self.context.allocate_name(op_type.lower()) for _ in range(output_count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs

    def emit_constant(self, value: Any, dtype: DTypeLike = INT64) -> str:
        return self.context.add_initializer(get_active_graph().add_constant(np.asarray(value, dtype)))

    def emit_cast(self, value: str, source_dtype: DTypeLike, target_dtype: DTypeLike) -> str:
        if np.dtype(source_dtype) == np.dtype(target_dtype):
            return value
        return self.emit("Cast", value, to=get_element_type(target_dtype))

    def emit_int_vector(self, dims: Sequence[Dim]) -> str:
        """Return the int64 vector of `dims`, each of which is an int or a scalar node."""
        if all(isinstance(dim, int) for dim in dims):
            return self.emit_constant(dims)
        axes = self.emit_constant([0])
        elements = [
            self.emit_constant([dim]) if isinstance(dim, int) else self.emit("Unsqueeze", self.emit_full(dim), axes)
            for dim in dims
        ]
        return self.emit("Concat", *elements, axis=0)

    def emit_reshape(self, value: str, dims: Sequence[Dim]) -> str:
        if sum(isinstance(dim, Node) for dim in dims) == 1 and 0 not in dims:
            static_dims = [-1 if isinstance(dim, Node) else dim for dim in dims]
            return self.emit("Reshape", value, self.emit_int_vector(static_dims))
        return self.emit("Reshape", value, self.emit_int_vector(dims), allowzero=1)

    # Nodes of the tensor IR

    def has_value(self, node: Node) -> bool:
        """Return whether the value of `node` is in scope in this graph."""
        return node.primitive is primitives.CONSTANT or node in self._compact_values

    def bind_input(self, node: Node, value: str) -> None:
        """Define the input `node` as `value`, and define those of its dynamic sizes that have no value yet."""
        self._compact_values[node] = value
        for axis, dim in enumerate(node.shape):
            if isinstance(dim, Node) and not self.has_value(dim):
                self._compact_values[dim] = self.emit("Gather", self.emit("Shape", value), self.emit_constant(axis))
                self.context.size_analysis.axis_sizes.add(dim)

    def emit_compact(self, root: Node) -> str:
        """Translate `root` and its dependencies, unless they are in scope, and return its compact value."""
        if root.primitive is primitives.CONSTANT:
            return self.context.add_initializer(root)
        stack = [root]
        while stack:
            missing = [dependency for dependency in stack[-1].dependencies if not self.has_value(dependency)]
            if missing:
                stack += reversed(missing)
                continue
            node = stack.pop()
            if not self.has_value(node):
                self._compact_values[node] = self.context.rules[node.primitive](self, node)
                self.get_full_axes(node)  # fills the cache in topological order, which bounds its recursion
        return self._compact_values[root]

    def emit_full(self, node: Node) -> str:
        value = self.emit_compact(node)
        full_axes = self.get_full_axes(node)
        repeats = [1 if axis in full_axes else dim for axis, dim in enumerate(node.shape)]
        if all(count == 1 for count in repeats):
            return value
        return self.emit("Expand", value, self.emit_int_vector(repeats))

    def get_full_axes(self, node: Node) -> frozenset[int]:
        """Return the axes on which the compact value of `node` has the node's size, except those of size 1."""
        cache = self.context.full_axes
        if node not in cache:
            axes: Iterable[int | None] = range(len(node.shape))
            if node.primitive is primitives.VIEW:
                axes = (node.params.axes[axis] for axis in self.get_full_axes(node.inputs[0]))
            elif node.primitive.fusion_class is FusionClass.ELEMENTWISE:
                axes = (axis for operand in node.inputs for axis in self.get_full_axes(operand))
            cache[node] = frozenset(axis for axis in axes if axis is not None and node.shape[axis] != 1)
        return cache[node]

    # Guards

    def emit_guard(self, guard: Node, description: str) -> None:
        """Make the model fail unless `guard` is true. ONNX has no assertion, so this uses an out-of-range index."""
        if guard in self._emitted_guards or self.context.size_analysis.is_always_true(guard):
            return
        self._emitted_guards[guard] = None
        index = self.emit_cast(self.emit("Not", self.emit_full(guard)), BOOL, INT64)
        node_name = self.context.allocate_name(description, add_suffix=False)
        token = self.emit("Gather", self.emit_constant([True], BOOL), index, name=node_name)
        self.guard_token = self.add_guard_dependency(token)

    def add_guard_dependency(self, condition: str) -> str:
        """Return a value that equals the bool `condition`, and depends on all guards so far."""
        return self.emit("And", self.guard_token, condition) if self.guard_token else condition

    def emit_guard_token(self) -> str:
        return self.guard_token or self.emit_constant(True, BOOL)

    # Finished graphs

    def build_subgraph(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[tuple[str, Node]]
    ) -> onnx.GraphProto:
        """Return the graph for an `If` or a `Loop`. Each output is a value, and a node with its dtype and rank."""
        output_infos = [make_value_info(self.emit("Identity", value), node) for value, node in outputs]
        return self.build_graph(self.context.allocate_name("graph"), inputs, output_infos)

    def build_graph(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """Return the graph, without dead nodes."""
        live_values = {output.name for output in outputs}
        live_nodes = []
        for node in reversed(self.nodes):
            if not live_values.isdisjoint(node.output):
                live_nodes.append(node)
                live_values.update(collect_read_values([node]))
        return helper.make_graph(live_nodes[::-1], name, inputs, outputs)


def collect_read_values(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Return the values that `nodes` and their subgraphs read."""
    values: set[str] = set()
    for node in nodes:
        values.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                values.update(collect_read_values(attribute.g.node))
    return values


def get_element_type(dtype: DTypeLike) -> int:
    """Return the `TensorProto.DataType` for `dtype`."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def make_value_info(name: str, node: Node, shape: Sequence[int | str | None] | None = None) -> onnx.ValueInfoProto:
    """Declare a value with the dtype and the rank of `node`. By default all its sizes are unknown."""
    if shape is None:
        shape = [None] * len(node.shape)
    return helper.make_tensor_value_info(name, get_element_type(node.dtype), shape)
