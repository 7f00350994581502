"""Mutexes and atomic integer updates."""

from typing import Any

from netbuilder.primitives import Array, as_array

from ..checks import check_dtypes, require_type
from ..definition import operator
from ..traits import Trait
from .counters import Iter


class Mutex:
    """A token for the atomic operators. The executor holds the actual lock, which must cover blob loads and stores."""

    description = "a mutex"


@operator(takes="values", traceable=False, traits=Trait.CREATES_MUTEX)
def CreateMutex() -> Mutex:
    """Create a mutex, for the atomic operators."""
    return Mutex()


@operator(takes="values", traceable=False, atomic=True)
def AtomicIter(mutex: Any, iteration: Any) -> Array:
    """Return `iteration + 1`, under `mutex`."""
    require_type(mutex, Mutex)
    return as_array(Iter(as_array(iteration)))


@operator(takes="values", outputs=2, traceable=False, atomic=True)
def AtomicFetchAdd(mutex: Any, a: Any, b: Any) -> tuple[Array, Array]:
    """Return `a + b` and the previous `a`, under `mutex`."""
    require_type(mutex, Mutex)
    a = as_array(a)
    b = as_array(b)
    check_dtypes(a, b, kinds="iu")
    return as_array(a + b), a
