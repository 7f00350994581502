"""Interval and polynomial analysis of sizes, which eliminates the guards that cannot fail."""

import itertools
import operator
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from netbuilder.extend.tensor_ir import INT64, Node, Primitive, primitives

# The coefficient of each monomial. A monomial is the sorted serials of the nodes that it multiplies.
_Polynomial: TypeAlias = Counter[tuple[int, ...]]
_IntegerOperator: TypeAlias = Callable[[int, int], int]


class _Interval(NamedTuple):
    low: int
    high: int

    @property
    def fits_int64(self) -> bool:
        return _INT64_RANGE.low <= self.low and self.high <= _INT64_RANGE.high


_INT64_RANGE = _Interval(-(1 << 63), (1 << 63) - 1)
_AXIS_SIZE_RANGE = _Interval(0, 1 << 40)
_MAX_DEPTH = 8  # of the expressions that are analyzed
_ARITHMETIC_OPERATORS: dict[Primitive, _IntegerOperator] = {
    primitives.ADD: operator.add,
    primitives.SUBTRACT: operator.sub,
    primitives.MULTIPLY: operator.mul,
}
_OVERFLOW_OPERATORS: dict[Primitive, _IntegerOperator] = {
    primitives.ADD_OVERFLOWS: operator.add,
    primitives.SUBTRACT_OVERFLOWS: operator.sub,
    primitives.MULTIPLY_OVERFLOWS: operator.mul,
}


class SizeAnalysis:
    def __init__(self) -> None:
        self.axis_sizes: set[Node] = set()  # the nodes that are the size of an axis of an existing array

    def is_always_true(self, guard: Node) -> bool:
        primitive = guard.primitive
        if primitive is primitives.CONSTANT:
            return bool(guard.params.value)
        if primitive is primitives.BITWISE_AND:
            return all(map(self.is_always_true, guard.inputs))
        if primitive is primitives.INVERT and guard.inputs[0].primitive in _OVERFLOW_OPERATORS:
            test = guard.inputs[0]
            return self._compute_exact_interval(_OVERFLOW_OPERATORS[test.primitive], test, _MAX_DEPTH).fits_int64
        if primitive not in primitives.COMPARISONS or guard.inputs[0].dtype != INT64:
            return False
        a, b = guard.inputs
        if primitive is primitives.EQUAL:
            return _compute_polynomial(a, _MAX_DEPTH) == _compute_polynomial(b, _MAX_DEPTH)
        if primitive is primitives.GREATER_EQUAL:
            return self._is_at_least(a, b)
        return primitive is primitives.LESS_EQUAL and self._is_at_least(b, a)

    def _is_at_least(self, a: Node, b: Node) -> bool:
        return self._compute_interval(a, _MAX_DEPTH).low >= self._compute_interval(b, _MAX_DEPTH).high

    def _compute_interval(self, node: Node, depth: int) -> _Interval:
        if node.primitive is primitives.CONSTANT:
            return _Interval(int(node.params.value), int(node.params.value))
        if node in self.axis_sizes:
            return _AXIS_SIZE_RANGE
        if depth and node.primitive in _ARITHMETIC_OPERATORS:
            interval = self._compute_exact_interval(_ARITHMETIC_OPERATORS[node.primitive], node, depth)
            if interval.fits_int64:
                return interval
        return _INT64_RANGE

    def _compute_exact_interval(self, function: _IntegerOperator, node: Node, depth: int) -> _Interval:
        """Return the range of `function` on the inputs of `node`, with unbounded integers."""
        corners = itertools.product(*(self._compute_interval(operand, depth - 1) for operand in node.inputs))
        results = [function(a, b) for a, b in corners]
        return _Interval(min(results), max(results))


def _compute_polynomial(node: Node, depth: int) -> _Polynomial:
    if node.primitive is primitives.CONSTANT:
        return Counter({(): int(node.params.value)})
    if not depth or node.primitive not in (primitives.ADD, primitives.MULTIPLY):
        return Counter({(node.serial,): 1})
    a, b = (_compute_polynomial(operand, depth - 1) for operand in node.inputs)
    if node.primitive is primitives.ADD:
        a.update(b)
        return a
    product: _Polynomial = Counter()
    for (a_monomial, a_coefficient), (b_monomial, b_coefficient) in itertools.product(a.items(), b.items()):
        product[tuple(sorted(a_monomial + b_monomial))] += a_coefficient * b_coefficient
    return product
