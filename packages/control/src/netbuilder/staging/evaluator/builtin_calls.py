"""Overloads of built-in and standard functions. One that returns NotImplemented leaves the call to the other rules."""

import copy
import dataclasses
import functools
import itertools
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from netbuilder.extend.runtime import is_scalar
from netbuilder.primitives import ValueCategory

from ..closures import Closure
from ..constant_folding import get_type_property
from ..emitter import iterate_values
from ..errors import Unsupported
from ..importing import MAX_STATIC_NUMBERS, is_constant
from ..interface.accessors import MISSING
from ..interface.proxy import Value
from ..object_model import Instance, Optional, StagedValue
from ..overloads import numpy, prelude
from ..overloads.dict_views import DictView
from ..overloads.text import Text
from ..syntax import OPERATOR_NAMES
from . import container_methods, functions, iteration, objects, operators, subscripts
from .bound_method import BoundMethod
from .flow import stage_conditional
from .folding import fold_constants
from .frame import Frame
from .generators import DeferredIterator, StagedIterator

_MAX_FOLDED_RANGE_LENGTH = 10**6
_OBJECT_REASON = "its argument is a Python object"


def _is_object(item: Any) -> bool:
    return isinstance(item, StagedValue) and item.may_be_object and item.holder is None


def _stage_print(
    frame: Frame, *items: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False
) -> Any:
    session = frame.session
    is_standard = file is None or (isinstance(file, StagedValue) and file.source and file.source.value is sys.stdout)
    if not is_standard or not all(text is None or type(text) is str for text in (sep, end)) or type(flush) is not bool:
        raise Unsupported("it prints to a file other than sys.stdout, or with a run-time sep, end or flush")
    text = Text.join_items(session, items, " " if sep is None else sep) + ("\n" if end is None else end)
    emit = functools.partial(
        session.emitter.emit_effect, "PyPrint", text.values, template=text.template, flush=flush or None
    )
    session.host.emit_with_fallback(emit, print, [text], {"end": "", "flush": flush})
    return None


def _stage_format(conversion: str, frame: Frame, item: Any, specification: Any = "", /) -> Any:
    if is_constant(item) or (conversion and specification):
        return NotImplemented
    return Text.from_item(frame.session, item, conversion, specification).fold_if_static()


def _get_length(frame: Frame, item: Any, /) -> Any:
    heap = frame.session.heap
    item = heap.unwrap_optional(item)
    if isinstance(item, Instance):
        return objects.call_special_method(frame, item, "__len__", [])
    if isinstance(item, DictView):
        item = item.owner
    if holder := heap.get_holder(item):
        return len(item) if holder.object_type is set else heap.read_length(holder)
    if isinstance(item, numpy.Range):
        return frame.session.emitter.emit("PyRangeLength", [item.start, item.stop, item.step])
    return len(item) if isinstance(item, tuple) else NotImplemented


def _call_special_method(name: str, frame: Frame, item: Any, /) -> Any:
    method = objects.find_special_method(frame, item, name) if isinstance(item, Instance) else None
    return NotImplemented if method is None else frame.stage_call(method, [], {})


def _to_bool(frame: Frame, item: Any, /) -> Any:
    return operators.to_truth(frame, item)


# Iterables


def _defer_iterator(function: Any, frame: Frame, *arguments: Any, **keywords: Any) -> Any:
    if function is iter and len(arguments) == 1:
        items = iteration.resolve_iterable(frame, arguments[0])
        if isinstance(items, StagedIterator) or (isinstance(arguments[0], Instance) and _is_object(items)):
            return items
        arguments = (items,)
    iterator = DeferredIterator(
        frame.session, function, [frame.session.heap.unwrap_optional(x) for x in arguments], keywords
    )
    is_single = function in prelude.ITERATORS and function is not iter and len(iterator.get_parts()) == 1
    if (function is iter and len(arguments) != 1) or (any(map(_is_object, iterator.get_parts())) and not is_single):
        for part in filter(_is_object, iterator.get_parts()):
            frame.session.containers.request_static_list(part.replaced)
        raise Unsupported(_OBJECT_REASON)
    return iterator


def _stage_next(frame: Frame, iterator: Any, default: Any = MISSING, /) -> Any:
    if isinstance(iterator, Instance) and default is MISSING:
        return objects.call_special_method(frame, iterator, "__next__", [])
    if not isinstance(iterator, StagedIterator):
        raise Unsupported("the argument of next() is a Python iterator")
    item = next(iteration.iterate_items(frame, iterator), default)
    if item is MISSING:
        iterator.fall_back_to_python("the iterator is exhausted")
    return item


def _collect_list(frame: Frame, items: Any = (), /) -> Any:
    items = frame.session.heap.unwrap_optional(items)
    if isinstance(items, StagedValue):
        frame.session.containers.request_static_list(items.replaced)
    if _is_object(items) or (isinstance(items, range | str) and len(items) > MAX_STATIC_NUMBERS):
        return NotImplemented
    if type(items) in (list, tuple):
        return frame.session.heap.add_container(frame.session.heap.read_items(items))
    return functions.call_prelude(frame, prelude.collect_list, [items], {})


def _collect_tuple(frame: Frame, items: Any = (), /) -> Any:
    if _is_object(items) or isinstance(items, range | str):
        return NotImplemented
    if isinstance(items, StagedIterator | Instance):
        items = _collect_list(frame, items)
        if isinstance(items, StagedValue):
            frame.session.containers.request_static_list(items.replaced)
            return frame.session.host.emit_call(
                tuple, [items], reason="the length of the argument of tuple() is known only at run time"
            )
    return tuple(iteration.iterate_items(frame, items))


def _collect_dict(frame: Frame, *arguments: Any, **keywords: Any) -> Any:
    return frame.session.heap.add_container(container_methods.read_entries(frame, arguments, keywords))


def _collect_first_argument(function: Any, frame: Frame, items: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call `function`, which consumes its first argument, with a list instead of an iterator."""
    if not isinstance(items, StagedIterator | DictView):
        return NotImplemented
    return frame.stage_call(function, [_collect_list(frame, items), *arguments], keywords)


def _stage_sorted(frame: Frame, items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    session = frame.session
    if isinstance(items, StagedIterator | DictView | Instance) or type(items) is dict:
        return frame.stage_call(sorted, [_collect_list(frame, items)], {"key": key, "reverse": reverse})
    if type(items) not in (list, tuple):
        return NotImplemented
    elements = session.heap.read_items(items)
    sort_keys = elements if key is None else [frame.stage_call(key, [element], {}) for element in elements]
    if key is None and all(type(sort_key) is tuple and sort_key and type(sort_key[0]) is str for sort_key in sort_keys):
        sort_keys = (
            [sort_key[0] for sort_key in sort_keys]
            if len({sort_key[0] for sort_key in sort_keys}) == len(sort_keys)
            else sort_keys
        )
    try:
        order = fold_constants(frame, _find_order, [tuple(sort_keys), reverse], {})
    except Unsupported:
        reason = "it sorts by run-time values"
        return session.host.emit_call(
            _sort_by_keys,
            [tuple(elements), tuple(sort_keys), reverse],
            title="sorted",
            reason=reason,
            result_type=list,
        )
    return session.heap.add_container([elements[index] for index in order])


def _find_order(sort_keys: tuple[Any, ...], reverse: bool) -> tuple[int, ...]:
    return tuple(sorted(range(len(sort_keys)), key=sort_keys.__getitem__, reverse=reverse))


def _sort_by_keys(items: tuple[Any, ...], sort_keys: tuple[Any, ...], reverse: bool) -> list[Any]:
    return [items[index] for index in _find_order(sort_keys, reverse)]


def _is_array(item: Any) -> bool:
    return isinstance(item, StagedValue) and item.holder is None


def _is_static_data(frame: Frame, items: Any) -> bool:
    is_container = type(items) in (list, tuple, set) and all(map(is_constant, frame.session.heap.read_items(items)))
    return (
        is_container
        or isinstance(items, str | frozenset)
        or (isinstance(items, range) and len(items) < _MAX_FOLDED_RANGE_LENGTH)
    )


def _stage_sum(frame: Frame, items: Any, /, start: Any = 0) -> Any:
    if _is_array(items) or (_is_static_data(frame, items) and is_constant(start)):
        return NotImplemented
    return functions.call_prelude(frame, prelude.compute_sum, [items, start], {})


def _stage_product(frame: Frame, items: Any, /, *, start: Any = 1) -> Any:
    if _is_object(items):
        return NotImplemented
    return functions.call_prelude(frame, prelude.compute_product, [items, start], {})


def _find_extremum(is_maximum: bool, frame: Frame, *items: Any, **options: Any) -> Any:
    candidates = items if len(items) != 1 else items[0]
    if not items or _is_object(candidates) or (_is_static_data(frame, candidates) and "key" not in options):
        return NotImplemented
    if _is_array(candidates) and not options:
        return NotImplemented
    if len(items) == 1 or options:
        return functions.call_prelude(frame, prelude.find_extremum, [candidates, is_maximum], options)

    def select_extremum(best: Any, other: Any) -> Any:
        is_new_extremum = operators.to_truth(
            frame, operators.apply_operator(frame, "gt" if is_maximum else "lt", other, best)
        )
        return stage_conditional(frame, is_new_extremum, lambda: other, lambda: _split_tie(frame, best, other))

    return functools.reduce(select_extremum, items)


def _split_tie(frame: Frame, chosen: Any, other: Any) -> Any:
    """Return `chosen`, in a form that shares its gradient with an equal `other`, if the program takes gradients."""
    session = frame.session
    values = [item for item in (chosen, other) if not is_scalar(item)]
    if not values or not all(isinstance(x, StagedValue) and session.emitter.is_array(x) is False for x in values):
        return chosen
    session.has_scalar_extremum = True
    return session.emitter.emit("PySplitTie", [chosen, other]) if session.decisions.splits_ties else chosen


def _stage_any_or_all(function: Callable[..., bool], frame: Frame, items: Any, /) -> Any:
    session = frame.session
    if _is_object(items) or _is_static_data(frame, items):
        return NotImplemented
    if _is_array(items):
        if numpy.get_attribute(session, items, "ndim") != 1:
            raise Unsupported(f"the argument of {function.__name__}() does not have rank 1")
        return operators.to_truth(frame, numpy.METHOD_RULES[function.__name__](session, items))
    return functions.call_prelude(frame, prelude.test_any if function is any else prelude.test_all, [items], {})


def _stage_reduce(frame: Frame, function: Any, items: Any, initial: Any = MISSING, /) -> Any:
    if _is_object(items) or (initial is MISSING and type(items) not in (list, tuple)):
        return NotImplemented
    if initial is MISSING:
        initial, *rest = frame.session.heap.read_items(items)
        items = tuple(rest)
    return functions.call_prelude(frame, prelude.reduce_items, [function, items, initial], {})


def _stage_chain(frame: Frame, *iterables: Any) -> Any:
    return functions.call_prelude(frame, prelude.chain_items, iterables, {})


def _show_progress(bar_type: Any, frame: Frame, iterable: Any = None, *arguments: Any, **keywords: Any) -> Any:
    if not (isinstance(iterable, range | numpy.Range) or (_is_array(iterable) and not _is_object(iterable))):
        return NotImplemented
    keywords.setdefault("total", frame.stage_call(len, [iterable], {}))
    bar = frame.session.host.emit_call(
        bar_type, [None, *arguments], keywords, reason="it shows progress", result_type=object
    )
    return functions.call_prelude(frame, prelude.iterate_with_progress, [bar, iterable], {})


def _show_range_progress(function: Any, frame: Frame, *bounds: Any, **keywords: Any) -> Any:
    return _show_progress(sys.modules[function.__module__].tqdm, frame, frame.stage_call(range, bounds, {}), **keywords)


# Types and attributes


def _find_type(frame: Frame, item: Any) -> type:
    """Return the type that `item` has at run time, or raise `Unsupported`."""
    if isinstance(item, Instance):
        return item.holder.object_type
    if isinstance(item, Closure) and not item.is_staged:
        return types.FunctionType
    if isinstance(item, StagedIterator | Optional | BoundMethod | DictView | Closure):
        raise Unsupported(_OBJECT_REASON)
    if not isinstance(item, StagedValue):
        return getattr(type(item), "python_type", type(item))
    emitter = frame.session.emitter
    if item.holder or (item.object_type and item.object_type is not object):
        return item.object_type or list
    if item.source and (item.shared or not item.is_written):
        return np.ndarray if isinstance(item.source.value, Value) else type(item.source.value)
    if item.may_be_object or not (emitter.is_array(item) or emitter.peek_version(item).is_exact):
        raise Unsupported(f"the type of {item.label!r} is known only at run time")
    # The low byte of the query's result is the character code of the dtype, and the rest is the category.
    encoded_type = get_type_property(frame.session, numpy.emit_shape_query(frame.session, item, "type"))
    category_index, dtype_code = divmod(encoded_type, 256)
    category = list(ValueCategory)[category_index]
    if category is ValueCategory.ARRAY:
        return np.ndarray
    scalar_type = np.dtype(chr(dtype_code)).type
    return scalar_type if category is ValueCategory.SCALAR else type(scalar_type().item())


def _get_type(frame: Frame, item: Any, /) -> Any:
    return _find_type(frame, item)


def _test_instance(frame: Frame, item: Any, classes: Any, /) -> Any:
    if isinstance(classes, StagedValue):
        raise Unsupported(_OBJECT_REASON)
    return isinstance(item, classes) if is_constant(item) else issubclass(_find_type(frame, item), classes)


def _test_callable(frame: Frame, item: Any, /) -> Any:
    is_function = isinstance(item, Closure | BoundMethod)
    return is_function or any("__call__" in vars(base) for base in _find_type(frame, item).__mro__)


def _has_attribute(frame: Frame, owner: Any, name: Any, /) -> Any:
    name = subscripts.find_static_key(frame, {}, name)
    result = MISSING if name is MISSING else objects.has_attribute(frame, owner, name)
    if result is not MISSING:
        return result
    if type(name) is not str or isinstance(owner, Instance | type | types.ModuleType) or _is_object(owner):
        raise Unsupported(_OBJECT_REASON)
    return hasattr(_find_type(frame, owner), name)


def _get_attribute(frame: Frame, owner: Any, name: Any, default: Any = MISSING, /) -> Any:
    if (static_name := subscripts.find_static_key(frame, {}, name)) is MISSING:
        raise Unsupported("the attribute name is not a build-time constant")
    is_present = default is MISSING or _has_attribute(frame, owner, static_name)
    return stage_conditional(
        frame, is_present, lambda: objects.get_attribute(frame, owner, static_name), lambda: default
    )


def _set_attribute(frame: Frame, owner: Any, name: Any, item: Any, /) -> Any:
    if (static_name := subscripts.find_static_key(frame, {}, name)) is MISSING:
        raise Unsupported("the attribute name is not a build-time constant")
    objects.set_attribute(frame, owner, static_name, item)


def _get_variables(frame: Frame, owner: Any, /) -> Any:
    return objects.get_attribute_dict(frame, owner) if isinstance(owner, Instance) else NotImplemented


def _create_super(frame: Frame, start_after: Any, instance: Any, /) -> Any:
    return objects.Super(start_after, instance) if isinstance(instance, Instance | type) else NotImplemented


def _create_partial(frame: Frame, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return NotImplemented if isinstance(function, StagedValue) else functools.partial(function, *arguments, **keywords)


def _create_slice(frame: Frame, *bounds: Any) -> Any:
    return slice(*bounds)


def _replace_fields(frame: Frame, instance: Any, /, **changes: Any) -> Any:
    if not isinstance(instance, Instance):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(instance.holder.object_type) if field.init]
    fields = {name: objects.get_attribute(frame, instance, name) for name in names if name not in changes}
    return frame.stage_call(instance.holder.object_type, [], fields | changes)


def _stage_copy(is_deep: bool, frame: Frame, item: Any, /) -> Any:
    """Copy arrays and built-in containers. A deep copy in which one object occurs twice is left to Python."""
    session, heap = frame.session, frame.session.heap
    nested = heap.read_nested(item) if is_deep else item
    values = list(iterate_values(nested)) if is_deep else [item] if isinstance(item, StagedValue) else []
    if len(set(values)) < len(values) or any(value.may_be_object or value.holder for value in values):
        raise Unsupported(_OBJECT_REASON)

    def copy_item(part: Any) -> Any:
        if isinstance(part, StagedValue):
            return session.emitter.emit("PyCopy", [part]) if session.emitter.is_array(part) else part
        if type(part) is dict:
            return heap.add_container({key: copy_item(x) if is_deep else x for key, x in heap.read_items(part).items()})
        if type(part) in (list, tuple):
            elements = [copy_item(x) if is_deep else x for x in heap.read_items(part)]
            return tuple(elements) if type(part) is tuple else heap.add_container(elements)
        if not is_constant(part):
            raise Unsupported(_OBJECT_REASON)
        return part

    return copy_item(nested)


def _apply_operator(op: str, frame: Frame, *operands: Any) -> Any:
    return operators.apply_operator(frame, op, *operands)


def _divide_with_remainder(frame: Frame, a: Any, b: Any, /) -> Any:
    if not all(is_scalar(x) or (isinstance(x, StagedValue) and not x.may_be_object) for x in (a, b)):
        return NotImplemented
    return operators.apply_operator(frame, "floordiv", a, b), operators.apply_operator(frame, "mod", a, b)


OVERLOADS: dict[Any, Callable[..., Any]] = {
    print: _stage_print,
    str: functools.partial(_stage_format, "s"),
    repr: functools.partial(_stage_format, "r"),
    format: functools.partial(_stage_format, ""),
    len: _get_length,
    bool: _to_bool,
    **{x: functools.partial(_call_special_method, f"__{x.__name__}__") for x in (abs, int, float)},
    **{
        x: functools.partial(_defer_iterator, x)
        for x in (iter, enumerate, zip, reversed, map, filter, itertools.product)
    },
    next: _stage_next,
    list: _collect_list,
    tuple: _collect_tuple,
    dict: _collect_dict,
    **{x: functools.partial(_collect_first_argument, x) for x in (set, frozenset, np.array)},
    sorted: _stage_sorted,
    sum: _stage_sum,
    math.prod: _stage_product,
    min: functools.partial(_find_extremum, False),
    max: functools.partial(_find_extremum, True),
    any: functools.partial(_stage_any_or_all, any),
    all: functools.partial(_stage_any_or_all, all),
    functools.reduce: _stage_reduce,
    itertools.chain: _stage_chain,
    type: _get_type,
    isinstance: _test_instance,
    callable: _test_callable,
    hasattr: _has_attribute,
    getattr: _get_attribute,
    setattr: _set_attribute,
    vars: _get_variables,
    super: _create_super,
    slice: _create_slice,
    functools.partial: _create_partial,
    dataclasses.replace: _replace_fields,
    copy.copy: functools.partial(_stage_copy, False),
    copy.deepcopy: functools.partial(_stage_copy, True),
    divmod: _divide_with_remainder,
    **{getattr(operator, op): functools.partial(_apply_operator, op) for op in OPERATOR_NAMES.values()},
}


def find_overload(function: Any) -> Callable[..., Any] | None:
    if str(getattr(function, "__module__", "")).startswith("tqdm"):
        if isinstance(function, type):
            return functools.partial(_show_progress, function)
        if function.__name__ == "trange":
            return functools.partial(_show_range_progress, function)
    if isinstance(getattr(function, "__self__", None), str) and function.__name__ == "join":
        return functools.partial(_collect_first_argument, function)
    return OVERLOADS.get(function)
