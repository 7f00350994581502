"""Renders one block plan as a function that the dispatcher calls, and the stages at which that function is suspended.

A block with hoisted kernels has two versions. The *peeled* one runs them and sets their flags. The other one uses their
results, so that later iterations have neither their launches nor their dependencies.
"""

from typing import NamedTuple

from netbuilder.extend.compiler import (
    BlockPlan,
    BufferPool,
    CostModel,
    Edge,
    Exit,
    ExitCause,
    Guard,
    ScalarAssignment,
    SideExit,
)
from netbuilder.extend.tensor_ir import Node, primitives

from . import syntax
from .block_work import BlockWork
from .buffers import format_capacity_test
from .expressions import Evaluator
from .kernel_writer import RuleSet
from .launch_scheduler import ScalarWork
from .source import Source
from .stages import FUEL, BufferRequirement, CudaProgram, LaunchGroup, Stage

# These are estimates. The executor corrects the length of a time slice by the measured time.
COST_MODEL = CostModel(
    block_overhead=300,
    operator_overhead=0,
    kernel_overhead=2000,
    operations_per_unit=200,
    multiply_adds_per_operation=25,
)


class _Spill(NamedTuple):
    """The statement that stores a scalar in the frame, for other segments and for stages."""

    node: Node
    statement: str


class BlockWriter:
    """The function is a sequence of segments. No variable outlives its segment, so a jump can land between two."""

    def __init__(
        self, program: CudaProgram, plan: BlockPlan, rule_set: RuleSet, scratch_pool: BufferPool, is_peeled: bool
    ) -> None:
        self._program = program
        self._plan = plan
        self._rule_set = rule_set
        self._is_peeled = is_peeled
        self._work = BlockWork(program, plan, rule_set, scratch_pool, is_peeled)
        self._lines: list[str] = []
        self._segment = self._create_segment()
        self._spills: list[_Spill] = []
        self._untested_requirements = self._work.requirements
        self._known_sizes: set[Node] = set()
        self._capacity_flag_offset = program.plan.layout.allocate_words()
        program.capacity_flag_offsets.append(self._capacity_flag_offset)
        program.requirements[plan.block] += self._work.requirements

    def render_body(self) -> list[str]:
        for node, tag_offset in self._plan.is_set_flags:
            self._spill_scalar(node, f"f[{tag_offset}] > 0")
        self._emit_capacity_test()
        for scalar_work, groups in self._work.scheduler.iter_dispatches():
            for step in scalar_work:
                self._emit_scalar_work(step)
            self._emit_stages(groups)
        self._emit_terminator()
        self._end_segment()
        assert not self._untested_requirements

        # The last character keeps a backslash in a user's line from continuing the comment.
        comments = [f"// {location} //" for location in self._plan.source_locations]
        dead_spills = {statement for node, statement in self._spills if node not in self._work.addresses.used_nodes}
        return [f"  {line}" for line in comments + self._lines if line.strip() not in dead_spills]

    def _create_segment(self) -> Source:
        return Source(self._work.addresses, self._rule_set.element_rules)

    def _end_segment(self) -> None:
        if self._segment.lines:
            self._lines += self._segment.format_compound_statement()
        self._segment = self._create_segment()

    def _format_exit(self, side_exit: SideExit) -> str:
        return f"return {~self._program.plan.register_side_exit(side_exit)};"

    def _spill_scalar(self, node: Node, value: str) -> None:
        statement = f"*({syntax.format_type(node.dtype)}*)({self._work.addresses.get(node)}) = {value};"
        self._segment.emit(statement)
        self._spills.append(_Spill(node, statement))

    def _emit_scalar_work(self, step: ScalarWork) -> None:
        segment = self._segment
        if isinstance(step, ScalarAssignment):
            segment.local_scalars[step.node] = value = Evaluator(segment).evaluate(step.value)
            self._spill_scalar(step.node, value)
        elif isinstance(step, Guard):
            segment.emit(f"if (!{segment.get_scalar(step.condition)}) {self._format_exit(step.side_exit)}")
        else:
            self._known_sizes.add(step.node)
            self._emit_capacity_test()

    def _emit_capacity_test(self) -> None:
        """Test the requirements whose sizes are now known. If one fails, the host allocates and restarts the block."""
        self._end_segment()
        ready = [requirement for requirement in self._untested_requirements if self._has_known_sizes(requirement)]
        self._untested_requirements = [item for item in self._untested_requirements if not self._has_known_sizes(item)]
        if ready:
            block = self._plan.block
            condition = format_capacity_test(self._segment, ready, self._capacity_flag_offset)
            side_exit = SideExit(Exit(block.pc, ExitCause.OUT_OF_MEMORY), resume_block=block)
            self._segment.emit(f"if ({condition}) {self._format_exit(side_exit)}")
            self._end_segment()

    def _has_known_sizes(self, requirement: BufferRequirement) -> bool:
        sizes = [dim for dim in requirement.shape if isinstance(dim, Node)]
        return all(size in self._known_sizes or size.primitive is primitives.INPUT for size in sizes)

    def _emit_stages(self, groups: list[LaunchGroup]) -> None:
        for group in groups:
            for matmul in group.matmuls:
                if matmul.sizes_offset is not None:
                    for offset, factors in enumerate(matmul.size_factors, matmul.sizes_offset):
                        self._segment.emit(f"f[{offset}] = {self._segment.count_elements(factors)};")
        stages = self._program.stages
        for stage_groups, is_launched in self._work.scheduler.split_into_stages(groups):
            number = len(stages)
            stages.append(Stage(number, self._plan.block, stage_groups, is_launched, self._is_peeled))
            self._end_segment()
            self._lines.append(f"return {number}; after_stage{number}:;")

    def _emit_terminator(self) -> None:
        """Store the blobs, and jump to a successor. The segment loads all of its parameters before the first store."""
        plan = self._plan
        segment = self._segment
        statements = self._format_blob_stores()
        condition = plan.condition and segment.get_scalar(plan.condition)
        if self._is_peeled:
            statements += [f"f[{offset}] = 1;" for offset in plan.hoisting_flag_offsets]
        statements.append(f"f[{FUEL}] -= {self._estimate_cost()};")
        statements.append(f"f[{self._program.visit_count_offsets[plan.block]}]++;")
        jumps = [self._format_jump(edge) for edge in plan.successors]
        if condition:
            statements.append(f"if ({condition}) {{ {jumps[1]} }}")
        segment.emit(*statements, jumps[0])

    def _format_blob_stores(self) -> list[str]:
        statements = []
        for destination, source in self._plan.stored_parts:
            node, offset = destination
            if not node.shape:
                statements.append(
                    f"*({syntax.format_type(node.dtype)}*)(f + {offset}) = {self._segment.get_scalar(source)};"
                )
            for size_offset, size in zip(destination.size_offsets, self._segment.get_sizes(node.shape), strict=True):
                statements.append(f"f[{size_offset}] = {size};")
        return statements + [f"f[{store.tag_offset}] = {store.tag};" for store in self._plan.stores]

    def _estimate_cost(self) -> syntax.Int:
        costs: list[syntax.Int] = [COST_MODEL.estimate_block_overhead(self._plan)]
        for call in self._plan.kernel_calls:
            if self._is_peeled or not call.hoisting:
                costs.append(COST_MODEL.kernel_overhead)
                costs.append(COST_MODEL.estimate_kernel_cost(call.kernel, syntax, self._segment.get_sizes))
        return syntax.add(*costs)

    def _format_jump(self, edge: Edge) -> str:
        if isinstance(edge.target, SideExit):
            return self._format_exit(edge.target)
        jump = f"return {self._program.start_stages[edge.target]};"
        return f"if (f[{FUEL}] <= 0) {self._format_exit(edge.pause)} {jump}" if edge.pause else jump
