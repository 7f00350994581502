"""Redundant finite-guard elimination. NaN propagates through most primitives, so a few guards imply the others."""

import functools

import numpy as np

from netbuilder.tensor_ir import Graph, Node, primitives
from netbuilder.tracing import Tracer
from netbuilder.values import Array

from ..regions import Region

_DATA_MOVEMENT = {primitives.COPY, primitives.VIEW, primitives.RESHAPE}

# If the result of one of these is finite, so are all of its operands.
_NAN_PROPAGATING_PRIMITIVES = _DATA_MOVEMENT | {
    primitives.ADD,
    primitives.SUBTRACT,
    primitives.MULTIPLY,
    primitives.NEGATIVE,
    primitives.ABSOLUTE,
    primitives.SQRT,
    primitives.LOG,
    primitives.MATMUL,
}

# If all the operands of one of these are finite, so is its result.
_FINITE_PRESERVING_PRIMITIVES = _DATA_MOVEMENT | {
    primitives.NEGATIVE,
    primitives.ABSOLUTE,
    primitives.MAXIMUM,
    primitives.MINIMUM,
    primitives.TANH,
    primitives.SIN,
    primitives.COS,
    primitives.WHERE,
    primitives.GATHER,
    primitives.RESIZE,
    primitives.SORT,
}


def merge_finite_guards(region: Region) -> None:
    """In each block, replace the guards for finite values by a last one, on the arrays that imply all the others."""
    for block in region.blocks:
        with block.graph.record_nodes():
            _merge_graph_guards(block.graph)


def _merge_graph_guards(graph: Graph) -> None:
    guards_by_array = {graph.finite_guards[guard]: guard for guard in graph.guards if guard in graph.finite_guards}
    if not guards_by_array:
        return
    guarded_arrays = set(guards_by_array) - _find_finite_by_operands(graph, set(guards_by_array))
    guarded_arrays -= _find_finite_by_results(graph, guarded_arrays)

    graph.guards[:] = [guard for guard in graph.guards if guard not in graph.finite_guards]
    conditions: list[Array] = [Tracer(guard) for array, guard in guards_by_array.items() if array in guarded_arrays]
    if conditions:
        graph.add_guard(functools.reduce(np.bitwise_and, conditions).node)


def _find_finite_by_operands(graph: Graph, guarded_arrays: set[Node]) -> set[Node]:
    """Return the nodes that are finite because their operands are: a forward analysis."""
    finite_nodes = set[Node]()
    derived_nodes = set[Node]()
    for node in graph.nodes:
        float_operands = (operand for operand in node.inputs if operand.dtype.kind == "f")
        if node.primitive in _FINITE_PRESERVING_PRIMITIVES and finite_nodes.issuperset(float_operands):
            derived_nodes.add(node)
            finite_nodes.add(node)
        elif node in guarded_arrays or (node.primitive is primitives.CONSTANT and np.isfinite(node.params.value).all()):
            finite_nodes.add(node)
    return derived_nodes


def _find_finite_by_results(graph: Graph, guarded_arrays: set[Node]) -> set[Node]:
    """Return the nodes that are finite because a result that depends on them is: a backward analysis."""
    implied_nodes = set[Node]()
    for node in reversed(graph.nodes):
        is_finite = node in guarded_arrays or node in implied_nodes
        if not is_finite or 0 in node.shape or node.has_strong_zero:
            continue
        is_sum = node.primitive is primitives.REDUCE and node.params.combiner is primitives.ADD
        if is_sum or node.primitive in _NAN_PROPAGATING_PRIMITIVES:
            implied_nodes.update(node.inputs)
        elif node.primitive in (primitives.DIVIDE, primitives.CAST):
            implied_nodes.add(node.inputs[0])

    # The graph computes the transpose of a matmul as a matmul of its own.
    matmuls = [node for node in implied_nodes if node.primitive is primitives.MATMUL and len(node.shape) == 2]
    implied_nodes.update(Tracer(node).T.node for node in matmuls)
    return implied_nodes
