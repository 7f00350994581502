"""The choice of the loops that a foreground run executes on its host thread, to save a thread switch for each call."""

from collections.abc import Sized
from typing import NamedTuple

from netbuilder.operators import Trait
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph, Instruction, LoopHeader, LoopSpan

# Of an iteration. Beyond this a thread switch is negligible, and the host thread would be unresponsive.
MAX_ITERATION_WORK = 2000


class HostSlice(NamedTuple):
    """A part of `loop` that the host thread executes. It ends at a loop header once `exit_requests` is not empty."""

    loop: LoopSpan
    exit_requests: Sized

    def ends_before(self, pc: int, instruction: Instruction, has_progress: bool) -> bool:
        if not self.loop.header_pc <= pc < self.loop.end_pc:
            return True
        return has_progress and type(instruction) is LoopHeader and bool(self.exit_requests)


def find_host_loops(cfg: ControlFlowGraph) -> set[LoopSpan]:
    """Return the loops whose outermost loop makes host calls, and has no other operator that may block."""
    loops = [header.loop for header in cfg.instructions if isinstance(header, LoopHeader) and header.loop]
    outermost_loops = {loop for loop in loops if not loop.parent and _suits_host_thread(cfg, loop)}
    return {loop for loop in loops if loop.list_enclosing_loops()[-1] in outermost_loops}


def _suits_host_thread(cfg: ControlFlowGraph, loop: LoopSpan) -> bool:
    body = cfg.instructions[loop.header_pc : loop.end_pc]
    calls = [apply.call for apply in body if isinstance(apply, Apply) and apply.needs_run and apply.is_original]
    has_host_call = any(call.operator.has_trait(Trait.CALLS_HOST) for call in calls)
    return has_host_call and all(call.host_site or call.operator.has_trait(Trait.PRINTS) for call in calls)
