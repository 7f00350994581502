"""Tracing instructions, one after the other, into the graph of a block."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from netbuilder.operators import Trait
from netbuilder.operators.caffe2.control_flow import CountPass, evaluate_condition
from netbuilder.program_ir.cfg import Apply, ConditionalBranch, ControlFlowGraph, Instruction
from netbuilder.tensor_ir import BOOL, Node, Untraceable, primitives
from netbuilder.tracing import Tracer, create_placeholder, to_tracer
from netbuilder.values import assemble_parts, get_parts, get_value_type

from .blocks import Block
from .placement import Placement

# Traces both arms of a branch on a condition and returns the pc of their join point, or returns None.
BranchConverter: TypeAlias = Callable[["BlockTracer", ConditionalBranch, Tracer], int | None]


class BlockTracer:
    """Fills in the graph, the loads and the condition of one block.

    Attributes:
        written: By slot index, the traced value that the instructions so far have assigned, or None if they unset it.
        converted_pcs: The instructions in the arms of the branch that was last if-converted.
    """

    def __init__(
        self, cfg: ControlFlowGraph, block: Block, span: range, placement: Placement, convert_branch: BranchConverter
    ) -> None:
        self.cfg = cfg
        self.block = block
        self.span = span
        self.written: dict[int, Any] = {}
        self.converted_pcs: set[int] = set()
        self._placement = placement
        self._convert_branch = convert_branch
        self._update_dependents: set[Node] = set()  # the in-place updates of inputs, and the nodes that depend on one
        self._scanned_node_count = 0

    def trace_instruction(self, instruction: Instruction) -> list[int] | None:
        """Trace `instruction` and return the pcs that may follow it, or None if it must start a new block."""
        if instruction.fallback_reason:
            raise Untraceable(instruction.fallback_reason)
        if isinstance(instruction, ConditionalBranch):
            return self._trace_branch(instruction)
        if isinstance(instruction, Apply):
            return self._trace_call(instruction)
        return instruction.targets

    def pop_converted_pcs(self) -> list[int]:
        """Return the pcs that the last instruction has covered besides its own."""
        pcs = sorted(self.converted_pcs)
        self.converted_pcs = set()
        return pcs

    def load_slot(self, slot_index: int, allows_unset: bool = False, reads_type_only: bool = False) -> Any:
        """Return the traced value of a slot, or None if it is unset and `allows_unset`."""
        if slot_index in self.cfg.constants:
            return _convert_to_traced(self.cfg.constants[slot_index])
        value = (
            self.written[slot_index] if slot_index in self.written else self._load_input(slot_index, reads_type_only)
        )
        if value is None and not allows_unset:
            raise NameError(f"it reads the blob {self.cfg.blob_names[slot_index]!r}, which has no value")
        return value

    def has_guard_after_update(self) -> bool:
        """Return whether a guard now depends on an in-place update that an earlier instruction has made.

        An input's buffer can be overwritten only after the last guard of the block, so such a guard needs a new block.
        """
        graph = self.block.graph
        has_earlier_update = bool(self._update_dependents)
        guards = list(graph.guards)
        for node in graph.nodes[self._scanned_node_count :]:
            guards += node.allocation_hazards
            updates_input = node.base is not None and node.base.primitive is primitives.INPUT
            if updates_input or not self._update_dependents.isdisjoint(node.dependencies):
                self._update_dependents.add(node)
        self._scanned_node_count = len(graph.nodes)
        return has_earlier_update and not self._update_dependents.isdisjoint(guards)

    def _trace_call(self, instruction: Apply) -> list[int] | None:
        block = self.block
        operator = instruction.call.operator
        guard_count = len(block.graph.guards)
        allows_unset = operator.takes == "unset"
        reads_type_only = allows_unset and not instruction.writes
        operands = [self.load_slot(slot_index, allows_unset, reads_type_only) for slot_index in instruction.reads]
        results = [_convert_to_traced(result) for result in instruction.function(*operands)]

        fallback_reason = self._placement.get_fallback_reason(instruction.call, [*operands, *results])
        if fallback_reason:
            raise Untraceable(fallback_reason)
        if self.has_guard_after_update():
            return None

        self.written.update(zip(instruction.writes, results, strict=True))
        # The results of a loop counter are in range, even where its guards fail.
        if len(block.graph.guards) > guard_count and not operator.has_trait(Trait.LOOP_COUNTER):
            block.can_raise = True
        if operator is CountPass and instruction.loop in self.cfg.branchless_counted_loops:
            next_count, limit = results[1], operands[1]
            block.is_last_iteration = to_tracer(next_count >= limit).node
        return instruction.targets

    def _trace_branch(self, branch: ConditionalBranch) -> list[int] | None:
        value = self.load_slot(branch.reads[0], allows_unset=branch.unset_is_false)
        if value is None:
            return branch.targets[:1]
        condition = to_tracer(evaluate_condition(value)).node
        if self.has_guard_after_update():
            return None
        if condition.primitive is primitives.CONSTANT:
            return [branch.targets[bool(condition.params.value)]]
        join_pc = self._convert_branch(self, branch, Tracer(condition))
        if join_pc is not None:
            return [join_pc]
        self.block.condition = condition
        return branch.targets

    def _load_input(self, slot_index: int, reads_type_only: bool) -> Any:
        """Return the value that a slot has at the entry of the block, or None if it is unset there."""
        block = self.block
        value_type, may_be_unset, constant = block.entry_types[slot_index]
        if value_type is None:
            return None
        if not value_type.is_traceable:
            raise Untraceable("it reads a blob that is neither numbers nor booleans")
        if constant is not None:
            ((dtype, _, category),) = value_type.parts
            return Tracer(block.graph.add_constant(np.asarray(constant, dtype)), category)
        if slot_index not in block.loads:
            block.loads[slot_index] = create_placeholder(value_type)
        if may_be_unset and not reads_type_only:
            if slot_index not in block.is_set_inputs:
                block.is_set_inputs[slot_index] = block.graph.add_input(BOOL, ())
            block.graph.add_guard(block.is_set_inputs[slot_index])
        return block.loads[slot_index]


def _convert_to_traced(value: Any) -> Any:
    """Return `value` with a tracer for each of its parts."""
    if value is None:
        return None
    value_type = get_value_type(value)
    if not value_type.is_traceable:
        raise Untraceable("it gives a blob that is neither numbers nor booleans")
    return assemble_parts(value_type.container, [to_tracer(part) for part in get_parts(value)])
