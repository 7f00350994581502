"""The operands of a matmul that must be in memory, for each layout that a back end may need."""

from collections.abc import Sequence
from typing import NamedTuple

from netbuilder.tensor_ir import Node, primitives

from .schedule import MatmulLayout, is_strided_view


class AxisMap(NamedTuple):
    """The index of a view's element `i` on one axis of an array: the sum of `starts`, plus `step * i[view_axis]`."""

    view_axis: int | None  # None if the index is the same for all elements
    step: int
    starts: tuple[tuple[Node, int], ...] = ()  # scalars, each with its coefficient


def list_matmul_operands_in_memory(node: Node, layout: MatmulLayout) -> list[Node]:
    """Return for each operand of `node` either itself, or the array of which it is a view that `layout` accepts."""
    if layout is MatmulLayout.LIBRARY:
        return [operand.inputs[0] if operand.is_transposed else operand for operand in node.inputs]
    arrays = []
    for operand, row_layout in zip(node.inputs, (MatmulLayout.LEFT_BY_ROWS, MatmulLayout.RIGHT_BY_ROWS), strict=True):
        array, axis_maps = resolve_view(operand)
        is_accepted = True
        if layout is MatmulLayout.STRIDED_LIBRARY:
            is_accepted = _is_blas_matrix(operand, axis_maps)
        elif layout is row_layout:
            is_accepted = has_contiguous_rows(operand)
        arrays.append(array if is_accepted else operand)
    return arrays


def resolve_view(node: Node) -> tuple[Node, list[AxisMap]]:
    """Return the array under the transpositions, broadcasts and slices of `node`, and a map for each of its axes."""
    if node.primitive is primitives.VIEW:
        own_maps = [AxisMap(axis, 1) for axis in node.params.axes]
    elif node.primitive is primitives.GATHER and is_strided_view(node):
        strides = zip(node.params.strides, node.inputs[1:], strict=True)
        own_maps = [AxisMap(axis, step, ((start, 1),)) for (axis, step), start in strides]
    else:
        return node, [AxisMap(axis, 1) for axis in range(len(node.shape))]
    array, inner_maps = resolve_view(node.inputs[0])
    return array, [
        inner if inner.view_axis is None else _compose_maps(inner, own_maps[inner.view_axis]) for inner in inner_maps
    ]


def _compose_maps(inner: AxisMap, outer: AxisMap) -> AxisMap:
    scaled_starts = tuple((start, coefficient * inner.step) for start, coefficient in outer.starts)
    return AxisMap(outer.view_axis, outer.step * inner.step, inner.starts + scaled_starts)


def has_contiguous_rows(node: Node) -> bool:
    """Return whether the last axis of `node` is the innermost axis of its array along which it moves."""
    _, axis_maps = resolve_view(node)
    view_axes = [axis_map.view_axis for axis_map in axis_maps if axis_map.view_axis is not None]
    return view_axes[-1:] == [len(node.shape) - 1]


def _is_blas_matrix(node: Node, axis_maps: Sequence[AxisMap]) -> bool:
    """Return whether one of the last two axes of `node` has adjacent elements, and the other a positive stride."""
    matrix_axes = {len(node.shape) - 2, len(node.shape) - 1}
    matrix_maps = [axis_map for axis_map in axis_maps if axis_map.view_axis in matrix_axes]
    if len(matrix_maps) != 2 or {axis_map.view_axis for axis_map in matrix_maps} != matrix_axes:
        return False
    outer, inner = matrix_maps
    return outer.step > 0 and inner.step == 1 and inner is axis_maps[-1]
