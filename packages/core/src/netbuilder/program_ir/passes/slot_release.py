"""Release of scratch slots after their last use, so that their buffers are freed early."""

from ..cfg import ControlFlowGraph, decode_slot_mask, encode_slot_mask


def mark_dead_slots(cfg: ControlFlowGraph) -> None:
    """Set `freed_slots` on each reachable instruction of `cfg`, which must have `live_masks`."""
    for pc in cfg.list_reachable_pcs():
        instruction = cfg.instructions[pc]
        occupied_mask = (cfg.live_masks[pc] | encode_slot_mask(instruction.writes)) & cfg.scratch_mask
        instruction.freed_slots = [
            tuple(decode_slot_mask(occupied_mask & ~cfg.live_masks[target])) for target in instruction.targets
        ]
