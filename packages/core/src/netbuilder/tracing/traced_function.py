"""A function as a graph, which can be evaluated on arrays or inlined into another trace."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder.tensor_ir import Graph, Node, get_active_graph, is_tracing, primitives, topological_sort
from netbuilder.tensor_ir.evaluator import run_nodes
from netbuilder.values import Array, ValueCategory, ValueType, assemble_parts, get_parts, get_value_type

from .numpy_rules.strong_zero import STRONG_OPERATIONS
from .tracer import Tracer, create_placeholder, to_dims, to_tracer


class TracedFunction:
    """`function`, traced once. Each item of `signature` is the `ValueType` of an argument, or its static value."""

    def __init__(self, function: Callable[..., Sequence[Any]], signature: Sequence[Any]) -> None:
        with Graph(is_for_library=True).record_nodes() as graph:
            arguments = [create_placeholder(item) if isinstance(item, ValueType) else item for item in signature]
            self._outputs = [
                (get_value_type(result).container, [to_tracer(part) for part in get_parts(result)])
                for result in function(*arguments)
            ]
        self._input_nodes = {
            index: [part.node for part in get_parts(arguments[index])]
            for index, item in enumerate(signature)
            if isinstance(item, ValueType)
        }
        roots = [part.node for _, parts in self._outputs for part in parts]
        self._guards = graph.guards
        self._inlined_nodes = _list_computed_nodes([*graph.guards, *roots])
        # A guard on float values only deoptimizes compiled code to NumPy, which evaluation calls anyway.
        self._evaluated_guards = [guard for guard in graph.guards if not _depends_on_float_input(guard)]
        self._evaluated_nodes = _list_computed_nodes([*self._evaluated_guards, *roots])

    def __call__(self, *arguments: Any) -> list[Any]:
        is_traced = is_tracing()
        values: dict[Any, Any] = {}
        for index, nodes in self._input_nodes.items():
            for node, part in zip(nodes, get_parts(arguments[index]), strict=True):
                values[node] = to_tracer(part).node if is_traced else np.asarray(part)
                values.update(zip(node.shape, values[node].shape, strict=True))
        return self._inline_graph(values) if is_traced else self._evaluate_graph(values)

    def _inline_graph(self, copies: dict[Any, Any]) -> list[Any]:
        """Copy the nodes into the active graph. `copies` maps each input to a node, or to an int for a static size."""
        for node in self._inlined_nodes:
            copies[node] = _copy_node(node, copies)
        for guard in self._guards:
            get_active_graph().add_guard(copies[guard])
        return [
            assemble_parts(container, [Tracer(copies[part.node], part.category) for part in parts])
            for container, parts in self._outputs
        ]

    def _evaluate_graph(self, values: dict[Any, Any]) -> list[Any]:
        run_nodes(self._evaluated_nodes, values)
        if not all(values[guard] for guard in self._evaluated_guards):
            shapes = [values[node].shape for nodes in self._input_nodes.values() for node in nodes]
            raise ValueError(f"the sizes or indices of the inputs do not fit each other: the shapes are {shapes}")
        return [
            assemble_parts(container, [_convert_to_category(values[part.node], part.category) for part in parts])
            for container, parts in self._outputs
        ]


def _copy_node(node: Node, copies: dict[Any, Any]) -> Node:
    graph = get_active_graph()
    if node.primitive is primitives.CONSTANT:
        return graph.add_constant(node.params.value)
    inputs = [to_tracer(copies[x]).node if isinstance(copies[x], int) else copies[x] for x in node.inputs]
    if node.has_strong_zero:  # its lowering depends on the graph, and on which operands are constants there
        result: Tracer = STRONG_OPERATIONS[node.primitive](*map(Tracer, inputs))
        return result.node
    dims = [dim if isinstance(dim, int) else copies[dim] for dim in node.shape]
    shape = to_dims(dim if isinstance(dim, int) else Tracer(dim) for dim in dims)
    return graph.add_node(node.primitive, inputs, node.dtype, shape, *node.params)


def _list_computed_nodes(roots: Sequence[Node]) -> list[Node]:
    return [node for node in topological_sort(roots) if node.primitive is not primitives.INPUT]


def _depends_on_float_input(guard: Node) -> bool:
    return any(node.primitive is primitives.INPUT and node.dtype.kind == "f" for node in topological_sort([guard]))


def _convert_to_category(value: Array, category: ValueCategory) -> Array:
    array = np.asarray(value)
    if category is ValueCategory.ARRAY:
        return array
    return array[()] if category is ValueCategory.SCALAR else array.item()
