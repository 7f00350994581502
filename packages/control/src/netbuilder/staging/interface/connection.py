"""Loading the inputs of a run from Python objects, and writing its results back."""

import functools
import weakref
from collections.abc import Container, MutableMapping
from typing import Any

import numpy as np

from netbuilder.core import BlobReference
from netbuilder.extend.operators import TensorList
from netbuilder.extend.runtime import RunAccess, is_scalar, to_blob_value
from netbuilder.extend.values import BlobSlot

from .accessors import MISSING
from .buffers import SharedArrays, SharedLists
from .conversion import import_object
from .description import Connection, Interface
from .exporting import Exporter
from .proxy import Value
from .recipes import Allocation, Derived, SharedArray, SharedList, StoredSlot


class WriteBackConnection(Connection):
    """Keeps the Python objects and the blobs of one run consistent."""

    def __init__(self, interface: Interface, access: RunAccess, cells: dict[str, BlobSlot] | None = None) -> None:
        self.interface, self.access = interface, access
        self.cells: dict[str, BlobSlot] = cells or {
            blob: access.get_slot(interface.get_blob_name(blob)) for blob in interface.blobs
        }
        self.objects: list[Any] = []  # by source index
        self.derived: dict[Derived, tuple[list[Any], Any]] = {}
        self.allocated: dict[Allocation, Any] = {}
        self.exporter: Exporter = Exporter(self, lambda blob_value: self.arrays.find_owner(blob_value))
        self.arrays = SharedArrays(self, self.exporter)
        self.lists = SharedLists(self, self.exporter)
        self._modelled_ids: set[int] | None = None
        self._published: dict[StoredSlot, tuple[Any, Any]] = {}  # the holder and the value of the latest write
        self._cleared: dict[str, Any] = {}
        self._replaced: dict[str, tuple[Any, Any]] = {}  # variable -> its proxy, and its value before that

    @functools.cached_property
    def arrays_by_token(self) -> MutableMapping[int, Any]:
        return weakref.WeakValueDictionary()

    def add_allocation(self, recipe: Allocation, holder: Any) -> Any:
        self.allocated[recipe], self._modelled_ids = holder, None
        return holder

    def is_modelled(self, container: Any) -> bool:
        """Return whether staged code keeps entries of `container` in blobs, or has assumed what they are."""
        if self._modelled_ids is None:
            holders = self.interface.modelled_holders
            self._modelled_ids = {id(holder) for recipe, holder in self.allocated.items() if recipe in holders}
            self._modelled_ids.update(id(self.objects[index]) for index in self.interface.modelled_sources)
        return id(container) in self._modelled_ids

    def export_operand(self, value: Any, is_foreign: bool) -> Any:
        return self.exporter.export_operand(value, is_foreign)

    def export_blob(self, blob: str) -> Any:
        return self.exporter.export_blob(blob)

    def get_owner(self, shared: SharedArray) -> Any:
        return self.arrays.get_owner(shared)

    def overwrite_owner(self, owner: Any, array: Any) -> None:
        self.arrays.overwrite_owner(owner, array)

    def write_back_list(self, shared: SharedList) -> Any:
        return self.lists.write_back(shared)

    # The start and the end of a run

    def load_inputs(self, objects: list[Any]) -> None:
        interface, cells = self.interface, self.cells
        self.objects = objects
        for blob in interface.cleared_blobs:
            cell = cells[blob]
            self._cleared[blob], cell.value, cell.is_lost = cell.value, None, False
        for blob, source_index in interface.inputs.items():
            if not self.is_snapshot(blob):
                cells[blob].value = import_object(objects[source_index])
        self.arrays.load_arrays(interface.arrays)
        self.lists.load_lists(interface.lists)
        for state in interface.states:
            state.load(self)
        interface.open_connections.add(self)
        self.install_proxies()

    def suspend(self) -> None:
        self.write_back_objects()

    def resume(self) -> None:
        """Continue with the numbers that Python code has assigned to the cell's variables during the pause."""
        for slot, (holder, value) in self._published.items():
            is_number = holder is self.interface.namespace and slot.key in self.cells and is_scalar(value)
            if is_number and (current := holder.get(slot.key)) is not value and is_scalar(current):
                self.cells[slot.key].value = current
        self.arrays.reload_arrays()
        self.install_proxies()

    def close(self) -> None:
        interface, cells = self.interface, self.cells
        interface.open_connections.discard(self)
        self.write_back_objects()
        self.lists.restore_aliases()
        self.store_states()
        if interface.on_result and interface.result and self.access.has_finished:
            interface.on_result(interface.result.build_object(self, ()))
        for blob, value in self._cleared.items():
            if cells[blob].value is None and not cells[blob].is_lost:
                cells[blob].value = value
        self._link_blobs()
        self.access.remove_blobs(map(interface.get_blob_name, interface.internal_blobs))
        vars(self).clear()  # its parts refer to it, and must not keep the notebook's objects alive

    def store_states(self) -> None:
        for state in self.interface.states:
            state.store(self)

    def find_object(self, blob: str, source_index: int | None) -> Any:
        if source_index is not None:
            return self.objects[source_index]
        owners = (owner for shared, owner in self.arrays.owners.items() if blob in shared.blobs)
        item = next(owners, self.exporter.exported.get(blob, (None, None))[1])
        return item if isinstance(item, np.ndarray | Value) else None

    def _link_blobs(self) -> None:
        interface, links = self.interface, self.access.links
        allocated_ids = {id(value) for _, value in self.exporter.exported.values()}

        def is_allocated(value: Any) -> bool:
            if not isinstance(value, np.ndarray) or id(value) not in allocated_ids:
                return False
            is_view_of_existing = value.base is not None and self.exporter.is_existing(value.base)
            return not (is_view_of_existing or self.exporter.is_existing(value))

        for name in interface.renames.values():  # such a blob holds a new array, so unlink its old one
            if (link := links.get(name)) and link.namespace is None:
                links.remove(name)
        for shared, owner in self.arrays.owners.items():
            blob = self.arrays.find_blob(shared)
            if blob in interface.internal_blobs or self.is_snapshot(blob):
                continue
            name = interface.get_blob_name(blob)
            link = links.get(name)
            if link and link.namespace is not None:
                links.add(name, link.namespace.get(name), link.namespace)
            elif shared.is_written or shared.source_index is None:
                links.add(name, owner, None, is_allocated(owner))
        for name in interface.variables:
            if interface.namespace is not None and name not in self.access.snapshot_names:
                self._link_variable(name, interface.namespace, is_allocated(interface.namespace.get(name)))

    def _link_variable(self, name: str, namespace: dict[str, Any], is_allocated: bool) -> None:
        value, cell = namespace.get(name), self.access.get_slot(name)
        if isinstance(value, BlobReference) and not (isinstance(value, Value) and value.blob_value is not None):
            return  # it stands for a blob, and has no value of its own
        is_blob_value = value is cell.value or isinstance(cell.value, TensorList)
        is_assigned = name in self.interface.assigned_variables
        if is_assigned and value is not None and to_blob_value(value) is None and not is_blob_value:
            cell.value = None
        self.access.links.add(name, value, namespace, is_allocated)
        if cell.value is None and not cell.is_lost:
            self.access.remove_blobs([name])

    def install_proxies(self) -> None:
        """Bind the variables that a background run assigns to proxies, which show the current values of their blobs."""
        interface, namespace = self.interface, self.interface.namespace
        if namespace is None or interface.make_proxy is None:
            return
        for name, placeholder in interface.placeholders.items():
            if namespace.get(name, MISSING) is placeholder:
                self._replaced[name] = placeholder, MISSING
        interface.placeholders = {}
        for name in interface.assigned_variables if self.access.is_background else ():
            if name not in self._replaced:
                self._replaced[name] = interface.make_proxy(name), namespace.get(name, MISSING)
                namespace[name] = self._replaced[name][0]

    def _remove_proxies(self) -> None:
        namespace = self.interface.namespace
        while self._replaced and namespace is not None:
            name, (proxy, value) = self._replaced.popitem()
            if namespace.get(name) is proxy and value is MISSING:
                del namespace[name]
            elif namespace.get(name) is proxy:
                namespace[name] = value

    # Write-back

    def invalidate_published(self, keys: Container[Any]) -> None:
        """Invalidate the latest writes to the slots with these `keys`, which a host call may have assigned."""
        for slot in [slot for slot in self._published if slot.key in keys]:
            del self._published[slot]

    def write_back_objects(self) -> None:
        self.arrays.write_back()
        self._remove_proxies()
        for slot in self.interface.slots:
            slot.write_back(self, self._published)
        for shared in self.interface.lists:
            self.lists.write_back(shared)
