"""Python's operators, with NumPy's semantics if an operand is an array, and Python's between two numbers.

Where Python would raise or exceed int64, a guard fails and the code deoptimizes to the interpreter.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from netbuilder.tensor_ir import BOOL, FLOAT64, INT64, Primitive, Untraceable, primitives
from netbuilder.values import Array, ValueCategory

from ..tracer import RULES, Tracer, get_constant_value, require, to_tracer
from .casting import cast, promote_dtypes
from .elementwise import COMPARISON_UFUNCS, apply_elementwise, lower_power

# The keys are names in the `operator` module.
UFUNC_OF_OPERATOR: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "and_": np.bitwise_and,
    "or_": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_BITWISE_UFUNCS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISION_UFUNCS = (np.divide, np.floor_divide, np.remainder)
_FOLDED_OPERATORS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)
_OVERFLOW_TESTS: dict[np.ufunc, Primitive] = {
    np.add: primitives.ADD_OVERFLOWS,
    np.subtract: primitives.SUBTRACT_OVERFLOWS,
    np.multiply: primitives.MULTIPLY_OVERFLOWS,
}

_PREDICTED_DYNAMIC_SIZE = 1 << 20
_INT64_MIN = -(2**63)
_MAX_EXACT_INTEGER = 2.0**53  # of float64
_MAX_INTEGER_POWER = 2.0**62  # leaves a margin for the rounding of the float estimate


def _apply_operator(function: Callable[..., Any], ufunc: np.ufunc, *values: Array) -> Any:
    operands = list(map(to_tracer, values))
    if any(x.category is not ValueCategory.NUMBER for x in operands):
        return _apply_array_power(*operands) if ufunc is np.power else ufunc(*operands)
    if (constant := _fold_integers(function, operands)) is not None:
        return Tracer(to_tracer(constant).node, ValueCategory.NUMBER, is_size=True)
    if len(operands) == 2 and all(x.is_size or type(get_constant_value(x)) is int for x in operands):
        if ufunc in COMPARISON_UFUNCS:
            return _compare_sizes(function, ufunc, *operands)
        return _apply_to_sizes(ufunc, *operands)
    has_bool_result = ufunc in _BITWISE_UFUNCS and all(x.dtype == BOOL for x in operands)
    if not has_bool_result:
        operands = [cast(x, INT64 if x.dtype == BOOL else x.dtype) for x in operands]
    return Tracer(_apply_to_numbers(ufunc, *operands).node, ValueCategory.NUMBER)


def _fold_integers(function: Callable[..., Any], operands: list[Tracer]) -> int | None:
    """Return the result for constant integers, so that a slice such as `[1 : n - 1]` has a static length."""
    constants = list(map(get_constant_value, operands))
    if function not in _FOLDED_OPERATORS or any(type(constant) is not int for constant in constants):
        return None
    if function in (operator.floordiv, operator.mod) and constants[1] == 0:
        return None
    result: int = function(*constants)
    return result if _INT64_MIN <= result < -_INT64_MIN else None


def _apply_array_power(base: Tracer, exponent: Tracer) -> Array:
    if base.dtype == BOOL:
        raise Untraceable("the base of `**` has dtype bool")
    if ValueCategory.ARRAY not in (base.category, exponent.category):
        dtype = promote_dtypes(base, exponent)
        if dtype.kind == "f":  # NumPy's scalars bypass the ufunc
            return Tracer(lower_power(cast(base, dtype), cast(exponent, dtype)).node)
    return np.power(base, exponent)


def _compare_sizes(function: Callable[..., Any], ufunc: np.ufunc, a: Tracer, b: Tracer) -> Any:
    """Compare sizes, and predict that a dynamic one is large, and equal to any other size except 0 and 1."""
    if a.node is b.node:
        return function(0, 0)
    constants = [get_constant_value(a), get_constant_value(b)]
    sizes = [_PREDICTED_DYNAMIC_SIZE if constant is None else constant for constant in constants]
    result = Tracer(ufunc(a, b).node, ValueCategory.NUMBER)
    if function in (operator.eq, operator.ne) and min(sizes) > 1:
        result.predicted_value = function is operator.eq
    else:
        result.predicted_value = function(*sizes)
    return result


def _apply_to_sizes(ufunc: np.ufunc, a: Tracer, b: Tracer) -> Tracer:
    if ufunc is np.multiply and get_constant_value(a) == 1:
        return b
    if ufunc is np.multiply and get_constant_value(b) == 1:
        return a
    node = _apply_to_numbers(ufunc, cast(a, INT64), cast(b, INT64)).node
    return Tracer(node, ValueCategory.NUMBER, is_size=node.dtype == INT64)


def _apply_to_numbers(ufunc: np.ufunc, *operands: Array) -> Array:
    """Apply `ufunc`, with guards that its result equals Python's."""
    a, b = operands[0], operands[-1]
    are_integers = all(x.dtype.kind != "f" for x in operands)
    if ufunc in _DIVISION_UFUNCS and not get_constant_value(b):
        require(b != 0, "division by zero")
    if ufunc in COMPARISON_UFUNCS and a.dtype != b.dtype:
        integer = a if a.dtype == INT64 else b
        constant = get_constant_value(integer)
        _require_exact_result(abs(cast(integer, FLOAT64) if constant is None else constant) < _MAX_EXACT_INTEGER, ufunc)
    if ufunc is np.power:
        if not are_integers or (get_constant_value(b) or 0) < 0:
            result = np.float_power(a, b)
            _require_exact_result(np.isfinite(result), ufunc)
            return result
        _require_exact_result(np.float_power(np.abs(cast(a, FLOAT64)), b) < _MAX_INTEGER_POWER, ufunc)
    result = ufunc(*operands)
    if are_integers:
        _add_overflow_guards(ufunc, a, b, result)
    return result


def _add_overflow_guards(ufunc: np.ufunc, a: Array, b: Array, result: Array) -> None:
    if ufunc in _OVERFLOW_TESTS:
        _require_exact_result(~apply_elementwise(_OVERFLOW_TESTS[ufunc], a, b), ufunc)
    elif ufunc in (np.negative, np.absolute) or (ufunc is np.floor_divide and get_constant_value(b) in (None, -1)):
        _require_exact_result(a != _INT64_MIN, ufunc)
    elif ufunc in (np.left_shift, np.right_shift):
        _require_exact_result(b >= 0, ufunc)
        if ufunc is np.left_shift:
            _require_exact_result(result >> b == a, ufunc)


def _require_exact_result(condition: Array, ufunc: np.ufunc) -> None:
    require(condition, lambda: f"64-bit arithmetic cannot give Python's result for {ufunc.__name__}")


for _name, _ufunc in UFUNC_OF_OPERATOR.items():
    _function = getattr(operator, _name)
    RULES[_function] = functools.partial(_apply_operator, _function, _ufunc)
