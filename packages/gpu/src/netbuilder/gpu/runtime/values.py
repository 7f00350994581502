"""Blob values in the memory of a GPU, and their transfers."""

import math
import weakref
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from netbuilder.extend.values import (
    BlobSlot,
    RemoteValue,
    TensorType,
    ValueCategory,
    ValueType,
    assemble_parts,
    get_owner,
    get_parts,
    get_value_type,
    to_host,
)

from .device import Device, Memory, get_device

_DLPACK_CUDA = 2


class DeviceValue(RemoteValue):
    """A value on `device`. `parts` has the `Memory` of each array, and each scalar itself."""

    def __init__(self, device: Device, value_type: ValueType, parts: Sequence[Any], host_copy: Any = None) -> None:
        super().__init__(value_type, host_copy)
        self.device = device
        self.parts = parts

    def download(self) -> Any:
        host_parts = list(self.parts)
        with self.device.acquire():
            for index, tensor_type in enumerate(self.type.parts):
                if tensor_type.shape:
                    host_parts[index] = np.empty(get_concrete_shape(tensor_type), tensor_type.dtype)
                    self.device.read_array(self.parts[index], host_parts[index])
        return assemble_parts(self.type.container, host_parts)

    def export(self) -> Any:
        (tensor_type,) = self.type.parts
        (memory,) = self.parts
        with self.device.use_caller_stream():
            return cupy.ndarray(tensor_type.shape, tensor_type.dtype, memory.pointer).copy()

    def get_dlpack_device(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.device.device_id


def get_concrete_shape(tensor_type: TensorType) -> list[int]:
    return [size or 0 for size in tensor_type.shape]


def import_dlpack_tensor(tensor: Any) -> Any:
    """Return a copy of `tensor` on its GPU. A scalar is copied to the host, which holds all scalars."""
    _, device_id = tensor.__dlpack_device__()
    device = get_device(device_id)
    with device.use_caller_stream():
        array = cupy.from_dlpack(tensor)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"a tensor on a GPU must have a real or boolean dtype, got {array.dtype}")
        if not array.ndim:
            return array.get()
        array = cupy.ascontiguousarray(array)
    with device.acquire():
        memory = device.allocate(array.nbytes)
        device.copy_bytes(memory.address, array.data.ptr, array.nbytes)
    tensor_type = TensorType(array.dtype, array.shape, ValueCategory.ARRAY)
    return DeviceValue(device, ValueType(None, (tensor_type,)), [memory])


def copy_to_device(device: Device, value: DeviceValue) -> DeviceValue:
    parts = []
    for part, tensor_type in zip(value.parts, value.type.parts, strict=True):
        if isinstance(part, Memory):
            byte_count = math.prod(get_concrete_shape(tensor_type)) * tensor_type.dtype.itemsize
            memory = device.allocate(byte_count)
            device.copy_bytes(memory.address, part.address, byte_count)
            parts.append(memory)
        else:
            parts.append(part)
    return DeviceValue(device, value.type, parts)


def ensure_on_device(device: Device, blob_slot: BlobSlot) -> DeviceValue:
    """Return the value of `blob_slot` on `device`. An upload is cached for later runs."""
    value = blob_slot.value
    if isinstance(value, DeviceValue):
        return value if value.device is device else copy_to_device(device, value)
    if type(value) is np.ndarray and value.ndim and not value.flags.writeable and get_owner(value) is None:
        return _upload_constant(device, value)
    uploaded = _upload_value(device, to_host(value), keeps_host_copy=True)
    if any(tensor_type.shape for tensor_type in uploaded.type.parts):
        blob_slot.value = uploaded
    return uploaded


# The device copies of immutable arrays, by device and `id` of the array.
_constants: dict[tuple[Device, int], DeviceValue] = {}


def _upload_constant(device: Device, array: NDArray[Any]) -> DeviceValue:
    key = (device, id(array))
    if key not in _constants:
        _constants[key] = _upload_value(device, array, keeps_host_copy=False)
        weakref.finalize(array, _constants.pop, key, None)
    return _constants[key]


def _upload_value(device: Device, value: Any, keeps_host_copy: bool) -> DeviceValue:
    parts = [device.upload_array(part) if np.ndim(part) else part for part in get_parts(value)]
    return DeviceValue(device, get_value_type(value), parts, value if keeps_host_copy else None)
