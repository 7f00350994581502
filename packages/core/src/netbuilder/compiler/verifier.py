"""The invariants of regions and schedules. The tests verify them after each pass, and a normal run does not."""

import weakref

from netbuilder.tensor_ir import FusionClass, Graph, Node, VerificationError, primitives, topological_sort, verify_graph
from netbuilder.values import get_parts

from .abstract_values import AbstractValue, join_environments
from .blocks import Block
from .regions import Region
from .schedule import GuardStep, Kernel, Schedule, ScheduleStep

_verified_signatures: weakref.WeakKeyDictionary[Graph, object] = weakref.WeakKeyDictionary()


def verify_region(region: Region) -> None:
    """Raise `VerificationError` unless each block is well formed, and its successors accept its exit types."""
    for block in region.blocks:
        _verify_new_graph(block.graph)
        _verify_block(block)
        for successor in block.list_successor_blocks():
            _require(successor in region.blocks, f"a successor of the block at pc={block.pc} is not in the region")
            _verify_edge(region, block, successor)


def verify_schedule(schedule: Schedule) -> None:
    """Raise `VerificationError` unless each step reads only nodes that are computed, and buffers that are intact."""
    for output, result in zip(schedule.outputs, schedule.results, strict=True):
        _require(output.dtype == result.dtype, f"output {output} has dtype {output.dtype}, expected {result.dtype}")
    for node in schedule.hoisted.difference(schedule.options.memoized_nodes):
        _verify_hoisted_node(schedule, node)
    if schedule.steps:
        _verify_step_order(schedule)
        _verify_buffer_reuse(schedule)


def _verify_new_graph(graph: Graph) -> None:
    """Nodes are immutable, so a graph that has not changed since an earlier pass needs no second verification."""
    signature = (len(graph.nodes), tuple(graph.guards))
    if _verified_signatures.get(graph) != signature:
        verify_graph(graph)
        _verified_signatures[graph] = signature


def _verify_block(block: Block) -> None:
    label = f"the block at pc={block.pc}"
    expected_count = 1 if block.condition is None else 2
    successor_count = len(block.successors)
    _require(successor_count == expected_count, f"{label} has {successor_count} successors, expected {expected_count}")
    _require(block.sunk_stores <= block.stores.keys(), f"{label} sinks {block.sunk_stores}, which it does not store")
    _require(block.dead_inputs <= block.loads.keys(), f"{label} frees {block.dead_inputs}, which it does not load")

    loaded_parts = [part.node for value in block.loads.values() for part in get_parts(value)]
    bound_inputs = {*topological_sort(loaded_parts), *block.is_set_inputs.values()}
    graph_nodes = set(block.graph.nodes)
    for node in topological_sort(block.list_root_nodes()):
        _require(node in graph_nodes, f"{label} uses {node}, which belongs to another graph")
        _require(
            node.primitive is not primitives.INPUT or node in bound_inputs, f"{label} never loads the input {node}"
        )


def _verify_edge(region: Region, block: Block, successor: Block) -> None:
    exit_types = block.compute_exit_types(region.cfg)
    passed_types = {index: exit_types.get(index, AbstractValue.from_value(None)) for index in successor.entry_types}
    _require(
        join_environments(successor.entry_types, passed_types) == successor.entry_types,
        f"the block at pc={successor.pc} assumes {successor.entry_types}, but pc={block.pc} passes {passed_types}",
    )


def _verify_hoisted_node(schedule: Schedule, node: Node) -> None:
    invariant_inputs = schedule.options.loop_invariant_inputs
    for dependency in topological_sort([node], schedule.hoisted - {node}):
        is_variant = dependency.primitive is primitives.INPUT and dependency not in invariant_inputs
        _require(not is_variant, f"{node} is hoisted, but depends on the input {dependency}, which the loop changes")


def _verify_step_order(schedule: Schedule) -> None:
    computed = {node for node in schedule.nodes if node.primitive.fusion_class is FusionClass.LEAF}
    for step in schedule.steps:
        for source in step.reads:
            _require(source in computed, f"{source} is read before it is computed")
        for node in _list_computed_nodes(step):
            _require(node not in computed, f"{node} is computed twice")
            computed.add(node)
    for output in schedule.outputs:
        _require(output in computed, f"the output {output} is never computed")
    tested_guards = [step.node for step in schedule.steps if isinstance(step, GuardStep)]
    _require(tested_guards == schedule.guards, f"the steps test {tested_guards}, expected {schedule.guards}")


def _verify_buffer_reuse(schedule: Schedule) -> None:
    loop_reads = {source for step in schedule.steps if not _is_hoisted_kernel(step) for source in step.reads}
    overwritten = set[Node]()
    for step in schedule.steps:
        for source in step.reads:
            _require(source not in overwritten, f"{source} is read after its buffer is overwritten")
        if isinstance(step, GuardStep):
            inputs = [node for node in overwritten if node.primitive is primitives.INPUT]
            _require(not inputs, f"the inputs {inputs} are overwritten before the guard {step.node}")
        for donor in step.input_output_aliases.values() if isinstance(step, Kernel) else ():
            is_borrowed = (
                donor.primitive.fusion_class is FusionClass.LEAF and donor not in schedule.options.donatable_inputs
            )
            _require(not is_borrowed, f"{donor} is overwritten, but it is not donatable")
            _require(donor not in schedule.outputs, f"the output {donor} is overwritten")
            is_read_again = donor in schedule.hoisted and donor in loop_reads
            _require(not is_read_again, f"the hoisted {donor} is overwritten, but the next iteration reads it")
            overwritten.add(donor)


def _is_hoisted_kernel(step: ScheduleStep) -> bool:
    return isinstance(step, Kernel) and step.is_hoisted


def _list_computed_nodes(step: ScheduleStep) -> list[Node]:
    if isinstance(step, Kernel):
        return step.members
    return [] if isinstance(step, GuardStep) else [step.node]


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise VerificationError(message)
