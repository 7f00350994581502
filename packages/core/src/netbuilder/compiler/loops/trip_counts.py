"""Recognizing a counted loop by the condition under which it continues."""

from typing import NamedTuple

from netbuilder.tensor_ir import INT64, Node, Primitive, primitives

from .nest import Loop
from .values import ValueGraph, get_constant


class Inequality(NamedTuple):
    """`low < high`, or `low <= high` if it is not strict, for int64 values."""

    low: Node
    high: Node
    is_strict: bool


class TripCount(NamedTuple):
    value: Node  # it may be negative
    is_exact: Node  # whether computing it does not overflow
    has_constant_bounds: bool


# For each comparison, whether its first operand is the lower one, and whether it is strict.
_ORDERINGS: dict[Primitive, tuple[bool, bool]] = {
    primitives.LESS: (True, True),
    primitives.LESS_EQUAL: (True, False),
    primitives.GREATER: (False, True),
    primitives.GREATER_EQUAL: (False, False),
}


def match_inequality(condition: Node) -> Inequality | None:
    if condition.primitive is primitives.INVERT:
        inverse = match_inequality(condition.inputs[0])
        return inverse and Inequality(inverse.high, inverse.low, not inverse.is_strict)
    if condition.primitive not in _ORDERINGS or condition.inputs[0].dtype != INT64:
        return None
    is_ascending, is_strict = _ORDERINGS[condition.primitive]
    low, high = condition.inputs if is_ascending else condition.inputs[::-1]
    return Inequality(low, high, is_strict)


def find_trip_count(values: ValueGraph, loop: Loop, continue_condition: Node) -> TripCount | None:
    """Return the trip count of `loop`, if one side of its condition moves towards the other by 1 in each iteration."""
    inequality = match_inequality(continue_condition)
    if inequality is None or min(values.depths[inequality.low], values.depths[inequality.high]) >= loop.depth:
        return None
    distance = values.to_polynomial(inequality.high) - values.to_polynomial(inequality.low)
    if values.get_polynomial_depth(distance + values.to_polynomial(loop.index)) >= loop.depth:
        return None

    replacements = {loop.index: values.create_constant(0)}
    low, high = (values.substitute(side, replacements) for side in (inequality.low, inequality.high))
    if max(values.depths[low], values.depths[high]) >= loop.depth:
        return None
    count = values.apply(primitives.SUBTRACT, high, low)
    extra_count = 0 if inequality.is_strict else 1
    overflows = [
        values.apply(primitives.SUBTRACT_OVERFLOWS, high, low),
        values.apply(primitives.ADD_OVERFLOWS, count, extra_count),
    ]
    return TripCount(
        values.apply(primitives.ADD, count, extra_count),
        is_exact=values.conjoin(map(values.invert, overflows)),
        has_constant_bounds=None not in (get_constant(low), get_constant(high)),
    )
