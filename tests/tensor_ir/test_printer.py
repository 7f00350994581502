"""The text form of graphs."""

import numpy as np
from traced_graphs import trace_function

from netbuilder.primitives import add_at, require, update_rows
from netbuilder.tensor_ir import format_graph, format_node


def test_graph_shows_types_parameters_and_guards():
    def compute_sums(x):
        np.exp(x)
        require(x.shape[0] > 0, "x is empty")
        return x.sum(1)

    trace = trace_function(compute_sums, np.ones((2, 3)), has_dynamic_sizes=True)
    assert format_graph(trace.graph, [trace.output]).splitlines() == [
        "v0: int64[] = input()",
        "v1: int64[] = input()",
        "v2: float64[v0, v1] = input()",
        "v4: int64[] = constant(value=0)",
        "v5: bool[] = greater(v0, v4)",
        "guard v5",
        "v6: float64[v0] = reduce(v2, combiner=add, axes=(1,))",
        "return v6",
    ]
    assert "= exp(v2)" in format_graph(trace.graph)


def test_enum_is_shown_by_name_and_large_constant_is_elided():
    trace = trace_function(lambda x: add_at(x, slice(9), np.ones(9)), np.ones(10))
    assert format_node(trace.output).endswith("strides=((0, 1),), mode=add)")
    assert format_node(trace.output.inputs[1]).endswith("float64[9] = constant(value=...)")


def test_loop_body_is_indented():
    trace = trace_function(lambda x, i: update_rows(lambda row: [-row], [x], i)[0], np.ones((4, 2)), np.arange(3))
    assert format_graph(trace.graph, [trace.output]).splitlines()[-4:-1] == [
        "    v0: float64[1, 2] = input()",
        "    v1: float64[1, 2] = negative(v0)",
        "    return v1",
    ]
