"""Load speculation: a load in a branch runs unconditionally if preconditions keep it within its array."""

from collections.abc import Sequence

from netbuilder.tensor_ir import Node, primitives, topological_sort

from ..nest import Access, Loop, LoopNest, iter_positions, list_accesses
from ..ranges import RangeAnalysis
from ..values import get_constant, list_conjuncts


def speculate_loads(nest: LoopNest) -> None:
    """Also drop the preconditions that others imply."""
    preconditions = list_conjuncts(nest.values.conjoin(nest.preconditions))
    for statement, loops in iter_positions(nest.body):
        if isinstance(statement, Access) and not statement.is_store and statement.predicate is not nest.values.true:
            conditions = _list_bounds_conditions(nest, statement, loops)
            if conditions is not None and (
                set(conditions) <= set(preconditions) or _is_data_dependent(nest, statement, loops)
            ):
                statement.predicate = nest.values.true
                preconditions += conditions
    nest.preconditions = _remove_implied_bounds(list(dict.fromkeys(preconditions)))


def _list_bounds_conditions(nest: LoopNest, access: Access, loops: Sequence[Loop]) -> list[Node] | None:
    """Return the preconditions that keep `access` within its array whatever its predicate is, if there are any."""
    values = nest.values
    ranges = RangeAnalysis(nest, loops, values.true)
    conditions = []
    for index, size in zip(access.indices, access.array.sizes, strict=True):
        polynomial = values.to_polynomial(index)
        for margin in (polynomial, values.to_polynomial(size) - polynomial - 1):
            requirement = ranges.find_requirement(margin)
            if requirement is None or requirement.depth:
                return None
            conditions += list_conjuncts(requirement.condition)
    return conditions


def _is_data_dependent(nest: LoopNest, access: Access, loops: Sequence[Loop]) -> bool:
    """Return whether only loaded elements decide that `access` runs, so that it is unlikely to guard the bounds."""
    loaded_values = {item.value for item in list_accesses(nest.body) if not item.is_store}
    predicate = nest.values.conjoin([access.predicate, *(loop.predicate for loop in loops)])
    return all(not loaded_values.isdisjoint(topological_sort([item])) for item in list_conjuncts(predicate))


def _remove_implied_bounds(conditions: list[Node]) -> list[Node]:
    """Keep only the greatest constant lower bound of each value."""
    bounds: dict[Node, Node] = {}
    others = []
    for condition in conditions:
        if condition.primitive is not primitives.GREATER_EQUAL or get_constant(condition.inputs[1]) is None:
            others.append(condition)
            continue
        value = condition.inputs[0]
        bounds[value] = max(condition, bounds.get(value, condition), key=lambda item: get_constant(item.inputs[1]))
    return [*others, *bounds.values()]
