"""Input validation that several operators share."""

from typing import Any, TypeVar

import numpy as np

from netbuilder.primitives import Array, require
from netbuilder.proto.tensors import DTYPE_CODES

T = TypeVar("T")

_KIND_DESCRIPTIONS = {"b": "booleans", "f": "floats", "iu": "integers"}


def check_dtypes(*arrays: Array, kinds: str = "biufO") -> None:
    """Raise `TypeError` unless all `arrays` have the same dtype, of one of the NumPy `kinds`.

    Caffe2's operators never promote dtypes.
    """
    dtype = arrays[0].dtype
    if len(arrays) < 3 and arrays[-1].dtype is dtype and dtype.kind in kinds:
        return
    for x in arrays:
        if x.dtype != dtype:
            raise TypeError(f"it mixes {dtype} with {x.dtype}. {_suggest_conversion(dtype, x.dtype)}")
    if dtype.kind not in kinds:
        raise TypeError(f"expected {_KIND_DESCRIPTIONS.get(kinds, 'numbers')}, got dtype {dtype}")


def _suggest_conversion(first: np.dtype[Any], second: np.dtype[Any]) -> str:
    """Advise converting to float32, the dtype of models, or else to a float, or else to `first`."""
    is_second_preferred = second == np.float32 or (second.kind == "f" and first.kind != "f")
    source, target = (first, second) if is_second_preferred else (second, first)
    cast = f", or with ops.Cast(blob, to={DTYPE_CODES[target]})" if target in DTYPE_CODES else ""
    return f"Convert the {source} operand with .astype(np.{target}){cast}"


def check_same_shape(*arrays: Array) -> None:
    for x in arrays[1:]:
        if x.shape != arrays[0].shape:
            raise ValueError(f"the shapes {list(arrays[0].shape)} and {list(x.shape)} must be equal")


def check_rank(x: Array, rank: int, name: str) -> None:
    """Raise `ValueError` unless the input `name`, whose value is `x`, has `rank` axes."""
    if x.ndim != rank:
        raise ValueError(f"{name} must have rank {rank}, got shape {list(x.shape)}")


def check_positive(value: Any, name: str) -> None:
    """Raise `ValueError` unless the argument or size `name` has a positive `value`."""
    require(value > 0, lambda: f"{name} must be positive, got {value}")


def check_indices(indices: Array, size: int, name: str) -> None:
    """Raise `IndexError` unless all `indices` are in `range(size)`. `name` is the term for one index."""
    check_dtypes(indices, kinds="iu")
    is_valid = (indices >= 0) & (indices < size)
    require(is_valid, lambda: f"{name} {indices[~is_valid].flat[0]} is not in 0 to {size - 1}", IndexError)


def describe_value(value: Any) -> str:
    """Return a noun phrase for the type of a blob's `value`, such as `a queue`."""
    return getattr(value, "description", "a tensor")


def require_type(value: Any, expected_type: type[T]) -> T:
    """Return `value`, or raise `TypeError` if it is not an instance of `expected_type`."""
    if not isinstance(value, expected_type):
        expected = getattr(expected_type, "description", expected_type.__name__)
        raise TypeError(f"expected {expected}, not {describe_value(value)}")
    return value
