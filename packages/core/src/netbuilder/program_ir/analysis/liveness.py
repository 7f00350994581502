"""Liveness analysis of a control-flow graph."""

from collections.abc import Callable

from ..cfg import ControlFlowGraph, Instruction, encode_slot_mask


def compute_liveness(
    cfg: ControlFlowGraph, live_at_exit: int = 0, counts_reads: Callable[[Instruction, int], bool] | None = None
) -> list[int]:
    """Return, for each pc and for the exit, the mask of the slots that may be read before they are written.

    Args:
        cfg: The graph to analyze. Unreachable instructions get an empty mask.
        live_at_exit: The mask of the slots that are read after the graph has ended.
        counts_reads: Receives an instruction and the mask that is live after it, and returns whether its reads
            count. By default they all do. A larger mask must not turn its result from true to false.
    """
    live = [0] * len(cfg.instructions) + [live_at_exit]
    transfers = []
    for pc in reversed(cfg.list_reachable_pcs()):
        instruction = cfg.instructions[pc]
        transfers.append((pc, instruction, encode_slot_mask(instruction.reads), encode_slot_mask(instruction.writes)))

    has_changed = True
    while has_changed:
        has_changed = False
        for pc, instruction, read_mask, write_mask in transfers:
            live_after = live[instruction.targets[0]] | live[instruction.targets[-1]]
            live_before = live_after & ~write_mask
            if counts_reads is None or counts_reads(instruction, live_after):
                live_before |= read_mask
            if live_before != live[pc]:
                live[pc] = live_before
                has_changed = True
    return live
