"""Privatization: each lane and each thread gets its own copy of the variables of a loop, to be combined at the end."""

from netbuilder.tensor_ir import BOOL, FLOAT64, INT64, Node, primitives

from ..builder import add_carried
from ..nest import Carried, Check, Loop, LoopNest
from ..ranges import bound_magnitude
from ..recurrences import Recurrences, VariableFlow, classify_recurrences, find_summand

_SUM_BITS = 61  # for the initial value of a sum of Python integers, and for the total of its terms
_NESTED_TERM_BITS = 26  # for a term in an inner loop. The work of a strip allows fewer than 2**35 of them.


def privatize_variables(nest: LoopNest) -> None:
    """Set `combiner` or `key` of each variable of the loops that are vectorized or parallel."""
    for loop in nest.loops:
        if loop.lanes == 1 and not (nest.is_parallel and loop is nest.loop):
            continue
        recurrences = classify_recurrences(loop)
        assert recurrences is not None, "dependence analysis has accepted the loop"
        flow = VariableFlow(loop)
        _bound_summands(nest, flow, recurrences)
        keys: dict[Node, Carried] = {}  # by the condition that an iteration assigns the variable
        for carried, combiner in recurrences.combiners.items():
            carried.combiner = combiner
            if combiner is None:
                is_assigned = _AssignmentTest(nest, flow, carried).compute_test(carried.next)
                if is_assigned not in keys:
                    keys[is_assigned] = _add_key(nest, loop, is_assigned)
                carried.key = keys[is_assigned]


def _bound_summands(nest: LoopNest, flow: VariableFlow, recurrences: Recurrences) -> None:
    """Replace the overflow checks of partial sums with limits on the terms, which hold in any order."""
    values = nest.values
    for check, carried in recurrences.overflow_checks.items():
        term = find_summand(flow, check)
        assert term is not None and carried.initial is not None
        nest.body.insert(
            nest.body.index(nest.loop), Check(bound_magnitude(nest, carried.initial, _SUM_BITS), values.true)
        )
        if check in nest.loop.body:
            term_count = values.apply(primitives.MULTIPLY, nest.size, len(recurrences.overflow_checks))
            limit = values.apply(primitives.DIVIDE, float(1 << _SUM_BITS), values.cast(term_count, FLOAT64))
            limit = values.cast(limit, INT64)
            is_above_minimum = values.apply(primitives.GREATER, term, values.apply(primitives.NEGATIVE, limit))
            check.condition = values.conjoin([is_above_minimum, values.apply(primitives.LESS, term, limit)])
        else:
            check.condition = bound_magnitude(nest, term, _NESTED_TERM_BITS)


def _add_key(nest: LoopNest, loop: Loop, is_assigned: Node) -> Carried:
    """Add a variable for the index of the last iteration in which `is_assigned` is true, or -1."""
    key = add_carried(nest.values, loop, INT64, nest.values.create_constant(-1))
    key.next = nest.values.select(is_assigned, loop.index, key.value)
    key.combiner = primitives.MAXIMUM
    return key


class _AssignmentTest:
    """Builds the condition that a value of one iteration is a new value of `carried`, and not its old one."""

    def __init__(self, nest: LoopNest, flow: VariableFlow, carried: Carried) -> None:
        self._values = nest.values
        self._flow = flow
        self._carried = carried
        self._tests = {carried.value: nest.values.false}

    def compute_test(self, value: Node) -> Node:
        if value in self._tests:
            return self._tests[value]
        if self._carried not in self._flow.get_sources(value):
            return self._values.true
        if value in self._flow.inner_variables:
            self._mirror_variable(*self._flow.inner_variables[value])
        else:
            condition, if_true, if_false = value.inputs
            self._tests[value] = self._values.select(condition, self.compute_test(if_true), self.compute_test(if_false))
        return self._tests[value]

    def _mirror_variable(self, loop: Loop, variable: Carried) -> None:
        mirror = add_carried(self._values, loop, BOOL, variable.initial and self.compute_test(variable.initial))
        mirror.has_final = variable.has_final
        self._tests[variable.value] = mirror.value
        self._tests[variable.final] = mirror.final
        mirror.next = self.compute_test(variable.next)
