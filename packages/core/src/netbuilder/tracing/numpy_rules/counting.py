"""Rules that find or count elements."""

import numpy as np

from netbuilder.tensor_ir import BOOL, FLOAT64, INT64
from netbuilder.tensor_ir.primitives import ScatterMode
from netbuilder.values import Array

from ..tracer import Tracer, register_rule, require, to_tracer
from .casting import cast
from .creation import MAX_LENGTH, full
from .indexing import update_at
from .selection import find_true_indices
from .shapes import Axes, normalize_shape, normalize_size


@register_rule(np.flatnonzero)
def flatnonzero(a: Tracer) -> Tracer:
    return find_true_indices(cast(a, BOOL))


@register_rule(np.count_nonzero)
def count_nonzero(a: Tracer, axis: Axes = None, keepdims: bool = False) -> Array:
    return cast(a, BOOL).sum(axis, keepdims=keepdims)


@register_rule(np.bincount)
def bincount(x: Tracer, weights: Array = None, minlength: Array = 0) -> Tracer:
    require(x.ndim == 1 and x.dtype.kind in "biu", f"bincount requires a vector of integers, got {x}", TypeError)
    bins: Array = cast(x, INT64)
    require(bins.min() >= 0, "the elements of `x` must be non-negative")
    (min_length,) = normalize_shape(minlength)
    require(bins.max() < MAX_LENGTH, f"the elements of `x` must be less than {MAX_LENGTH}")
    increments: Array = np.int64(1)
    if weights is not None:
        increments = cast(to_tracer(weights), FLOAT64)
        require(increments.shape == x.shape, lambda: f"`weights` has shape {increments.shape}, expected {x.shape}")
    bin_count = normalize_size(np.maximum(bins.max() + 1, min_length))
    return update_at(full(bin_count, 0, increments.dtype), bins, increments, ScatterMode.ADD)
