"""The categories of value that generated Python distinguishes. A set of categories is a bit mask."""

from typing import Any

import numpy as np

from netbuilder.operators.python.lists import NumberList, ScalarList

BOOL, INT, FLOAT, NUMPY, UNSET, NUMBER_LIST, OTHER = (1 << bit for bit in range(7))
NUMBER = BOOL | INT | FLOAT
TENSOR = NUMBER | NUMPY
ANY = TENSOR | UNSET | NUMBER_LIST | OTHER

_CATEGORIES: dict[type, int] = {
    bool: BOOL,
    int: INT,
    float: FLOAT,
    np.ndarray: NUMPY,
    **{np.dtype(code).type: NUMPY for code in "?bhilqBHILQefd"},
    type(None): UNSET,
    NumberList: NUMBER_LIST,
    ScalarList: NUMBER_LIST,
}
TENSOR_TYPES = frozenset(value_type for value_type, category in _CATEGORIES.items() if category & TENSOR)


def get_category(value: Any) -> int:
    return _CATEGORIES.get(type(value), OTHER)


def is_subset(categories: int, allowed: int) -> bool:
    return not categories & ~allowed
