"""Conversion of one net to the structured IR, with its blob names unchanged. `to_proto` is the inverse."""

import dataclasses

from netbuilder import proto
from netbuilder.operators.caffe2.control_flow import If, While

from ..structured import Body, Branch, Node, Origin, create_while_loop
from .calls import build_call
from .conventions import iter_origins


def build_net_ir(net: proto.NetDef, path: Origin | None = None) -> Body:
    """Return one node for each operator of `net`. `path` is the prefix of their origins, by default the net's name."""
    return tuple([build_node(op, origin) for op, origin in iter_origins(net, path or (net.name,))])


def build_node(op: proto.OperatorDef, origin: Origin = ()) -> Node:
    """Return a `Branch` for an If, a `Loop` for a While, and a `Call` for any other operator, Do included."""
    call = build_call(op, origin or None)

    def build_nested_net(argument_name: str) -> Body:
        net = call.arguments.get(argument_name)
        return () if net is None else build_net_ir(net, (*origin, argument_name))

    if call.operator is If:
        then = build_nested_net("then_net")
        otherwise = build_nested_net("else_net")
        return Branch(call.inputs[0], then, otherwise, source_location=op.debug_info, definition=op)
    if call.operator is While:
        test = build_nested_net("cond_net")
        body = build_nested_net("loop_net")
        loop = create_while_loop(op.name, call.inputs[0], test, body, op.debug_info)
        return dataclasses.replace(loop, definition=op)
    return call
