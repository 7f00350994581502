"""Run-time checks of Python's own preconditions, and of the assumptions under which a program was staged."""

import math
from typing import Any

from netbuilder.primitives import require

from ..definition import operator
from ..traits import Trait
from .values import is_array


@operator(takes="values", outputs=0, traits=Trait.STAGED | Trait.ASSERTS)
def PyRequireObject(is_present: Any) -> tuple[()]:
    """Raise `TypeError` unless `is_present`. It precedes an item or attribute access on a value that may be None."""
    require(is_present, "'NoneType' object has no items or attributes", TypeError)
    return ()


@operator(takes="values", outputs=0, traits=Trait.STAGED | Trait.ASSERTS)
def PyRequireLength(length: Any, *, count: int) -> tuple[()]:
    """Raise `ValueError` unless `length` items can be unpacked into `count` targets."""
    require(length >= count, lambda: f"not enough values to unpack (expected {count}, got {length})")
    require(length <= count, f"too many values to unpack (expected {count})")
    return ()


@operator(takes="unset", outputs=0, traits=Trait.STAGED | Trait.ASSERTS | Trait.AUXILIARY)
def PyUnshared(x: Any, other: Any, *, problem: str) -> tuple[()]:
    """Raise with the message `problem` if both inputs are arrays, because then they would alias each other."""
    require(not (is_array(x) and is_array(other)), problem)
    return ()


@operator(takes="values", outputs=0, traits=Trait.STAGED | Trait.ASSERTS | Trait.AUXILIARY)
def PyExpect(x: Any, *, value: Any) -> tuple[()]:
    """Raise unless `x` still equals the number `value`, on which the program was specialized."""
    expected = value.item()
    is_equal = x != x if math.isnan(expected) else x == expected
    require(is_equal, lambda: f"the program was built when this was {expected}, but it is {x} now; build it again")
    return ()
