"""The verifier rejects each kind of invalid graph, and shows the invalid node."""

import re

import pytest

from netbuilder.tensor_ir import BOOL, FLOAT64, INT64, Graph, VerificationError, primitives, verify_graph

# The types of the inputs. Their serials are 0 to 4.
INPUT_TYPES = {
    "matrix": (FLOAT64, (2, 3)),
    "vector": (FLOAT64, (3,)),
    "scalar": (FLOAT64, ()),
    "integers": (INT64, (3,)),
    "index": (INT64, ()),
}
UNIT_STRIDES = ((0, 1),)


def create_graph():
    graph = Graph()
    return graph, {name: graph.add_input(*input_type) for name, input_type in INPUT_TYPES.items()}


@pytest.mark.parametrize(
    ("primitive", "input_names", "shape", "params", "message"),
    [
        (primitives.ADD, "vector", (3,), (), "it has 1 inputs, expected 2"),
        (primitives.ADD, "integers vector", (3,), (), "dtypes int64 and float64"),
        (primitives.ADD, "matrix vector", (2, 3), (), "v1 has shape (3,)"),
        (primitives.EXP, "scalar", (3,), (), "its shape is (3,), expected ()"),
        (primitives.LESS, "vector scalar", (3,), (), "its dtype is float64, expected bool"),
        (primitives.WHERE, "vector vector vector", (3,), (), "the condition has dtype float64"),
        (primitives.VIEW, "matrix", (2, 3), [(0,)], "does not match the input shape"),
        (primitives.VIEW, "matrix", (2, 3), [(1, 0)], "no axis 1 of size 2"),
        (primitives.RESHAPE, "matrix", (5,), (), "cannot reshape (2, 3) to (5,)"),
        (primitives.GATHER, "matrix index", (2,), [UNIT_STRIDES], "1 starts and 1 strides for an array of rank 2"),
        (primitives.GATHER, "vector scalar", (2,), [UNIT_STRIDES], "the start v2 has dtype float64"),
        (primitives.GATHER, "vector integers", (3,), [UNIT_STRIDES], "the start v3 has shape (3,)"),
        (primitives.SCATTER, "vector integers index", (3,), [UNIT_STRIDES, "set"], "the updates have dtype int64"),
        (primitives.REDUCE, "matrix", (2,), [primitives.SUBTRACT, (1,)], "combiner=subtract"),
        (primitives.REDUCE, "matrix", (2, 3), [primitives.ADD, (2,)], "axes=(2,)"),
        (primitives.REDUCE, "matrix", (3,), [primitives.ADD, (1,)], "expected (2,)"),
        (primitives.MATMUL, "matrix matrix", (2, 3), (), "incompatible shapes (2, 3) and (2, 3)"),
        (primitives.CUMSUM, "scalar", (), (), "rank 0"),
        (primitives.NONZERO, "vector", (3,), (), "expected a bool vector"),
        (primitives.RESIZE, "matrix", (4, 4), (), "cannot resize (2, 3) to (4, 4)"),
    ],
)
def test_ill_typed_node_is_rejected(primitive, input_names, shape, params, message):
    graph, inputs = create_graph()
    verify_graph(graph)
    graph.create_node(primitive, [inputs[name] for name in input_names.split()], FLOAT64, shape, *params)
    with pytest.raises(VerificationError, match=f"`v5: .* = {primitive.name}.*{re.escape(message)}"):
        verify_graph(graph)


def test_operand_from_another_graph_is_rejected():
    graph, _ = create_graph()
    _, other_inputs = create_graph()
    graph.apply_primitive(primitives.EXP, [other_inputs["vector"]])
    with pytest.raises(VerificationError, match="v1 is not an earlier node"):
        verify_graph(graph)


def test_size_must_be_an_integer_scalar():
    graph, inputs = create_graph()
    graph.add_input(BOOL, [inputs["scalar"]])
    with pytest.raises(VerificationError, match="the size v2 is not an int64 scalar"):
        verify_graph(graph)


def test_guard_must_be_a_bool_scalar():
    graph, inputs = create_graph()
    graph.add_guard(graph.apply_primitive(primitives.LESS, [inputs["vector"], inputs["scalar"]]))
    with pytest.raises(VerificationError, match="is not a bool scalar"):
        verify_graph(graph)
