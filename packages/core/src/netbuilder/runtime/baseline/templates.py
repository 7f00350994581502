"""Translation of operators to the Python statements that equal them on tensors and numbers."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.operators import Operator
from netbuilder.operators.caffe2 import control_flow
from netbuilder.operators.python import arrays, calls, objects, statements
from netbuilder.operators.python.arithmetic import PyNumber, PyOperator, PyTruth, PyUpdate
from netbuilder.operators.python.indexing import PyIndex, PySetItem, detach_small_view
from netbuilder.operators.python.iteration import PyRangeItem, PyRangeLength

from .categories import BOOL, FLOAT, INT, NUMBER, NUMPY, TENSOR, UNSET, get_category, is_subset

# By the argument `op` of `PyOperator`.
_BINARY_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
_COMPARISON_SYMBOLS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNARY_FORMATS = {"neg": "-{}", "pos": "+{}", "invert": "~{}", "abs": "abs({})"}
_OVERFLOWING_OPERATIONS = ("add", "sub", "mul", "floordiv", "pow", "lshift", "neg", "abs")
_CHECKED_UPDATES = ("matmul", "floordiv", "mod", "pow")  # the operator validates their operands before it writes

_CHECKED_FUNCTIONS = ("np.floor_divide", "np.remainder", "np.fmod")  # the operator raises on integer division by zero
_REDUCTION_METHODS = frozenset(["sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "argmin", "argmax"])
_MAX_INLINE_EXPONENT = 64


class Operand(NamedTuple):
    expression: str
    categories: int
    constant: int | float | None = None
    is_written: bool = False  # by an instruction of the loop nest


class Statement(NamedTuple):
    expressions: Sequence[str]  # one for each result
    categories: Sequence[int]
    may_overflow: bool = False
    update: str = ""  # modifies the first operand in place; replaces `expressions` if that operand is an array


class TemplateContext(NamedTuple):
    arguments: Mapping[str, Any]
    output_count: int
    is_in_place: bool  # the first input is the output
    bind_global: Callable[[Any], str]  # passes an object by name, so that strings of the program never become code


def _infer_arithmetic(operation: str, operands: Sequence[Operand]) -> int:
    """Return the categories of the result of a Python operator."""
    categories = [operand.categories for operand in operands]
    result = NUMPY if any(category & NUMPY for category in categories) else 0
    if not all(category & NUMBER for category in categories):
        return result
    if operation in _COMPARISON_SYMBOLS:
        return result | BOOL
    if operation == "truediv" or any(category & FLOAT for category in categories):
        result |= FLOAT
    if operation != "truediv" and all(category & (BOOL | INT) for category in categories):
        result |= INT
        if operation in ("and_", "or_", "xor"):
            result |= BOOL
    return result


def _needs_checks(operation: str, left: Operand, right: Operand) -> bool:
    """Return whether the operator rejects operands that Python or NumPy accept."""
    if operation in ("floordiv", "mod"):
        is_float = FLOAT in (left.categories, right.categories)
        return bool((left.categories | right.categories) & NUMPY) and not (is_float or right.constant)
    if operation in ("pow", "lshift") and left.categories & NUMBER and right.categories & NUMBER:
        return not (type(right.constant) is int and 0 <= right.constant <= _MAX_INLINE_EXPONENT)
    return False


def _translate_operator(context: TemplateContext, *operands: Operand) -> Statement | None:
    operation = context.arguments["op"]
    categories = _infer_arithmetic(operation, operands)
    may_overflow = operation in _OVERFLOWING_OPERATIONS and bool(categories & INT)
    if len(operands) == 1 and operation in _UNARY_FORMATS:
        return Statement([_UNARY_FORMATS[operation].format(operands[0].expression)], [categories], may_overflow)

    symbol = _BINARY_SYMBOLS.get(operation) or _COMPARISON_SYMBOLS.get(operation)
    if len(operands) != 2 or symbol is None:
        return None
    left, right = operands
    if not _needs_checks(operation, left, right):
        return Statement([f"{left.expression} {symbol} {right.expression}"], [categories], may_overflow)
    if operation == "pow":  # the exponent may be negative
        categories |= FLOAT
    function = context.bind_global(PyOperator.function)
    call = f"{function}({left.expression}, {right.expression}, op={context.bind_global(operation)})"
    return Statement([call], [categories])


def _translate_update(context: TemplateContext, target: Operand, value: Operand, *_owner: Operand) -> Statement | None:
    """Translate an augmented assignment: to an expression for a number or a scalar, and to an update for an array."""
    operation = context.arguments["op"]
    statement = _translate_operator(context, target, value)
    if statement is None or not target.categories & NUMPY:
        return None if context.arguments.get("array") else statement
    if not context.is_in_place or operation in _CHECKED_UPDATES or context.arguments.get("foreign"):
        return statement._replace(update="deoptimize()")
    return statement._replace(update=f"{target.expression} {_BINARY_SYMBOLS[operation]}= {value.expression}")


def _format_subscript(pattern: str, operands: Sequence[Operand]) -> str:
    """Return the subscript `pattern`, with an operand in place of each `_`."""
    expressions = (operand.expression for operand in operands)
    items = []
    for item in filter(None, pattern.split(", ")):
        if ":" in item:
            items.append(":".join([next(expressions) if bound else "" for bound in item.split(":")]))
        elif item == "_":
            items.append(next(expressions))
        elif item in ("None", "..."):
            items.append(item)
        else:
            raise ValueError(f"invalid item {item!r} in the subscript pattern {pattern!r}")
    return ", ".join(items) or "()"


def _translate_index(context: TemplateContext, array: Operand, *operands: Operand) -> Statement:
    expression = f"{array.expression}[{_format_subscript(context.arguments['key'], operands)}]"
    if array.is_written:
        detach = context.bind_global(detach_small_view)
        expression = f"{detach}(item, {array.expression}) if type(item := {expression}) is ndarray else item"
    return Statement([expression], [NUMPY])


def _translate_set_item(
    context: TemplateContext, array: Operand, value: Operand, *operands: Operand
) -> Statement | None:
    if not context.is_in_place:
        return None
    subscript = _format_subscript(context.arguments["key"], operands)
    return Statement([], [NUMPY], update=f"{array.expression}[{subscript}] = {value.expression}")


def _format_tuple(expressions: Sequence[str]) -> str:
    return "(" + "".join(f"{expression}, " for expression in expressions) + ")"


def _format_argument(context: TemplateContext, template: Any, operands: Iterator[Operand]) -> str:
    if isinstance(template, list):
        return _format_tuple([_format_argument(context, item, operands) for item in template])
    return next(operands).expression if template == calls.OPERAND else context.bind_global(template)


def _translate_function(context: TemplateContext, *operands: Operand) -> Statement | None:
    name = context.arguments["function"]
    function = calls.FUNCTIONS.get(name)
    positional, keywords = json.loads(context.arguments["call"])
    if function is None or name in _CHECKED_FUNCTIONS or not all(map(str.isidentifier, keywords)):
        return None
    remaining_operands = iter(operands)
    arguments = [_format_argument(context, item, remaining_operands) for item in positional]
    arguments += [f"{key}={_format_argument(context, item, remaining_operands)}" for key, item in keywords.items()]

    namespace, _, method = name.partition(".")
    is_reduction = namespace == "np" and method in _REDUCTION_METHODS
    if is_reduction and positional[:1] == [calls.OPERAND] and operands[0].categories == NUMPY:
        return Statement([f"{arguments[0]}.{method}({', '.join(arguments[1:])})"], [NUMPY])  # avoids NumPy's dispatch
    if isinstance(function, np.ufunc):
        categories = NUMPY
    elif namespace == "math":
        categories = NUMBER
    else:
        categories = TENSOR
    call = f"{context.bind_global(function)}({', '.join(arguments)})"
    return Statement([call], [categories], may_overflow=namespace != "np")


def _translate_constant(context: TemplateContext) -> Statement | None:
    value = statements.Constant.function(**context.arguments)
    return None if isinstance(value, np.ndarray) else Statement([context.bind_global(value)], [get_category(value)])


def _translate_assign(context: TemplateContext, value: Operand) -> Statement:
    return Statement([value.expression], [value.categories])


def _translate_truth(context: TemplateContext, value: Operand) -> Statement:
    negations = "not" if context.arguments.get("negate") else "not not"
    return Statement([f"{negations} {value.expression}"], [BOOL])


def _translate_range_item(context: TemplateContext, count: Operand, start: Operand, step: Operand) -> Statement:
    categories = _infer_arithmetic("add", [count, start, step])
    if type(start.constant) is int and type(step.constant) is int and step.constant == 1:
        return Statement([f"{count.expression} + {start.constant - 1}"], [categories])
    return Statement([f"{start.expression} + ({count.expression} - 1) * {step.expression}"], [categories])


def _translate_range_length(context: TemplateContext, start: Operand, stop: Operand, step: Operand) -> Statement | None:
    if not is_subset(start.categories | stop.categories | step.categories, INT):
        return None
    return Statement([f"len(range({start.expression}, {stop.expression}, {step.expression}))"], [INT])


def _translate_loop_counter(context: TemplateContext, count: Operand, total: Operand) -> Statement:
    categories = [_infer_arithmetic("ge", [count, total]), _infer_arithmetic("add", [count, Operand("1", INT)])]
    return Statement([f"{count.expression} >= {total.expression}", f"{count.expression} + 1"], categories)


def _translate_number_conversion(context: TemplateContext, value: Operand) -> Statement:
    target = context.arguments["to"]
    if target in ("int", "index") and value.categories == INT:
        return Statement([value.expression], [INT])
    function = context.bind_global(PyNumber.function)
    call = f"{function}({value.expression}, to={context.bind_global(target)})"
    if target == "float":
        return Statement([f"{call} if type({value.expression}) is ndarray else float({value.expression})"], [FLOAT])
    return Statement([call], [NUMBER if target == "item" else INT])


def _translate_shape_query(context: TemplateContext, array: Operand) -> Statement | None:
    axis = int(context.arguments.get("axis", 0))
    attribute = {"length": f"shape[{axis}]", "ndim": "ndim", "size": "size"}.get(context.arguments["what"])
    return Statement([f"{array.expression}.{attribute}"], [INT]) if attribute else None


def _translate_copy(context: TemplateContext, array: Operand) -> Statement:
    return Statement([f"{array.expression}.copy()"], [NUMPY])


def _translate_reshape(context: TemplateContext, array: Operand, *sizes: Operand) -> Statement:
    shape = _format_tuple([size.expression for size in sizes])
    return Statement([f"{array.expression}.reshape({shape})"], [NUMPY])


def _translate_transpose(context: TemplateContext, array: Operand) -> Statement:
    axes = context.arguments.get("axes")
    if axes is None:
        return Statement([f"{array.expression}.T"], [NUMPY])
    return Statement([f"{array.expression}.transpose({context.bind_global(axes)})"], [NUMPY])


def _translate_selector(context: TemplateContext) -> Statement:
    return Statement([str(int(context.arguments["index"]))], [INT])


def _translate_unset(context: TemplateContext) -> Statement:
    return Statement(["None"] * context.output_count, [UNSET] * context.output_count)


# Each takes the context and the operands, and returns None if the operator itself must run.
TEMPLATES: dict[Operator, Callable[..., Statement | None]] = {
    statements.Constant: _translate_constant,
    statements.PyAssign: _translate_assign,
    PyOperator: _translate_operator,
    PyUpdate: _translate_update,
    PyTruth: _translate_truth,
    PyNumber: _translate_number_conversion,
    PyRangeItem: _translate_range_item,
    PyRangeLength: _translate_range_length,
    PyIndex: _translate_index,
    PySetItem: _translate_set_item,
    arrays.PyMeasure: _translate_shape_query,
    arrays.PyCopy: _translate_copy,
    arrays.PyReshape: _translate_reshape,
    arrays.PyTranspose: _translate_transpose,
    calls.PyFunction: _translate_function,
    objects.PySelector: _translate_selector,
    control_flow.CountPass: _translate_loop_counter,
    control_flow.Unset: _translate_unset,
}
