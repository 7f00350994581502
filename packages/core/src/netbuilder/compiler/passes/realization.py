"""Realization: choosing the nodes that are computed once, as opposed to being inlined into each of their readers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from netbuilder.tensor_ir import FusionClass, Node, primitives

from ..accesses import collect_reads, get_domain, has_loop_carried_dependence, is_slice_update
from ..matmul_operands import list_matmul_operands_in_memory
from ..operation_costs import estimate_element_count
from ..schedule import Schedule, get_storage_node, is_strided_view
from .dense_updates import has_zero_border
from .recomputation import realize_costly_nodes

MAX_INLINE_DEPTH = 24  # bounds the size of one generated expression

_ASSUMED_DYNAMIC_SIZE = 256
_RANDOM_ACCESS_CLASSES = (FusionClass.WINDOW, FusionClass.UPDATE, FusionClass.OPAQUE)
_SINGLE_SWEEP_PRIMITIVES = (primitives.NONZERO, primitives.CUMSUM)  # they read each element once, in order


def select_realized_nodes(schedule: Schedule) -> None:
    """Set `schedule.realized` to the nodes that cannot be inlined, and those for which that is too costly or unsafe."""
    schedule.realized = set(schedule.outputs)
    for node in schedule.nodes:
        if not node.shape or node.primitive.fusion_class not in (FusionClass.ELEMENTWISE, FusionClass.INDEXING):
            schedule.realized.add(node)
        schedule.realized.update(map(get_storage_node, _list_operands_in_memory(schedule, node)))

    readers: dict[Node, set[Node]] = defaultdict(set)
    for node in schedule.nodes:
        for operand in node.inputs:
            readers[operand].add(node)
    if schedule.options.fuses_slices:
        realize_costly_nodes(schedule, readers)
    else:
        schedule.realized.update(node for node in readers if len(readers[node]) > 1 and not is_strided_view(node))
    _limit_inlining(schedule, readers)


def _limit_inlining(schedule: Schedule, readers: Mapping[Node, set[Node]]) -> None:
    """Realize a node that is nested too deeply, or whose operand is overwritten before it is read."""
    hazards: dict[Node, set[Node]] = defaultdict(set)  # the updates that overwrite a node, or an operand inlined in it
    for node in schedule.nodes:
        if node.base and get_storage_node(node.base) in schedule.realized:
            hazards[get_storage_node(node.base)].add(node)

    inline_depths: dict[Node, int] = {}
    for node in schedule.nodes:
        if node in schedule.realized:
            continue
        depth = 1 + max((inline_depths.get(operand, 0) for operand in node.inputs), default=0)
        updates = {update for operand in node.inputs for update in hazards[operand]}
        is_read_after_write = any(
            node.serial < update.serial <= reader.serial and _needs_temporary(schedule, node, update, reader)
            for update in updates
            for reader in readers[node]
        )
        is_free = node.primitive is primitives.RESHAPE  # its operand is in memory already
        if not is_free and (is_read_after_write or depth > MAX_INLINE_DEPTH):
            schedule.realized.add(node)
        else:
            inline_depths[node] = depth
            hazards[node] |= updates


def _needs_temporary(schedule: Schedule, node: Node, update: Node, reader: Node) -> bool:
    """Return whether to store `node`, which reads the base of `update`, for a `reader` that does not precede that."""
    if not (schedule.options.fuses_slices and is_slice_update(update)):
        return True
    node_size, update_size = (
        estimate_element_count(shape, _ASSUMED_DYNAMIC_SIZE) for shape in (node.shape, get_domain(update))
    )
    if update in schedule.dense_updates and 2 * node_size > update_size:
        return False  # copying a border is cheaper
    if reader is not update:
        return True
    accesses = collect_reads([update], schedule.realized)[get_storage_node(update.inputs[0])]
    return any(has_loop_carried_dependence(update, access) for access in accesses)


def _list_operands_in_memory(schedule: Schedule, node: Node) -> Sequence[Node]:
    """Return the operands that the kernel of `node` needs in a buffer."""
    primitive = node.primitive
    fuses_slices = schedule.options.fuses_slices
    if primitive in (primitives.VIEW, primitives.GATHER):
        return [] if fuses_slices or is_strided_view(node.inputs[0]) else node.inputs[:1]
    if fuses_slices and has_zero_border(node):
        return []
    if primitive in (primitives.RESHAPE, primitives.SCATTER, primitives.RESIZE):
        return node.inputs[:1]
    if primitive.fusion_class is FusionClass.MATMUL:
        return list_matmul_operands_in_memory(node, schedule.options.select_matmul_layout(node))
    if primitive.fusion_class in _RANDOM_ACCESS_CLASSES and primitive not in _SINGLE_SWEEP_PRIMITIVES:
        return node.inputs
    return []
