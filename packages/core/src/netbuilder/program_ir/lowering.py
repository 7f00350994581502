"""Lowering of the structured IR of a step to one control-flow graph for each thread."""

import dataclasses
from collections import Counter
from typing import Any

import numpy as np

from netbuilder.operators import Trait
from netbuilder.operators.caffe2.arithmetic import GE
from netbuilder.operators.caffe2.control_flow import CountPass
from netbuilder.operators.python.statements import Constant

from .analysis.liveness import compute_liveness
from .analysis.scratch_slots import compute_scratch_masks
from .analysis.use_def import compute_use_defs
from .binding import bind_call
from .cfg import Apply, ConditionalBranch, ControlFlowGraph, Fork, Instruction, Jump, LoopHeader, LoopSpan
from .passes.jump_threading import skip_dead_flag_stores, thread_jumps
from .passes.slot_release import mark_dead_slots
from .structured import (
    Block,
    Body,
    Branch,
    Break,
    Call,
    Loop,
    Node,
    Parallel,
    StepIR,
    list_children,
    mangle_name,
    walk_calls,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Executable:
    """A top-level step that can run on any workspace which satisfies `step_ir.assumed_existence`."""

    step_ir: StepIR
    cfg: ControlFlowGraph
    private_blobs: frozenset[str]


def lower_to_cfg(step_ir: StepIR) -> Executable:
    """Return the optimized graphs of `step_ir`."""
    executable = build_cfg(step_ir)
    for cfg in executable.cfg.iter_thread_graphs():
        thread_jumps(cfg)
        cfg.live_masks = compute_liveness(cfg)
        if cfg is not executable.cfg:
            cfg.scratch_mask &= ~cfg.live_masks[
                0
            ]  # a thread may be started again, and then read what its last run wrote
        skip_dead_flag_stores(cfg)
        mark_dead_slots(cfg)
    return executable


def build_cfg(step_ir: StepIR) -> Executable:
    """Return the graphs of `step_ir` before any pass. They have `scratch_mask`, but no liveness."""
    slots = _SlotTable(step_ir)
    root = _ThreadLowering(slots, frozenset()).lower_thread(step_ir.body)
    private_blobs = step_ir.private_blobs | slots.loop_blobs

    # The runtime reads the streams and the iteration counters.
    hidden_blobs = private_blobs.difference(step_ir.streams, step_ir.iteration_counters)
    graphs = list(root.iter_thread_graphs())
    for cfg, mask in zip(graphs, compute_scratch_masks(graphs, hidden_blobs), strict=True):
        cfg.scratch_mask = mask
    return Executable(step_ir, root, private_blobs)


class _SlotTable:
    """The numbering of blobs, which the threads of a step share."""

    def __init__(self, step_ir: StepIR) -> None:
        self.names: list[str] = []
        self.constants: dict[int, Any] = {}
        self.loop_blobs: set[str] = set()  # those that implement counted loops
        write_counts = Counter(blob for call in walk_calls(step_ir.body) for blob in call.writes)
        self.single_assignment_temporaries = {blob for blob in step_ir.temporaries if write_counts[blob] == 1}
        self._slots: dict[str, int] = {}

    def get_slot(self, blob: str) -> int:
        if blob not in self._slots:
            self._slots[blob] = len(self.names)
            self.names.append(blob)
        return self._slots[blob]

    def create_loop_blob(self) -> str:
        blob = mangle_name("loop", -2 - len(self.loop_blobs))  # scopes use positive numbers, and streams use -1
        self.loop_blobs.add(blob)
        return blob


class _ThreadLowering:
    """Builds the graph of one thread. `shared_blobs` are those with a writer and an access in different threads."""

    def __init__(self, slots: _SlotTable, shared_blobs: frozenset[str]) -> None:
        self._slots = slots
        self._shared_blobs = shared_blobs
        self._instructions: list[Instruction] = []
        self._loop: LoopSpan | None = None
        self._breaks: list[Instruction] = []  # the jumps out of the innermost block or loop

    def lower_thread(self, root: Node) -> ControlFlowGraph:
        self._emit_instruction(Jump)
        self._lower_body((root,))
        return ControlFlowGraph(self._instructions, self._slots.names, self._slots.constants)

    @property
    def _next_pc(self) -> int:
        return len(self._instructions)

    def _emit_instruction(
        self,
        instruction_type: type[Instruction],
        reads: tuple[str, ...] = (),
        writes: tuple[str, ...] = (),
        **fields: Any,
    ) -> Instruction:
        instruction = instruction_type(
            targets=[self._next_pc + 1],
            loop=self._loop,
            reads=tuple(map(self._slots.get_slot, reads)),
            writes=tuple(map(self._slots.get_slot, writes)),
            **fields,
        )
        if not instruction.fallback_reason and not self._shared_blobs.isdisjoint(reads + writes):
            instruction.fallback_reason = "another thread uses one of its blobs"
        self._instructions.append(instruction)
        return instruction

    def _lower_body(self, body: Body) -> None:
        for node in body:
            match node:
                case Call():
                    self._lower_call(node)
                case Break():
                    self._breaks.append(self._emit_instruction(Jump))
                case Branch():
                    self._lower_branch(node)
                case Parallel():
                    self._lower_parallel(node)
                case Block() | Loop():
                    self._lower_block(node)

    def _lower_block(self, block: Block | Loop) -> None:
        outer_breaks = self._breaks
        self._breaks = []
        if isinstance(block, Loop):
            self._lower_loop(block)
        else:
            self._lower_body(block.body)
        for jump in self._breaks:
            jump.targets = [self._next_pc]
        self._breaks = outer_breaks

    def _lower_call(self, call: Call) -> None:
        function = bind_call(call)
        operator = call.operator
        if operator.has_trait(Trait.LITERAL) and call.outputs[0] in self._slots.single_assignment_temporaries:
            (value,) = function()
            self._slots.constants[self._slots.get_slot(call.outputs[0])] = value
            return
        self._emit_instruction(
            Apply,
            call.reads,
            call.writes,
            call=call,
            function=function,
            donatable_slots=self._list_donatable_slots(call),
            is_original=call.origin is not None and not operator.has_trait(Trait.BOOKKEEPING),
            needs_run="run" in operator.supplied or call.host_site is not None,
            needs_lock=operator.atomic and not self._shared_blobs.isdisjoint(call.writes),
            fallback_reason=_get_fallback_reason(call),
        )

    def _list_donatable_slots(self, call: Call) -> list[int]:
        if call.observer:
            return []  # the observer reads the inputs after the call
        overwritten = [blob for blob in call.outputs if call.inputs.count(blob) == 1]
        return [self._slots.get_slot(blob) for blob in overwritten if blob not in self._shared_blobs]

    def _lower_branch(self, branch: Branch) -> None:
        test = self._emit_instruction(
            ConditionalBranch,
            reads=(branch.condition,),
            unset_is_false=branch.unset_is_false,
            source_location=branch.source_location,
        )
        self._lower_body(branch.then)
        jump_to_end = self._emit_instruction(Jump)
        test.targets.insert(0, self._next_pc)
        self._lower_body(branch.otherwise)
        jump_to_end.targets = [self._next_pc]

    def _lower_loop(self, loop: Loop) -> None:
        body = loop.body
        if loop.iteration_count is not None:
            body = self._lower_loop_bounds(loop.iteration_count) + body
        span = LoopSpan(loop.name, header_pc=self._next_pc, parent=self._loop)
        self._loop = span
        self._emit_instruction(LoopHeader)
        self._lower_body(body)
        self._emit_instruction(Jump).targets = [span.header_pc]
        self._loop = span.parent

        span.end_pc = self._next_pc
        self._detect_counter(span)
        if loop.iteration_counter is not None:
            span.iteration_counter = self._slots.get_slot(loop.iteration_counter)

    def _lower_loop_bounds(self, iteration_count: int) -> Body:
        """Emit the initialization of a counted loop, and return the exit test that starts its body."""
        count, bound, is_done = (self._slots.create_loop_blob() for _ in range(3))
        for blob, value in ((count, 0), (bound, iteration_count)):
            self._lower_call(Call(Constant, (), (blob,), {"value": np.array(value), "kind": "number"}))
        return Call(CountPass, (count, bound), (is_done, count)), Branch(is_done, then=(Break(),))

    def _detect_counter(self, span: LoopSpan) -> None:
        """Set `span.counter` if one of the first two operators of the loop compares a count with a bound."""
        applies = [item for item in self._instructions[span.header_pc :] if isinstance(item, Apply)]
        for apply in [apply for apply in applies if not _is_instrumentation(apply.call)][:2]:
            if apply.loop is span and apply.call.operator in (CountPass, GE):
                span.counter = apply.reads[0], apply.reads[1]
                if apply.call.operator is CountPass:
                    span.counter_pc = apply.targets[0] - 1
                return

    def _lower_parallel(self, parallel: Parallel) -> None:
        use_defs = [compute_use_defs([child]) for child in list_children(parallel)]
        thread_counts = Counter(blob for thread in use_defs for blob in thread.reads | thread.writes)
        written_blobs = (blob for thread in use_defs for blob in thread.writes)
        shared_blobs = self._shared_blobs.union(blob for blob in written_blobs if thread_counts[blob] > 1)

        threads = [_ThreadLowering(self._slots, shared_blobs).lower_thread(thread) for thread in parallel.threads]
        reporters = [
            (_ThreadLowering(self._slots, shared_blobs).lower_thread(reporter), seconds)
            for reporter, seconds in parallel.reporters
        ]
        self._emit_instruction(Fork, threads=threads, reporters=reporters, fallback_reason="it starts threads")


def _is_instrumentation(call: Call) -> bool:
    return call.origin is None and call.definition is not None


def _get_fallback_reason(call: Call) -> str:
    if call.operator.traceable:
        return ""
    return str(call.arguments.get("reason", "it has effects outside the workspace"))
