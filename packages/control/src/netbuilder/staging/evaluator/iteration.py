"""Iterating at build time, and preparing an iterable for a loop."""

import itertools
from collections.abc import Iterator
from typing import Any

from netbuilder.extend.runtime import is_scalar

from .. import updates
from ..constant_folding import MAX_UNROLLED_ITERATIONS, to_static
from ..errors import Unstageable, Unsupported
from ..host_calls import Access
from ..importing import MAX_FOLDED_ITEMS, MAX_STATIC_ITEMS, MAX_STATIC_NUMBERS
from ..object_model import Holder, Instance, StagedValue
from ..overloads import prelude
from ..overloads.dict_views import DictView
from ..overloads.numpy import Range, emit_shape_query
from ..overloads.text import Text
from . import functions, objects, operators
from .counted_iterables import is_countable
from .frame import Frame
from .generators import DeferredIterator, GeneratorObject, StagedIterator


def resolve_iterable(frame: Frame, items: Any) -> Any:
    """Return `items`, or the result of its `__iter__` if it is an instance of a user-defined class."""
    items = frame.session.heap.unwrap_optional(items)
    if not isinstance(items, Instance):
        return items
    get_iterator: Any = iter
    if (method := objects.find_special_method(frame, items, "__iter__")) is not None:
        items = frame.stage_call(method, [], {})
        if not isinstance(items, Instance):
            return items
        get_iterator = _return_iterator
    reason = f"it iterates over an instance of {items.holder.object_type.__name__}"
    iterator = frame.session.host.emit_call(get_iterator, [items], reason=reason, title="iter")
    iterator.origin_items = [items]
    return iterator


def _return_iterator(iterator: Any) -> Any:
    return iter(iterator.__next__, object())


def prepare_for_loop(frame: Frame, items: Any) -> Any:
    """Return what a `for` iterates over: something countable, a generator, a Python object, or static items."""
    session = frame.session
    items = resolve_iterable(frame, items)
    if isinstance(items, StagedValue):
        session.containers.request_static_list(items.replaced)
    elif isinstance(items, DeferredIterator) and items.static_items is None:
        return _prepare_deferred(frame, items)
    elif isinstance(items, GeneratorObject) and items.static_items is not None:
        return DeferredIterator(session, iter, [items], {})
    elif type(items) in (list, tuple) and _is_long_number_list(frame, items):
        numbers = session.containers.emit_constant_list(session.heap.read_items(items))
        return items if numbers is None else session.containers.adopt_list(numbers)
    return items


def _is_long_number_list(frame: Frame, items: Any) -> bool:
    elements = frame.session.heap.read_items(items) if len(items) > MAX_STATIC_NUMBERS else []
    return bool(elements) and all(map(is_scalar, elements))


def _prepare_deferred(frame: Frame, items: DeferredIterator) -> Any:
    for part in items.get_parts():
        if isinstance(part, StagedValue):
            frame.session.containers.request_static_list(part.replaced)
    parts = items.get_parts()
    if is_countable(frame, items) or not any(_needs_run_time(part) for part in parts):
        return items
    if items.function in prelude.ITERATORS and len(parts) == 1:
        items.reserve_for_loop()
        return functions.call_prelude(frame, prelude.ITERATORS[items.function], items.arguments, items.keywords)
    return items


def _needs_run_time(items: Any) -> bool:
    if isinstance(items, DeferredIterator):
        return any(map(_needs_run_time, items.get_parts()))
    is_long_range = isinstance(items, range) and len(items) > MAX_UNROLLED_ITERATIONS
    return is_long_range or isinstance(items, StagedValue | Range | GeneratorObject | Instance)


def iterate_items(frame: Frame, items: Any) -> Iterator[Any]:
    """Yield the items of `items` at build time. Raise `Unstageable` if their number is known only at run time."""
    session, heap = frame.session, frame.session.heap
    items = resolve_iterable(frame, items)
    if isinstance(items, StagedIterator):
        items.check_position()
        if items.static_items is None:
            items.static_items = _start_iterator(frame, items)
        return items.static_items
    if isinstance(items, StagedValue):
        return _iterate_value(frame, items)
    if isinstance(items, DictView):
        return iter(items.read_items(session))
    if (holder := heap.get_holder(items)) and holder.object_type is list:
        return _iterate_list(frame, holder)
    if holder:
        return iter(heap.read_keys(holder) if holder.object_type is dict else list(items))
    items = to_static(session, items) if isinstance(items, Range | Text) else items
    if len(elements := list(itertools.islice(items, MAX_STATIC_ITEMS + 1))) > MAX_STATIC_ITEMS:
        raise Unstageable(f"it iterates over more than {MAX_STATIC_ITEMS} items that are not numbers")
    return map(heap.adopt_object, elements)


def _iterate_list(frame: Frame, holder: Holder) -> Iterator[Any]:
    heap = frame.session.heap
    for index in range(MAX_FOLDED_ITEMS):
        if holder.replacement is not None:
            break
        if index >= heap.read_length(holder):
            return
        yield heap.load_entry(holder, index)
    raise Unstageable(f"the list {holder.label!r} changes during iteration")


def _iterate_value(frame: Frame, items: StagedValue) -> Iterator[Any]:
    session = frame.session
    session.containers.request_static_list(items.replaced)
    if items.may_be_object or items.holder:
        raise Unsupported(f"the length of {items.label!r} is known only at run time")
    length = to_static(session, emit_shape_query(session, items, "length"))
    if length > MAX_STATIC_ITEMS:
        raise Unsupported(f"it iterates over the {length} items of an array")
    return (updates.get_item(session, items, index) for index in range(length))


def _start_iterator(frame: Frame, iterator: StagedIterator) -> Iterator[Any]:
    if isinstance(iterator, GeneratorObject):
        return iterator.iterate_static_items()
    assert isinstance(iterator, DeferredIterator)
    function, arguments = iterator.function, iterator.arguments
    if function is reversed:
        return _iterate_backward(frame, arguments[0])
    parts = [iterate_items(frame, part) for part in iterator.get_parts()]
    keywords = to_static(frame.session, iterator.keywords)
    if function is map:
        return (frame.stage_call(arguments[0], items, {}) for items in zip(*parts))  # noqa: B905
    if function is filter:
        return (item for item in parts[0] if _passes_filter(frame, arguments[0], item))
    if function is enumerate:
        return enumerate(parts[0], *to_static(frame.session, arguments[1:]), **keywords)
    if function is itertools.product:
        return itertools.product(*parts)
    zipped: Iterator[Any] = zip(*parts, **keywords) if function is zip else parts[0]  # noqa: B905
    return zipped


def _iterate_backward(frame: Frame, items: Any) -> Iterator[Any]:
    if isinstance(items, StagedValue) and not (items.may_be_object or items.holder):
        length = to_static(frame.session, emit_shape_query(frame.session, items, "length"))
        return (updates.get_item(frame.session, items, index) for index in reversed(range(length)))
    if isinstance(items, StagedIterator | Instance | set):
        raise Unstageable("the argument of reversed() is not a sequence")
    return iter(list(iterate_items(frame, items))[::-1])


def _passes_filter(frame: Frame, predicate: Any, item: Any) -> Any:
    result = item if predicate is None else frame.stage_call(predicate, [item], {})
    return to_static(frame.session, operators.to_truth(frame, result))


def unpack_items(frame: Frame, items: Any, count: int) -> list[Any]:
    """Return the items of `items` for an assignment to `count` targets."""
    session = frame.session
    items = resolve_iterable(frame, items)
    if not isinstance(items, StagedValue):
        return list(itertools.islice(iterate_items(frame, items), count + 1))
    session.containers.request_static_list(items.replaced)
    if items.may_be_object or items.holder:
        options: dict[str, Any] = {"title": "unpacking", "reason": "it unpacks a Python object", "result_count": count}
        return list(
            session.host.emit_call(_unpack_object, [items, count], access=Access.PURE, is_item_access=True, **options)
        )
    session.emitter.emit_effect("PyRequireLength", [emit_shape_query(session, items, "length")], count=count)
    return [updates.get_item(session, items, index) for index in range(count)]


def _unpack_object(items: Any, count: int) -> list[Any]:
    elements = list(itertools.islice(items, count + 1))
    check_length(len(elements), count)
    return elements


def check_length(length: int, count: int) -> None:
    if length < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {length})")
    if length > count:
        raise ValueError(f"too many values to unpack (expected {count})")
