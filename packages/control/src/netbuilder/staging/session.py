"""The state of one attempt at staging a program."""

import ast
import contextlib
import dataclasses
import enum
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

from netbuilder import workspace
from netbuilder.builders import NetBuilder
from netbuilder.core import ExecutionStep, NamingContext
from netbuilder.extend.building import build_context

from .components import Components
from .decisions import Decisions, Key
from .emitter import Emitter
from .errors import Restart, Unstageable
from .interface.description import Interface
from .interface.sources import Source, SourceTable
from .object_model import Holder, Slot, StagedValue
from .statement_table import StatementRecorder
from .thread_state import StagedCaller, active
from .versions import Region, Version

# The names that are in scope in staged code unless it has its own. `netbuilder.control` registers `ops`.
PROVIDED_NAMES: dict[str, Any] = {}
# For each naming context, the blob of each existing array or slot, which all the programs built in it use.
_shared_blob_names: weakref.WeakKeyDictionary[NamingContext, dict[Any, str]] = weakref.WeakKeyDictionary()


class Mode(enum.Enum):
    CELL = enum.auto()  # it runs in the current workspace, and its variables are blobs
    FUNCTION = enum.auto()  # it runs in a workspace of its own
    BUILDER = enum.auto()  # it is a part of another program, which may execute it many times


@dataclasses.dataclass
class Options:
    """What to stage, and how. It is the same for every attempt."""

    name: str
    mode: Mode
    staged_decorator: Callable[[Any], Any]  # `@staged`, for the functions that are published as staged
    namespace: dict[str, Any] | None = None  # of a cell
    arguments: Sequence[Any] = ()
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    argument_names: Sequence[str] = ()
    entry: Any = None  # the function that is staged, wherever it is installed
    user_packages: Collection[str] = ()
    seed: int | None = None
    is_strict: bool = False
    watched_names: Collection[str] = ()
    dynamic_sources: Collection[Key] = ()


class TaskScope(NamedTuple):
    """The outermost open task or task group. A blob that is first written inside it ends with it."""

    key: Key
    outer_keys: set[Key]  # of the objects that existed before it
    regions: tuple[Region, ...]


class CallRecord(NamedTuple):
    """An inlined call that is in progress."""

    node: ast.AST  # of the function
    depth: int  # how many regions were open
    source_location: str  # of the call


class Session(Components):
    """One attempt at staging a program. `driver` creates it, with its components."""

    provided_names = PROVIDED_NAMES
    variables: Holder | None = None  # the globals of a cell
    call_staged: StagedCaller
    step: ExecutionStep

    def __init__(self, options: Options, decisions: Decisions, interface: Interface) -> None:
        self.options = options
        self.decisions = decisions
        self.interface = interface
        self.runs_repeatedly = options.mode is Mode.BUILDER
        self.has_own_workspace = options.mode is Mode.FUNCTION
        self.user_packages = options.user_packages
        self.sources = SourceTable(options.arguments, options.keywords)
        cell_workspace = workspace.current() if options.mode is Mode.CELL else None
        self.emitter = Emitter(self, options.name, cell_workspace, self.runs_repeatedly)

        self.own_names: Collection[str] = ()  # the variables that a cell assigns before it reads them
        # Tracks the block that is entered next, if the evaluator has already created a region for it.
        self.next_block_tracker: Callable[[NetBuilder], AbstractContextManager[None]] | None = None
        self.task_scope: TaskScope | None = None
        self.extensions: dict[Any, Any] = {}  # the state of netbuilder's own objects during this attempt
        self.exposed_values: list[StagedValue] = []  # the values that such objects may keep afterwards
        self.is_restart_requested = False
        self.promoted_slots: set[Any] = set()  # the keys of the slots that a region assigns
        self.has_scalar_extremum = False  # a gradient could pass through a call of `max` or `min`
        self.has_used_ops = False  # the code cannot run eagerly
        self.reshaped_inputs: list[StagedValue] = []  # a reshape of each is assumed to be a view
        self.cleanup = contextlib.ExitStack()  # undoes this attempt's changes to existing objects

        # The position of the evaluator:
        self.node: Any = None
        self.python_location: tuple[str, int, dict[str, Any]] = ("<netbuilder>", 1, {})  # file, line and globals
        self.statements = StatementRecorder(self.emitter.nets)
        self.call_path = 0
        self.calls: list[CallRecord] = []
        self.inlined_counts = Counter[ast.AST]()
        self._occurrences = Counter[Any]()

    # Decisions

    def make_key(self, tag: Any) -> Key:
        """Return a key for something that is created here, which is the same in the next attempt."""
        position = (self.call_path, self.node, tag)
        self._occurrences[position] += 1
        return *position, self._occurrences[position]

    def request_restart(self) -> None:
        """Discard this attempt at its end, so that one restart applies all the decisions that it collects."""
        self.is_restart_requested = True

    def run_as_python(self, node: ast.AST, reason: str) -> NoReturn:
        """Restart with `node` as a host call. If it is one already, raise `Unstageable`."""
        if self.is_restart_requested:  # the failure may follow from a decision that has changed already
            raise Restart
        if node in self.decisions.host_nodes:
            raise Unstageable(reason)
        self.decisions.host_nodes[node] = reason
        raise Restart

    def unroll_loops(self, loops: Iterable[Region]) -> NoReturn:
        self.decisions.unrolled_loops.update(loop.loop_node for loop in loops if loop.loop_node)
        raise Restart

    def record_builder_use(self) -> None:
        self.has_used_ops = True
        for region in self.emitter.regions:
            region.uses_builder = True

    def enter_task(self) -> None:
        """Record that a task or a task group starts here. The caller restores `task_scope` at its end."""
        if self.task_scope is None:
            key = self.make_key(TaskScope)
            self.containers.apply_conversions(key)
            self.task_scope = TaskScope(key, set(self.heap.holders), tuple(self.emitter.regions))

    # The names of blobs

    def is_variable(self, slot: Slot) -> bool:
        """Return whether `slot` is a top-level variable of a cell, which has the blob of its own name."""
        return slot.holder is self.variables

    def is_entry(self, source: Source) -> bool:
        return source.value is self.options.entry or (source.accessor is not None and source.key == "__wrapped__")

    def create_storage_blob(self, slot: Slot) -> str:
        if self.is_variable(slot):
            return str(slot.key)
        if self.runs_repeatedly and slot.holder.source:
            return self._get_shared_blob((id(slot.holder.source.value), slot.key), slot.label)
        return self.emitter.create_blob(slot.label)

    def create_state_blob(self, key: Any, label: str) -> str:
        """Return a blob for a `PersistentState`. The parts of one program get the same blob for the same `key`."""
        blob = self._get_shared_blob(key, label) if self.runs_repeatedly else self.emitter.create_blob(label)
        self.emitter.versions[blob] = Version(blob)
        return blob

    def _get_shared_blob(self, key: Any, label: str) -> str:
        names = _shared_blob_names.setdefault(build_context.naming, {})
        if key not in names:
            names[key] = self.emitter.create_blob(label)
        self.emitter.anonymous_blobs.add(names[key])
        return names[key]

    def find_linked_variable(self, source: Source) -> str | None:
        """Return the blob that is linked to the global variable which `source` reads, if there is one."""
        if self.has_own_workspace or not isinstance(source.key, str):
            return None
        link = workspace.current().links.get(source.key)
        return source.key if link and source.parent and link.namespace is source.parent.value else None

    def find_array_blob(self, source: Source) -> str | None:
        """Return the blob that other programs use for the array which `source` reads, if there is one."""
        if self.has_own_workspace:
            return None
        names = [self.find_linked_variable(source), *workspace.current().links.find_names(source.value)]
        if name := next((name for name in names if name and not self.emitter.has_value(name)), None):
            return name
        return self._get_shared_blob(id(source.value), source.label) if self.runs_repeatedly else None

    def close(self) -> None:
        """Clear the session. Its program may refer to parts of it, and must not keep the notebook's objects alive."""
        for source in self.sources.sources:
            source.value = source.guards = None  # type: ignore[assignment]
        for holder in self.heap.holders.values():
            holder.content = holder.source = None
        for part in (self.emitter, self.heap, self.importer, self.publisher, self.host, self.containers, self.views):
            vars(part).clear()
        kept = {name: vars(self).get(name) for name in ("interface", "step", "has_used_ops")}
        vars(self).clear()
        vars(self).update(kept)


def get_active_session() -> Session | None:
    """Return the session that is staging code on this thread, if there is one."""
    return active.session if isinstance(active.session, Session) else None
