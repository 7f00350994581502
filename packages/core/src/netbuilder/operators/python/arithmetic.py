"""Python's unary, binary and augmented operators, and conversions to numbers.

They promote dtypes at run time as NumPy does, and keep Python numbers weakly typed.
"""

import operator as python_operators
from collections.abc import Mapping
from typing import Any

import numpy as np

from netbuilder.primitives import (
    Array,
    Composite,
    ValueCategory,
    add_at,
    apply_in_place,
    as_array,
    as_number,
    full,
    get_category,
    require,
)
from netbuilder.tracing import Tracer
from netbuilder.tracing.numpy_rules.python_operators import UFUNC_OF_OPERATOR

from ..definition import operator
from ..gradient_definition import gradient_of
from ..sparse_gradient import SparseGradient
from ..traits import Trait
from .lists import TensorList
from .objects import NoneValue, ObjectsRequired
from .values import NUMBER_TYPES, check_divisor, check_number_range, is_array, to_dense

_FUNCTION_BY_NAME = {name: getattr(python_operators, name) for name in [*UFUNC_OF_OPERATOR, "matmul"]}
_LINEAR_OPERATORS = ("add", "sub", "neg", "pos")
# An exponent or shift that overflows int64. Larger ones are clamped to it, so Python does not compute all digits.
_OVERFLOWING_EXPONENT = 64


def _get_operator_traits(arguments: Mapping[str, Any]) -> Trait:
    return Trait.LINEAR if arguments["op"] in _LINEAR_OPERATORS else Trait.NONE


def _apply_operator(name: str, *operands: Any) -> Any:
    a, b = operands[0], operands[-1]
    if type(a) in NUMBER_TYPES and type(b) in NUMBER_TYPES:
        if name in ("pow", "lshift") and _overflows_by_exponent(name, a, b):
            operands = (a, _OVERFLOWING_EXPONENT)
        return check_number_range(_FUNCTION_BY_NAME[name](*operands))
    if isinstance(a, Composite) or isinstance(b, Composite):
        if all(isinstance(x, TensorList) or get_category(x) is ValueCategory.NUMBER for x in operands):
            raise TypeError(f"a list that grows at run time does not support {name!r}; make it an array with np.array")
        sparse_result = _try_sparse_operator(name, a, b)
        return _apply_operator(name, *map(to_dense, operands)) if sparse_result is None else sparse_result
    if name in ("floordiv", "mod"):
        check_divisor(a, b)
    elif name == "matmul" and is_array(a) and is_array(b) and a.ndim and b.ndim:
        _check_inner_sizes(a.shape[-1], b.shape[-min(2, b.ndim)])
    return _FUNCTION_BY_NAME[name](*operands)


def _overflows_by_exponent(name: str, base: Any, exponent: Any) -> bool:
    if type(base) is not int or type(exponent) is not int or exponent <= _OVERFLOWING_EXPONENT:
        return False
    return abs(base) > 1 if name == "pow" else base != 0


def _check_inner_sizes(left_size: Any, right_size: Any) -> None:
    require(
        left_size == right_size, lambda: f"the inner sizes {left_size} and {right_size} must match; is a .T missing?"
    )


def _try_sparse_operator(name: str, a: Any, b: Any) -> SparseGradient | None:
    """Return the result as a sparse gradient, or None if it is dense."""
    if name == "mul" and isinstance(b, SparseGradient):
        a, b = b, a
    if not isinstance(a, SparseGradient):
        return None
    if name == "neg":
        return a.replace_values(-a.values)
    if name == "add" and isinstance(b, SparseGradient) and a.shape == b.shape:
        return a.concatenate_rows(b)
    if name in ("mul", "truediv") and not isinstance(b, Composite) and not getattr(b, "ndim", 0):
        # Only a finite factor leaves the other rows zero. In compiled code, this check is a guard.
        factor = b if name == "mul" else np.divide(1, b)
        if isinstance(factor, Tracer) or np.isfinite(factor):
            require(np.isfinite(factor), lambda: f"the factor of a sparse gradient must be finite, got {factor}")
            return a.replace_values(_FUNCTION_BY_NAME[name](a.values, b))
    return None


@operator(takes="values", traits=Trait.STAGED, argument_traits=_get_operator_traits)
def PyOperator(a: Any, b: Any = None, *, op: str) -> Any:
    """Apply Python's unary or binary operator `op`, which is named as in the `operator` module."""
    return _apply_operator(op, a) if b is None else _apply_operator(op, a, b)


@operator(takes="values", traits=Trait.STAGED, argument_traits=_get_operator_traits)
def PyUpdate(x: Any, other: Any, owner: Any = None, *, op: str, array: bool = False, foreign: bool = False) -> Any:
    """Return `x` after `x op= other`. An array keeps its dtype and shape. With `array`, `x` must be an array.

    `x` is an item of `owner`, if that is given. A `foreign` array belongs to Python code, which must update it.
    """
    if foreign and is_array(x):
        raise ObjectsRequired("it updates an array that Python code holds")
    if not is_array(x):
        if array:
            raise TypeError(
                f"the in-place {op!r} was built to update an array, but found a scalar; write `x = x + ...` instead"
            )
        return _apply_operator(op, x, other)
    if isinstance(x, TensorList):
        raise TypeError(f"a list that grows at run time does not support the in-place {op!r}; use append")
    return _update_array(op, to_dense(x), other)


def _update_array(name: str, x: Array, other: Any) -> Array:
    if isinstance(other, SparseGradient) and name in ("add", "sub") and x.shape == other.shape and x.dtype.kind == "f":
        values = other.values if name == "add" else -other.values
        return add_at(x, other.indices, values.astype(x.dtype))
    other = to_dense(other)
    if name == "matmul":
        result = x @ other
        require(result.shape == x.shape, lambda: f"`@=` result has shape {result.shape}, expected {x.shape}")
        return apply_in_place(np.add, full(x.shape, 0, x.dtype), result)
    if name in ("floordiv", "mod"):
        check_divisor(x, other)
    if name == "pow" and x.dtype.kind in "iu":
        require(other >= 0, lambda: f"integers to negative integer powers are not allowed, got {np.min(other)}")
    return apply_in_place(UFUNC_OF_OPERATOR[name], x, other)


@operator(takes="values", traits=Trait.STAGED)
def PyFollowUpdate(x: Any, updated: Any) -> Any:
    """Return the value of an alias of `x` after `x op= ...` has produced `updated`. Only arrays are mutable."""
    return updated if is_array(x) and is_array(updated) else x


@operator(takes="values", traits=Trait.STAGED)
def PySplitTie(x: Any, other: Any) -> Any:
    """Return `x`, the result of `max` or `min`. If `other` equals it, each gets half of the gradient."""
    return x


@gradient_of(PySplitTie, "g0 i0 i1", "i0 i1", takes="values")
def PySplitTieGradient(dy: Any, x: Any, other: Any) -> tuple[Array, Array]:
    """Return the gradients of `x` and of `other`."""
    dy = as_array(dy)
    other_gradient = np.where(x == other, dy / 2, dy.dtype.type(0))
    return as_array(dy - other_gradient), as_array(other_gradient)


@operator(takes="values", gradient="none", traits=Trait.STAGED)
def PyTruth(x: Any, *, negate: bool = False) -> Any:
    """Return `bool(x)`, or `not x` with `negate`."""
    if type(x) in NUMBER_TYPES:
        return bool(x) != negate
    if isinstance(x, NoneValue):
        return negate
    if isinstance(x, TensorList):
        return x.shape[0] == 0 if negate else x.shape[0] != 0
    x = to_dense(x)
    if x.size != 1:
        raise ValueError(f"an array of shape {list(x.shape)} is neither true nor false; use .any() or .all()")
    return as_number(x == 0 if negate else x != 0)


@operator(takes="values", traits=Trait.STAGED | Trait.DATA_MOVEMENT | Trait.LINEAR)
def PyNumber(x: Any, *, to: str) -> Any:
    """Return `float(x)`, `int(x)`, `operator.index(x)` or `x.item()`. `to` is the name of that function."""
    x = as_array(x)
    is_convertible = x.size == 1 if to == "item" else x.ndim == 0
    if not is_convertible:
        raise TypeError(f"an array of shape {list(x.shape)} is not a single number")
    if to == "index" and x.dtype.kind not in "biu":
        raise TypeError(f"expected an integer, but found {x.dtype}")
    if to == "int" and x.dtype.kind == "f":
        require(x == x, "cannot convert NaN to an integer")
        require(np.abs(x) < 2.0**63, lambda: f"{x} does not fit in an integer", OverflowError)
    if to == "float":
        x = x.astype(np.float64)
    elif to != "item" and x.dtype.kind != "u":
        x = x.astype(np.int64)
    return check_number_range(as_number(x))
