"""`gather` and `scatter`, which read and write a selection of elements.

Each axis of the array has a start and an `(axis, step)` pair. Element `i` of the selection has the index
`start + step * i[axis]` on that axis, or just `start` if `axis` is None. A start is a scalar, or, if its `axis` is
None, an array with the shape of the selection.
"""

import enum
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from netbuilder.values import Array

from ..core import (
    AddNode,
    FusionClass,
    Node,
    Primitive,
    Shape,
    StaticShape,
    VjpContext,
    are_shapes_compatible,
    check_invariant,
)
from ..dtypes import INT64
from ..leaves import CONSTANT
from ..registry import register_primitive
from .elementwise import ADD, LESS, SUBTRACT, WHERE
from .views import IOTA, VIEW, IndexingPrimitive

Strides: TypeAlias = tuple[tuple[int | None, int], ...]

_ROW_STRIDES = ((None, 0), (1, 1))
_MAX_INDEX_DEPTH = 5


class ScatterMode(enum.StrEnum):
    SET = "set"
    ADD = "add"


class GatherParams(NamedTuple):
    strides: Strides


class ScatterParams(NamedTuple):
    strides: Strides
    mode: ScatterMode


def make_unit_strides(rank: int) -> Strides:
    """Return the strides of a contiguous slice."""
    return tuple((axis, 1) for axis in range(rank))


def is_computed_index(node: Node, max_depth: int = _MAX_INDEX_DEPTH) -> bool:
    """Return whether `node` is a short piecewise affine function of `iota` and scalars, or a view of such a vector."""
    if not node.shape or node.primitive is IOTA:
        return True
    if node.primitive is VIEW:
        return len(node.inputs[0].shape) == 1 and is_computed_index(node.inputs[0], max_depth)
    if len(node.shape) > 1 or node.dtype.kind == "f" or node.primitive not in (ADD, SUBTRACT, LESS, WHERE):
        return False
    return max_depth > 0 and all(is_computed_index(operand, max_depth - 1) for operand in node.inputs)


def is_remapping(node: Node) -> bool:
    """Return whether `node` is a gather with index arrays that are all computed, such as a rotation."""
    if not isinstance(node.primitive, _Gather):
        return False
    starts = node.inputs[1:]
    return any(start.shape for start in starts) and all(map(is_computed_index, starts))


class _Gather(IndexingPrimitive):
    """The selected elements of `x`. The inputs are `x` and the starts."""

    params_type = GatherParams
    input_count = None

    def verify_operands(self, node: Node) -> None:
        _verify_selection(node, node.shape, node.inputs[1:])

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return operands[0][_compute_indices(node.params.strides, shape, operands[1:])]

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        zeros = context.broadcast_to_shape(node.dtype.type(0), node.inputs[0].shape)
        operands = [zeros, context.broadcast_to_shape(cotangent, node.shape), *map(context.to_tracer, node.inputs[1:])]
        return context.apply_primitive(SCATTER, operands, node.params.strides, ScatterMode.ADD)

    def simplify(self, add_node: AddNode, inputs: Sequence[Node], shape: Shape, params: GatherParams) -> Node | None:
        source, *starts = inputs
        if source.primitive is VIEW and not source.inputs[0].shape:  # all of its elements are equal
            return add_node(VIEW, source.inputs, source.dtype, shape, ())
        if shape != source.shape or params.strides != make_unit_strides(len(shape)):
            return None
        starts_at_zero = all(start.primitive is CONSTANT and not start.params.value.any() for start in starts)
        return source if starts_at_zero else None

    def is_row_selection(self, node: Node) -> bool:
        return _selects_whole_rows(node)


class _Scatter(Primitive):
    """`x`, with the updates applied to the selection in order. The inputs are `x`, the updates and the starts."""

    fusion_class = FusionClass.UPDATE
    params_type = ScatterParams
    input_count = None

    def verify_operands(self, node: Node) -> None:
        check_invariant(len(node.inputs) >= 2, f"it has {len(node.inputs)} inputs, expected at least 2")
        updates = node.inputs[1]
        check_invariant(updates.dtype == node.dtype, f"the updates have dtype {updates.dtype}, expected {node.dtype}")
        _verify_selection(node, updates.shape, node.inputs[2:])

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        base, updates, *starts = operands
        result = base.copy()
        indices = _compute_indices(node.params.strides, updates.shape, starts)
        if node.params.mode is ScatterMode.ADD:
            np.add.at(result, indices, updates)
        else:
            result[indices] = updates
        return result

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        strides = node.params.strides
        overwrites = node.params.mode is ScatterMode.SET
        selection_shape = node.inputs[1].shape
        starts = [context.to_tracer(start) for start in node.inputs[2:]]

        def read_selection(x: Array) -> Array:
            return context.apply_primitive(GATHER, [x, *starts], strides, shape=selection_shape)

        def write_selection(x: Array, updates: Array) -> Array:
            updates = context.broadcast_to_shape(updates, selection_shape)
            return context.apply_primitive(self, [x, updates, *starts], strides, ScatterMode.SET)

        if input_index == 0:
            return write_selection(cotangent, node.dtype.type(0)) if overwrites else cotangent
        selected = read_selection(cotangent)
        if not overwrites or not any(start.ndim for start in starts):
            return selected
        # Of several writes to one element, only the last affects the result.
        write_indices = context.create_iota(selected.size).reshape(selected.shape)
        last_write_indices = write_selection(context.broadcast_to_shape(np.int64(0), node.shape), write_indices)
        return np.where(np.equal(read_selection(last_write_indices), write_indices), selected, 0)

    def get_base(self, node: Node) -> Node:
        return node.inputs[0]

    def is_row_selection(self, node: Node) -> bool:
        return _selects_whole_rows(node)


def _verify_selection(node: Node, selection_shape: Shape, starts: Sequence[Node]) -> None:
    strides = node.params.strides
    rank = len(node.inputs[0].shape)
    check_invariant(
        len(starts) == len(strides) == rank,
        f"it has {len(starts)} starts and {len(strides)} strides for an array of rank {rank}",
    )
    for start, (axis, _) in zip(starts, strides, strict=True):
        check_invariant(start.dtype == INT64, f"the start {start} has dtype {start.dtype}, expected int64")
        check_invariant(axis is None or 0 <= axis < len(selection_shape), f"the selection has no axis {axis}")
        is_index_array = axis is None and are_shapes_compatible(start.shape, selection_shape)
        check_invariant(not start.shape or is_index_array, f"the start {start} has shape {start.shape}, expected ()")


def _compute_indices(strides: Strides, shape: StaticShape, starts: Sequence[Array]) -> tuple[Array, ...]:
    """Return the selection as one index array for each axis."""
    grid = np.indices(shape, sparse=True)
    indices = []
    for start, (axis, step) in zip(starts, strides, strict=True):
        index = start if axis is None else start + step * grid[axis]
        indices.append(np.broadcast_to(index, shape))
    return tuple(indices)


def _selects_whole_rows(node: Node) -> bool:
    if node.params.strides != _ROW_STRIDES or is_remapping(node):
        return False
    matrix = node.inputs[0]
    row_indices, first_column = node.inputs[-2:]
    has_all_columns = first_column.primitive is CONSTANT and row_indices.shape[1:] == matrix.shape[1:]
    return has_all_columns and row_indices.primitive is VIEW and row_indices.params.axes == (0,)


GATHER = register_primitive(_Gather("gather"))
SCATTER = register_primitive(_Scatter("scatter"))
