"""Evaluating calls: inlined, by an overload, folded, or as host calls."""

import ast
import functools
import inspect
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..closures import Closure
from ..emitter import iterate_values
from ..errors import Unstageable, Unsupported
from ..host_calls import get_title
from ..importing import is_constant
from ..interface.accessors import MISSING
from ..interface.call_sites import call_method
from ..markers import CallKind, get_call_kind
from ..object_model import Instance, StagedValue
from ..overloads import interpreted, library, numpy
from ..overloads.draws import get_random_streams
from ..overloads.text import Text
from . import builder_calls, builtin_calls, container_methods, functions, objects
from .bound_method import BoundMethod
from .folding import fold_constants
from .frame import Frame

Arguments = Sequence[Any]
Keywords = Mapping[str, Any]


def stage_call(frame: Frame, function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    session, heap = frame.session, frame.session.heap
    function, arguments = heap.unwrap_optional(function), [heap.resolve_item(argument) for argument in arguments]
    keywords = {name: heap.resolve_item(argument) for name, argument in keywords.items()}
    if type(function) is functools.partial:
        return stage_call(frame, function.func, [*function.args, *arguments], {**function.keywords, **keywords})
    if isinstance(function, types.MethodType) and isinstance(function.__func__, Closure):
        return stage_call(frame, function.__func__, [function.__self__, *arguments], keywords)
    if getattr(type(function), "is_staged_function", False):
        function = session.importer.import_object(function, function.__name__)
    host_nodes = session.decisions.host_nodes
    reason = host_nodes.get(session.node) if isinstance(session.node, ast.Call) else None
    if isinstance(function, Closure):
        reason = reason or host_nodes.get(function.definition.node)
    try:
        if reason:
            raise Unsupported(reason)
        if isinstance(function, Closure):
            return functions.call_closure(frame, function, arguments, keywords)
        return _call_non_closure(frame, function, arguments, keywords)
    except Unsupported as error:
        if error.is_final:
            raise
        return _call_host(frame, function, arguments, keywords, str(error))


def _call_non_closure(frame: Frame, function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    """Return the result of a call of anything but a user-defined function, or raise `Unsupported`."""
    session = frame.session
    if isinstance(function, Instance):
        method = objects.find_special_method(frame, function, "__call__")
        if isinstance(method, types.MethodType):
            return stage_call(frame, method, arguments, keywords)
    if isinstance(function, StagedValue | Instance):
        raise Unsupported(f"the callee {get_title(function)} is a Python object")
    if isinstance(function, BoundMethod):
        return _call_method(frame, function, arguments, keywords)
    is_hashable = isinstance(function, Hashable)
    if is_hashable and (overload := builtin_calls.find_overload(function)):
        result = _call_overload(overload, frame, arguments, keywords)
        if result is not NotImplemented:
            return result
    if isinstance(function, type):
        instance = objects.construct_instance(frame, function, arguments, keywords)
        if instance is not MISSING:
            return instance
    if get_call_kind(function) is CallKind.INLINED:
        return functions.call_prelude(frame, function, arguments, keywords)
    if builder_calls.is_builder_function(function):
        return builder_calls.call_builder_function(frame, function, arguments, keywords)
    if (result := get_random_streams(session).call_function(function, arguments, keywords)) is not MISSING:
        return result
    rule = numpy.FUNCTION_RULES.get(function) if is_hashable else None
    return _call_library(frame, function, rule, arguments, keywords)


def _call_overload(overload: Callable[..., Any], frame: Frame, arguments: Arguments, keywords: Keywords) -> Any:
    try:
        inspect.signature(overload).bind(frame, *arguments, **keywords)
    except TypeError:
        return NotImplemented
    return overload(frame, *arguments, **keywords)


def _call_method(frame: Frame, method: BoundMethod, arguments: Arguments, keywords: Keywords) -> Any:
    session, owner, name = frame.session, frame.session.heap.resolve_item(method.owner), method.name
    if isinstance(owner, Text):
        raise Unsupported(f"it calls the method {name!r} of a string that contains run-time values")
    if not isinstance(owner, StagedValue) or owner.replaced:
        return container_methods.call_method(frame, owner, name, arguments, keywords)
    if owner.object_type:
        return get_random_streams(session).call_method(owner, name, arguments, keywords)
    if name in numpy.UPDATING_METHODS and not owner.may_be_object:
        return numpy.call_rule(session, numpy.UPDATING_METHODS[name], [owner, *arguments], keywords)
    if name not in numpy.METHOD_RULES or any(isinstance(item, Instance) for item in [*arguments, *keywords.values()]):
        raise Unsupported(f"the method {name!r} has no operator")
    arguments, keywords = session.heap.read_nested((tuple(arguments), dict(keywords)))
    emit = functools.partial(numpy.call_rule, session, numpy.METHOD_RULES[name], [owner, *arguments], keywords)
    return session.host.emit_with_fallback(emit, call_method, [owner, name, *arguments], keywords)


def _call_library(frame: Frame, function: Any, rule: Any, arguments: Arguments, keywords: Keywords) -> Any:
    session = frame.session
    if not (rule or library.is_pure(function)):
        raise Unsupported(f"{get_title(function)} is Python code that has no operator")
    arguments, keywords = session.heap.read_nested((tuple(arguments), dict(keywords)))
    owner = getattr(function, "__self__", None)
    is_static = is_constant(owner) and not any(True for _ in iterate_values((arguments, keywords)))
    if is_static and not numpy.is_large_fill(function, arguments, keywords):
        return fold_constants(frame, function, arguments, keywords)
    if isinstance(owner, str) and function.__name__ == "format":
        return Text.from_format(session, owner, arguments, keywords).fold_if_static()
    if function in numpy.SELF_GUARDING_FUNCTIONS:
        return numpy.call_rule(session, rule, arguments, keywords)
    if "out" in keywords and rule:
        return numpy.call_with_output(session, function, rule, arguments, keywords)
    if rule is None:
        return interpreted.call_function(session, function, arguments, keywords)
    emit = functools.partial(numpy.call_rule, session, rule, arguments, keywords)
    return session.host.emit_with_fallback(
        emit, function, arguments, keywords, may_return_object=function not in numpy.TYPED_FUNCTIONS
    )


def _call_host(frame: Frame, function: Any, arguments: Arguments, keywords: Keywords, reason: str) -> Any:
    session = frame.session
    if any(function is x for x in library.FRAME_FUNCTIONS) and (not arguments or function in (eval, exec)):
        raise Unstageable(f"{function.__name__}() inspects the frame of its caller", needs_whole_function=True)
    if function is np.seterr:
        raise Unstageable("np.seterr() changes how NumPy reports floating-point errors", needs_whole_function=True)
    if isinstance(function, BoundMethod) and function.name in ("setflags", "resize"):
        raise Unstageable(f"{function.name}() changes the flags or the shape of an array", needs_whole_function=True)
    if isinstance(function, BoundMethod):
        owner = session.heap.resolve_item(function.owner)
        options = library.describe_method(session, owner, function.name, keywords)
        return session.host.emit_method_call(owner, function.name, arguments, keywords, reason=reason, **options)
    options = library.describe_function(function, arguments, keywords)
    return session.host.emit_call(function, arguments, keywords, reason=reason, **options)
