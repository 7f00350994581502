"""Builds the plan of a block: schedules its graph, lowers the steps, and assigns frame words and buffers."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from netbuilder.program_ir.cfg import Apply
from netbuilder.tensor_ir import Graph, Node, primitives, topological_sort
from netbuilder.values import get_parts, get_value_type

from ..blocks import Block, Exit, ExitCause
from ..pipeline import schedule_graph
from ..regions import Region
from ..schedule import GuardStep, ScalarStep, Schedule, ScheduleOptions, ScheduleStep
from .block_plan import (
    AllocationBarrier,
    BlobStore,
    BlockPlan,
    Edge,
    FrameValue,
    Guard,
    Hoisting,
    KernelCall,
    PlanOptions,
    PlanStep,
    SideExit,
    StoredPart,
)
from .buffer_allocation import BufferPool, allocate_buffers
from .frame_layout import UNSET, FrameLayout
from .kernel_lowering import lower_kernel, lower_scalar


class BlockPlanner:
    """Plans the blocks of `region`, which share one frame and one pool of buffers."""

    def __init__(self, region: Region, options: PlanOptions) -> None:
        self.layout = FrameLayout(options.reserved_words)
        self._region = region
        self._options = options
        self._pool = BufferPool(self.layout, options.reuse_delay)

    def plan_block(self, block: Block) -> BlockPlan:
        is_set_flags = [FrameValue(node, self.layout.ensure_tag(slot)) for slot, node in block.is_set_inputs.items()]
        inputs = [part for slot, value in block.loads.items() for part in self._assign_frame_values(slot, value)]
        is_last_iteration = block.is_last_iteration if self._options.sinks_stores else None
        schedule = self._schedule_block(block, is_last_iteration)

        sources = iter(schedule.outputs)
        stores = [self._plan_store(block, slot, sources) for slot in block.stores]
        input_buffers = {node: offset for node, offset in inputs if node.shape}
        stored_parts = [part for store in stores for part in store.parts]
        output_buffers = {source: destination.offset for destination, source in stored_parts if destination.node.shape}
        buffers = allocate_buffers(
            schedule, input_buffers, output_buffers, layout=self.layout, pool=self._pool, options=self._options
        )

        instructions = [self._region.cfg.instructions[pc] for pc in block.covered_pcs]
        calls = [instruction.call for instruction in instructions if isinstance(instruction, Apply)]
        locations = dict.fromkeys(call.source_location for call in calls if call.source_location)
        return BlockPlan(
            block=block,
            source_locations=[location.encode("unicode_escape").decode() for location in locations],
            operator_count=len(calls),
            is_set_flags=is_set_flags,
            inputs=inputs,
            constants=self._add_constants(schedule),
            steps=[self._plan_step(block, schedule, step) for step in schedule.steps],
            buffers=buffers,
            stores=stores,
            condition=block.condition,
            is_last_iteration=is_last_iteration,
            successors=[_plan_edge(block, successor) for successor in block.successors],
        )

    def _assign_frame_values(self, slot: int, value: Any) -> list[FrameValue]:
        offsets = self.layout.ensure_frame_slot(slot, get_value_type(value)).offsets
        return [FrameValue(part.node, offset) for part, offset in zip(get_parts(value), offsets, strict=True)]

    def _is_sunk(self, block: Block, slot: int) -> bool:
        return self._options.sinks_stores and slot in block.sunk_stores

    def _schedule_block(self, block: Block, is_last_iteration: Node | None) -> Schedule:
        """Schedule the parts of the stored values, in order, and then the scalars that select a successor."""
        outputs: list[Node] = []
        sunk_output_indices = set()
        for slot, value in block.stores.items():
            for part in get_parts(value):
                if self._is_sunk(block, slot):
                    sunk_output_indices.add(len(outputs))
                outputs.append(part.node)
        outputs += [node for node in (block.condition, is_last_iteration) if node]

        dead_nodes = [part.node for slot in block.dead_inputs for part in get_parts(block.loads[slot])]
        donatable_inputs = {node for node in dead_nodes if node.shape}
        has_fixed_buffers = self._options.has_fixed_buffers
        options = ScheduleOptions(
            select_matmul_layout=self._options.select_matmul_layout,
            donatable_inputs=donatable_inputs,
            loop_invariant_inputs=self._region.find_invariant_inputs(block),
            memoized_nodes=block.memoized_nodes,
            sunk_output_indices=sunk_output_indices,
            guards_allocations=bool(donatable_inputs) and not has_fixed_buffers,
            fuses_slices=self._options.fuses_slices,
            fuses_rows=self._options.fuses_rows,
        )
        graph = _add_size_barriers(block.graph, outputs) if has_fixed_buffers else block.graph
        return schedule_graph(graph, outputs, options)

    def _plan_store(self, block: Block, slot: int, sources: Iterator[Node]) -> BlobStore:
        value = block.stores[slot]
        tag_offset = self.layout.ensure_tag(slot)
        if value is None:
            return BlobStore(slot, tag_offset, UNSET, changes_tag=True, is_sunk=False, parts=[])
        frame_slot = self.layout.ensure_frame_slot(slot, get_value_type(value))
        on_entry = block.entry_types.get(slot)
        entry_layout = on_entry.type.layout if on_entry and on_entry.type and not on_entry.may_be_unset else None
        return BlobStore(
            slot,
            tag_offset,
            frame_slot.tag,
            changes_tag=entry_layout != frame_slot.layout,
            is_sunk=self._is_sunk(block, slot),
            parts=[StoredPart(destination, next(sources)) for destination in self._assign_frame_values(slot, value)],
        )

    def _add_constants(self, schedule: Schedule) -> list[FrameValue]:
        arrays = [node for node in schedule.realized if node.primitive is primitives.CONSTANT and node.shape]
        arrays.sort(key=lambda node: node.serial)
        return [FrameValue(node, self.layout.add_constant(node.params.value)) for node in arrays]

    def _plan_step(self, block: Block, schedule: Schedule, step: ScheduleStep) -> PlanStep:
        if isinstance(step, GuardStep):
            if step.node in block.graph.guards:
                return Guard(step.node, SideExit(Exit(block.pc, ExitCause.DEOPTIMIZE)))
            return AllocationBarrier(step.node)
        if isinstance(step, ScalarStep):
            return lower_scalar(step, schedule.realized)
        kernel = lower_kernel(step, schedule.realized)
        hoisting = None
        if step.is_hoisted:
            flag_offset = self.layout.allocate_words()
            scalar_offsets = {node: self.layout.allocate_words() for node in kernel.scalar_members}
            key_offsets = {node: self.layout.allocate_words() for node in _list_key_scalars(block, step.members)}
            hoisting = Hoisting(flag_offset, scalar_offsets, key_offsets)
        return KernelCall(kernel, tuple(step.reads), hoisting)


def _list_key_scalars(block: Block, nodes: Sequence[Node]) -> list[Node]:
    """Return the run-time scalars that determine the memoized ones among `nodes`."""
    scalars = []
    pending = [node for node in nodes if node in block.memoized_nodes]
    visited = set(pending)
    while pending:
        node = pending.pop()
        scalars += [x for x in node.dependencies if not x.shape and x.primitive is not primitives.CONSTANT]
        operands = [x for x in dict.fromkeys(node.inputs) if x in block.memoized_nodes and x not in visited]
        visited.update(operands)
        pending += operands
    return list(dict.fromkeys(scalars))


def _plan_edge(block: Block, successor: Block | Exit) -> Edge:
    if isinstance(successor, Exit):
        return Edge(SideExit(successor))
    if successor.pc > max(block.covered_pcs, default=-1):
        return Edge(successor)
    return Edge(successor, pause=SideExit(Exit(successor.pc, ExitCause.PAUSE), resume_block=successor))


def _add_size_barriers(graph: Graph, outputs: Sequence[Node]) -> Graph:
    """Return `graph` with each computed size among its guards, before the first guard or output that depends on it."""
    visited: set[Node] = set()

    def list_new_sizes(roots: Sequence[Node]) -> list[Node]:
        dims = {dim for node in topological_sort(roots, visited) for dim in node.shape}
        sizes = [dim for dim in dims if isinstance(dim, Node) and dim.primitive is not primitives.INPUT]
        return sorted(sizes, key=lambda node: node.serial)

    guards: list[Node] = []
    for guard in graph.guards:
        guards += [*list_new_sizes([guard]), guard]
    guards += list_new_sizes(outputs)
    extended = copy.copy(graph)
    extended.guards = list(dict.fromkeys(guards))
    return extended
