"""Matrix multiplication, and other products of two arrays."""

import functools
import math
import operator

import numpy as np

from netbuilder.tensor_ir import BOOL, get_active_graph
from netbuilder.tensor_ir.primitives import ADD, MATMUL, STRONG_MULTIPLY
from netbuilder.values import Array

from ..tracer import Tracer, apply_primitive, register_rule, require, to_tracer
from .broadcasting import broadcast_shapes, broadcast_to_shape, unify_dims
from .casting import cast
from .elementwise import apply_elementwise
from .joining import stack
from .reductions import apply_reduction
from .shapes import count_elements, expand_dims, ravel, reshape

_MIN_LARGE_MATRIX_SIZE = 1 << 18  # in elements


def _is_large_matrix(x: Tracer) -> bool:
    """Return whether `x` is a matrix that exceeds the cache."""
    sizes = [dim for dim in x.node.shape if isinstance(dim, int)]
    return x.dtype.kind == "f" and len(sizes) == x.ndim == 2 and math.prod(sizes) >= _MIN_LARGE_MATRIX_SIZE


@register_rule(np.matmul, operator.matmul)
def matmul(a: Array, b: Array) -> Array:
    return lower_matmul(a, b, has_strong_zero=False)


def lower_matmul(a: Array, b: Array, has_strong_zero: bool) -> Array:
    """Lower `a @ b` to a `matmul` primitive or a reduction. With `has_strong_zero`, terms use `strong_multiply`."""
    lower = functools.partial(lower_matmul, has_strong_zero=has_strong_zero)
    multiply = functools.partial(apply_elementwise, STRONG_MULTIPLY) if has_strong_zero else operator.mul
    a, b = to_tracer(a), to_tracer(b)
    if not a.ndim or not b.ndim:
        raise ValueError(f"matmul requires operands with at least one axis, got ranks {a.ndim} and {b.ndim}")
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = cast(a, dtype), cast(b, dtype)
    inner_size = unify_dims(a.node.shape[-1], b.node.shape[-min(2, b.ndim)])
    # A compiler fuses a product with a vector into its neighbors. A library would store all terms of the reduction.
    prefers_matmul = get_active_graph().is_for_library and (_is_large_matrix(a) or _is_large_matrix(b))

    if a.ndim + b.ndim == 3 and prefers_matmul:
        return lower(a, expand_dims(b, 1)).ravel() if b.ndim == 1 else lower(expand_dims(a, 0), b).ravel()
    if b.ndim == 1:
        return apply_reduction(ADD, multiply(a, b), -1)
    if a.ndim == 1:
        return apply_reduction(ADD, multiply(expand_dims(a, 1), b), -2)

    row_count = a.node.shape[-2]
    column_count = b.node.shape[-1]
    is_elementwise = dtype == BOOL or inner_size == 1
    if a.ndim > 2 and b.ndim == 2 and column_count != 1 and not is_elementwise:
        stacked_rows = reshape(a, [count_elements(a.node.shape[:-1]), a.shape[-1]])
        return reshape(lower(stacked_rows, b), [*a.shape[:-1], b.shape[-1]])
    if is_elementwise or (1 in (row_count, column_count) and not prefers_matmul):
        if a.ndim == b.ndim == 2 and 1 in (row_count, column_count) and not prefers_matmul:
            return expand_dims(lower(a, ravel(b)), 1) if column_count == 1 else expand_dims(lower(ravel(a), b), 0)
        if column_count == 1:
            return apply_reduction(ADD, multiply(a, expand_dims(b[..., 0], -2)), -1, keepdims=True)
        return apply_reduction(ADD, multiply(expand_dims(a, -1), expand_dims(b, -3)), -2)

    batch_shape = broadcast_shapes(a.node.shape[:-2], b.node.shape[:-2])
    a = broadcast_to_shape(a, (*batch_shape, row_count, inner_size))
    b = broadcast_to_shape(b, (*batch_shape, inner_size, column_count))
    return apply_primitive(MATMUL, [a, b], has_strong_zero, shape=(*batch_shape, row_count, column_count))


def multiply_as_arrays(a: Tracer, b: Tracer) -> Array:
    """Return `a * b`, in which a Python number is not weakly typed."""
    return cast(a, a.dtype) * cast(b, b.dtype)


@register_rule(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = to_tracer(a), to_tracer(b)
    if not a.ndim or not b.ndim:
        return multiply_as_arrays(a, b)
    if a.ndim > 1 and b.ndim > 2:
        row_vectors = reshape(a, [*a.shape[:-1], *[1] * (b.ndim - 1), a.shape[-1]])
        return matmul(row_vectors, b)[..., 0, :]
    return matmul(a, b)


@register_rule(np.vdot)
def vdot(a: Tracer, b: Tracer, /) -> Array:
    return matmul(ravel(to_tracer(a)), ravel(to_tracer(b)))


@register_rule(np.outer)
def outer(a: Array, b: Array) -> Array:
    return expand_dims(ravel(to_tracer(a)), 1) * ravel(to_tracer(b))


@register_rule(np.cross)
def cross(a: Tracer, b: Tracer) -> Array:
    a, b = to_tracer(a), to_tracer(b)
    require(
        a.shape[-1] == 3 and b.shape[-1] == 3,
        lambda: f"cross requires vectors of length 3, got shapes {a.shape} and {b.shape}",
    )
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


@register_rule(np.kron)
def kron(a: Tracer, b: Tracer) -> Array:
    a, b = to_tracer(a), to_tracer(b)
    rank = max(a.ndim, b.ndim)
    a_sizes, b_sizes = ([*[1] * (rank - x.ndim), *x.shape] for x in (a, b))
    # The axes of the two operands are interleaved, and each pair is merged after the multiplication.
    a = reshape(a, [dim for size in a_sizes for dim in (size, 1)])
    b = reshape(b, [dim for size in b_sizes for dim in (1, size)])
    return reshape(a * b, [m * n for m, n in zip(a_sizes, b_sizes, strict=True)])
