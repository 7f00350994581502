"""Reading, assigning and deleting items."""

import operator
from typing import Any

from netbuilder.extend.runtime import is_scalar

from .. import updates
from ..constant_folding import MAX_UNROLLED_ITERATIONS, to_static, unroll_loops_of
from ..containers import StructureChanges
from ..decisions import Representation
from ..emitter import is_numeric, iterate_values
from ..errors import ConcretizationError, Unsupported
from ..heap import is_static_key
from ..host_calls import Access
from ..importing import MAX_STATIC_ITEMS
from ..interface.accessors import MISSING
from ..object_model import Holder, Instance, StagedValue
from ..overloads.numpy import Range
from ..overloads.text import Text
from . import objects
from .frame import Frame

_REASON = "it indexes a Python object with a run-time value"


def find_static_key(frame: Frame, container: Any, key: Any) -> Any:
    """Return `key` as a constant, with loops unrolled if the items of `container` need that; or else MISSING."""
    session = frame.session
    values = list(iterate_values(key))
    items = session.heap.read_items(container) if values and type(container) in (list, tuple) else None
    is_numbers = items is not None and all(map(is_scalar, items))
    if is_numbers and not isinstance(key, slice) and len(set(map(type, items or ()))) == 1:
        return MISSING
    try:
        static_key = to_static(session, key)
    except ConcretizationError:
        is_atoms = items is not None and all(is_scalar(item) or type(item) is str for item in items)
        for value in () if is_atoms or isinstance(container, str) else values:
            unroll_loops_of(session, value, max(MAX_UNROLLED_ITERATIONS, min(len(items or ()), MAX_STATIC_ITEMS)))
        return MISSING
    return static_key if is_static_key(static_key) or not isinstance(container, dict | set) else MISSING


def get_item(frame: Frame, container: Any, key: Any) -> Any:
    session, heap = frame.session, frame.session.heap
    container = heap.unwrap_optional(container)
    if isinstance(container, Instance):
        return objects.call_special_method(frame, container, "__getitem__", [key])
    if isinstance(container, StagedValue):
        is_dynamic_list_access = container.holder and isinstance(key, StagedValue | slice)
        is_negative_index = type(key) is int and key < 0
        if container.replaced and not (is_dynamic_list_access or is_negative_index):
            session.containers.request_static_list(container.replaced)
        return updates.get_item(session, container, key)
    static_key = MISSING if isinstance(container, Range | Text) else find_static_key(frame, container, key)
    if static_key is MISSING:
        return _get_dynamic_item(frame, container, key)
    holder = heap.get_holder(container)
    if holder and isinstance(static_key, slice):
        return heap.add_container(heap.read_items(container)[static_key])
    if holder is None or holder.object_type is set:
        element = container[static_key]
        return heap.resolve_item(element) if isinstance(container, tuple) else heap.adopt_object(element)
    item = heap.load_entry(holder, _normalize_index(frame, holder, static_key))
    if item is MISSING:
        raise KeyError(static_key)
    return item


def _normalize_index(frame: Frame, holder: Holder, key: Any) -> Any:
    return range(frame.session.heap.read_length(holder))[key] if holder.object_type is list else key


def _get_dynamic_item(frame: Frame, container: Any, key: Any) -> Any:
    session = frame.session
    is_sequence = type(container) in (list, tuple) and isinstance(key, StagedValue)
    items = session.heap.read_items(container) if is_sequence else []
    if items and all(map(is_scalar, items)) and (numbers := session.containers.emit_constant_list(items)) is not None:
        try:
            return session.host.emit_with_fallback(
                lambda: session.emitter.emit("PyIndex", [numbers, key], key="_"), operator.getitem, [tuple(items), key]
            )
        except Unsupported:
            pass
    is_builtin = type(container) in (list, tuple, dict, str) or isinstance(container, Range | Text)
    options: dict[str, Any] = {"access": Access.PURE, "is_item_access": True} if is_builtin else {}
    holder = session.heap.get_holder(container)
    if holder and not all(is_numeric(item) or isinstance(item, str) for item in _list_values(frame, container)):
        session.publisher.mark_escaped(holder)  # so that an item keeps its identity
    return session.host.emit_call(operator.getitem, [container, key], title="[]", reason=_REASON, **options)


def _list_values(frame: Frame, container: Any) -> list[Any]:
    items = frame.session.heap.read_items(container)
    return list(items.values() if isinstance(items, dict) else items)


def set_item(frame: Frame, container: Any, key: Any, item: Any) -> None:
    session, heap = frame.session, frame.session.heap
    container = heap.unwrap_optional(container)
    if isinstance(container, Instance):
        objects.call_special_method(frame, container, "__setitem__", [key, item])
        return
    holder = heap.get_holder(container)
    static_key = find_static_key(frame, container, key) if holder else MISSING
    if holder and isinstance(static_key, slice):
        new_items = heap.read_items(item) if type(item) in (list, tuple) else item
        _mutate_or_call_host(frame, holder, operator.setitem, [static_key, new_items])
    elif holder and static_key is not MISSING:
        static_key = _normalize_index(frame, holder, static_key)
        if heap.resolve_item(heap.peek_entry(holder, static_key)) is not heap.resolve_item(item) or not isinstance(
            item, StagedValue
        ):
            heap.store_entry(holder, static_key, item)
    else:
        if holder:
            is_number = is_scalar(item) or (isinstance(item, StagedValue) and session.emitter.is_array(item) is False)
            is_items = is_number and is_numeric(item) and not isinstance(key, slice)
            container = session.containers.convert_container(
                holder, Representation.ITEMS if is_items else Representation.OBJECT
            )
        if not isinstance(container, StagedValue):
            raise TypeError(f"{type(container).__name__!r} object does not support item assignment")
        updates.set_item(session, container, key, item)


def delete_item(frame: Frame, container: Any, key: Any) -> None:
    session, heap = frame.session, frame.session.heap
    container = heap.unwrap_optional(container)
    if isinstance(container, Instance):
        objects.call_special_method(frame, container, "__delitem__", [key])
        return
    holder = heap.get_holder(container)
    static_key = find_static_key(frame, container, key) if holder else MISSING
    if holder and static_key is not MISSING:
        _mutate_or_call_host(frame, holder, operator.delitem, [static_key])
    else:
        session.host.emit_call(
            operator.delitem, [container, key], reason=_REASON, mutated=[container], is_item_access=True
        )


def _mutate_or_call_host(frame: Frame, holder: Holder, function: Any, arguments: list[Any]) -> None:
    session = frame.session
    try:
        session.containers.mutate_container(holder, lambda items: function(items, *arguments))
    except StructureChanges:
        reason = "it changes the structure of a container at run time"
        session.host.emit_call(function, [holder.content, *arguments], reason=reason, mutated=[holder.content])
