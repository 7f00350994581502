"""Operators that create deterministic tensors. A fill takes its shape from the argument `shape` or from an input."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.primitives import Array, arange, as_size, full, require
from netbuilder.proto.tensors import decode_dtype

from ..checks import check_dtypes
from ..definition import Operator, operator
from ..traits import Trait
from .fill_shapes import ShapeArguments, Sizes, resolve_fill_shape

_MAX_RANGE_LENGTH = 2**48


@operator(gradient="none", traits=Trait.FILL | Trait.SHARDABLE_FILL)
def ConstantFill(
    like: Array = None,
    *,
    shape: Sizes = (),
    value: int | float | bytes | None = None,
    dtype: int | None = None,
    input_as_shape: bool = False,
    extra_shape: Sizes = (),
    keep_dtype: bool = False,
) -> Array:
    """Return a tensor filled with `value` (default: zero).

    Without `dtype`, it is int64 if `value` is an integer, and otherwise float32. With `keep_dtype`, it has the dtype
    of the input.
    """
    if dtype is None:
        result_dtype = np.dtype(np.int64 if isinstance(value, int) else np.float32)
    else:
        result_dtype = decode_dtype(dtype)
    if keep_dtype:
        require(like is not None, "keep_dtype=True needs an input")
        result_dtype = like.dtype
    holds_strings = result_dtype.kind == "O"
    if value is None:
        value = b"" if holds_strings else 0
    if isinstance(value, bytes) != holds_strings or (result_dtype.kind in "iu" and value != int(value)):
        raise TypeError(f"value={value!r} does not fit the dtype {result_dtype}")
    sizes = resolve_fill_shape(like, shape, input_as_shape, extra_shape)
    return full(sizes, np.array(value, result_dtype), result_dtype)


def _build_tensor(values: Sequence[Any], dtype: DTypeLike, like: Array | None, arguments: ShapeArguments) -> Array:
    sizes = resolve_fill_shape(like, *arguments)
    require(len(values) == math.prod(sizes), lambda: f"{len(values)} values do not fill the shape {list(sizes)}")
    return np.array(values, dtype).reshape(sizes)


@operator(gradient="none", traits=Trait.FILL)
def GivenTensorFill(
    like: Array = None, *, values: Sequence[Any], dtype: int = 1, output_shape: ShapeArguments
) -> Array:
    """Return a tensor of `values`, in row-major order. The default `dtype` is float32."""
    return _build_tensor(values, decode_dtype(dtype), like, output_shape)


def _define_given_tensor_fill(name: str, dtype: DTypeLike) -> Operator:
    def fill_tensor(like: Array = None, *, values: Sequence[Any], output_shape: ShapeArguments) -> Array:
        return _build_tensor(values, dtype, like, output_shape)

    fill_tensor.__doc__ = f"Return a tensor of `values`, in row-major order, with dtype {np.dtype(dtype)}."
    return operator(name=name, gradient="none", traits=Trait.FILL)(fill_tensor)


GivenTensorDoubleFill = _define_given_tensor_fill("GivenTensorDoubleFill", np.float64)
GivenTensorIntFill = _define_given_tensor_fill("GivenTensorIntFill", np.int32)
GivenTensorInt64Fill = _define_given_tensor_fill("GivenTensorInt64Fill", np.int64)
GivenTensorBoolFill = _define_given_tensor_fill("GivenTensorBoolFill", bool)
GivenTensorStringFill = _define_given_tensor_fill("GivenTensorStringFill", object)


@operator(gradient="none", traits=Trait.FILL)
def GivenTensorByteStringToUInt8Fill(
    like: Array = None, *, values: Sequence[bytes], output_shape: ShapeArguments
) -> Array:
    """Return a uint8 tensor of the bytes in `values`, which holds one string."""
    require(len(values) == 1, lambda: f"values must hold one string, got {len(values)}")
    return _build_tensor(list(values[0]), np.uint8, like, output_shape)


@operator(gradient="none")
def Range(first: Array, second: Array = None, step: Array = None) -> Array:
    """Return the items of Python's `range`, for scalars of one dtype.

    A descending integer range stops at least one whole step before its end.
    """
    scalars = [x.reshape(()) for x in (first, second, step) if x is not None]
    check_dtypes(*scalars, kinds="iuf")
    start, stop = (first.dtype.type(0), scalars[0]) if second is None else scalars[:2]
    step = first.dtype.type(1) if step is None else scalars[2]
    require(step != 0, "step must not be zero")
    if first.dtype.kind == "f":
        length = np.ceil((stop - start) / step)
    else:
        length = np.where(step > 0, -((start - stop) // step), (stop - start) // step)
    require(length < _MAX_RANGE_LENGTH, lambda: f"the range is too long: start={start}, stop={stop}, step={step}")
    indices = arange(as_size(np.maximum(length, 0).astype(np.int64)))
    return start + step * indices.astype(first.dtype)
