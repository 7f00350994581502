"""Operators that select among values, or rank them."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netbuilder.primitives import Array, arange, as_size, full, is_tracing, require

from ..checks import check_dtypes, check_indices, check_same_shape
from ..definition import Operator, operator
from ..gradient_definition import gradient_of
from ..layouts import broadcast_to_rows


def _define_extremum(name: str, ufunc: np.ufunc) -> tuple[Operator, Operator]:
    """Return the operator `name` and its gradient operator."""

    def compute_extremum(first: Array, *others: Array) -> Array:
        check_dtypes(first, *others, kinds="iuf")
        check_same_shape(first, *others)
        return functools.reduce(ufunc, others, first)

    def compute_gradients(y: Array, dy: Array, *inputs: Array) -> tuple[Array, ...]:
        check_same_shape(y, dy, *inputs)
        return tuple(np.where(x == y, dy, 0) for x in inputs)

    compute_extremum.__doc__ = f"Return the elementwise {ufunc.__name__} of tensors of one shape."
    compute_gradients.__name__ = f"{name}Gradient"
    compute_gradients.__doc__ = f"Return the gradients of {name}. Each tied element gets the full gradient."
    forward = operator(name=name)(compute_extremum)
    return forward, gradient_of(forward, "o0 g0 i*", "i*")(compute_gradients)


Max, MaxGradient = _define_extremum("Max", np.maximum)
Min, MinGradient = _define_extremum("Min", np.minimum)


@operator()
def Clip(x: Array, *, min: float = -np.inf, max: float = np.inf) -> Array:
    """Return `x` clamped between `min` and `max`."""
    check_dtypes(x, kinds="f")
    return np.minimum(np.maximum(x, min), max)


@gradient_of(Clip, "o0 g0")
def ClipGradient(y: Array, dy: Array, *, min: float = -np.inf, max: float = np.inf) -> Array:
    """Return the gradient of Clip, computed from its output. It is zero at a bound."""
    check_same_shape(y, dy)
    return np.where((y > min) & (y < max), dy, 0)


@operator()
def Where(condition: Array, if_true: Array, if_false: Array, *, broadcast_on_rows: bool = False) -> Array:
    """Select elements of `if_true` or `if_false`. With `broadcast_on_rows`, `condition` has one element per row."""
    check_dtypes(condition, kinds="b")
    check_dtypes(if_true, if_false)
    check_same_shape(if_true, if_false)
    if broadcast_on_rows:
        condition = broadcast_to_rows(condition, if_true)
    else:
        check_same_shape(if_true, condition)
    return np.where(condition, if_true, if_false)


@operator(outputs=(2, 3))
def TopK(x: Array, count: Array = None, *, k: int | None = None, axis: int = -1) -> tuple[Array, Array, Array]:
    """Return the `k` (or `count`) largest elements along `axis`, their indices on that axis, and their flat indices.

    In a tie, the lower index comes first. If the axis is shorter than `k`, the remaining values are 0, with index -1.
    """
    check_dtypes(x, kinds="iuf")
    if count is not None:
        k = as_size(count)
    axis = normalize_axis_index(axis, x.ndim)
    if k is None or k < 1:
        raise ValueError(f"k must be at least 1, got {k}")
    # Reversing before and after a stable ascending sort makes a stable descending sort.
    ascending = np.argsort(np.flip(x, axis), axis, kind="stable")
    descending = x.shape[axis] - 1 - np.flip(ascending, axis)
    indices = descending.take(arange(min(k, x.shape[axis])), axis)
    all_flat_indices = arange(x.size).reshape(x.shape)
    values = np.take_along_axis(x, indices, axis)
    flat_indices = np.take_along_axis(all_flat_indices, indices, axis)
    padding_shape = [*x.shape[:axis], k - indices.shape[axis], *x.shape[axis + 1 :]]

    def pad_to_k(result: Array, fill_value: int) -> Array:
        return np.concatenate([result, full(padding_shape, fill_value, result.dtype)], axis)

    return pad_to_k(values, 0), pad_to_k(indices, -1), pad_to_k(flat_indices, -1).ravel()


@gradient_of(TopK, "g0 o1 i0")
def TopKGradient(dy: Array, indices: Array, x: Array, *, k: int | None = None, axis: int = -1) -> Array:
    """Return the gradient of TopK, computed from its output `indices`."""
    check_same_shape(dy, indices)
    require(k is None or k == dy.shape[axis], lambda: f"k={k} differs from the gradient's size {dy.shape[axis]}")
    unpadded = np.arange(min(dy.shape[axis], x.shape[axis]))
    dy = np.take(dy, unpadded, axis)
    indices = np.take(indices, unpadded, axis)
    check_indices(indices, x.shape[axis], "index")
    dx = np.zeros(x.shape, dy.dtype)
    np.put_along_axis(dx, indices, dy, axis)
    return dx


@operator(gradient="none")
def Bucketize(x: Array, *, boundaries: Sequence[float]) -> Array:
    """Return, for each element, the number of the sorted `boundaries` that are below it, as int32."""
    check_dtypes(x, kinds="f")
    is_sorted = all(lower <= upper for lower, upper in itertools.pairwise(boundaries))
    require(is_sorted, lambda: f"boundaries must be sorted, got {list(boundaries)}")
    limits = np.array(boundaries, x.dtype)
    if is_tracing():
        return (~(x[..., None] <= limits)).sum(-1).astype(np.int32)  # negated, so that NaN is in the last bucket
    return np.searchsorted(limits, x).astype(np.int32)


@operator(gradient="none")
def StumpFunc(x: Array, *, threshold: float = 0.0, low_value: float = 0.0, high_value: float = 0.0) -> Array:
    """Return `low_value` where `x <= threshold`, and `high_value` elsewhere."""
    check_dtypes(x, kinds="f")
    return np.where(x <= threshold, x.dtype.type(low_value), x.dtype.type(high_value))
