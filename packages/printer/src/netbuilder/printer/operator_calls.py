"""Operators and blobs as calls of `ops` in generated source."""

import ast
from collections.abc import Sequence

from netbuilder import proto
from netbuilder.extend.operators import CONFINED, list_unsupported_arguments

from .literals import make_argument_literal, make_call, make_literal
from .outline import Op

# Zero is significant in these fields of a `DeviceOption`, and is the default in the others.
_FIELDS_KEPT_IF_ZERO = ("random_seed", "device_type")


def make_blob_lookup(name: str) -> ast.expr:
    return make_call("ops.blob", make_literal(name))


def make_operator_call(
    op: Op, inputs: Sequence[ast.expr], outputs: ast.expr | None, device_option: proto.DeviceOption
) -> ast.expr:
    """Return `ops.Type(inputs, outputs, ...)`. If `outputs` is None, their names are generated."""
    arguments: list[ast.expr] = [ast.List(list(map(_unwrap_blob_lookup, inputs)))]
    default_output_count = op.definition.outputs[0] if op.definition else 0
    if outputs is not None:
        arguments.append(outputs)
    elif len(op.outputs) != default_output_count:
        arguments.append(make_literal(len(op.outputs)))
    keywords = _make_argument_keywords(op) | _make_device_keywords(device_option)
    return make_call(f"ops.{op.type}", *arguments, keywords=keywords)


def _unwrap_blob_lookup(value: ast.expr) -> ast.expr:
    """Return `name` for `ops.blob(name)`, because an operator accepts a blob's name as an input."""
    match value:
        case ast.Call(ast.Name("ops.blob"), [name]):
            return name
    return value


def _make_argument_keywords(op: Op) -> dict[str, ast.expr]:
    """Return the arguments of `op`, except those that change no result. An unsupported one makes the source raise."""
    values = op.arguments
    is_confined = values.pop(CONFINED, False)
    if op.definition:
        unsupported_names = [argument.name for argument in list_unsupported_arguments(op.proto)]
        kept_names = {*op.definition.arguments, *unsupported_names}
        values = {name: value for name, value in values.items() if name in kept_names}
    keywords = {name: make_argument_literal(value) for name, value in values.items()}
    if is_confined:
        keywords["arg"] = ast.List([make_call("core.MakeArgument", make_literal(CONFINED), make_literal(1))])
    return keywords


def _make_device_keywords(device_option: proto.DeviceOption) -> dict[str, ast.expr]:
    fields = {}
    for field, value in device_option.ListFields():
        if value or field.name in _FIELDS_KEPT_IF_ZERO:
            fields[field.name] = make_literal(value if isinstance(value, int | str) else list(value))
    if fields.keys() <= {"random_seed"}:
        return fields
    return {"device_option": make_call("proto.DeviceOption", keywords=fields)}
