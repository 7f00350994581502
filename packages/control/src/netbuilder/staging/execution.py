"""Running one version of a `@staged` function."""

import os
from collections.abc import Sequence
from typing import Any

from netbuilder import workspace
from netbuilder.core import Plan
from netbuilder.extend.runtime import (
    Explanation,
    PlanSource,
    Run,
    RunAccess,
    Store,
    build_explanation,
    get_plan_source,
    instrumentation,
)
from netbuilder.extend.values import BlobSlot

from .decisions import Key
from .interface.accessors import MISSING
from .interface.description import Interface
from .interface.direct import DirectCall, can_call_directly
from .interface.runnable import RunConnection

_MAX_DIRECT_CALLS = 4
_SEED_STRIDE = (
    0x9E3779B97F4A7C15  # 2**64 divided by the golden ratio, so that the streams of consecutive calls do not collide
)
# `os.environ.get` would be a fifth of the time of a small call.
_get_environment_variable = os.environ._data.get  # type: ignore[attr-defined]
_BACKEND_VARIABLE = os.environ.encodekey("NETBUILDER_BACKEND")


class CompiledCall:
    """A function's program for one kind of call. Concurrent calls each get an executor of their own."""

    def __init__(self, plan: Plan, interface: Interface, can_run_as_python: bool) -> None:
        self.interface, self.can_run_as_python = interface, can_run_as_python
        self.read_sources = interface.read_sources
        interface.arguments = (), {}  # those of the first call must not stay alive
        self._source = get_plan_source(plan)
        self._idle_executors: dict[Any, list[_Executor]] = {}  # by back end
        self._latest_executor: _Executor | None = None

    def find_changed_paths(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Key]:
        """Return the path of the source whose guard fails for this call, if one does."""
        objects = self.read_sources(arguments, keywords)
        return [self.interface.sources[objects].path] if isinstance(objects, int) else []

    def run_call(self, objects: list[Any]) -> Any:
        """Return the result of a call, given the object of each source."""
        caller = workspace.current().store
        backend = caller.backend or _get_environment_variable(_BACKEND_VARIABLE)
        try:
            executor = self._idle_executors[backend].pop()
        except LookupError:
            executor = _Executor(self._source, self.interface, caller.backend)
            self._idle_executors.setdefault(backend, [])
        self._latest_executor = executor
        try:
            return executor.run_call(objects, caller)
        finally:
            self._idle_executors[backend].append(executor)

    def explain(self) -> Explanation:
        assert self._latest_executor
        return build_explanation(self.interface.name, self._latest_executor.run.compilation_state)


class _Executor:
    """A private workspace and its run. It implements that run's interface, with the objects of the current call."""

    def __init__(self, source: PlanSource, interface: Interface, backend: str | None) -> None:
        self.name = interface.name
        self.blob_names = interface.blob_names
        self._interface = interface
        self._store = Store(backend)
        self._cells = {blob: self._store.get_slot(interface.get_blob_name(blob)) for blob in interface.blobs}
        others = [other for other in source.interfaces if other.name != interface.name]
        self._can_call_directly = not others and can_call_directly(interface)
        source = source._replace(interfaces=[self, *others])
        self.run = Run(source, self._store, has_direct_entry=self._can_call_directly)
        self._cleared_cells: list[BlobSlot] = []
        self._direct_calls: list[DirectCall] = []  # one for each set of shapes that has native code of its own
        self._instrumentation_version = instrumentation.version
        self._objects: list[Any] = []
        self._connection: _CallConnection | None = None

    def read_inputs(self) -> dict[str, Any]:
        return {}

    def open(self, access: RunAccess) -> RunConnection:
        self._connection = _CallConnection(self._interface, access, self._cells)
        self._connection.load_inputs(self._objects)
        return self._connection

    def run_call(self, objects: list[Any], caller: Store) -> Any:
        try:
            if self._direct_calls and self._instrumentation_version == instrumentation.version:
                for direct_call in self._direct_calls:
                    if (result := direct_call.try_call(objects)) is not MISSING:
                        return result
            return self._call_in_run(objects, caller)
        finally:
            for cell in self._cleared_cells:
                cell.value = None

    def _call_in_run(self, objects: list[Any], caller: Store) -> Any:
        store = self._store
        for cell in store.slots.values():
            cell.set(None)
        self._objects, store.root_directory = objects, caller.root_directory
        store.seed = (caller.seed + 1) * _SEED_STRIDE
        self.run.reseed()
        try:
            self.run.execute()
            assert self._connection
            self._add_direct_call()
            return self._connection.result
        finally:
            if self._connection:
                vars(self._connection).clear()  # its parts refer to it, and must not keep the arguments alive
            self._objects, self._connection = [], None
            if self.run.streams:
                caller.allocate_seed()
            self._cleared_cells = [cell for name, cell in store.slots.items() if name not in self.run.source.captured]

    def _add_direct_call(self) -> None:
        if self._instrumentation_version != instrumentation.version:
            self._direct_calls, self._instrumentation_version = [], instrumentation.version
        if self._can_call_directly and len(self._direct_calls) < _MAX_DIRECT_CALLS:
            entry = self.run.create_direct_entry()
            if entry and all(entry.block is not other.entry.block for other in self._direct_calls):
                self._direct_calls.append(DirectCall(self._interface, self._cells, entry))


class _CallConnection(RunConnection):
    """The connection of a function call, which keeps the result and links no blobs to variables."""

    result: Any = None

    def close(self) -> None:
        self.interface.open_connections.discard(self)
        self.write_back_objects()
        if self.interface.result and self.access.has_finished:
            self.result = self.interface.result.build_object(self, ())
        self.lists.restore_aliases()
        self.store_states()
