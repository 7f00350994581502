"""Copy insertion, which gives each array output a buffer of its own."""

from netbuilder.tensor_ir import Node, primitives

from ..schedule import Schedule, get_storage_node


def insert_output_copies(schedule: Schedule) -> None:
    """Set `schedule.outputs`, with a copy for a constant, an input that is not donatable, or a repeated output."""
    outputs: list[Node] = []
    for result in schedule.results:
        output = get_storage_node(result)
        if output.shape and (_is_borrowed(schedule, output) or output in outputs):
            output = _create_copy(schedule, result)
        outputs.append(output)
    schedule.outputs = outputs


def _create_copy(schedule: Schedule, node: Node) -> Node:
    """An array that is filled with a scalar is filled again, which needs no load."""
    if node.primitive is primitives.VIEW and not node.inputs[0].shape:
        return schedule.graph.create_node(primitives.VIEW, node.inputs, node.dtype, node.shape, *node.params)
    return schedule.graph.create_node(primitives.COPY, [node], node.dtype, node.shape)


def _is_borrowed(schedule: Schedule, node: Node) -> bool:
    if node.primitive is primitives.INPUT:
        return node not in schedule.options.donatable_inputs
    return node.primitive is primitives.CONSTANT
