"""Induction variables: those that each iteration of a loop increases by the same amount."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from netbuilder.tensor_ir import INT64, Node, primitives, topological_sort

from .nest import Carried, Check, Loop, Statement, iter_statements, list_operands
from .values import ValueGraph
from .variables import Variable

Steps: TypeAlias = Mapping[Variable, int | Node]

_MAX_STEP = 1 << 31
_STREAM_STATE_DTYPE = np.dtype(np.uint64)


def find_induction_steps(
    values: ValueGraph, loop: Loop, variables: Mapping[Variable, Carried], exit_conditions: Sequence[Node]
) -> Steps:
    """Return the steps of the `variables` that have one. A counter that nothing reads is left as a reduction."""
    statements = [statement for statement in iter_statements(loop.body) if not is_overflow_check(statement)]
    roots = [*exit_conditions, *(operand for statement in statements for operand in list_operands(statement))]
    for inner in (statement for statement in statements if isinstance(statement, Loop)):
        roots += [value for carried in inner.carried for value in (carried.initial, carried.next) if value]
    read_values = set(topological_sort(roots))

    steps = {}
    for variable, carried in variables.items():
        step = _find_stream_step(values, carried) or _find_counter_step(values, carried)
        other_nexts = (other.next for other in variables.values() if other is not carried)
        if step is not None and (carried.value in read_values or carried.value in topological_sort(other_nexts)):
            steps[variable] = step
    return steps


def _find_counter_step(values: ValueGraph, carried: Carried) -> int | None:
    if carried.value.dtype != INT64:
        return None
    step = values.to_polynomial(carried.next) - values.to_polynomial(carried.value)
    return step.constant if step.is_constant and abs(step.constant) < _MAX_STEP else None


def _find_stream_step(values: ValueGraph, carried: Carried) -> Node | None:
    """Return the step of the state of a random stream, which wraps around, if no loop changes that step."""
    if carried.value.dtype != _STREAM_STATE_DTYPE:
        return None
    state = carried.next
    step = values.create_constant(0, _STREAM_STATE_DTYPE)
    while state.primitive is primitives.ADD and values.depths[state.inputs[1]] == 0:
        state, term = state.inputs
        step = values.apply(primitives.ADD, step, term)
    return step if state is carried.value else None


def is_overflow_check(statement: Statement) -> bool:
    if not isinstance(statement, Check):
        return False
    condition = statement.condition
    while condition.primitive in (primitives.BITWISE_OR, primitives.INVERT):
        condition = condition.inputs[0]
    return condition.primitive in primitives.OVERFLOWS
