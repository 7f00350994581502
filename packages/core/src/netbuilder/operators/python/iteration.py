"""The lengths and items of `range` and `zip` in staged loops."""

from typing import Any

import numpy as np

from netbuilder.primitives import as_number, require

from ..definition import operator
from ..traits import Trait
from .values import check_number_range


@operator(takes="values", gradient="none", traits=Trait.STAGED)
def PyRangeLength(start: Any, stop: Any, step: Any) -> Any:
    """Return `len(range(start, stop, step))`."""
    require(step != 0, "the step of a range must not be zero")
    signed_length = check_number_range(-((start - stop) // step))
    return check_number_range(as_number(np.maximum(signed_length, 0)))


@operator(takes="values", gradient="none", traits=Trait.STAGED | Trait.LOOP_COUNTER)
def PyRangeItem(count: Any, start: Any, step: Any) -> Any:
    """Return the item of a range in iteration `count`, where the first iteration is 1."""
    return start + (count - 1) * step


@operator(takes="values", gradient="none", traits=Trait.STAGED)
def PyCommonLength(first: Any, *others: Any) -> Any:
    """Return the length of a strict `zip`, given the lengths of its arguments."""
    for other in others:
        _check_equal_lengths(first, other)
    return first


def _check_equal_lengths(first: Any, other: Any) -> None:
    require(other == first, lambda: f"the arguments of zip() differ in length: {first} and {other}")


@operator(takes="values", gradient="none", traits=Trait.STAGED)
def PyLeastLength(first: Any, *others: Any) -> Any:
    """Return the length of a `zip` that is not strict, given the lengths of its arguments."""
    length = first
    for other in others:
        length = as_number(np.minimum(length, other))
    return length
