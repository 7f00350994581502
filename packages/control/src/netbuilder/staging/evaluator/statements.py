"""Evaluating statements. These functions are generators, which yield where a generator of the user's does."""

import ast
import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.errors import NetBuilderError
from netbuilder.extend.building import build_context

from .. import syntax
from ..emitter import NUMBERS
from ..errors import ConcretizationSignal, StagingError, Unstageable, describe_failure
from ..object_model import Instance, StagedValue
from ..overloads.text import Text
from ..regions import TrackedRegion
from . import assignment, builder_calls, definitions, expressions, host_statements, loops, operators
from .flow import JUMPS_OUTERMOST_FIRST, BlockTerminated, StagedBlock, find_assigned_slots, find_target
from .frame import Execution, Frame
from .generators import DELEGATED_ITEM

_HOST_STATEMENTS = {
    ast.Try: "it is a `try` statement",
    ast.TryStar: "it is a `try` statement",
    ast.Match: "it is a `match` statement",
    ast.AsyncFunctionDef: "it defines a coroutine",
}


def run_cell(frame: Frame, body: Sequence[ast.stmt], cell_node: ast.stmt | None) -> Any:
    """Evaluate the statements of a cell, and return the value of the last if that is an expression."""
    session = frame.session
    if cell_node is None:
        return None
    frame.set_location(cell_node)
    if cell_node not in session.decisions.host_nodes and "raise" in np.geterr().values():
        session.run_as_python(cell_node, "NumPy is set to raise floating-point errors")
    if reason := session.decisions.host_nodes.get(cell_node):
        host_statements.run_in_python(frame, cell_node, reason)
        return None
    last = body[-1]
    try:
        for _ in execute_block(frame, body[:-1] if isinstance(last, ast.Expr) else body):
            pass
        if isinstance(last, ast.Expr):
            return _evaluate_result(frame, last.value)
    except BlockTerminated:
        pass
    except Unstageable as error:
        session.run_as_python(cell_node, str(error))
    return None


def _evaluate_result(frame: Frame, node: ast.expr) -> Any:
    frame.begin_statement(node, None)
    if reason := frame.session.decisions.host_nodes.get(_get_statement_key(node)):
        return host_statements.run_in_python(frame, node, reason)
    try:
        result = frame.evaluate_expression(node)
    except (Exception, ConcretizationSignal) as error:
        _fall_back_to_python(frame, node, error, _get_statement_key(node))
        raise
    return None if isinstance(node, ast.Call) and builder_calls.is_builder_object(result) else result


def _get_statement_key(node: ast.expr) -> ast.AST:
    key: ast.AST = syntax.get_cached(node, "statement", lambda: ast.Expr(node))
    return key


def execute_block(frame: Frame, statements: Sequence[ast.stmt]) -> Execution:
    parent = frame.statement
    for statement in statements:
        frame.begin_statement(statement, parent)
        reason = frame.session.decisions.host_nodes.get(statement) or _HOST_STATEMENTS.get(type(statement))
        try:
            if reason:
                _execute_in_python(frame, statement, reason)
            else:
                yield from _execute_statement(frame, statement)
        except (Exception, ConcretizationSignal) as error:
            _fall_back_to_python(frame, statement, error, statement)
            raise
        finally:
            frame.statement = parent


def _fall_back_to_python(frame: Frame, node: ast.stmt | ast.expr, error: BaseException, key: ast.AST) -> None:
    """Restart with `node` as a host call, which has Python's own result or error. Return if that is impossible."""
    session = frame.session
    is_for_caller = isinstance(error, Unstageable) and error.needs_whole_function
    if isinstance(error, NetBuilderError | RecursionError) or is_for_caller or key in session.decisions.host_nodes:
        return
    if host_statements.can_outline(frame, node):
        reason = describe_failure(error)
        if not session.is_restart_requested and host_statements.uses_builder(frame, node):
            if isinstance(error, Unstageable | ConcretizationSignal):
                host_statements.check_builder_use(frame, node, reason)
            raise builder_calls.to_build_error(error) from None
        session.run_as_python(key, reason)


def _execute_in_python(frame: Frame, node: ast.stmt, reason: str) -> None:
    if not host_statements.can_outline(frame, node):
        raise Unstageable(reason, needs_whole_function=True)
    jump_types = syntax.find_jumps([node])
    for jump_type in JUMPS_OUTERMOST_FIRST:
        if jump_type in jump_types and not isinstance(node, ast.Return):
            find_target(frame, jump_type).require_region()
    jump_result = host_statements.run_in_python(frame, node, reason)
    if isinstance(node, ast.Raise):
        raise BlockTerminated
    for jump_type, code in host_statements.JUMP_CODES.items():
        if jump_type in jump_types:
            jump_result[0].may_be_object = False
            result = jump_result[1] if jump_type is ast.Return else None
            if isinstance(node, ast.Return):
                find_target(frame, jump_type).stage_jump(result)
            test = frame.session.emitter.emit("PyOperator", [jump_result[0], code], op="eq")
            with StagedBlock(frame, []).stage_body(test):
                find_target(frame, jump_type).stage_jump(result)


def _execute_statement(frame: Frame, node: ast.stmt) -> Execution:
    match node:
        case ast.Expr(value=ast.Yield(value=value)):
            yield value and frame.evaluate_expression(value)
        case ast.Expr(value=ast.YieldFrom() as delegation):
            yield from loops.execute_for(frame, syntax.get_cached(node, "loop", lambda: _expand_yield_from(delegation)))
        case ast.If():
            yield from _execute_if(frame, node)
        case ast.While():
            yield from loops.execute_while(frame, node)
        case ast.For():
            yield from loops.execute_for(frame, node)
        case ast.Break() | ast.Continue():
            find_target(frame, type(node)).stage_jump()
        case ast.Return():
            find_target(frame, ast.Return).stage_jump(node.value and frame.evaluate_expression(node.value))
        case ast.Assert():
            yield from _execute_if(frame, syntax.get_cached(node, "branch", lambda: _expand_assert(node)))
        case ast.Raise():
            _execute_raise(frame, node)
        case ast.With():
            yield from _execute_with(frame, node.items, node.body)
        case _:
            _execute_simple_statement(frame, node)


def _execute_simple_statement(frame: Frame, node: ast.stmt) -> None:
    """Stage a statement that has no control flow."""
    match node:
        case ast.Expr():
            frame.evaluate_expression(node.value)
        case ast.Assign() | ast.AnnAssign():
            assignment.execute_assignment(frame, node)
        case ast.AugAssign():
            assignment.execute_augmented_assignment(frame, node)
        case ast.FunctionDef():
            frame.store_variable(node.name, definitions.define_function(frame, node))
        case ast.ClassDef():
            frame.store_variable(node.name, definitions.define_class(frame, node))
        case ast.Import() | ast.ImportFrom():
            definitions.execute_import(frame, node)
        case ast.Delete():
            for target in node.targets:
                assignment.delete_target(frame, target)
        case ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            raise Unstageable(f"it is a `{type(node).__name__.lower()}` statement")


def _expand_yield_from(node: ast.YieldFrom) -> ast.For:
    item = ast.Name(DELEGATED_ITEM, ast.Load())
    loop = ast.For(ast.Name(item.id, ast.Store()), node.value, [ast.Expr(ast.Yield(item))], [])
    return ast.fix_missing_locations(ast.copy_location(loop, node))


def _expand_assert(node: ast.Assert) -> ast.If:
    failure = ast.Raise(ast.Call(ast.Name("AssertionError", ast.Load()), [node.msg] if node.msg else [], []))
    return ast.fix_missing_locations(ast.copy_location(ast.If(ast.UnaryOp(ast.Not(), node.test), [failure], []), node))


def _execute_if(frame: Frame, node: ast.If, chain_block: StagedBlock | None = None) -> Execution:
    """Stage an `if`. `chain_block` encloses the if-elif chain, once one of its conditions is a run-time value."""
    condition = expressions.evaluate_condition(frame, node.test)
    frame.set_location(node)
    if not isinstance(condition, StagedValue):
        yield from execute_block(frame, node.body) if condition else _execute_else(frame, node.orelse, chain_block)
    elif node.orelse and chain_block is None:
        condition = operators.to_truth(frame, condition)
        with StagedBlock(frame, [*node.body, *node.orelse]).stage_body() as chain_block:
            yield from _execute_branch(frame, node, condition, chain_block)
        if not chain_block.has_exit:
            raise BlockTerminated
    else:
        yield from _execute_branch(frame, node, condition, chain_block)


def _execute_branch(frame: Frame, node: ast.If, condition: StagedValue, chain_block: StagedBlock | None) -> Execution:
    with StagedBlock(frame, node.body).stage_body(condition):
        yield from execute_block(frame, node.body)
        if chain_block:
            chain_block.emit_exit()
    yield from _execute_else(frame, node.orelse, chain_block)


def _execute_else(frame: Frame, statements: Sequence[ast.stmt], chain_block: StagedBlock | None) -> Execution:
    first = statements[0] if len(statements) == 1 else None
    if isinstance(first, ast.If) and first not in frame.session.decisions.host_nodes:
        frame.set_location(first)
        yield from _execute_if(frame, first, chain_block)
    else:
        yield from execute_block(frame, statements)


def _execute_raise(frame: Frame, node: ast.Raise) -> None:
    """Stage a `raise`. In a region, raising a built-in exception is an operator, which can be compiled and saved."""
    session = frame.session
    call = node.exc if isinstance(node.exc, ast.Call) else None
    error_type = node.exc and frame.evaluate_expression(call.func if call else node.exc)
    name = getattr(error_type, "__name__", "") if isinstance(error_type, type) else ""
    is_builtin = getattr(builtins, name, None) is error_type and issubclass(error_type, Exception)  # type: ignore[arg-type]
    is_internal = frame.definition is not None and frame.definition.is_internal
    if not (is_builtin and (session.emitter.regions or is_internal)) or node.cause or (call and call.keywords):
        raise Unstageable("it raises an exception")
    message = Text.join_items(session, expressions.evaluate_elements(frame, call.args) if call else [], ", ")
    session.emitter.emit_effect("PyRaise", message.values, error=name, template=message.template)
    raise BlockTerminated


def _execute_with(frame: Frame, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> Execution:
    if not items:
        yield from execute_block(frame, body)
        return
    session = frame.session
    manager, target = frame.evaluate_expression(items[0].context_expr), items[0].optional_vars
    inner_nodes = [*items[1:], *body]
    is_block = hasattr(type(manager), "always_runs")  # a block of `ops`, a task or a task group
    if isinstance(manager, Instance) or not builder_calls.is_builder_context(manager):
        raise Unstageable(f"it enters the context manager `{ast.unparse(items[0].context_expr)}`")
    if is_block and syntax.find_jumps(body):
        raise StagingError(
            "break, continue and return cannot exit a block of `ops`; use ops.stop_if, or `if` and `for`"
        )
    outer_scope = session.task_scope
    if is_block and manager.always_runs:
        _enter_task(frame, inner_nodes)
    elif is_block:
        if target:
            assignment.assign_target(frame, target, manager)
        region = TrackedRegion(session, manager.repeats, find_assigned_slots(frame, inner_nodes))
        session.next_block_tracker = region.track_block
        target = None
    source_location, is_terminated = build_context.location, False
    with manager as entered:
        if target:
            assignment.assign_target(frame, target, entered)
        try:
            yield from _execute_with(frame, items[1:], body)
        except BlockTerminated:
            is_terminated = not is_block
        build_context.location = source_location
    session.task_scope = outer_scope
    if is_terminated:
        raise BlockTerminated


def _enter_task(frame: Frame, nodes: Sequence[ast.AST]) -> None:
    session, heap = frame.session, frame.session.heap
    for slot in find_assigned_slots(frame, nodes):  # other threads may change them, so they stop being constants
        item = heap.peek_entry(slot.holder, slot.key)
        if isinstance(item, NUMBERS):
            if slot.is_storage_current and slot.storage_blob:
                value = session.emitter.get_value(slot.storage_blob)
            else:
                value = session.emitter.emit_constant(item)
            heap.set_content(slot, value)
    session.enter_task()
