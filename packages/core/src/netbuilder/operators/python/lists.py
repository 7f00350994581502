"""Lists that staged code appends to at run time."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from netbuilder.primitives import (
    Array,
    Composite,
    ValueCategory,
    append_rows,
    as_array,
    as_number,
    get_at,
    get_category,
    require,
    truncate_rows,
)
from netbuilder.values import Growable

from ..checks import describe_value
from ..definition import operator
from ..gradient_definition import gradient_of
from ..traits import Trait
from .objects import ObjectsRequired

_NUMBER_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64}


class TensorList(Growable):
    """A list of numbers, or of arrays of one shape, stored as one stacked array.

    Each subclass holds items of exactly one type. This class, which format version 1 uses, promotes their dtypes.
    """

    description = "a list"
    item_category: ClassVar[ValueCategory | None] = None

    def to_list(self, start: int = 0) -> list[Any]:
        """Return the items from index `start` as Python objects that share no memory with this value."""
        rows = self.value[start:]
        if self.item_category is ValueCategory.SCALAR:
            return list(rows)
        if self.item_category is ValueCategory.ARRAY:
            return [np.array(row) for row in rows]
        items: list[Any] = rows.tolist()
        return items

    def convert_row(self, row: Array) -> Any:
        """Return a row of the stacked array in the type of an item."""
        if self.item_category is ValueCategory.NUMBER:
            return as_number(row)
        return as_array(row).copy() if self.item_category is ValueCategory.ARRAY else row.copy()

    def accepts(self, item: Any) -> bool:
        """Return whether `item` has the type and the shape of the items."""
        if isinstance(item, Composite) or get_category(item) is not self.item_category:
            return False
        array = as_array(item)
        return bool(array.dtype == self.value.dtype and array.shape == self.value.shape[1:])


class NumberList(TensorList):
    item_category = ValueCategory.NUMBER


class ScalarList(TensorList):
    item_category = ValueCategory.SCALAR


class ArrayList(TensorList):
    item_category = ValueCategory.ARRAY


LIST_TYPE_BY_CATEGORY: dict[ValueCategory, type[TensorList]] = {
    ValueCategory.NUMBER: NumberList,
    ValueCategory.SCALAR: ScalarList,
    ValueCategory.ARRAY: ArrayList,
}


def pack_scalars(items: Sequence[Any]) -> TensorList | None:
    """Return `items` as one value if they are all numbers or scalars of one type, and otherwise None."""
    item_types = set(map(type, items)) or {float}
    if len(item_types) > 1:
        return None
    (item_type,) = item_types
    if issubclass(item_type, np.bool_ | np.integer | np.floating) and np.dtype(item_type).kind in "biuf":
        return ScalarList(np.array(items, item_type))
    if item_type not in _NUMBER_DTYPES:
        return None
    if item_type is int and not -(2**63) <= min(items) <= max(items) < 2**63:
        return None
    return NumberList(np.array(items, _NUMBER_DTYPES[item_type]))


def get_item_type(items: TensorList) -> type:
    """Return the type of the items of a list of numbers or of scalars."""
    scalar_type: type = items.value.dtype.type
    return type(scalar_type().item()) if items.item_category is ValueCategory.NUMBER else scalar_type


def extend_tensor_list(items: TensorList, numbers: Sequence[Any]) -> TensorList:
    """Return `items` followed by `numbers`, which have the type of its items."""
    if not numbers:
        return items
    return type(items)(np.concatenate([items.value, np.array(numbers, items.value.dtype)]))


@operator(takes="values", gradient="none", traits=Trait.STAGED | Trait.REMOVABLE | Trait.DATA_MOVEMENT)
def PyList(rows: Any = None, *, dtype: str = "float64", shape: Sequence[int] = (), item_kind: str = "") -> TensorList:
    """Return `list(rows)`, or an empty list for items of this `dtype` and `shape`.

    An empty list adopts the type of the first item that is appended. `item_kind` is `number`, `scalar` or `array`.
    """
    list_type = LIST_TYPE_BY_CATEGORY[ValueCategory[item_kind.upper()]] if item_kind else TensorList
    return list_type(np.zeros((0, *shape), dtype) if rows is None else rows)


@operator(takes="values", traits=Trait.STAGED | Trait.DATA_MOVEMENT, updated_input=1)
def PyAppend(item: Any, items: Any) -> TensorList:
    """Return `items` after `items.append(item)`."""
    if not isinstance(items, TensorList):
        raise AttributeError(f"only a list has append, got {describe_value(items)}; for an array, use np.append")
    if items.item_category is None:
        return _append_with_promotion(item, items)
    item = item.as_array() if isinstance(item, Composite) else item
    list_type: type[TensorList] = type(items)
    if items.accepts(item):
        return list_type(append_rows(items.value, as_array(item)[None]))
    if items.shape[0] == 0:
        list_type = LIST_TYPE_BY_CATEGORY[get_category(item)]
        return list_type(as_array(item)[None].copy())
    raise ObjectsRequired("the items of the list differ in type or shape")


def _append_with_promotion(item: Any, items: TensorList) -> TensorList:
    row = as_array(item)[None]
    rows = items.value
    if rows.dtype != row.dtype or rows.shape[1:] != row.shape[1:]:
        if rows.shape[0] == 0:
            return TensorList(row)
        require(
            rows.shape[1:] == row.shape[1:],
            lambda: f"cannot append an item of shape {list(row.shape[1:])} to items of shape {list(rows.shape[1:])}",
        )
        dtype = np.result_type(rows.dtype, row.dtype)
        if rows.dtype != dtype:
            rows = rows.astype(dtype)
        row = row.astype(dtype)
    return TensorList(append_rows(rows, row))


@gradient_of(PyAppend, "g0", "i1 i0", requires_all_outputs=True)
def PyAppendGradient(dy: Array) -> tuple[Array, Array]:
    """Return the gradients of the earlier items and of the appended item."""
    item_gradient = get_at(dy, -1).copy()
    return truncate_rows(dy, dy.shape[0] - 1), item_gradient
