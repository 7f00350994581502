"""The methods of lists, dicts, sets and tuples."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ..constant_folding import to_static
from ..containers import StructureChanges
from ..errors import Unsupported
from ..interface.accessors import MISSING
from ..object_model import Holder, StagedValue
from ..overloads.dict_views import DictView
from . import iteration, subscripts
from .flow import stage_conditional
from .folding import fold_constants
from .frame import Frame

_REASON = "it changes the structure of a container at run time"
_LIST_CHANGES = frozenset(["pop", "insert", "clear", "reverse"])


def call_method(frame: Frame, owner: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Return the result of a method of a built-in container, or raise `Unsupported`."""
    session = frame.session
    holder = owner.replaced if isinstance(owner, StagedValue) else session.heap.get_holder(owner)
    if holder and holder.object_type is list and name in ("append", "extend") and len(arguments) == 1:
        is_iterable = name == "append" or not isinstance(arguments[0], StagedValue)
        if is_iterable and (name == "append" or type(arguments[0]) in (list, tuple) or holder.replacement is None):
            _append_items(
                frame, holder, arguments if name == "append" else list(iteration.iterate_items(frame, arguments[0]))
            )
            return None
    if isinstance(owner, StagedValue):
        raise Unsupported(f"it calls the method {name!r} of a container that is built at run time")
    try:
        if holder and holder.object_type is dict:
            return _call_dict_method(frame, holder, name, arguments, keywords)
        if holder and name == "copy":
            return session.heap.add_container(session.heap.read_items(owner).copy())
        if holder and holder.object_type is list and name in _LIST_CHANGES:
            positions = [*to_static(session, tuple(arguments[:1])), *arguments[1:]]
            return session.containers.mutate_container(holder, operator.methodcaller(name, *positions))
    except StructureChanges:
        raise Unsupported(_REASON) from None
    if name in ("index", "count", "union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"):
        return fold_constants(frame, getattr(type(owner), name), [owner, *arguments], keywords)
    raise Unsupported(f"the method {name!r} has no operator")


def _append_items(frame: Frame, holder: Holder, items: Sequence[Any]) -> None:
    for item in items:
        frame.session.containers.append_item(holder, frame.session.heap.resolve_item(item))


def _call_dict_method(
    frame: Frame, holder: Holder, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    session, heap, owner = frame.session, frame.session.heap, holder.content
    if name in ("keys", "values", "items") and not arguments:
        return DictView(owner, name)
    if name == "copy":
        return heap.add_container(heap.read_items(owner))
    if name == "update":
        for key, item in read_entries(frame, arguments, keywords).items():
            heap.store_entry(holder, key, item)
        return None
    if name == "clear":
        return session.containers.mutate_container(holder, dict.clear)
    key = subscripts.find_static_key(frame, owner, arguments[0]) if arguments else MISSING
    if key is MISSING or keywords or name not in ("get", "setdefault", "pop") or len(arguments) > 2:
        raise Unsupported(f"it calls dict.{name} with a run-time key or with unsupported arguments")
    if name == "pop":
        return session.containers.mutate_container(holder, operator.methodcaller("pop", key, *arguments[1:]))
    default = arguments[1] if len(arguments) > 1 else None
    is_present = heap.test_presence(holder, key)
    if name == "get":
        return stage_conditional(frame, is_present, lambda: heap.load_entry(holder, key), lambda: default)
    stage_conditional(frame, is_present, lambda: None, lambda: heap.store_entry(holder, key, default))
    return heap.load_entry(holder, key)


def read_entries(frame: Frame, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[Any, Any]:
    """Return the entries of `dict(*arguments, **keywords)`."""
    entries = {}
    for argument in map(frame.session.heap.unwrap_optional, arguments):
        if isinstance(argument, StagedValue):
            raise Unsupported("the keys of the dict are known only at run time")
        if type(argument) is dict:
            entries.update(frame.session.heap.read_items(argument))
            continue
        for key, item in (
            iteration.unpack_items(frame, entry, 2) for entry in iteration.iterate_items(frame, argument)
        ):
            if (key := subscripts.find_static_key(frame, {}, key)) is MISSING:
                raise Unsupported("the keys of the dict are known only at run time").make_final()
            entries[key] = item
    return entries | dict(keywords)


def update_in_place(frame: Frame, container: Any, method_name: str, other: Any) -> None:
    """Stage `container += other`, or another augmented assignment."""
    session = frame.session
    is_list = type(container) is list or isinstance(container, StagedValue)
    if is_list and method_name == "iadd" and type(other) in (list, tuple):
        call_method(frame, container, "extend", [other], {})
    elif type(container) is dict and method_name == "ior" and type(other) is dict:
        call_method(frame, container, "update", [other], {})
    else:
        session.host.emit_call(getattr(operator, method_name), [container, other], reason=_REASON, mutated=[container])
