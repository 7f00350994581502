"""Analyses of syntax trees, and the lookup of the tree of a function."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from netbuilder.errors import format_source_location, get_source_label

FunctionNode = ast.FunctionDef | ast.Lambda
# The name of each operator in the `operator` module.
OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


class SourceFile(NamedTuple):
    title: str
    lines: Sequence[str]
    filename: str

    def get_location(self, node: ast.stmt | ast.expr) -> str:
        return format_source_location(self.title, node.lineno, self.lines[node.lineno - 1])


def walk_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes that belong to the scope of `nodes`, in the order in which they are evaluated."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            children.sort(key=lambda child, value=node.value: child is not value)  # type: ignore[misc]
        elif isinstance(node, ast.comprehension):
            children.remove(node.target)
        if not isinstance(node, _SCOPES):
            pending.extend(reversed(children))


def find_assigned_names(nodes: Iterable[ast.AST]) -> dict[str, bool]:
    """Return the names that `nodes` assign, and for each whether it is by more than an augmented assignment."""
    names: dict[str, bool] = {}
    augmented = set()
    for node in walk_scope(nodes):
        if isinstance(node, ast.AugAssign):
            augmented.add(node.target)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = names.get(node.id, False) or node not in augmented
        elif isinstance(node, ast.alias):
            names[node.asname or node.name.partition(".")[0]] = True
        elif isinstance(name := getattr(node, "name", None) or getattr(node, "rest", None), str):
            names[name] = True  # a definition, a handler or a pattern
    names.pop("*", None)
    return names


def find_names_stored_first(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that `nodes` assign before they read them."""
    stores: dict[str, bool] = {}
    for node in walk_scope(nodes):
        name = node.target if isinstance(node, ast.AugAssign) else node
        if isinstance(name, ast.Name):
            stores.setdefault(name.id, name is node and isinstance(name.ctx, ast.Store))
    return {name for name, is_store in stores.items() if is_store}


def find_mentioned_names(nodes: Iterable[ast.AST]) -> dict[str, None]:
    """Return the variables that `nodes` use, in nested scopes too."""
    inner_nodes = (inner for node in nodes for inner in ast.walk(node))
    return dict.fromkeys(node.id for node in inner_nodes if isinstance(node, ast.Name))


def find_declared_names(nodes: Iterable[ast.AST], declaration: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in walk_scope(nodes) if isinstance(node, declaration) for name in node.names}


def has_yield(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in walk_scope(nodes))


def find_jumps(nodes: Iterable[ast.AST]) -> set[type[ast.stmt]]:
    """Return which of `break`, `continue` and `return` can leave `nodes`."""
    found: set[type[ast.stmt]] = set()
    for node in nodes:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= find_jumps(node.body) & {ast.Return} | find_jumps(node.orelse)
        elif not isinstance(node, (ast.expr, *_SCOPES)):
            found |= find_jumps(ast.iter_child_nodes(node))
    return found


def get_cached(node: ast.AST, name: str, create: Any) -> Any:
    """Return `create()`, computed once for `node`. Decisions refer to nodes, so these must last between attempts."""
    derived = vars(node).setdefault("_derived", {})
    if name not in derived:
        derived[name] = create()
    return derived[name]


def copy_tree(node: Any) -> Any:
    """Return a deep copy of a syntax tree, without what `get_cached` has cached on it."""
    if isinstance(node, list):
        return [copy_tree(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: copy_tree(value) for name, value in ast.iter_fields(node)}
    return ast.copy_location(type(node)(**fields), node)


def mangle_private_names(tree: ast.AST, class_name: str = "") -> None:
    """Rename `__name` to `_Class__name` inside classes, as the compiler does."""
    for node in ast.iter_child_nodes(tree):
        if class_name and isinstance(node, ast.Attribute | ast.Name):
            field = "attr" if isinstance(node, ast.Attribute) else "id"
            name = getattr(node, field)
            if name.startswith("__") and not name.endswith("__"):
                setattr(node, field, f"_{class_name}{name}")
        mangle_private_names(node, node.name.lstrip("_") if isinstance(node, ast.ClassDef) else class_name)


def find_function_node(code: CodeType, namespace: dict[str, Any]) -> tuple[FunctionNode, SourceFile] | None:
    """Return the syntax of the function that has `code`, if its source can be found."""
    return _find_function_node(code, code.co_filename, "".join(linecache.getlines(code.co_filename, namespace)))


@functools.lru_cache(maxsize=32)
def _parse_functions(text: str) -> list[FunctionNode]:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return []
    if "class " in text:
        mangle_private_names(tree)
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


@functools.lru_cache(maxsize=1024)
def _find_function_node(code: CodeType, filename: str, text: str) -> tuple[FunctionNode, SourceFile] | None:
    matches = [
        node
        for node in _parse_functions(text)
        if getattr(node, "name", "<lambda>") == code.co_name
        and code.co_firstlineno in [item.lineno for item in (node, *getattr(node, "decorator_list", ()))]
    ]
    if len(matches) > 1:
        spans = set(code.co_positions())  # distinguish several lambdas on one line
        matches = [node for node in matches if isinstance(node, ast.Lambda) and _get_span(node.body) in spans]
    if len(matches) != 1:
        return None
    return matches[0], SourceFile(get_source_label(filename), text.split("\n"), filename)


def _get_span(node: ast.expr) -> tuple[int, int | None, int, int | None]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
