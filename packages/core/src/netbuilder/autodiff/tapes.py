"""The operators that the gradient of control flow uses: tapes, counters and adjoints.

A *tape* holds the value that a blob had each time that execution reached one program point. It is an array, so that it
can be compiled. Its shape is `[n]` for Python numbers, `[n, 1, *shape]` for tensors, and `[n, 0, *shape]` for
*shape-only* entries, which keep just a dtype and a shape. Values that do not fit one array go to a `RaggedTape`.

An *adjoint* is a running sum of cotangents. If it does not have the shape of its value, it stands for zero.
"""

from typing import Any

import numpy as np

from netbuilder.operators import Trait, gradient_of, operator
from netbuilder.operators.python.indexing import build_index_key
from netbuilder.operators.sparse_gradient import SparseGradient
from netbuilder.primitives import (
    Array,
    Composite,
    ValueCategory,
    add_at,
    append_rows,
    as_array,
    as_number,
    full,
    get_at,
    get_category,
    get_dtype,
    is_tracing,
    require,
    truncate_rows,
)
from netbuilder.tensor_ir import Untraceable


class RaggedTape(list[Any]):
    description = "a tape of values that differ in shape"


def _create_entry(value: Any, is_shape_only: bool) -> Array:
    """Return a tape that holds only `value`."""
    array = as_array(value)
    if not isinstance(value, Composite) and get_category(value) is ValueCategory.NUMBER:
        return array[None]
    if is_shape_only and array.ndim:
        return full((1, 0, *array.shape), 0, array.dtype)
    return array[None, None]


def _promote_tapes(tape: Array, entry: Array) -> tuple[Array, Array] | None:
    """Return both tapes with one dtype and entry shape, or None if their entry shapes are incompatible."""
    if {tape.ndim, entry.ndim} == {1, 2}:
        # A variable often starts as a Python number, whose dtype is weak, and continues as a scalar.
        numbers, scalars = (tape, entry) if tape.ndim == 1 else (entry, tape)
        dtype = np.result_type(scalars.dtype, numbers.dtype.type().item())
        tape, entry = (array if array.ndim == 2 else array[:, None] for array in (tape, entry))
    elif tape.shape[1:] == entry.shape[1:]:
        dtype = np.result_type(tape.dtype, entry.dtype)
    else:
        return None
    if tape.dtype != dtype:
        tape = tape.astype(dtype)
    return tape, entry.astype(dtype)


@operator(takes="values", traits=Trait.STAGED | Trait.BINDING)
def PyRemember(tape: Any, value: Any, *, outline: bool = False) -> Any:
    """`tape` with `value` appended. With `outline`, only the dtype and the shape of `value` are kept."""
    entry = _create_entry(value, is_shape_only=outline)
    if not isinstance(tape, RaggedTape):
        if entry.dtype != object:
            if promoted := _promote_tapes(tape, entry):
                return append_rows(*promoted)
            if tape.shape[0] == 0:
                return entry
        if is_tracing():
            raise Untraceable("the shapes that its gradient needs differ between iterations")
        tape = RaggedTape(PyRecall(tape, index) for index in range(len(tape)))
    tape.append(PyRecall(entry, 0))
    return tape


@operator(takes="values", traits=Trait.STAGED | Trait.BINDING)
def PyRecall(tape: Any, index: Any) -> Any:
    """The entry of `tape` at `index`. A shape-only entry gives broadcast zeros, which take no memory."""
    if isinstance(tape, RaggedTape):
        return tape[index]
    if tape.ndim == 1:
        return as_number(get_at(tape, index))
    if tape.shape[1]:
        return get_at(tape, (index, 0))
    return np.broadcast_to(full((), 0, tape.dtype), tape.shape[2:])


@gradient_of(PyRemember, "g0 i0", "i0 i1", requires_all_outputs=True)
def PyRememberGradient(cotangent: Array, tape: Array, *, outline: bool = False) -> tuple[Array, Array]:
    """The gradients of the earlier entries of `tape`, and of the new one."""
    earlier_entries = cotangent[:-1].reshape(tape.shape)
    if outline and cotangent.ndim > 2:
        return earlier_entries, full(cotangent.shape[2:], 0, cotangent.dtype)
    return earlier_entries, as_array(PyRecall(cotangent, -1))


@operator(takes="values", traits=Trait.STAGED | Trait.BINDING)
def PyForget(tape: Any) -> Any:
    """`tape` without entries. It keeps its dtype and its capacity."""
    return RaggedTape() if isinstance(tape, RaggedTape) else truncate_rows(tape, 0)


@operator(takes="values", traits=Trait.STAGED)
def PyCount(count: Any, *, by: int) -> Any:
    """`count + by`."""
    return count + by


@operator(takes="values", gradient="none", traits=Trait.STAGED)
def PyIsTurn(count: Any, start: Any, *, turn: int = 0, turns: int = 1) -> Any:
    """Whether `count > start`, and the last segment counted is at index `turn` in a cycle of `turns` segments."""
    return (count > start) & ((count - start - 1) % turns == turn)


@operator(takes="values", traits=Trait.STAGED)
def PyAccumulate(cotangent: Any, adjoint: Any = None) -> Array:
    """`adjoint + cotangent`, as a dense array. For a sparse `cotangent`, the cost is proportional to its rows."""
    if adjoint is None or adjoint.shape != getattr(cotangent, "shape", ()):
        return as_array(cotangent)
    if isinstance(cotangent, SparseGradient):
        indices, values, _ = cotangent.parts
        return add_at(adjoint, indices, values.astype(adjoint.dtype))
    return as_array((adjoint + cotangent).astype(get_dtype(cotangent)))


@operator(takes="unset", traits=Trait.STAGED)
def PyFit(primal: Any, adjoint: Any = None) -> Any:
    """`adjoint` with the dtype and shape of `primal`: zeros if it is unset or has another shape."""
    if primal is None:
        return adjoint
    primal = as_array(primal)
    if adjoint is None or adjoint.shape != primal.shape:
        return full(primal.shape, 0, primal.dtype)
    if adjoint.dtype == primal.dtype or primal.dtype.kind != "f":
        return adjoint
    return adjoint.astype(primal.dtype)


@operator(takes="values", traits=Trait.STAGED)
def PyIndexAdd(adjoint: Any, cotangent: Any, *operands: Any, key: str) -> Array:
    """`adjoint` after `np.add.at(adjoint, key, cotangent)`: the gradient of PyIndex, at the cost of the items read."""
    require(adjoint.ndim > 0, "adjoint must have at least one axis to index, got a scalar")
    return add_at(adjoint, build_index_key(key, operands), as_array(cotangent).astype(adjoint.dtype))
