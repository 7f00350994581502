"""Lifting: the blocks of a counted loop as a loop nest, with the results that a strip stores in the frame."""

from netbuilder.program_ir.cfg import contains_slot
from netbuilder.tensor_ir import INT64, Node

from ..codegen.frame_layout import LOST
from ..codegen.region_plan import RegionPlan
from .block_lifting import BlockLifter
from .builder import NestBuilder
from .loop_lifting import LoopLifter
from .natural_loops import NaturalLoop
from .nest import Check, FrameWrite, Loop, LoopNest, LoopRejected, LoopTarget
from .trip_counts import TripCount, find_trip_count
from .values import ValueGraph, list_conjuncts
from .variables import Environment, Unknown, Variable


def lift_loop(plan: RegionPlan, natural_loop: NaturalLoop, target: LoopTarget) -> LoopNest:
    """Return `natural_loop` as a nest, or raise `LoopRejected`."""
    builder = NestBuilder()
    values = builder.values
    block_lifter = BlockLifter(plan, natural_loop, builder)
    loop_lifter = LoopLifter(block_lifter, builder)
    initial: Environment = {variable: _get_initial_value(builder, variable) for variable in block_lifter.variables}
    iteration = loop_lifter.lift_iteration(natural_loop, initial)
    if iteration.latch is None:
        raise LoopRejected("it never repeats")
    if iteration.breaks:
        raise LoopRejected("the type of a blob changes")
    replacements: dict[Node, Node] = {}
    trip_count = iteration.trip_count or _extract_trip_count(values, iteration.loop, replacements)

    observable_mask = ~plan.cfg.scratch_mask | plan.cfg.live_masks[natural_loop.header.pc]
    observable = [variable for variable in initial if contains_slot(observable_mask, variable.slot)]
    lost_arrays = _list_lost_arrays(plan, observable, iteration.latch.environment)
    trailing_count = 1 if lost_arrays else 0
    size = iteration.loop.trip_count = values.create_leaf(INT64, 0)
    completed_count = values.create_leaf(INT64, 0)
    results = _list_results(values, observable, loop_lifter.compute_final_values(iteration, completed_count))
    for tag_offset in dict.fromkeys(plan.layout.tag_offsets[array.slot] for array in lost_arrays):
        results.append(FrameWrite(tag_offset, values.create_constant(LOST), values.true))
    nest = LoopNest(
        values=values,
        target=target,
        inputs=builder.inputs,
        size=size,
        remaining_count=trip_count.value,
        loop=iteration.loop,
        body=[iteration.loop],
        results=results,
        covered_pcs=[pc for block in natural_loop.blocks for pc in block.covered_pcs],
        completed_count=completed_count,
        has_break=block_lifter.has_break or iteration.trip_count is None,
        has_branches=sum(block.condition is not None for block in natural_loop.blocks) > 1,
        trailing_count=trailing_count,
        preconditions=[trip_count.is_exact],
    )
    nest.replace_values(replacements)
    return nest


def _extract_trip_count(values: ValueGraph, loop: Loop, replacements: dict[Node, Node]) -> TripCount:
    """Return the bound that one part of the condition of a `while` loop gives, and record that this part is true."""
    checks = (item for item in loop.body if isinstance(item, Check) and item.predicate is values.true)
    for condition in (conjunct for check in checks for conjunct in list_conjuncts(check.condition)):
        trip_count = find_trip_count(values, loop, condition)
        if trip_count is not None:
            replacements.update({condition: values.true, values.invert(condition): values.false})
            return trip_count
    raise LoopRejected("its trip count is unknown")


def _get_initial_value(builder: NestBuilder, variable: Variable) -> Node | Unknown:
    if variable.is_array:
        return Unknown.MAY_BE_OLD
    if variable.tag is not None:
        return builder.values.false
    return builder.read_frame_word(variable.offset, variable.dtype)


def _list_lost_arrays(plan: RegionPlan, variables: list[Variable], latch_environment: Environment) -> list[Variable]:
    """Return the arrays among `variables`. A strip does not store them, so the iteration after it must."""
    arrays = [variable for variable in variables if variable.is_array]
    for array in arrays:
        if latch_environment[array] is Unknown.MAY_BE_OLD:
            raise LoopRejected(f"only some iterations assign the array {plan.cfg.blob_names[array.slot]!r}")
    return arrays


def _list_results(values: ValueGraph, variables: list[Variable], final: Environment) -> list[FrameWrite]:
    results = []
    for variable in variables:
        value = final[variable]
        if not isinstance(value, Node):
            continue
        if variable.tag is None:
            results.append(FrameWrite(variable.offset, value, values.true))
        else:
            results.append(FrameWrite(variable.offset, values.create_constant(variable.tag), value))
    return results
