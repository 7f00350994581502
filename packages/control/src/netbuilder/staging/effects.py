"""What a host call may read and change, found from the user's code that it can reach.

This is an estimate that keeps the staged code around the call valid. The run checks it: see `interface.calling`.
"""

import ast
import dataclasses
import functools
import itertools
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

from . import syntax
from .closures import Closure, Definition
from .emitter import iterate_values
from .interface.accessors import MISSING
from .object_model import CELL_KEY, UNREAD, Holder, Instance, Optional, StagedValue
from .ownership import is_library_module, is_user_class, is_user_function
from .session import Session

MUTATING_METHODS = frozenset(
    [
        "append",
        "extend",
        "insert",
        "pop",
        "remove",
        "clear",
        "sort",
        "reverse",
        "update",
        "setdefault",
        "popitem",
        "add",
        "discard",
        "fill",
        "put",
        "resize",
        "partition",
        "__setitem__",
        "__delitem__",
        "difference_update",
        "intersection_update",
        "symmetric_difference_update",
    ]
)
_IN_PLACE_OPERATORS = [
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift", "concat"),
]
# Library functions that mutate their first argument.
MUTATING_FUNCTIONS = frozenset(
    [
        "heappush",
        "heappop",
        "heapify",
        "heapreplace",
        "heappushpop",
        "insort",
        "insort_left",
        "insort_right",
        "shuffle",
        "setitem",
        "delitem",
        *(f"i{name}" for name in _IN_PLACE_OPERATORS),
        "put",
        "put_along_axis",
        "putmask",
        "place",
        "copyto",
        "fill_diagonal",
        "at",
    ]
)
_CONSTRUCTORS = frozenset(["__init__", "__post_init__", "__setstate__"])
_MAX_VISITED_OBJECTS = 4000
# Limits on the search inside an object that is not modelled.
_MAX_OPAQUE_DEPTH = 3
_MAX_OPAQUE_PARTS = 64


@dataclasses.dataclass
class _FunctionSummary:
    """The names that the body of a function reads and writes."""

    loaded_names: set[str] = dataclasses.field(default_factory=set)
    attribute_names: set[str] = dataclasses.field(default_factory=set)
    stored_attributes: dict[str, bool] = dataclasses.field(default_factory=dict)  # True unless only augmented
    stored_outer_names: dict[str, bool] = dataclasses.field(default_factory=dict)
    mutated_names: set[str] = dataclasses.field(default_factory=set)  # of variables and attributes, changed in place


def _get_receiver_name(node: ast.expr) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _summarize_function(definition: Definition) -> _FunctionSummary:
    summary = _FunctionSummary()
    augmented_targets: set[ast.AST] = set()
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    for node in nodes:
        if isinstance(node, ast.AugAssign):
            augmented_targets.add(node.target)
            summary.mutated_names.add(_get_receiver_name(node.target))
        elif isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or node in augmented_targets):
            summary.loaded_names.add(node.id)
        elif isinstance(node, ast.Attribute):
            summary.attribute_names.add(node.attr)
            if not isinstance(node.ctx, ast.Load) and definition.name not in _CONSTRUCTORS:
                _record_store(summary.stored_attributes, node.attr, is_rebound=node not in augmented_targets)
            elif node.attr in MUTATING_METHODS:
                summary.mutated_names.add(_get_receiver_name(node.value))
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            summary.mutated_names.add(_get_receiver_name(node))
        elif isinstance(node, ast.Call):
            summary.mutated_names.update(map(_get_receiver_name, _list_mutated_arguments(node)))
    functions = [definition.node, *(node for node in nodes if isinstance(node, ast.FunctionDef))]
    for body in (function.body for function in functions if isinstance(function.body, list)):
        outer_names = syntax.find_declared_names(body, ast.Global) | syntax.find_declared_names(body, ast.Nonlocal)
        for name, is_rebound in syntax.find_assigned_names(body).items():
            if name in outer_names:
                _record_store(summary.stored_outer_names, name, is_rebound)
    return summary


def _list_mutated_arguments(call: ast.Call) -> list[ast.expr]:
    outputs = [keyword.value for keyword in call.keywords if keyword.arg == "out"]
    if _get_receiver_name(call.func) in MUTATING_FUNCTIONS:
        outputs += call.args[:1]
    return outputs


def _record_store(stores: dict[str, bool], name: str, is_rebound: bool) -> None:
    stores[name] = stores.get(name, False) or is_rebound


@dataclasses.dataclass
class Effects:
    """The values and entries of the heap that a host call may access."""

    read_values: list[StagedValue] = dataclasses.field(default_factory=list)
    written_arrays: list[StagedValue] = dataclasses.field(default_factory=list)
    changed_containers: list[Holder] = dataclasses.field(default_factory=list)
    stored_entries: list[tuple[Holder, Any]] = dataclasses.field(default_factory=list)
    runs_user_code: bool = False
    needs_builder: bool = False  # it uses `ops`, which works only in staged code


def find_effects(session: Session, roots: Iterable[Any]) -> Effects:
    """Return the effects of a call whose function and arguments are `roots`."""
    return _EffectSearch(session).search_from(list(roots))


class _EffectSearch:
    """A worklist search that follows the names in the reachable code, up to a fixed point."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._effects = Effects()
        self._pending: deque[tuple[Any, frozenset[str]]] = deque()  # an object, and the names that led to it
        self._names_by_id: dict[int, tuple[Any, set[str]]] = {}
        self._owners: dict[Holder, set[str]] = {}  # instances, classes and modules, with the attributes followed
        self._summary = _FunctionSummary()
        self._follows_all_attributes = True

    def search_from(self, roots: list[Any]) -> Effects:
        callee = getattr(roots[0], "__func__", roots[0])
        self._follows_all_attributes = not isinstance(callee, Closure)
        parameters = frozenset(callee.definition.positional_names if isinstance(callee, Closure) else ())
        self._pending.extend((root, parameters) for root in roots)
        while self._pending and len(self._names_by_id) < _MAX_VISITED_OBJECTS:
            self._visit_item(*self._pending.popleft())
            if not self._pending:
                self._follow_attributes()
        self._collect_changes()
        return self._effects

    def _visit_item(self, item: Any, names: frozenset[str]) -> None:
        session = self._session
        item = session.heap.resolve_item(item.item if isinstance(item, Optional) else item)
        if item is None or isinstance(item, str | int | float):
            return
        is_new = id(item) not in self._names_by_id
        self._names_by_id.setdefault(id(item), (item, set()))[1].update(names)
        if not is_new:
            return
        if isinstance(item, StagedValue):
            self._effects.read_values.append(item)
            self._pending.extend((origin, frozenset()) for origin in item.origin_items)
            if item.source and item.object_type:
                self._visit_opaque_object(item.source.value, 0)
        elif isinstance(item, Closure):
            self._visit_code(item.definition, item.namespace, item.cells, item.is_staged)
            self._pending.extend((default, frozenset()) for default in item.defaults)
        elif isinstance(item, Instance):
            self._owners.setdefault(item.holder, set())
            self._pending.append((item.holder.object_type, frozenset()))
        elif holder := session.heap.get_holder(item):
            self._pending.extend((element, names) for element in self._peek_items(holder))
        else:
            self._visit_constant(item, names)

    def _visit_constant(self, item: Any, names: frozenset[str]) -> None:
        session = self._session
        if isinstance(item, type):
            for base in filter(functools.partial(is_user_class, user_packages=session.user_packages), item.__mro__):
                self._owners.setdefault(session.heap.get_class_holder(base), set())
        elif isinstance(item, types.ModuleType):
            if not is_library_module(item.__name__, session.user_packages):
                self._owners.setdefault(session.heap.get_globals(vars(item)), set())
        elif isinstance(item, property | staticmethod | classmethod | functools.cached_property):
            self._visit_opaque_object(item, 0)
        elif isinstance(item, types.MethodType | functools.partial | tuple | list | dict):
            parts = [getattr(item, name, None) for name in ("__func__", "__self__", "func", "args", "keywords")]
            if isinstance(item, tuple | list | dict):
                parts += item.values() if isinstance(item, dict) else item
            self._pending.extend((part, names) for part in parts)
        else:
            self._pending.extend((value, names) for value in iterate_values(item))

    def _peek_items(self, holder: Holder) -> list[Any]:
        if holder.object_type is set:
            return []
        self._session.heap.load_keys(holder)
        keys = range(len(holder.content)) if holder.object_type is list else list(holder.content)
        return [self._peek_entry(holder, key) for key in keys]

    def _peek_entry(self, holder: Holder, key: Any) -> Any:
        heap = self._session.heap
        item = heap.peek_entry(holder, key)
        return heap.import_entry(holder, key) if item is UNREAD else item

    def _visit_code(self, definition: Definition, namespace: Holder, cells: dict[str, Holder], is_staged: bool) -> None:
        summary: _FunctionSummary = syntax.get_cached(
            definition.node, "effects", lambda: _summarize_function(definition)
        )
        combined, effects = self._summary, self._effects
        effects.runs_user_code = True
        combined.attribute_names |= summary.attribute_names
        combined.mutated_names |= summary.mutated_names
        for name, is_rebound in summary.stored_attributes.items():
            _record_store(combined.stored_attributes, name, is_rebound)
        for name in sorted((summary.loaded_names | summary.stored_outer_names.keys()) - set(definition.local_names)):
            holder, key = (cells[name], CELL_KEY) if name in cells else (namespace, name)
            if name in summary.loaded_names:
                item = self._peek_entry(holder, key)
                self._pending.append((item, frozenset([name])))
                is_ops = item is self._session.provided_names["ops"] or (item is MISSING and name == "ops")
                effects.needs_builder |= is_ops and not (is_staged or definition.is_published_as_staged)
            if name in summary.stored_outer_names:
                self._add_store(holder, key, summary.stored_outer_names[name])

    def _visit_opaque_object(self, value: Any, depth: int) -> None:
        """Look for user code, and for objects that staged code uses too, inside an object that is not modelled."""
        session = self._session
        if (imported := session.importer.find_imported(value)) is not None and depth:
            self._pending.append((imported, frozenset()))
        elif is_user_function(value, session.user_packages):
            self._pending.append((session.importer.import_object(value, value.__name__), frozenset()))
        elif depth < _MAX_OPAQUE_DEPTH and not isinstance(value, type | types.ModuleType):
            self._pending.append((type(value), frozenset()))
            frame = getattr(value, "gi_frame", None) if isinstance(value, types.GeneratorType) else None
            if frame and (found := syntax.find_function_node(frame.f_code, frame.f_globals)):
                definition = Definition.from_node(*found, frame.f_code.co_qualname)
                self._visit_code(definition, session.heap.get_globals(frame.f_globals), {}, is_staged=False)
            for part in itertools.islice(_list_real_parts(value, frame), _MAX_OPAQUE_PARTS):
                self._visit_opaque_object(part, depth + 1)

    def _follow_attributes(self) -> None:
        for holder, followed_names in list(self._owners.items()):
            is_class = holder.object_type is type
            is_state = self._follows_all_attributes and holder.object_type not in (type, types.ModuleType)
            real_attributes = _get_real_attributes(holder)
            for name in [*real_attributes, *holder.content, *getattr(holder.object_type, "__slots__", ())]:
                is_special_method = is_class and name.endswith("__") and callable(real_attributes.get(name))
                is_reachable = name in self._summary.attribute_names or is_special_method or is_state
                if is_reachable and name not in followed_names:
                    followed_names.add(name)
                    self._pending.append((self._peek_entry(holder, name), frozenset([name])))

    def _add_store(self, holder: Holder, key: Any, is_rebound: bool) -> None:
        """Record an assignment, unless it is an augmented one that updates an array or a container in place."""
        heap = self._session.heap
        if not is_rebound:
            item = heap.resolve_item(self._peek_entry(holder, key))
            is_array = isinstance(item, StagedValue) and (item.holder or self._session.emitter.is_array(item))
            if is_array or type(item) in (list, dict, set):
                return
        if (holder, key) not in self._effects.stored_entries:
            self._effects.stored_entries.append((holder, key))

    def _collect_changes(self) -> None:
        session, effects = self._session, self._effects
        for holder in self._owners:
            for name, is_rebound in self._summary.stored_attributes.items():
                if self._peek_entry(holder, name) is not MISSING:
                    self._add_store(holder, name, is_rebound)
        for item, names in self._names_by_id.values():
            if names.isdisjoint(self._summary.mutated_names):
                continue
            if isinstance(item, StagedValue) and item.holder is None:
                if session.emitter.is_array(item) is not False:
                    effects.written_arrays.append(item)
            elif not isinstance(item, Instance):
                container = item.holder if isinstance(item, StagedValue) else session.heap.get_holder(item)
                if container:
                    effects.changed_containers.append(container)


def _get_real_attributes(holder: Holder) -> Any:
    """Return the attribute dict of the existing instance, class or module that `holder` models."""
    if holder.source is None:
        return {}
    if holder.object_type is types.ModuleType:
        return holder.source.value  # the source of a module is its globals
    return getattr(holder.source.value, "__dict__", {})


def _list_real_parts(value: Any, frame: types.FrameType | None) -> Iterable[Any]:
    if frame:
        return list(frame.f_locals.values())
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, types.BuiltinFunctionType):
        return [value.__self__]
    try:
        return object.__getattribute__(value, "__dict__").values()  # type: ignore[no-any-return]
    except AttributeError:
        return ()
