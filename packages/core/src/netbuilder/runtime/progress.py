"""The progress of counted loops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netbuilder.program_ir.cfg import ControlFlowGraph, LoopSpan
from netbuilder.values.slots import BlobSlot


class Progress(NamedTuple):
    """Iteration counts of a counted loop."""

    done: int  # the completed iterations, which is also the index of the current one
    total: int


def read_loop_progress(loop: LoopSpan, slots: Sequence[BlobSlot], pc: int = 0) -> Progress | None:
    """Return the progress of `loop` for a thread that is before `pc`, or None if it has no integer counter."""
    counts = [np.asarray(slots[slot_index].value) for slot_index in loop.counter or ()]
    if not counts or any(count.size != 1 or count.dtype.kind != "i" for count in counts):
        return None
    count, total = (int(count.item()) for count in counts)
    includes_current_iteration = loop.counter_pc is not None and pc > loop.counter_pc
    return Progress(min(count - includes_current_iteration, total), total)


def read_nested_progress(cfg: ControlFlowGraph, pc: int, slots: Sequence[BlobSlot]) -> list[Progress | None]:
    """Return the progress of each loop around `pc`, outermost first."""
    innermost_loop = cfg.instructions[pc].loop if pc < len(cfg.instructions) else None
    loops = innermost_loop.list_enclosing_loops() if innermost_loop else []
    return [read_loop_progress(loop, slots, pc) for loop in reversed(loops)]
