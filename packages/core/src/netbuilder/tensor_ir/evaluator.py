"""Evaluation of graphs with NumPy, which defines the meaning that back ends implement."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.values import Array

from .core import Node, topological_sort


def run_nodes(nodes: Iterable[Node], values: dict[Any, Array]) -> None:
    """Evaluate `nodes` in order, and store the results in `values`, which has the values of their dependencies."""
    for node in nodes:
        shape: Any = node.shape
        for dim in shape:
            if type(dim) is Node:
                shape = tuple(dim if isinstance(dim, int) else int(values[dim]) for dim in shape)
                break
        values[node] = node.primitive.evaluate(node, shape, [values[x] for x in node.inputs])


def evaluate_nodes(outputs: Sequence[Node], inputs: Mapping[Node, Array]) -> list[Array]:
    """Return the values of `outputs`. Dynamic sizes of the `inputs` are taken from their arrays.

    Guards are not checked. To check them, list them among the `outputs`.
    """
    values: dict[Node, Array] = {}
    for node, value in inputs.items():
        values[node] = np.asarray(value)
        for dim, size in zip(node.shape, values[node].shape, strict=True):
            if isinstance(dim, Node):
                values[dim] = np.int64(size)
    run_nodes(topological_sort(outputs, set(values)), values)
    return [values[node] for node in outputs]
