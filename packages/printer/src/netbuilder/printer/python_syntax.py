"""Converting the operators that staged Python lowers to back to Python syntax."""

import ast
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netbuilder.operators import Trait

from .literals import make_assignment, make_call, make_literal, make_method_call, make_name
from .outline import Op

# The keys are the values of the argument `op`, which are function names of the module `operator`.
_BINARY_OPERATORS: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "truediv": ast.Div,
    "floordiv": ast.FloorDiv,
    "mod": ast.Mod,
    "pow": ast.Pow,
    "matmul": ast.MatMult,
    "and_": ast.BitAnd,
    "or_": ast.BitOr,
    "xor": ast.BitXor,
    "lshift": ast.LShift,
    "rshift": ast.RShift,
}
_COMPARISON_OPERATORS = {"eq": ast.Eq, "ne": ast.NotEq, "lt": ast.Lt, "le": ast.LtE, "gt": ast.Gt, "ge": ast.GtE}
_UNARY_OPERATORS = {"neg": ast.USub, "pos": ast.UAdd, "invert": ast.Invert}
_OPERAND_PLACEHOLDER = "_"  # in the templates of calls and of index keys


def to_python_expression(op: Op, inputs: Sequence[ast.expr]) -> ast.expr | None:
    """Return the Python or NumPy expression that lowers to `op`, or None if there is none."""
    if op.has_trait(Trait.LITERAL):
        return _convert_constant(_decode_arguments(op))
    if not op.has_trait(Trait.STAGED):
        return None
    arguments = _decode_arguments(op)
    match op.type, arguments, inputs:
        case "PyAssign", _, [value]:
            return value
        case "PyOperator", {"op": name}, [_] | [_, _]:
            return _convert_operator(name, inputs)
        case "PyFunction", {"function": function, "call": template}, _:
            return _convert_call(function, template, inputs)
        case "PyIndex", {"key": key}, [array, *operands]:
            return _make_subscript(array, key, operands)
        case "PyTruth", _, [value]:
            return ast.UnaryOp(ast.Not(), value) if arguments.get("negate") else make_call("bool", value)
        case "PyNumber", {"to": "int" | "float" as type_name}, [value]:
            return make_call(type_name, value)
        case "PyCast", {"dtype": dtype}, [value] if arguments.get("construct"):
            return make_call(f"np.{dtype}", value)
        case "PyCast", {"dtype": dtype}, [array]:
            return make_method_call(array, "astype", make_name(f"np.{dtype}"))
    return _convert_array_method(op.type, arguments, inputs)


def to_python_statement(op: Op, inputs: Sequence[ast.expr]) -> ast.stmt | None:
    """Return the statement that lowers to `op`, if it prints, asserts, or updates its first input in place."""
    if not op.has_trait(Trait.STAGED):
        return None
    arguments = _decode_arguments(op)
    updates_variable = op.inputs[:1] == op.outputs and isinstance(inputs[0], ast.Name)
    match op.type, arguments, inputs:
        case "PyUpdate", {"op": name}, [ast.Name() as target, value] if updates_variable:
            return ast.AugAssign(target, _BINARY_OPERATORS[name](), value)
        case "PySetItem", {"key": key}, [array, value, *operands] if updates_variable:
            return make_assignment([_make_subscript(array, key, operands)], value)
        case "PyExpect", {"value": expected}, [actual] if expected == expected:  # `==` cannot test for NaN
            return ast.Assert(ast.Compare(actual, [ast.Eq()], [make_literal(expected.item())]))
        case "PyPrint", {"template": template}, _:
            return _convert_print(template, inputs, bool(arguments.get("flush")))
    return None


def _decode_arguments(op: Op) -> dict[str, Any]:
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in op.arguments.items()}


def _convert_constant(arguments: Mapping[str, Any]) -> ast.expr:
    array = arguments["value"]
    if arguments.get("kind") == "number":
        return make_literal(array.item())
    return make_literal(array[()] if arguments.get("kind") == "scalar" else array)


def _convert_operator(name: str, operands: Sequence[ast.expr]) -> ast.expr:
    if len(operands) == 1:
        return make_call("abs", operands[0]) if name == "abs" else ast.UnaryOp(_UNARY_OPERATORS[name](), operands[0])
    left, right = operands
    if name in _BINARY_OPERATORS:
        return ast.BinOp(left, _BINARY_OPERATORS[name](), right)
    return ast.Compare(left, [_COMPARISON_OPERATORS[name]()], [right])


def _convert_array_method(op_type: str, arguments: Mapping[str, Any], inputs: Sequence[ast.expr]) -> ast.expr | None:
    match op_type, arguments, inputs:
        case "PyCopy", _, [array]:
            return make_method_call(array, "copy")
        case "PyReshape", _, [array, *sizes] if sizes:
            return make_method_call(array, "reshape", *sizes)
        case "PyTranspose", {"axes": axes}, [array]:
            return make_method_call(array, "transpose", make_literal(axes))
        case "PyTranspose", _, [array]:
            return ast.Attribute(array, "T")
        case "PyMeasure", {"what": "length"}, [array] if not arguments.get("axis"):
            return make_call("len", array)
    return None


def _convert_call(function: str, template: str, inputs: Sequence[ast.expr]) -> ast.expr:
    """Return the call for `template`, the JSON of its positional and its keyword arguments."""
    positional_templates, keyword_templates = json.loads(template)
    operands = iter(inputs)
    arguments = [_substitute_operands(item, operands) for item in positional_templates]
    keywords = {name: _substitute_operands(item, operands) for name, item in keyword_templates.items()}
    return make_call(function, *arguments, keywords=keywords)


def _substitute_operands(template: Any, operands: Iterator[ast.expr]) -> ast.expr:
    if isinstance(template, list):
        return ast.Tuple([_substitute_operands(item, operands) for item in template])
    return next(operands) if template == _OPERAND_PLACEHOLDER else make_literal(template)


def _convert_print(template: str, inputs: Sequence[ast.expr], flush: bool) -> ast.stmt:
    """Return the `print` for `template`, a JSON list of strings and of `[conversion, format_spec]` for each input."""
    operands = iter(inputs)
    arguments = [
        make_literal(item) if isinstance(item, str) else _make_formatted_value(next(operands), *item)
        for item in json.loads(template)
    ]
    keywords = {"sep": make_literal(""), "end": make_literal("")}
    if flush:
        keywords["flush"] = make_literal(True)
    return ast.Expr(make_call("print", *arguments, keywords=keywords))


def _make_formatted_value(value: ast.expr, conversion: str, format_spec: str) -> ast.expr:
    if conversion:
        value = make_call("repr" if conversion in "ra" else "str", value)
    return make_call("format", value, make_literal(format_spec)) if format_spec else value


def _make_subscript(array: ast.expr, key: str, operands: Sequence[ast.expr]) -> ast.expr:
    """Return `array[key]`, where `key` is a template such as `_:_, None, ...`."""
    remaining_operands = iter(operands)
    items = [_make_index_item(item, remaining_operands) for item in key.split(", ") if item]
    return ast.Subscript(array, items[0] if len(items) == 1 else ast.Tuple(items))


def _make_index_item(template: str, operands: Iterator[ast.expr]) -> ast.expr:
    if ":" in template:
        return ast.Slice(*(next(operands) if bound else None for bound in template.split(":")))
    if template == _OPERAND_PLACEHOLDER:
        return next(operands)
    return ast.Constant(None if template == "None" else ...)
