"""The part of realization that decides, by cost, whether an expression that is read through slices is recomputed.

It visits readers before their operands, so it knows each kernel and each index at which a node would be evaluated.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from netbuilder.tensor_ir import FusionClass, Node, primitives

from ..accesses import Access, get_domain, is_slice_update, iter_operand_reads, iter_root_reads, make_identity_access
from ..operation_costs import count_element_operations, estimate_element_count
from ..schedule import Schedule, get_storage_node, is_strided_view

# The cost in operations of streaming one element through the cache, or through main memory.
_CACHE_STREAM_OPERATIONS = 4
_MEMORY_STREAM_OPERATIONS = 16
_MAX_CACHED_BYTES = 1 << 20
_ASSUMED_DYNAMIC_SIZE = 256
_MAX_COUNTED_ARRAYS = 16  # keeps the analysis linear


class _Use(NamedTuple):
    """The kernel of the realized node `root` evaluates a node at `access`."""

    root: Node
    access: Access | None


class _Cost(NamedTuple):
    """The operations and loads for one element, and the arrays that it reads, up to the nearest shared nodes."""

    operation_count: int
    arrays: frozenset[Node]


def realize_costly_nodes(schedule: Schedule, readers: Mapping[Node, Collection[Node]]) -> None:
    """Add to `schedule.realized` each node that is cheaper to store and load than to compute at all of its uses."""
    realized = schedule.realized
    costs = _compute_exclusive_costs(schedule, readers)
    uses: dict[Node, set[_Use]] = defaultdict(set)
    for node in reversed(schedule.nodes):
        node_uses = uses.pop(node, set())
        if node not in realized and _should_realize(node, node_uses, readers[node], costs[node]):
            realized.add(node)
        if node in realized:
            for operand, access in iter_root_reads(node):
                uses[operand].add(_Use(node, access))
            continue
        for root, node_access in node_uses:
            for operand, access in iter_operand_reads(node, node_access):
                uses[operand].add(_Use(root, access))


def _compute_exclusive_costs(schedule: Schedule, readers: Mapping[Node, Collection[Node]]) -> dict[Node, _Cost]:
    costs: dict[Node, _Cost] = {}
    for node in schedule.nodes:
        if node in schedule.realized:
            continue
        operation_count = 0 if _is_addressing(node) else count_element_operations(node)
        arrays: set[Node] = set()
        for operand in {operand for operand in node.inputs if operand.shape}:
            is_loaded = operand in schedule.realized or (len(readers[operand]) > 1 and not _is_addressing(operand))
            operand_cost = _Cost(1, frozenset([operand])) if is_loaded else costs[operand]
            operation_count += operand_cost.operation_count
            if len(arrays) < _MAX_COUNTED_ARRAYS:
                arrays |= operand_cost.arrays
        costs[node] = _Cost(operation_count, frozenset(arrays))
    return costs


def _is_addressing(node: Node) -> bool:
    """Return whether `node` only contributes to the addresses of loads."""
    return is_strided_view(node) or primitives.is_remapping(node) or primitives.is_computed_index(node)


def _should_realize(node: Node, uses: Collection[_Use], readers: Collection[Node], cost: _Cost) -> bool:
    if is_strided_view(node):
        return any(_is_broadcast_into_own_array(node, use) for use in uses)
    if primitives.is_remapping(node):  # only a map splits its loop where the index wraps around
        return any(use.access is None or use.root.primitive is primitives.REDUCE or _is_broadcast(use) for use in uses)
    if primitives.is_computed_index(node):
        return any(use.access is None for use in uses)
    is_sliced = any(
        reader.primitive.fusion_class is FusionClass.INDEXING and reader.inputs[0] is node for reader in readers
    )
    if is_sliced and any(use.access is None or _is_broadcast(use) for use in uses):
        return True
    if len(uses) == 1 and (is_sliced or _involves_slices(uses)):
        return False
    if not _involves_slices(uses):
        return len(readers) > 1 or (is_sliced and len(uses) > 1)  # kernel fusion can keep it in a register
    return (len(readers) > 1 or is_sliced) and not _is_recomputation_cheaper(node, uses, cost)


def _involves_slices(uses: Collection[_Use]) -> bool:
    return any(
        is_slice_update(root) or (access is not None and access != make_identity_access(len(access)))
        for root, access in uses
    )


def _is_broadcast(use: _Use) -> bool:
    """Return whether several points of the kernel read the same element."""
    read_axes = {index.axis for index in use.access or ()}
    return any(dim != 1 and axis not in read_axes for axis, dim in enumerate(get_domain(use.root)))


def _is_broadcast_into_own_array(view: Node, use: _Use) -> bool:
    """A copy of a row or a column lets the update run in place, as in `a[:] = a - a[k]`."""
    if view.primitive is not primitives.GATHER or not is_slice_update(use.root):
        return False
    return view.inputs[0] is get_storage_node(use.root.inputs[0]) and _is_broadcast(use)


def _is_recomputation_cheaper(node: Node, uses: Collection[_Use], cost: _Cost) -> bool:
    byte_count = estimate_element_count(node.shape, _ASSUMED_DYNAMIC_SIZE) * node.dtype.itemsize
    stream_cost = _CACHE_STREAM_OPERATIONS if byte_count <= _MAX_CACHED_BYTES else _MEMORY_STREAM_OPERATIONS
    kernel_count = len({use.root for use in uses})
    inlined_cost = len(uses) * cost.operation_count + kernel_count * len(cost.arrays) * stream_cost
    stream_count = len(cost.arrays) + 2 + kernel_count  # a store first reads the cache line
    return inlined_cost <= cost.operation_count + len(uses) + stream_count * stream_cost
