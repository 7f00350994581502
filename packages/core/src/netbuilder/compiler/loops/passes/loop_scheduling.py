"""Loop scheduling: threads for the outermost loop, and vectors for the loops where they save the most."""

import dataclasses
import math
from typing import NamedTuple

from netbuilder.tensor_ir import topological_sort

from ..costs import Vectorization, estimate_iteration_cost, estimate_scalar_cost, list_computed_values
from ..lanes import find_lane_stride
from ..nest import Check, Loop, LoopNest, LoopRejected, iter_statements, list_accesses
from ..values import get_constant

_MIN_PARALLEL_WORK = 8000
_ASSUMED_OUTER_TRIP_COUNT = 256
_ASSUMED_TRIP_COUNT = 32
_ASSUMED_DATA_DEPENDENT_TRIP_COUNT = 4
# These are for an inner loop that its lanes leave at different iterations.
_DIVERGENT_EXIT_FACTOR = 2
_DIVERGENT_TRIP_COUNT_FACTOR = 3
_VECTOR_SETUP_COST = 6  # for each variable, whose lanes are combined at the end
_ADDITION_LATENCY = 4
_MAX_SPECULATED_COST = 16  # of the branches of a serial loop, all of which run in each iteration
# Several registers for each value hide the latency of a dependency chain, unless they would be spilled.
_MAX_VALUES_FOR_FOUR_REGISTERS = 8
_MAX_VALUES_FOR_TWO_REGISTERS = 100
_MAX_INTERLEAVED_DIVERGENT_COST = 32  # wider vectors wait longer for their slowest lane
_MIN_SERIAL_SIZE = 4
_MIN_VECTOR_SIZE = 8


class _Choice(NamedTuple):
    cost: float
    vectorizations: list[Vectorization]


def schedule_loops(nest: LoopNest) -> None:
    """Set `lanes` and `iteration_cost` of each loop, and `is_parallel`, `can_stop` and `min_size` of the nest."""
    outermost = nest.loop
    choice = _choose_vectorizations(nest, outermost)
    nest.iteration_work = choice.cost / _estimate_trip_count(nest, outermost)
    if not outermost.can_vectorize or (outermost.scans and not choice.vectorizations):
        _require_profitable_serial_loop(nest)
    if _is_blocked_by_run_time_dependence(nest, choice):
        raise LoopRejected("its inner loop can be vectorized only under a test of its own")
    vectorizations = {item.loop: _interleave_vectors(nest, item) for item in choice.vectorizations}
    _assign_costs(nest, outermost, vectorizations, None)

    is_bounded = not outermost.inner_loops and _find_trip_count_limit(nest, outermost) is not None
    is_short = is_bounded and choice.cost < _MIN_PARALLEL_WORK
    nest.is_parallel = outermost.is_independent and nest.target.thread_count > 1 and not (is_short or nest.has_break)
    nest.can_stop = not (nest.is_parallel or nest.trailing_count or _has_check_after_store(outermost))
    if nest.has_break and not nest.can_stop:
        raise LoopRejected("it can end in the middle of an iteration, after an update of an array")
    if nest.is_parallel or outermost.lanes > 1:
        nest.preconditions += outermost.preconditions
    nest.min_size = _choose_min_size(nest)


def _has_check_after_store(loop: Loop) -> bool:
    has_stored = False
    for statement in loop.body:
        statements = list(iter_statements([statement]))
        has_stored |= any(access.is_store for access in list_accesses([statement]))
        if has_stored and any(isinstance(item, Check) for item in statements):
            return True
    return False


def _choose_min_size(nest: LoopNest) -> int:
    """Return the number of iterations below which the blocks are faster."""
    if nest.loop.lanes > 1:
        return max(_MIN_VECTOR_SIZE, nest.loop.lanes // 4)
    if not nest.loop.inner_loops or not nest.loop.is_independent or nest.loop.preconditions:
        return _MIN_SERIAL_SIZE
    return 1 if nest.has_branches else nest.target.thread_count  # an array statement has threads of its own


def _is_blocked_by_run_time_dependence(nest: LoopNest, choice: _Choice) -> bool:
    """Return whether the innermost loops would do better as nests of their own, which can test their dependences."""
    innermost_loops = [loop for loop in nest.loops[1:] if not loop.inner_loops and not loop.can_vectorize]
    writes_memory = any(access.is_store for loop in innermost_loops for access in list_accesses(loop.body))
    scalar_cost = _estimate_trip_count(nest, nest.loop) * _estimate_total_cost(nest, nest.loop, None)
    return bool(nest.loop.preconditions) and writes_memory and 2 * choice.cost > scalar_cost


def _require_profitable_serial_loop(nest: LoopNest) -> None:
    """Reject a loop whose inner loops would gain more from threads or from run-time tests of their own."""
    if nest.loop.inner_loops and _has_check_after_store(nest.loop):
        raise LoopRejected("its iterations depend on each other")
    for loop in nest.loops[1:]:
        is_bounded = loop.trip_count and (get_constant(loop.trip_count) or _find_trip_count_limit(nest, loop))
        is_short = is_bounded and nest.iteration_work < _MIN_PARALLEL_WORK / 2
        if not is_short or not (loop.can_vectorize or not any(access.is_store for access in list_accesses(loop.body))):
            raise LoopRejected("its iterations depend on each other")
    speculated_cost = sum(
        estimate_scalar_cost(value) - 1 for value in list_computed_values(nest, nest.loop) if value.inputs
    )
    if nest.has_branches and speculated_cost > _MAX_SPECULATED_COST:
        raise LoopRejected("its iterations depend on each other, and its branches are too costly to predicate")


def _estimate_trip_count(nest: LoopNest, loop: Loop) -> int:
    constant: int | None = get_constant(loop.trip_count) if loop.trip_count else None
    if constant is not None:
        return max(constant, 1)
    symbols = nest.values.to_polynomial(loop.trip_count).symbols if loop.trip_count else []
    if any(nest.values.depths[symbol] and symbol not in (item.index for item in nest.loops) for symbol in symbols):
        return _ASSUMED_DATA_DEPENDENT_TRIP_COUNT
    limit = _find_trip_count_limit(nest, loop)
    if limit is None:
        return _ASSUMED_OUTER_TRIP_COUNT if loop is nest.loop else _ASSUMED_TRIP_COUNT
    return limit if loop is nest.loop else min(math.ceil(limit / 2), _ASSUMED_OUTER_TRIP_COUNT)


def _find_trip_count_limit(nest: LoopNest, loop: Loop) -> int | None:
    """Return the least static size of an axis along which `loop` moves, which its trip count is unlikely to exceed."""
    values = nest.values
    limits = []
    for access in list_accesses(loop.body):
        for index, size in zip(access.indices, access.array.sizes, strict=True):
            polynomial = values.to_polynomial(index)
            step = polynomial.terms.get((loop.index,))
            is_indirect = any(values.depths[symbol] and symbol.inputs for symbol in polynomial.symbols)
            if step and not is_indirect and get_constant(size):
                limits.append(math.ceil(get_constant(size) / abs(step)))
    return min(limits, default=None)


def _choose_vectorizations(nest: LoopNest, loop: Loop) -> _Choice:
    """Return the cheaper of vectorizing `loop`, and of choosing for each of its inner loops."""
    inner_choices = [_choose_vectorizations(nest, inner) for inner in loop.inner_loops]
    iteration_cost = estimate_iteration_cost(nest, loop, None) + sum(choice.cost for choice in inner_choices)
    if any(
        carried.value.dtype.kind == "f" and carried.value in topological_sort([carried.next])
        for carried in loop.carried
    ):
        iteration_cost += _ADDITION_LATENCY
    trip_count = _estimate_trip_count(nest, loop)
    scalar = _Choice(trip_count * iteration_cost, [item for choice in inner_choices for item in choice.vectorizations])
    if not loop.can_vectorize:
        return scalar

    vectorization = Vectorization.from_loop(nest, loop)
    vector_cost = math.ceil(trip_count / vectorization.lanes) * _estimate_total_cost(nest, loop, vectorization)
    vector_cost += _VECTOR_SETUP_COST * len(loop.carried)
    return _Choice(vector_cost, [vectorization]) if vector_cost < scalar.cost else scalar


def _estimate_total_cost(nest: LoopNest, loop: Loop, vectorization: Vectorization | None) -> float:
    """Return the cost of one iteration or one vector of `loop`, with its inner loops."""
    varying = vectorization.varying if vectorization else set()
    cost = estimate_iteration_cost(nest, loop, vectorization)
    for inner in loop.inner_loops:
        trip_count = _estimate_trip_count(nest, inner)
        if inner.trip_count in varying:
            trip_count *= _DIVERGENT_TRIP_COUNT_FACTOR
        elif inner.exit_condition in varying:
            trip_count *= _DIVERGENT_EXIT_FACTOR
        cost += trip_count * _estimate_total_cost(nest, inner, vectorization)
    return cost


def _interleave_vectors(nest: LoopNest, vectorization: Vectorization) -> Vectorization:
    """Widen the vectors of a loop that has a dependency chain to several registers."""
    loop = vectorization.loop
    loops = [item for item in iter_statements([loop]) if isinstance(item, Loop)]
    innermost_values = (list_computed_values(nest, item) for item in loops if not item.inner_loops)
    value_count = max(len(vectorization.varying.intersection(values)) for values in innermost_values)
    cost = max(estimate_iteration_cost(nest, item, vectorization) for item in loops if not item.inner_loops)
    has_gathers = any(
        find_lane_stride(nest.values, access, loop, vectorization.varying) not in (-1, 0, 1)
        for access in list_accesses(loop.body)
    )
    is_divergent = any(item.exit_condition in vectorization.varying for item in loops)
    if (
        value_count > _MAX_VALUES_FOR_TWO_REGISTERS
        or has_gathers
        or loop.scans
        or (is_divergent and cost > _MAX_INTERLEAVED_DIVERGENT_COST)
    ):
        return vectorization
    factor = 4 if loop.inner_loops and value_count <= _MAX_VALUES_FOR_FOUR_REGISTERS else 2
    while factor > 1 and 2 * factor * vectorization.lanes > _estimate_trip_count(nest, loop):
        factor //= 2
    return dataclasses.replace(vectorization, lanes=factor * vectorization.lanes)


def _assign_costs(
    nest: LoopNest, loop: Loop, vectorizations: dict[Loop, Vectorization], enclosing: Vectorization | None
) -> None:
    vectorization = vectorizations.get(loop, enclosing)
    if loop in vectorizations:
        loop.lanes = vectorizations[loop].lanes
    loop.iteration_cost = estimate_iteration_cost(nest, loop, vectorization)
    for inner in loop.inner_loops:
        _assign_costs(nest, inner, vectorizations, vectorization)
