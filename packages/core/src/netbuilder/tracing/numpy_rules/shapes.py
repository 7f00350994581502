"""Rules that change the shape or the axis order of an array."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from netbuilder.tensor_ir import INT64, Dim, Shape, is_exporting, primitives
from netbuilder.values import Array, ValueCategory

from ..tracer import (
    Tracer,
    apply_primitive,
    get_constant_value,
    register_rule,
    require,
    to_dim,
    to_dims,
    to_size,
    to_tracer,
)
from .broadcasting import create_view
from .casting import cast

Axes: TypeAlias = int | Sequence[int] | None


def normalize_size(x: Array) -> Any:
    """Return an integer scalar as an int if it is constant, or else as a tracer that is marked as a size."""
    x = to_tracer(x)
    is_integer_scalar = x.dtype.kind in "iu" and not x.ndim
    require(is_integer_scalar, lambda: f"a size must be an integer scalar, got {x}", TypeError)
    constant = get_constant_value(x)
    if constant is not None:
        return constant
    return Tracer(cast(x, INT64).node, ValueCategory.NUMBER, is_size=True)


def normalize_shape(shape: Any) -> list[Any]:
    """Return a size, or a sequence of them, as a list of non-negative sizes."""
    sizes = list(map(normalize_size, shape if isinstance(shape, list | tuple) else [shape]))
    for size in sizes:
        require(size >= 0, lambda: f"negative dimensions are not allowed, got shape {sizes}")
    return sizes


def count_elements(dims: Sequence[Dim]) -> Any:
    return math.prod(map(to_size, dims))


@register_rule(np.transpose)
def transpose(a: Tracer, axes: Sequence[int] | None = None) -> Tracer:
    permutation = list(range(a.ndim))[::-1] if axes is None else list(normalize_axis_tuple(tuple(axes), a.ndim))
    if len(permutation) != a.ndim:
        raise ValueError(f"axes={axes} is not a permutation for an array of rank {a.ndim}")
    if not permutation:
        return a
    shape = [a.node.shape[axis] for axis in permutation]
    return create_view(a, shape, [permutation.index(axis) for axis in range(a.ndim)])


@register_rule(np.moveaxis)
def moveaxis(a: Tracer, source: int, destination: int) -> Tracer:
    permutation = list(range(a.ndim))
    moved_axis = permutation.pop(normalize_axis_index(source, a.ndim))
    permutation.insert(normalize_axis_index(destination, a.ndim), moved_axis)
    return transpose(a, permutation)


@register_rule(np.swapaxes)
def swapaxes(a: Tracer, axis1: int, axis2: int) -> Tracer:
    permutation = list(range(a.ndim))
    permutation[axis1], permutation[axis2] = permutation[axis2], permutation[axis1]
    return transpose(a, permutation)


@register_rule(np.reshape)
def reshape(a: Tracer, shape: Sequence[Any]) -> Tracer:
    dims = list(to_dims(shape))
    for dim in dims:
        if dim != -1 and dim not in a.node.shape:
            require(to_size(dim) >= 0, lambda: f"shape must be non-negative, got {dims}")
    if -1 in dims:
        dims[dims.index(-1)] = _infer_unknown_dim(a.node.shape, dims)

    nonunit_axes = [axis for axis, dim in enumerate(dims) if dim != 1]
    if [dims[axis] for axis in nonunit_axes] == [dim for dim in a.node.shape if dim != 1]:
        # Only axes of size 1 are inserted or removed.
        if tuple(dims) == a.node.shape:
            return a
        return create_view(a, dims, [None if dim == 1 else nonunit_axes.pop(0) for dim in a.node.shape])
    require(a.size == count_elements(dims), lambda: f"cannot reshape {list(a.shape)} into {dims}")
    return Tracer(apply_primitive(primitives.RESHAPE, [a], shape=dims).node, ValueCategory.ARRAY)


def _infer_unknown_dim(source_shape: Shape, target_dims: Sequence[Dim]) -> Dim:
    """Return the size that -1 stands for. Sizes that both shapes have are cancelled, to keep the result static."""
    numerator = list(source_shape)
    denominator = list(target_dims)
    denominator.remove(-1)
    for dim in list(denominator):
        if dim in numerator and dim != 0:
            require(is_exporting() or to_size(dim) != 0, f"cannot infer -1 in shape {target_dims} beside a size of 0")
            numerator.remove(dim)
            denominator.remove(dim)
    require(-1 not in denominator, lambda: f"can only specify one unknown dimension, got shape {target_dims}")
    size = count_elements(numerator)
    return to_dim(size // count_elements(denominator) if denominator else size)


@register_rule(np.ravel)
def ravel(a: Tracer) -> Tracer:
    return reshape(a, [a.size])


@register_rule(np.expand_dims)
def expand_dims(a: Tracer, axis: int | Sequence[int]) -> Tracer:
    rank = a.ndim + (1 if isinstance(axis, int) else len(axis))
    new_axes = normalize_axis_tuple(axis, rank)
    sizes = iter(a.shape)
    return reshape(a, [1 if index in new_axes else next(sizes) for index in range(rank)])


@register_rule(np.squeeze)
def squeeze(a: Tracer, axis: Axes = None) -> Tracer:
    if axis is None:
        axes = tuple(index for index, size in enumerate(a.shape) if size == 1)
    else:
        axes = normalize_axis_tuple(axis, a.ndim)
    for index in axes:
        require(a.shape[index] == 1, f"cannot squeeze axis {index} of shape {a.shape}, because its size is not 1")
    sizes = [size for index, size in enumerate(a.shape) if index not in axes]
    return Tracer(reshape(a, sizes).node, ValueCategory.ARRAY)


def expand_to_rank(x: Tracer, rank: int) -> Tracer:
    """Prepend axes of size 1 until `x` has at least `rank` axes."""
    return reshape(x, [*[1] * (rank - x.ndim), *x.shape])
