"""Guards that an array holds neither NaN nor infinity."""

import numpy as np

from netbuilder.tensor_ir import Node, get_active_graph, primitives
from netbuilder.values import Array

from .numpy_rules.indexing import take
from .numpy_rules.selection import Selection
from .tracer import Tracer


def require_finite(x: Tracer) -> None:
    """Add a guard that the float array `x` is finite. For a partial update, only the written elements are tested."""
    written = _get_written_elements(x.node)
    if written is not None:
        graph = get_active_graph()
        guard = np.isfinite(written).all().node
        graph.finite_guards[guard] = written.node
        graph.add_guard(guard)


def _get_written_elements(node: Node) -> Array | None:
    if node.primitive is primitives.SCATTER:
        base, updates = map(Tracer, node.inputs[:2])
        if node.params.mode is primitives.ScatterMode.ADD:
            return np.add(Selection.from_node(node).gather(base), updates)
        return updates
    if node.primitive is primitives.UPDATE_ROWS:
        return _compute_updated_rows(node)
    return None if node.primitive is primitives.RESIZE else Tracer(node)


def _compute_updated_rows(node: Node) -> Array:
    """Apply the step function of an `update_rows` node to the rows of all indices at once."""
    body, result_index = node.params
    *arrays, indices = map(Tracer, node.inputs[: len(body.rows) + 1])
    for operand_index, row_indices in zip(reversed(body.gathered_operands), reversed(node.inputs), strict=False):
        arrays[operand_index] = take(arrays[operand_index], Tracer(row_indices), 0)
    table_rows = [take(table, indices, 0) for table in arrays[: body.table_count]]
    return body.function(*table_rows, *arrays[body.table_count :])[result_index]
