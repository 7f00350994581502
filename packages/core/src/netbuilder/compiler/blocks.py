"""Basic blocks of compiled code, each traced into one graph.

A block is atomic. If a guard fails, the blobs are as they were at its entry, and the interpreter resumes there.
"""

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.tensor_ir import Graph, Node
from netbuilder.values import get_parts

from .abstract_values import TypeEnvironment, TypeGuard, create_environment, create_type_guard


class ExitCause(enum.StrEnum):
    """Why compiled code returns to the interpreter."""

    END = enum.auto()  # the next instruction is outside the region
    PAUSE = enum.auto()  # the time slice has ended at a loop header
    DEOPTIMIZE = enum.auto()  # a guard has failed, or the types have no block version
    OUT_OF_MEMORY = enum.auto()
    UNSUPPORTED = enum.auto()  # the next instruction cannot be traced
    ERROR = enum.auto()  # the next instruction raises for these types


class Exit(NamedTuple):
    """An edge from compiled code to the interpreter, which resumes at `pc`."""

    pc: int
    cause: ExitCause
    reason: str = ""


@dataclasses.dataclass(eq=False)
class Block:
    """One version of the instructions from `pc` to the next branch or join point, for the types in `entry_types`.

    Attributes:
        covered_pcs: The instructions that it replaces, including those of if-converted branches.
        node_counts: For each of `covered_pcs`, the number of nodes in `graph` after that instruction.
        loads: By slot index, a traced value whose parts are inputs of `graph`.
        is_set_inputs: By slot index, the bool input that tells whether a blob that may be unset has a value.
        stores: By slot index, a traced value, or None to unset the blob.
        dead_inputs: The slots of `loads` whose old values are dead after the block.
        sunk_stores: The slots of `stores` that are needed only on a loop's last iteration, or before a pause.
        deferred_stores: By slot index, the arrays that the runtime computes only if something reads them.
        is_last_iteration: In the header of a loop with sunk stores, the node that is true on its last iteration.
        memoized_nodes: The arrays that change only with the scalars that they read, and in few iterations of a loop.
        can_raise: Whether the interpreter may raise an error after one of the guards has failed.
        condition: The node that selects the second of `successors` if it is true, and else the first.
    """

    pc: int
    entry_types: TypeEnvironment
    graph: Graph = dataclasses.field(default_factory=Graph)
    covered_pcs: list[int] = dataclasses.field(default_factory=list)
    node_counts: list[int] = dataclasses.field(default_factory=list)
    loads: dict[int, Any] = dataclasses.field(default_factory=dict)
    is_set_inputs: dict[int, Node] = dataclasses.field(default_factory=dict)
    stores: dict[int, Any] = dataclasses.field(default_factory=dict)
    dead_inputs: set[int] = dataclasses.field(default_factory=set)
    sunk_stores: set[int] = dataclasses.field(default_factory=set)
    deferred_stores: dict[int, Node] = dataclasses.field(default_factory=dict)
    is_last_iteration: Node | None = None
    memoized_nodes: set[Node] = dataclasses.field(default_factory=set)
    can_raise: bool = False
    condition: Node | None = None
    successors: list["Block | Exit"] = dataclasses.field(default_factory=list)

    def clear_trace(self) -> None:
        """Reset all but `pc` and `entry_types`, so that the block can be traced again under the same identity."""
        vars(self).update(vars(Block(self.pc, self.entry_types)))

    def list_successor_blocks(self) -> list["Block"]:
        return [successor for successor in self.successors if isinstance(successor, Block)]

    def list_root_nodes(self) -> list[Node]:
        """Return the nodes that the block computes for their own sake: its guards, stores and conditions."""
        stored_nodes = [part.node for value in self.stores.values() if value is not None for part in get_parts(value)]
        conditions = [node for node in (self.condition, self.is_last_iteration) if node is not None]
        return [*self.graph.guards, *stored_nodes, *conditions]

    def compute_exit_types(self, cfg: ControlFlowGraph) -> TypeEnvironment:
        return {**self.entry_types, **create_environment(cfg, self.stores)}

    @functools.cached_property
    def type_guards(self) -> list[tuple[int, TypeGuard]]:
        """Each slot index of `entry_types`, with the test of a value against its type."""
        return [(index, create_type_guard(abstract_value)) for index, abstract_value in self.entry_types.items()]
