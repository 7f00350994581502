"""The structured IR of a region that has ended, with the way back from its nodes to the nets of the emitter."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from netbuilder.builders import Block as BuilderBlock
from netbuilder.builders import NetBuilder
from netbuilder.core import Net, to_execution_step
from netbuilder.extend.program_ir import (
    Block,
    Branch,
    Break,
    Call,
    Loop,
    Node,
    build_call,
    build_operator_protos,
    walk_calls,
)
from netbuilder.operators import Trait

from ..emitter import Emitter
from ..versions import InsertionPoint, Region


class RegionIR:
    """`root` includes the operators whose insertion is pending. An If or While operator stays one opaque call."""

    def __init__(self, emitter: Emitter, region: Region) -> None:
        self._emitter = emitter
        self._points_before: dict[Node, InsertionPoint] = {}
        self._points_after: dict[Node, InsertionPoint] = {}
        # For a block that directly follows an exit test, the stop blob. Its insertion point precedes that test.
        self._preceding_stop_blobs: dict[Node, str] = {}
        self.foreign_calls: list[Call] = []  # those of nets and tasks that were built elsewhere, and cannot change
        self.root = self._convert_builder(region.block)
        self._points_before[self.root] = region.entry

    def insert_calls(self, before: Mapping[Node, Sequence[Call]], after: Mapping[Node, Sequence[Call]]) -> None:
        """Add calls around nodes of `root` to the emitter's pending insertions."""
        insertions = self._emitter.insertions
        for node, calls in after.items():
            insertions[self._points_after[node]] += build_operator_protos(calls)
        for node, calls in before.items():
            stop_blob = self._preceding_stop_blobs.get(node)
            nodes = [Branch(stop_blob, otherwise=tuple(calls))] if stop_blob else calls
            insertions[self._points_before[node]] += build_operator_protos(nodes)

    def _convert_builder(self, builder: NetBuilder) -> Node:
        stop_blob = builder.stop_blob_name
        body: list[Node] = []
        previous_net = None  # the emitter has a net directly before each of its blocks
        previous_child_may_stop = False
        for child in builder.get():
            nodes: list[Node]
            if isinstance(child, Net) and getattr(child, "emitter", None) is self._emitter:
                nodes = list(self._convert_net(child))
                previous_net = child
            elif isinstance(child, BuilderBlock) and not child.always_runs:
                assert previous_net is not None
                block = self._convert_builder(child)
                self._points_before[block] = InsertionPoint(previous_net, len(previous_net))
                if stop_blob and previous_child_may_stop:
                    self._preceding_stop_blobs[block] = stop_blob
                nodes = [block]
            else:
                nodes = self._convert_foreign_child(child)
            body += nodes
            previous_child_may_stop = any(_may_set_flag(call, stop_blob) for call in walk_calls(*nodes))
            if stop_blob and previous_child_may_stop:
                body.append(Branch(stop_blob, then=(Break(),), unset_is_false=True))
        node_type = Loop if builder.repeats else Block
        return node_type(builder.name, tuple(body))

    def _convert_foreign_child(self, child: Any) -> list[Node]:
        # A step may run each of its nets any number of times.
        node_type, nets = (Block, [child]) if isinstance(child, Net) else (Loop, to_execution_step(child).Nets())
        nodes: list[Node] = [node_type(net.Name(), tuple(self._convert_net(net))) for net in nets]
        self.foreign_calls += walk_calls(*nodes)
        return nodes

    def _convert_net(self, net: Net) -> Iterator[Call]:
        ops = net.Proto().op
        for index in range(len(ops) + 1):
            point = InsertionPoint(net, index)
            for pending_op in self._emitter.insertions.get(point, ()):
                yield self._locate_call(build_call(pending_op), point, point)
            if index < len(ops):
                yield self._locate_call(build_call(ops[index]), point, InsertionPoint(net, index + 1))

    def _locate_call(self, call: Call, before: InsertionPoint, after: InsertionPoint) -> Call:
        self._points_before[call] = before
        self._points_after[call] = after
        return call


def _may_set_flag(call: Call, blob: str | None) -> bool:
    if blob not in call.outputs:
        return False
    return not call.operator.has_trait(Trait.LITERAL) or bool(call.arguments["value"])
