"""Branches, loops and nested scopes.

`If`, `While` and `Do` hold nets. The program IR represents them as structured nodes, so their functions never run.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from netbuilder.primitives import Array, Composite, ValueCategory, as_array, as_number, get_category, get_dtype, require
from netbuilder.proto import NetDef

from ..checks import describe_value
from ..definition import UNBOUNDED, operator
from ..traits import Trait


class Scope(Composite):
    """A scope without saved blobs. Its one part is whether a `Do` has run in it."""

    description = "a scope"


class ResidualStack(list[Sequence[Any]]):
    """A scope that holds, for each run of a `Do`, the blobs that its gradient needs."""

    description = "a scope"


def _reject_call(name: str) -> NoReturn:
    raise TypeError(f"{name} holds nets, so it cannot be called as a function")


@operator(outputs=(0, UNBOUNDED), traceable=False, traits=Trait.CONTROL_FLOW)
def If(condition: Array, *blobs: Any, then_net: NetDef, else_net: NetDef | None = None) -> NoReturn:
    """Run `then_net` if the bool `condition` is true, and otherwise `else_net`."""
    _reject_call("If")


@operator(outputs=(0, UNBOUNDED), traceable=False, traits=Trait.CONTROL_FLOW)
def While(condition: Array, *blobs: Any, loop_net: NetDef, cond_net: NetDef | None = None) -> NoReturn:
    """Repeat: run `cond_net`, exit if the bool `condition` is false, run `loop_net`."""
    _reject_call("While")


@operator(outputs=(1, UNBOUNDED), traceable=False, traits=Trait.CONTROL_FLOW | Trait.MAY_SKIP_OUTPUTS)
def Do(
    *blobs: Any,
    net: NetDef,
    inner_blobs: Sequence[str] = (),
    outer_blobs_idx: Sequence[int] = (),
    reuse_workspace: bool = False,
    copy_external_blobs: bool = False,
) -> NoReturn:
    """Run `net` in a child workspace, in which all blobs are local except `inner_blobs`.

    Those are bound to the outer blobs at the indices `outer_blobs_idx` among the inputs and outputs. The last input and
    the last output are a scope from `CreateScope`, and are not counted. With `reuse_workspace`, the local blobs are
    those of the previous `Do` in that scope.

    A `Do` that is marked as a gradient operator inherits the local blobs of the latest forward `Do` in its scope and
    plan. If that one has `copy_external_blobs`, it also inherits the values that the inputs had then.
    """
    _reject_call("Do")


@operator(takes="values", traits=Trait.AUXILIARY)
def CreateScope(*, is_used: bool = False) -> Scope:
    """Create a scope. A `Do` runs in it, and marks it as used."""
    return Scope(np.bool_(is_used))


@operator(takes="values", gradient="none")
def HasScope(scope: Any) -> Array:
    """Return, with shape [1], whether a `Do` has run in `scope` and its gradient has not."""
    if isinstance(scope, ResidualStack):
        return np.array([bool(scope)])
    if not isinstance(scope, Scope):
        raise TypeError(f"the input must be a scope from CreateScope, got {describe_value(scope)}")
    return as_array(scope.parts[0]).reshape(1)


@operator(takes="unset", traceable=False)
def SaveChild(scope: Any, *blobs: Any) -> ResidualStack:
    """Push `blobs` onto `scope`, and return it. A `Do` that has a gradient ends with this."""
    stack = scope if isinstance(scope, ResidualStack) else ResidualStack()
    stack.append(blobs)
    return stack


@operator(takes="values", outputs=(0, UNBOUNDED), traceable=False)
def RestoreChild(scope: Any) -> tuple[Any, ...]:
    """Pop the latest blobs from `scope`. The gradient of a `Do` starts with this."""
    has_residuals = isinstance(scope, ResidualStack) and bool(scope)
    require(has_residuals, "scope is empty, because the forward Do has not run in this plan")
    return tuple(scope.pop())


@operator(
    takes="values",
    outputs=(1, UNBOUNDED),
    gradient="none",
    traits=Trait.UNSETS_OUTPUTS | Trait.AUXILIARY | Trait.REMOVABLE,
)
def Unset(*, output_count: int) -> tuple[None, ...]:
    """Remove the values of the outputs, so that reading one is an error."""
    return (None,) * output_count


@operator(takes="values", outputs=2, gradient="none", traits=Trait.LOOP_COUNTER)
def CountPass(count: Any, limit: Any) -> tuple[Any, Any]:
    """Return `count >= limit` and `count + 1`, for the header of a counted loop."""
    return count >= limit, count + 1


@operator(takes="values", gradient="none")
def CountedPasses() -> int:
    """Return the number of iterations that the innermost enclosing loop has completed in this run, or else -1."""
    return -1


def evaluate_condition(condition: Any) -> Any:
    """Return the value of a stop blob or of a branch condition, as a Python bool or a traced one."""
    is_number = not isinstance(condition, Composite) and get_category(condition) is ValueCategory.NUMBER
    if is_number and get_dtype(condition).kind == "b":
        return condition
    array = as_array(condition)
    if array.dtype != bool or array.size != 1:
        raise TypeError(f"a condition must be a single bool, not {array.dtype}{list(array.shape)}")
    return as_number(array)
