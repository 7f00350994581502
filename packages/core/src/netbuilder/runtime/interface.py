"""The contract between a run and the Python objects that a staged program reads and writes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from netbuilder.values.slots import BlobSlot

from .links import Links


class RunAccess(Protocol):
    """The services that a run provides to its open interfaces."""

    links: Links
    is_background: bool
    has_finished: bool  # the program has run to its end
    snapshot_names: Collection[str]  # blobs that another run writes; this one has their values at its start

    def get_slot(self, blob_name: str) -> BlobSlot: ...

    def list_slots(self) -> Iterable[BlobSlot]:
        """Return the slots of the workspace, and the private ones of the run."""

    def lock_blobs(self) -> AbstractContextManager[None]:
        """Return a context in which no other thread of the workspace runs."""

    def pause_threads(self) -> AbstractContextManager[None]:
        """Return a context like that of `lock_blobs`, for a caller that is not an executing thread."""

    def remove_blobs(self, blob_names: Iterable[str]) -> None: ...

    def call_user_code(self, function: Callable[[], Any]) -> Any:
        """Return `function()`, called on the thread that waits for the run, with NumPy's error state of that thread."""

    def share_buffers(self, arrays: Collection[Any]) -> None:
        """Interpret the rest of the run, update `arrays` in place despite other references, and copy no views."""


class Connection(Protocol):
    """An interface that is open for one run."""

    def call(self, site_index: int, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run a host call on the values of its operator's `inputs`, and return those of its outputs."""

    def suspend(self) -> None:
        """Write the blobs back to the Python objects, because the run pauses."""

    def resume(self) -> None:
        """Continue after `suspend`."""

    def close(self) -> None:
        """Write the blobs back to the Python objects, because the run has ended or failed."""


class Interface(Protocol):
    """The Python objects that one staged program reads and writes, and its host calls."""

    name: str

    @property
    def blob_names(self) -> Collection[str]:
        """The blobs that it loads or writes back."""

    def read_inputs(self) -> dict[str, Any]:
        """Return the current value of each blob that it loads, for a program that is saved, exported or printed."""

    def open(self, access: RunAccess) -> Connection:
        """Check the guards, and load the inputs."""
