"""If-conversion: a short branch on scalars becomes both of its arms, and a selection among their results.

It runs while a block is traced, because only the trace shows what the arms cost.
"""

from typing import Any

from netbuilder.program_ir.cfg import ConditionalBranch, ControlFlowGraph, LoopHeader
from netbuilder.tensor_ir import FusionClass, Node, Untraceable, primitives
from netbuilder.tracing import Tracer, apply_elementwise
from netbuilder.values import get_value_type

from ..block_tracer import BlockTracer

MAX_ARM_INSTRUCTION_COUNT = 16

# These cost less than a mispredicted branch, and are safe on any operands.
_SPECULATABLE_PRIMITIVES = {
    *primitives.COMPARISONS,
    *primitives.OVERFLOWS,
    primitives.ADD,
    primitives.SUBTRACT,
    primitives.MULTIPLY,
    primitives.NEGATIVE,
    primitives.ABSOLUTE,
    primitives.MINIMUM,
    primitives.MAXIMUM,
    primitives.WHERE,
    primitives.CAST,
    primitives.BITWISE_AND,
    primitives.BITWISE_OR,
    primitives.BITWISE_XOR,
    primitives.INVERT,
    primitives.LEFT_SHIFT,
    primitives.RIGHT_SHIFT,
}


def try_if_conversion(tracer: BlockTracer, branch: ConditionalBranch, condition: Tracer) -> int | None:
    """Trace both arms of `branch` and return the pc of their join point. Return None if the branch must stay."""
    join_pc = find_join_point(tracer.cfg, branch)
    if join_pc is None or join_pc not in tracer.span:
        return None

    graph = tracer.block.graph
    written = tracer.written
    converted_pcs = set(tracer.converted_pcs)
    node_count = len(graph.nodes)
    guard_count = len(graph.guards)
    try:
        _trace_both_arms(tracer, branch, condition, join_pc)
        if all(map(_can_speculate, graph.nodes[node_count:])) and not tracer.has_guard_after_update():
            return join_pc
    except Exception:  # in a block of its own, an arm fails only if it is taken
        pass

    tracer.written = written
    tracer.converted_pcs = converted_pcs
    tracer.block.condition = None
    del graph.guards[guard_count:]
    return None


def find_join_point(cfg: ControlFlowGraph, branch: ConditionalBranch) -> int | None:
    """Return the pc at which the arms of `branch` join, or None if they are too long or one of them has a loop."""
    frontier = set(branch.targets)
    for _ in range(MAX_ARM_INSTRUCTION_COUNT):
        if len(frontier) == 1:
            return frontier.pop()
        pc = min(frontier)
        instruction = cfg.instructions[pc]
        if isinstance(instruction, LoopHeader) or min(instruction.targets) <= pc:
            return None
        frontier.remove(pc)
        frontier.update(instruction.targets)
    return None


def _trace_both_arms(tracer: BlockTracer, branch: ConditionalBranch, condition: Tracer, join_pc: int) -> None:
    written = tracer.written
    false_pc, true_pc = branch.targets
    false_values = _trace_arm(tracer, false_pc, join_pc, written, is_skipped=condition)
    true_values = _trace_arm(
        tracer, true_pc, join_pc, written, is_skipped=apply_elementwise(primitives.INVERT, condition)
    )

    tracer.written = dict(written)
    live_mask = ~tracer.cfg.scratch_mask | tracer.cfg.live_masks[join_pc]
    for slot_index in sorted(false_values.keys() | true_values.keys()):
        if live_mask >> slot_index & 1:
            true_value = _get_arm_result(tracer, true_values, slot_index)
            false_value = _get_arm_result(tracer, false_values, slot_index)
            tracer.written[slot_index] = _select_value(condition, true_value, false_value)


def _trace_arm(
    tracer: BlockTracer, pc: int, join_pc: int, written: dict[int, Any], is_skipped: Tracer
) -> dict[int, Any]:
    """Return the written values after the arm that starts at `pc`. Its guards pass wherever `is_skipped` is true."""
    tracer.written = dict(written)
    guards = tracer.block.graph.guards
    guard_count = len(guards)
    while pc != join_pc:
        tracer.converted_pcs.add(pc)
        targets = tracer.trace_instruction(tracer.cfg.instructions[pc])
        if targets is None or len(targets) != 1:
            raise Untraceable(f"the instruction at pc={pc} ends the block")
        pc = targets[0]
    for index in range(guard_count, len(guards)):
        guards[index] = apply_elementwise(primitives.BITWISE_OR, Tracer(guards[index]), is_skipped).node
    return tracer.written


def _get_arm_result(tracer: BlockTracer, arm_values: dict[int, Any], slot_index: int) -> Any:
    if slot_index in arm_values:
        return arm_values[slot_index]
    if tracer.block.entry_types[slot_index].may_be_unset:
        raise Untraceable(f"slot {slot_index} may be unset after one arm")
    return tracer.load_slot(slot_index)


def _select_value(condition: Tracer, true_value: Any, false_value: Any) -> Any:
    if true_value is false_value:
        return true_value
    is_scalar = isinstance(true_value, Tracer) and not true_value.ndim
    if not is_scalar or get_value_type(true_value) != get_value_type(false_value):
        raise Untraceable(f"the arms give {true_value!r} and {false_value!r}, expected scalars of one type")
    return Tracer(apply_elementwise(primitives.WHERE, condition, true_value, false_value).node, true_value.category)


def _can_speculate(node: Node) -> bool:
    if node.primitive.fusion_class is FusionClass.LEAF:
        return True
    return node.primitive in _SPECULATABLE_PRIMITIVES and not node.shape
