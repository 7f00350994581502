"""The dependence test: conditions under which two accesses of one array never touch the same element.

Two accesses are separate if, in one dimension, all the indices of one are below all those of the other.
"""

from collections.abc import Sequence
from typing import NamedTuple

from netbuilder.tensor_ir import INT64, Node

from .nest import Access, Loop, LoopNest, iter_positions
from .polynomials import Polynomial
from .ranges import RangeAnalysis
from .trip_counts import match_inequality

_PLAUSIBLE_SIZE = 16  # a condition that fails for every strip of this size is as good as false


class PositionedAccess(NamedTuple):
    access: Access
    loops: tuple[Loop, ...]  # those around it


class DependenceTest:
    """Tests the accesses in the last of `loops`. Only the outermost loop gets conditions other than true or false."""

    def __init__(self, nest: LoopNest, loops: Sequence[Loop]) -> None:
        self._nest = nest
        self._values = values = nest.values
        self._loop = loops[-1]
        self._outer_ranges = RangeAnalysis(nest, loops[:-1], values.true)
        self._distance = values.create_leaf(INT64, self._loop.depth)
        trip_count = self._loop.trip_count
        assert trip_count is not None
        self._trip_count = values.to_polynomial(trip_count)
        positions = iter_positions(self._loop.body, tuple(loops))
        self.accesses = [PositionedAccess(item, outer) for item, outer in positions if isinstance(item, Access)]

    def separate_across_iterations(self, earlier: PositionedAccess, later: PositionedAccess) -> Node:
        """Return a condition under which `later` is separate from `earlier` of each previous iteration."""
        return self._separate_along_axes(earlier, later, range(len(earlier.access.indices)), is_later_iteration=True)

    def separate_within_iteration(self, first: PositionedAccess, second: PositionedAccess) -> Node:
        return self._separate_along_axes(first, second, range(len(first.access.indices)), is_later_iteration=False)

    def separate_by_invariant_indices(self, first: PositionedAccess, second: PositionedAccess) -> Node:
        """Return a condition under which the accesses differ in an index that the loop does not change."""
        pairs = enumerate(zip(first.access.indices, second.access.indices, strict=True))
        axes = [axis for axis, pair in pairs if all(self._values.depths[index] < self._loop.depth for index in pair)]
        return self._separate_along_axes(first, second, axes, is_later_iteration=False)

    def _separate_along_axes(
        self, first: PositionedAccess, second: PositionedAccess, axes: Sequence[int], is_later_iteration: bool
    ) -> Node:
        index = self._loop.index
        shifted_index = Polynomial.from_symbol(index) + Polynomial.from_symbol(self._distance) * int(is_later_iteration)
        alternatives = []
        for axis in axes:
            for sign in (1, -1):
                first_bounds = self._compute_lower_bounds(first, axis, -sign)
                second_bounds = self._compute_lower_bounds(second, axis, sign)
                gaps = [a + b.substitute(index, shifted_index) - 1 for a in first_bounds for b in second_bounds]
                condition = self._require_nonnegative(gaps, is_later_iteration)
                if condition is self._values.true:
                    return condition
                alternatives.append(condition)
        return self._values.disjoin(alternatives)

    def _compute_lower_bounds(self, positioned: PositionedAccess, axis: int, sign: int) -> list[Polynomial]:
        """Return lower bounds of an index times `sign` in one iteration, or none if they are not affine in the loop."""
        access, loops = positioned
        values = self._values
        ranges = RangeAnalysis(self._nest, loops, access.predicate)
        bounds = ranges.eliminate_symbols(values.to_polynomial(access.indices[axis]) * sign, self._loop.depth)
        symbols = {symbol for bound in bounds for symbol in bound.symbols} - {self._loop.index}
        return [] if any(values.depths[symbol] >= self._loop.depth for symbol in symbols) else bounds

    def _require_nonnegative(self, gaps: list[Polynomial], is_later_iteration: bool) -> Node:
        values = self._values
        zero = Polynomial.from_constant(0)
        last_index = self._trip_count - 1
        index = self._loop.index
        gaps = _replace_with_extremes(gaps, self._distance, zero + 1, last_index - Polynomial.from_symbol(index))
        gaps = _replace_with_extremes(gaps, index, zero, last_index - int(is_later_iteration))
        conditions = []
        for gap in gaps:
            if self._outer_ranges.is_proven(gap):
                continue
            is_testable = self._loop is self._nest.loop and self._is_plausible(gap)
            requirement = self._outer_ranges.find_requirement(gap) if is_testable else None
            if requirement is None:
                return values.false
            conditions.append(requirement.condition)
        return values.conjoin(conditions) if gaps else values.false

    def _is_plausible(self, gap: Polynomial) -> bool:
        """Return False if `gap` is negative early in the loop, or with a precondition allows only short strips."""
        to_polynomial = self._values.to_polynomial
        inequalities = filter(None, map(match_inequality, self._nest.preconditions))
        assumptions = [to_polynomial(high) - to_polynomial(low) - int(strict) for low, high, strict in inequalities]
        remaining_count = to_polynomial(self._nest.remaining_count)
        counters = [Polynomial({counter: 1}) for counter, sign in remaining_count.terms.items() if counter and sign < 0]
        early_gap = gap.substitute(self._nest.size, Polynomial.from_constant(_PLAUSIBLE_SIZE))
        for symbol in (symbol for counter in counters for symbol in counter.symbols):
            early_gap = early_gap.substitute(symbol, Polynomial.from_constant(_PLAUSIBLE_SIZE))
        if early_gap.is_constant and early_gap.constant < 0:
            return False
        for assumption in (*counters, *assumptions):
            total = (gap + assumption).substitute(self._nest.size, Polynomial.from_constant(_PLAUSIBLE_SIZE))
            if total.is_constant and total.constant < 0:
                return False
        return True


def _replace_with_extremes(
    polynomials: Sequence[Polynomial], symbol: Node, low: Polynomial, high: Polynomial
) -> list[Polynomial]:
    """Return the minima of `polynomials` for `symbol` from `low` to `high`, or none if one of them is not linear."""
    results = []
    for polynomial in polynomials:
        coefficient = polynomial.get_coefficient(symbol)
        if coefficient is None:
            return []
        if not coefficient.is_constant or coefficient.constant >= 0:
            results.append(polynomial.substitute(symbol, low))
        if not coefficient.is_constant or coefficient.constant < 0:
            results.append(polynomial.substitute(symbol, high))
    return results
