"""The text form of graphs, with one line for each node: `v2: float64[v0] = reduce(v1, combiner=add, axes=(1,))`."""

import enum
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from .core import Node, topological_sort
from .graph import Graph
from .primitives import UPDATE_ROWS, RowUpdateBody

_MAX_PRINTED_CONSTANT_SIZE = 8


def format_node(node: Node) -> str:
    arguments = [repr(operand) for operand in node.inputs]
    for name, value in node.params._asdict().items():
        arguments.append(f"{name}={_format_parameter(value)}")
    return f"{node}: {node.dtype}{list(node.shape)} = {node.primitive.name}({', '.join(arguments)})"


def format_graph(graph: Graph, outputs: Sequence[Node] = ()) -> str:
    """Return the nodes and the guards of `graph`. If `outputs` are given, dead nodes are omitted."""
    nodes = topological_sort([*graph.guards, *outputs]) if outputs else graph.nodes
    guards = set(graph.guards)
    lines = []
    for node in nodes:
        lines.append(format_node(node))
        if node.primitive is UPDATE_ROWS:
            body = node.params.body
            lines.append(textwrap.indent(format_graph(body.graph, body.results), "    "))
        if node in guards:
            lines.append(f"guard {node}")
    if outputs:
        lines.append(f"return {', '.join(map(repr, outputs))}")
    return "\n".join(lines)


def _format_parameter(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _MAX_PRINTED_CONSTANT_SIZE else "..."
    if isinstance(value, RowUpdateBody):
        return f"<{len(value.graph.nodes)} nodes>"
    return value.name.lower() if isinstance(value, enum.Enum) else repr(value)
