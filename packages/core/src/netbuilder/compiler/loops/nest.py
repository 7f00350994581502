"""The loop IR: a counted loop of the user's program and all that it contains, as predicated statements on scalars.

A nest runs a *strip* of consecutive iterations of its outermost loop, as a transaction. It starts only if its
preconditions hold. If a check fails later, the strip *aborts*: memory is restored, and the blocks of the loop run those
iterations. Where nothing needs restoring, it *stops* before the failing iteration instead, and keeps the earlier ones.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from netbuilder.tensor_ir import DType, Node, Primitive

from .values import ValueGraph

MAX_SIZE_BITS = 25  # a strip has at most 2**25 iterations


class LoopRejected(Exception):
    """Raised when a loop gets no second version. The message gives the reason."""


@dataclasses.dataclass(eq=False)
class Array:
    """A row-major array. Its address is in the frame word at `offset`, and it overlaps no array that is written."""

    offset: int
    dtype: DType
    sizes: tuple[Node, ...]
    is_written: bool = False


class FrameWord(NamedTuple):
    """The scalar in the frame word at `offset`, when the strip starts."""

    offset: int


class InvariantElement(NamedTuple):
    """An element of an array that is only read. It is arbitrary unless `is_in_bounds`."""

    array: Array
    offset: Node
    is_in_bounds: Node


@dataclasses.dataclass(eq=False)
class Access:
    """A load of `value`, or a store of it, where `predicate` is true.

    Attributes:
        offset: The row-major offset of `indices`. With a `lane_stride`, it is that of the first lane.
        lane_stride: In a vectorized loop, the distance between the elements of adjacent lanes, if it is a constant.
        is_mostly_adjacent: Without a `lane_stride`, the lanes of most vectors access adjacent elements nonetheless.
    """

    array: Array
    indices: tuple[Node, ...]
    value: Node
    predicate: Node
    is_store: bool
    offset: Node | None = None
    lane_stride: int | None = None
    is_mostly_adjacent: bool = False

    def has_same_element(self, other: "Access") -> bool:
        return self.array is other.array and self.indices == other.indices


@dataclasses.dataclass(eq=False)
class Check:
    """Ends the strip if `predicate` is true and `condition` is false."""

    condition: Node
    predicate: Node


@dataclasses.dataclass(eq=False)
class Carried:
    """A variable that a loop carries: `value` is `initial` and then `next`, and `final` is its value after the loop.

    Attributes:
        initial: None if it does not matter.
        combiner: For a reduction, how the results of separate ranges of iterations are combined.
        key: For a variable that is only assigned, the reduction that finds the last iteration that assigns it.
        has_final: Whether `final` is used.
    """

    value: Node
    final: Node
    initial: Node | None
    next: Node
    combiner: Primitive | None = None
    key: "Carried | None" = None
    has_final: bool = True


class Scan(NamedTuple):
    """A variable of a vectorized loop whose lanes can be computed after `last_load`, or at once if that is None.

    Its next value is about `combiner(value + increment, bound)`. Without a `combiner`, it does not depend on `value`.
    """

    carried: Carried
    last_load: Access | None
    combiner: Primitive | None
    increment: Node | None
    bound: Node | None


@dataclasses.dataclass(eq=False, kw_only=True)
class Loop:
    """If `predicate` is true, runs `body` for each `index` below `trip_count`, until `exit_condition` is true after it.

    Attributes:
        depth: The depth of the values that its iterations change.
        is_atomic: It stands for an array statement, which reads all elements before it writes any.
        can_vectorize: Each statement may run for several iterations before the next statement runs for any.
        scans: The variables that `can_vectorize` requires to be computed as prefix scans, in order.
        is_independent: Its iterations may run in any order.
        preconditions: What those two properties depend on.
        lanes: The number of iterations that run as one vector.
        first_index: If it is vectorized, the index of the first lane.
        iteration_cost: The work of one iteration, or of one vector of them, without the inner loops.
        is_metered: Its trip count has no bound, so its iterations count their work.
    """

    index: Node
    depth: int
    predicate: Node
    trip_count: Node | None = None
    exit_condition: Node | None = None
    carried: list[Carried] = dataclasses.field(default_factory=list)
    body: list["Statement"] = dataclasses.field(default_factory=list)
    is_atomic: bool = False
    can_vectorize: bool = False
    scans: list[Scan] = dataclasses.field(default_factory=list)
    is_independent: bool = False
    preconditions: list[Node] = dataclasses.field(default_factory=list)
    lanes: int = 1
    first_index: Node | None = None
    iteration_cost: float = 0
    is_metered: bool = False

    @property
    def inner_loops(self) -> list["Loop"]:
        return [statement for statement in self.body if isinstance(statement, Loop)]


Statement: TypeAlias = Access | Check | Loop


class FrameWrite(NamedTuple):
    """After a strip, stores `value` in the frame word at `offset` if `predicate` is true."""

    offset: int
    value: Node
    predicate: Node


class Footprint(NamedTuple):
    """The `length` elements of `array` from the offset `start`, which include all that a strip writes."""

    array: Array
    start: Node
    length: Node


class LoopTarget(NamedTuple):
    """The properties of a processor that the schedule of a nest depends on."""

    vector_bytes: int
    thread_count: int


@dataclasses.dataclass(eq=False, kw_only=True)
class LoopNest:
    """The state that the passes transform.

    Attributes:
        inputs: The definitions of the leaves of depth 0, apart from `size` and `completed_count`.
        size: The number of iterations in the strip, which is the trip count of `loop`.
        remaining_count: The number of iterations that the loop has left.
        body: The statements of depth 0, which include `loop`.
        covered_pcs: The instructions that it replaces.
        completed_count: The number of iterations that the strip has run.
        has_break: Whether a check stands for a regular exit of the loop.
        can_stop: Whether a failing check stops the strip.
        has_branches: Whether its blocks have a branch besides the exit test.
        trailing_count: 1 if the blocks must run the iteration after each strip, which stores its arrays, or else 0.
        min_size: The least size of a strip.
        iteration_work: An estimate of the cost of one iteration.
        varying: The values that differ between the lanes of a vector.
        work: A float that bounds the cost of the strip, without the loops that are metered.
        expected_work: Likewise an estimate, with those loops.
        max_work: The limit on the work of a strip.
        footprints: What must be saved before the strip, so that it can be aborted.
    """

    values: ValueGraph
    target: LoopTarget
    inputs: dict[Node, FrameWord | InvariantElement]
    size: Node
    remaining_count: Node
    loop: Loop
    body: list[Statement]
    results: list[FrameWrite]
    covered_pcs: list[int]
    completed_count: Node
    has_branches: bool
    has_break: bool
    trailing_count: int = 0
    preconditions: list[Node] = dataclasses.field(default_factory=list)
    can_stop: bool = False
    is_parallel: bool = False
    min_size: int = 1
    iteration_work: float = 0
    varying: set[Node] = dataclasses.field(default_factory=set)
    work: Node | None = None
    expected_work: Node | None = None
    max_work: int = 0
    footprints: list[Footprint] = dataclasses.field(default_factory=list)

    @property
    def loops(self) -> list[Loop]:
        """All loops, each before those in it."""
        return [statement for statement in iter_statements(self.body) if isinstance(statement, Loop)]

    @property
    def is_metered(self) -> bool:
        return any(loop.is_metered for loop in self.loops)

    @property
    def can_abort(self) -> bool:
        has_check = any(isinstance(statement, Check) for statement in iter_statements(self.body))
        return self.is_metered or (has_check and not self.can_stop)

    @property
    def written_arrays(self) -> list[Array]:
        return list(dict.fromkeys(access.array for access in list_accesses(self.body) if access.is_store))

    def get_enclosing_body(self, loop: Loop) -> list[Statement]:
        """Return the list of statements that has `loop`."""
        return next((outer.body for outer in self.loops if loop in outer.body), self.body)

    def replace_values(self, replacements: dict[Node, Node]) -> None:
        """Replace each use of a key of `replacements`."""

        def replace_value(value: Node) -> Node:
            return self.values.substitute(value, replacements)

        for statement in iter_statements(self.body):
            _map_operands(statement, replace_value)
        self.results = [
            result._replace(value=replace_value(result.value), predicate=replace_value(result.predicate))
            for result in self.results
        ]


def iter_statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """Yield the statements of `body` and of the loops in it, in program order."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from iter_statements(statement.body)


def iter_positions(
    body: Sequence[Statement], loops: tuple[Loop, ...] = ()
) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Yield each statement like `iter_statements`, with `loops` and the other loops around it, outermost first."""
    for statement in body:
        yield statement, loops
        if isinstance(statement, Loop):
            yield from iter_positions(statement.body, (*loops, statement))


def list_accesses(body: Sequence[Statement]) -> list[Access]:
    return [statement for statement in iter_statements(body) if isinstance(statement, Access)]


def list_operands(statement: Statement) -> list[Node]:
    """Return the values that `statement` uses. For a loop, those are the ones that control it."""
    if isinstance(statement, Check):
        return [statement.predicate, statement.condition]
    if isinstance(statement, Loop):
        return [value for value in (statement.predicate, statement.trip_count, statement.exit_condition) if value]
    operands = [statement.predicate, *([statement.offset] if statement.offset else statement.indices)]
    return [*operands, statement.value] if statement.is_store else operands


def list_used_values(body: Sequence[Statement]) -> list[Node]:
    """Return the values that the statements of `body` and the variables of its loops use, at any depth."""
    used_values = []
    for statement in iter_statements(body):
        used_values += list_operands(statement)
        if isinstance(statement, Loop):
            used_values += [
                value for carried in statement.carried for value in (carried.initial, carried.next) if value
            ]
    return used_values


def _map_operands(statement: Statement, function: Callable[[Node], Node]) -> None:
    statement.predicate = function(statement.predicate)
    if isinstance(statement, Check):
        statement.condition = function(statement.condition)
    elif isinstance(statement, Access):
        statement.indices = tuple(map(function, statement.indices))
        if statement.is_store:
            statement.value = function(statement.value)
    else:
        statement.trip_count = statement.trip_count and function(statement.trip_count)
        statement.exit_condition = statement.exit_condition and function(statement.exit_condition)
        for carried in statement.carried:
            carried.initial = carried.initial and function(carried.initial)
            carried.next = function(carried.next)
        statement.scans = [
            scan._replace(
                increment=scan.increment and function(scan.increment), bound=scan.bound and function(scan.bound)
            )
            for scan in statement.scans
        ]
