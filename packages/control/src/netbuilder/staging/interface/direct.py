"""The fast path of a call of a `@staged` function: native code on borrowed arguments, without a `Run`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder.extend.runtime import DirectEntry, is_numeric_array, is_scalar
from netbuilder.extend.values import BlobSlot, borrow_array, detach_slots, get_owner, has_overlap

from .accessors import MISSING
from .conversion import import_object
from .description import Interface
from .exporting import export_value
from .recipes import Allocation, Derived, SharedArray

# Updated arguments are saved first, so that a call can be undone. Above this size, a run costs less than that copy.
_MAX_SAVED_BYTES = 2 << 20


def can_call_directly(interface: Interface) -> bool:
    """Return whether the program's only effects are the write-back of its arrays and slots."""
    is_pure = not (interface.lists or interface.moving_blobs) and all(
        site.operand_positions is not None for site in interface.calls
    )
    return is_pure and interface.result is not None


class DirectCall:
    """One native entry point of a function. It has the parts of `RecipeContext` that `can_call_directly` allows."""

    def __init__(self, interface: Interface, cells: dict[str, BlobSlot], entry: DirectEntry) -> None:
        self.interface, self.cells, self.entry = interface, cells, entry
        self._inputs = [(cells[blob], source_index) for blob, source_index in interface.inputs.items()]
        shared_inputs = [(x, x.source_index) for x in interface.arrays if x.source_index is not None]
        self._written = [(shared, source_index) for shared, source_index in shared_inputs if shared.is_written]
        self._read_indices = [source_index for shared, source_index in shared_inputs if not shared.is_written]
        self._saved_arrays: list[NDArray[Any]] = []  # for each of `_written`, kept between calls to avoid page faults
        self._is_enabled = True
        result, has_effects = interface.result, self._written or interface.slots or interface.states
        is_new_array = isinstance(result, SharedArray) and result.source_index is None and len(result.blobs) == 1
        self._result_cell = None  # set if the call only has to return an array
        if isinstance(result, SharedArray) and is_new_array and not has_effects:
            self._result_cell = cells[result.blobs[0]]
        self.objects: Sequence[Any] = ()
        self.derived: dict[Derived, Any] = {}
        self.allocated: dict[Allocation, Any] = {}
        self.arrays_by_token: dict[int, Any] = {}

    def try_call(self, objects: list[Any]) -> Any:
        """Return the result, or MISSING without side effects if the call requires a full run."""
        if not self._is_enabled or (self._written and not self._can_update_in_place(objects)):
            return MISSING
        for cell, source_index in self._inputs:
            item = objects[source_index]
            cell.value = item if type(item) is np.ndarray else import_object(item)
        self.objects = objects
        has_ended: bool | None = None
        if self._written:
            self._borrow_written_arrays()
        try:
            for state in self.interface.states:
                for blob, value in state.read_values(self.interface, objects).items():
                    self.cells[blob].value = value
            if has_ended := self.entry.run():
                return self._finish_call()
            self._is_enabled = has_ended is None
            return MISSING
        finally:
            if self._written and not has_ended:
                self._restore_written_arrays()
            self.objects = ()
            if self.derived or self.allocated or self.arrays_by_token:
                self.derived, self.allocated, self.arrays_by_token = {}, {}, {}

    def _can_update_in_place(self, objects: Sequence[Any]) -> bool:
        written = [objects[source_index] for _, source_index in self._written]
        read = [objects[source_index] for source_index in self._read_indices]
        if any(type(array) is not np.ndarray for array in (*written, *read)):
            return False
        if not all(array.flags.writeable and is_numeric_array(array) for array in written):
            return False
        return sum(array.nbytes for array in written) <= _MAX_SAVED_BYTES and not has_overlap(written, read)

    def _borrow_written_arrays(self) -> None:
        owners = [self.objects[source_index] for _, source_index in self._written]
        if [(x.shape, x.dtype) for x in owners] != [(x.shape, x.dtype) for x in self._saved_arrays]:
            self._saved_arrays = [np.empty_like(owner) for owner in owners]
        for (shared, _), owner, saved in zip(self._written, owners, self._saved_arrays, strict=True):
            np.copyto(saved, owner)
            self.cells[shared.blobs[0]].value = borrow_array(owner, is_writable=True)

    def _restore_written_arrays(self) -> None:
        for (_, source_index), saved in zip(self._written, self._saved_arrays, strict=True):
            np.copyto(self.objects[source_index], saved)

    def _write_back_arrays(self) -> None:
        """Copy each new value that is not in its owner's buffer, after moving other values out of that buffer."""
        moved = []
        for shared, source_index in self._written:
            cell = self.cells[self._find_blob(shared)]
            if get_owner(cell.value) is not self.objects[source_index]:
                moved.append((self.objects[source_index], cell))
        if moved:
            detach_slots([owner for owner, _ in moved], self.cells.values())
        for owner, cell in moved:
            np.copyto(owner, cell.value)

    def _finish_call(self) -> Any:
        if self._result_cell and type(result := self._result_cell.value) is np.ndarray:
            return result
        connection: Any = self
        interface = self.interface
        self._write_back_arrays()
        for slot in interface.slots:
            slot.write_back(connection, {})
        result = interface.result and interface.result.build_object(connection, ())
        for state in interface.states:
            state.store(connection)
        return result

    def _find_blob(self, shared: SharedArray) -> str:
        if len(shared.blobs) == 1:
            return shared.blobs[0]
        return next((blob for blob in reversed(shared.blobs) if self.cells[blob].value is not None), shared.blobs[0])

    # What recipes use

    def export_blob(self, blob: str) -> Any:
        value = self.cells[blob].value
        return value if type(value) is np.ndarray or is_scalar(value) else export_value(value)

    def get_owner(self, shared: SharedArray) -> Any:
        if shared.source_index is not None:
            return self.objects[shared.source_index]
        return self.export_blob(self._find_blob(shared))

    def find_object(self, blob: str, source_index: int | None) -> Any:
        return self.cells[blob].value if source_index is None else self.objects[source_index]

    def add_allocation(self, recipe: Allocation, holder: Any) -> Any:
        self.allocated[recipe] = holder
        return holder
