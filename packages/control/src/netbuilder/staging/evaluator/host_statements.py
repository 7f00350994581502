"""Statements and expressions that run as Python, each as one host call."""

import ast
from collections.abc import Sequence
from typing import Any

from netbuilder.errors import append_source_location

from .. import syntax
from ..closures import Closure, Definition
from ..errors import StagingError
from ..interface.accessors import MISSING
from ..object_model import CELL_KEY, UNREAD, Undetermined
from .frame import Frame

# What the function for a statement with jumps returns, before the value of a `return`.
NO_JUMP = 0
JUMP_CODES = {ast.Break: 1, ast.Continue: 2, ast.Return: 3}
_FRAME_FUNCTIONS = frozenset(["super", "locals", "eval", "exec", "vars", "dir", "__class__"])
_TITLES = {ast.Try: "try", ast.With: "with", ast.For: "for", ast.While: "while", ast.ClassDef: "class"}


def can_outline(frame: Frame, node: ast.AST) -> bool:
    """Return whether `node` keeps its meaning in a function of its own."""
    if frame.definition is None:
        return True
    if frame.definition.is_internal or syntax.has_yield([node]):
        return False
    return not any(map(_inspects_frame, ast.walk(node)))


def _inspects_frame(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return False
    return node.func.id in ("eval", "exec") or (node.func.id in _FRAME_FUNCTIONS and not node.args)


def check_builder_use(frame: Frame, node: ast.stmt | ast.expr, reason: str) -> None:
    """Raise the error for code that has to run as Python, but uses `ops`."""
    if uses_builder(frame, node):
        message = f"this has to run as Python, because {reason}; but it uses `ops`, which works only in staged code"
        raise StagingError(append_source_location(frame.source_file.get_location(node), message))


def uses_builder(frame: Frame, node: ast.AST) -> bool:
    if isinstance(node, ast.FunctionDef | ast.ClassDef) or "ops" not in syntax.find_mentioned_names([node]):
        return False
    try:
        return frame.load_variable("ops") is frame.session.provided_names["ops"]
    except NameError:
        return False


def run_in_python(frame: Frame, node: ast.stmt | ast.expr, reason: str) -> Any:
    """Emit the host call for `node`. Return an expression's value, or `(code, value)` for a statement with jumps."""
    session, heap = frame.session, frame.session.heap
    check_builder_use(frame, node, reason)
    definition: Definition = syntax.get_cached(node, "host", lambda: _create_definition(frame, node))
    captured = frame.definition.captured_names if frame.definition else set()
    cells, copies = {}, {}
    for name in filter(frame.cells.__contains__, {**definition.mentioned_names, **syntax.find_assigned_names([node])}):
        cell = cells[name] = frame.cells[name]
        is_own = frame.definition is not None and name in frame.definition.local_names
        if is_own and name not in captured and cell.recipe is None:  # a copy keeps the variable from escaping
            cells[name] = copies[name] = heap.create_cell(name)
            content = heap.peek_entry(cell, CELL_KEY)
            is_dead = isinstance(content, Undetermined) and name not in definition.mentioned_names
            if not (is_dead or content is UNREAD) and (item := heap.load_entry(cell, CELL_KEY)) is not MISSING:
                heap.store_entry(cells[name], CELL_KEY, item)
    before = {name: heap.peek_entry(cell, CELL_KEY) for name, cell in copies.items()}
    has_jumps = isinstance(node, ast.stmt) and bool(syntax.find_jumps([node]))
    result = session.host.emit_call(
        Closure(definition, frame.namespace, cells),
        [],
        title=_TITLES.get(type(node), "statement" if isinstance(node, ast.stmt) else "expression"),
        reason=reason,
        result_count=2 if has_jumps else None,
        is_loop=isinstance(node, ast.For | ast.While),
    )
    for name, cell in copies.items():
        if (item := heap.peek_entry(cell, CELL_KEY)) is not before[name]:
            frame.store_variable(name, item)
    return result


def _create_definition(frame: Frame, node: ast.stmt | ast.expr) -> Definition:
    body: list[Any] = [syntax.copy_tree(node)]
    if isinstance(node, ast.expr):
        body = [ast.copy_location(ast.Return(body[0]), node)]
    elif syntax.find_jumps([node]):
        body = _report_jumps(body[0])
    assigned = list(syntax.find_assigned_names([node]))
    _DeclarationRemover().visit(ast.Module(body, []))
    for declaration, names in (
        (ast.Nonlocal, [name for name in assigned if name in frame.cells]),
        (ast.Global, [name for name in assigned if name not in frame.cells]),
    ):
        body = [declaration(names), *body] if names else body
    function: Any = ast.parse("def statement(): pass").body[0]
    function.name, function.body = frame.definition.name if frame.definition else "<module>", body
    ast.fix_missing_locations(ast.copy_location(function, node))
    definition = Definition(function, frame.source_file, function.name)
    definition.is_internal = isinstance(node, ast.GeneratorExp)
    return definition


class _DeclarationRemover(ast.NodeTransformer):
    """Removes the statements that conflict with the declarations that `_create_definition` adds."""

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef


def _report_jumps(statement: ast.stmt) -> list[ast.stmt]:
    """Return statements that run `statement`, and return which jump has left it."""

    def make_return(code: int, value: Any = None) -> ast.Return:
        return ast.Return(ast.Tuple([ast.Constant(code), value or ast.Constant(None)], ast.Load()))

    def rewrite_jumps(nodes: Sequence[Any], is_in_loop: bool) -> list[Any]:
        rewritten = []
        for node in nodes:
            if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not is_in_loop):
                node = ast.copy_location(make_return(JUMP_CODES[type(node)], getattr(node, "value", None)), node)
            elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                for field in ("body", "orelse", "finalbody", "handlers", "cases"):
                    if hasattr(node, field):
                        is_loop_body = field == "body" and isinstance(node, ast.For | ast.While)
                        setattr(node, field, rewrite_jumps(getattr(node, field), is_in_loop or is_loop_body))
            rewritten.append(node)
        return rewritten

    return [*rewrite_jumps([statement], is_in_loop=False), make_return(NO_JUMP)]
