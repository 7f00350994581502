"""Counters, which threads can share."""

from typing import Any

import numpy as np

from netbuilder.primitives import Array, Composite, as_array, require

from ..checks import check_dtypes, describe_value
from ..definition import operator


class Counter(Composite):
    """An immutable value whose one part is an int64 count. Operators replace it atomically."""

    description = "a counter"


def _get_count(counter: Any) -> Array:
    if not isinstance(counter, Counter):
        raise TypeError(f"the input must be a counter from CreateCounter, got {describe_value(counter)}")
    return counter.parts[0]


@operator(takes="values")
def CreateCounter(*, init_count: int = 0) -> Counter:
    """Create an int64 counter."""
    require(init_count >= 0, lambda: f"init_count must not be negative, got {init_count}")
    return Counter(np.int64(init_count))


@operator(takes="values", outputs=(0, 1), updates=1)
def ResetCounter(counter: Counter, *, init_count: int = 0) -> tuple[Array, Counter]:
    """Set `counter` to `init_count`, and return the previous count."""
    return as_array(_get_count(counter)), CreateCounter(init_count=init_count)


@operator(takes="values", updates=1)
def CountUp(counter: Counter) -> tuple[Array, Counter]:
    """Increment `counter`, and return the previous count."""
    count = _get_count(counter)
    return as_array(count), Counter(count + 1)


@operator(takes="values", updates=1)
def CountDown(counter: Counter) -> tuple[Array, Counter]:
    """Decrement `counter`, and return whether the previous count was zero or less."""
    count = _get_count(counter)
    return as_array(count <= 0), Counter(count - 1)


@operator(takes="values", gradient="none")
def RetrieveCount(counter: Counter) -> Array:
    """Return the count."""
    return as_array(_get_count(counter))


@operator(gradient="none")
def Iter(iteration: Array) -> Array:
    """Return `iteration + 1`, for a single integer."""
    check_dtypes(iteration, kinds="iu")
    require(iteration.size == 1, lambda: f"iteration must have one element, got shape {list(iteration.shape)}")
    return iteration + 1
