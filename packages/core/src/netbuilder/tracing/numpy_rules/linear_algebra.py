"""`np.linalg`: norms and linear systems."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from netbuilder.tensor_ir import Untraceable
from netbuilder.tensor_ir.primitives import ADD, SOLVE
from netbuilder.values import Array

from ..tracer import apply_primitive, register_rule, require
from .broadcasting import broadcast_shapes, broadcast_to_shape, unify_dims
from .casting import cast, cast_to_float
from .creation import eye
from .reductions import apply_reduction, compute_root_of_squares
from .shapes import Axes, expand_dims, reshape


@register_rule(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = cast_to_float(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    require(len(axes) in (1, 2) or (ord is None and axis is None), f"norm requires one or two axes, got {axes}")
    is_matrix_norm = len(axes) == 2
    if ord is None or ord == ("fro" if is_matrix_norm else 2):
        return compute_root_of_squares(apply_reduction(ADD, x * x, axes, keepdims))
    if is_matrix_norm:
        if ord not in (1, -1, np.inf, -np.inf):
            raise Untraceable(f"the matrix norm with ord={ord!r} requires singular values")
        summed_axis = axes[0] if abs(ord) == 1 else axes[1]
        sums = apply_reduction(ADD, abs(x), summed_axis, keepdims=True)
        return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(abs(x), axes, keepdims=keepdims)
    if ord == 0:
        return apply_reduction(ADD, cast(x != 0, x.dtype), axes, keepdims)
    if ord == 1:
        return apply_reduction(ADD, abs(x), axes, keepdims)
    return apply_reduction(ADD, abs(x) ** ord, axes, keepdims) ** (1 / ord)


@register_rule(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = cast_to_float(a), cast_to_float(b)
    require(a.ndim >= 2 and b.ndim >= 1, f"solve requires ranks of at least 2 and 1, got {a.ndim} and {b.ndim}")
    size = functools.reduce(unify_dims, [*a.node.shape[-2:], b.node.shape[-min(2, b.ndim)]])
    dtype = np.result_type(a.dtype, b.dtype)
    columns = expand_dims(b, 1) if b.ndim == 1 else b
    batch_shape = broadcast_shapes(a.node.shape[:-2], columns.node.shape[:-2])
    operands = [broadcast_to_shape(cast(x, dtype), (*batch_shape, size, x.node.shape[-1])) for x in (a, columns)]
    solutions = apply_primitive(SOLVE, operands)
    require(np.equal(solutions, solutions), "the matrix `a` is singular")
    return reshape(solutions, solutions.shape[:-1]) if b.ndim == 1 else solutions


@register_rule(np.linalg.inv)
def inv(a: Array) -> Array:
    return solve(a, eye(a.shape[-1], dtype=cast_to_float(a).dtype))
