"""A program as structured statements, and queries on them."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .operator_properties import get_scalar_constant
from .outline import Op

Label: TypeAlias = object  # identifies the `Block` that a `Jump` leaves


@dataclasses.dataclass(eq=False)
class If:
    """A branch on the bool blob `condition`."""

    condition: str
    then_body: list["Statement"]
    else_body: list["Statement"] = dataclasses.field(default_factory=list)
    is_negated: bool = False


class Range(NamedTuple):
    """The iteration range of a counted loop. Each bound is a number or a blob."""

    target: str | None  # the blob of the loop variable
    start: int | str
    stop: int | str
    step: int | str = 1
    ops: Sequence[Op] = ()  # the operators that it replaces


@dataclasses.dataclass(eq=False)
class Block:
    """A target of jumps. It runs once, or if `is_loop`, over its `range` or until a jump leaves it."""

    label: Label
    body: list["Statement"]
    is_loop: bool
    range: Range | None = None
    else_body: list["Statement"] = dataclasses.field(default_factory=list)  # runs when `range` is exhausted


class Jump(NamedTuple):
    """A `break` from the block with `label`, or a `continue`."""

    label: Label
    is_continue: bool = False


@dataclasses.dataclass(eq=False)
class Step:
    """A step that has no Python statement: threads, a child workspace or a reporter."""

    name: str
    options: Mapping[str, Any]  # of `execution_step`
    body: list["Statement"]
    heading: str = ""


Statement: TypeAlias = Op | If | Block | Jump | Step


def get_bodies(statement: Statement) -> list[list[Statement]]:
    """Return the statement lists that are directly nested in `statement`."""
    if isinstance(statement, If):
        return [statement.then_body, statement.else_body]
    if isinstance(statement, Block):
        return [statement.body, statement.else_body]
    return [statement.body] if isinstance(statement, Step) else []


def walk_statements(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Yield `statements` and all nested statements in preorder."""
    stack = list(statements)[::-1]
    while stack:
        statement = stack.pop()
        yield statement
        for body in reversed(get_bodies(statement)):
            stack += reversed(body)


def list_bodies(body: list[Statement]) -> list[list[Statement]]:
    """Return `body` and all nested statement lists in preorder."""
    return [body, *(nested for statement in walk_statements(body) for nested in get_bodies(statement))]


def get_reads(statement: Statement) -> Sequence[str]:
    """Return the blobs that `statement` reads, excluding its nested statements."""
    if isinstance(statement, Op):
        return statement.inputs
    if isinstance(statement, If):
        return [statement.condition]
    if isinstance(statement, Block) and statement.range:
        bounds = statement.range.start, statement.range.stop, statement.range.step
        return [bound for bound in bounds if isinstance(bound, str)]
    if isinstance(statement, Step) and statement.options.get("should_stop_blob"):
        return [statement.options["should_stop_blob"]]
    return []


def get_writes(statement: Statement) -> Sequence[str]:
    """Return the blobs that `statement` writes, excluding its nested statements."""
    if isinstance(statement, Op):
        return statement.writes
    if isinstance(statement, Block) and statement.range and statement.range.target:
        return [statement.range.target]
    return []


def iter_reads(statements: Iterable[Statement]) -> Iterator[str]:
    """Yield a blob for each read in `statements`, including nested ones."""
    return (name for statement in walk_statements(statements) for name in get_reads(statement))


def iter_writes(statements: Iterable[Statement]) -> Iterator[str]:
    """Yield a blob for each write in `statements`, including nested ones."""
    return (name for statement in walk_statements(statements) for name in get_writes(statement))


def iter_accesses(statements: Iterable[Statement]) -> Iterator[str]:
    """Yield a blob for each read and each write in `statements`, in order, including nested ones."""
    for statement in walk_statements(statements):
        yield from get_reads(statement)
        yield from get_writes(statement)


def find_reaching_definition(statements: Sequence[Statement], blob: str) -> Op | None:
    """Return the operator that defines the value of `blob` after `statements`, or None if there is not exactly one."""
    for statement in reversed(statements):
        if blob in iter_writes([statement]):
            return statement if isinstance(statement, Op) else None
    return None


def find_constant_value(statements: Sequence[Statement], blob: str) -> Any:
    """Return the bool or integer that `blob` holds after `statements`, or None if it is not constant."""
    definition = find_reaching_definition(statements, blob)
    return None if definition is None else get_scalar_constant(definition)


def count_jumps(statements: Iterable[Statement], label: Label) -> int:
    return sum(isinstance(statement, Jump) and statement.label == label for statement in walk_statements(statements))
