"""Batching of random draws across the iterations of a loop.

A draw of a few numbers is a long chain of scalar operations, which depends only on the state of its stream. One
*memoized* kernel computes it as vectors for a batch of consecutive states, and each iteration reads its own column.
"""

from collections.abc import Sequence

import numpy as np

from netbuilder.operators.random import STATE_INCREMENT
from netbuilder.tensor_ir import INT64, FusionClass, Graph, Node, primitives, topological_sort
from netbuilder.tracing import Selection, Tracer, to_tracer

from ..blocks import Block
from ..graph_editing import redefine_node
from ..placement import Placement
from ..regions import Region

_BATCH_SIZE = 64
_MAX_DRAW_LENGTH = 7  # a longer draw fills vectors itself
_MAX_UNUSED_COLUMNS = 6  # for each column that is read, if several blocks advance the stream
_MODULUS = 1 << 64
_UINT64 = np.dtype(np.uint64)


def batch_random_draws(region: Region) -> None:
    """Rewrite the draws that take a logarithm, and add to `memoized_nodes`."""
    if region.placement is not Placement.HOST:
        return
    blocks = [block for block in region.blocks if region.cfg.instructions[block.pc].loop]
    step_counts = {block: _count_stream_steps(block) for block in blocks}
    for block in blocks:
        for slot_index, step_count in step_counts[block].items():
            counts_by_pc = {
                other.pc: step_counts[other][slot_index] for other in blocks if slot_index in step_counts[other]
            }
            if len(counts_by_pc) == 1:
                _batch_draws(block, block.loads[slot_index].node, stride=step_count)
            elif sum(counts_by_pc.values()) <= _MAX_UNUSED_COLUMNS + 1:
                _batch_draws(block, block.loads[slot_index].node, stride=1)


def _count_stream_steps(block: Block) -> dict[int, int]:
    """Return, by slot index, how often `block` advances each stream."""
    step_counts = {}
    for slot_index, loaded in block.loads.items():
        stored = block.stores.get(slot_index)
        if not (isinstance(loaded, Tracer) and isinstance(stored, Tracer)) or stored.dtype != _UINT64 or stored.ndim:
            continue
        state = stored.node
        step_count = 0
        while state.primitive is primitives.ADD and _is_state_increment(state.inputs[1]):
            state = state.inputs[0]
            step_count += 1
        if step_count and state is loaded.node:
            step_counts[slot_index] = step_count
    return step_counts


def _is_state_increment(node: Node) -> bool:
    return node.primitive is primitives.CONSTANT and node.params.value.item() == STATE_INCREMENT


def _batch_draws(block: Block, state: Node, stride: int) -> None:
    """Batch the draws from `state`, for the states that are `stride` steps apart."""
    draws = _find_costly_draws(block, state)
    if not draws:
        return
    graph = block.graph
    with graph.record_nodes():
        column = _compute_column(Tracer(state), stride)
        state_stride = np.uint64(stride * STATE_INCREMENT % _MODULUS)
        first_state = to_tracer(np.subtract(Tracer(state), np.multiply(column, state_stride)))
        columns = Tracer(graph.add_node(primitives.IOTA, [], INT64, (_BATCH_SIZE,)))
        states = np.add(first_state, np.multiply(columns.astype(_UINT64), state_stride))
        tables = _build_tables(graph, draws, state, to_tracer(states).node)
        start_row = to_tracer(np.int64(0)).node
        start_column = column.astype(INT64).node
        replacements = {}
        for draw in draws:
            starts = (start_row, start_column) if draw.shape else (start_column,)
            strides = ((0, 1), (None, 0)) if draw.shape else ((None, 0),)
            replacements[draw] = Selection(draw.shape, starts, strides).gather(Tracer(tables[draw])).node

    batched_nodes = {first_state.node}
    for node in topological_sort([tables[draw] for draw in draws]):
        if not batched_nodes.isdisjoint(node.inputs):
            batched_nodes.add(node)
    block.memoized_nodes.update(batched_nodes - {first_state.node})
    for draw, replacement in replacements.items():
        redefine_node(block, draw, replacement)


def _find_costly_draws(block: Block, state: Node) -> list[Node]:
    """Return the outermost values that depend only on `state`, through a logarithm."""
    roots = block.list_root_nodes()
    nodes = topological_sort(roots)
    determined_nodes = {state}
    state_dependents = {state}
    costly_nodes: set[Node] = set()
    for node in nodes:
        if not (_can_batch(node) and determined_nodes.issuperset(node.inputs)):
            continue
        determined_nodes.add(node)
        if not state_dependents.isdisjoint(node.inputs):
            state_dependents.add(node)
            if node.primitive is primitives.LOG or not costly_nodes.isdisjoint(node.inputs):
                costly_nodes.add(node)
    used_nodes = {*roots, *(operand for node in nodes if node not in determined_nodes for operand in node.dependencies)}
    return [node for node in nodes if node in costly_nodes and node in used_nodes]


def _can_batch(node: Node) -> bool:
    is_short = len(node.shape) <= 1 and all(isinstance(dim, int) and 0 < dim <= _MAX_DRAW_LENGTH for dim in node.shape)
    is_leaf = node.primitive in (primitives.CONSTANT, primitives.IOTA)
    return is_short and (is_leaf or node.primitive.fusion_class is FusionClass.ELEMENTWISE)


def _compute_column(state: Tracer, stride: int) -> Tracer:
    """Return an index in the batch, which increases by 1 when the stream advances by `stride` steps."""
    even_factor = stride & -stride
    inverse = pow(stride // even_factor * STATE_INCREMENT, -1, _MODULUS)
    count = np.right_shift(np.multiply(state, np.uint64(inverse)), np.uint64(even_factor.bit_length() - 1))
    return to_tracer(np.bitwise_and(count, np.uint64(_BATCH_SIZE - 1)))


def _build_tables(graph: Graph, draws: Sequence[Node], state: Node, states: Node) -> dict[Node, Node]:
    """Return each value between `state` and `draws`, with a last axis for `states`."""
    tables = {state: states}

    def broadcast_operand(operand: Node, shape: tuple[int, ...]) -> Node:
        if operand not in tables:
            return graph.add_node(primitives.VIEW, [operand], operand.dtype, shape, (0,)) if operand.shape else operand
        if len(tables[operand].shape) == len(shape):
            return tables[operand]
        return graph.add_node(primitives.VIEW, [tables[operand]], operand.dtype, shape, (1,))

    for node in topological_sort(draws):
        if not tables.keys().isdisjoint(node.inputs):
            shape = (*map(int, node.shape), _BATCH_SIZE)  # type: ignore[arg-type]
            operands = [broadcast_operand(operand, shape) for operand in node.inputs]
            tables[node] = graph.add_node(node.primitive, operands, node.dtype, shape, *node.params)
    return tables
