"""Rules that build one array from several."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from netbuilder.tensor_ir import is_exporting
from netbuilder.tensor_ir.primitives import CONCATENATE, ScatterMode
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, apply_primitive, register_rule, require, to_dim, to_tracer
from .broadcasting import broadcast_to_shape, unify_dims
from .casting import cast
from .selection import Selection
from .shapes import expand_dims, expand_to_rank, moveaxis, ravel, reshape, transpose


@register_rule(np.concatenate)
def concatenate(arrays: Sequence[Array], axis: int | None = 0) -> Tracer:
    if isinstance(arrays, Tracer):
        return _concatenate_rows(arrays, axis)
    operands = [ravel(to_tracer(x)) if axis is None else to_tracer(x) for x in arrays]
    axis = normalize_axis_index(axis or 0, operands[0].ndim)
    dtype = np.result_type(*(operand.dtype for operand in operands))
    end_offsets = list(itertools.accumulate(operand.shape[axis] for operand in operands))
    shape = list(operands[0].node.shape)
    shape[axis] = to_dim(end_offsets[-1])
    for operand in operands:
        require(operand.ndim == len(shape), f"cannot concatenate arrays of ranks {len(shape)} and {operand.ndim}")
        for index, dim in enumerate(operand.node.shape):
            if index != axis:
                unify_dims(dim, shape[index])
    if is_exporting():
        return apply_primitive(CONCATENATE, [cast(operand, dtype) for operand in operands], axis, shape=shape)

    result = broadcast_to_shape(to_tracer(dtype.type(0)), tuple(shape))
    for operand, offset in zip(operands, [0, *end_offsets], strict=False):
        offsets = [offset if index == axis else 0 for index in range(len(shape))]
        selection = Selection.from_offsets(operand.node.shape, offsets)
        result = selection.scatter(result, cast(operand, dtype), ScatterMode.SET)
    return result


def _concatenate_rows(array: Tracer, axis: int | None) -> Tracer:
    """Concatenate `array[0]`, `array[1]` and so on, whose number may be dynamic."""
    target_axis = normalize_axis_index(axis or 0, array.ndim - 1)
    rows = moveaxis(array, 0, target_axis)
    if axis is None:
        return reshape(rows, [-1])
    return reshape(rows, [*rows.shape[:target_axis], -1, *rows.shape[target_axis + 2 :]])


@register_rule(np.stack)
def stack(arrays: Sequence[Array], axis: int = 0) -> Tracer:
    if isinstance(arrays, Tracer):
        require(arrays.shape[0] > 0, "need at least one array to stack, got 0")
        return moveaxis(arrays, 0, axis)
    return concatenate([expand_dims(to_tracer(x), axis) for x in arrays], axis)


@register_rule(np.array, np.asarray)
def array(object: Any, dtype: DTypeLike | None = None) -> Tracer:
    is_nonempty_sequence = isinstance(object, list | tuple) and bool(object)
    x = stack(list(map(array, object))) if is_nonempty_sequence else to_tracer(object)
    return Tracer(cast(x, dtype or x.dtype).node, ValueCategory.ARRAY)


@register_rule(np.vstack)
def vstack(tup: Sequence[Array]) -> Tracer:
    return concatenate([expand_to_rank(array(x), 2) for x in tup])


@register_rule(np.hstack)
def hstack(tup: Sequence[Array]) -> Tracer:
    operands = [expand_to_rank(array(x), 1) for x in tup]
    return concatenate(operands, 1 if operands[0].ndim > 1 else 0)


@register_rule(np.column_stack)
def column_stack(tup: Sequence[Array]) -> Tracer:
    return concatenate([x if x.ndim > 1 else transpose(expand_to_rank(x, 2)) for x in map(array, tup)], 1)


@register_rule(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Tracer:
    return concatenate([array(arr), array(values)], axis)
