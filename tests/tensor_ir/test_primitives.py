"""Each primitive has the type, the value and the VJP that NumPy and finite differences give."""

import math

import numpy as np
import pytest
from traced_graphs import trace_function

from netbuilder.primitives import add_at, append_rows, arange, set_at, strong_matmul, update_rows
from netbuilder.tensor_ir import FLOAT64, FusionClass, Graph, Primitive, evaluate_nodes, primitives, verify_graph
from netbuilder.tensor_ir.registry import register_primitive
from netbuilder.tracing import Tracer, apply_elementwise, apply_primitive, backpropagate, to_tracer

RNG = np.random.default_rng(0)
A, B, WEIGHTS = RNG.uniform(0.1, 0.9, (3, 3, 3))
INDICES = np.array([2, 0, 2])
INTEGERS = np.array([7, -7, 2**62, -(2**62), -(2**63)])
SMALL_INTEGERS = np.array([2, 2, 3, 1, 5])


def update_table_rows(table, operand):
    scale = operand.sum()
    return update_rows(lambda row, other: [row * other + scale], [table], INDICES, operand[INDICES[::-1]])[0]


# Each function has two matrices as arguments, and its trace contains the primitive.
STRUCTURAL_CASES = [
    (primitives.CONSTANT, lambda a, b: a + WEIGHTS),
    (primitives.IOTA, lambda a, b: a * arange(3)),
    (primitives.VIEW, lambda a, b: a.T * b[0][:, None]),
    (primitives.RESHAPE, lambda a, b: a.T.reshape(9) * b.reshape(9)),
    (primitives.GATHER, lambda a, b: a[INDICES, ::-1] + b[1:2]),
    (primitives.SCATTER, lambda a, b: set_at(a, INDICES, b)),
    (primitives.SCATTER, lambda a, b: set_at(a, (slice(2), 1), b[0, :2])),
    (primitives.SCATTER, lambda a, b: add_at(a, INDICES, b)),
    (primitives.REDUCE, lambda a, b: a.sum(0) + b.prod(1)),
    (primitives.REDUCE, lambda a, b: a.max(1) * b.min()),
    (primitives.REDUCE, lambda a, b: a[:0].sum(0) + b[:, :0].prod(1) + (a > 2).any() + (b[:0] > 2).all()),
    (primitives.MATMUL, lambda a, b: a @ b),
    (primitives.MATMUL, strong_matmul),
    (primitives.SOLVE, lambda a, b: np.linalg.solve(a + np.eye(3), b)),
    (primitives.CUMSUM, lambda a, b: np.cumsum(a * b, 0)),
    (primitives.SORT, lambda a, b: np.sort(a) * b),
    (primitives.ARGSORT, lambda a, b: np.argsort(a, stable=True) * b),
    (primitives.NONZERO, lambda a, b: a[b > 0.5]),
    (primitives.WHERE, lambda a, b: np.where(a > b, a, 2 * b)),
    (primitives.CAST, lambda a, b: (a * 10).astype(np.int32) * b),
    (primitives.RESIZE, append_rows),
    (primitives.UPDATE_ROWS, update_table_rows),
]
WITHOUT_GRADIENT = {primitives.RESIZE, primitives.UPDATE_ROWS, primitives.GAMMA, primitives.LGAMMA}

# For the elementwise primitives that are not ufuncs, the result on Python numbers.
SCALAR_FUNCTIONS = {
    primitives.QUOTIENT: lambda a, b: abs(a) // b * (1 if a > 0 else -1),
    primitives.ADD_OVERFLOWS: lambda a, b: not -(2**63) <= a + b < 2**63,
    primitives.SUBTRACT_OVERFLOWS: lambda a, b: not -(2**63) <= a - b < 2**63,
    primitives.MULTIPLY_OVERFLOWS: lambda a, b: not -(2**63) <= a * b < 2**63,
    primitives.STRONG_MULTIPLY: lambda a, b: a * b,
    primitives.STRONG_DIVIDE: lambda a, b: a / b,
    primitives.COPY: lambda x: x,
    **{primitive: getattr(math, primitive.name) for primitive in primitives.SPECIAL},
}
INTEGER_PRIMITIVES = primitives.OVERFLOWS | {
    primitives.QUOTIENT,
    primitives.BITWISE_AND,
    primitives.BITWISE_OR,
    primitives.BITWISE_XOR,
    primitives.INVERT,
    primitives.LEFT_SHIFT,
    primitives.RIGHT_SHIFT,
}
ELEMENTWISE_PRIMITIVES = sorted({*primitives.UFUNCS, *SCALAR_FUNCTIONS}, key=repr)


def create_operands(primitive):
    if primitive in INTEGER_PRIMITIVES:
        return [INTEGERS, SMALL_INTEGERS][: primitive.input_count]
    return [A + 1 if primitive is primitives.ARCCOSH else A, B][: primitive.input_count]


def assert_gradient_matches_finite_differences(function, *operands):
    def compute_loss(*tracers):
        return np.sin(function(*tracers) * 1.0).sum()

    loss = trace_function(compute_loss, *operands)
    with loss.graph.record_nodes():
        gradients = backpropagate({loss.output: to_tracer(np.float64(1))}, loss.inputs)
    verify_graph(loss.graph)
    values = evaluate_nodes([gradient.node for gradient in gradients], dict(zip(loss.inputs, operands, strict=True)))
    for index, gradient in enumerate(values):
        step = 1e-6 * WEIGHTS
        high, low = (
            loss.evaluate_output(*operands[:index], operands[index] + offset, *operands[index + 1 :])
            for offset in (step, -step)
        )
        assert (gradient * step).sum() == pytest.approx((high - low) / 2, rel=1e-5, abs=1e-13)


def test_cases_cover_each_primitive():
    covered = {primitives.INPUT, *ELEMENTWISE_PRIMITIVES, *(primitive for primitive, _ in STRUCTURAL_CASES)}
    portable = (item for item in primitives.list_primitives() if not (item.is_export_only or item.is_host_only))
    assert covered == set(portable)


def test_each_primitive_is_published_under_its_name():
    for primitive in primitives.list_primitives():
        assert getattr(primitives, primitive.name.upper()) is primitive
        assert (primitive.fusion_class is FusionClass.ELEMENTWISE) == (primitive in primitives.ELEMENTWISE)


def test_duplicate_name_is_rejected():
    with pytest.raises(ValueError, match="'add' is already registered"):
        register_primitive(Primitive("add"))


@pytest.mark.parametrize("primitive", ELEMENTWISE_PRIMITIVES, ids=repr)
def test_elementwise_primitive_matches_its_reference(primitive):
    operands = create_operands(primitive)
    if primitive in SCALAR_FUNCTIONS:
        results = map(SCALAR_FUNCTIONS[primitive], *(operand.ravel().tolist() for operand in operands))
        expected = np.reshape(list(results), operands[0].shape)
    else:
        expected = getattr(np, primitive.name)(*operands)
    trace = trace_function(lambda *tracers: apply_elementwise(primitive, *tracers), *operands)
    assert (trace.output.dtype, trace.output.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(trace.evaluate_output(*operands), expected, strict=True)


@pytest.mark.parametrize(
    "primitive", [x for x in ELEMENTWISE_PRIMITIVES if x not in INTEGER_PRIMITIVES | WITHOUT_GRADIENT], ids=repr
)
def test_elementwise_vjp_matches_finite_differences(primitive):
    operands = create_operands(primitive)
    assert_gradient_matches_finite_differences(lambda *tracers: apply_elementwise(primitive, *tracers), *operands)


@pytest.mark.parametrize(("primitive", "function"), STRUCTURAL_CASES, ids=lambda x: getattr(x, "name", ""))
def test_structural_primitive_matches_numpy(primitive, function):
    trace = trace_function(function, A, B)
    expected = function(A, B)
    assert primitive in {node.primitive for node in trace.graph.nodes}
    assert trace.output.dtype == expected.dtype
    assert trace.evaluate_guards(A, B)
    np.testing.assert_allclose(trace.evaluate_output(A, B), expected, rtol=1e-12, strict=True)
    if primitive not in WITHOUT_GRADIENT:
        assert_gradient_matches_finite_differences(function, A, B)


def test_primitive_without_vjp_is_named_in_the_error():
    with pytest.raises(ValueError, match="gamma has no gradient"):
        assert_gradient_matches_finite_differences(lambda x: apply_elementwise(primitives.GAMMA, x), A)


@pytest.mark.parametrize(
    ("combiner", "dtype", "expected"),
    [
        (primitives.ADD, np.float32, 0),
        (primitives.MULTIPLY, np.int8, 1),
        (primitives.MAXIMUM, np.float64, -math.inf),
        (primitives.MAXIMUM, np.int8, -128),
        (primitives.MAXIMUM, bool, False),
        (primitives.MINIMUM, np.uint8, 255),
        (primitives.MINIMUM, bool, True),
    ],
)
def test_reduction_identity(combiner, dtype, expected):
    assert primitives.get_reduction_identity(combiner, np.dtype(dtype)) == expected


def test_one_class_defines_a_new_primitive():
    class Reverse(Primitive):
        def evaluate(self, node, shape, operands):
            return operands[0][::-1]

        def compute_vjp(self, context, node, input_index, cotangent):
            return context.apply_primitive(self, [cotangent])

    def compute_result(x):
        return apply_primitive(reverse, [x]) * B

    reverse = Reverse("reverse")
    np.testing.assert_array_equal(trace_function(compute_result, A).evaluate_output(A), A[::-1] * B)
    assert_gradient_matches_finite_differences(compute_result, A)


def test_missing_dtype_or_shape_is_named_in_the_error():
    with Graph().record_nodes() as graph:
        x = Tracer(graph.add_input(FLOAT64, (6,)))
        with pytest.raises(TypeError, match="reshape requires an explicit shape"):
            apply_primitive(primitives.RESHAPE, [x])
        with pytest.raises(TypeError, match="cast requires an explicit dtype"):
            apply_primitive(primitives.CAST, [x])


def test_missing_input_value_is_named_in_the_error():
    with pytest.raises(ValueError, match="the input v0"):
        evaluate_nodes([trace_function(np.exp, A).output], {})
