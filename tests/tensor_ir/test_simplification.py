"""Graphs simplify nodes and eliminate common subexpressions while they are built."""

import numpy as np
import pytest
from traced_graphs import trace_function

from netbuilder.tensor_ir import primitives, topological_sort

MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("function", "expected_primitives"),
    [
        (lambda x: x.T.T, []),
        (lambda x: x[0:2, 0:3], []),
        (lambda x: x.reshape(3, 2).reshape(2, 3), []),
        (lambda x: x[None].reshape(6).reshape(3, 2), [primitives.RESHAPE]),
        (lambda x: x.T[:, None], [primitives.VIEW]),
        (lambda x: x.T.reshape(6), [primitives.VIEW, primitives.RESHAPE]),
        (lambda x: (x.T @ x).T, [primitives.VIEW, primitives.MATMUL]),
        (lambda x: np.exp(x) * np.exp(x), [primitives.EXP, primitives.MULTIPLY]),
    ],
)
def test_simplified_graph_has_the_same_value(function, expected_primitives):
    trace = trace_function(function, MATRIX)
    assert [node.primitive for node in topological_sort([trace.output], set(trace.inputs))] == expected_primitives
    np.testing.assert_array_equal(trace.evaluate_output(MATRIX), function(MATRIX), strict=True)


def test_zeros_of_different_signs_are_different_constants():
    trace = trace_function(lambda x: np.copysign(x, 0.0) - np.copysign(x, -0.0), MATRIX)
    np.testing.assert_array_equal(trace.evaluate_output(MATRIX), 2 * MATRIX)
