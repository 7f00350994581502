"""Compiling the text of a pause condition to a predicate of blobs."""

import ast
import builtins
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from netbuilder.errors import BuildError, suggest_names

_Predicate = Callable[..., Any]


class ParsedCondition(NamedTuple):
    names: set[str]  # those that stand for blobs
    blobs: list[str]
    predicate: _Predicate  # takes the values of `blobs`


def parse_condition(
    expression: str, blobs_by_name: Mapping[str, str], object_names: Collection[str], namespace: dict[str, Any]
) -> ParsedCondition:
    """Return the predicate for a Python `expression`, or raise `BuildError`.

    Args:
        blobs_by_name: The blob for each name or path, such as `params[0]`, that the expression may use.
        object_names: The variables that the program assigns, but that are not blobs.
        namespace: The globals, for all other names.
    """
    try:
        tree = ast.parse(expression.strip(), mode="eval").body
    except SyntaxError as error:
        raise BuildError(f"the condition {expression!r} is not a Python expression: {error.msg}") from None
    substitution = _BlobSubstitution(blobs_by_name)
    tree = substitution.visit(tree)
    parameters = list(substitution.parameters.values())

    for name in sorted(_list_free_names(tree) - set(parameters)):
        if name in object_names:
            raise BuildError(f"a condition cannot use {name!r}, which is not a number or an array during the run")
        if name not in namespace and not hasattr(builtins, name):
            advice = suggest_names(name, blobs_by_name)
            raise BuildError(f"the condition uses {name!r}, which is not a variable of the program.{advice}")
    return ParsedCondition(
        substitution.names, list(substitution.parameters), _compile_node(tree, parameters, namespace)
    )


class _BlobSubstitution(ast.NodeTransformer):
    """Replaces each expression that names a blob with a parameter."""

    def __init__(self, blobs_by_name: Mapping[str, str]) -> None:
        self.parameters: dict[str, str] = {}  # by blob
        self.names: set[str] = set()
        self._blobs_by_name = blobs_by_name

    def visit(self, node: ast.AST) -> Any:
        name = ast.unparse(node) if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) else ""
        if name not in self._blobs_by_name:
            return self.generic_visit(node)
        self.names.add(name)
        parameter = self.parameters.setdefault(self._blobs_by_name[name], f"_blob{len(self.parameters)}")
        return ast.Name(parameter, ast.Load())


def _list_free_names(tree: ast.expr) -> set[str]:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound_names = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound_names.update(node.arg for node in ast.walk(tree) if isinstance(node, ast.arg))
    return {node.id for node in names} - bound_names


def _compile_node(node: ast.expr, parameters: list[str], namespace: dict[str, Any]) -> _Predicate:
    """Return a predicate in which `and`, `or`, `not` and chained comparisons can be compiled with the loop."""
    match node:
        case ast.Compare(left, operators, comparators) if len(operators) > 1:
            pairs = zip(operators, itertools.pairwise([left, *comparators]), strict=True)
            comparisons: list[ast.expr] = [ast.Compare(a, [operator], [b]) for operator, (a, b) in pairs]
            return _compile_node(ast.BoolOp(ast.And(), comparisons), parameters, namespace)
        case ast.BoolOp(operator, operands):
            predicates = [_compile_node(operand, parameters, namespace) for operand in operands]
            return _combine_predicates(predicates, is_conjunction=isinstance(operator, ast.And))
        case ast.UnaryOp(ast.Not(), operand):
            predicate = _compile_node(operand, parameters, namespace)
            return lambda *values: ~np.any(predicate(*values))
    function: _Predicate = eval(f"lambda {', '.join(parameters)}: ({ast.unparse(node)})", namespace)
    return function


def _combine_predicates(predicates: list[_Predicate], is_conjunction: bool) -> _Predicate:
    def evaluate_operands(*values: Any) -> Any:
        result = np.bool_(is_conjunction)
        for predicate in predicates:
            operand = np.any(predicate(*values))
            result = operand & result if is_conjunction else operand | result
            if isinstance(result, np.bool_) and result != is_conjunction:  # a traced value cannot short-circuit
                break
        return result

    return evaluate_operands
