"""The tracing of `update_rows`, whose step function becomes a graph of its own."""

import math
from collections.abc import Callable, Sequence

from netbuilder.tensor_ir import INT64, Graph, Node, Untraceable, get_active_graph, primitives, topological_sort
from netbuilder.tensor_ir.primitives import RowUpdateBody
from netbuilder.values import Array

from ..tracer import Tracer, to_tracer
from .casting import cast

_MAX_ROW_SIZE = 1 << 12  # in elements


class _BodyOutliner:
    """Copies the nodes that depend on `rows` into a new graph. Loop-invariant nodes become its inputs."""

    def __init__(self, rows: Sequence[Node]) -> None:
        self.graph = Graph()
        self.invariants: list[Node] = []  # in the outer graph
        self.copies = {row: self.graph.add_input(row.dtype, row.shape) for row in rows}
        self._varying = set(rows)

    def outline_results(self, results: Sequence[Node]) -> list[Node]:
        for node in topological_sort(results):
            if not self._varying.isdisjoint(node.inputs):
                self._varying.add(node)
                self._copy_node(node)
        return [self._import_operand(result) for result in results]

    def _copy_node(self, node: Node) -> None:
        inputs = [self._import_operand(operand) for operand in node.inputs]
        self.copies[node] = self.graph.add_node(node.primitive, inputs, node.dtype, node.shape, *node.params)

    def _import_operand(self, node: Node) -> Node:
        if node.primitive is primitives.CONSTANT and not node.shape:
            return self.graph.add_constant(node.params.value)
        if node not in self.copies:
            if node.primitive is primitives.VIEW and node.shape[:1] == (1,):  # a broadcast to the shape of a row
                self._copy_node(node)
            else:
                self.invariants.append(node)
                self.copies[node] = self.graph.add_input(node.dtype, node.shape)
        return self.copies[node]


def update_rows(
    step: Callable[..., Sequence[Array]], tables: Sequence[Array], indices: Array, operands: Sequence[Array]
) -> list[Tracer]:
    """Trace `step` on one row of each of `tables` and `operands`, and return the arrays that it updates."""
    graph = get_active_graph()
    arrays = [to_tracer(x).node for x in (*tables, *operands)]
    for array in arrays:
        row_size = math.prod(dim if isinstance(dim, int) else math.inf for dim in array.shape[1:])
        if row_size > _MAX_ROW_SIZE:
            raise Untraceable(f"the rows of {Tracer(array)} have a dynamic size, or more than {_MAX_ROW_SIZE} elements")
    rows = [graph.add_input(array.dtype, (1, *array.shape[1:])) for array in arrays]
    new_rows = step(*map(Tracer, rows))
    results = [cast(to_tracer(new_row), row.dtype).node for new_row, row in zip(new_rows, rows, strict=False)]
    if not set(rows).isdisjoint(topological_sort(graph.guards)):
        raise Untraceable("its step function has a guard on the values of the rows")

    outliner = _BodyOutliner(rows)
    body_results = outliner.outline_results(results)

    # A read-only operand that is a selection of rows is read through its indices, and never materialized.
    gathered_operands = []
    gather_indices = []
    for index in range(max(len(tables), len(results)), len(arrays)):
        array = arrays[index]
        if array.primitive is primitives.GATHER and array.is_row_selection:
            gathered_operands.append(index)
            gather_indices.append(array.inputs[1].inputs[0])
            arrays[index] = array.inputs[0]

    body = RowUpdateBody(
        function=step,
        graph=outliner.graph,
        table_count=len(tables),
        rows=[outliner.copies[row] for row in rows],
        invariants=[outliner.copies[node] for node in outliner.invariants],
        gathered_operands=gathered_operands,
        results=body_results,
    )
    inputs = [*arrays, cast(to_tracer(indices), INT64).node, *outliner.invariants, *gather_indices]
    return [
        Tracer(graph.create_node(primitives.UPDATE_ROWS, inputs, array.dtype, array.shape, body, result_index))
        for result_index, array in enumerate(arrays[: len(results)])
    ]
