"""The operators that implement watches. They are compiled with the loop that contains them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.extend.operators import CALLBACK_FUNCTIONS, RunContext
from netbuilder.extend.tensor_ir import Untraceable
from netbuilder.operators import Trait, operator
from netbuilder.primitives import Array, add_at, as_array, as_number, full, is_tracing, update_slices

MAX_BYTES = 1 << 28  # of the values that one watch keeps
BIN_COUNT = 20
SUMMARY_DTYPE = np.dtype(
    [("mean", float), ("norm", float), ("min", float), ("max", float), ("histogram", float, BIN_COUNT)]
)


@operator(takes="unset", outputs=3, atomic=True, gradient="none")
def WatchRecord(
    value: Any, iteration: Any, values: Any, steps: Any, count: Any, *, keep: int, eager: bool
) -> tuple[Any, Any, Any]:
    """Append `value` and its step to the ring buffers `values` and `steps`. Return those, and `count + 1`."""
    if value is None:
        return values, steps, count
    array = as_array(value)
    if values is None:
        check_allocation_is_traceable(eager)
        capacity = _limit_capacity(keep, array)
        values = allocate_zeros((capacity, *array.shape), array.dtype)
        steps = allocate_zeros((capacity,), np.int64)
    if not _can_store(values, array):
        if is_tracing():
            raise Untraceable("the dtype or the shape of the watched blob differs from that of its ring buffer")
        values, steps = _reallocate_buffers(values, steps, count, array)
    index = np.fmod(count, values.shape[0]) if is_tracing() else count % len(values)  # `fmod` has no sign correction
    step = select_value(iteration < 0, count, iteration)  # `iteration` is negative outside loops
    item = array.copy() if values.dtype == object else array.astype(values.dtype)
    return update_slices(values, [(index, item)], "set"), update_slices(steps, [(index, step)], "set"), count + 1


def select_value(condition: Any, if_true: Any, if_false: Any) -> Any:
    """As `np.where`, which is much slower on the interpreter's scalars."""
    if type(condition) in (bool, np.bool_):
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)[()]


def check_allocation_is_traceable(is_eager: bool) -> None:
    """Make an eager back end exit for the allocation of a watch's buffers only.

    Otherwise the allocation is traced, so that a loop can be compiled once, before its first iteration. That iteration
    then deoptimizes, and rounds as the interpreter does.
    """
    if is_eager and is_tracing():
        raise Untraceable("the buffers of the watch are not allocated")


def allocate_zeros(shape: tuple[Any, ...], dtype: DTypeLike) -> Array:
    """In the interpreter, the pages that are never written take no memory."""
    return full(shape, 0, dtype) if is_tracing() else np.zeros(shape, dtype)


def _limit_capacity(capacity: int, array: Array) -> Any:
    """Return how many values like `array` a ring buffer holds."""
    byte_count = array.size * array.dtype.itemsize
    return capacity if capacity * byte_count <= MAX_BYTES else max(MAX_BYTES // byte_count, 1)


def _can_store(values: Any, array: Array) -> bool:
    """Return whether `values` is a dense ring buffer whose rows can hold `array`."""
    if values.dtype.kind == "O" or values.shape[1:] != array.shape:
        return False
    return array.dtype == values.dtype or np.can_cast(array.dtype, values.dtype)


def _reallocate_buffers(values: Any, steps: Any, count: int, array: Array) -> tuple[Array, Array]:
    """Return ring buffers that can also hold `array`. Values that differ in shape are stored as objects."""
    capacity = _limit_capacity(len(values), array)
    if values.dtype == object and values.shape == (capacity,):
        return values, steps

    if values.shape[1:] == array.shape and object not in (values.dtype, array.dtype):
        new_values = np.zeros((capacity, *array.shape), np.result_type(values, array))
    else:
        new_values = np.empty(capacity, object)
    new_steps = np.zeros(capacity, np.int64)
    for serial in range(max(count - capacity, 0), count):
        new_values[serial % capacity] = np.array(values[serial % len(values)])
        new_steps[serial % capacity] = steps[serial % len(values)]
    return new_values, new_steps


@operator(takes="values", outputs=2, atomic=True, gradient="none")
def WatchIsDue(write_count: Any, *, every: int) -> tuple[Any, Any]:
    """Return whether this write is to be recorded, and `write_count + 1`."""
    return as_number(write_count % every == 0), write_count + 1


@operator(takes="values", gradient="none")
def WatchSummary(value: Any, *, beyond: int = -1) -> Array:
    """Return the fields of `SUMMARY_DTYPE`. The bins divide the range of the finite elements evenly.

    A value that has at most `beyond` elements is returned unchanged.
    """
    array = as_array(value)
    if array.size <= beyond:
        return array
    elements = array.ravel()
    if elements.dtype.kind not in "biuf":
        raise TypeError(f"a summary requires a numeric dtype, got {elements.dtype}")
    if elements.size == 0:
        return np.concatenate([[np.nan, 0, np.nan, np.nan], np.zeros(BIN_COUNT)])
    elements = elements.astype(np.float64)
    histogram = _compute_histogram(elements)
    statistics = [elements.mean(), np.sqrt((elements * elements).sum()), elements.min(), elements.max()]
    return np.concatenate([np.stack(statistics), histogram])


def _compute_histogram(elements: Array) -> Array:
    is_finite = np.isfinite(elements)
    low = np.where(is_finite, elements, np.inf).min()
    high = np.where(is_finite, elements, -np.inf).max()
    scaled = (elements / 2 - low / 2) / (high / 2 - low / 2) * BIN_COUNT  # halved so that no difference overflows
    bin_indices = np.where(is_finite & (high > low), np.minimum(scaled, BIN_COUNT - 1), 0).astype(np.int64)
    return add_at(full([BIN_COUNT], 0, np.float64), bin_indices, is_finite.astype(np.float64))


@operator(takes="values", gradient="none", traits=Trait.CALLS_CALLBACK)
def WatchCondition(value: Any, *, token: str) -> Any:
    """Return whether the function that `token` identifies is true for any element of `value`."""
    array = as_array(value)
    if not is_tracing():
        array = array.view()
        array.flags.writeable = False
    return as_number(np.any(CALLBACK_FUNCTIONS[token](array)))


@operator(takes="values", outputs=(0, 1))
def WatchHalt(*, reason: str, pause: bool, run: RunContext) -> bool:
    """Stop or pause the run."""
    run.halt(reason, pause)
    return True
