"""Search in a graph."""

from netbuilder.operators import Trait
from netbuilder.printer import Graph, Node, get_source_line


class GraphSearch:
    """The nodes that match `query`, in program order, of which one is current."""

    def __init__(self, graph: Graph, query: str) -> None:
        self.query = query
        text = query.strip().lower()
        nodes = graph.nodes.values() if text else ()
        self.matches = [node for node in nodes if text in _get_searchable_text(node, graph.outline.temporaries).lower()]
        self.index = 0

    @property
    def current_match(self) -> Node | None:
        return self.matches[self.index] if self.matches else None

    def advance(self, offset: int) -> None:
        self.index = (self.index + offset) % max(len(self.matches), 1)


def _get_searchable_text(node: Node, temporaries: set[str]) -> str:
    """Return a group's title, or an operator's title and blobs. An input is found through its readers."""
    if node.op is None:
        return "" if node.kind in ("program", "chunk", "input") else node.title
    # A source line that has one operator has no group.
    is_whole_line = node.op.has_trait(Trait.STAGED) and node.parent and node.parent.kind != "line"
    source_line = get_source_line(node.op) if is_whole_line else ""
    input_names = [name for name in node.op.inputs if name not in temporaries]
    return "\n".join([node.title, source_line, *input_names, *node.blobs])
