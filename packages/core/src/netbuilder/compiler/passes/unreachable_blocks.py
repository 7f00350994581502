"""Unreachable-block elimination. A block version is orphaned when its predecessor is traced again with wider types."""

from ..regions import Region


def eliminate_unreachable_blocks(region: Region) -> None:
    """Keep the blocks that are reachable from the entry, and order the rest by pc."""
    entry = region.blocks[0]
    reached = {entry: None}
    worklist = [entry]
    while worklist:
        for successor in worklist.pop().list_successor_blocks():
            if successor not in reached:
                reached[successor] = None
                worklist.append(successor)
    region.blocks = sorted(reached, key=lambda block: (block is not entry, block.pc))
