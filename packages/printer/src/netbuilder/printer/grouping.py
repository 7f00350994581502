"""Grouping a straight-line sequence of nodes by backward pass, source line and name scope."""

import itertools
import math
import re
from collections.abc import Callable

from netbuilder.operators import Trait

from .graph_nodes import Node, NodeKind
from .outline import Op

_MAX_SIBLINGS = 24
_BACKWARD_TITLE = "backward pass"


def is_generated_name(blob: str, op: Op) -> bool:
    """Return whether `blob`, an output of `op`, has a name that `Net.NextName` generates."""
    _, separator, unscoped_name = blob.rpartition("/")
    return bool(separator and re.fullmatch(rf"({re.escape(op.type)}|iter)(_\d+)?(:\d+)?", unscoped_name))


def get_source_line(op: Op) -> str:
    """Return the text of the line that created `op`, without a trailing colon."""
    return op.proto.debug_info.partition(": ")[2].removesuffix(":")


def group_nodes(nodes: list[Node]) -> list[Node]:
    """Group the backward pass, and then group by source line or by name scope both inside and outside it."""
    backward_ops = _find_backward_operators(nodes)

    def get_title(op: Op) -> str:
        return _BACKWARD_TITLE if op in backward_ops else ""

    result: list[Node] = []
    partly_grouped_nodes = _group_runs(nodes, "backward", get_title, _group_by_source, keeps_single_child=True)
    for is_backward, members in itertools.groupby(partly_grouped_nodes, lambda node: node.kind == "backward"):
        run = list(members)
        result += run if is_backward else _group_by_source(run)
    return result


def _find_backward_operators(nodes: list[Node]) -> set[Op | None]:
    """Return the gradient operators, and the anonymous additions between them, which accumulate gradients."""
    indices = [
        index
        for index, node in enumerate(nodes)
        if node.op and (node.op.proto.is_gradient_op or node.op.type == "GradientSeed")
    ]
    if not indices:
        return set()
    backward_ops = {nodes[index].op for index in indices}
    for node in nodes[indices[0] : indices[-1]]:
        if node.title in ("add", "Sum") and not node.blobs:
            backward_ops.add(node.op)
    return backward_ops


def _group_by_source(nodes: list[Node]) -> list[Node]:
    if any(node.op and node.op.has_trait(Trait.STAGED) for node in nodes):
        return _group_runs(nodes, "line", get_source_line, list)
    return _group_by_scope(nodes, depth=0)


def _group_by_scope(nodes: list[Node], depth: int) -> list[Node]:
    def get_scope(op: Op) -> str:
        if not op.outputs:
            return ""
        # A generated name ends in the name of its net and the operator's type.
        components = op.outputs[0].split("/")[: -2 if is_generated_name(op.outputs[0], op) else -1]
        return "/".join(components[: depth + 1]) if len(components) > depth else ""

    return _group_runs(nodes, "scope", get_scope, lambda run: _group_by_scope(run, depth + 1))


def _group_runs(
    nodes: list[Node],
    kind: NodeKind,
    get_title: Callable[[Op], str],
    group_children: Callable[[list[Node]], list[Node]],
    keeps_single_child: bool = False,
) -> list[Node]:
    """Replace each run of at least two operators with the same non-empty title by a group.

    An input node belongs to the run of the operator that follows it. A group that would have only one child is
    replaced by that child, unless `keeps_single_child`.
    """
    titles: dict[Node, str] = {}
    title = ""
    for node in reversed(nodes):
        if node.op:
            title = get_title(node.op)
        titles[node] = title

    result: list[Node] = []
    for title, members in itertools.groupby(nodes, titles.__getitem__):
        run = list(members)
        if not title or sum(node.op is not None for node in run) < 2:
            result += run
            continue
        children = group_children(run)
        if len(children) == 1 and not keeps_single_child:
            result += children
        else:
            result.append(Node(kind, title, limit_sibling_count(children)))
    return result


def limit_sibling_count(nodes: list[Node]) -> list[Node]:
    """Split a long list of siblings into groups of consecutive nodes."""
    if len(nodes) <= _MAX_SIBLINGS:
        return nodes
    chunk_size = max(math.isqrt(len(nodes)), math.ceil(len(nodes) / _MAX_SIBLINGS))
    result = []
    for start in range(0, len(nodes), chunk_size):
        chunk = nodes[start : start + chunk_size]
        if len(chunk) == 1:
            result += chunk
        else:
            title = f"{_get_short_label(chunk[0])} … {_get_short_label(chunk[-1])}"
            result.append(Node("chunk", title, limit_sibling_count(chunk)))
    return result


def _get_short_label(node: Node) -> str:
    return node.blobs[0] if node.blobs else node.title
