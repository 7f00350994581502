"""Scale sinking: `(alpha * a) @ b` becomes `alpha * (a @ b)`, so that the scaled operand needs no buffer."""

from collections import Counter

import numpy as np

from netbuilder.tensor_ir import Node, primitives, topological_sort
from netbuilder.tracing import Tracer, get_constant_value, require

from ..blocks import Block
from ..graph_editing import redefine_node
from ..operation_costs import estimate_element_count
from ..placement import Placement
from ..regions import Region

_MIN_OPERAND_SIZE = 1 << 18  # in elements; the interpreter is about as fast on these, if the guard fails
_ASSUMED_DYNAMIC_SIZE = 64
_MAX_SCALE = 2.0**16  # a larger or a smaller factor may be there to avoid overflow or underflow


def sink_matmul_scales(region: Region) -> None:
    """Move scalar factors and divisors from the large operands of matmuls to their results."""
    if region.placement is not Placement.HOST:
        return
    for block in region.blocks:
        if not any(node.primitive is primitives.MATMUL for node in block.graph.nodes):
            continue
        roots = block.list_root_nodes()
        nodes = topological_sort(roots)
        use_counts = Counter([*roots, *(operand for node in nodes for operand in node.inputs)])
        for node in nodes:
            if node.primitive is primitives.MATMUL and node.dtype.kind == "f":
                _sink_scales(block, node, use_counts)


def _sink_scales(block: Block, matmul: Node, use_counts: Counter[Node]) -> None:
    graph = block.graph
    result_size = estimate_element_count(matmul.shape, _ASSUMED_DYNAMIC_SIZE)
    operands = list(matmul.inputs)
    scalings = []
    for index, operand in enumerate(operands):
        is_large = estimate_element_count(operand.shape, _ASSUMED_DYNAMIC_SIZE) >= max(
            _MIN_OPERAND_SIZE, result_size // 2
        )
        if is_large and use_counts[operand] == 1 and (split := _split_scale(operand)):
            array, scale = split
            if _require_moderate_scale(block, scale):
                operands[index] = array
                scalings.append((operand.primitive, scale))
    if scalings:
        result = graph.create_node(matmul.primitive, operands, matmul.dtype, matmul.shape, *matmul.params)
        for primitive, scale in scalings:
            result = graph.create_node(primitive, [result, scale], matmul.dtype, matmul.shape)
        redefine_node(block, matmul, result)


def _split_scale(node: Node) -> tuple[Node, Node] | None:
    """Return the array and the scalar of which `node` is the product or the quotient."""
    if node.primitive not in (primitives.MULTIPLY, primitives.DIVIDE):
        return None
    first, second = node.inputs
    if not second.shape:
        return first, second
    return (second, first) if not first.shape and node.primitive is primitives.MULTIPLY else None


def _require_moderate_scale(block: Block, scale: Node) -> bool:
    """Return whether `scale` can be assumed to be moderate, which for a run-time value takes a guard."""
    constant = get_constant_value(Tracer(scale))
    if constant is not None:
        return bool(1 / _MAX_SCALE <= abs(constant) <= _MAX_SCALE)
    if any(node.shape for node in topological_sort([scale])):
        return False  # the guard would keep the kernels that it needs from overwriting their inputs
    with block.graph.record_nodes():
        magnitude = np.abs(Tracer(scale))
        require((magnitude >= 1 / _MAX_SCALE) & (magnitude <= _MAX_SCALE), "the scale of a matmul is extreme")
    return True
