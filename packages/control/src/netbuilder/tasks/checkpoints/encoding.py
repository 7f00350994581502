"""Conversion between blob values and the records of a checkpoint."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from netbuilder import core
from netbuilder.errors import RunError
from netbuilder.extend.building import build_context
from netbuilder.extend.operators import (
    ArrayList,
    Mutex,
    NoneValue,
    NumberList,
    ScalarList,
    Scope,
    SparseGradient,
    Stateful,
    TensorList,
    can_be_saved,
)
from netbuilder.extend.values import Composite, RemoteValue, get_value_type

from ..session import Session
from ..task import Task, TaskGroup, WorkspaceType
from .file_format import Layout, copy_to_host

# The type tags of blobs that take several records. Checkpoints store them, so they must not follow the class names.
_STATEFUL_TAG = "Stateful"
_COMPOSITE_TYPES_BY_TAG: dict[str, type[Composite]] = {
    "Items": TensorList,
    "NumberItems": NumberList,
    "ScalarItems": ScalarList,
    "ArrayItems": ArrayList,
    "NoneValue": NoneValue,
    "Rows": SparseGradient,
    "Scope": Scope,
}
_TAGS_BY_COMPOSITE_TYPE = {composite_type: tag for tag, composite_type in _COMPOSITE_TYPES_BY_TAG.items()}
_STRUCTURE_PREFIX = "checkpoint/structures/"
_TRANSFER_BLOB = "checkpoint/transfer"


class SavedState(NamedTuple):
    """A result of `Stateful.get_state`."""

    values: Mapping[str, Any]


def is_mutable(value: Any) -> bool:
    """Return whether operators mutate `value` when it is an input, as they do a cursor."""
    container = None if value is None else get_value_type(value).container
    return container is not None and not issubclass(container, Composite | Mutex)


def is_stateful(value: Any) -> bool:
    container = get_value_type(value).container
    return container is not None and issubclass(container, Stateful)


def encode_blob(name: str, value: Any, layout: Layout, session: Session, node: str) -> dict[str, Any] | None:
    """Return the records of one blob and describe them in `layout`, or return None if it cannot be saved."""
    container = get_value_type(value).container
    if is_stateful(value):
        tag = _STATEFUL_TAG
        parts = _get_state(name, value, session, node)
    elif container in _TAGS_BY_COMPOSITE_TYPE:
        tag = _TAGS_BY_COMPOSITE_TYPE[container]
        parts = {str(index): part for index, part in enumerate(copy_to_host(value).parts)}
    else:
        return {name: value} if can_be_saved(value) else None
    if not all(map(can_be_saved, parts.values())):
        return None
    structure_index = len(layout.structures)
    layout.structures[name] = tag
    return {f"{_STRUCTURE_PREFIX}{structure_index}/{key}": part for key, part in parts.items()}


def decode_blobs(records: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """Return the value of each blob, except for aliases. The value of a `Stateful` is a `SavedState`."""
    values = {key: value for key, value in records.items() if not key.startswith(_STRUCTURE_PREFIX)}
    parts_by_index: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in records.keys() - values.keys():
        structure_index, _, part_name = key.removeprefix(_STRUCTURE_PREFIX).partition("/")
        parts_by_index[structure_index][part_name] = records[key]

    for index, (name, tag) in enumerate(layout.structures.items()):
        parts = parts_by_index[str(index)]
        if tag == _STATEFUL_TAG:
            values[name] = SavedState(parts)
        elif tag in _COMPOSITE_TYPES_BY_TAG:
            values[name] = _COMPOSITE_TYPES_BY_TAG[tag](*(parts[key] for key in sorted(parts, key=int)))
        else:
            raise RunError(f"blob {name!r} has the unknown type tag {tag!r} in the checkpoint")
    return values


def _get_state(name: str, value: Any, session: Session, node: str) -> dict[str, Any]:
    if not isinstance(value, RemoteValue):
        return dict(value.get_state())
    try:
        _run_on_node("GetState", [name], [_TRANSFER_BLOB], session, node)
        return dict(session.workspace.peek(_TRANSFER_BLOB))
    finally:
        session.workspace.remove(_TRANSFER_BLOB)


def restore_state(name: str, state: SavedState, session: Session, node: str) -> None:
    """Restore the `Stateful` in blob `name`. A remote one is restored in the process of `node`."""
    value = session.workspace.peek_remote(name)
    if not isinstance(value, RemoteValue):
        value.set_state(state.values)
        return
    try:
        session.workspace.put(_TRANSFER_BLOB, dict(state.values))
        _run_on_node("SetState", [name, _TRANSFER_BLOB], [], session, node)
    finally:
        session.workspace.remove(_TRANSFER_BLOB)


def _run_on_node(op_type: str, inputs: list[str], outputs: list[str], session: Session, node: str) -> None:
    random_state = session.workspace.get_random_state()
    with core.NamingContext(), build_context.override(builder=None, name_scope=""):
        net = core.Net("checkpoint")
        group = TaskGroup(WorkspaceType.GLOBAL)
        net.add_operator(op_type, inputs, outputs, {})
        Task(net, group=group, node=node, name="checkpoint")
        session.run(group)
    session.workspace.set_random_state(random_state)  # a session consumes a seed for each run on a node
