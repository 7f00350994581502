"""Conversion of stored arguments to the keyword-only parameters of an operator's function."""

import collections.abc
import functools
import inspect
import types
import typing
from collections.abc import Callable
from typing import Any

from netbuilder.proto import NetDef, OperatorDef

Converter = Callable[[Any], Any]

# For each scalar annotation, the types that a stored value may have.
_STORED_TYPES: dict[Any, Any] = {int: int, bool: int, float: int | float, str: bytes, bytes: bytes, NetDef: NetDef}


def is_flag_set(op: OperatorDef, flag: str) -> bool:
    """Return whether `op` has a nonzero integer argument named `flag`."""
    return any(argument.name == flag and argument.i for argument in op.arg)


def make_converter(annotation: Any) -> Converter:
    """Return a function that converts a stored argument to the type `annotation`, or raises `TypeError`."""
    origin = typing.get_origin(annotation)
    member_types = typing.get_args(annotation)
    if annotation is Any:
        return lambda value: value
    if origin is types.UnionType:
        return functools.partial(_convert_union, [make_converter(member) for member in member_types])
    if origin is collections.abc.Sequence:
        convert_item = None if member_types == (Any,) else make_converter(member_types[0])
        return functools.partial(_convert_sequence, convert_item)
    return functools.partial(_convert_scalar, annotation, _STORED_TYPES.get(annotation, ()))


def _convert_union(converters: list[Converter], value: Any) -> Any:
    for convert in converters:
        try:
            return convert(value)
        except TypeError:
            continue
    raise TypeError(f"no member of the union accepts a value of type {type(value).__name__}")


def _convert_sequence(convert_item: Converter | None, value: Any) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise TypeError(f"expected a sequence, got {type(value).__name__}")
    return value if convert_item is None else tuple(map(convert_item, value))


def _convert_scalar(annotation: Any, stored_types: Any, value: Any) -> Any:
    if not isinstance(value, stored_types):
        raise TypeError(f"expected {annotation}, got {type(value).__name__}")
    if annotation is str:
        return value.decode()
    return value if annotation is NetDef else annotation(value)


def flatten_argument_group(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function`, with a parameter of a named tuple type replaced by one keyword-only parameter per field."""
    parameters = dict(inspect.signature(function, eval_str=True).parameters)
    group = next((parameter for parameter in parameters.values() if hasattr(parameter.annotation, "_fields")), None)
    if group is None:
        return function
    del parameters[group.name]
    fields = {
        name: field.replace(kind=field.KEYWORD_ONLY)
        for name, field in inspect.signature(group.annotation).parameters.items()
    }

    @functools.wraps(function)
    def call_with_group(*inputs: Any, **arguments: Any) -> Any:
        members = {name: arguments.pop(name) for name in fields.keys() & arguments.keys()}
        # An operator that calls another may pass the whole group.
        arguments.setdefault(group.name, group.annotation(**members))
        return function(*inputs, **arguments)

    signature = inspect.Signature([*parameters.values(), *fields.values()])
    call_with_group.__signature__ = signature  # type: ignore[attr-defined]
    return call_with_group
