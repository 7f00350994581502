"""Guard hoisting: each check that range analysis can decide for a whole loop is tested once, outside that loop.

It also assumes that an index is not negative and that a slice is not clipped, which makes most indices affine.
"""

from collections.abc import Sequence

from netbuilder.tensor_ir import INT64, Node, primitives

from ..nest import Access, Carried, Check, Loop, LoopNest, Statement
from ..polynomials import Polynomial
from ..ranges import EXACT_LIMIT, RangeAnalysis, Requirement, bound_magnitude
from ..trip_counts import Inequality, match_inequality
from ..values import OVERFLOW_OPERATIONS, get_constant, list_conjuncts

_MAX_COUNTER_STEP = 1 << 20
_COUNTER_BITS = 60  # for its initial value. The steps of one strip add up to less than as much again.
_ARITHMETIC_PRIMITIVES = (primitives.ADD, primitives.SUBTRACT, primitives.MULTIPLY, primitives.NEGATIVE)


def hoist_guards(nest: LoopNest) -> None:
    """Move checks to `nest.preconditions` or to an outer loop, and simplify indices and trip counts."""
    carried = {value: item for loop in nest.loops for item in loop.carried for value in (item.value, item.final)}
    _hoist_from_loop(nest, [nest.loop], carried)


def _hoist_from_loop(nest: LoopNest, loops: Sequence[Loop], carried: dict[Node, Carried]) -> None:
    """Rebuild the body of the last of `loops`. The bodies of the others end just before the next loop."""
    statements: list[Statement] = loops[-1].body
    loops[-1].body = []
    positions: dict[Node, _Position] = {}  # by predicate
    for statement in statements:
        if statement.predicate not in positions:
            positions[statement.predicate] = _Position(nest, loops, statement.predicate, carried)
        position = positions[statement.predicate]
        if isinstance(statement, Check):
            for condition in list_conjuncts(statement.condition):
                position.hoist_check(condition)
            continue
        if isinstance(statement, Access):
            statement.indices = tuple(map(position.simplify_index, statement.indices))
        else:
            statement.trip_count = statement.trip_count and position.simplify_trip_count(statement.trip_count)
            _hoist_from_loop(nest, [*loops, statement], carried)
        loops[-1].body.append(statement)


class _Position:
    """The statements of one loop body that have one predicate."""

    def __init__(self, nest: LoopNest, loops: Sequence[Loop], predicate: Node, carried: dict[Node, Carried]) -> None:
        self._nest = nest
        self._values = nest.values
        self._loops = loops
        self._predicate = predicate
        self._carried = carried
        self._simplified: dict[Node, Node] = {}
        self._ranges = RangeAnalysis(nest, loops, predicate)
        for fact, operands in self._ranges.list_fact_candidates():
            polynomials = [item for operand in operands for item in self._list_exactness_conditions(operand)]
            if self._require_nonnegative(polynomials, max_depth=0):
                self._ranges.facts.append(fact)

    # Checks

    def hoist_check(self, condition: Node) -> None:
        depth = self._values.depths[condition]
        if depth == 0 or not self._try_hoisting(condition):
            self._add_check(Requirement(condition, depth))

    def _try_hoisting(self, condition: Node) -> bool:
        max_depth = self._values.depths[condition] - 1
        if inequality := match_inequality(condition):
            low, high = map(self.simplify_index, inequality[:2])
            return self._require_inequality(Inequality(low, high, inequality.is_strict), max_depth)
        if condition.primitive is primitives.INVERT and condition.inputs[0].primitive in OVERFLOW_OPERATIONS:
            test = condition.inputs[0]
            result = self._values.apply(OVERFLOW_OPERATIONS[test.primitive], *test.inputs)
            return self._require_no_overflow(result, max_depth) or self._require_small_counter(result)
        if condition.primitive is primitives.NOT_EQUAL:
            return self._require_above_constant(condition.inputs[0], condition.inputs[1], max_depth)
        if condition.primitive is primitives.BITWISE_OR:  # the second operand tells whether its branch is skipped
            predicate = self._values.conjoin([self._predicate, self._values.invert(condition.inputs[1])])
            position = _Position(self._nest, self._loops, predicate, self._carried)
            for conjunct in list_conjuncts(condition.inputs[0]):
                position.hoist_check(conjunct)
            return True
        return False

    def _require_no_overflow(self, result: Node, max_depth: int) -> bool:
        if result.dtype != INT64 or result in self._values.to_polynomial(result).symbols:
            return False
        polynomials = [item for value in (result, *result.inputs) for item in self._list_exactness_conditions(value)]
        polynomial = self._values.to_polynomial(result)
        return self._require_nonnegative([*polynomials, polynomial + EXACT_LIMIT, -polynomial + EXACT_LIMIT], max_depth)

    def _require_above_constant(self, value: Node, excluded: Node, max_depth: int) -> bool:
        """Assume that an integer that must differ from a constant, such as a divisor, is greater."""
        constant = get_constant(excluded)
        if value.primitive is primitives.CAST and value.dtype.kind == "f" and constant == 0:
            value, constant = value.inputs[0], 0
        if value.dtype != INT64 or constant is None:
            return False
        lowest = self._values.create_constant(max(constant + 1, -EXACT_LIMIT) if constant < EXACT_LIMIT else constant)
        return constant < EXACT_LIMIT and self._require_inequality(Inequality(lowest, value, False), max_depth)

    def _require_small_counter(self, counter: Node) -> bool:
        """Bound the initial values of `counter`, if the loops change it only by small steps."""
        initial_values = []
        pending = [counter]
        visited = set()
        while pending:
            value = pending.pop()
            if value in visited:
                continue
            visited.add(value)
            if value in self._carried:
                pending += filter(None, [self._carried[value].initial, self._carried[value].next])
            elif self._values.depths[value] == 0 and not self._carried.keys() & set(value.inputs):
                initial_values.append(value)
            elif value.primitive is primitives.WHERE:
                pending += value.inputs[1:]
            elif value.primitive in (primitives.ADD, primitives.SUBTRACT) and _is_small_step(value.inputs[1]):
                pending.append(value.inputs[0])
            else:
                return False
        self._nest.preconditions += [bound_magnitude(self._nest, value, _COUNTER_BITS) for value in initial_values]
        return True

    # Indices

    def simplify_index(self, index: Node) -> Node:
        if index not in self._simplified:
            self._simplified[index] = self._simplify_operation(index)
        return self._simplified[index]

    def simplify_trip_count(self, trip_count: Node) -> Node:
        """Return an equivalent trip count that equals its polynomial."""
        is_clipped = trip_count.primitive is primitives.MAXIMUM and get_constant(trip_count.inputs[1]) == 0
        simplified = self.simplify_index(trip_count.inputs[0] if is_clipped else trip_count)
        if self._require_nonnegative(self._list_exactness_conditions(simplified), max_depth=0):
            return simplified
        return self._values.apply(primitives.MAXIMUM, simplified, 0)

    def _simplify_operation(self, index: Node) -> Node:
        values = self._values
        if _is_wrapped_index(index):
            unwrapped = self.simplify_index(index.inputs[2])
            is_nonnegative = Inequality(values.create_constant(0), unwrapped, is_strict=False)
            return unwrapped if self._require_inequality(is_nonnegative, values.depths[unwrapped] - 1) else index
        if index.primitive not in (*_ARITHMETIC_PRIMITIVES, primitives.MAXIMUM, primitives.MINIMUM):
            return index
        operands = [self.simplify_index(operand) for operand in index.inputs]
        if index.primitive not in _ARITHMETIC_PRIMITIVES and values.depths[index]:
            low, high = operands if index.primitive is primitives.MINIMUM else operands[::-1]
            if self._require_inequality(Inequality(low, high, is_strict=False), max_depth=0):
                return operands[0]
        return values.apply(index.primitive, *operands)

    # Requirements

    def _list_exactness_conditions(self, value: Node) -> list[Polynomial]:
        """Return polynomials that are not negative if `value` equals its polynomial."""
        polynomial = self._values.to_polynomial(value)
        if value.primitive not in _ARITHMETIC_PRIMITIVES or value in polynomial.symbols:
            return []
        return [polynomial + EXACT_LIMIT, -polynomial + EXACT_LIMIT]

    def _require_inequality(self, inequality: Inequality, max_depth: int) -> bool:
        low, high, is_strict = inequality
        difference = self._values.to_polynomial(high) - self._values.to_polynomial(low) - int(is_strict)
        exactness = [*self._list_exactness_conditions(low), *self._list_exactness_conditions(high)]
        return self._require_nonnegative([difference, *exactness], max_depth)

    def _require_nonnegative(self, polynomials: Sequence[Polynomial], max_depth: int) -> bool:
        """Ensure that no polynomial is negative by checks at `max_depth` or less. Return False if that fails."""
        requirements = []
        for polynomial in polynomials:
            requirement = self._ranges.find_requirement(polynomial)
            if requirement is None or requirement.depth > max(max_depth, 0):
                return False
            requirements.append(requirement)
        for requirement in requirements:
            self._add_check(requirement)
        return True

    def _add_check(self, requirement: Requirement) -> None:
        """Test `requirement` at its depth, under those parts of the predicates that are known there."""
        values = self._values
        condition, depth = requirement
        if condition is values.true:
            return
        predicates = [*(loop.predicate for loop in self._loops[depth:]), self._predicate]
        conjuncts = list_conjuncts(values.conjoin(predicates))
        predicate = values.conjoin(conjunct for conjunct in conjuncts if values.depths[conjunct] <= depth)
        if depth == 0:
            self._nest.preconditions.append(values.disjoin([values.invert(predicate), condition]))
            return
        body = self._loops[depth - 1].body
        if not any(
            isinstance(item, Check) and (item.condition, item.predicate) == (condition, predicate) for item in body
        ):
            body.append(Check(condition, predicate))


def _is_wrapped_index(index: Node) -> bool:
    """Return whether `index` is a selection whose condition is that its last operand is negative."""
    if index.primitive is not primitives.WHERE:
        return False
    condition, wrapped, unwrapped = index.inputs
    is_sign_test = condition.primitive is primitives.LESS and get_constant(condition.inputs[1]) == 0
    return is_sign_test and condition.inputs[0] is unwrapped and wrapped.primitive is primitives.ADD


def _is_small_step(step: Node) -> bool:
    if step.primitive is primitives.WHERE:
        return all(map(_is_small_step, step.inputs[1:]))
    if step.primitive is primitives.CAST:
        return step.inputs[0].dtype.itemsize <= 2
    constant = get_constant(step)
    return constant is not None and abs(constant) <= _MAX_COUNTER_STEP
