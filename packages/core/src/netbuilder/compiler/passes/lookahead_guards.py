"""Lookahead guards, which test the guards of a loop's next iteration.

An intermediate whose store is sunk would be missing if the next iteration raised an error before it assigned it again.
With these guards, the iteration before an error runs in the interpreter, which stores everything.
"""

from collections.abc import Collection

import numpy as np

from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.tensor_ir import FusionClass, Graph, Node, primitives, topological_sort
from netbuilder.tracing import Tracer, create_placeholder, to_tracer
from netbuilder.values import get_parts, get_value_type

from ..blocks import Block

_REEVALUATED_CLASSES = (FusionClass.ELEMENTWISE, FusionClass.INDEXING, FusionClass.REDUCTION)  # cheap to evaluate twice


def add_lookahead_guards(
    cfg: ControlFlowGraph, body: Block, counter_slots: tuple[int, int], header_stores: Collection[int]
) -> bool:
    """Guard `body`, the only block of a counted loop besides its header. Return False if its guards are unpredictable.

    `counter_slots` are those of the loop's count and limit, and `header_stores` the slots that the header writes.
    """
    graph = body.graph
    with graph.record_nodes():
        count = load_counter(cfg, body, counter_slots[0])
        limit = load_counter(cfg, body, counter_slots[1])
        next_values = _map_inputs_to_next_values(body, header_stores)
        next_values[count.node] = to_tracer(np.add(count, 1).astype(count.dtype)).node

        guard_nodes = topological_sort(graph.guards)
        next_value_nodes = topological_sort(next_values[node] for node in guard_nodes if node in next_values)
        if not all(node in next_values or _can_reevaluate(node) for node in (*guard_nodes, *next_value_nodes)):
            return False

        copies: dict[Node, Node] = {}
        for node in guard_nodes:
            if node.primitive is primitives.CONSTANT or next_values.get(node) is node:
                copies[node] = node
            elif node.primitive is primitives.INPUT:  # the last iteration has no next one, and repeats its own guards
                selected = np.where(np.less(count, limit), Tracer(next_values[node]), Tracer(node))
                copies[node] = to_tracer(selected).node
            else:
                copies[node] = _copy_node(graph, node, copies)
        for guard in list(graph.guards):
            graph.add_guard(copies[guard])
    return True


def _can_reevaluate(node: Node) -> bool:
    return node.primitive is primitives.CONSTANT or node.primitive.fusion_class in _REEVALUATED_CLASSES


def _copy_node(graph: Graph, node: Node, copies: dict[Node, Node]) -> Node:
    operands = [copies[operand] for operand in node.inputs]
    shape = [copies[size] if isinstance(size, Node) else size for size in node.shape]
    return graph.add_node(node.primitive, operands, node.dtype, shape, *node.params)


def load_counter(cfg: ControlFlowGraph, block: Block, slot_index: int) -> Tracer:
    if slot_index in cfg.constants:
        return to_tracer(cfg.constants[slot_index])
    if slot_index not in block.loads:
        value_type = block.entry_types[slot_index].type
        assert value_type is not None, f"slot {slot_index} is unset, although the loop header has read it"
        block.loads[slot_index] = create_placeholder(value_type)
    return to_tracer(block.loads[slot_index])


def _map_inputs_to_next_values(body: Block, header_stores: Collection[int]) -> dict[Node, Node]:
    """Return the next iteration's value of each input that the loop leaves unchanged, or that has one element."""
    next_values = {
        is_set: is_set
        for slot_index, is_set in body.is_set_inputs.items()
        if body.stores.get(slot_index, is_set) is not None
    }
    for slot_index, loaded in body.loads.items():
        stored = body.stores.get(slot_index, loaded)
        if slot_index in header_stores or stored is None or get_value_type(stored) != get_value_type(loaded):
            continue
        for old, new in zip(get_parts(loaded), get_parts(stored), strict=True):
            for old_size, new_size in zip(old.node.shape, new.node.shape, strict=True):
                if isinstance(old_size, Node) and old_size is new_size:
                    next_values[old_size] = old_size
            has_one_element = old.node.static_bytes == old.node.dtype.itemsize
            if old.node is new.node or has_one_element:
                next_values[old.node] = new.node
    return next_values
