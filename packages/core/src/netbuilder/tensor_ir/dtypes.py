"""The element types of the tensor IR."""

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL = np.dtype(bool)
INT64 = np.dtype(np.int64)
FLOAT64 = np.dtype(np.float64)


def is_supported_dtype(dtype: DType) -> bool:
    """Return whether `dtype` is bool, an integer type, float32 or float64."""
    return dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (4, 8))
