"""The kernel IR: what one kernel computes at each point of its iteration domain, without a loop schedule.

Views, reshapes, slices and gathers no longer exist at this level. They have become the affine indices of loads.
Expressions form a DAG and are compared by identity, so a back end evaluates each one once for each point.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from netbuilder.tensor_ir import Dim, Node, Primitive, Shape, primitives

from ..schedule import RowTiling

Item = TypeVar("Item")


class Interval(NamedTuple):
    """The integers from `low` to `high`, inclusive. An unknown bound is infinite."""

    low: float
    high: float

    def add(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def scale(self, factor: int) -> "Interval":
        if factor == 0:
            return Interval(0, 0)
        return Interval(*sorted([self.low * factor, self.high * factor]))


UNBOUNDED = Interval(-math.inf, math.inf)


# Indices


@dataclasses.dataclass(eq=False, slots=True)
class LoopVariable:
    """Takes each value in `range(extent)`."""

    name: str
    extent: Dim


@dataclasses.dataclass(eq=False, slots=True)
class IndirectIndex:
    """An index that is an element of an array. The guard that checks it may not have run yet."""

    value: "Expression"


IndexTerm: TypeAlias = "LoopVariable | Scalar | IndirectIndex"


class AffineIndex(NamedTuple):
    """`constant + sum(coefficient * term for term, coefficient in terms)`."""

    constant: int = 0
    terms: tuple[tuple[IndexTerm, int], ...] = ()

    @classmethod
    def from_term(cls, term: IndexTerm) -> "AffineIndex":
        return cls(0, ((term, 1),))

    @property
    def is_indirect(self) -> bool:
        return any(isinstance(term, IndirectIndex) for term, _ in self.terms)

    def add(self, other: "AffineIndex") -> "AffineIndex":
        coefficients = dict(self.terms)
        for term, coefficient in other.terms:
            coefficients[term] = coefficients.get(term, 0) + coefficient
        return AffineIndex(self.constant + other.constant, tuple(coefficients.items()))

    def scale(self, factor: int) -> "AffineIndex":
        terms = tuple((term, coefficient * factor) for term, coefficient in self.terms)
        return AffineIndex(self.constant * factor, terms)

    def equals(self, other: "AffineIndex") -> bool:
        """Return whether the indices are equal apart from the order of their terms."""
        return self.constant == other.constant and dict(self.terms) == dict(other.terms)

    def compute_range(self) -> Interval:
        """Return an interval that contains the index at every point of the domain."""
        result = Interval(self.constant, self.constant)
        for term, coefficient in self.terms:
            result = result.add(_compute_term_range(term).scale(coefficient))
        return result

    def is_in_bounds(self, size: Dim) -> bool:
        """Return whether the index is in `range(size)` at every point, whatever the values of the arrays are."""
        low, high = self.compute_range()
        return isinstance(size, int) and low >= 0 and high < size


Indices: TypeAlias = tuple[AffineIndex, ...]


def make_indices(variables: Sequence[LoopVariable]) -> Indices:
    return tuple(AffineIndex.from_term(variable) for variable in variables)


def _compute_term_range(term: IndexTerm) -> Interval:
    if isinstance(term, LoopVariable):
        return Interval(0, max(term.extent - 1, 0) if isinstance(term.extent, int) else math.inf)
    if isinstance(term, IndirectIndex) and isinstance(term.value, IndexValue):
        return term.value.index.compute_range()
    return UNBOUNDED


# Expressions


@dataclasses.dataclass(eq=False, slots=True)
class Scalar:
    """A node of rank 0: a constant, or a value that is computed before the kernel."""

    node: Node


@dataclasses.dataclass(eq=False, slots=True)
class IndexValue:
    """An index as an int64 value."""

    index: AffineIndex


@dataclasses.dataclass(eq=False, slots=True)
class Load:
    """The element at `indices` of the buffer of `array`, read as a row-major array of `shape`."""

    array: Node
    shape: Shape
    indices: Indices
    is_row_selection: bool = False  # it reads whole rows of a matrix, and the first index is indirect


@dataclasses.dataclass(eq=False, slots=True)
class Operation:
    """The elementwise primitive of `node`, applied to `operands`."""

    node: Node
    operands: tuple["Expression", ...]


@dataclasses.dataclass(eq=False, slots=True)
class Result:
    """The value that the kernel's algorithm has computed for `node` at this point, such as the sum of a matmul."""

    node: Node


Expression: TypeAlias = Scalar | IndexValue | Load | Operation | Result


# Statements


class Store(NamedTuple):
    """Writes `value` to the element at `indices` of the buffer of `array`."""

    array: Node
    indices: Indices
    value: Expression
    accumulates: bool = False  # it adds to the element
    is_sunk: bool = False  # it may be skipped in an iteration whose results cannot be observed


class Reduction(NamedTuple):
    """Combines `value` over the reduction axes. The result is an element of `node`, at the remaining variables."""

    node: Node
    value: Expression

    @property
    def combiner(self) -> Primitive:
        combiner: Primitive = self.node.params.combiner
        return combiner


class Operand(NamedTuple):
    """An input of the kernel's algorithm. `value` is the element of `node` at `variables`."""

    node: Node
    variables: tuple[LoopVariable, ...]
    value: Expression


class ScalarAssignment(NamedTuple):
    """Computes `node`, of rank 0, from the realized nodes in `reads`."""

    node: Node
    value: Expression
    reads: tuple[Node, ...]


class RowAccess(NamedTuple):
    """Binds `row`, an input of a row update's body, to the row at `row_index` of the buffer of `array`."""

    row: Node
    array: Node
    row_index: AffineIndex


class RowUpdate(NamedTuple):
    """The loop body of `update_rows`.

    Attributes:
        table_index: The row of the tables that the current iteration updates.
        rows: The tables, and then the other operands that have a row for each iteration.
        invariants: For each remaining input of the body, the node outside it that has its value.
        steps: The schedule of the body.
        results: The nodes of `steps` that hold the new values of the first rows.
    """

    table_index: Expression
    rows: list[RowAccess]
    invariants: dict[Node, Node]
    steps: list["ScalarAssignment | KernelIR"]
    results: list[Node]


@dataclasses.dataclass(eq=False, kw_only=True)
class KernelIR:
    """One kernel. At each point it evaluates all of `values` and then runs `stores`, which may overwrite what it read.

    Attributes:
        members: The realized nodes that it computes.
        nodes: `members`, and the nodes that are inlined into them.
        domain: The iteration domain.
        stored: The members that have a buffer.
        aliases: For a stored member, the node whose buffer it overwrites.
        base_copies: The partial updates whose buffers must first be filled from their bases.
        border_copies: The assignments to a box whose other elements the kernel takes from the base, or sets to zero if
            that has no buffer.
        is_sunk: Whether it may be skipped in an iteration whose results cannot be observed.
        operands: For a root that is neither a map, a reduction nor an update, the inputs of its algorithm.
        result: What that algorithm computes, for `values` and `stores` to use.
        expressions: All of its expressions, each after its operands.
        stages: The kernels that it consists of, if any. They run in turn on each tile of `row_tiling`. Its own nodes,
            stores and expressions are then those of all stages.
    """

    members: list[Node]
    nodes: list[Node]
    domain: tuple[LoopVariable, ...]
    stored: list[Node]
    aliases: dict[Node, Node]
    base_copies: list[Node]
    is_sunk: bool
    result: Result
    border_copies: list[Node] = dataclasses.field(default_factory=list)
    operands: list[Operand] = dataclasses.field(default_factory=list)
    values: list[Expression] = dataclasses.field(default_factory=list)
    stores: list[Store] = dataclasses.field(default_factory=list)
    reductions: list[Reduction] = dataclasses.field(default_factory=list)
    reduction_axes: tuple[int, ...] = ()
    row_update: RowUpdate | None = None
    expressions: list[Expression] = dataclasses.field(default_factory=list)
    stages: list["KernelIR"] = dataclasses.field(default_factory=list)
    row_tiling: RowTiling | None = None

    @property
    def root(self) -> Node:
        """The first member, whose primitive selects the back end's rule."""
        return self.members[0]

    @property
    def shape(self) -> Shape:
        return tuple(variable.extent for variable in self.domain)

    @property
    def loads(self) -> list[Load]:
        return [expression for expression in self.expressions if isinstance(expression, Load)]

    @property
    def scalar_members(self) -> list[Node]:
        """The reductions of rank 0, which have no buffer."""
        return [member for member in self.members if not member.shape]

    @property
    def is_contiguous(self) -> bool:
        """Whether each point accesses only the elements at its own row-major offset, so the domain can be flattened."""
        for node in self.nodes:
            if node.primitive in (primitives.GATHER, primitives.SCATTER, primitives.IOTA):
                return False
            if node.primitive is primitives.VIEW and node.inputs[0].shape:
                return False
        return len(self.reduction_axes) in (0, len(self.domain))

    def is_inlined_transpose(self, node: Node) -> bool:
        """Return whether `node` is read from the buffer of its transpose."""
        return node.is_transposed and node in self.nodes


def merge_by_axes(outer: Sequence[Item], inner: Sequence[Item], inner_axes: Sequence[int]) -> tuple[Item, ...]:
    """Interleave `outer` and `inner`, with the items of `inner` at the ascending `inner_axes`."""
    outer_items = iter(outer)
    inner_items = iter(inner)
    rank = len(outer) + len(inner)
    return tuple(next(inner_items if axis in inner_axes else outer_items) for axis in range(rank))


def split_by_axes(items: Sequence[Item], inner_axes: Sequence[int]) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    """Return the items that are not at `inner_axes`, and those that are. This inverts `merge_by_axes`."""
    outer = tuple(item for axis, item in enumerate(items) if axis not in inner_axes)
    inner = tuple(item for axis, item in enumerate(items) if axis in inner_axes)
    return outer, inner
