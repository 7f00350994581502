"""The nodes and edges of a program's graph."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from .outline import Op

NodeKind = Literal[
    "program", "operator", "input", "loop", "branch", "task", "stage", "setup", "scope", "line", "backward", "chunk"
]


@dataclasses.dataclass(eq=False)
class Node:
    """An operator, an external input, or a group of nodes. A stage is a task that reads or writes a queue."""

    kind: NodeKind
    title: str
    children: list["Node"] = dataclasses.field(default_factory=list)
    op: Op | None = None
    blobs: Sequence[str] = ()  # its outputs that the user has named
    id: str = ""
    parent: "Node | None" = None

    def walk_subtree(self) -> Iterator["Node"]:
        """Yield this node and its descendants in preorder."""
        yield self
        for child in self.children:
            yield from child.walk_subtree()

    def list_operators(self) -> list[Op]:
        return [node.op for node in self.walk_subtree() if node.op]

    def list_ancestors(self) -> list["Node"]:
        """Return the enclosing groups, the outermost first."""
        return [*self.parent.list_ancestors(), self.parent] if self.parent else []

    def find_visible_node(self, expanded: Collection["Node"]) -> "Node":
        """Return the outermost group that contains this node and is not in `expanded`, or else this node."""
        return next((ancestor for ancestor in self.list_ancestors() if ancestor not in expanded), self)


class Edge(NamedTuple):
    """A data dependency through `blob`."""

    source: Node
    target: Node
    blob: str
