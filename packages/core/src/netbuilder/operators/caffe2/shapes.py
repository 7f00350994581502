"""Operators that query or change the shape of a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from netbuilder.primitives import Array, as_size, full, require

from ..definition import operator
from ..gradient_rule import GradientRule
from ..layouts import reshape_to_matrix


def build_size_vector(sizes: Sequence[Any], dtype: DTypeLike) -> Array:
    """Return a vector of `sizes`, which may be traced."""
    if all(isinstance(size, int) for size in sizes):
        return np.array(sizes, dtype)
    return np.concatenate([full((1,), size, dtype) for size in sizes])


def resolve_sizes(vector: Array | None, argument: Sequence[int] | None, argument_name: str) -> Sequence[Any]:
    """Return the sizes from either the input `vector` or the `argument`. Exactly one must be given."""
    if argument is None and vector is not None:
        return [as_size(vector[index]) for index in range(vector.shape[0])]
    if argument is None or vector is not None:
        raise ValueError(
            f"specify {argument_name} either as an input or as an argument, got {argument_name}={argument}"
        )
    return argument


@operator(gradient="none")
def Shape(x: Array, *, axes: Sequence[int] = ()) -> Array:
    """Return the sizes of `x` along `axes` (default: all), as an int64 vector."""
    return build_size_vector([x.shape[axis] for axis in axes] if axes else x.shape, np.int64)


@operator(outputs=2)
def Reshape(x: Array, new_shape: Array = None, *, shape: Sequence[int] | None = None) -> tuple[Array, Array]:
    """Return `x` reshaped to the input `new_shape` or the argument `shape`, and its old shape.

    A size of 0 keeps the size of that axis, and a size of -1 is inferred.
    """
    requested = resolve_sizes(new_shape, shape, "shape")
    sizes = [x.shape[axis] if axis < x.ndim and size == 0 else size for axis, size in enumerate(requested)]
    if not x.size and -1 in sizes:
        sizes[sizes.index(-1)] = 0
    return x.reshape(sizes), build_size_vector(x.shape, np.int64 if new_shape is None else new_shape.dtype)


@operator()
def Transpose(x: Array, *, axes: Sequence[int] = ()) -> Array:
    """Return `x` with its axes in the order `axes` (default: reversed)."""
    return np.transpose(x, tuple(axes) or None)


@operator(gradient="none")
def IsEmpty(x: Array) -> Array:
    """Return whether `x` has no elements."""
    return x.size == 0


@operator(gradient="none")
def Size(x: Array) -> Array:
    """Return the number of elements, as an int64 scalar."""
    return full((), x.size, np.int64)


@operator()
def ResizeLike(x: Array, like: Array) -> Array:
    """Return `x` reshaped to the shape of `like`."""
    return x.reshape(like.shape)


@operator()
def Flatten(x: Array, *, axis: int = 1) -> Array:
    """Return `x` as a matrix whose columns merge the axes from `axis` on."""
    return reshape_to_matrix(x, axis)


@operator()
def FlattenToVec(x: Array) -> Array:
    """Return `x` as a vector."""
    return x.ravel()


Flatten.gradient = FlattenToVec.gradient = GradientRule(ResizeLike.name, ("g0", "i0"), (0,))


@operator()
def ExpandDims(x: Array, *, dims: Sequence[int]) -> Array:
    """Return `x` with new axes of size 1, at the indices `dims` of the result."""
    return np.expand_dims(x, tuple(set(dims)))


@operator()
def Squeeze(x: Array, *, dims: Sequence[int]) -> Array:
    """Return `x` without the axes `dims`, which must have size 1."""
    removed_axes = {normalize_axis_index(axis, x.ndim) for axis in dims}
    for axis in removed_axes:
        _check_unit_axis(x, axis)
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in removed_axes])


def _check_unit_axis(x: Array, axis: int) -> None:
    require(x.shape[axis] == 1, lambda: f"axis {axis} must have size 1, got shape {list(x.shape)}")


ExpandDims.gradient = GradientRule(Squeeze.name, ("g0",), (0,))
Squeeze.gradient = GradientRule(ExpandDims.name, ("g0",), (0,))
