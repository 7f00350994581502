"""Insertion of nodes next to existing ones."""

from collections.abc import Mapping, Sequence

from ..structured import Body, Node, map_bodies


def insert_nodes(body: Body, before: Mapping[Node, Sequence[Node]], after: Mapping[Node, Sequence[Node]]) -> Body:
    """Return `body` with `before[node]` and `after[node]` around each node, at any depth."""
    nodes: list[Node] = []
    for node in body:
        nodes += before.get(node, ())
        nodes.append(map_bodies(node, lambda nested: insert_nodes(nested, before, after)))
        nodes += after.get(node, ())
    return tuple(nodes)
