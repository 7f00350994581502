"""Mapping the state of live threads to another instrumentation of the same step.

The program's own operators have the same order in every instrumentation, so that order identifies them.
"""

from netbuilder.program_ir.cfg import Apply, ControlFlowGraph

from .bound_step import BoundStep
from .progress import read_loop_progress


def transfer_operator_states(old_step: BoundStep, new_step: BoundStep) -> None:
    thread_cfgs = zip(old_step.cfg.iter_thread_graphs(), new_step.cfg.iter_thread_graphs(), strict=True)
    for old_cfg, new_cfg in thread_cfgs:
        for old_pc, new_pc in zip(old_cfg.original_pcs, new_cfg.original_pcs, strict=True):
            old = old_cfg.instructions[old_pc]
            new = new_cfg.instructions[new_pc]
            if isinstance(old, Apply) and isinstance(new, Apply) and old.call in old_step.operator_states:
                new_step.operator_states[new.call] = old_step.operator_states[old.call]


def transfer_thread(
    old_step: BoundStep, new_step: BoundStep, old_cfg: ControlFlowGraph, old_pc: int
) -> tuple[ControlFlowGraph, int]:
    """Return the code and the pc in `new_step` at which a thread continues, and set up the loops that it is in."""
    thread_index = list(old_step.cfg.iter_thread_graphs()).index(old_cfg)
    new_cfg = list(new_step.cfg.iter_thread_graphs())[thread_index]
    new_pc = new_cfg.original_pcs[old_cfg.original_pcs.index(old_pc)]
    _initialize_iteration_counters(new_step, new_cfg, new_pc)
    return new_cfg, new_pc


def _initialize_iteration_counters(step: BoundStep, cfg: ControlFlowGraph, pc: int) -> None:
    """Set the counters that the instrumentation has added to the counted loops around `pc`."""
    innermost_loop = cfg.instructions[pc].loop
    for loop in innermost_loop.list_enclosing_loops() if innermost_loop else ():
        if loop.iteration_counter is None or step.slots[loop.iteration_counter].value:
            continue
        if progress := read_loop_progress(loop, step.slots, pc):
            step.slots[loop.iteration_counter].value = progress.done
