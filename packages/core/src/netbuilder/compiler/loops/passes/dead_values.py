"""Dead-value elimination: removing the variables, loads and loops that no store, check or result needs."""

from netbuilder.tensor_ir import Node, topological_sort

from ..nest import Access, Check, Loop, LoopNest, Statement, iter_statements, list_operands


def eliminate_dead_values(nest: LoopNest) -> None:
    """Also set `has_final` of each variable that remains."""
    dependencies: dict[Node, list[Node]] = {}  # of the leaves that statements define
    pending = [value for result in nest.results for value in (result.value, result.predicate)]
    for statement in iter_statements(nest.body):
        if _has_effect(statement):
            pending += list_operands(statement)
        elif isinstance(statement, Access):
            dependencies[statement.value] = list_operands(statement)
        for carried in statement.carried if isinstance(statement, Loop) else ():
            sources = [*list_operands(statement), *filter(None, [carried.initial, carried.next])]
            dependencies[carried.value] = dependencies[carried.final] = sources

    live_values: set[Node] = set()
    while pending:
        pending = [source for value in topological_sort(pending, live_values) for source in dependencies.get(value, ())]
    nest.loop.body = _filter_statements(nest.loop.body, live_values)
    _filter_variables(nest.loop, live_values)


def _has_effect(statement: Statement) -> bool:
    """A loop that may never end counts as an effect."""
    if isinstance(statement, Loop):
        return statement.trip_count is None or any(map(_has_effect, statement.body))
    return isinstance(statement, Check) or statement.is_store


def _filter_statements(body: list[Statement], live_values: set[Node]) -> list[Statement]:
    kept = []
    for statement in body:
        if isinstance(statement, Loop):
            statement.body = _filter_statements(statement.body, live_values)
            _filter_variables(statement, live_values)
            is_used = bool(statement.carried)
        else:
            is_used = isinstance(statement, Access) and statement.value in live_values
        if is_used or _has_effect(statement):
            kept.append(statement)
    return kept


def _filter_variables(loop: Loop, live_values: set[Node]) -> None:
    loop.carried = [carried for carried in loop.carried if {carried.value, carried.final} & live_values]
    for carried in loop.carried:
        carried.has_final = carried.final in live_values
