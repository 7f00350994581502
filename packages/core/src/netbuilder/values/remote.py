"""Values whose arrays are on a device or on another machine."""

from typing import Any

import numpy as np

from .containers import Composite
from .types import ValueType

_DLPACK_CPU = 1


class RemoteValue:
    """A value that is not in host memory. Host code reads it through `to_host`."""

    def __init__(self, value_type: ValueType, host_copy: Any = None) -> None:
        self.type = value_type
        self._host_copy = host_copy

    def download(self) -> Any:
        """Copy the value to host memory, and return it."""
        raise NotImplementedError

    def export(self) -> Any:
        """Return a copy of a tensor that is on the same device and supports DLPack."""
        return np.array(self)

    def get_dlpack_device(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    @property
    def has_host_copy(self) -> bool:
        return self._host_copy is not None

    def to_host(self) -> Any:
        if self._host_copy is None:
            self._host_copy = self.download()
        return self._host_copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        value = self.to_host()
        return np.array(value.as_array() if isinstance(value, Composite) else value, dtype, copy=copy)


def to_host(value: Any) -> Any:
    return value.to_host() if isinstance(value, RemoteValue) else value
