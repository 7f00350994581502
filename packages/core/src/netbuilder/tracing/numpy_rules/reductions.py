"""Reductions and statistics."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from netbuilder.tensor_ir import BOOL, Primitive
from netbuilder.tensor_ir.primitives import ADD, MAXIMUM, MINIMUM, MULTIPLY, REDUCE, get_reduction_identity
from netbuilder.values import Array

from ..tracer import RULES, Tracer, apply_primitive, register_rule, require, to_tracer
from .broadcasting import create_iota, create_view
from .casting import cast, cast_to_float
from .elementwise import where
from .masks import expand_selection
from .reindexing import has_transposed_operands, transpose_operands
from .shapes import Axes, expand_dims, ravel, reshape


def _normalize_axes(x: Tracer, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def _count_reduced_elements(x: Tracer, axis: Axes) -> Any:
    return math.prod(x.shape[index] for index in _normalize_axes(x, axis))


def apply_reduction(combiner: Primitive, x: Array, axis: Axes, keepdims: bool = False) -> Array:
    """Reduce `x` without changing its dtype."""
    axes = _normalize_axes(x, axis)
    if not axes:
        return Tracer(x.node)
    if x.dtype == BOOL:
        combiner = MAXIMUM if combiner in (ADD, MAXIMUM) else MINIMUM
    operand, operand_axes = _rearrange_terms(combiner, x, axes)
    result = apply_primitive(REDUCE, [operand], combiner, operand_axes)
    return expand_dims(result, axes) if keepdims else result


def _rearrange_terms(combiner: Primitive, x: Tracer, axes: tuple[int, ...]) -> tuple[Tracer, tuple[int, ...]]:
    """Return an array and axes with the same reduction as `x` over `axes`, whose terms are in memory order."""
    if masked := expand_selection(x):
        identity = x.dtype.type(get_reduction_identity(combiner, x.dtype))
        x = where(masked.mask, masked.values, identity)
        axes = _normalize_axes(x, None)
    if has_transposed_operands(x):
        return transpose_operands(x), tuple(1 - axis for axis in reversed(axes))
    return x, axes


def _reduce_arithmetic(
    combiner: Primitive, a: Tracer, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    accumulator_dtype = np.zeros(0, a.dtype).sum(dtype=dtype).dtype
    return apply_reduction(combiner, cast(a, accumulator_dtype), axis, keepdims)


def _reduce_extremum(combiner: Primitive, a: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Array:
    for index in _normalize_axes(a, axis):
        require(a.shape[index] > 0, f"cannot take the {combiner.name} over axis {index}, which has size 0")
    return apply_reduction(combiner, a, axis, keepdims)


def _reduce_logical(combiner: Primitive, a: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return apply_reduction(combiner, cast(a, BOOL), axis, keepdims)


def _find_extremum_index(combiner: Primitive, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Return the index of the first extremum, or of the first NaN."""
    if axis is None or not a.ndim:
        flat_index = _find_extremum_index(combiner, ravel(a), axis or 0)
        return reshape(flat_index, [1] * a.ndim) if keepdims else flat_index
    axis = normalize_axis_index(axis, a.ndim)
    is_extremum = (a == _reduce_extremum(combiner, a, axis, keepdims=True)) | (a != a)
    indices = create_view(create_iota(a.node.shape[axis]), a.node.shape, [axis])
    return apply_reduction(MINIMUM, np.where(is_extremum, indices, a.shape[axis]), axis, keepdims)


RULES[np.sum] = functools.partial(_reduce_arithmetic, ADD)
RULES[np.prod] = functools.partial(_reduce_arithmetic, MULTIPLY)
RULES[np.max] = RULES[np.amax] = functools.partial(_reduce_extremum, MAXIMUM)
RULES[np.min] = RULES[np.amin] = functools.partial(_reduce_extremum, MINIMUM)
RULES[np.any] = functools.partial(_reduce_logical, MAXIMUM)
RULES[np.all] = functools.partial(_reduce_logical, MINIMUM)
RULES[np.argmax] = functools.partial(_find_extremum_index, MAXIMUM)
RULES[np.argmin] = functools.partial(_find_extremum_index, MINIMUM)


@register_rule(np.ptp)
def ptp(a: Tracer, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@register_rule(np.mean)
def mean(a: Tracer, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Array:
    terms = cast_to_float(a) if dtype is None else cast(a, dtype)
    sums = apply_reduction(ADD, terms, axis, keepdims)
    return cast(sums / _count_reduced_elements(a, axis), sums.dtype)


@register_rule(np.var)
def var(a: Array, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    element_count = _count_reduced_elements(a, axis)
    sum_of_squares = apply_reduction(ADD, np.square(a - mean(a, axis, keepdims=True)), axis, keepdims)
    return sum_of_squares / cast(to_tracer(np.maximum(element_count - ddof, 0)), sum_of_squares.dtype)


@register_rule(np.std)
def std(a: Tracer, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    return compute_root_of_squares(var(a, axis, ddof=ddof, keepdims=keepdims))


def compute_root_of_squares(sum_of_squares: Array) -> Array:
    """Return the square root, with the subgradient 0 where `sum_of_squares` is 0, even if it has only underflowed."""
    return np.sqrt(np.where(sum_of_squares == 0, 0, sum_of_squares))
