"""Operators that return their input. A later write to either blob does not affect the other."""

from netbuilder.primitives import Array

from ..definition import operator
from ..traits import Trait


@operator(in_place="never", traits=Trait.IDENTITY)
def Copy(x: Array) -> Array:
    """Return the value of `x`."""
    return x


@operator(traits=Trait.IDENTITY)
def Alias(x: Array) -> Array:
    """Return the value of `x`. Unlike in Copy, the output may be the input blob."""
    return x


@operator()
def CopyFromCPUInput(x: Array) -> Array:
    """Return the value of `x`. Transfers between devices are automatic."""
    return x


@operator()
def EnsureCPUOutput(x: Array) -> Array:
    """Return the value of `x`. Transfers between devices are automatic."""
    return x


@operator()
def CopyOnDeviceLike(x: Array, like: Array) -> Array:
    """Return the value of `x`. Transfers between devices are automatic."""
    return x
