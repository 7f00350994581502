"""Python objects in blobs, and the operators through which a staged program calls Python."""

from typing import Any, NamedTuple

from netbuilder.primitives import Composite, is_tracing, require
from netbuilder.tensor_ir import Untraceable

from ..context import RunContext
from ..definition import UNBOUNDED, operator
from ..traits import Trait

_SITE_PREFIX = "(host call "


class HostObject:
    """The value of a blob that holds an object other than a number, a numeric array or None."""

    __slots__ = ("value",)
    description = "a Python object"

    def __init__(self, value: Any) -> None:
        self.value = value


class NoneValue(Composite):
    """None as the value of a blob. Its one part is unused: compiled code identifies it by its type."""

    description = "None"


NONE = NoneValue(False)


class ObjectsRequired(Untraceable):
    """Raised by an operator whose inputs need Python's own semantics. Its host site then runs instead."""


class HostSite(NamedTuple):
    """The identifier of a call in the interface of a staged program. It is stored in the `name` of an operator."""

    interface_name: str
    site_index: int

    def encode(self) -> str:
        return f"{_SITE_PREFIX}{self.site_index} of {self.interface_name})"

    @staticmethod
    def decode(operator_name: str) -> "HostSite | None":
        index, separator, interface_name = operator_name.removeprefix(_SITE_PREFIX).partition(" of ")
        if operator_name.startswith(_SITE_PREFIX) and separator and index.isdecimal():
            return HostSite(interface_name[:-1], int(index))
        return None


@operator(
    takes="unset", outputs=(0, UNBOUNDED), traits=Trait.STAGED | Trait.CALLS_HOST | Trait.IMPURE | Trait.DATA_MOVEMENT
)
def PyHostCall(*inputs: Any, function: str, reason: str = "", run: RunContext) -> tuple[Any, ...]:
    """Run `function` as Python, on the current values of `inputs`. `reason` states why it was not staged."""
    return tuple(run.call_host(inputs))


@operator(takes="values", gradient="none", traits=Trait.STAGED | Trait.BOOKKEEPING | Trait.REMOVABLE)
def PySelector(*, index: int) -> int:
    """Return `index`, which records which assignment to a variable, attribute or item ran last."""
    return index


@operator(takes="values", outputs=2, gradient="none", traits=Trait.STAGED | Trait.BOOKKEEPING)
def PyNextToken(counter: Any) -> tuple[Any, Any]:
    """Return `counter - 1` twice, as the next token. Write-back uses tokens to identify an array in several blobs."""
    return counter - 1, counter - 1


@operator(takes="unset", gradient="none", traits=Trait.STAGED)
def PyFlush(array: Any, value: Any, origin: Any, *, index: int) -> Any:
    """Return `value` if its `origin` is `index`, and otherwise `array`.

    This writes the updates of an input array back before its variable is rebound.
    """
    if is_tracing():
        require(origin is None or origin != index, f"the write-back of input {index} must run in the interpreter")
        return array
    return value if origin == index and value is not None else array


@operator(takes="unset", gradient="none", traits=Trait.STAGED | Trait.REMOVABLE)
def PyIsSet(x: Any) -> bool:
    """Return whether the blob `x` has a value."""
    return x is not None


@operator(takes="values", gradient="none", traits=Trait.STAGED | Trait.REMOVABLE)
def PyNone() -> NoneValue:
    """Return `None`."""
    return NONE


@operator(takes="values", gradient="none", traits=Trait.STAGED)
def PyIsNone(x: Any) -> bool:
    """Return `x is None`."""
    return isinstance(x, NoneValue)
