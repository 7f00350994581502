"""Conversion of Python objects to the values of blobs."""

from typing import Any

import numpy as np

from netbuilder.extend.operators import NONE, HostObject, pack_scalars
from netbuilder.extend.runtime import DeviceProxy, copy_tensor, is_numeric_array, is_scalar
from netbuilder.extend.values import borrow_array

from .accessors import MISSING

_DLPACK_HOST_DEVICES = (1, 3)  # ordinary and pinned memory


def is_device_tensor(value: Any) -> bool:
    """Return whether `value` is another library's tensor in the memory of a GPU."""
    if isinstance(value, np.ndarray | DeviceProxy) or not hasattr(type(value), "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES


def import_object(value: Any) -> Any:
    """Return the blob value for a Python object. No executor overwrites an array that comes from here."""
    if is_scalar(value):
        return value
    if is_numeric_array(value):
        return borrow_array(value, is_writable=False)
    if value is None:
        return NONE
    if value is MISSING:
        return None
    if isinstance(value, DeviceProxy) and value.blob_value is not None:
        return value.blob_value
    return copy_tensor(value) if is_device_tensor(value) else HostObject(value)


def import_list(items: list[Any]) -> Any:
    return pack_scalars(items) or HostObject(items)
