"""Markers that declare how the evaluator treats the functions and classes of netbuilder and its plugins.

An unmarked function is a *builder function*: it is called at build time, and may keep the blob names that it gets.
A marker on a class applies to its constructor, its methods and its subclasses. One on a function also applies to the
functions that are nested in it.
"""

import enum
import inspect
import types
from typing import Any, TypeVar

T = TypeVar("T")


class CallKind(enum.Enum):
    RUNS_PROGRAMS = enum.auto()
    TAKES_STAGED_VALUES = enum.auto()
    TAKES_STAGED_OBJECTS = enum.auto()
    INLINED = enum.auto()


_call_kinds: dict[type | types.CodeType, CallKind] = {}
_stand_in_types: list[type] = []


def _set_call_kind(function: T, kind: CallKind) -> T:
    if isinstance(function, type):
        _call_kinds[function] = kind
    else:
        code = _get_code(function)
        nested_codes = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        _call_kinds.update(dict.fromkeys([code, *nested_codes], kind))
    return function


def _get_code(function: Any) -> Any:
    """Return the code object of `function` without its decorators, or None if it has none."""
    return getattr(inspect.unwrap(function), "__code__", None)


def runs_programs(function: T) -> T:
    """Declare that `function` runs programs or reads their results, so a call of it is a host call."""
    return _set_call_kind(function, CallKind.RUNS_PROGRAMS)


def takes_staged_values(function: T) -> T:
    """Declare that `function` accepts `StagedValue` arguments and keeps none of their blob names."""
    return _set_call_kind(function, CallKind.TAKES_STAGED_VALUES)


def takes_staged_objects(function: T) -> T:
    """Declare that `function` accepts the evaluator's own representation of its arguments, unconverted."""
    return _set_call_kind(function, CallKind.TAKES_STAGED_OBJECTS)


def always_inline(function: T) -> T:
    """Declare that the body of `function` is staged, like that of a function of the user's."""
    return _set_call_kind(function, CallKind.INLINED)


def get_call_kind(function: Any) -> CallKind | None:
    """Return the marker of `function`, or else that of the class that it constructs or is bound to."""
    owner = function
    if isinstance(function, types.MethodType):
        owner, function = function.__self__, function.__func__
    if isinstance(function, types.FunctionType) and (kind := _call_kinds.get(_get_code(function))):
        return kind
    owner_type = owner if isinstance(owner, type) else type(owner)
    return next((_call_kinds[base] for base in owner_type.__mro__ if base in _call_kinds), None)


def register_stand_in(object_type: type[T]) -> type[T]:
    """Declare that an instance of `object_type` is the evaluator's representation of one of the user's values."""
    _stand_in_types.append(object_type)
    return object_type


def is_stand_in(value: Any) -> bool:
    return isinstance(value, tuple(_stand_in_types))
