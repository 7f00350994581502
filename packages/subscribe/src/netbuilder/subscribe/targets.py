"""Resolving the target of a subscription: a blob within a program."""

import gc
import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from netbuilder import proto, workspace
from netbuilder.core import BlobReference, Program
from netbuilder.errors import BuildError, combine_error_types, suggest_names
from netbuilder.extend.building import build_context, find_linked_blob, get_blob_name, list_programs, walk_operators
from netbuilder.operators import get_operators

from .insertion import assigns_value

BuildTypeError = combine_error_types(BuildError, TypeError)
BuildValueError = combine_error_types(BuildError, ValueError)


class Target(NamedTuple):
    blob: str
    program: Program
    owners: list[Program]  # the programs on which the subscription is stored


def list_operators(program: Program) -> list[proto.OperatorDef]:
    """Return the operators of `program`, including those of nested nets."""
    return [op for net in program.Nets() for op in walk_operators(net.Proto().op, enters_do=True)]


def collect_blob_names(program: Program) -> set[str]:
    """Return the blobs that `program` reads or writes."""
    return {name for op in list_operators(program) for name in (*op.input, *op.output)}


def flatten_blob_names(blobs: Any) -> Iterator[str]:
    """Yield the name of each blob in any nesting of lists, tuples and dicts."""
    if isinstance(blobs, str | bytes | BlobReference):
        yield get_blob_name(blobs)
    elif isinstance(blobs, list | tuple | Mapping):
        for item in blobs.values() if isinstance(blobs, Mapping) else blobs:
            yield from flatten_blob_names(item)
    elif name := find_linked_blob(blobs):
        yield name
    else:
        raise BuildTypeError(f"expected blobs, in lists, tuples or dicts, got {type(blobs).__name__}")


def resolve_program(program: Any) -> Program:
    """Return `program`, or the program that owns it if it is a proto."""
    if isinstance(program, proto.NetDef | proto.PlanDef):
        owners = (owner for owner in list_programs() if getattr(owner, "_proto", None) is program)
        program = next(owners, program)
    if not isinstance(program, Program):
        raise BuildTypeError(f"expected a net, a step, a plan, a builder or a task group, got {type(program).__name__}")
    return program


def resolve_target(blob: str, within: Any) -> Target:
    """Return `blob` in the program `within`. The default is the open builder, or the latest program that uses it."""
    if within is not None:
        program = resolve_program(within)
        if program.is_finished and blob not in (names := collect_blob_names(program)):
            raise BuildValueError(f"{program!r} does not use a blob {blob!r}.{suggest_names(blob, names)}")
        return Target(blob, program, [program])
    builder = build_context.builder
    while builder and builder.parent:
        builder = builder.parent
    if isinstance(builder, Program):
        return Target(blob, builder, [builder])
    program = _find_default_program(blob)
    return Target(blob, program, list(program.Nets()))


def _find_default_program(blob: str) -> Program:
    program, has_later_reader = _find_latest_user(blob)
    if has_later_reader:  # the writer may be garbage that a reference cycle keeps alive
        del program
        gc.collect()
        program, _ = _find_latest_user(blob)
    if program is None:
        advice = suggest_names(blob, workspace.current().list_blob_names())
        raise BuildValueError(f"no program uses a blob {blob!r}.{advice}")
    return program


def _find_latest_user(blob: str) -> tuple[Program | None, bool]:
    """Return the latest program that writes `blob`, or else that reads it, and whether a later program reads it."""
    reader = None
    visited_nets: set[Program] = set()
    for program in list_programs():
        ops = [op for net in program.Nets() if net not in visited_nets for op in list_operators(net)]
        visited_nets.update(program.Nets())
        if any(blob in op.output for op in ops):
            return program, reader is not None
        if reader is None and any(blob in op.input for op in ops):
            reader = program
    return reader, False


def check_is_tensor(target: Target) -> bool:
    """Return whether the blob holds tensors. Warn if it holds a queue, a counter or another object."""
    definitions = get_operators()
    value_types = [
        inspect.signature(definitions[op.type].function).return_annotation
        for op in list_operators(target.program)
        if op.type in definitions and assigns_value(op, target.blob)
    ]
    for value_type in value_types or [type(workspace.current().peek(target.blob, required=False))]:
        if hasattr(value_type, "description") and not hasattr(value_type, "shape"):
            message = f"{target.blob!r} is {value_type.description}, not a tensor, so it is not subscribed"
            warnings.warn(message, stacklevel=3)
            return False
    return True
