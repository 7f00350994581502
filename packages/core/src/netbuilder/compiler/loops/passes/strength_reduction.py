"""Strength reduction: overflow tests and remainders become comparisons, which are cheaper on vectors.

Consecutive checks become one.
"""

import numpy as np

from netbuilder.tensor_ir import INT64, Node, primitives, topological_sort

from ..nest import Check, Loop, LoopNest, Statement, iter_positions, list_used_values
from ..ranges import RangeAnalysis
from ..values import ValueGraph, get_constant

_LIMITS = np.iinfo(INT64)


def reduce_strength(nest: LoopNest) -> None:
    positions = {loop.index: (*outer, loop) for loop, outer in iter_positions(nest.body) if isinstance(loop, Loop)}
    replacements: dict[Node, Node] = {}
    for value in topological_sort(list_used_values(nest.body)):
        replacement = None
        if value.primitive in primitives.OVERFLOWS and value.inputs[0].dtype == INT64:
            replacement = _create_comparison(nest.values, value)
        elif value.primitive is primitives.FMOD and value.dtype == INT64:
            replacement = _reduce_remainder(nest, value, positions)
        if replacement is not None:
            replacements[value] = nest.values.substitute(replacement, replacements)
    nest.replace_values(replacements)
    for loop in nest.loops:
        loop.body = _merge_checks(nest.values, loop.body)


def _merge_checks(values: ValueGraph, body: list[Statement]) -> list[Statement]:
    merged: list[Statement] = []
    for statement in body:
        previous = merged[-1] if merged else None
        if isinstance(statement, Check) and isinstance(previous, Check) and previous.predicate is statement.predicate:
            previous.condition = values.conjoin([previous.condition, statement.condition])
        else:
            merged.append(statement)
    return merged


def _reduce_remainder(nest: LoopNest, remainder: Node, positions: dict[Node, tuple[Loop, ...]]) -> Node | None:
    """Return a selection for the remainder of a periodic index, which is at most one period out of its range."""
    values = nest.values
    dividend, divisor = remainder.inputs
    period = get_constant(divisor)
    polynomial = values.to_polynomial(dividend)
    if period is None or period <= 0 or not polynomial.symbols or not set(polynomial.symbols) <= positions.keys():
        return None
    ranges = RangeAnalysis(nest, max((positions[index] for index in polynomial.symbols), key=len), values.true)
    if not (ranges.is_proven(polynomial + period - 1) and ranges.is_proven(-polynomial + 2 * period - 1)):
        return None
    is_past_period = values.apply(primitives.GREATER_EQUAL, dividend, period)
    return values.select(is_past_period, values.apply(primitives.SUBTRACT, dividend, period), dividend)


def _create_comparison(values: ValueGraph, test: Node) -> Node | None:
    operand = test.inputs[0]
    constant = get_constant(test.inputs[1])
    if constant is None or constant <= 0:
        return None
    if test.primitive is primitives.ADD_OVERFLOWS:
        return values.apply(primitives.GREATER, operand, _LIMITS.max - constant)
    if test.primitive is primitives.SUBTRACT_OVERFLOWS:
        return values.apply(primitives.LESS, operand, _LIMITS.min + constant)
    is_too_large = values.apply(primitives.GREATER, operand, _LIMITS.max // constant)
    return values.disjoin([is_too_large, values.apply(primitives.LESS, operand, -(-_LIMITS.min // constant))])
