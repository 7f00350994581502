"""Moves a change of indices from the result of an elementwise expression to its operands."""

from collections.abc import Callable

from netbuilder.tensor_ir import FusionClass, Node, get_active_graph, primitives

from ..tracer import Tracer

_MAX_EXPRESSION_SIZE = 48  # nodes


def list_array_operands(expression: Node) -> list[Node]:
    """Return the arrays of which `expression` is an elementwise function, or none if it has too many nodes."""
    nodes = [expression]
    for node in nodes:
        if len(nodes) > _MAX_EXPRESSION_SIZE:
            return []
        if _is_elementwise(node):
            nodes += [operand for operand in dict.fromkeys(node.inputs) if operand.shape and operand not in nodes]
    return [node for node in nodes if not _is_elementwise(node)]


def replace_array_operands(expression: Node, replace: Callable[[Node], Tracer]) -> Tracer:
    """Return `expression` with `replace` applied to each of its array operands. The results must have one shape."""
    copies: dict[Node, Node] = {}

    def copy_node(node: Node) -> Node:
        if not node.shape:
            return node
        if node not in copies and _is_elementwise(node):
            inputs = list(map(copy_node, node.inputs))
            copies[node] = get_active_graph().apply_primitive(node.primitive, inputs, *node.params, dtype=node.dtype)
        elif node not in copies:
            copies[node] = replace(node).node
        return copies[node]

    return Tracer(copy_node(expression))


def has_transposed_operands(x: Tracer) -> bool:
    """Return whether the matrix `x` is computed from transposes, and otherwise only from broadcast vectors."""
    operands = list_array_operands(x.node) if x.ndim == 2 else []
    matrices = [node for node in operands if not _is_broadcast_vector(node)]
    return bool(matrices) and all(node.is_transposed for node in matrices)


def transpose_operands(x: Tracer) -> Tracer:
    """Return `x.T` as an elementwise function of transposes, which cancel those that `x` is computed from."""
    return replace_array_operands(x.node, lambda operand: Tracer(operand).T)


def _is_elementwise(node: Node) -> bool:
    return node.primitive.fusion_class is FusionClass.ELEMENTWISE


def _is_broadcast_vector(node: Node) -> bool:
    return node.primitive is primitives.VIEW and sum(axis is not None for axis in node.params.axes) < 2
