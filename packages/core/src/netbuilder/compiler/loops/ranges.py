"""Range analysis: proving that a polynomial is not negative in any iteration of the loops around a statement.

An index is replaced by the end of its range at which the polynomial is smallest. What remains is either true, or a
condition on the values of an outer depth, which is tested there once.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netbuilder.tensor_ir import INT64, DType, Node, primitives

from .nest import MAX_SIZE_BITS, Loop, LoopNest
from .polynomials import Polynomial
from .trip_counts import match_inequality
from .values import get_constant, list_conjuncts

EXACT_LIMIT = 1 << 62  # a polynomial of a smaller magnitude equals its value
MAX_ITERATIONS = 1 << 40  # of all loops in one strip, whose work is limited
_MAX_CONDITIONS = 16
_MAX_TERMS = 8
_TERM_BITS = 58  # so that the sum of a condition's terms cannot overflow
_MAX_SYMBOL_BITS = 52
_MIN_SYMBOL_BITS = 20
_UINT64 = np.dtype(np.uint64)


class Bounds(NamedTuple):
    """A value is at least the least of `lower`, and at most the greatest of `upper`. An empty list gives no bound."""

    lower: list[Polynomial]
    upper: list[Polynomial]


class Requirement(NamedTuple):
    """A `condition` that implies what was asked for. It can be tested outside all loops deeper than `depth`."""

    condition: Node
    depth: int


class RangeAnalysis:
    """The ranges at a statement inside `loops`, outermost first, where `predicate` is true."""

    def __init__(self, nest: LoopNest, loops: Sequence[Loop], predicate: Node) -> None:
        self._nest = nest
        self._values = nest.values
        self._loops = {loop.index: loop for loop in loops}
        self._predicates = [*(loop.predicate for loop in loops), predicate]
        self.facts: list[Polynomial] = []  # each is not negative

    def list_fact_candidates(self) -> list[tuple[Polynomial, Sequence[Node]]]:
        """Return the inequalities among the predicates. Each is a fact if its operands equal their polynomials."""
        candidates: list[tuple[Polynomial, Sequence[Node]]] = []
        for predicate in self._predicates:
            for low, high, is_strict in filter(None, map(match_inequality, list_conjuncts(predicate))):
                difference = self._values.to_polynomial(high) - self._values.to_polynomial(low)
                candidates.append((difference - int(is_strict), (low, high)))
        return candidates

    def is_proven(self, polynomial: Polynomial) -> bool:
        """Return whether `polynomial >= 0` whatever the inputs are."""
        for candidate in self._subtract_facts(polynomial):
            conditions = self.eliminate_symbols(candidate, uses_all_bounds=True)
            if all(condition.is_constant and condition.constant >= 0 for condition in conditions):
                return True
        return False

    def find_requirement(self, polynomial: Polynomial) -> Requirement | None:
        """Return the outermost condition that implies `polynomial >= 0`, or None if that is known to fail."""
        if self.is_proven(polynomial):
            return Requirement(self._values.true, 0)
        requirements = []
        for candidate in self._subtract_facts(polynomial):
            conditions = [self._create_condition(item) for item in self.eliminate_symbols(candidate)]
            if all(condition not in (None, self._values.false) for condition in conditions):
                conjunction = self._values.conjoin(filter(None, conditions))
                requirements.append(Requirement(conjunction, self._values.depths[conjunction]))
        depth = min((requirement.depth for requirement in requirements), default=None)
        if depth is None:
            return None
        alternatives = (requirement.condition for requirement in requirements if requirement.depth == depth)
        return Requirement(self._values.disjoin(alternatives), depth)

    def eliminate_symbols(
        self, polynomial: Polynomial, depth: int = 0, uses_all_bounds: bool = False
    ) -> list[Polynomial]:
        """Return polynomials of which the least is at most `polynomial`, without symbols below `depth` if possible.

        Unless `uses_all_bounds`, the bounds that are not tight, such as those of a dtype, are ignored.
        """
        pending = [polynomial]
        results: dict[Polynomial, None] = {}
        while pending:
            current = pending.pop()
            is_full = len(results) + len(pending) >= _MAX_CONDITIONS
            replacements = [] if is_full else self._replace_deepest_symbol(current, depth, uses_all_bounds)
            pending += replacements
            if not replacements:
                results[current] = None
        return list(results)

    def _replace_deepest_symbol(self, polynomial: Polynomial, depth: int, uses_all_bounds: bool) -> list[Polynomial]:
        depths = self._values.depths
        if polynomial.is_constant:
            return []
        symbol = max(polynomial.symbols, key=lambda item: (depths[item], item not in self._loops, item.serial))
        coefficient = polynomial.get_coefficient(symbol)
        if coefficient is None or (depths[symbol] <= depth and not uses_all_bounds):
            return []
        lower, upper = self._get_bounds(symbol, uses_all_bounds)
        if coefficient.is_constant:
            bounds = lower if coefficient.constant > 0 else upper
        else:
            bounds = [*lower, *upper] if lower and upper else []
        return [polynomial.substitute(symbol, bound) for bound in bounds]

    def _subtract_facts(self, polynomial: Polynomial) -> Iterable[Polynomial]:
        """Yield `polynomial`, and its difference from each fact that has one of its terms."""
        yield polynomial
        trip_counts = (loop.trip_count for loop in self._loops.values() if loop.trip_count and loop.depth > 1)
        for fact in [*self.facts, *(self._get_last_index(count) for count in trip_counts)]:
            if any(monomial and polynomial.terms.get(monomial) == factor for monomial, factor in fact.terms.items()):
                yield polynomial - fact

    def _get_last_index(self, trip_count: Node) -> Polynomial:
        return self._values.to_polynomial(trip_count) - 1

    def _get_bounds(self, symbol: Node, uses_all_bounds: bool) -> Bounds:
        if symbol in self._loops:
            trip_count = self._loops[symbol].trip_count
            last_index = self._get_last_index(trip_count) if trip_count else Polynomial.from_constant(MAX_ITERATIONS)
            return Bounds([Polynomial.from_constant(0)], [last_index])
        low, high = self._compute_interval(symbol) if uses_all_bounds else (None, None)
        lower = [] if low is None else [Polynomial.from_constant(low)]
        return Bounds(lower, [] if high is None else [Polynomial.from_constant(high)])

    def _compute_interval(self, value: Node) -> tuple[int | None, int | None]:
        """Return constant bounds of `value` that follow from its own operation."""
        if value is self._nest.size:
            return 1, None
        constant = get_constant(value)
        if constant is not None:
            return constant, constant
        if value.primitive is primitives.CAST:
            return _get_dtype_interval(value.inputs[0].dtype)
        if value.primitive in (primitives.MAXIMUM, primitives.MINIMUM):
            (low, high), (other_low, other_high) = map(self._compute_interval, value.inputs)
            if value.primitive is primitives.MAXIMUM:
                return _combine_known(max, low, other_low), _combine_all(max, high, other_high)
            return _combine_all(min, low, other_low), _combine_known(min, high, other_high)
        divisor = self.match_modulo(value)
        if divisor is not None:
            return 0, divisor - 1
        mask = get_constant(value.inputs[1]) if value.primitive is primitives.BITWISE_AND else None
        return (0, mask) if mask is not None and mask >= 0 else (None, None)

    def match_modulo(self, value: Node) -> int | None:
        """Return `divisor` if `value` is Python's `x % divisor`, for a positive constant."""
        if value.primitive is not primitives.WHERE or value.inputs[2].primitive is not primitives.FMOD:
            return None
        values = self._values
        remainder = value.inputs[2]
        divisor: int | None = get_constant(remainder.inputs[1])
        if divisor is None or divisor <= 0:
            return None
        is_negative = values.apply(primitives.LESS, remainder, 0)
        is_nonzero = values.apply(primitives.NOT_EQUAL, remainder, 0)
        tests_sign = set(list_conjuncts(value.inputs[0])) - {is_nonzero} == {is_negative}
        return divisor if tests_sign and value.inputs[1] is values.apply(primitives.ADD, remainder, divisor) else None

    def _create_condition(self, polynomial: Polynomial) -> Node | None:
        """Return a value that implies `polynomial >= 0`. It bounds the symbols, so that no sum overflows."""
        values = self._values
        if polynomial.is_constant:
            return values.true if polynomial.constant >= 0 else values.false
        is_plausible = -MAX_ITERATIONS // 2 < polynomial.constant < EXACT_LIMIT + (1 << _TERM_BITS)
        if not is_plausible or len(polynomial.terms) > _MAX_TERMS:
            return None
        conditions = []
        for monomial, coefficient in polynomial.terms.items():
            bit_count = min((_TERM_BITS - abs(coefficient).bit_length()) // max(len(monomial), 1), _MAX_SYMBOL_BITS)
            if monomial and bit_count < _MIN_SYMBOL_BITS:
                return None
            conditions += [bound_magnitude(self._nest, symbol, bit_count) for symbol in monomial]
        if polynomial.constant < EXACT_LIMIT // 2:
            variable_part = values.from_polynomial(polynomial - polynomial.constant)
            conditions.append(values.apply(primitives.GREATER_EQUAL, variable_part, -polynomial.constant))
        return values.conjoin(conditions)


def bound_magnitude(nest: LoopNest, value: Node, bit_count: int) -> Node:
    """Return whether `-2**bit_count <= value < 2**bit_count`."""
    values = nest.values
    if value is nest.size and bit_count > MAX_SIZE_BITS:
        return values.true
    shifted = values.cast(values.apply(primitives.ADD, value, 1 << bit_count), _UINT64)
    return values.apply(primitives.LESS, shifted, 2 << bit_count)


def _get_dtype_interval(dtype: DType) -> tuple[int | None, int | None]:
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind in "iu" and dtype.itemsize < INT64.itemsize:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return None, None


def _combine_known(function: Callable[[list[int]], int], *bounds: int | None) -> int | None:
    known = [bound for bound in bounds if bound is not None]
    return function(known) if known else None


def _combine_all(function: Callable[[list[int]], int], *bounds: int | None) -> int | None:
    return None if None in bounds else _combine_known(function, *bounds)
