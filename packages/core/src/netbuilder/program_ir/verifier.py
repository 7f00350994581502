"""The invariants of the program IR, as checks that tests run after a pass."""

from collections import Counter
from collections.abc import Iterable

from netbuilder.operators import Trait
from netbuilder.operators.caffe2.control_flow import Do, If, While

from .analysis.liveness import compute_liveness
from .analysis.use_def import compute_use_defs
from .cfg import ConditionalBranch, ControlFlowGraph, LoopHeader, contains_slot
from .printer import format_call
from .structured import Call, Node, Parallel, StepIR, list_children, may_break, walk_calls, walk_nodes


class InvalidProgramError(AssertionError):
    """The IR violates an invariant, so the code that produced it has a bug."""


def verify_nodes(nodes: Iterable[Node]) -> None:
    """Raise `InvalidProgramError` unless `nodes` are a well-formed body of a net or a thread."""
    nodes = list(nodes)
    threads = [child for node in walk_nodes(*nodes) if isinstance(node, Parallel) for child in list_children(node)]
    if any(map(may_break, [*nodes, *threads])):
        raise InvalidProgramError("a Break has no enclosing Block or Loop in its thread")
    for call in walk_calls(*nodes):
        if call.operator in (If, While):
            raise _make_call_error(call, "must be a Branch or a Loop")
        try:
            call.operator.check_call(call.inputs, call.outputs)
            call.operator.check_argument_names(call.arguments)
        except (TypeError, ValueError) as error:
            raise _make_call_error(call, f"does not match its operator: {error}") from error


def verify_structured_ir(step_ir: StepIR) -> None:
    """Raise `InvalidProgramError` unless `step_ir` is well formed, and its scopes and streams are resolved."""
    verify_nodes([step_ir.body])
    for call in walk_calls(step_ir.body):
        if call.operator is Do:
            raise _make_call_error(call, "must be a Block")
        if call.operator.has_trait(Trait.USES_RANDOM_STREAM) and call.stream not in step_ir.streams:
            raise _make_call_error(call, f"has the undeclared stream {call.stream!r}")

    existing_blobs = (blob for blob, exists in step_ir.assumed_existence.items() if exists)
    declared_blobs = step_ir.private_blobs.union(step_ir.created_blobs, existing_blobs)
    use_defs = compute_use_defs([step_ir.body])
    if undeclared_blobs := (use_defs.reads | use_defs.writes) - declared_blobs:
        raise InvalidProgramError(f"the blobs {sorted(undeclared_blobs)} are not declared")

    for node in walk_nodes(step_ir.body):
        if isinstance(node, Parallel):
            _verify_streams_are_disjoint(node)


def verify_cfg(root: ControlFlowGraph) -> None:
    """Raise `InvalidProgramError` unless `root` and the graphs of its threads are ready to run."""
    for cfg in root.iter_thread_graphs():
        for pc in range(len(cfg.instructions)):
            _verify_instruction(cfg, pc)
        _verify_liveness(cfg)


def _make_call_error(call: Call, problem: str) -> InvalidProgramError:
    return InvalidProgramError(f"`{format_call(call)}` {problem}")


def _verify_streams_are_disjoint(parallel: Parallel) -> None:
    thread_counts = Counter[str]()
    for thread in list_children(parallel):
        thread_counts.update({call.stream for call in walk_calls(thread) if call.stream})
    for stream, thread_count in thread_counts.items():
        if thread_count > 1:
            raise InvalidProgramError(f"{thread_count} concurrent threads share the stream {stream!r}")


def _verify_instruction(cfg: ControlFlowGraph, pc: int) -> None:
    instruction = cfg.instructions[pc]
    expected_count = 2 if isinstance(instruction, ConditionalBranch) else 1
    if len(instruction.targets) != expected_count:
        raise InvalidProgramError(f"pc {pc} has the targets {instruction.targets}, expected {expected_count}")
    for target in instruction.targets:
        if not 0 <= target <= len(cfg.instructions):
            raise InvalidProgramError(f"pc {pc} has the target {target}, outside 0 to {len(cfg.instructions)}")
        # Each cycle must contain a safepoint, or a run could not be interrupted.
        if target <= pc and not isinstance(cfg.instructions[target], LoopHeader):
            raise InvalidProgramError(f"pc {pc} has a back edge to pc {target}, which is not a loop header")
    for slot in (*instruction.reads, *instruction.writes):
        if not 0 <= slot < len(cfg.blob_names):
            raise InvalidProgramError(f"pc {pc} accesses slot {slot}, but there are {len(cfg.blob_names)} slots")
    for slot in instruction.writes:
        if slot in cfg.constants:
            raise InvalidProgramError(f"pc {pc} writes the constant {cfg.blob_names[slot]!r}")


def _verify_liveness(cfg: ControlFlowGraph) -> None:
    live = compute_liveness(cfg)
    for pc in cfg.list_reachable_pcs():
        if live[pc] & ~cfg.live_masks[pc]:
            raise InvalidProgramError(
                f"pc {pc} has the live mask {cfg.live_masks[pc]:#b}, expected at least {live[pc]:#b}"
            )
        instruction = cfg.instructions[pc]
        for target, freed_slots in zip(instruction.targets, instruction.freed_slots, strict=False):
            for slot in freed_slots:
                if contains_slot(live[target] | ~cfg.scratch_mask, slot):
                    raise InvalidProgramError(f"pc {pc} frees {cfg.blob_names[slot]!r}, which is live or visible")
