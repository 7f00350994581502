"""Classifying the variables that a loop carries.

A *reduction* only combines its old value with other values, by one associative operation. An *assignment* only keeps or
replaces its old value. Separate ranges of iterations can compute either, and any other variable makes a loop serial,
unless it is one of its scans.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from netbuilder.tensor_ir import Node, Primitive, primitives, topological_sort

from .nest import Carried, Check, Loop, Statement, iter_statements, list_operands, list_used_values

_EXACT_COMBINERS = (
    primitives.MAXIMUM,
    primitives.MINIMUM,
    primitives.BITWISE_AND,
    primitives.BITWISE_OR,
    primitives.BITWISE_XOR,
)
_GREATER_PRIMITIVES = (primitives.GREATER, primitives.GREATER_EQUAL)
_LESS_PRIMITIVES = (primitives.LESS, primitives.LESS_EQUAL)


class Recurrences(NamedTuple):
    """`combiners` has None for an assignment. `overflow_checks` test the partial sums of integer reductions."""

    combiners: dict[Carried, Primitive | None]
    overflow_checks: dict[Check, Carried]


class VariableFlow:
    """Which values in `loop` depend on the old value of each of its `variables`, which exclude its scans."""

    def __init__(self, loop: Loop) -> None:
        inner_loops = [statement for statement in iter_statements(loop.body) if isinstance(statement, Loop)]
        self.inner_variables = {
            value: (inner_loop, carried)
            for inner_loop in inner_loops
            for carried in inner_loop.carried
            for value in (carried.value, carried.final)
        }
        scanned = {scan.carried for scan in loop.scans}
        self.variables = [carried for carried in loop.carried if carried not in scanned]
        self._loop = loop
        self._sources: dict[Node, frozenset[Carried]] = {item.value: frozenset([item]) for item in self.variables}
        nodes = topological_sort(
            [*list_used_values(loop.body), *list_operands(loop), *(item.next for item in loop.carried)]
        )
        while self._propagate_sources(nodes):
            pass

    def get_sources(self, value: Node) -> frozenset[Carried]:
        return self._sources.get(value, frozenset())

    def list_readers(self, carried: Carried) -> list[Statement | Carried]:
        """Return the statements and the other variables that depend on the old value of `carried`."""
        return self._readers.get(carried, [])

    @functools.cached_property
    def _readers(self) -> dict[Carried, list[Statement | Carried]]:
        operands: dict[Statement | Carried, list[Node]] = {item: [item.next] for item in self.variables}
        operands |= {statement: list_operands(statement) for statement in iter_statements([self._loop])}
        readers: dict[Carried, list[Statement | Carried]] = {}
        for reader, values in operands.items():
            for carried in frozenset[Carried]().union(*map(self.get_sources, values)) - {reader}:
                readers.setdefault(carried, []).append(reader)
        return readers

    def _propagate_sources(self, nodes: Iterable[Node]) -> bool:
        has_changed = False
        for node in nodes:
            operands: Iterable[Node] = node.inputs
            if node in self.inner_variables:
                _, carried = self.inner_variables[node]
                operands = filter(None, [carried.initial, carried.next])
            sources = self.get_sources(node).union(*map(self.get_sources, operands))
            if sources != self.get_sources(node):
                self._sources[node] = sources
                has_changed = True
        return has_changed


def classify_recurrences(loop: Loop) -> Recurrences | None:
    """Return the kinds of the variables of `loop`, or None if one of them makes it serial."""
    flow = VariableFlow(loop)
    overflow_checks = {}
    for statement in iter_statements(loop.body):
        sources = frozenset[Carried]().union(*map(flow.get_sources, list_operands(statement)))
        if sources:
            if not (isinstance(statement, Check) and len(sources) == 1 and find_summand(flow, statement)):
                return None
            (overflow_checks[statement],) = sources

    combiners = {}
    for carried in flow.variables:
        kinds = _find_update_kinds(flow, carried) if flow.get_sources(carried.next) <= {carried} else None
        if kinds is None or len(kinds) > 1:
            return None
        combiners[carried] = next(iter(kinds), None)
    if any(combiners[carried] is not primitives.ADD for carried in overflow_checks.values()):
        return None
    return Recurrences(combiners, overflow_checks)


def find_summand(flow: VariableFlow, check: Check) -> Node | None:
    """Return the term that is added to a variable, if `check` only tests that sum for overflow."""
    if check.condition.primitive is not primitives.INVERT or flow.get_sources(check.predicate):
        return None
    (test,) = check.condition.inputs
    if test.primitive not in (primitives.ADD_OVERFLOWS, primitives.SUBTRACT_OVERFLOWS):
        return None
    terms = [operand for operand in test.inputs if not flow.get_sources(operand)]
    (partial_sum, *others) = [operand for operand in test.inputs if flow.get_sources(operand)]
    (carried,) = flow.get_sources(partial_sum)
    kinds = _find_update_kinds(flow, carried, partial_sum)
    return terms[0] if not others and kinds is not None and kinds <= {primitives.ADD} else None


def _find_update_kinds(
    flow: VariableFlow, carried: Carried, result: Node | None = None
) -> set[Primitive | None] | None:
    """Return the combiners between the old value and `result`, with None for a replacement. None means neither."""
    kinds: set[Primitive | None] = set()
    pending = [result or carried.next]
    visited = {carried.value}
    while pending:
        value = pending.pop()
        if value in visited:
            continue
        visited.add(value)
        dependents = [operand for operand in value.inputs if carried in flow.get_sources(operand)]
        if carried not in flow.get_sources(value):
            kinds.add(None)
        elif value in flow.inner_variables:
            _, inner = flow.inner_variables[value]
            pending += filter(None, [inner.initial, inner.next])
        elif value.primitive is primitives.WHERE and value.inputs[0] not in dependents:
            pending += value.inputs[1:]
        elif combiner := _match_combiner(value, dependents):
            kinds.add(combiner)
            pending.append(dependents[-1])
        else:
            return None
    return kinds


def _match_combiner(value: Node, dependents: list[Node]) -> Primitive | None:
    """Return the associative operation by which `value` combines the last of `dependents` with another value."""
    primitive = value.primitive
    if primitive is primitives.WHERE:
        keeps_old_for_nan = value.dtype.kind != "f" or value.inputs[2] is dependents[-1]
        return match_extremum(value) if len(dependents) == 2 and keeps_old_for_nan else None
    if len(dependents) != 1:
        return None
    if primitive is primitives.ADD or (primitive is primitives.SUBTRACT and dependents[0] is value.inputs[0]):
        return primitives.ADD
    is_exact_product = primitive is primitives.MULTIPLY and value.dtype.kind != "f"
    return primitive if is_exact_product or primitive in _EXACT_COMBINERS else None


def match_extremum(selection: Node) -> Primitive | None:
    """Match Python's `max` or `min`, which returns the last operand of `selection` if one of them is NaN."""
    if selection.primitive is not primitives.WHERE:
        return None
    condition, if_true, if_false = selection.inputs
    if (
        set(condition.inputs) != {if_true, if_false}
        or condition.primitive not in _GREATER_PRIMITIVES + _LESS_PRIMITIVES
    ):
        return None
    selects_greater = (condition.primitive in _GREATER_PRIMITIVES) == (condition.inputs[0] is if_true)
    return primitives.MAXIMUM if selects_greater else primitives.MINIMUM
