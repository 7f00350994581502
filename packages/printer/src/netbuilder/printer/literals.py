"""Constructors of Python AST nodes for names, calls and values."""

import ast
import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_LISTED_ELEMENTS = 1000  # a larger array is written as base64


def make_name(text: str) -> ast.expr:
    """Return a node for source that needs no parentheses, such as a dotted name."""
    return ast.Name(text)


def make_call(
    function: str | ast.expr, *arguments: ast.expr, keywords: Mapping[str, ast.expr] | None = None
) -> ast.expr:
    """Return a call. A keyword that is not an identifier is passed as `**{name: value}`."""
    keyword_nodes = []
    for name, value in (keywords or {}).items():
        if name.isidentifier():
            keyword_nodes.append(ast.keyword(name, value))
        else:
            keyword_nodes.append(ast.keyword(None, ast.Dict([make_literal(name)], [value])))
    return ast.Call(make_name(function) if isinstance(function, str) else function, list(arguments), keyword_nodes)


def make_method_call(receiver: ast.expr, name: str, *arguments: ast.expr) -> ast.expr:
    return make_call(ast.Attribute(receiver, name), *arguments)


def make_assignment(targets: list[ast.expr], value: ast.expr) -> ast.stmt:
    target = targets[0] if len(targets) == 1 else ast.Tuple(targets)
    return ast.Assign([target], value, lineno=0)


def make_literal(value: Any) -> ast.expr:
    """Return an expression that evaluates to `value`. UTF-8 bytes become a string, and a tuple becomes a list."""
    if isinstance(value, bytes) and value.decode(errors="replace").encode() == value:
        value = value.decode()
    if isinstance(value, list | tuple):
        return ast.List(list(map(make_literal, value)))
    if isinstance(value, np.ndarray):
        return _make_array_literal(value)
    if isinstance(value, np.generic):
        return make_call(f"np.{value.dtype.name}", make_literal(_to_shortest_number(value)))
    if isinstance(value, float) and not math.isfinite(value):
        return make_call("float", ast.Constant(str(value)))
    if type(value) in (int, float) and math.copysign(1, value) < 0:
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))  # so that `ast.unparse` parenthesizes it if needed
    return ast.Constant(value)


def make_argument_literal(value: Any) -> ast.expr:
    """Return an expression for the value of an operator's argument, whose floats have 32 bits."""
    if isinstance(value, float):
        return make_literal(_to_shortest_number(np.float32(value)))
    if not isinstance(value, tuple):
        return make_literal(value)
    if len(value) > _MAX_LISTED_ELEMENTS and isinstance(value[0], int | float):
        return _make_array_literal(np.array(value, np.float32 if isinstance(value[0], float) else np.int64))
    return ast.List(list(map(make_argument_literal, value)))


def _to_shortest_number(scalar: Any) -> Any:
    """Return the Python number with the fewest digits that converts back to the NumPy `scalar`."""
    return float(str(scalar)) if isinstance(scalar, np.floating) else scalar.item()


def _make_array_literal(array: NDArray[Any]) -> ast.expr:
    dtype = make_name(f"np.{array.dtype.name}" if array.dtype != object else "object")
    if array.size > _MAX_LISTED_ELEMENTS and array.dtype != object:
        data = make_call("base64.b64decode", ast.Constant(base64.b64encode(array.tobytes()).decode()))
        flat_array = make_method_call(make_call("np.frombuffer", data, dtype), "copy")
    else:
        items = [_to_shortest_number(item) if isinstance(item, np.generic) else item for item in array.flat]
        flat_array = make_call("np.array", make_literal(items if array.ndim else items[0]), dtype)
    if array.ndim < 2:
        return flat_array
    return make_method_call(flat_array, "reshape", *map(make_literal, array.shape))
