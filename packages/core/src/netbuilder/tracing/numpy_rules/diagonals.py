"""Diagonals and triangles of matrices."""

import functools

import numpy as np

from netbuilder.tensor_ir import BOOL, Untraceable
from netbuilder.values import Array

from ..tracer import RULES, Tracer, register_rule, require, to_dim
from .broadcasting import create_iota
from .creation import compute_diagonal_offsets, eye
from .indexing import getitem


@register_rule(np.diag)
def diag(v: Tracer) -> Array:
    if v.ndim == 1:
        return np.where(eye(v.shape[0], dtype=BOOL), v, v.dtype.type(0))
    require(v.ndim == 2, f"diag requires an array of rank 1 or 2, got rank {v.ndim}")
    is_static = all(isinstance(size, int) for size in v.shape)
    indices = create_iota(to_dim(min(v.shape) if is_static else np.minimum(*v.shape)))
    return getitem(v, (indices, indices))


@register_rule(np.diagonal)
def diagonal(a: Tracer) -> Array:
    if a.ndim != 2:
        raise Untraceable(f"np.diagonal has no primitive for rank {a.ndim}, only for rank 2")
    return diag(a)


@register_rule(np.trace)
def trace(a: Tracer) -> Array:
    require(a.ndim == 2, f"trace requires an array of rank 2, got rank {a.ndim}")
    return diag(a).sum()


def _extract_triangle(comparison: np.ufunc, m: Tracer, k: int = 0) -> Array:
    offsets = compute_diagonal_offsets(m.node.shape[-min(2, m.ndim)], m.node.shape[-1])
    return np.where(comparison(offsets, k), m, m.dtype.type(0))


RULES[np.triu] = functools.partial(_extract_triangle, np.greater_equal)
RULES[np.tril] = functools.partial(_extract_triangle, np.less_equal)
