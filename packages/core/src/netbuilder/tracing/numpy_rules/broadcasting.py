"""Broadcasting, and the views and index vectors from which other rules are built."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.tensor_ir import Dim, Shape, get_active_graph, primitives
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, apply_primitive, register_rule, require, to_dims, to_size, to_tracer


def create_view(x: Tracer, shape: Sequence[Dim], axes: Sequence[int | None]) -> Tracer:
    """Return a view of `shape` in which axis `n` of `x` is axis `axes[n]`, or is dropped if that is None."""
    node = get_active_graph().add_node(primitives.VIEW, [x.node], x.dtype, shape, tuple(axes))
    return Tracer(node, ValueCategory.ARRAY)


def create_iota(size: Dim) -> Tracer:
    return apply_primitive(primitives.IOTA, [], shape=[size])


def unify_dims(a: Dim, b: Dim) -> Dim:
    """Require two sizes to be equal, and return one of them: a static one if possible."""
    require(to_size(a) == to_size(b), lambda: f"sizes {a} and {b} do not match")
    return b if isinstance(b, int) else a


def require_equal_shapes(a: Shape, b: Shape) -> None:
    for a_dim, b_dim in zip(a, b, strict=True):
        unify_dims(a_dim, b_dim)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the common shape. Only a static size of 1 is broadcast."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        dims = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        result.append(functools.reduce(unify_dims, dims) if dims else 1)
    return tuple(result)


def broadcast_to_shape(x: Tracer, shape: Shape) -> Tracer:
    if x.ndim > len(shape):
        raise ValueError(f"cannot broadcast an array of rank {x.ndim} to rank {len(shape)}")
    axes: list[int | None] = []
    for axis, dim in enumerate(x.node.shape, len(shape) - x.ndim):
        if dim != 1:
            unify_dims(dim, shape[axis])
        is_broadcast = dim == 1 and shape[axis] != 1
        axes.append(None if is_broadcast else axis)
    return x if axes == list(range(len(shape))) else create_view(x, shape, axes)


@register_rule(np.broadcast_to)
def broadcast_to(array: Array, shape: Sequence[Any]) -> Tracer:
    return broadcast_to_shape(to_tracer(array), to_dims(shape))
