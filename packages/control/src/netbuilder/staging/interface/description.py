"""The interface of a staged program: everything that it needs at run time, other than its operators."""

import abc
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from netbuilder.errors import RunError
from netbuilder.extend.runtime import RunAccess

from ..statement_table import Statement
from .accessors import Accessor
from .call_sites import HostCall
from .conversion import import_list, import_object
from .recipes import Recipe, RecipeContext, SharedArray, SharedList, StoredSlot
from .sources import SourceReader


class SourceInfo(NamedTuple):
    path: Hashable
    label: str
    parent_index: int | None
    accessor: Accessor | None
    key: Any


class Connection(RecipeContext):
    """An interface that is open for one run."""

    interface: "Interface"
    access: RunAccess

    def is_snapshot(self, blob: str) -> bool:
        names = self.access.snapshot_names
        return bool(names) and self.interface.get_blob_name(blob) in names

    @abc.abstractmethod
    def find_object(self, blob: str, source_index: int | None) -> Any:
        """Return the array that Python code has for `blob`, or None if it has none."""

    @abc.abstractmethod
    def write_back_objects(self) -> None:
        """Give the Python objects the state that they would have if Python had run the program so far."""

    @abc.abstractmethod
    def call(self, site_index: int, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run a host call, and return the outputs of its operator."""

    @abc.abstractmethod
    def suspend(self) -> None: ...

    @abc.abstractmethod
    def resume(self) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...


class PersistentState(Protocol):
    """Values that an object of netbuilder's, such as an optimizer, keeps in blobs during a run."""

    blobs: list[str]

    def read_values(self, interface: "Interface", objects: list[Any]) -> dict[str, Any]:
        """Return the value of each blob, or None, given the object of each source."""

    def write_values(self, interface: "Interface", objects: list[Any], values_by_blob: Mapping[str, Any]) -> None: ...

    def load(self, connection: Connection) -> None: ...

    def store(self, connection: Connection) -> None: ...


@dataclasses.dataclass(eq=False)
class Interface(abc.ABC):
    """The inputs, outputs and host calls of a program. Blobs have their staging names; `renames` maps them."""

    name: str
    sources: list[SourceInfo] = dataclasses.field(default_factory=list)
    read_sources: SourceReader = lambda arguments, keywords: []
    arguments: tuple[Sequence[Any], dict[str, Any]] = dataclasses.field(default_factory=lambda: ((), {}))
    inputs: dict[str, int] = dataclasses.field(default_factory=dict)  # blob -> the source of its value
    carried_blobs: set[str] = dataclasses.field(default_factory=set)  # the inputs that are slots which it assigns
    arrays: list[SharedArray] = dataclasses.field(default_factory=list)
    origins: list[SharedArray] = dataclasses.field(default_factory=list)  # those of them that an `Origin` may give
    # Blobs that take ownership of such an array and update it, as in a buffer swap -> the blob of their origin.
    moving_blobs: dict[str, str] = dataclasses.field(default_factory=dict)
    lists: list[SharedList] = dataclasses.field(default_factory=list)
    slots: list[StoredSlot] = dataclasses.field(default_factory=list)
    modelled_holders: set[Recipe] = dataclasses.field(default_factory=set)  # objects whose entries staging has used
    modelled_sources: list[int] = dataclasses.field(default_factory=list)
    states: list[PersistentState] = dataclasses.field(default_factory=list)
    calls: list[HostCall] = dataclasses.field(default_factory=list)
    result: Recipe | None = None
    on_result: Callable[[Any], None] | None = None
    blobs: set[str] = dataclasses.field(default_factory=set)
    cleared_blobs: set[str] = dataclasses.field(default_factory=set)  # those that must be unset at the start
    internal_blobs: set[str] = dataclasses.field(default_factory=set)  # those that are removed at the end
    aliased_blobs: dict[str, int] = dataclasses.field(default_factory=dict)  # blob -> its alias class
    foreign_blobs: set[str] = dataclasses.field(default_factory=set)  # those that may hold an array of Python code
    renames: dict[str, str] = dataclasses.field(default_factory=dict)
    namespace: dict[str, Any] | None = None  # the globals of a cell
    variables: list[str] = dataclasses.field(default_factory=list)  # those of them that are linked to blobs
    assigned_variables: list[str] = dataclasses.field(default_factory=list)  # those that get a proxy in the background
    placeholders: dict[str, Any] = dataclasses.field(default_factory=dict)  # variables bound only until the first run
    statements: dict[tuple[str | int, ...], Statement] = dataclasses.field(default_factory=dict)  # of a cell, by origin
    open_connections: set[Connection] = dataclasses.field(default_factory=set)
    make_proxy: Callable[[str], Any] | None = None

    @property
    def blob_names(self) -> set[str]:
        return {self.get_blob_name(blob) for blob in self.blobs}

    def get_blob_name(self, blob: str) -> str:
        return self.renames.get(blob, blob)

    def find_changed_source(self) -> SourceInfo | None:
        objects = self.read_sources(*self.arguments)
        return self.sources[objects] if isinstance(objects, int) else None

    def read_objects(self) -> list[Any]:
        objects = self.read_sources(*self.arguments)
        if isinstance(objects, int):
            raise RunError(
                f"{self.name!r} was built for another value of {self.sources[objects].label!r}; build it again"
            )
        return objects

    def replace_object(self, objects: list[Any], source_index: int, value: Any) -> None:
        """Assign `value` to the variable, attribute or item that a source reads."""
        source = self.sources[source_index]
        if source.parent_index is not None and source.accessor:
            holder = objects[source.parent_index]
            if not isinstance(holder, tuple):
                source.accessor.write_entry(holder, source.key, value)

    def read_inputs(self) -> dict[str, Any]:
        objects, list_blobs = self.read_objects(), {shared.blob for shared in self.lists}
        values = {}
        for blob, source_index in self.inputs.items():
            value = (import_list if blob in list_blobs else import_object)(objects[source_index])
            values[self.get_blob_name(blob)] = value
        for state in self.states:
            values.update(state.read_values(self, objects))
        return values

    @abc.abstractmethod
    def open(self, access: RunAccess) -> Connection:
        """Load the inputs for a run, and return its connection."""

    def write_back(self) -> None:
        """Make the notebook's objects current, for a function of the cell that an operator is about to call."""
        for connection in self.open_connections.copy():
            with connection.access.pause_threads():
                connection.write_back_objects()
