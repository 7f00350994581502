"""Store sinking. In a counted loop without branches, an array that no later instruction reads can be observed only
after the last iteration, at a pause or after an error. Its store is skipped on other iterations.
"""

import math
from collections import defaultdict

from netbuilder.program_ir.cfg import LoopSpan
from netbuilder.tracing import Tracer

from ..blocks import Block
from ..placement import Placement
from ..regions import Region
from .lookahead_guards import add_lookahead_guards

MIN_SUNK_ELEMENT_COUNT = 256  # a smaller store costs less than the test that skips it


def sink_stores(region: Region) -> None:
    """Set `sunk_stores` of each block, and clear `is_last_iteration` in the loops that have none."""
    blocks_by_loop: dict[LoopSpan, list[Block]] = defaultdict(list)
    for block in region.blocks:
        loop = region.cfg.instructions[block.pc].loop
        if loop is not None and loop in region.cfg.branchless_counted_loops:
            blocks_by_loop[loop].append(block)
    for loop, blocks in blocks_by_loop.items():
        _sink_loop_stores(region, loop, blocks)


def _sink_loop_stores(region: Region, loop: LoopSpan, blocks: list[Block]) -> None:
    headers = [block for block in blocks if block.is_last_iteration]
    bodies = [block for block in blocks if not block.is_last_iteration]
    if all(map(_is_whole_body, bodies)):
        header_stores = {slot_index for header in headers for slot_index in header.stores}
        for body in bodies:
            candidates = _find_dead_array_stores(region, body)
            if candidates and (not body.can_raise or _guard_next_iteration(region, loop, body, header_stores)):
                body.sunk_stores = candidates
    if not any(body.sunk_stores for body in bodies):
        for header in headers:
            header.is_last_iteration = None


def _is_whole_body(block: Block) -> bool:
    """Return whether `block` leads straight back to a loop header, and allocates nothing of dynamic size."""
    successor = block.successors[0]
    if not isinstance(successor, Block) or successor.is_last_iteration is None:
        return False
    return not any(node.allocation_hazards for node in block.graph.nodes)


def _find_dead_array_stores(region: Region, body: Block) -> set[int]:
    live_mask = region.cfg.live_masks[body.successors[0].pc]
    return {
        slot_index
        for slot_index, value in body.stores.items()
        if isinstance(value, Tracer) and _may_be_large(value) and not live_mask >> slot_index & 1
    }


def _may_be_large(array: Tracer) -> bool:
    sizes = (size if isinstance(size, int) else MIN_SUNK_ELEMENT_COUNT for size in array.node.shape)
    return math.prod(sizes) >= MIN_SUNK_ELEMENT_COUNT


def _guard_next_iteration(region: Region, loop: LoopSpan, body: Block, header_stores: set[int]) -> bool:
    if region.placement is not Placement.HOST:  # a device stores every array anyway
        return False
    assert loop.counter is not None
    return add_lookahead_guards(region.cfg, body, loop.counter, header_stores)
