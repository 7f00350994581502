"""Schedules: a graph as a list of kernels, scalar operations and guards, with the buffers that they need.

Most nodes are *inlined*: each reader of an element computes it. The others are *realized*, as a scalar or as a member
of a kernel. A member gets a buffer only if it is read outside its kernel.
"""

import dataclasses
import enum
from collections.abc import Callable, Collection
from typing import TypeAlias

from netbuilder.tensor_ir import Graph, Node, Shape, primitives

# For each realized node that is read, whether it is read only at the index that is being computed.
Reads: TypeAlias = dict[Node, bool]


class MatmulLayout(enum.Enum):
    """How a back end needs the operands of a matmul. Consumers can be fused into any but a library call."""

    LIBRARY = enum.auto()  # contiguous in memory, each possibly transposed
    STRIDED_LIBRARY = enum.auto()  # strided views in which one axis of each matrix is contiguous, as BLAS accepts
    ANY = enum.auto()  # any strided view
    LEFT_BY_ROWS = enum.auto()  # any strided view, but the left operand's last axis is its storage's last axis
    RIGHT_BY_ROWS = enum.auto()  # likewise for the right operand

    @property
    def is_library_call(self) -> bool:
        return self in (MatmulLayout.LIBRARY, MatmulLayout.STRIDED_LIBRARY)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleOptions:
    """What a back end tells the scheduling passes about one graph.

    Attributes:
        select_matmul_layout: Returns the layout that the back end needs for a matmul node.
        donatable_inputs: The inputs whose buffers may be overwritten.
        loop_invariant_inputs: The inputs that are the same each time that the graph runs.
        memoized_nodes: The arrays that are hoisted, but computed again when a scalar that they read changes.
        sunk_output_indices: The outputs that are needed only on a loop's last iteration, or before a pause.
        guards_allocations: Whether the sizes of all allocations are computed before an input is overwritten.
        fuses_slices: Whether a kernel can read the array that it updates, copy a border, and update several slices.
        fuses_rows: Whether the back end can run a kernel that has stages.
    """

    select_matmul_layout: Callable[[Node], MatmulLayout]
    donatable_inputs: Collection[Node] = ()
    loop_invariant_inputs: Collection[Node] = ()
    memoized_nodes: Collection[Node] = ()
    sunk_output_indices: Collection[int] = ()
    guards_allocations: bool = False
    fuses_slices: bool = False
    fuses_rows: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowTiling:
    """How the stages of a kernel share one loop. A *row* is an index of the first `rank` axes, which all stages have.

    Attributes:
        tile_size: The number of rows for which each stage runs before the next one does.
        tile_local_members: The stored members of stages that only other stages read. They need memory for one tile.
        partial_results: For each reduction over the rows, the array of its results for each of `group_count` ranges of
            tiles. A later kernel combines them.
    """

    rank: int
    tile_size: int
    group_count: int
    tile_local_members: list[Node]
    partial_results: dict[Node, Node]


@dataclasses.dataclass(eq=False)
class Kernel:
    """One loop nest over `shape`, which computes `members` at each index.

    Attributes:
        accepts_members: Whether further nodes can be fused into it.
        is_hoisted: Its results are loop invariant, so it runs on the first iteration only, and they keep their buffers.
        stored: The members that have a buffer.
        input_output_aliases: For a stored member, the node whose buffer it overwrites.
        border_copies: The slice assignments that take from their base only the elements that they do not assign.
        sunk_members: The stored members that only a sunk output needs.
        is_sunk: Whether only sunk outputs need any of its members.
        stages: The kernels that it consists of, if any. They run in turn on each tile of `row_tiling`.
        combined_partials: If set, its only member is a reduction over the first axis of these partial results.
    """

    shape: Shape
    members: list[Node]
    reads: Reads
    accepts_members: bool
    is_hoisted: bool
    stored: list[Node] = dataclasses.field(default_factory=list)
    input_output_aliases: dict[Node, Node] = dataclasses.field(default_factory=dict)
    border_copies: list[Node] = dataclasses.field(default_factory=list)
    sunk_members: set[Node] = dataclasses.field(default_factory=set)
    is_sunk: bool = False
    stages: list["Kernel"] = dataclasses.field(default_factory=list)
    row_tiling: RowTiling | None = None
    combined_partials: Node | None = None

    @property
    def reductions(self) -> list[Node]:
        return [member for member in self.members if member.primitive is primitives.REDUCE]


@dataclasses.dataclass(eq=False)
class ScalarStep:
    """The computation of a node of rank 0."""

    node: Node
    reads: Reads


@dataclasses.dataclass(eq=False)
class GuardStep:
    """No later step runs unless `node` is true, and no earlier step overwrites an input."""

    node: Node
    reads: Reads


ScheduleStep: TypeAlias = Kernel | ScalarStep | GuardStep


@dataclasses.dataclass(eq=False)
class Schedule:
    """The state that the scheduling passes fill in, in the order of its attributes.

    Attributes:
        results: The nodes that the back end has asked for.
        guards: The guards of `graph`, and those that the passes add.
        outputs: For each of `results`, its scalar, or the node of a buffer that no other output or borrowed input uses.
        roots: The nodes that must be computed even if nothing reads them.
        nodes: All live nodes, in topological order.
        dense_updates: The slice assignments that write most of their array.
        last_read: For each buffer that is neither an output nor donated, the step after which it can be freed.
    """

    graph: Graph
    options: ScheduleOptions
    results: list[Node]
    guards: list[Node]
    outputs: list[Node]
    roots: list[Node] = dataclasses.field(default_factory=list)
    nodes: list[Node] = dataclasses.field(default_factory=list)
    dense_updates: set[Node] = dataclasses.field(default_factory=set)
    realized: set[Node] = dataclasses.field(default_factory=set)
    hoisted: set[Node] = dataclasses.field(default_factory=set)
    steps: list[ScheduleStep] = dataclasses.field(default_factory=list)
    last_read: dict[Node, ScheduleStep] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_graph(cls, graph: Graph, results: Collection[Node], options: ScheduleOptions) -> "Schedule":
        """Return the state before the first pass."""
        return cls(graph, options, list(results), guards=list(graph.guards), outputs=list(results))

    @property
    def required_outputs(self) -> set[Node]:
        """The outputs that are needed on every iteration."""
        sunk_indices = self.options.sunk_output_indices
        return {output for index, output in enumerate(self.outputs) if index not in sunk_indices}

    @property
    def kernels(self) -> list[Kernel]:
        return [step for step in self.steps if isinstance(step, Kernel)]


def get_storage_node(node: Node) -> Node:
    """Return the node whose buffer holds the elements of `node` in row-major order."""
    return node.inputs[0] if node.primitive is primitives.RESHAPE and node.shape else node


def is_strided_view(node: Node) -> bool:
    """Return whether an element of `node` costs no more than an address computation."""
    if node.primitive is primitives.GATHER:
        return not any(start.shape for start in node.inputs[1:])
    return node.primitive in (primitives.VIEW, primitives.RESHAPE, primitives.IOTA)
