"""Subscripts and item assignments in staged Python.

The argument `key` is the subscript's source text, with `_` for each run-time operand, as in `_, _:, None, ...`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import (
    Array,
    ValueCategory,
    add_at,
    as_array,
    donation,
    get_at,
    get_category,
    get_dtype,
    set_at,
)
from netbuilder.proto import OperatorDef

from ..definition import Operator, operator
from ..derivative import Derivative
from ..gradient_definition import gradient_of
from ..gradient_rule import GradientRule
from ..sparse_gradient import SparseGradient
from ..traits import Trait
from .lists import TensorList
from .objects import NoneValue, ObjectsRequired
from .values import is_array, to_dense

_LITERAL_KEY_ITEMS = {"None": None, "...": ...}
_SMALL_VIEW_RATIO = 4  # a view is small if its base has at least this many times its elements


def build_index_key(pattern: str, operands: Sequence[Any]) -> Any:
    """Return the NumPy index that `pattern` describes, with the next of `operands` for each `_`."""
    remaining = (None if isinstance(operand, NoneValue) else to_dense(operand) for operand in operands)
    items: list[Any] = []
    for item in pattern.split(", "):
        if item == "_":
            items.append(next(remaining))
        elif ":" in item:
            items.append(slice(*(next(remaining) if bound else None for bound in item.split(":"))))
        elif item:
            items.append(_LITERAL_KEY_ITEMS[item])
    return items[0] if len(items) == 1 else tuple(items)


@operator(takes="values", traits=Trait.STAGED | Trait.DATA_MOVEMENT | Trait.VIEW)
def PyIndex(x: Any, *operands: Any, key: str) -> Array:
    """Return `x[key]`."""
    if get_category(x) is ValueCategory.NUMBER:
        raise TypeError(f"a number cannot be indexed, got a number of type {get_dtype(x)}")
    if isinstance(x, TensorList):
        return _index_list(x, build_index_key(key, operands))
    x = to_dense(x)
    return detach_small_view(get_at(x, build_index_key(key, operands)), x)


def detach_small_view(item: Any, base: Any) -> Any:
    """Return `item`, or a copy if it is a small view, which would make the next update of `base` copy all of it."""
    is_small_view = type(item) is np.ndarray and item.base is not None and _SMALL_VIEW_RATIO * item.size <= base.size
    return item.copy() if is_small_view and not donation.shares_buffers else item


def _index_list(items: TensorList, key: Any) -> Any:
    if isinstance(key, slice):
        return type(items)(get_at(items.value, key).copy())  # a view would make the next append copy the whole list
    if items.item_category and not _is_integer(key):
        raise ObjectsRequired("the index of a list is not an integer")
    return items.convert_row(get_at(items.value, key))


def _is_integer(key: Any) -> bool:
    if key is None or isinstance(key, tuple):
        return False
    return get_dtype(key).kind in "iu" and not getattr(key, "ndim", 0)


@operator(takes="values", traits=Trait.STAGED)
def PyIndexAgain(item: Any, x: Any, *operands: Any, key: str) -> Any:
    """Return the current value of `item`, which was `x[key]`. A view observes updates of `x`, and a copy does not."""
    is_basic_index = not any(is_array(operand) for operand in operands)
    is_view = is_basic_index and is_array(item) and is_array(x)
    return PyIndex(x, *operands, key=key) if is_view else item


@gradient_of(PyIndex, "g0 i*", takes="values")
def PyIndexGradient(dy: Any, x: Any, *operands: Any, key: str) -> Any:
    """Return the gradient of `x[key]`. It is sparse if `key` selects whole rows."""
    if key == "_" and get_dtype(operands[0]).kind in "iu":
        return SparseGradient.from_rows(as_array(x), operands[0], dy)
    return _get_derivative(PyIndex, key, wrt_index=0)(x, *operands, dy)[0]


@functools.lru_cache(maxsize=64)
def _get_derivative(forward: Operator, key: str, wrt_index: int) -> Derivative:
    return Derivative(forward.bind({"key": key}, 1), wrt_indices=[wrt_index], seeded_indices=[0])


@operator(takes="values", traits=Trait.STAGED | Trait.DATA_MOVEMENT | Trait.LINEAR, updated_input=0)
def PySetItem(x: Any, value: Any, *operands: Any, key: str) -> Array:
    """Return `x` after `x[key] = value`."""
    if not is_array(x):
        raise TypeError(f"a number or a scalar has no items to assign, got {type(x).__name__}")
    index = build_index_key(key, operands)
    if not isinstance(x, TensorList):
        return set_at(to_dense(x), index, to_dense(value))
    if x.item_category and not (_is_integer(index) and x.accepts(value)):
        raise ObjectsRequired("the items of the list differ in type")
    return type(x)(set_at(to_dense(x), index, to_dense(value)))


# The gradient of `value` in `target[...] = value`: a sum over the broadcast axes.
_BROADCAST_DERIVATIVE = Derivative(
    lambda value, target: [set_at(target, ..., value)], wrt_indices=[0], seeded_indices=[0]
)


@operator(takes="values", outputs=2, forward=PySetItem)
def PySetItemGradient(dy: Any, value: Any, *operands: Any, key: str) -> tuple[Array, Array]:
    """Return the gradients of the array and of `value`. For a basic index, the cost is that of the selection."""
    dy = as_array(dy)
    index = build_index_key(key, operands)
    if any(getattr(operand, "ndim", 0) for operand in operands):
        # An index array may repeat an element, and then only the last write has a gradient.
        value_gradient = _get_derivative(PySetItem, key, wrt_index=1)(dy, value, *operands, dy)[0]
    else:
        selected = as_array(get_at(dy, index))
        value_gradient = _BROADCAST_DERIVATIVE(value, selected, selected)[0].copy()
    return set_at(dy, index, dy.dtype.type(0)), value_gradient


def _make_set_item_rule(op: OperatorDef) -> GradientRule:
    value_and_operands = (f"i{index}" for index in range(1, len(op.input)))
    return GradientRule(PySetItemGradient.name, ("g0", *value_and_operands), (0, 1), requires_all_outputs=True)


PySetItem.gradient = _make_set_item_rule


@operator(takes="values", traits=Trait.STAGED | Trait.LINEAR)
def PyAddAt(x: Any, value: Any, *operands: Any, key: str) -> Array:
    """Return `x` after `np.add.at(x, key, value)`."""
    if not is_array(x):
        raise TypeError(f"np.add.at needs an array, got {type(x).__name__}")
    return add_at(to_dense(x), build_index_key(key, operands), to_dense(value))
