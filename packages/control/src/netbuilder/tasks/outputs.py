"""The outputs of tasks, which outlive the workspace in which the tasks ran."""

import weakref
from typing import Any

from netbuilder.core import BlobReference
from netbuilder.errors import RunError
from netbuilder.extend.building import get_scoped_blob_name, to_list
from netbuilder.schema import Field
from netbuilder.workspace import Workspace


class TaskOutput:
    """The values that a blob, a list of blobs or a record had when their task ended."""

    def __init__(self, names: Any) -> None:
        self._record = names if isinstance(names, Field) else None
        self._is_single_blob = not isinstance(names, Field | list | tuple)
        blobs = names.field_blobs() if isinstance(names, Field) else to_list(names)
        self.names = list(map(get_scoped_blob_name, blobs))
        self.result_blobs: list[str] = []  # the task copies the blobs `names` to these when it ends
        self._values: list[Any] | None = None
        self._bound_workspace: Workspace | None = None

    def get(self) -> Any:
        """Return the blob references, in the structure in which they were given."""
        return self._unflatten_items(list(map(BlobReference, self.names)))

    def fetch(self) -> Any:
        """Return copies of the arrays, in the structure in which their blobs were given."""
        values = self._read_values()
        if values is None:
            raise RunError(f"cannot fetch the output {', '.join(self.names)}: its task has not run to completion")
        return self._unflatten_items([value.copy() for value in values])

    def _unflatten_items(self, items: list[Any]) -> Any:
        if self._record is not None:
            return self._record.with_raw_values(items)
        return items[0] if self._is_single_blob else items

    def _read_values(self) -> list[Any] | None:
        source = self._bound_workspace
        if source and all(source.peek(blob, required=False) is not None for blob in self.result_blobs):
            return [source.fetch(blob) for blob in self.result_blobs]
        return self._values

    def _set_values(self, values: list[Any] | None) -> None:
        self._values = values
        self._bound_workspace = None

    def clear_values(self) -> None:
        self._set_values(None)

    def collect_values(self, source: Workspace) -> None:
        """Copy the values from `source`, in which the task has just ended."""
        self._set_values([source.fetch(blob) for blob in self.result_blobs])

    def acquire_result_blobs(self, target: Workspace) -> None:
        """Become the owner of `result_blobs` in `target`. A previous owner keeps a snapshot of its values."""
        owners = _result_blob_owners.setdefault(target, weakref.WeakValueDictionary())
        for blob in self.result_blobs:
            owner = owners.get(blob)
            if owner is not None and owner is not self and owner._bound_workspace is target:
                owner._set_values(owner._read_values())
            owners[blob] = self

    def bind_to_workspace(self, source: Workspace) -> None:
        """Make each `fetch` read from `source`. This is for a task that runs without a session."""
        self.acquire_result_blobs(source)
        self._values = None
        self._bound_workspace = source

    def __repr__(self) -> str:
        return f"TaskOutput({', '.join(self.names)})"


# For each workspace and result blob, the output whose task last wrote the blob, or will write it.
_result_blob_owners: weakref.WeakKeyDictionary[Workspace, weakref.WeakValueDictionary[str, TaskOutput]]
_result_blob_owners = weakref.WeakKeyDictionary()
