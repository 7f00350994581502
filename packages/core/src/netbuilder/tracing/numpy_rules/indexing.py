"""Reading and updating arrays by index."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netbuilder.tensor_ir import BOOL, FLOAT64, Untraceable, primitives
from netbuilder.tensor_ir.primitives import ScatterMode
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, register_rule, require, to_size, to_tracer
from .broadcasting import create_iota, create_view, require_equal_shapes
from .casting import cast, cast_operand, promote_dtypes
from .masks import expand_assigned_selection, select_masked
from .selection import compute_selection, is_full_slice, list_key_items
from .shapes import ravel, reshape


@register_rule(operator.getitem)
def getitem(x: Array, key: Any) -> Tracer:
    x = to_tracer(x)
    if x.category is ValueCategory.NUMBER:
        raise TypeError(f"{type(x.dtype.type().item()).__name__!r} object is not subscriptable")
    if x.node.primitive is primitives.CONSTANT and type(key) is int:
        return to_tracer(x.node.params.value[key])
    if (mask := _get_full_rank_mask(x, key)) is not None:
        return select_masked(x, mask)
    items = list_key_items(key)
    category = ValueCategory.ARRAY if any(item is ... for item in items) else ValueCategory.SCALAR
    selection = compute_selection(x, key)
    if all(item is None or item is ... or is_full_slice(item) for item in items):
        return Tracer(reshape(x, [to_size(dim) for dim in selection.shape]).node, category)
    return Tracer(selection.gather(x).node, category)


def _get_full_rank_mask(x: Tracer, key: Any) -> Tracer | None:
    is_mask = isinstance(key, Tracer | np.ndarray) and key.dtype == BOOL and 0 < key.ndim == x.ndim
    return to_tracer(key) if is_mask else None


def index_along_axis(x: Tracer, axis: int, item: Any) -> Tracer:
    """Return `x[:, ..., :, item]`, with `item` at the non-negative `axis`."""
    return getitem(x, make_axis_key(axis, item))


def make_axis_key(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, item)


def update_at(x: Array, key: Any, value: Array, mode: ScatterMode) -> Tracer:
    """Return `x` after `x[key] = value`, or after `np.add.at(x, key, value)`."""
    x = to_tracer(x)
    value = _convert_assigned_value(x, to_tracer(value), mode)
    mask = _get_full_rank_mask(x, key)
    if mask is not None and mode is ScatterMode.SET:
        require_equal_shapes(mask.node.shape, x.node.shape)
        source = expand_assigned_selection(value, mask) if value.ndim else value
        if source is not None:
            return to_tracer(np.where(mask, source, x))

    selection = compute_selection(x, key)
    extra_rank = value.ndim - len(selection.shape)
    if extra_rank > 0 and selection.shape and all(dim == 1 for dim in value.node.shape[:extra_rank]):
        value = reshape(value, value.shape[extra_rank:])
    if not x.ndim:
        result = value if mode is ScatterMode.SET else np.add(x, value)
        return Tracer(reshape(result, ()).node, ValueCategory.ARRAY)
    return selection.scatter(x, value, mode)


def _convert_assigned_value(x: Tracer, value: Tracer, mode: ScatterMode) -> Tracer:
    """Return `value` in the dtype of `x`. As in NumPy, a scalar must be in the range of an integer array."""
    if mode is ScatterMode.ADD and promote_dtypes(x, value) != x.dtype:
        raise Untraceable(f"it accumulates {value.dtype} into the narrower {x.dtype}")
    if x.dtype.kind in "iu" and value.category is not ValueCategory.ARRAY and not np.can_cast(value.dtype, x.dtype):
        limits = np.iinfo(x.dtype)
        as_float = cast(value, FLOAT64)
        is_in_range = np.greater(as_float, limits.min - 1.0) & np.less(as_float, limits.max + 1.0)
        require(is_in_range, f"the assigned value is out of bounds for {x.dtype}")
    return cast_operand(value, x.dtype)


@register_rule(np.take)
def take(a: Array, indices: Array, axis: int | None = None) -> Tracer:
    a = ravel(to_tracer(a)) if axis is None else to_tracer(a)
    return index_along_axis(a, normalize_axis_index(axis or 0, a.ndim), indices)


@register_rule(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int = -1) -> Array:
    arr, indices = to_tracer(arr), to_tracer(indices)
    require(arr.ndim == indices.ndim, f"`arr` and `indices` must have equal ranks, got {arr.ndim} and {indices.ndim}")
    key = []
    for index, dim in enumerate(arr.node.shape):
        shape = [dim if other_index == index else 1 for other_index in range(arr.ndim)]
        key.append(create_view(create_iota(dim), shape, [index]))
    key[axis] = indices
    return getitem(arr, tuple(key))
