"""Strip bounds: how much work a strip does, which limits its size, and which elements it may write."""

import functools
import math
from collections.abc import Sequence

from netbuilder.tensor_ir import FLOAT64, Node, Primitive, primitives

from ..builder import compute_offset
from ..nest import Access, Array, Footprint, Loop, LoopNest, iter_positions
from ..ranges import RangeAnalysis
from ..values import get_constant

_MAX_THREAD_WORK = 12_000_000  # for one thread in one strip, which takes some milliseconds
_ASSUMED_METERED_ITERATIONS = 64
_MAX_UNMETERED_ITERATIONS = 1024  # of a loop that can end early
_MAX_SAVED_BYTES = 4 << 20
_SAVED_BYTES_PER_WORK = 16
_ALWAYS_SAVED_BYTES = 1024


def bound_strips(nest: LoopNest) -> None:
    """Set the work and the footprints of `nest` and `is_metered` of its loops, and limit both by preconditions."""
    values = nest.values
    positions = [(*outer, loop) for loop, outer in iter_positions(nest.body) if isinstance(loop, Loop)]
    trip_counts = {loops[-1]: _bound_trip_count(nest, loops) for loops in positions}
    if None in trip_counts.values():
        for loop in nest.loops[1:]:
            loop.is_metered = trip_counts[loop] is None or get_constant(loop.trip_count or loop.index) is None
    nest.work = _compute_work(nest, nest.loop, trip_counts, metered_iterations=0)
    nest.expected_work = _compute_work(nest, nest.loop, trip_counts, _ASSUMED_METERED_ITERATIONS)
    nest.max_work = _MAX_THREAD_WORK * (nest.target.thread_count if nest.is_parallel else 1)
    nest.preconditions.append(values.apply(primitives.LESS_EQUAL, nest.work, nest.max_work))

    if nest.can_abort and nest.written_arrays:
        nest.footprints = [_compute_footprint(nest, array) for array in nest.written_arrays]
        sizes = [
            values.apply(primitives.MULTIPLY, length, array.dtype.itemsize) for array, _, length in nest.footprints
        ]
        byte_count = values.cast(_fold_values(nest, primitives.ADD, sizes), FLOAT64)
        limit = values.apply(primitives.MULTIPLY, nest.expected_work, _SAVED_BYTES_PER_WORK)
        limit = values.apply(
            primitives.MINIMUM, values.apply(primitives.ADD, limit, _ALWAYS_SAVED_BYTES), _MAX_SAVED_BYTES
        )
        nest.preconditions.append(values.apply(primitives.LESS_EQUAL, byte_count, limit))


def _fold_values(nest: LoopNest, combiner: Primitive, operands: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(nest.values.apply, combiner), operands)


def _bound_value(nest: LoopNest, loops: Sequence[Loop], value: Node, combiner: Primitive) -> Node | None:
    """Return the minimum or the maximum of `value` in `loops` as a value of depth 0, or None if it is unknown."""
    values = nest.values
    sign = 1 if combiner is primitives.MINIMUM else -1
    bounds = RangeAnalysis(nest, loops, values.true).eliminate_symbols(values.to_polynomial(value) * sign)
    if any(values.get_polynomial_depth(bound) for bound in bounds):
        return None
    return _fold_values(nest, combiner, [values.from_polynomial(bound * sign) for bound in bounds])


def _bound_trip_count(nest: LoopNest, loops: Sequence[Loop]) -> Node | None:
    *outer_loops, loop = loops
    if loop.trip_count is None:
        return None
    if loop.exit_condition is not None and (get_constant(loop.trip_count) or math.inf) > _MAX_UNMETERED_ITERATIONS:
        return None
    return _bound_value(nest, outer_loops, loop.trip_count, primitives.MAXIMUM)


def _compute_work(nest: LoopNest, loop: Loop, trip_counts: dict[Loop, Node | None], metered_iterations: int) -> Node:
    values = nest.values
    trip_count = trip_counts[loop]
    if trip_count is None or (loop.is_metered and not metered_iterations):
        trip_count = values.create_constant(metered_iterations)
    padded_count = values.apply(
        primitives.ADD, values.cast(values.apply(primitives.MAXIMUM, trip_count, 0), FLOAT64), loop.lanes - 1
    )
    costs = [_compute_work(nest, inner, trip_counts, metered_iterations) for inner in loop.inner_loops]
    iteration_cost = _fold_values(nest, primitives.ADD, [values.create_constant(loop.iteration_cost, FLOAT64), *costs])
    return values.apply(
        primitives.MULTIPLY, padded_count, values.apply(primitives.MULTIPLY, iteration_cost, 1 / loop.lanes)
    )


def _compute_footprint(nest: LoopNest, array: Array) -> Footprint:
    values = nest.values
    positions = iter_positions(nest.body)
    stores = [
        (item, loops) for item, loops in positions if isinstance(item, Access) and item.is_store and item.array is array
    ]
    zero = values.create_constant(0)
    first_indices, last_indices = [], []
    for axis, size in enumerate(array.sizes):
        last_index = values.apply(primitives.SUBTRACT, size, 1)
        lows = [_bound_value(nest, loops, store.indices[axis], primitives.MINIMUM) or zero for store, loops in stores]
        highs = [
            _bound_value(nest, loops, store.indices[axis], primitives.MAXIMUM) or last_index for store, loops in stores
        ]
        first_indices.append(_clip_index(nest, _fold_values(nest, primitives.MINIMUM, lows), last_index))
        last_indices.append(_clip_index(nest, _fold_values(nest, primitives.MAXIMUM, highs), last_index))

    start = compute_offset(values, array, first_indices)
    end = values.apply(primitives.ADD, compute_offset(values, array, last_indices), 1)
    end = values.apply(primitives.MINIMUM, end, _fold_values(nest, primitives.MULTIPLY, array.sizes))
    return Footprint(array, start, values.apply(primitives.MAXIMUM, values.apply(primitives.SUBTRACT, end, start), 0))


def _clip_index(nest: LoopNest, index: Node, last_index: Node) -> Node:
    return nest.values.apply(primitives.MAXIMUM, nest.values.apply(primitives.MINIMUM, index, last_index), 0)
