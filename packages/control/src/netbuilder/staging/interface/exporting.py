"""Conversion of the values of blobs to Python objects."""

import functools
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder.extend.operators import HostObject, NoneValue, SparseGradient, TensorList
from netbuilder.extend.runtime import is_scalar
from netbuilder.extend.values import RemoteValue, get_owner, owns_buffer

from .accessors import MISSING
from .description import Connection
from .proxy import make_array_proxy

_MAX_DENSE_GRADIENT_SIZE = 1 << 20  # a larger sparse gradient is written back as a proxy


class Exporter:
    """Exports the blobs of one run, and preserves the identity of the exported arrays."""

    def __init__(self, connection: Connection, find_device_owner: Callable[[Any], Any]) -> None:
        self._connection = connection
        self._find_device_owner = find_device_owner
        self.is_in_call = False  # a host call needs arrays in this process's memory
        self.exported: dict[str, tuple[Any, Any]] = {}  # blob -> its value, and the Python object for that
        self._copies: dict[tuple[int, int], tuple[Any, Any]] = {}  # by alias class and id of the original
        self.foreign: weakref.WeakValueDictionary[int, Any] | None = None  # arrays that host calls have returned

    @functools.cached_property
    def _object_ids(self) -> set[int]:
        return set(map(id, self._connection.objects))

    def add_foreign_array(self, array: NDArray[Any]) -> None:
        if self.foreign is None:
            self.foreign = weakref.WeakValueDictionary()
        self.foreign[id(array)] = array

    def is_existing(self, array: Any) -> bool:
        """Return whether `array` came from Python code, to which it goes back as the same object."""
        if self.foreign is not None and id(array) in self.foreign:
            return True
        return id(array) in self._object_ids

    def _is_python_array(self, array: NDArray[Any]) -> bool:
        """Return whether `array` belongs to Python code. Compiled code may elide a copy of it that it never writes."""
        owner = get_owner(array)
        return self.is_existing(array if owner is None else owner)

    def export_blob(self, blob: str, earlier_blobs: Sequence[str] = (), is_exclusive: bool = False) -> Any:
        """Return the Python object for the value of `blob`, which is the same object until that value changes.

        The value may have been exported under one of `earlier_blobs`. An array that `is_exclusive` will be updated.
        """
        connection = self._connection
        cell = connection.cells[blob]
        if cell.value is None:
            return self._make_proxy(blob) if cell.is_lost else MISSING
        if is_scalar(cell.value):
            return cell.value
        for name in earlier_blobs or (blob,):
            if name in self.exported and self.exported[name][0] is cell.value:
                return self.exported[name][1]
        if type(cell.value) is not np.ndarray:
            result = self._find_device_owner(cell.value)
            result = self._export_non_array(cell.value, blob) if result is None else result
        elif blob not in connection.interface.foreign_blobs and self._is_python_array(cell.value):
            result = cell.value = cell.value.copy(order="K")
        elif (owner := get_owner(cell.value)) is not None:
            return owner
        else:
            if not (owns_buffer(cell) or self.is_existing(cell.value)):
                alias_class = None if is_exclusive else connection.interface.aliased_blobs.get(blob)
                cell.value = self._unshare_array(cell.value, alias_class)
            result = cell.value
        self.exported[blob] = cell.value, result
        return result

    def _unshare_array(self, array: NDArray[Any], alias_class: int | None) -> Any:
        """Return `array` or a copy. In Python, only the blobs of one alias class can share memory."""
        if alias_class is None:
            return array.copy(order="K")
        if array.flags.writeable:
            return array
        key = (alias_class, id(array))
        if key not in self._copies:
            self._copies[key] = array, array.copy(order="K")
        return self._copies[key][1]

    def _export_non_array(self, value: Any, blob: str) -> Any:
        name = self._connection.interface.get_blob_name(blob)
        if isinstance(value, RemoteValue):
            is_cell = self._connection.interface.namespace is not None
            if is_cell and value.type.container is None and not self.is_in_call:
                return make_array_proxy(value, name)
            value = value.to_host()
        if isinstance(value, SparseGradient) and math.prod(value.shape) > _MAX_DENSE_GRADIENT_SIZE:
            return make_array_proxy(value, name)
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, HostObject | NoneValue | SparseGradient | TensorList):
            return self.export_operand(value)
        return self._make_proxy(blob)

    def _make_proxy(self, blob: str) -> Any:
        interface = self._connection.interface
        return interface.make_proxy(interface.get_blob_name(blob)) if interface.make_proxy else MISSING

    def export_operand(self, value: Any, is_foreign: bool = True) -> Any:
        """Return the Python object for an input of a host call."""
        if type(value) is np.ndarray:
            if not is_foreign and self._is_python_array(value):
                return value.copy(order="K")
            if (owner := get_owner(value)) is not None:
                return owner
            return value if value.flags.writeable or self.is_existing(value) else value.copy()
        return export_value(value)


def export_value(value: Any) -> Any:
    """Return the Python object for a blob's value that is not an array."""
    if type(value) is HostObject:
        return value.value
    if isinstance(value, NoneValue):
        return None
    if isinstance(value, TensorList):
        return value.to_list()
    if isinstance(value, SparseGradient):
        return value.as_array()
    return MISSING if value is None else value


def export_to_device(value: Any, like: Any) -> Any:
    """Return `value` as a tensor of the library that `like` belongs to."""
    library = sys.modules[type(like).__module__.partition(".")[0]]
    return library.from_dlpack(value.export()) if isinstance(value, RemoteValue) else library.asarray(value)
