"""Use-def analysis of the structured IR: the blobs that a sequence of nodes reads and writes."""

import dataclasses
from collections.abc import Iterable, KeysView

from ..structured import Block, Branch, Break, Call, Loop, Node, Parallel, list_children


@dataclasses.dataclass(frozen=True)
class UseDefs:
    """The first three sets iterate in program order."""

    reads: KeysView[str]
    writes: KeysView[str]
    exposed_reads: KeysView[str]  # upward-exposed: on some path, read before any write
    definite_writes: frozenset[str]  # written on every path


def compute_use_defs(nodes: Iterable[Node]) -> UseDefs:
    """Analyze `nodes` as the body of a block. Each branch may go either way, whatever its condition is."""
    visitor = _UseDefVisitor()
    definite_writes = visitor.visit_block(nodes, set())
    return UseDefs(
        reads=visitor.reads.keys(),
        writes=visitor.writes.keys(),
        exposed_reads=visitor.exposed_reads.keys(),
        definite_writes=frozenset(definite_writes),
    )


class _UseDefVisitor:
    """Each method consumes the set `defined` at its entry, and returns the blobs that are defined at its exit."""

    def __init__(self) -> None:
        self.reads: dict[str, None] = {}
        self.writes: dict[str, None] = {}
        self.exposed_reads: dict[str, None] = {}

    def visit_block(self, body: Iterable[Node], defined: set[str]) -> set[str]:
        exits: list[set[str]] = []
        at_end = self._visit_body(body, defined, exits)
        return _intersect_states([at_end, *exits]) or set()

    def _visit_body(self, body: Iterable[Node], defined: set[str], exits: list[set[str]]) -> set[str] | None:
        """Append the state at each `Break` to `exits`. Return None if the end of `body` is unreachable."""
        is_reachable = True
        for node in body:
            if isinstance(node, Break):
                exits.append(set(defined))
                is_reachable = False
            elif isinstance(node, Branch):
                self._record_reads([node.condition], defined)
                after_then = self._visit_body(node.then, set(defined), exits)
                after_otherwise = self._visit_body(node.otherwise, set(defined), exits)
                joined = _intersect_states([after_then, after_otherwise])
                if joined is None:
                    is_reachable = False
                else:
                    defined = joined
            else:
                defined = self._visit_node(node, defined)
        return defined if is_reachable else None

    def _visit_node(self, node: Call | Block | Loop | Parallel, defined: set[str]) -> set[str]:
        if isinstance(node, Call):
            self._record_reads(node.reads, defined)
            self.writes.update(dict.fromkeys(node.writes))
            defined.update(node.writes)
            return defined
        if isinstance(node, Block):
            return self.visit_block(node.body, defined)
        if isinstance(node, Loop):
            return self._visit_loop(node, defined)
        return defined.union(*[self.visit_block([thread], set(defined)) for thread in list_children(node)])

    def _visit_loop(self, loop: Loop, defined: set[str]) -> set[str]:
        # Later iterations start with a superset of `defined`, so the first one decides the result.
        exits: list[set[str]] = []
        at_end = self._visit_body(loop.body, set(defined), exits)
        if loop.iteration_count is None:
            return _intersect_states(exits) or defined
        if loop.iteration_count < 1:
            return defined
        return _intersect_states([at_end, *exits]) or defined

    def _record_reads(self, blobs: Iterable[str], defined: set[str]) -> None:
        for blob in blobs:
            self.reads[blob] = None
            if blob not in defined:
                self.exposed_reads[blob] = None


def _intersect_states(states: Iterable[set[str] | None]) -> set[str] | None:
    """Return the intersection of the reachable `states`, or None if there is none."""
    reachable = [state for state in states if state is not None]
    if len(reachable) < 2:
        return reachable[0] if reachable else None
    return set.intersection(*reachable)
