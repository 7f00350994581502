"""The methods and attributes of arrays in staged Python."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, ValueCategory, as_array, as_size, get_category, get_dtype, require
from netbuilder.tracing import Tracer, to_tracer

from ..definition import operator
from ..sparse_gradient import SparseGradient
from ..traits import Trait
from .lists import TensorList
from .values import to_dense


def _require_array_methods(x: Any) -> Array:
    """Return `x` as a value that has the methods of an array, or raise `AttributeError`."""
    if get_category(x) is ValueCategory.NUMBER:
        raise AttributeError(f"a Python number has no array methods, got a number of type {get_dtype(x)}")
    return to_dense(x)


@operator(takes="values", traits=Trait.STAGED | Trait.IDENTITY)
def PyCopy(x: Any) -> Array:
    """Return `x.copy()`."""
    return type(x)(x.value.copy()) if isinstance(x, TensorList) else _require_array_methods(x).copy()


@operator(takes="values", traits=Trait.STAGED | Trait.LINEAR)
def PyCast(x: Any, *, dtype: str, construct: bool = False) -> Array:
    """Return `x.astype(dtype)`, or with `construct` a call of the scalar type, such as `np.float32(x)`."""
    require(np.dtype(dtype).kind in "biuf", f"a blob cannot be converted to {dtype}", TypeError)
    if not construct:
        return _require_array_methods(x).astype(dtype)
    if get_category(x) is ValueCategory.NUMBER and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        is_in_range = (x > limits.min - 1.0) & (x < limits.max + 1.0)
        require(is_in_range, lambda: f"the number {x} does not fit {dtype}", OverflowError)
    return as_array(x).astype(dtype)[()]


@operator(takes="values", traits=Trait.STAGED | Trait.VIEW | Trait.LINEAR)
def PyReshape(x: Any, *sizes: Any) -> Array:
    """Return `x.reshape(sizes)`."""
    x = _require_array_methods(x)
    shape = [as_size(size) for size in sizes]
    has_traced_size = any(isinstance(size, Tracer) for size in shape)
    if has_traced_size and not any(isinstance(size, int) and size < 0 for size in shape):
        shape = _resolve_traced_sizes(x, shape)
    return x.reshape(shape)


def _resolve_traced_sizes(x: Array, shape: Sequence[Any]) -> list[Any]:
    """Return `shape`, with a traced size replaced by the inferred size if it is -1 at run time."""
    inferred_size = x.size // np.maximum(abs(math.prod(shape)), 1)
    resolved = []
    for size in shape:
        is_non_negative = isinstance(size, int) or size.node in to_tracer(x).node.shape
        resolved.append(size if is_non_negative else as_size(np.where(np.less(size, 0), inferred_size, size)))
    return resolved


@operator(takes="values", traits=Trait.STAGED | Trait.VIEW | Trait.LINEAR)
def PyTranspose(x: Any, *, axes: Sequence[int] | None = None) -> Array:
    """Return `x.transpose(axes)`."""
    return np.transpose(_require_array_methods(x), axes)


@operator(takes="values", gradient="none", traits=Trait.STAGED | Trait.DATA_MOVEMENT | Trait.REMOVABLE)
def PyMeasure(x: Any, *, what: str, axis: int = 0) -> Any:
    """Return the attribute `what` of `x`: `size`, `ndim`, the `length` of `axis`, or the `dtype` character code.

    The `type` is that code plus 256 times the index of the `ValueCategory`.
    """
    is_sparse = isinstance(x, SparseGradient)
    elements = x.values if is_sparse else x
    if what == "type":
        return 256 * list(ValueCategory).index(get_category(elements)) + ord(get_dtype(elements).char)
    shape = x.shape if is_sparse else _require_array_methods(x).shape
    if what == "dtype":
        return ord(get_dtype(elements).char)
    if what == "length":
        require(-len(shape) <= axis < len(shape), f"an array with {len(shape)} axes has no axis {axis}", IndexError)
        return shape[axis]
    return len(shape) if what == "ndim" else math.prod(shape)
