"""Flow-insensitive alias classes: two blobs in different classes never share memory in NumPy."""

from collections import defaultdict
from collections.abc import Iterable

from ..session import Session

HOST_BLOB = "\0host"  # a pseudo-blob for the references that host code holds


def find_alias_classes(session: Session) -> dict[str, int]:
    """Return the class number of each blob that may share memory with another."""
    edges = list(session.emitter.alias_edges)
    for aliases in session.host.aliases.values():
        edges += [(blob, aliases.result_blob or HOST_BLOB) for blob in aliases.blobs]
    return find_connected_components(edges)


def find_connected_components(edges: Iterable[tuple[str, str]]) -> dict[str, int]:
    """Return the component number of each vertex of an undirected graph."""
    neighbors = defaultdict(list)
    for first, second in edges:
        neighbors[first].append(second)
        neighbors[second].append(first)
    components: dict[str, int] = {}
    for number, start in enumerate(neighbors):
        pending = [start]
        while pending:
            vertex = pending.pop()
            if vertex not in components:
                components[vertex] = number
                pending.extend(neighbors[vertex])
    return components
