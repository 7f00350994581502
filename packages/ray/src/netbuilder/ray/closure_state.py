"""Write-back of what a Python operator changes in the objects that its function refers to.

The function runs on a node with pickled copies of those objects. The pickle's memo numbers the originals and the
copies alike, so a change to a copy can be replayed on its original.
"""

import contextlib
import enum
import io
import pickle
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from netbuilder.errors import RunError

from .pickling import PICKLE_PROTOCOL, Pickler

_IMMUTABLE_TYPES = (str, bytes, tuple, frozenset, type, types.ModuleType, np.dtype, np.generic)


class Action(enum.Enum):
    SET = enum.auto()  # one member: an item, an attribute or a variable
    DELETE = enum.auto()
    EXTEND = enum.auto()
    REPLACE = enum.auto()  # the whole contents


class Change(NamedTuple):
    memo_index: int
    action: Action
    key: Any = None
    value: Any = None


class _ReferencePickler(Pickler):
    """Writes a memo index in place of each object that the other process has too."""

    def __init__(self, memo_indices: Mapping[int, int]) -> None:
        super().__init__()
        self._memo_indices = memo_indices  # by object id

    def persistent_id(self, item: Any) -> int | None:
        return self._memo_indices.get(id(item))


class _ReferenceUnpickler(pickle.Unpickler):
    """Resolves the memo indices that `_ReferencePickler` wrote."""

    def __init__(self, data: bytes, objects: Mapping[int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = objects

    def persistent_load(self, memo_index: int) -> Any:
        return self._objects[memo_index]


class OriginalObjects:
    """The driver's side: pickles `root`, and applies the changes that a node reports."""

    def __init__(self, root: Any, description: str) -> None:
        pickler = Pickler()
        self.serialized = pickler.serialize(root, description)
        self._objects = dict(pickler.memo.copy().values())  # by memo index

    def load_changes(self, serialized_changes: list[bytes]) -> Iterator[tuple[Any, Change]]:
        """Yield each change with the original that it applies to. For a variable, that is a cell or the globals."""
        for data in serialized_changes:
            change = _ReferenceUnpickler(data, self._objects).load()
            target = self._objects[change.memo_index]
            if not isinstance(target, types.FunctionType):
                yield target, change
            elif isinstance(change.key, int) and target.__closure__:
                yield target.__closure__[change.key], change._replace(key="cell_contents")
            else:
                yield target.__globals__, change


class CopiedObjects:
    """A node's side: unpickles `root`, and finds what has changed since."""

    def __init__(self, data: bytes) -> None:
        unpickler = pickle.Unpickler(io.BytesIO(data))
        self.root = unpickler.load()
        memo: dict[int, Any] = unpickler.memo.copy()
        self._objects = {index: item for index, item in memo.items() if not isinstance(item, _IMMUTABLE_TYPES)}
        self._indices = {id(item): index for index, item in self._objects.items()}
        self._members = {index: _get_members(item) for index, item in self._objects.items()}
        self._contents = {index: self._snapshot_contents(item) for index, item in self._objects.items()}

    def _serialize_item(self, item: Any) -> bytes:
        return _ReferencePickler(self._indices).serialize(item, "the state of a Python function")

    def _snapshot_contents(self, item: Any) -> Any:
        """Return a list of elements to compare by identity, bytes to compare by value, or None."""
        if isinstance(item, list | deque | set):
            return list(item)
        if isinstance(item, np.ndarray):
            return item.tobytes()
        with contextlib.suppress(RunError, TypeError):
            return self._serialize_item(_get_contents(item)) if hasattr(type(item), "__setstate__") else None
        return None

    def _find_changes(self, index: int, item: Any) -> Iterator[Change]:
        old_members = self._members[index]
        members = _get_members(item)
        yield from (Change(index, Action.DELETE, key) for key in old_members.keys() - members.keys())
        for key, value in members.items():
            if key not in old_members or old_members[key] is not value:
                yield Change(index, Action.SET, key, value)
        old_contents = self._contents[index]
        contents = self._snapshot_contents(item)
        if isinstance(contents, list) and _has_prefix(contents, old_contents):
            if len(contents) > len(old_contents):
                yield Change(index, Action.EXTEND, value=contents[len(old_contents) :])
        elif isinstance(contents, list) or contents != old_contents:
            yield Change(index, Action.REPLACE, value=_get_contents(item))

    def serialize_changes(self) -> list[bytes]:
        serialized_changes = []
        for index, item in self._objects.items():
            for change in self._find_changes(index, item):
                with contextlib.suppress(RunError):  # an open file, for example, cannot be serialized
                    serialized_changes.append(self._serialize_item(change))
        return serialized_changes


def _has_prefix(items: list[Any], prefix: list[Any]) -> bool:
    """Return whether `items` starts with the objects in `prefix`, by identity."""
    return list(map(id, items[: len(prefix)])) == list(map(id, prefix))


def _get_members(item: Any) -> dict[Any, Any]:
    """Return the items of a dict, the variables of a function that was pickled by value, or the attributes."""
    if isinstance(item, dict):
        return dict(item)
    if isinstance(item, types.FunctionType):
        if item.__globals__ is getattr(sys.modules.get(item.__module__), "__dict__", None):
            return {}
        variables: dict[Any, Any] = {
            name: value for name, value in item.__globals__.items() if not name.startswith("__")
        }
        for index, cell in enumerate(item.__closure__ or ()):
            with contextlib.suppress(ValueError):  # the cell is empty
                variables[index] = cell.cell_contents
        return variables
    if hasattr(type(item), "__setstate__"):
        return {}
    attributes = dict(getattr(item, "__dict__", {}))
    for base in type(item).__mro__:
        for name in getattr(base, "__slots__", ()):
            if not name.startswith("__") and hasattr(item, name):
                attributes[name] = getattr(item, name)
    return attributes


def _get_contents(item: Any) -> Any:
    """Return the elements of a container, or else the state that `__setstate__` takes."""
    if isinstance(item, list | deque | set):
        return list(item)
    if isinstance(item, np.ndarray):
        return item.copy()
    reduction = item.__reduce_ex__(PICKLE_PROTOCOL)
    return reduction[2] if isinstance(reduction, tuple) and len(reduction) > 2 else None


def apply_change(target: Any, change: Change) -> None:
    if change.action in (Action.SET, Action.DELETE):
        _change_member(target, change)
    elif isinstance(target, list | deque | set):
        if change.action is Action.REPLACE:
            target.clear()
        if isinstance(target, set):
            target.update(change.value)
        else:
            target.extend(change.value)
    elif isinstance(target, np.ndarray):
        target[...] = change.value
    elif change.value is not None:
        target.__setstate__(change.value)


def _change_member(target: Any, change: Change) -> None:
    if isinstance(target, dict) and change.action is Action.SET:
        target[change.key] = change.value
    elif isinstance(target, dict):
        target.pop(change.key, None)
    elif change.action is Action.SET:
        object.__setattr__(target, change.key, change.value)
    else:
        object.__delattr__(target, change.key)
