"""Stable names for the blobs that are reachable from a cell's variables, such as `w` and `params[0]`."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from ..emitter import is_numeric
from ..object_model import Holder, Instance, Optional, StagedValue, Undetermined
from ..session import Session


def name_reachable_blobs(session: Session) -> dict[str, str]:
    """Return new names for anonymous blobs, and list in the interface the variables that are linked to blobs."""
    variables = session.variables
    if variables is None:
        return {}
    renames = _choose_names(session, variables)
    for name, item in list(variables.content.items()):
        _link_variable(session, variables, name, session.heap.resolve_item(item), renames)
    return renames


def _choose_names(session: Session, variables: Holder) -> dict[str, str]:
    emitter = session.emitter
    used_names = {name for net in emitter.nets for name in net.UsedBlobNames()} | session.interface.inputs.keys()
    used_names.update(slot.storage_blob for slot in variables.slots.values() if slot.storage_blob)
    renames: dict[str, str] = {}
    for value, path in _iter_reachable_values(session, variables):
        is_unnamed = value.name in emitter.anonymous_blobs and value.name not in renames
        if is_unnamed and path not in used_names and _can_rename(value, path):
            renames[value.name] = path
            used_names.add(path)
    return renames


def _can_rename(value: StagedValue, path: str) -> bool:
    is_unchanged_input = value.source and not (value.is_written or value.holder)
    if is_unchanged_input or value.view or value.rebinding:
        return False
    return value.may_be_object is False or bool(value.shared) or path.isidentifier()


def _link_variable(session: Session, variables: Holder, name: str, item: Any, renames: Mapping[str, str]) -> None:
    emitter = session.emitter
    slot = variables.slots.get(name)
    is_assigned = slot is not None and slot.stored is not None
    is_named_blob = isinstance(item, StagedValue) and renames.get(item.name, item.name) == name
    if is_assigned or is_named_blob:
        session.interface.variables.append(name)
    if not isinstance(item, StagedValue | Undetermined) and not is_numeric(item):
        return

    is_tensor = isinstance(item, StagedValue) and not (item.holder or item.object_type or item.may_be_unset)
    is_storage_current = slot is not None and slot.is_storage_current
    if is_assigned and is_tensor and not (is_named_blob or is_storage_current):
        # The variable shares its array with another name. A saved program needs a copy under this name too.
        source = emitter.get_blob(item)
        emitter.release_blob(name)
        entry = emitter.peek_version(item).tape_entry
        emitter.emit_untracked("PyAssign", [source], [name], debug_info=entry.op.debug_info if entry else "")

    is_updated = is_tensor and (is_assigned or (is_named_blob and item.is_written))
    if is_updated or (slot is not None and session.publisher.uses_storage_blob(slot)):
        session.interface.assigned_variables.append(name)


def _iter_reachable_values(session: Session, variables: Holder) -> Iterator[tuple[StagedValue, str]]:
    """Yield each value with its path, preferred paths first.

    An item of a container precedes an assigned variable, which may be a loop variable that was last bound to it.
    """
    values: dict[str, StagedValue] = {}
    containers: dict[str, Any] = {}
    for name, item in variables.content.items():
        resolved = session.heap.resolve_item(item)
        if isinstance(resolved, StagedValue):
            values[name] = resolved
        else:
            containers[name] = item
    yield from ((value, name) for name, value in values.items() if name not in variables.slots)
    yield from _iter_nested_values(session, containers)
    yield from ((value, name) for name, value in values.items())


def _iter_nested_values(session: Session, roots: Mapping[str, Any]) -> Iterator[tuple[StagedValue, str]]:
    """Yield the values inside the containers and objects `roots`, breadth first."""
    pending = deque(roots.items())
    visited_ids = set()
    while pending:
        path, item = pending.popleft()
        item = session.heap.resolve_item(item.item if isinstance(item, Optional) else item)
        if isinstance(item, StagedValue):
            yield item, path
        elif id(item) not in visited_ids and isinstance(item, list | tuple | dict | Instance):
            visited_ids.add(id(item))
            if isinstance(item, Instance):
                pending.extend((f"{path}.{key}", element) for key, element in item.holder.content.items())
            else:
                entries = item.items() if isinstance(item, dict) else enumerate(item)
                pending.extend((f"{path}[{key!r}]", element) for key, element in entries)
