"""Constants, assignments, `print` and `raise` in staged Python."""

import builtins
import json
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from netbuilder.primitives import Array, donation
from netbuilder.tensor_ir import Untraceable
from netbuilder.tracing import Tracer

from ..definition import operator
from ..traits import Trait
from .lists import TensorList
from .values import is_array, to_dense

_ASSIGNMENT_TRAITS = Trait.STAGED | Trait.IDENTITY | Trait.BINDING | Trait.DATA_MOVEMENT | Trait.REMOVABLE
# The conversions of a replacement field, as in `{x!r}`.
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"": lambda value: value, "s": str, "r": repr, "a": ascii}


@operator(takes="values", gradient="none", traits=Trait.LITERAL | Trait.DATA_MOVEMENT | Trait.REMOVABLE)
def Constant(*, value: Any, kind: str = "array") -> Array:
    """Return the tensor `value`, as an `array`, a NumPy `scalar` or a Python `number` according to `kind`."""
    if kind == "number":
        return value.item()
    return value[()] if kind == "scalar" else value


@operator(takes="values", traits=_ASSIGNMENT_TRAITS | Trait.VIEW)
def PyAssign(value: Any) -> Any:
    """Return `value`, for the statement `name = value`."""
    return value


@operator(takes="unset", traits=_ASSIGNMENT_TRAITS)
def PyKeep(value: Any, *, snapshot: bool = False, by_reference: bool = False) -> Any:
    """Return the value of a blob that is about to be overwritten. If the blob is unset, so is the output.

    A `snapshot` does not observe later updates of the array. `by_reference` preserves the identity of an array.
    """
    if by_reference and isinstance(value, Tracer) and is_array(value):
        raise Untraceable("Python code holds the array too, so it must not be copied")
    if snapshot and donation.shares_buffers and type(value) is np.ndarray:
        return value.copy()
    return value


def _format_template(template: str, values: Sequence[Any]) -> str:
    """Format `values` with `template`, a JSON list of literal strings and of one `[conversion, format]` per value."""
    remaining = (value.to_list() if isinstance(value, TensorList) else to_dense(value) for value in values)
    pieces = []
    for item in json.loads(template):
        if isinstance(item, str):
            pieces.append(item)
        else:
            conversion, format_spec = item
            pieces.append(format(_CONVERSIONS[conversion](next(remaining)), format_spec))
    return "".join(pieces)


@operator(takes="values", outputs=0, traceable=False, traits=Trait.STAGED | Trait.PRINTS | Trait.LOGS)
def PyPrint(*values: Any, template: str, flush: bool = False) -> tuple[()]:
    """Print `values`, formatted with `template`."""
    print(_format_template(template, values), end="", flush=flush)
    return ()


@operator(takes="values", outputs=0, traits=Trait.STAGED | Trait.RAISES)
def PyRaise(*values: Any, error: str, template: str) -> NoReturn:
    """Raise the built-in exception `error`. Its message is `values`, formatted with `template`."""
    exception_type = getattr(builtins, error, None)
    if not (isinstance(exception_type, type) and issubclass(exception_type, Exception)):
        raise ValueError(f"error={error!r} is not a built-in exception")
    is_traced = any(isinstance(value, Tracer) for value in values)
    raise exception_type("" if is_traced else _format_template(template, values))
