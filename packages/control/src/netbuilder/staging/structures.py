"""The structure that the values of a slot have in common, so that their numbers and arrays can be merged in blobs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from netbuilder.extend.runtime import is_scalar

from .emitter import is_numeric
from .layouts import Fixed, Leaf, Node, Structure
from .object_model import Holder, Instance, StagedValue, is_structural_tuple
from .session import Session

_MAX_DEPTH = 16


class Mismatch(Exception):
    """The values have no common structure, or not the expected one."""


def _get_entries(session: Session, item: Any) -> tuple[type, dict[Any, Any]] | None:
    heap = session.heap
    if is_structural_tuple(item):
        return type(item), dict(enumerate(map(heap.resolve_item, item)))
    holder = heap.get_holder(item)
    if holder is None or holder.object_type is set:
        return None
    if any(slot.promotions for slot in holder.slots.values()):
        raise Mismatch
    return holder.object_type, {key: heap.load_entry(holder, key) for key in heap.read_keys(holder)}


def _is_same(first: Any, second: Any) -> bool:
    is_atom = is_scalar(first) or type(first) is str
    return first is second or (is_atom and type(first) is type(second) and repr(first) == repr(second))


def infer_structure(session: Session, items: Sequence[Any], previous: Structure | None, depth: int = 0) -> Structure:
    """Return the most specific structure that covers `items` and `previous`, or raise `Mismatch`."""
    first, emitter = items[0], session.emitter
    if all(_is_same(first, item) for item in items) and (previous is None or isinstance(previous, Fixed)):
        if isinstance(first, StagedValue):
            is_fixed = bool(first.holder is not None or first.source or first.shared)
        else:
            holder = session.heap.get_holder(first)
            is_fixed = holder is None or all(region in emitter.regions for region in holder.regions)
        if is_fixed and not isinstance(first, tuple) and not (is_scalar(first) and depth == 0):
            return Fixed((first,) if first is None or type(first) is str else None)
    if all(item is None or is_numeric(item) for item in items) and not isinstance(previous, Node):
        return Leaf()
    entries = [_get_entries(session, item) for item in items]
    shapes = {entry and (entry[0], tuple(entry[1])) for entry in entries}
    if isinstance(previous, Node):
        shapes.add((previous.object_type, previous.keys))
    shape = shapes.pop()
    if shapes or shape is None or isinstance(previous, Leaf) or depth > _MAX_DEPTH:
        raise Mismatch
    object_type, keys = shape
    children = [
        infer_structure(session, [entry[1][key] for entry in entries if entry], child, depth + 1)
        for key, child in zip(
            keys, previous.children if isinstance(previous, Node) else [None] * len(keys), strict=True
        )
    ]
    return Node(object_type, keys, tuple(children))


class Flattened(NamedTuple):
    leaves: list[Any]
    fixed_items: list[Any]
    holders: list[Holder]


def flatten_item(session: Session, structure: Structure, item: Any, result: Flattened | None = None) -> Flattened:
    """Return the parts of `item`, or raise `Mismatch`."""
    result = result or Flattened([], [], [])
    if isinstance(structure, Fixed):
        result.fixed_items.append(item)
    elif isinstance(structure, Leaf):
        if not (item is None or is_numeric(item)):
            raise Mismatch
        result.leaves.append(item)
    else:
        entries = _get_entries(session, item)
        if entries is None or (entries[0], tuple(entries[1])) != (structure.object_type, structure.keys):
            raise Mismatch
        if holder := session.heap.get_holder(item):
            result.holders.append(holder)
        for child, element in zip(structure.children, entries[1].values(), strict=True):
            flatten_item(session, child, element, result)
    return result


def has_same_items(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(map(_is_same, first, second))


def iterate_parts(structure: Structure) -> Iterator[Leaf | Fixed]:
    if isinstance(structure, Node):
        for child in structure.children:
            yield from iterate_parts(child)
    else:
        yield structure


def unflatten_item(
    session: Session, structure: Structure, leaves: Iterator[Any], fixed_items: Iterator[Any], holders: list[Holder]
) -> Any:
    """Return a new object of this structure, and append its containers to `holders`."""
    if not isinstance(structure, Node):
        return next(leaves if isinstance(structure, Leaf) else fixed_items)
    items = [unflatten_item(session, child, leaves, fixed_items, holders) for child in structure.children]
    object_type = structure.object_type
    if issubclass(object_type, tuple):
        return tuple.__new__(object_type, items)
    content = items if object_type is list else dict(zip(structure.keys, items, strict=True))
    holders.append(session.heap.create_holder(object_type, content, object_type.__name__))
    return content if object_type in (list, dict) else Instance(holders[-1])
