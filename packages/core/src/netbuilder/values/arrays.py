"""The kinds of tensor values: arrays, NumPy scalars, Python numbers, and their stand-ins during tracing."""

import enum
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # an array, a NumPy scalar, a Python number or a tracer


class ValueCategory(enum.IntEnum):
    """NumPy treats these three differently, even when each holds a single float64."""

    ARRAY = 0  # can be updated in place
    SCALAR = 1  # a NumPy scalar
    NUMBER = 2  # a Python number, which is weakly typed: it adopts the dtype of the other operand


class SymbolicArray:
    """The base class of tracers. An instance has a `dtype`, a `shape` and a `category`, but no data."""

    __slots__ = ()

    category: ValueCategory


def get_category(value: Array) -> ValueCategory:
    if isinstance(value, SymbolicArray):
        return value.category
    if isinstance(value, np.generic):
        return ValueCategory.SCALAR
    return ValueCategory.NUMBER if isinstance(value, int | float) else ValueCategory.ARRAY


def get_dtype(value: Array) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(type(value)) if type(value) in (bool, int, float) else value.dtype
    return dtype
