"""Tracing a function into a verified graph, and evaluating that graph."""

from typing import NamedTuple

import numpy as np

from netbuilder.tensor_ir import Graph, Node, evaluate_nodes, verify_graph
from netbuilder.tracing import create_placeholder, to_tracer
from netbuilder.values import get_value_type


class Trace(NamedTuple):
    graph: Graph
    inputs: list[Node]
    output: Node

    def evaluate_output(self, *arrays):
        return evaluate_nodes([self.output], dict(zip(self.inputs, arrays, strict=True)))[0]

    def evaluate_guards(self, *arrays):
        """Return whether all guards hold. Each is evaluated only if the earlier ones hold."""
        inputs = dict(zip(self.inputs, arrays, strict=True))
        return all(evaluate_nodes([guard], inputs)[0] for guard in self.graph.guards)


def trace_function(function, *arrays, has_dynamic_sizes=False):
    value_types = [get_value_type(np.asarray(array)) for array in arrays]
    with Graph().record_nodes() as graph:
        tracers = [create_placeholder(x.layout if has_dynamic_sizes else x) for x in value_types]
        output = to_tracer(function(*tracers)).node
    verify_graph(graph)
    return Trace(graph, [tracer.node for tracer in tracers], output)
