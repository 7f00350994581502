"""Loop-invariant code motion."""

from netbuilder.tensor_ir import Node, primitives

from ..operation_costs import count_element_operations
from ..schedule import Schedule, is_strided_view

_MIN_HOISTED_OPERATIONS = 6  # for each element


def hoist_loop_invariants(schedule: Schedule) -> None:
    """Set `schedule.hoisted` to the loop-invariant nodes that depend on an array. Scalar code is cheap to repeat."""
    invariant_nodes = set(schedule.options.loop_invariant_inputs)
    outputs = set(schedule.outputs)
    for node in schedule.nodes:
        if not _can_hoist(node, outputs) or not invariant_nodes.issuperset(node.dependencies):
            continue
        invariant_nodes.add(node)
        if any(operand in schedule.hoisted or _is_array_input(operand) for operand in node.inputs):
            schedule.hoisted.add(node)
    if schedule.hoisted:
        _realize_costly_invariants(schedule)
    memoized_nodes = set(schedule.options.memoized_nodes)
    schedule.hoisted.update(memoized_nodes)
    readers = (node for node in schedule.nodes if node not in memoized_nodes)
    schedule.realized.update(operand for node in readers for operand in node.inputs if operand in memoized_nodes)


def _realize_costly_invariants(schedule: Schedule) -> None:
    """Realize each hoisted expression that would be inlined into the loop, if a load is much cheaper.

    Its buffer lives as long as the loop, so an expression that only reads broadcast arrays stays inlined.
    """
    inlined_nodes = [node for node in schedule.nodes if node in schedule.hoisted and node not in schedule.realized]
    operation_counts: dict[Node, int] = {}
    inflating_nodes = set[Node]()  # those that may be larger than any array that they read
    for node in inlined_nodes:
        arrays = [operand for operand in node.inputs if operand.shape]
        own_count = 0 if is_strided_view(node) else count_element_operations(node)
        operation_counts[node] = own_count + sum(operation_counts.get(operand, 0) for operand in arrays)
        readable = [operand for operand in arrays if operand in schedule.realized or operand in operation_counts]
        if _is_broadcast(node) or inflating_nodes.issuperset(readable):
            inflating_nodes.add(node)

    read_in_loop = {operand for node in schedule.nodes if node not in schedule.hoisted for operand in node.inputs}
    for node in reversed(inlined_nodes):
        if node not in read_in_loop:
            continue
        if is_strided_view(node) or node in inflating_nodes:
            read_in_loop.update(node.inputs)
        elif operation_counts[node] >= _MIN_HOISTED_OPERATIONS:
            schedule.realized.add(node)


def _is_broadcast(node: Node) -> bool:
    if node.primitive is not primitives.VIEW:
        return False
    return any(dim != 1 and axis not in node.params.axes for axis, dim in enumerate(node.shape))


def _can_hoist(node: Node, outputs: set[Node]) -> bool:
    if node.primitive in (primitives.INPUT, primitives.UPDATE_ROWS):
        return False
    return not (node.shape and node in outputs)  # the buffer of an output goes to its blob on each iteration


def _is_array_input(node: Node) -> bool:
    return node.primitive is primitives.INPUT and bool(node.shape)
