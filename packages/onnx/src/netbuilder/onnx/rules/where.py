"""The rule for `where`, which preserves the sign of zero.

ONNX Runtime's `Where` turns a selected -0.0 into 0.0. It preserves one only in its last input, and only if the middle
input adds no axis to the condition.
"""

import numpy as np

from netbuilder.extend.tensor_ir import BOOL, Node, primitives

from ..builder import GraphBuilder
from .dtypes import emit_narrowed, get_compute_dtype
from .table import register_rule


@register_rule(primitives.WHERE)
def _translate_where(builder: GraphBuilder, node: Node) -> str:
    if node.dtype.kind == "f":
        return _select_floats(builder, node)
    mask, *operands = map(builder.emit_compact, node.inputs)
    widened = [builder.emit_cast(operand, node.dtype, get_compute_dtype(node.dtype)) for operand in operands]
    return emit_narrowed(builder, builder.emit("Where", mask, *widened), node.dtype)


def _select_floats(builder: GraphBuilder, node: Node) -> str:
    """Emit a single `Where` if an operand order exists that cannot lose a negative zero, or else two."""
    condition, if_true, if_false = node.inputs
    mask, true_values, false_values = map(builder.emit_compact, node.inputs)
    condition_axes = builder.get_full_axes(condition)
    is_true_safe = not _may_be_negative_zero(if_true) or _implies_positive(condition, if_true)
    is_false_safe = not _may_be_negative_zero(if_false)
    if is_true_safe and (is_false_safe or builder.get_full_axes(if_true) <= condition_axes):
        return builder.emit("Where", mask, true_values, false_values)
    inverse = builder.emit("Xor", mask, builder.emit_constant(True, BOOL))  # the optimizer folds `Not` into `Where`
    if is_false_safe and builder.get_full_axes(if_false) <= condition_axes:
        return builder.emit("Where", inverse, false_values, true_values)
    one = builder.emit_constant(1, node.dtype)
    true_factor = builder.emit("Where", inverse, one, true_values)
    false_factor = builder.emit("Where", mask, one, false_values)
    return builder.emit("Mul", true_factor, false_factor)


def _may_be_negative_zero(node: Node) -> bool:
    if node.primitive is primitives.VIEW:
        return _may_be_negative_zero(node.inputs[0])
    if node.primitive is primitives.CONSTANT:
        return bool(np.any((node.params.value == 0) & np.signbit(node.params.value)))
    if node.primitive in (primitives.ADD, primitives.SUBTRACT):
        return not any(x.primitive is primitives.CONSTANT and np.all(x.params.value) for x in node.inputs)
    return node.primitive not in (primitives.ABSOLUTE, primitives.EXP)


def _implies_positive(condition: Node, node: Node) -> bool:
    """Return whether `condition` is `node > bound` for a non-negative constant, as in leaky ReLU."""
    if condition.primitive is not primitives.GREATER or condition.inputs[0] is not node:
        return False
    bound = condition.inputs[1]
    return bound.primitive is primitives.CONSTANT and bool(np.all(bound.params.value >= 0))
