"""Jump threading: edges bypass the jumps and the branches whose outcome is known.

Steps express `break`, `else` and `return` by setting stop blobs, so this pass recovers the original control flow.
A *flag* is a scratch slot that holds a known bool.
"""

import heapq
from typing import TypeAlias

from netbuilder.operators import Trait

from ..cfg import Apply, ConditionalBranch, ControlFlowGraph, Instruction, Jump, contains_slot

Flags: TypeAlias = dict[int, bool]


def thread_jumps(cfg: ControlFlowGraph) -> None:
    """Propagate flags through `cfg`, and retarget its instructions in place."""
    instructions = cfg.instructions
    last_test_pcs = {item.reads[0]: pc for pc, item in enumerate(instructions) if isinstance(item, ConditionalBranch)}
    entry_flags: dict[int, Flags] = {0: {}}
    new_targets: dict[int, list[int]] = {}
    worklist = [0]
    while worklist and (pc := heapq.heappop(worklist)) < len(instructions):
        new_targets[pc] = []
        for outcome, old_target in enumerate(instructions[pc].targets):
            flags = _compute_edge_flags(cfg, instructions[pc], outcome, entry_flags[pc])
            target = _find_destination(cfg, old_target, flags)
            new_targets[pc].append(target)

            # To keep the states small, drop the flags that no later branch tests.
            flags = {slot: value for slot, value in flags.items() if last_test_pcs.get(slot, -1) >= target}
            previous_flags = entry_flags.get(target)
            if previous_flags is not None:
                flags = dict(flags.items() & previous_flags.items())
            if flags != previous_flags:
                entry_flags[target] = flags
                heapq.heappush(worklist, target)
    for pc, targets in new_targets.items():
        instructions[pc].targets = targets


def skip_dead_flag_stores(cfg: ControlFlowGraph) -> None:
    """Retarget instructions in place, past the stores of flags that are never read. `cfg` must have `live`."""
    for pc in reversed(cfg.list_reachable_pcs()):
        instruction = cfg.instructions[pc]
        instruction.targets = [_find_first_live_pc(cfg, target) for target in instruction.targets]


def _compute_edge_flags(cfg: ControlFlowGraph, instruction: Instruction, outcome: int, entry_flags: Flags) -> Flags:
    """Return the flags on the edge to `instruction.targets[outcome]`."""
    flags = {slot: value for slot, value in entry_flags.items() if slot not in instruction.writes}
    if isinstance(instruction, ConditionalBranch) and contains_slot(cfg.scratch_mask, instruction.reads[0]):
        flags[instruction.reads[0]] = bool(outcome)
    elif (value := _get_stored_flag(cfg, instruction)) is not None:
        flags[instruction.writes[0]] = value
    return flags


def _find_destination(cfg: ControlFlowGraph, pc: int, flags: Flags) -> int:
    """Return the first pc from `pc` on that is neither a jump nor a branch with a known outcome."""
    while pc < len(cfg.instructions):
        instruction = cfg.instructions[pc]
        if isinstance(instruction, Jump):
            pc = instruction.targets[0]
            continue
        if not isinstance(instruction, ConditionalBranch):
            break
        slot = instruction.reads[0]
        condition = flags.get(slot, cfg.constants.get(slot))
        if type(condition) is not bool:
            break
        pc = instruction.targets[condition]
    return pc


def _get_stored_flag(cfg: ControlFlowGraph, instruction: Instruction) -> bool | None:
    """Return the constant bool that `instruction` stores in a scratch slot, or None if it stores none."""
    if isinstance(instruction, Apply) and instruction.call.operator.has_trait(Trait.LITERAL):
        (value,) = instruction.function()
        if type(value) is bool and contains_slot(cfg.scratch_mask, instruction.writes[0]):
            return value
    return None


def _find_first_live_pc(cfg: ControlFlowGraph, pc: int) -> int:
    while pc < len(cfg.instructions):
        instruction = cfg.instructions[pc]
        if _get_stored_flag(cfg, instruction) is None:
            break
        if contains_slot(cfg.live_masks[instruction.targets[0]], instruction.writes[0]):
            break
        pc = instruction.targets[0]
    return pc
