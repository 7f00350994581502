"""Inlining of the Do operators in the IR of a net."""

from netbuilder.operators.caffe2.control_flow import Do

from ..passes.renaming import rename_blobs
from ..structured import Body, Call, Node, map_bodies
from .calls import get_scope_bindings
from .nets import build_net_ir


def inline_scopes(body: Body) -> Body:
    """Return `body` with each Do replaced by its operators, whose local blobs become `<scope blob>/local/<name>`.

    The result computes the same outer blobs, except that it does not mark the scope blobs as used.
    """
    nodes: list[Node] = []
    for node in body:
        if isinstance(node, Call) and node.operator is Do:
            nodes += _inline_call(node)
        else:
            nodes.append(map_bodies(node, inline_scopes))
    return tuple(nodes)


def _inline_call(call: Call) -> Body:
    bindings = get_scope_bindings(call)
    scope_blob = call.outputs[-1]
    body = inline_scopes(build_net_ir(call.arguments["net"], (*(call.origin or ()), "net")))
    return rename_blobs(body, lambda name: bindings.get(name, f"{scope_blob}/local/{name}"))
