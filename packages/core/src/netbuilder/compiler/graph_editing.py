"""Changing how a block computes one of its nodes."""

from netbuilder.tensor_ir import Node, topological_sort

from .blocks import Block


def redefine_node(block: Block, node: Node, replacement: Node) -> None:
    """Give `node` the primitive and the inputs of `replacement`, which has an equal value and does not depend on it.

    The nodes that this needs move before `node`, and count as part of its instruction.
    """
    nodes = block.graph.nodes
    index = node.serial
    moved_nodes = [operand for operand in topological_sort(replacement.inputs) if operand.serial > index]
    block.node_counts = [
        count + sum(moved.serial >= count > index for moved in moved_nodes) for count in block.node_counts
    ]
    moved_set = set(moved_nodes)
    nodes[index:] = [*moved_nodes, *(later for later in nodes[index:] if later not in moved_set)]
    for serial in range(index, len(nodes)):
        nodes[serial].serial = serial
    node.primitive, node.inputs, node.params = replacement.primitive, replacement.inputs, replacement.params
