"""Partial dead-code elimination: marking the work that only sunk outputs need, which most iterations can skip."""

from netbuilder.tensor_ir import Node, primitives

from ..schedule import Kernel, Schedule


def mark_partially_dead_code(schedule: Schedule) -> None:
    """Set `is_sunk` and `sunk_members` of the kernels."""
    if not schedule.options.sunk_output_indices:
        return
    live_nodes = schedule.required_outputs
    for step in reversed(schedule.steps):
        if isinstance(step, Kernel) and not step.is_hoisted:
            if all(member.shape and member not in live_nodes for member in step.members):
                step.is_sunk = True
                continue
            step.sunk_members = {
                member for member in step.stored if member not in live_nodes and _can_skip_store(member)
            }
        live_nodes.update(step.reads)


def _can_skip_store(member: Node) -> bool:
    """A partial update and a reduction also read their own buffers."""
    return not member.base and member.primitive is not primitives.REDUCE
