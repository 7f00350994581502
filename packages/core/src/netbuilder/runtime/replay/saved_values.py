"""Copies of blob values that neither the run nor Python code can change."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder.operators.context import UNCHANGED
from netbuilder.operators.python.objects import HostObject
from netbuilder.values import Composite, RemoteValue, to_host

SCALAR_BYTES = 32  # of a Python number and a reference to it
MAX_FINGERPRINT_BYTES = 256 << 10
_ARRAY_HEADER_BYTES = 128
_SAMPLE_SIZE = 1024  # elements


class OmittedObject:
    """Stands for a mutable object, such as a queue. Only operators whose results are in the journal look into one."""

    description = "an object that is not recorded"


_OMITTED_OBJECT = OmittedObject()
_OMITTED_HOST_OBJECT = HostObject(_OMITTED_OBJECT)


def is_omitted(value: Any) -> bool:
    return value is _OMITTED_OBJECT or value is _OMITTED_HOST_OBJECT


def copy_value(value: Any) -> Any:
    """Return a value in host memory that shares no mutable state with `value`."""
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    if value is None or value is UNCHANGED or isinstance(value, int | float | np.generic):
        return value
    if isinstance(value, HostObject):
        return _OMITTED_HOST_OBJECT
    if isinstance(value, RemoteValue):
        return copy_value(to_host(value))
    if isinstance(value, Composite):
        return type(value)(*map(copy_value, value.parts))
    return _OMITTED_OBJECT


def count_bytes(value: Any) -> int:
    """Return the approximate size of `copy_value(value)`."""
    if isinstance(value, np.ndarray):
        return _ARRAY_HEADER_BYTES + value.nbytes
    if isinstance(value, Composite):
        return sum(map(count_bytes, value.parts))
    if isinstance(value, RemoteValue):
        return sum(math.prod(size or 0 for size in part.shape) * part.dtype.itemsize for part in value.type.parts)
    return SCALAR_BYTES


def take_fingerprint(array: NDArray[Any]) -> bytes:
    """Return the bytes of `array`, or if it is large, those of a sample of its elements."""
    if array.nbytes <= MAX_FINGERPRINT_BYTES:
        return array.tobytes()
    return array.flat[np.linspace(0, array.size - 1, _SAMPLE_SIZE, dtype=np.int64)].tobytes()


class SharedInput:
    """A large value that the rest of the step only reads. It is not copied, so a sample of it detects changes."""

    def __init__(self, value: NDArray[Any] | RemoteValue) -> None:
        self.value = value
        self._sample = self._take_sample()

    def _take_sample(self) -> bytes:
        return (
            b"" if isinstance(self.value, RemoteValue) else take_fingerprint(self.value)
        )  # Python cannot change those

    def has_changed(self) -> bool:
        return self._take_sample() != self._sample


@dataclasses.dataclass(frozen=True)
class ScratchBuffer:
    """A buffer of a plugin, such as that of a watch. The program does not depend on its contents."""

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]


def restore_value(saved: Any) -> Any:
    """Return a value for a slot, from a `SharedInput`, a `ScratchBuffer` or a result of `copy_value`."""
    if isinstance(saved, ScratchBuffer):
        return np.zeros(saved.shape, saved.dtype)
    if not isinstance(saved, SharedInput):
        return copy_value(saved)
    view = to_host(saved.value).view()
    view.flags.writeable = False
    return view
