"""Write-back of the arrays and lists that a run shares with Python code."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from netbuilder.extend.operators import HostObject, SparseGradient, TensorList, pack_scalars
from netbuilder.extend.runtime import DeviceProxy, is_numeric_array
from netbuilder.extend.values import (
    BlobSlot,
    RemoteValue,
    borrow_array,
    detach_slots,
    get_owner,
    has_overlap,
    shares_memory,
    to_host,
)

from .accessors import MISSING
from .conversion import import_list, import_object, is_device_tensor
from .description import Connection
from .exporting import Exporter, export_to_device
from .recipes import SharedArray, SharedList, SourceObject


class SharedArrays:
    """The blob of a shared array borrows its owner's buffer. An update that could not use it is copied back."""

    def __init__(self, connection: Connection, exporter: Exporter) -> None:
        self._connection = connection
        self._exporter = exporter
        self.owners: dict[SharedArray, Any] = {}
        self._written: list[SharedArray] = []
        self._uploaded: dict[SharedArray, Any] = {}  # the device value that equals the owner
        self._shares_buffers = False

    def load_arrays(self, arrays: Iterable[SharedArray]) -> None:
        connection = self._connection
        for shared in arrays:
            if shared.source_index is not None and not connection.is_snapshot(shared.blobs[0]):
                self._attach_owner(shared, connection.objects[shared.source_index], connection.cells[shared.blobs[0]])
        self._check_overlap()

    def _attach_owner(self, shared: SharedArray, owner: Any, cell: BlobSlot) -> None:
        self.owners[shared] = owner
        if shared.is_written:
            self._written.append(shared)
        self._borrow_buffer(shared, cell)

    def _borrow_buffer(self, shared: SharedArray, cell: BlobSlot) -> None:
        owner = self.owners[shared]
        if not (shared.is_written and is_numeric_array(owner) and owner.flags.writeable):
            cell.value = self._uploaded[shared] = import_object(owner)
        else:
            cell.value = borrow_array(owner, is_writable=True)
            if self._shares_buffers:
                self._connection.access.share_buffers([cell.value])

    def _check_overlap(self) -> None:
        written = [self.owners[shared] for shared in self._written if isinstance(self.owners[shared], np.ndarray)]
        if written and len(self.owners) > 1:
            read = [x for shared, x in self.owners.items() if not shared.is_written and isinstance(x, np.ndarray)]
            if has_overlap(written, read):
                self._share_buffers()

    def check_result(self, array: np.ndarray[Any, Any], candidates: Iterable[SharedArray] = ()) -> None:
        """Record that a host call has returned `array`, which may be a view of an array that the program updates."""
        for shared in candidates or self._written:
            if isinstance(owner := self.owners[shared], np.ndarray) and shares_memory(owner, array):
                self._share_buffers()
                return

    def _share_buffers(self) -> None:
        """Switch to the interpreter, which alone can update one of two overlapping blobs so that the other sees it."""
        if not self._shares_buffers:
            self.write_back()
            self._shares_buffers = True
            self._connection.access.share_buffers([self._find_cell(shared).value for shared in self._written])

    def find_blob(self, shared: SharedArray) -> str:
        cells = self._connection.cells
        for blob in reversed(shared.blobs):
            if cells[blob].value is not None:
                return blob
        return shared.blobs[0]

    def _find_cell(self, shared: SharedArray) -> BlobSlot:
        return self._connection.cells[self.find_blob(shared)]

    def get_blob_value(self, shared: SharedArray) -> Any:
        return self._find_cell(shared).value

    def find_owner(self, blob_value: Any) -> Any:
        """Return the owner of which `blob_value` is the copy on a device, or None."""
        if isinstance(blob_value, RemoteValue):
            for shared, owner in self.owners.items():
                if self._find_cell(shared).value is blob_value:
                    return owner
        return None

    def attach_result(self, shared: SharedArray, result: Any) -> Any:
        """Make the result of a host call the owner of `shared`, if it is an array. Return the value for its blob."""
        if not is_numeric_array(result):
            return import_object(result)
        cell = self._connection.cells[shared.blobs[0]]
        self._attach_owner(shared, result, cell)
        self._check_overlap()
        for other in self._connection.access.list_slots() if shared.is_written else ():
            if other is not cell and type(other.value) is np.ndarray:
                self.check_result(other.value, [shared])
        return cell.value

    def get_owner(self, shared: SharedArray) -> Any:
        """Return the Python object of `shared`. The first request for one that the program created fixes it."""
        connection = self._connection
        if shared not in self.owners:
            blob = self.find_blob(shared)
            owner = self._exporter.export_blob(blob, earlier_blobs=shared.blobs, is_exclusive=shared.is_written)
            if not (is_numeric_array(owner) or (isinstance(owner, DeviceProxy) and owner.blob_value is not None)):
                return owner
            if not shared.is_written and isinstance(connection.cells[blob].value, SparseGradient):
                return owner
            self._attach_owner(shared, owner, connection.cells[blob])
        owner = self.owners[shared]
        if isinstance(owner, DeviceProxy) and self._exporter.is_in_call and not shared.is_written:
            return np.asarray(owner)
        return owner

    def write_back(self, other_cells: Iterable[BlobSlot] = ()) -> None:
        """Make each owner equal to its blob. Values in the run's cells and in `other_cells` are not affected."""
        if self._connection.interface.moving_blobs:
            self._write_back_moving_blobs()
        moved = []
        for shared in (shared for shared in self._written if not shared.is_moving):
            cell = self._find_cell(shared)
            value, owner = cell.value, self.owners[shared]
            is_current = get_owner(value) is owner if type(value) is np.ndarray else value is None
            if not (is_current or value is self._uploaded.get(shared)):
                moved.append((shared, cell))
        if moved and not self._shares_buffers:
            cells = [*self._connection.access.list_slots(), *other_cells]
            detach_slots([self.owners[shared] for shared, _ in moved], cells)
        for shared, cell in moved:
            self._copy_to_owner(shared, cell)

    def _write_back_moving_blobs(self) -> None:
        interface, cells = self._connection.interface, self._connection.cells
        for shared in (shared for shared in self._written if shared.is_moving):
            cell, owner = self._find_cell(shared), self.owners[shared]
            if get_owner(array := to_host(cell.value)) is not owner and array is not owner:  # see `PyFlush`
                self.overwrite_owner(owner, array)
                self._borrow_buffer(shared, cell)
        for storage_blob, origin_blob in interface.moving_blobs.items():
            cell, index = cells[storage_blob], cells[origin_blob].value
            if cell.value is not None and index is not None and index >= 0 and interface.origins[index].is_moving:
                owner, array = self.owners[interface.origins[index]], to_host(cell.value)
                if array is not owner and get_owner(array) is not owner and array.shape == owner.shape:
                    self.overwrite_owner(owner, array)
                    cell.value = borrow_array(owner, is_writable=True)

    def overwrite_owner(self, owner: Any, array: Any) -> None:
        """Copy `array` to an owner whose contents a moving blob has taken over."""
        cells = self._connection.cells
        detach_slots([owner], [cells[storage_blob] for storage_blob in self._connection.interface.moving_blobs])
        np.copyto(owner, array)

    def _copy_to_owner(self, shared: SharedArray, cell: BlobSlot) -> None:
        owner, value = self.owners[shared], cell.value
        if isinstance(owner, DeviceProxy):
            owner.blob_value = value
        elif is_device_tensor(owner):
            owner[...] = export_to_device(value, owner)
        elif getattr(array := to_host(value), "shape", None) == owner.shape and array.dtype == owner.dtype:
            np.copyto(owner, array)
            if isinstance(value, RemoteValue):
                self._uploaded[shared] = value
            else:
                self._borrow_buffer(shared, cell)
        else:  # a named operator has changed the type of the blob
            del self.owners[shared]
            self._written.remove(shared)
            if shared.source_index is not None:
                connection = self._connection
                connection.interface.replace_object(connection.objects, shared.source_index, self.get_owner(shared))

    def reload_arrays(self) -> None:
        """Drop the device copies of the owners, which Python code may have changed."""
        for shared, owner in self.owners.items():
            cell = self._find_cell(shared)
            is_owned_by_proxy = isinstance(owner, DeviceProxy) and owner.blob_value is cell.value
            if isinstance(cell.value, RemoteValue) and not is_owned_by_proxy:
                self._borrow_buffer(shared, cell)


class SharedLists:
    """A list of numbers, or of arrays of one shape, is in its blob as `TensorList` until Python code needs it."""

    def __init__(self, connection: Connection, exporter: Exporter) -> None:
        self._connection = connection
        self._exporter = exporter
        self._counts: dict[SharedList, tuple[list[Any], int]] = {}  # the list, and how many items of the blob it has

    def load_lists(self, lists: Iterable[SharedList]) -> None:
        connection = self._connection
        for shared in lists:
            if shared.blob in connection.interface.inputs and isinstance(shared.container, SourceObject):
                self._import_list(shared, connection.objects[shared.container.source_index])

    def _import_list(self, shared: SharedList, items: list[Any]) -> None:
        needs_all_items = shared.is_read or not shared.is_append_only
        value = import_list(items) if needs_all_items else pack_scalars([])
        self._connection.cells[shared.blob].value = value
        self._counts[shared] = items, len(items) if needs_all_items else 0

    def write_back(self, shared: SharedList) -> Any:
        """Make the Python list of `shared` equal to its blob, and return it."""
        cell = self._connection.cells[shared.blob]
        value = to_host(cell.value)
        if not isinstance(value, TensorList | HostObject):
            return MISSING
        items = shared.container.build_object(self._connection, ())
        if isinstance(value, HostObject):
            if value.value is not items:  # its initial items differ in type, so a fallback has built another list
                items[:] = value.value
                cell.value = HostObject(items)
            return items
        previous, count = self._counts.get(shared, (None, 0))
        if shared.is_append_only:
            items.extend(value.to_list(count if previous is items else len(items)))
        else:
            items[:] = value.to_list()
        self._counts[shared] = items, len(value.value)
        return items

    def restore_aliases(self) -> None:
        """Replace the copies in a list of arrays by the arrays that were appended, where Python code has those too.

        An array that the run created can only be the last item. One from before the run can be any.
        """
        exporter, alias_classes = self._exporter, self._connection.interface.aliased_blobs
        for shared, (items, count) in self._counts.items():
            if not (count and shared.blob in alias_classes and type(items[-1]) is np.ndarray):
                continue
            for blob, (_, array) in exporter.exported.items():
                if type(array) is np.ndarray and alias_classes.get(blob) == alias_classes[shared.blob]:
                    for index in range(-count if exporter.is_existing(array) else -1, 0):
                        if type(items[index]) is np.ndarray and np.array_equal(items[index], array, equal_nan=True):
                            items[index] = array

    def take_snapshot(self) -> list[tuple[SharedList, list[Any], int, Any]]:
        return [
            (shared, items, len(items), items[-1] if items else None) for shared, (items, _) in self._counts.items()
        ]

    def reload_lists(self, snapshot: list[tuple[SharedList, list[Any], int, Any]]) -> None:
        """Read the lists again whose length or last item Python code has changed since `snapshot`."""
        for shared, items, length, last_item in snapshot:
            if len(items) != length or (items and items[-1] is not last_item):
                self._import_list(shared, items)
