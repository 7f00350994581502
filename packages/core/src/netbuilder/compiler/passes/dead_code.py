"""Dead-code elimination."""

from netbuilder.tensor_ir import Node, primitives, topological_sort

from ..schedule import Schedule


def eliminate_dead_code(schedule: Schedule) -> None:
    """Set `schedule.roots`, and `schedule.nodes` to what those and the guards depend on."""
    result_sizes = [size for result in schedule.results for size in result.shape if isinstance(size, Node)]
    roots = [*schedule.outputs, *result_sizes]

    # The results of one row update read each other's earlier rows, so one that is live keeps all of them alive.
    live_nodes = topological_sort([*schedule.guards, *roots])
    live_bodies = {node.params.body for node in live_nodes if node.primitive is primitives.UPDATE_ROWS}
    for node in schedule.graph.nodes:
        if node.primitive is primitives.UPDATE_ROWS and node.params.body in live_bodies:
            roots.append(node)

    schedule.roots = roots
    schedule.nodes = topological_sort([*schedule.guards, *roots]) if live_bodies else live_nodes
