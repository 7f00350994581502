"""The operators of a backward pass that belong to no single forward operator."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, as_array, full, get_dtype
from netbuilder.proto import OperatorDef

from .definition import UNBOUNDED, operator
from .derivative import Derivative
from .registry import find_operator, read_arguments
from .sparse_gradient import SparseGradient
from .traits import Trait


@operator(outputs=(1, UNBOUNDED), takes="values", traits=Trait.GRADIENT)
def Gradient(*values: Any, forward: bytes, wanted: Sequence[int], seeded: Sequence[int]) -> tuple[Any, ...]:
    """Return the gradients of an operator that has no gradient operator of its own.

    `forward` is that operator, serialized. The inputs are its inputs, then the gradients of its outputs at the indices
    `seeded`. The outputs are the gradients of its inputs at the indices `wanted`.
    """
    return tuple(_get_derivative(forward, wanted, seeded)(*values))


@functools.lru_cache(maxsize=1024)
def _get_derivative(serialized_op: bytes, wrt_indices: tuple[int, ...], seeded_indices: tuple[int, ...]) -> Derivative:
    op = OperatorDef.FromString(serialized_op)
    forward = find_operator(op.type)
    return Derivative(forward.bind(read_arguments(forward, op), len(op.output)), wrt_indices, seeded_indices)


@operator(takes="values")
def GradientSeed(y: Any) -> Array:
    """Return 1 in the dtype and shape of `y`, which must have a single float element."""
    y = as_array(y)
    if y.dtype.kind != "f" or y.size != 1:
        raise ValueError(f"the loss must be a single float, got {y.dtype}{list(y.shape)}: sum or average it first")
    return full(y.shape, 1, get_dtype(y))


@operator(gradient="none")
def StopGradient(x: Array) -> Array:
    """Return `x`, and propagate no gradient to it."""
    return x


@operator(outputs=0, gradient="none")
def ZeroGradient(x: Array) -> tuple[()]:
    """Do nothing. A net's backward pass gives `x` a gradient of zeros if it has no other gradient."""
    return ()


@operator(outputs=3, takes="values")
def JoinRows(first: Any, *others: Any) -> tuple[SparseGradient, Array, Array]:
    """Return the sum of sparse gradients, and its indices and values."""
    result = functools.reduce(SparseGradient.concatenate_rows, others, first)
    return result, result.indices, result.values


@operator(takes="unset", traits=Trait.IDENTITY)
def Snapshot(x: Any) -> Any:
    """Return the value of `x`, of any type. If `x` is unset, so is the output."""
    return x


@operator(takes="unset", gradient="none")
def ZerosLike(x: Any) -> Any:
    """Return zeros in the dtype and shape of `x`. If `x` is not numeric, the output is unset."""
    is_tensor = hasattr(x, "dtype") or isinstance(x, int | float)
    if not is_tensor or get_dtype(x).kind == "O":
        return None
    return full(as_array(x).shape, 0, get_dtype(x))


class LoopStateStack(list[Sequence[Any]]):
    """The values that each iteration of a loop saves for the backward pass."""

    description = "the saved iterations of a loop"


@operator(takes="unset", outputs=2, traceable=False)
def PushPass(stack: Any, *values: Any) -> tuple[LoopStateStack, Array]:
    """Push the `values` of one loop iteration onto `stack`, or onto a new stack. Return the stack and True."""
    if stack is None:
        stack = LoopStateStack()
    stack.append(values)
    return stack, np.array(True)


@operator(takes="values", outputs=(1, UNBOUNDED), traceable=False)
def PopPass(stack: LoopStateStack) -> tuple[Any, ...]:
    """Pop the values of the latest iteration from `stack`. The last output is whether more iterations remain."""
    return *stack.pop(), np.array(bool(stack))
