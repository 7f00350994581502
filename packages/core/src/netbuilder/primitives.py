"""The functions that operators are written with, in addition to NumPy's.

An operator's function receives arrays from the interpreter and tracers from a compiler. Python's operators, indexing,
array methods and most NumPy functions work on both, and so do the functions in this module.

A function that *consumes* an argument may reuse its buffer. After such a call, the operator must not read that
argument, and must not raise.
"""

import itertools
import math
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from netbuilder.process_state import ThreadState
from netbuilder.proto.tensors import copy_aligned
from netbuilder.tensor_ir import is_exporting, is_tracing
from netbuilder.tensor_ir.primitives import QUOTIENT, ScatterMode
from netbuilder.tracing import Tracer, get_constant_value, require, to_tracer
from netbuilder.tracing.numpy_rules import broadcasting, elementwise, indexing, row_updates, sequences
from netbuilder.tracing.numpy_rules.strong_zero import strong_divide, strong_matmul, strong_multiply
from netbuilder.tracing.tracer import to_dim
from netbuilder.values import Array, Composite, ValueCategory, get_category, get_dtype

__all__ = [
    "Array",
    "Composite",
    "ValueCategory",
    "add_at",
    "append_rows",
    "apply_in_place",
    "arange",
    "as_array",
    "as_number",
    "as_size",
    "check_room",
    "compute_segment_ids",
    "full",
    "get_at",
    "get_category",
    "get_dtype",
    "is_tracing",
    "make_writable",
    "map_row_chunks",
    "padded",
    "require",
    "segment_sum",
    "set_at",
    "strong_divide",
    "strong_matmul",
    "strong_multiply",
    "truncate_divide",
    "truncate_rows",
    "update_rows",
    "update_slices",
]

_CACHE_BYTES = 1 << 18
_MIN_ALIGNED_SIZE = 1 << 18  # `full` aligns arrays that have more elements than this
_MAX_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2 if hasattr(os, "sysconf") else 1 << 36
_GROWTH_FACTOR = 2
_PYTHON_NUMBER_DTYPES = {"b": bool, "f": np.float64, "i": np.int64, "u": np.int64}  # by dtype kind


class _Donation(ThreadState):
    array_ids: Collection[int] = ()  # the arrays that the running operator may overwrite
    shares_buffers = False  # whether updates must reach overlapping arrays, so that a view must not be copied


# The interpreter sets this before it calls an operator.
donation = _Donation()


def as_array(value: Any) -> Array:
    """Convert a number, a scalar or a composite value to an array."""
    if isinstance(value, Tracer):
        return Tracer(value.node, ValueCategory.ARRAY)
    if isinstance(value, Composite):
        return as_array(value.as_array())
    if hasattr(type(value), "description"):
        raise TypeError(f"expected a tensor, but found {value.description}")
    return np.asarray(value)


def as_number(x: Array) -> Any:
    """Return the only element of `x` as a Python number."""
    if not isinstance(x, Tracer):
        return x if type(x) in (bool, int, float) else x.item()
    if x.dtype == np.uint64:
        require(np.less(x, 2**63 - 1), "the uint64 value does not fit in int64")
    scalar = x.reshape(()).astype(_PYTHON_NUMBER_DTYPES[x.dtype.kind])
    return Tracer(scalar.node, ValueCategory.NUMBER, x.is_size)


def as_size(x: Array) -> Any:
    """Convert an integer scalar to a number that can be used in a shape."""
    require(get_dtype(x).kind in "iu", lambda: f"a size must be an integer, not {get_dtype(x)}", TypeError)
    number = as_number(x)
    if not isinstance(number, Tracer):
        return number
    constant = get_constant_value(number)
    return Tracer(number.node, ValueCategory.NUMBER, is_size=True) if constant is None else constant


def check_room(shape: Sequence[Any], dtype: DTypeLike) -> None:
    """Raise `MemoryError`, without allocating, if an array of `shape` and `dtype` exceeds half of physical memory."""
    if is_exporting() and any(isinstance(size, Tracer) for size in shape):
        return  # the model may run on another machine
    byte_count = math.prod(size * 1.0 for size in shape) * np.dtype(dtype).itemsize
    message = "an array of {:,.0f} bytes is more than the limit of {:,}, which is half of this machine's memory"
    require(byte_count <= _MAX_BYTES, lambda: message.format(byte_count, _MAX_BYTES), MemoryError)


def full(shape: Sequence[Any], value: Array, dtype: DTypeLike) -> Array:
    """Return `np.full(shape, value, dtype)`, after `check_room`."""
    check_room(shape, dtype)
    if np.dtype(dtype).kind == "O":
        return np.full(shape, value, dtype)
    if is_tracing():
        for size in shape:
            require(size >= 0, lambda: f"shape must be non-negative, got {shape}")
        return as_array(broadcasting.broadcast_to(to_tracer(value).astype(dtype), shape))
    if math.prod(shape) > _MIN_ALIGNED_SIZE:
        return copy_aligned(np.broadcast_to(np.array(value, dtype), shape), np.dtype(dtype))
    return np.full(shape, value, dtype)


def arange(size: Any) -> Array:
    """Return 0, 1, ..., `size` - 1, as int64."""
    check_room([size], np.int64)
    return broadcasting.create_iota(to_dim(size)) if is_tracing() else np.arange(size)


def truncate_divide(a: Array, b: Array) -> Array:
    """Divide integer arrays of one dtype, rounding towards zero."""
    require(b != 0, "integer division by zero", ZeroDivisionError)
    if is_tracing():
        return elementwise.apply_elementwise(QUOTIENT, to_tracer(a), to_tracer(b))
    return (a - np.fmod(a, b)) // b


def get_at(x: Array, key: Any) -> Array:
    """Return `x[key]`, also if only `key` is traced."""
    return indexing.getitem(x, key) if is_tracing() else x[key]


def set_at(x: Array, key: Any, value: Array) -> Array:
    """Return `x` after `x[key] = value`. This consumes `x`."""
    if is_tracing():
        return indexing.update_at(x, key, value, ScatterMode.SET)
    result = make_writable(x)
    result[key] = value
    return result


def add_at(x: Array, key: Any, value: Array) -> Array:
    """Return `x` after `np.add.at(x, key, value)`. This consumes `x`."""
    if is_tracing():
        return indexing.update_at(x, key, value, ScatterMode.ADD)
    result = make_writable(x)
    np.add.at(result, key, value)
    return result


def update_slices(target: Array, updates: Iterable[tuple[Any, Array]], mode: Literal["set", "add"]) -> Array:
    """Set or add each value of `updates` at its key of slices. The operator must have allocated `target` itself."""
    for key, value in updates:
        if is_tracing():
            target = indexing.update_at(target, key, value, ScatterMode(mode))
        elif mode == "add":
            target[key] += value
        else:
            target[key] = value
    return target


def padded(x: Array, pads: Sequence[tuple[Any, Any]], value: float) -> Array:
    """Return `x` padded with `value`. `pads` has the counts before and after each leading axis."""
    if not any(map(any, pads)):
        return x
    sizes_and_pads = list(zip(x.shape, pads, strict=False))
    shape = [*(before + size + after for size, (before, after) in sizes_and_pads), *x.shape[len(pads) :]]
    interior = tuple(slice(before, before + size) for size, (before, _) in sizes_and_pads)
    return update_slices(full(shape, value, x.dtype), [(interior, x)], "set")


def map_row_chunks(function: Callable[[Array], Array], x: Array) -> Array:
    """Return `function(x)` for a row-wise `function`. The interpreter applies it to chunks that fit in the cache."""
    if is_tracing() or len(x) < 2 or x.nbytes <= _CACHE_BYTES:
        return function(x)
    chunk_size = max(len(x) * _CACHE_BYTES // x.nbytes, 1)
    keys = [slice(start, start + chunk_size) for start in range(0, len(x), chunk_size)]
    first_result = function(x[keys[0]])
    other_results = ((key, function(x[key])) for key in keys[1:])
    result = np.empty((len(x), *first_result.shape[1:]), first_result.dtype)
    return update_slices(result, itertools.chain([(keys[0], first_result)], other_results), "set")


def get_capacity(x: Array) -> Array:
    """Return a uint8 view from the start of `x` to the end of its underlying buffer."""
    base = x.base
    has_usable_base = type(base) is np.ndarray and base.flags.c_contiguous and base.dtype != object
    buffer = base if has_usable_base else x
    return buffer.reshape(-1).view(np.uint8)[x.ctypes.data - buffer.ctypes.data :]


def append_rows(x: Array, rows: Array) -> Array:
    """Append `rows`, which have the dtype and row shape of `x`, in amortized constant time. This consumes `x`."""
    if is_tracing():
        return sequences.append_rows(to_tracer(x), to_tracer(rows))
    byte_count = x.nbytes + rows.nbytes
    check_room([_GROWTH_FACTOR * byte_count], np.uint8)
    buffer = get_capacity(x) if id(x) in donation.array_ids and x.flags.c_contiguous else None
    must_reallocate = buffer is None or len(buffer) < byte_count
    if must_reallocate:
        buffer = np.empty(_GROWTH_FACTOR * byte_count, np.uint8)
    result: Array = np.ndarray((len(x) + len(rows), *x.shape[1:]), x.dtype, buffer)
    if must_reallocate:
        result[: len(x)] = x
    result[len(x) :] = rows
    return result


def truncate_rows(x: Array, length: Any) -> Array:
    """Return `x[:length]`, which keeps the capacity of `x` for `append_rows`. This consumes `x`."""
    return sequences.resize_rows(to_tracer(x), length) if is_tracing() else x[:length]


def compute_segment_ids(lengths: Array, row_count: Any) -> Array:
    """Return the int64 segment index of each row. The sum of `lengths` must be `row_count`."""
    if is_tracing():
        return sequences.compute_segment_ids(to_tracer(lengths), row_count)
    return np.repeat(np.arange(lengths.size), lengths)


def segment_sum(x: Array, lengths: Array) -> Array:
    """Return the sum of each segment of rows. The sum of `lengths` must be the number of rows."""
    sums = full((lengths.size, *x.shape[1:]), 0, x.dtype)
    if is_tracing():
        return add_at(sums, compute_segment_ids(lengths, x.shape[0]), x)
    is_nonempty = lengths > 0
    start_offsets = np.cumsum(lengths) - lengths
    sums[is_nonempty] = np.add.reduceat(x, start_offsets[is_nonempty])
    return sums


def update_rows(
    step: Callable[..., Sequence[Array]], tables: Sequence[Array], indices: Array, *operands: Array
) -> tuple[Array, ...]:
    """Apply `step` for each of the valid `indices` in order, and return the arrays that it updates, consuming them.

    `step` is row-wise. It receives rows of the `tables` at some indices, followed by the corresponding rows of the
    `operands`, which have one row for each index. It returns new rows for the first few of these arrays.
    """
    if is_tracing():
        return tuple(row_updates.update_rows(step, tables, indices, operands))
    arrays = [*tables, *operands]
    results: list[Array] = []
    for batch in _split_into_unique_batches(indices):
        keys = [indices[batch]] * len(tables) + [batch] * len(operands)
        new_rows = step(*(array[key] for array, key in zip(arrays, keys, strict=True)))
        if not results:  # the arrays are consumed only after `step` has validated its inputs
            results = [make_writable(array) for array in arrays[: len(new_rows)]]
            arrays[: len(results)] = results
        for array, key, rows in zip(results, keys, new_rows, strict=False):
            array[key] = rows
    return tuple(results)


def _split_into_unique_batches(indices: Array) -> list[Array]:
    """Return keys into `indices`, so that batch `n` has occurrence `n` of each index and no duplicates."""
    if np.all(np.diff(np.sort(indices))):
        return [slice(None)]
    order = np.argsort(indices, kind="stable")
    occurrences = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    return np.split(order[np.argsort(occurrences, kind="stable")], np.cumsum(np.bincount(occurrences))[:-1])


def apply_in_place(ufunc: np.ufunc, x: Array, other: Array) -> Array:
    """Return `x` after `ufunc(x, other, out=x)`. This consumes `x`."""
    if not is_tracing():
        return ufunc(x, other, out=x if id(x) in donation.array_ids else np.empty_like(x))
    x = to_tracer(x)
    result = ufunc(x, other)
    require(
        bool(np.can_cast(result.dtype, x.dtype, "same_kind")),
        lambda: f"cannot cast the result from {result.dtype} to {x.dtype} under casting='same_kind'",
        TypeError,
    )
    return as_array(broadcasting.broadcast_to_shape(result.astype(x.dtype), x.node.shape))


def make_writable(x: Array) -> Array:
    """Return `x` if it is donated, or else a copy. This consumes `x`, and cannot be traced."""
    return x if id(x) in donation.array_ids else np.array(x, order="C")
