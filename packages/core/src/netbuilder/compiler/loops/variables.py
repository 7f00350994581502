"""The variables of a loop, which are parts of blobs, and the merging of their values where paths join."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from netbuilder.tensor_ir import DType, Node

from .builder import Memory
from .scalarization import LazyArray
from .values import ValueGraph, list_conjuncts


class Variable(NamedTuple):
    """The scalar or array at `offset` in the frame. With a `tag`, whether the strip has last stored it there."""

    slot: int
    offset: int
    dtype: DType
    is_array: bool = False
    tag: int | None = None


class Unknown(enum.Enum):
    """The value of an array variable that differs between paths or iterations."""

    ASSIGNED = enum.auto()  # on every path of this iteration
    MAY_BE_OLD = enum.auto()


Environment: TypeAlias = dict[Variable, Node | Memory | LazyArray | Unknown]


class Path(NamedTuple):
    """The values of the variables on an edge between blocks, which is taken if `predicate` is true."""

    predicate: Node
    environment: Environment


def merge_paths(values: ValueGraph, paths: Sequence[Path]) -> Path:
    """Return the path after a join of the mutually exclusive `paths`."""
    pending = list(paths)
    while len(pending) > 1:
        pairs = ((first, second) for second in range(len(pending)) for first in range(second))
        first, second = max(pairs, key=lambda pair: _rate_merge(values, pending[pair[0]], pending[pair[1]]))
        pending[first] = _merge_pair(values, pending[first], pending.pop(second))
    return pending[0]


def _rate_merge(values: ValueGraph, first: Path, second: Path) -> tuple[bool, int]:
    """The arms of the innermost branch are merged first, because their conditions then cancel."""
    first_conjuncts = set(list_conjuncts(first.predicate))
    second_conjuncts = set(list_conjuncts(second.predicate))
    own_conjuncts = first_conjuncts - second_conjuncts
    are_complementary = values.invert(values.conjoin(own_conjuncts)) is values.conjoin(
        second_conjuncts - first_conjuncts
    )
    return are_complementary, len(first_conjuncts & second_conjuncts)


def _merge_pair(values: ValueGraph, first: Path, second: Path) -> Path:
    first_conjuncts = list_conjuncts(first.predicate)
    second_conjuncts = list_conjuncts(second.predicate)
    common = [conjunct for conjunct in first_conjuncts if conjunct in second_conjuncts]
    is_first = values.conjoin(conjunct for conjunct in first_conjuncts if conjunct not in common)
    is_second = values.conjoin(conjunct for conjunct in second_conjuncts if conjunct not in common)

    environment = dict(first.environment)
    for variable, first_value in first.environment.items():
        second_value = second.environment[variable]
        if isinstance(first_value, Node) and isinstance(second_value, Node):
            environment[variable] = values.select(is_first, first_value, second_value)
        elif first_value != second_value:
            may_be_old = Unknown.MAY_BE_OLD in (first_value, second_value)
            environment[variable] = Unknown.MAY_BE_OLD if may_be_old else Unknown.ASSIGNED
    return Path(values.conjoin([*common, values.disjoin([is_first, is_second])]), environment)
