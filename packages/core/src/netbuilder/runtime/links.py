"""Links between a workspace's blobs and the notebook's variables and arrays, which synchronize them between runs."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any, Protocol

import numpy as np

from netbuilder.errors import find_user_frame
from netbuilder.values import RemoteValue, to_host
from netbuilder.values.borrowing import borrow_array
from netbuilder.values.slots import BlobSlot

_SCALAR_TYPES = frozenset([bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQefd")])


class DeviceProxy:
    """Base class of the proxies for an array that is not in this process's memory."""

    blob_value: Any = None


def is_scalar(value: Any) -> bool:
    """Return whether `value` is a number or a NumPy scalar that a blob can hold."""
    return type(value) in _SCALAR_TYPES and (type(value) is not int or -(2**63) <= value < 2**63)


def is_numeric_array(value: Any) -> bool:
    """Return whether `value` is an array that a blob can hold. Other subclasses of `ndarray` have other semantics."""
    return type(value) in (np.ndarray, np.memmap) and value.dtype.type in _SCALAR_TYPES and value.dtype.isnative


def to_blob_value(value: Any) -> Any:
    """Return the value of a blob that is linked to `value`, or None if no blob can hold it."""
    if is_scalar(value):
        return value
    if is_numeric_array(value):
        return borrow_array(value, is_writable=False)
    return value.blob_value if isinstance(value, DeviceProxy) else None


class BlobTable(Protocol):
    """The part of a `Store` that links use."""

    slots: dict[str, BlobSlot]

    def get_slot(self, name: str) -> BlobSlot: ...

    def get_value(self, name: str) -> Any: ...

    def is_owned_by_run(self, name: str) -> bool: ...


@dataclasses.dataclass(eq=False)
class Link:
    value: Any  # the Python object
    blob_value: Any  # the value of the blob at the last synchronization
    namespace: dict[str, Any] | None  # has a variable of the blob's name; None if only a container holds `value`
    is_allocated: bool  # a run allocated the array, so a feed may overwrite it


class Links:
    """The links of one workspace, by blob name."""

    def __init__(self, store: BlobTable) -> None:
        self._store = store
        self._links: dict[str, Link] = {}

    def __bool__(self) -> bool:
        return bool(self._links)

    def add(self, name: str, value: Any, namespace: dict[str, Any] | None, is_allocated: bool = False) -> None:
        """Link the blob `name` to `value`, and set the blob. A value that no blob can hold removes the link."""
        previous = self._links.pop(name, None)
        blob_value = to_blob_value(value)
        if blob_value is None:
            slot = self._store.slots.get(name)
            if previous and slot and slot.value is previous.blob_value:
                slot.value = None
            return
        if previous and previous.value is value and previous.is_allocated:
            is_allocated = True
        self._links[name] = Link(value, blob_value, namespace, is_allocated)
        self._store.get_slot(name).set(blob_value)

    def declare(self, name: str, namespace: dict[str, Any]) -> None:
        """Link a variable that a program will assign, unless its blob is in use already."""
        if self._store.get_value(name) is None and not self._store.is_owned_by_run(name):
            self.add(name, namespace[name], namespace)

    def remove(self, name: str) -> None:
        self._links.pop(name, None)

    def clear(self) -> None:
        self._links.clear()

    def get(self, name: str) -> Link | None:
        return self._links.get(name)

    def list_variables(self, namespace: dict[str, Any]) -> list[str]:
        return [name for name, link in self._links.items() if link.namespace is namespace]

    def pull(self, names: Collection[str]) -> None:
        """Set each blob in `names` to its variable's value, if Python code has assigned another."""
        for name, link in self._select_unowned_links(names):
            value = link.value if link.namespace is None else link.namespace.get(name, link.value)
            is_proxy_changed = isinstance(value, DeviceProxy) and value.blob_value is not link.blob_value
            may_be_stale = is_numeric_array(value) and isinstance(link.blob_value, RemoteValue)  # a copy on a device
            if value is not link.value or is_proxy_changed or may_be_stale:
                self.add(name, value, link.namespace)

    def push(self, names: Collection[str]) -> None:
        """Set the variable or array of each blob in `names` to the blob's value, if that has changed."""
        for name, link in self._select_unowned_links(names):
            blob_value = self._store.get_value(name)
            if blob_value is not None and blob_value is not link.blob_value:
                self._push_value(name, link, blob_value)

    def _select_unowned_links(self, names: Collection[str]) -> Iterable[tuple[str, Link]]:
        """Return the links of `names`, except those that a live run will write back itself."""
        links = self._links
        linked_names = [name for name in names if name in links] if len(names) < len(links) else links.keys() & names
        return [(name, links[name]) for name in linked_names if not self._store.is_owned_by_run(name)]

    def _push_value(self, name: str, link: Link, blob_value: Any) -> None:
        target = link.value
        if isinstance(target, DeviceProxy):
            target.blob_value = link.blob_value = blob_value
            return
        value = to_host(blob_value)
        if not (is_scalar(value) or is_numeric_array(value)):
            del self._links[name]
            return
        is_array = isinstance(value, np.ndarray)
        if is_array and link.is_allocated and (value.shape, value.dtype) == (target.shape, target.dtype):
            if value is not target:
                self._detach_blobs(target)
                np.copyto(target, value)
            self._store.get_slot(name).value = link.blob_value
        elif link.namespace is None:
            del self._links[name]
        elif is_array and not value.ndim and is_scalar(target):
            scalar = value[()] if isinstance(target, np.generic) else value.item()
            link.namespace[name] = link.value = scalar
            link.blob_value = blob_value
        else:
            link.namespace[name] = value.copy() if is_array else value
            self.add(name, link.namespace[name], link.namespace, is_allocated=is_array)

    def _detach_blobs(self, array: np.ndarray[Any, Any]) -> None:
        """Copy the unlinked blobs that share memory with `array`, as the outputs of `Alias` do."""
        for name, slot in self._store.slots.items():
            if name not in self._links and type(slot.value) is np.ndarray and np.may_share_memory(slot.value, array):
                slot.value = slot.value.copy()

    def find_names(self, value: Any) -> list[str]:
        """Return the blobs that are linked to the object `value`: those of variables, or else the others."""
        variable_blobs = []
        other_blobs = []
        for name, link in self._links.copy().items():
            if link.namespace is not None and link.namespace.get(name) is value:
                variable_blobs.append(name)
            elif link.namespace is None and link.value is value:
                other_blobs.append(name)
        return variable_blobs or other_blobs

    def resolve_name(self, value: Any) -> str | None:
        """Return the blob that a caller means by `value`, or None if none is linked to it.

        Small integers and aliases are one object under several names. The names in the caller's code then decide.
        """
        names = self.find_names(value)
        if len(names) > 1:
            caller_names = find_user_frame().f_code.co_names
            names = [name for name in names if name in caller_names] or names
        if len(names) > 1 and is_scalar(value):
            raise ValueError(f"{value!r} is the value of the blobs {names}; pass the name of one as a string")
        return names[0] if names else None
