"""Evaluating expressions."""

import ast
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..errors import Unstageable
from ..interface.accessors import MISSING
from ..object_model import StagedValue
from ..overloads import numpy
from ..overloads.text import Text
from ..syntax import OPERATOR_NAMES
from . import comprehensions, definitions, iteration, objects, operators, subscripts
from .flow import stage_conditional
from .frame import Frame


def evaluate_expression(frame: Frame, node: ast.expr) -> Any:
    """Stage the expression `node`, and return its value."""
    evaluate_node = _EVALUATORS.get(type(node))
    if evaluate_node is None:
        raise Unstageable(f"it has a `{type(node).__name__.lower()}` expression", needs_whole_function=True)
    return evaluate_node(frame, node)


def _evaluate_unary_operation(frame: Frame, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return operators.negate_condition(frame, evaluate_condition(frame, node.operand))
    return operators.apply_operator(frame, OPERATOR_NAMES[type(node.op)], evaluate_expression(frame, node.operand))


def _evaluate_conditional(frame: Frame, node: ast.IfExp) -> Any:
    if_true = functools.partial(evaluate_expression, frame, node.body)
    if_false = functools.partial(evaluate_expression, frame, node.orelse)
    return stage_conditional(frame, evaluate_condition(frame, node.test), if_true, if_false, [node.body, node.orelse])


def _evaluate_slice(frame: Frame, node: ast.Slice) -> slice:
    return slice(*(bound and evaluate_expression(frame, bound) for bound in (node.lower, node.upper, node.step)))


def _evaluate_f_string(frame: Frame, node: ast.JoinedStr) -> Any:
    return Text.join_items(
        frame.session, [evaluate_expression(frame, part) for part in node.values], ""
    ).fold_if_static()


def _evaluate_format_field(frame: Frame, node: ast.FormattedValue) -> Text:
    item = evaluate_expression(frame, node.value)
    specification = evaluate_expression(frame, node.format_spec) if node.format_spec else ""
    conversion = chr(node.conversion) if node.conversion > 0 else ""
    return Text.from_item(frame.session, item, conversion, specification)


def _evaluate_assignment_expression(frame: Frame, node: ast.NamedExpr) -> Any:
    frame.store_variable(node.target.id, evaluate_expression(frame, node.value))
    return frame.load_variable(node.target.id)


def _evaluate_call(frame: Frame, node: ast.Call) -> Any:
    if isinstance(node.func, ast.Attribute):
        function = objects.get_attribute(
            frame, evaluate_expression(frame, node.func.value), node.func.attr, is_called=True
        )
    else:
        function = evaluate_expression(frame, node.func)
    arguments = evaluate_elements(frame, node.args)
    keywords: dict[str, Any] = {}
    for keyword in node.keywords:
        item = evaluate_expression(frame, keyword.value)
        keywords.update({keyword.arg: item} if keyword.arg else read_mapping(frame, item))
    if function is super and not arguments:
        arguments = [frame.load_variable("__class__"), frame.first_argument]
    frame.set_location(node)
    return frame.stage_call(function, arguments, keywords)


def _evaluate_binary_chain(frame: Frame, last: ast.BinOp) -> Any:
    """Evaluate `a + b + c ...` in a loop, because a generated formula can exceed the recursion limit."""
    links = [last]
    while isinstance(links[-1].left, ast.BinOp):
        links.append(links[-1].left)
    result = evaluate_expression(frame, links[-1].left)
    for link in reversed(links):
        result = operators.apply_operator(
            frame, OPERATOR_NAMES[type(link.op)], result, evaluate_expression(frame, link.right)
        )
    return result


def _evaluate_subscript(frame: Frame, node: ast.Subscript) -> Any:
    if not (isinstance(node.value, ast.Attribute) and node.value.attr == "shape"):
        return subscripts.get_item(
            frame, evaluate_expression(frame, node.value), evaluate_expression(frame, node.slice)
        )
    owner, key = evaluate_expression(frame, node.value.value), evaluate_expression(frame, node.slice)
    if isinstance(owner, StagedValue) and type(key) is int and not (owner.object_type or owner.holder):
        return numpy.get_axis_size(frame.session, owner, key)  # does not depend on the rank
    return subscripts.get_item(frame, objects.get_attribute(frame, owner, "shape"), key)


def evaluate_elements(frame: Frame, nodes: Iterable[ast.expr]) -> list[Any]:
    items: list[Any] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items.extend(iteration.iterate_items(frame, evaluate_expression(frame, node.value)))
        else:
            items.append(evaluate_expression(frame, node))
    return items


def read_mapping(frame: Frame, mapping: Any) -> dict[Any, Any]:
    """Return the entries that `**mapping` stands for."""
    mapping = frame.session.heap.unwrap_optional(mapping)
    if type(mapping) is not dict:
        raise Unstageable("the keys of the mapping after `**` are known only at run time")
    entries: dict[Any, Any] = frame.session.heap.read_items(mapping)
    return entries


def _evaluate_dict(frame: Frame, node: ast.Dict) -> Any:
    session, entries = frame.session, list[tuple[Any, Any]]()
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            entries.extend(read_mapping(frame, evaluate_expression(frame, value)).items())
        else:
            entries.append((evaluate_expression(frame, key), evaluate_expression(frame, value)))
    keys = [subscripts.find_static_key(frame, {}, key) for key, _ in entries]
    if any(key is MISSING for key in keys):
        return session.host.emit_call(dict, [tuple(entries)], reason="its keys are run-time values", result_type=dict)
    return session.heap.add_container({key: value for key, (_, value) in zip(keys, entries, strict=True)})


def _evaluate_comparison(frame: Frame, left: Any, ops: Sequence[ast.cmpop], right_nodes: Sequence[ast.expr]) -> Any:
    right = evaluate_expression(frame, right_nodes[0])
    match ops[0]:
        case ast.Is() | ast.IsNot():
            result = operators.test_identity(frame, left, right)
        case ast.In() | ast.NotIn():
            result = operators.test_membership(frame, right, left)
        case op:
            result = operators.apply_operator(frame, OPERATOR_NAMES[type(op)], left, right)
    if isinstance(ops[0], ast.IsNot | ast.NotIn):
        result = operators.negate_condition(frame, result)
    if len(ops) == 1:
        return result
    compare_rest = functools.partial(_evaluate_comparison, frame, right, ops[1:], right_nodes[1:])
    return stage_conditional(frame, operators.to_truth(frame, result), compare_rest, lambda: result, right_nodes[1:])


def evaluate_condition(frame: Frame, node: ast.expr) -> Any:
    """Return a bool, or a run-time value to branch on."""
    if isinstance(node, ast.BoolOp):
        return _evaluate_short_circuit(frame, node, _evaluate_truth)
    return operators.to_condition(frame, evaluate_expression(frame, node))


def _evaluate_truth(frame: Frame, node: ast.expr) -> Any:
    return operators.to_truth(frame, evaluate_condition(frame, node))


def _evaluate_short_circuit(
    frame: Frame, node: ast.BoolOp, evaluate_operand: Callable[[Frame, ast.expr], Any], start: int = 0
) -> Any:
    first = evaluate_operand(frame, node.values[start])
    if start == len(node.values) - 1:
        return first
    branches = (lambda: _evaluate_short_circuit(frame, node, evaluate_operand, start + 1), lambda: first)
    if_true, if_false = branches if isinstance(node.op, ast.And) else branches[::-1]
    return stage_conditional(frame, operators.to_condition(frame, first), if_true, if_false, node.values[start + 1 :])


_EVALUATORS: dict[type[ast.expr], Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: lambda frame, node: frame.load_variable(node.id),
    ast.BinOp: _evaluate_binary_chain,
    ast.UnaryOp: _evaluate_unary_operation,
    ast.BoolOp: lambda frame, node: _evaluate_short_circuit(frame, node, evaluate_expression),
    ast.Compare: lambda frame, node: _evaluate_comparison(
        frame, evaluate_expression(frame, node.left), node.ops, node.comparators
    ),
    ast.IfExp: _evaluate_conditional,
    ast.Call: _evaluate_call,
    ast.Attribute: lambda frame, node: objects.get_attribute(frame, evaluate_expression(frame, node.value), node.attr),
    ast.Subscript: _evaluate_subscript,
    ast.Slice: _evaluate_slice,
    ast.Tuple: lambda frame, node: tuple(evaluate_elements(frame, node.elts)),
    ast.List: lambda frame, node: frame.session.heap.add_container(evaluate_elements(frame, node.elts)),
    ast.Set: lambda frame, node: frame.stage_call(set, [tuple(evaluate_elements(frame, node.elts))], {}),
    ast.Dict: _evaluate_dict,
    ast.ListComp: comprehensions.evaluate_comprehension,
    ast.SetComp: comprehensions.evaluate_comprehension,
    ast.DictComp: comprehensions.evaluate_comprehension,
    ast.GeneratorExp: comprehensions.evaluate_comprehension,
    ast.JoinedStr: _evaluate_f_string,
    ast.FormattedValue: _evaluate_format_field,
    ast.NamedExpr: _evaluate_assignment_expression,
    ast.Lambda: definitions.define_function,
}
