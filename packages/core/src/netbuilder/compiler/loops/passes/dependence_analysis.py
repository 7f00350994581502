"""Dependence analysis: finding the loops whose iterations can run as vectors, or on threads."""

import itertools
from collections.abc import Sequence

from netbuilder.tensor_ir import Node

from ..dependences import DependenceTest, PositionedAccess
from ..nest import Loop, LoopNest, LoopRejected, iter_positions
from ..recurrences import classify_recurrences
from ..scans import find_scans

_MAX_ACCESS_PAIRS = 2000


def analyze_dependences(nest: LoopNest) -> None:
    """Set `can_vectorize`, `scans`, `is_independent` and `preconditions` of each loop."""
    for loop, outer_loops in iter_positions(nest.body):
        if not isinstance(loop, Loop) or loop.trip_count is None or loop.exit_condition is not None:
            continue
        recurrences = classify_recurrences(loop)
        if recurrences is None and not loop.inner_loops:
            find_scans(nest.values, loop)
            recurrences = classify_recurrences(loop)
        if recurrences is not None and (loop is nest.loop or not recurrences.overflow_checks):
            _analyze_accesses(nest, [*outer_loops, loop])
        if not loop.can_vectorize:
            loop.scans = []
        if loop.is_atomic and not loop.can_vectorize:
            raise LoopRejected("an array statement may read elements that it also writes")


def _analyze_accesses(nest: LoopNest, loops: Sequence[Loop]) -> None:
    values = nest.values
    loop = loops[-1]
    test = DependenceTest(nest, loops)
    accesses = [item for item in test.accesses if item.access.array.is_written]
    if len(accesses) * sum(item.access.is_store for item in accesses) > _MAX_ACCESS_PAIRS:
        return

    vector_conditions: list[Node] = []
    thread_conditions: list[Node] = []
    for (earlier_rank, earlier), (later_rank, later) in itertools.product(enumerate(accesses), repeat=2):
        if not _may_conflict(earlier, later):
            continue
        condition = test.separate_across_iterations(earlier, later)
        if condition is values.true:
            continue
        if earlier_rank < later_rank and not loop.inner_loops:  # a vector keeps the order of these two
            thread_conditions.append(test.separate_by_invariant_indices(earlier, later))
        elif condition is values.false:
            return
        else:
            vector_conditions.append(condition)

    loop.can_vectorize = True
    loop.is_independent = values.false not in thread_conditions and not loop.scans
    loop.preconditions = vector_conditions + thread_conditions if loop.is_independent else vector_conditions


def _may_conflict(first: PositionedAccess, second: PositionedAccess) -> bool:
    return first.access.array is second.access.array and (first.access.is_store or second.access.is_store)
