"""Evaluating loops: as run-time loops, or unrolled."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from netbuilder.extend.values import get_value_type

from .. import syntax
from ..constant_folding import MAX_UNROLLED_ITERATIONS
from ..emitter import make_operator
from ..errors import Unstageable
from ..object_model import StagedValue
from . import assignment, expressions, host_statements, iteration
from .counted_iterables import CountedIterable, is_countable
from .flow import BlockTerminated, StagedBlock, Target, find_target
from .frame import Execution, Frame
from .generators import GeneratorObject, StagedIterator

_MAX_ITERATIONS_WITH_HOST_CALLS = 100  # a longer loop over scalars that calls Python each time is faster as Python


@contextlib.contextmanager
def _open_loop(frame: Frame, node: ast.For | ast.While, header: ast.expr) -> Iterator[tuple[StagedBlock, StagedBlock]]:
    """Yield a run-time loop, and the block that `break` leaves."""
    with contextlib.ExitStack() as stack:
        outer_block = stack.enter_context(StagedBlock(frame, [node]).stage_body()) if node.orelse else None
        returns = syntax.find_jumps(node.body) & {ast.Return}
        with StagedBlock(frame, [header, *node.body], is_loop=True).stage_body(jumps=returns) as loop:
            frame.begin_iteration(node)
            yield loop, outer_block or loop
        _check_host_calls(frame, node, loop)
        if outer_block:
            for _ in frame.execute_block(node.orelse):
                raise Unstageable("it yields in the `else` of a loop", needs_whole_function=True)


def _check_host_calls(frame: Frame, node: ast.For | ast.While, loop: StagedBlock) -> None:
    """Raise `Unstageable` if the loop is faster as Python than with a host call in each compiled iteration."""
    options, definition = frame.session.options, frame.definition
    is_mostly_complex = 2 * loop.complex_operation_count > loop.array_operation_count
    is_scalar = loop.has_unconditional_host_call and not (loop.has_inner_loop or loop.array_operation_count)
    if not (is_mostly_complex or is_scalar) or options.is_strict:
        return
    is_short = isinstance(loop.iteration_count, int) and loop.iteration_count <= _MAX_ITERATIONS_WITH_HOST_CALLS
    is_watched = not syntax.find_assigned_names([node]).keys().isdisjoint(options.watched_names)
    is_in_generator = definition is not None and definition.is_generator and not definition.is_internal
    if (is_short and not is_mostly_complex) or is_watched or is_in_generator:
        return
    if not (loop.uses_builder or host_statements.uses_builder(frame, node)):
        raise Unstageable("each iteration of the loop calls Python, and it has no array operations to compile")


def _execute_body(frame: Frame, body: Sequence[ast.stmt], exit_block: StagedBlock) -> Execution:
    with Target(frame, ast.Break, body, exit_block).enter_scope():
        yield from _execute_iteration(frame, body)


def _execute_iteration(frame: Frame, body: Sequence[ast.stmt]) -> Execution:
    with Target(frame, ast.Continue, body).enter_scope():
        yield from frame.execute_block(body)


def execute_while(frame: Frame, node: ast.While) -> Execution:
    with _open_loop(frame, node, node.test) as (loop, exit_block):
        condition = expressions.evaluate_condition(frame, node.test)
        if condition is not True:
            loop.emit_exit_unless(frame.session.emitter.get_blob(frame.session.emitter.to_value(condition)))
        yield from _execute_body(frame, node.body, exit_block)


def execute_for(frame: Frame, node: ast.For) -> Execution:
    items = iteration.prepare_for_loop(frame, frame.evaluate_expression(node.iter))
    frame.set_location(node)
    if isinstance(items, GeneratorObject):
        yield from _execute_over_generator(frame, node, items)
    elif _is_unrolled(frame, node, items):
        yield from _unroll_loop(frame, node, items)
    elif is_countable(frame, items):
        yield from _execute_counted_loop(frame, node, items)
    else:
        yield from _execute_over_object(frame, node, items)


def _get_loop_node(frame: Frame, node: ast.For) -> Any:
    """Return what identifies the loop in decisions. One loop of a built-in serves many calls."""
    return node if frame.has_own_lines else (node, frame.session.node)


def _is_unrolled(frame: Frame, node: ast.For, items: Any) -> bool:
    if _get_loop_node(frame, node) in frame.session.decisions.unrolled_loops:
        return True
    if not is_countable(frame, items):
        return not isinstance(items, StagedValue)
    is_internal = frame.definition is not None and frame.definition.is_internal
    return is_internal and isinstance(items, range) and len(items) <= MAX_UNROLLED_ITERATIONS


def _execute_counted_loop(frame: Frame, node: ast.For, items: Any) -> Execution:
    emitter = frame.session.emitter
    iterable = CountedIterable(frame, items)
    length = iterable.emit_length()
    counter_value = emitter.emit_constant(0)
    counter = emitter.get_version(counter_value.name)
    counter.abstract_value, counter.is_exact = get_value_type(0), False
    static_length = iterable.get_static_length()
    with _open_loop(frame, node, node.target) as (loop, exit_block):
        loop.loop_node = _get_loop_node(frame, node)
        loop.iteration_count = length if static_length is None else static_length
        if iterable.may_grow:
            length, loop.loop_node = iterable.emit_length(), None
        emitter.add_operator(
            make_operator(
                "CountPass", [counter_value.name, emitter.get_blob(length)], [loop.stop_blob, counter_value.name]
            )
        )
        emitter.versions[counter_value.name].counted_loop = loop
        if not static_length:
            loop.record_exit()
        loop.end_net()
        assignment.assign_target(frame, node.target, iterable.emit_item(counter_value))
        yield from _execute_body(frame, node.body, exit_block)


_EXHAUSTED = object()


def _advance_iterator(iterator: Iterator[Any]) -> tuple[bool, Any]:
    item = next(iterator, _EXHAUSTED)
    return (False, None) if item is _EXHAUSTED else (True, item)


def _execute_over_object(frame: Frame, node: ast.For, items: StagedValue) -> Execution:
    host, reason = frame.session.host, "it iterates over a Python object"
    iterator = host.emit_call(
        iter, [items], reason=reason, is_item_access=items.object_type in (list, dict, set, tuple)
    )
    iterator.origin_items, iterator.object_type = [items], object
    with _open_loop(frame, node, node.target) as (loop, exit_block):
        is_builtin = items.object_type in (list, dict, set, tuple)
        has_item, item = host.emit_call(
            _advance_iterator, [iterator], title="next", reason=reason, result_count=2, is_item_access=is_builtin
        )
        loop.emit_exit_unless(has_item.name)
        assignment.assign_target(frame, node.target, item)
        yield from _execute_body(frame, node.body, exit_block)


def _unroll_loop(frame: Frame, node: ast.For, items: Any) -> Execution:
    iterator = iteration.iterate_items(frame, items)
    with Target(frame, ast.Break, [node.target, *node.body, *node.orelse]).enter_scope() as target:
        for item in iterator:
            frame.begin_iteration(node)
            assignment.assign_target(frame, node.target, item)
            yield from _execute_iteration(frame, node.body)
        yield from _execute_else(frame, node, target)
    if target.region and isinstance(items, StagedIterator):
        items.is_reserved = True  # the number of remaining items is known only at run time


def _execute_else(frame: Frame, node: ast.For, target: Target) -> Execution:
    if not node.orelse:
        return
    if target.region and syntax.find_jumps(node.orelse) - {ast.Return}:
        raise Unstageable("the `else` of the loop has a `break` or a `continue`")
    frame.targets.remove(target)  # a `break` in the `else` belongs to an outer loop
    try:
        yield from frame.execute_block(node.orelse)
    finally:
        frame.targets.append(target)


def _execute_over_generator(frame: Frame, node: ast.For, generator: GeneratorObject) -> Execution:
    """Stage the body of the loop at each `yield` of the generator, inside the regions that are open there."""
    jump_types = syntax.find_jumps(node.body)
    if ast.Return in jump_types:
        find_target(frame, ast.Return).require_region()
    with Target(frame, ast.Break, [node.target, *node.body, *node.orelse]).enter_scope() as target:
        if ast.Break in jump_types:
            target.require_region()
        generator.reserve_for_loop()
        has_item, item = generator.stage_next_item()
        while has_item:
            try:
                frame.begin_iteration(node)
                assignment.assign_target(frame, node.target, item)
                yield from _execute_iteration(frame, node.body)
            except BlockTerminated as termination:
                has_item, item = generator.stage_next_item(termination)
            else:
                has_item, item = generator.stage_next_item()
        yield from _execute_else(frame, node, target)
