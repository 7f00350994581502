"""Regions: the unit of compilation, which is a range of instructions as a graph of blocks."""

import dataclasses
import functools
import graphlib
from collections.abc import Iterator

from netbuilder.program_ir.cfg import ControlFlowGraph, LoopHeader
from netbuilder.tensor_ir import Node
from netbuilder.values import get_parts

from .blocks import Block, Exit
from .placement import Placement


@dataclasses.dataclass(eq=False)
class Region:
    """The blocks that are reachable within the instructions `span` of `cfg`. The first of `blocks` is the entry."""

    cfg: ControlFlowGraph
    span: range
    blocks: list[Block]
    placement: Placement = Placement.HOST
    demanded_slots: frozenset[int] | None = None  # if stores may be deferred, the slots whose stores must not be

    def list_entry_blocks(self) -> list[Block]:
        """Return the blocks at which a run can enter: the first, and those at loop headers."""
        return [
            block
            for block in self.blocks
            if block is self.blocks[0] or isinstance(self.cfg.instructions[block.pc], LoopHeader)
        ]

    def iter_exits(self) -> Iterator[Exit]:
        for block in self.blocks:
            yield from (successor for successor in block.successors if isinstance(successor, Exit))

    @functools.cached_property
    def mutated_slots(self) -> set[int]:
        """The indices of the slots that it writes, or whose buffers it may reuse."""
        return {index for block in self.blocks for index in (*block.stores, *block.dead_inputs)}

    @functools.cached_property
    def slots_mutated_in_cycles(self) -> dict[Block, set[int]]:
        """For each block on a cycle, the slots that may change between two of its executions in one run."""
        successors = {block: block.list_successor_blocks() for block in self.blocks}
        predecessors: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in self.blocks:
            for successor in successors[block]:
                predecessors[successor].append(block)

        mutated_slots: dict[Block, set[int]] = {}
        for header in self.list_entry_blocks():
            if header not in mutated_slots:
                component = _find_reachable_blocks(header, successors) & _find_reachable_blocks(header, predecessors)
                slots = {index for block in component for index in (*block.stores, *block.dead_inputs)}
                mutated_slots.update(dict.fromkeys(component, slots))
        return mutated_slots

    def find_invariant_inputs(self, block: Block) -> set[Node]:
        """Return the inputs of `block`, with their sizes, that none of the loops around it changes."""
        invariants: set[Node] = set()
        if self.has_loop and self.cfg.instructions[block.pc].loop is not None:
            mutated_slots = self.slots_mutated_in_cycles.get(block, self.mutated_slots)
            for slot, value in block.loads.items():
                if slot not in mutated_slots:
                    for part in get_parts(value):
                        invariants.update([part.node, *part.node.dependencies])
        return invariants

    @functools.cached_property
    def has_loop(self) -> bool:
        edges = {block: block.list_successor_blocks() for block in self.blocks}
        try:
            graphlib.TopologicalSorter(edges).prepare()
        except graphlib.CycleError:
            return True
        return False


def _find_reachable_blocks(start: Block, edges: dict[Block, list[Block]]) -> set[Block]:
    """Return the blocks at the end of a path of at least one edge from `start`."""
    reached: set[Block] = set()
    worklist = list(edges[start])
    while worklist:
        block = worklist.pop()
        if block not in reached:
            reached.add(block)
            worklist += edges[block]
    return reached
