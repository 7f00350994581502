"""Text forms of regions and schedules, for `explain` and for tests."""

import textwrap
from collections.abc import Iterable
from typing import Any

from netbuilder.tensor_ir import Node, format_node, primitives, topological_sort
from netbuilder.values import get_parts

from .blocks import Block, Exit
from .regions import Region
from .schedule import GuardStep, Kernel, RowTiling, Schedule, ScheduleStep


def format_region(region: Region) -> str:
    """Return each block with its loads, its live nodes, its guards, its stores and its successors."""
    sections = []
    for index, block in enumerate(region.blocks):
        heading = f"block {index} (pc {block.pc}):"
        sections.append(_format_suite(heading, _format_block_body(region, block)))
    return "\n".join(sections)


def format_schedule(schedule: Schedule) -> str:
    """Return the steps of `schedule`, or before kernel fusion its nodes with what the passes have decided so far."""
    if schedule.steps:
        lines = [_format_step(schedule, step) for step in schedule.steps]
    else:
        nodes = schedule.nodes or schedule.graph.nodes
        lines = [
            _format_marked_node(node, realized=node in schedule.realized, hoisted=node in schedule.hoisted)
            for node in nodes
        ]
        lines += [f"guard {guard}" for guard in schedule.guards]
    return "\n".join([*lines, f"return {_format_names(schedule.outputs)}".rstrip()])


def format_row_tiling(tiling: RowTiling) -> str:
    clauses = [f"for each tile of {tiling.tile_size} rows of axis {tiling.rank - 1}"]
    clauses += [f"{member} local" for member in tiling.tile_local_members]
    clauses += [f"{reduction} into {partials}" for reduction, partials in tiling.partial_results.items()]
    return ", ".join(clauses)


def _format_block_body(region: Region, block: Block) -> list[str]:
    def get_blob_name(slot_index: int) -> str:
        return region.cfg.blob_names[slot_index].replace("\0", "#")

    lines = [
        f"{_format_names(_list_part_nodes(value))} = load {get_blob_name(index)}: {block.entry_types[index]}"
        for index, value in block.loads.items()
    ]
    lines += [f"{node} = is_set {get_blob_name(index)}" for index, node in block.is_set_inputs.items()]
    live_nodes = topological_sort(block.list_root_nodes())
    lines += [format_node(node) for node in live_nodes if node.primitive is not primitives.INPUT]
    lines += [f"guard {guard}" for guard in block.graph.guards]
    for index, value in block.stores.items():
        if value is None:
            lines.append(f"unset {get_blob_name(index)}")
        else:
            keyword = "sunk store" if index in block.sunk_stores else "store"
            lines.append(f"{keyword} {get_blob_name(index)} = {_format_names(_list_part_nodes(value))}")

    targets = [_format_successor(region, successor) for successor in block.successors]
    if block.condition is None:
        return [*lines, f"goto {targets[0]}"]
    return [*lines, f"goto {targets[1]} if {block.condition} else {targets[0]}"]


def _format_successor(region: Region, successor: Block | Exit) -> str:
    if isinstance(successor, Block):
        return f"block {region.blocks.index(successor)}"
    reason = f": {successor.reason}" if successor.reason else ""
    return f"exit (pc {successor.pc}, {successor.cause}{reason})"


def _format_step(schedule: Schedule, step: ScheduleStep) -> str:
    if isinstance(step, GuardStep):
        return f"guard {step.node}"
    if not isinstance(step, Kernel):
        return _format_marked_node(step.node, hoisted=step.node in schedule.hoisted)
    if step.row_tiling:
        stages = [_format_step(schedule, stage) for stage in step.stages]
        return _format_suite(f"{format_row_tiling(step.row_tiling)}:", stages)
    if step.combined_partials:
        return f"{step.members[0]} = combine({step.combined_partials})"

    computed_nodes = topological_sort(step.members, set(step.reads))
    lines = [format_node(node) for node in computed_nodes]
    for member in step.stored:
        keyword = "sunk store" if member in step.sunk_members else "store"
        donor = step.input_output_aliases.get(member)
        lines.append(f"{keyword} {member}" if donor is None else f"{keyword} {member} over {donor}")
    marks = _format_marks(hoisted=step.is_hoisted, sunk=step.is_sunk)
    return _format_suite(f"kernel [{_format_names(step.shape)}]:{marks}", lines)


def _format_marked_node(node: Node, **marks: bool) -> str:
    return format_node(node) + _format_marks(**marks)


def _format_marks(**marks: bool) -> str:
    names = [name for name, is_marked in marks.items() if is_marked]
    return f"  # {', '.join(names)}" if names else ""


def _format_suite(heading: str, lines: Iterable[str]) -> str:
    return heading + "\n" + textwrap.indent("\n".join(lines), "    ")


def _format_names(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _list_part_nodes(value: Any) -> list[Node]:
    return [part.node for part in get_parts(value)]
