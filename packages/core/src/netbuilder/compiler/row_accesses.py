"""Which arrays a kernel reads row by row, so that one range of its rows needs only the same range of theirs."""

import itertools
from collections.abc import Collection, Iterable

from netbuilder.tensor_ir import FusionClass, Node, primitives

from .schedule import Kernel


def compute_aligned_ranks(kernel: Kernel, realized: Collection[Node]) -> dict[Node, int]:
    """For each array that `kernel` uses, count the leading axes that it always indexes with its own leading indices."""
    ranks = {member: len(kernel.shape) for member in kernel.members}
    worklist = list(kernel.members)
    while worklist:
        node = worklist.pop()
        for index, operand in enumerate(node.inputs):
            rank = min(ranks[node], _count_preserved_axes(node, index))
            if operand.shape and (operand not in ranks or rank < ranks[operand]):
                ranks[operand] = rank
                if operand not in realized:
                    worklist.append(operand)
    return ranks


def _count_preserved_axes(node: Node, operand_index: int) -> int:
    """Return the number of leading axes on which an element of `node` and the operand's element have equal indices."""
    operand = node.inputs[operand_index]
    if node.primitive.fusion_class is not FusionClass.INDEXING or operand_index > 0:
        return len(operand.shape)
    has_equal_size = [a == b for a, b in zip(node.shape, operand.shape, strict=False)]
    if node.primitive is primitives.VIEW:
        is_preserved = [target == axis or operand.shape[axis] == 1 for axis, target in enumerate(node.params.axes)]
    elif node.primitive is primitives.GATHER:
        selectors = enumerate(zip(node.params.strides, node.inputs[1:], strict=True))
        is_preserved = [stride == (axis, 1) and _is_zero(start) for axis, (stride, start) in selectors]
    else:
        is_preserved = has_equal_size
    return min(_count_leading_true(has_equal_size), _count_leading_true(is_preserved))


def _is_zero(node: Node) -> bool:
    return node.primitive is primitives.CONSTANT and not node.params.value.any()


def _count_leading_true(conditions: Iterable[bool]) -> int:
    return len(list(itertools.takewhile(bool, conditions)))
