"""Store deferral: the intermediate images of a convolutional net are not stored, but computed again if one is read.

That lets their operators fuse, and their buffers be reused.
"""

from netbuilder.tensor_ir import FusionClass, Node, primitives, topological_sort
from netbuilder.tracing import Tracer

from ..blocks import ExitCause
from ..operation_costs import estimate_element_count
from ..regions import Region

_MIN_DEFERRED_ELEMENTS = 1024


def defer_stores(region: Region) -> None:
    """Move stores to `deferred_stores`, if `region` is one block that runs the whole program and keeps its inputs."""
    demanded_slots = region.demanded_slots
    (block, *other_blocks) = region.blocks
    is_whole_program = not (other_blocks or block.pc) and block.successors == [
        (len(region.cfg.instructions), ExitCause.END, "")
    ]
    if demanded_slots is None or not is_whole_program or not block.stores.keys().isdisjoint(block.loads):
        return
    nodes = topological_sort(block.list_root_nodes())
    if not any(node.primitive.fusion_class is FusionClass.WINDOW for node in nodes):
        return
    operands = {operand for node in nodes for operand in node.inputs}
    for slot_index, value in list(block.stores.items()):
        is_intermediate = isinstance(value, Tracer) and value.node in operands
        if is_intermediate and slot_index not in demanded_slots and _can_defer(value.node):
            block.deferred_stores[slot_index] = block.stores.pop(slot_index).node


def _can_defer(node: Node) -> bool:
    """Its shape must follow from those of the inputs."""
    has_known_shape = all(isinstance(dim, int) or dim.primitive is primitives.INPUT for dim in node.shape)
    is_large = estimate_element_count(node.shape, dynamic_size=1) >= _MIN_DEFERRED_ELEMENTS
    return has_known_shape and is_large and node.primitive.fusion_class is not FusionClass.LEAF
