"""Rules that create constant arrays and ranges."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.tensor_ir import FLOAT64, INT64, Dim
from netbuilder.values import Array, ValueCategory

from ..tracer import RULES, Tracer, get_constant_value, register_rule, require, to_dim, to_dims, to_tracer
from .broadcasting import broadcast_to, broadcast_to_shape, create_iota, create_view
from .casting import cast
from .shapes import normalize_shape, normalize_size, reshape

MAX_LENGTH = 2**48  # a length that is computed from values must be less than this


@register_rule(np.full)
def full(shape: Any, fill_value: Array, dtype: DTypeLike | None = None) -> Tracer:
    value = to_tracer(fill_value)
    result = broadcast_to(cast(value, dtype or value.dtype), normalize_shape(shape))
    return Tracer(result.node, ValueCategory.ARRAY)


@register_rule(np.full_like)
def full_like(a: Array, fill_value: Array, dtype: DTypeLike | None = None) -> Tracer:
    value = to_tracer(fill_value)
    a = to_tracer(a)
    result = broadcast_to_shape(cast(value, dtype or a.dtype), a.node.shape)
    return Tracer(result.node, ValueCategory.ARRAY)


def _create_filled(fill_value: int, shape: Any, dtype: DTypeLike | None = None) -> Tracer:
    return full(shape, fill_value, dtype or FLOAT64)


def _create_filled_like(fill_value: int, a: Array, dtype: DTypeLike | None = None) -> Tracer:
    return full_like(a, fill_value, dtype)


RULES[np.zeros] = RULES[np.empty] = functools.partial(_create_filled, 0)
RULES[np.ones] = functools.partial(_create_filled, 1)
RULES[np.zeros_like] = RULES[np.empty_like] = functools.partial(_create_filled_like, 0)
RULES[np.ones_like] = functools.partial(_create_filled_like, 1)


@register_rule(np.arange)
def arange(start: Array, stop: Array = None, step: Array = 1, dtype: DTypeLike | None = None) -> Array:
    if stop is None:
        start, stop = 0, start
    arguments = [to_tracer(x) for x in (start, stop, step)]
    compute_dtype = np.result_type(INT64, *(x.dtype for x in arguments))
    start, stop, step = (cast(x, compute_dtype) for x in arguments)
    require(step != 0, "arange requires a nonzero step")
    constants = [get_constant_value(x) for x in (start, stop, step)]
    if None not in constants:
        length = len(np.arange(*constants))
    else:
        count = np.ceil((stop - start) / step) if compute_dtype.kind == "f" else -((start - stop) // step)
        require(count < MAX_LENGTH, f"arange requires fewer than {MAX_LENGTH} elements")
        length = normalize_size(cast(np.maximum(count, 0), INT64))
    # As in NumPy, the increment is the rounded difference of the first two elements.
    return cast(start + create_iota(to_dim(length)) * ((start + step) - start), dtype or compute_dtype)


@register_rule(np.linspace)
def linspace(start: Array, stop: Array, num: Array = 50, endpoint: bool = True) -> Array:
    (count,) = normalize_shape(num)
    dtype = np.result_type(np.add(to_tracer(start), stop).dtype, 1.0)
    start = cast(to_tracer(start), dtype)
    stop = cast(to_tracer(stop), dtype)
    indices: Array = reshape(create_iota(to_dim(count)), [count, *[1] * max(start.ndim, stop.ndim)])
    last_index: Array = np.subtract(to_tracer(count), 1)
    interval_count = np.maximum(last_index + (not endpoint), 1)
    points = start + cast(indices, dtype) * ((stop - start) / cast(interval_count, dtype))
    return np.where((indices == last_index) & (indices > 0), stop, points) if endpoint else points


def compute_diagonal_offsets(row_count: Dim, column_count: Dim) -> Array:
    """Return the matrix whose element `(i, j)` is `j - i`."""
    row_indices = create_view(create_iota(row_count), [row_count, 1], [0])
    return np.subtract(create_iota(column_count), row_indices)


@register_rule(np.eye)
def eye(N: Array, M: Array = None, k: int = 0, dtype: DTypeLike = FLOAT64) -> Tracer:
    row_count, column_count = to_dims(normalize_shape([N, N if M is None else M]))
    return cast(compute_diagonal_offsets(row_count, column_count) == k, dtype)


@register_rule(np.identity)
def identity(n: Array, dtype: DTypeLike = FLOAT64) -> Array:
    return eye(n, dtype=dtype)
