"""Selection by a bool mask. A reduction or an assignment of `f(x[mask])` becomes a `where` over all of `f(x)`."""

from typing import NamedTuple

from netbuilder.tensor_ir import Node, primitives

from ..tracer import Tracer, apply_primitive, to_dim
from .broadcasting import create_view, require_equal_shapes
from .reindexing import list_array_operands, replace_array_operands
from .shapes import ravel, reshape

_FLAT_STRIDES = ((None, 0),)


class MaskedArray(NamedTuple):
    """The vector `values[mask]`."""

    values: Tracer
    mask: Tracer


def select_masked(x: Tracer, mask: Tracer) -> Tracer:
    """Return `x[mask]` for a `mask` of the same rank."""
    require_equal_shapes(mask.node.shape, x.node.shape)
    shape = [to_dim(mask.sum())]
    indices = apply_primitive(primitives.NONZERO, [ravel(mask)], shape=shape)
    return apply_primitive(primitives.GATHER, [ravel(x), indices], _FLAT_STRIDES, shape=shape)


def expand_selection(vector: Tracer) -> MaskedArray | None:
    """If `vector` is an elementwise function of selections by one mask, return that function of the whole arrays."""
    operands = list_array_operands(vector.node) if vector.ndim == 1 else []
    selections = [node for node in operands if not _is_broadcast_scalar(node)]
    if not all(map(_is_masked_selection, selections)):
        return None
    flat_masks = {node.inputs[1].inputs[0] for node in selections}
    if len(flat_masks) != 1:
        return None
    (flat_mask,) = flat_masks
    mask = Tracer(flat_mask.inputs[0] if flat_mask.keeps_order else flat_mask)

    def expand_operand(node: Node) -> Tracer:
        source = Tracer(node.inputs[0])
        if _is_broadcast_scalar(node):
            return create_view(source, mask.node.shape, [None] * source.ndim)
        return reshape(source, mask.shape)

    return MaskedArray(replace_array_operands(vector.node, expand_operand), mask)


def expand_assigned_selection(value: Tracer, mask: Tracer) -> Tracer | None:
    """Return an array that `x[mask] = value` copies where `mask` is true, if `value` was selected by that mask."""
    masked = expand_selection(value)
    if masked is None or ravel(masked.mask).node is not ravel(mask).node:
        return None
    return reshape(masked.values, mask.shape)


def _is_masked_selection(node: Node) -> bool:
    if node.primitive is not primitives.GATHER or node.params.strides != _FLAT_STRIDES:
        return False
    return node.inputs[1].primitive is primitives.NONZERO


def _is_broadcast_scalar(node: Node) -> bool:
    return node.primitive is primitives.VIEW and all(axis is None for axis in node.params.axes)
