"""Conversion between arrays and `TensorProto`, and between dtypes and `DataType` codes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import TensorProto

_MIN_ALIGNED_BYTES = 1 << 12
_CACHE_LINE_BYTES = 64
DTYPES: dict[int, np.dtype[Any]] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.INT32: np.dtype(np.int32),
    TensorProto.STRING: np.dtype(object),
    TensorProto.BOOL: np.dtype(bool),
    TensorProto.UINT8: np.dtype(np.uint8),
    TensorProto.INT8: np.dtype(np.int8),
    TensorProto.UINT16: np.dtype(np.uint16),
    TensorProto.INT16: np.dtype(np.int16),
    TensorProto.INT64: np.dtype(np.int64),
    TensorProto.FLOAT16: np.dtype(np.float16),
    TensorProto.DOUBLE: np.dtype(np.float64),
}
DTYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
_DATA_FIELDS = {"float32": "float_data", "float64": "double_data", "int64": "int64_data"}


def decode_dtype(code: int | str) -> np.dtype[Any]:
    """Return the dtype with this `DataType` code or name."""
    number = dict(TensorProto.DataType.items()).get(code.upper()) if isinstance(code, str) else code
    if number not in DTYPES:
        supported = ", ".join(f"{TensorProto.DataType.Name(code)} ({code})" for code in DTYPES)
        raise TypeError(f"{code!r} is not an element type; use one of {supported}")
    return DTYPES[number]


def copy_aligned(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return a C-ordered copy. A large one is aligned to a cache line, so that short rows span few lines."""
    if array.nbytes < _MIN_ALIGNED_BYTES:
        return np.array(array, dtype, order="C")
    buffer = np.empty(array.size * dtype.itemsize + _CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES
    copy: NDArray[Any] = np.ndarray(array.shape, dtype, buffer, offset)
    copy[...] = array
    return copy


def as_tensor(value: Any) -> NDArray[Any]:
    """Return a copy of `value` as an array. Strings become an object array of `bytes`."""
    if not hasattr(value, "__array__") and hasattr(value, "__dlpack__"):
        value = np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype.kind in "biuf":
        return copy_aligned(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    items = np.asarray(value, object).ravel().tolist()
    if array.dtype.kind not in "OSU" or not all(isinstance(item, str | bytes) for item in items):
        actual = array.dtype if array.dtype != object else f"other objects in a {type(value).__name__}"
        raise TypeError(f"a blob holds real numbers, booleans or strings, got {actual}")
    encoded_items = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    return np.array(encoded_items, object).reshape(array.shape)


def encode_tensor(array: NDArray[Any]) -> TensorProto:
    """Encode `array` losslessly. A dtype that has no `DataType` code is stored by its NumPy name."""
    tensor = TensorProto(dims=array.shape)
    if array.dtype in DTYPE_CODES:
        tensor.data_type = DTYPE_CODES[array.dtype]  # type: ignore[assignment]
    else:
        tensor.data_type = TensorProto.UNDEFINED
        tensor.name = array.dtype.name
    if array.dtype == object:
        tensor.string_data.extend(array.flat)
    else:
        tensor.raw_data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return tensor


def decode_tensor(tensor: TensorProto) -> NDArray[Any]:
    """Decode a result of `encode_tensor` or `encode_for_caffe2`."""
    has_named_dtype = tensor.data_type == TensorProto.UNDEFINED and tensor.name in ("uint32", "uint64")
    dtype = np.dtype(tensor.name) if has_named_dtype else decode_dtype(tensor.data_type)
    elements: NDArray[Any]
    if dtype.kind == "O":
        elements = np.array(list(tensor.string_data), object)
    elif tensor.HasField("raw_data"):
        stored_dtype = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("<")
        elements = np.frombuffer(tensor.raw_data, stored_dtype).astype(dtype)
    elif dtype == np.float16:
        elements = np.array(tensor.int32_data, np.uint16).view(dtype)
    else:
        elements = np.array(_get_data_field(tensor, dtype)).astype(dtype)
    if elements.size != math.prod(tensor.dims):
        raise ValueError(f"a tensor of shape {list(tensor.dims)} holds {elements.size} values")
    return elements.reshape(tuple(tensor.dims))


def encode_for_caffe2(array: NDArray[Any]) -> TensorProto:
    """Encode `array` in the typed fields that Caffe2 reads, or with `encode_tensor` if Caffe2 lacks its dtype."""
    if array.dtype not in DTYPE_CODES or array.dtype == object:
        return encode_tensor(array)
    tensor = TensorProto(dims=array.shape, data_type=DTYPE_CODES[array.dtype])  # type: ignore[arg-type]
    elements = array.ravel()
    if array.dtype == np.float16:
        elements = elements.view(np.uint16)
    elif array.dtype == bool:
        elements = elements.view(np.uint8)
    _get_data_field(tensor, array.dtype).extend(elements.tolist())
    return tensor


def _get_data_field(tensor: TensorProto, dtype: np.dtype[Any]) -> Any:
    """Return the repeated field for elements of `dtype`. Narrow types are stored as int32."""
    return getattr(tensor, _DATA_FIELDS.get(dtype.name, "int32_data"))
