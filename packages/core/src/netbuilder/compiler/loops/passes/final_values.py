"""Final-value sinking: a variable that only code after its loop reads is computed there, from fewer variables.

Every named intermediate of a program can be fetched, so each would otherwise be a variable of the loops around it.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from netbuilder.tensor_ir import BOOL, Node, primitives, topological_sort

from ..builder import add_carried
from ..nest import Carried, Loop, LoopNest
from ..recurrences import VariableFlow
from ..values import ValueGraph
from .dead_values import eliminate_dead_values


class _Assignment(NamedTuple):
    """An iteration assigns `value` to a variable if `condition` is true. `value` is None if it never does."""

    condition: Node
    value: Node | None


def sink_final_values(nest: LoopNest) -> None:
    for loop in reversed(nest.loops):
        if loop.exit_condition is not None:
            _merge_break_results(nest, loop, loop.exit_condition)
        replacements: dict[Node, Node] = {}
        for condition, assigned_values in _group_assignments(nest.values, loop).items():
            replacements |= _sink_group(nest.values, loop, condition, assigned_values)
        if replacements:
            nest.replace_values(replacements)
            eliminate_dead_values(nest)


def _merge_break_results(nest: LoopNest, loop: Loop, exit_condition: Node) -> None:
    """Replace each copy of a variable at the `break` with that variable, which then keeps its value there."""
    copies = {item.next: item for item in loop.carried if item.initial is None}
    flow = VariableFlow(loop)
    replacements = {}
    for carried in list(loop.carried):
        copy = copies.get(carried.value)
        if copy not in (None, carried) and flow.list_readers(carried) == [copy] and not flow.list_readers(copy):
            carried.next = nest.values.select(exit_condition, carried.value, carried.next)
            carried.has_final = True
            replacements[copy.final] = carried.final
            loop.carried.remove(copy)
    nest.replace_values(replacements)


def _group_assignments(values: ValueGraph, loop: Loop) -> dict[Node, dict[Carried, Node]]:
    """Return the variables that `loop` only assigns, with their values, by the condition of the assignment."""
    flow = VariableFlow(loop)
    groups: dict[Node, dict[Carried, Node]] = defaultdict(dict)
    for carried in loop.carried:
        assignment = None if flow.list_readers(carried) else _match_assignment(values, flow, carried, carried.next)
        if assignment is not None and assignment.value is not None:
            groups[assignment.condition][carried] = assignment.value
    return groups


def _match_assignment(values: ValueGraph, flow: VariableFlow, carried: Carried, result: Node) -> _Assignment | None:
    if result is carried.value:
        return _Assignment(values.false, None)
    if carried not in flow.get_sources(result):
        return _Assignment(values.true, result)
    if result.primitive is not primitives.WHERE or carried in flow.get_sources(result.inputs[0]):
        return None
    condition, if_true, if_false = result.inputs
    first = _match_assignment(values, flow, carried, if_true)
    second = first and _match_assignment(values, flow, carried, if_false)
    if first is None or second is None:
        return None
    value = first.value or second.value
    if first.value and second.value:
        value = values.select(condition, first.value, second.value)
    return _Assignment(values.select(condition, first.condition, second.condition), value)


def _sink_group(values: ValueGraph, loop: Loop, condition: Node, group: dict[Carried, Node]) -> dict[Node, Node]:
    """If fewer variables suffice for `group`, add those. Return the replacements of the final values."""

    def add_variable(value: Node, initial: Node | None) -> Node:
        carried = add_carried(values, loop, value.dtype, initial)
        carried.next = values.select(condition, value, carried.value)
        return carried.final

    sources = _select_sources(values, loop, list(group.values()))
    if len(sources) + 1 >= len(group):
        return {}
    final_values = {source: add_variable(source, None) for source in sources}
    is_assigned = add_variable(values.create_constant(True, BOOL), values.false)
    replacements = {}
    for carried, value in group.items():
        final = values.substitute(value, final_values)
        replacements[carried.final] = values.select(is_assigned, final, carried.initial) if carried.initial else final
        loop.carried.remove(carried)
    return replacements


def _select_sources(values: ValueGraph, loop: Loop, results: Sequence[Node]) -> list[Node]:
    """Return the smaller of two sets of values from which `results` follow: their leaves in `loop`, or themselves."""
    leaves = [node for node in topological_sort(results) if not node.inputs and values.depths[node] == loop.depth]
    distinct_results = [node for node in dict.fromkeys(results) if values.depths[node] == loop.depth]
    return min(distinct_results, leaves, key=len)
