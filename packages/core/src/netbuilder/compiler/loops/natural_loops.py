"""The loops among the blocks of a region. Versions of one block can belong to different loops, or to none."""

import dataclasses
import graphlib
from collections.abc import Collection
from typing import TypeAlias

from netbuilder.program_ir.cfg import ControlFlowGraph, LoopHeader

from ..blocks import Block
from .nest import LoopRejected


@dataclasses.dataclass(eq=False)
class NaturalLoop:
    """The `blocks` on the cycles through `header`. `members` has them in topological order, inner loops as one item.

    If an edge leads into the middle of an inner loop, the rest of that iteration is among the members too.
    """

    header: Block
    blocks: list[Block]
    members: list["Member"]


Member: TypeAlias = Block | NaturalLoop


def find_natural_loop(cfg: ControlFlowGraph, header: Block, candidates: Collection[Block]) -> NaturalLoop | None:
    """Return the loop of `header` within the blocks `candidates`, or None if there is no such loop."""
    instruction = cfg.instructions[header.pc]
    if not isinstance(instruction, LoopHeader) or instruction.loop is None:
        return None
    span = range(header.pc, instruction.loop.end_pc)
    blocks = _find_cycle_blocks(header, {block for block in candidates if block.pc in span})
    if not blocks:
        return None

    owners: dict[Block, Member] = {}
    for block in sorted(blocks, key=lambda item: item.pc):
        if block not in owners:
            inner_loop = None if block is header else find_natural_loop(cfg, block, set(blocks) - {header, *owners})
            owners.update(dict.fromkeys(inner_loop.blocks, inner_loop) if inner_loop else {block: block})
    return NaturalLoop(header, blocks, _sort_members(header, owners))


def _find_cycle_blocks(header: Block, candidates: set[Block]) -> list[Block]:
    """Return the candidates that `header` reaches and that reach it, in breadth-first order."""
    reachable = [header]
    predecessors: dict[Block, list[Block]] = {header: []}
    for block in reachable:
        for successor in block.list_successor_blocks():
            if successor in candidates:
                if successor not in predecessors:
                    reachable.append(successor)
                predecessors.setdefault(successor, []).append(block)

    on_cycle: set[Block] = set()
    pending = list(predecessors[header])
    while pending:
        block = pending.pop()
        if block not in on_cycle:
            on_cycle.add(block)
            pending += predecessors[block]
    return [block for block in reachable if block in on_cycle]


def _sort_members(header: Block, owners: dict[Block, Member]) -> list[Member]:
    sorter = graphlib.TopologicalSorter[Member]({header: []})
    members: list[Member] = [header]
    for member in members:
        blocks = member.blocks if isinstance(member, NaturalLoop) else [member]
        for successor in (successor for block in blocks for successor in block.list_successor_blocks()):
            if successor in owners and successor is not header and successor not in blocks:
                target = _find_entered_member(owners[successor], successor)
                sorter.add(target, member)
                if target not in members:
                    members.append(target)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        raise LoopRejected("the types of its blobs alternate") from None


def _find_entered_member(owner: Member, block: Block) -> Member:
    """Return the member of `owner`, at any depth, that starts with `block`."""
    while isinstance(owner, NaturalLoop) and owner.header is not block:
        loops = (member for member in owner.members if isinstance(member, NaturalLoop) and block in member.blocks)
        inner_loop = max(loops, key=lambda loop: len(loop.blocks), default=None)
        owner = inner_loop or block
    return owner
