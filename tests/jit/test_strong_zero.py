"""Multiplications with a strong zero agree with their definition on every back end, for each matmul algorithm."""

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.primitives import strong_divide, strong_matmul, strong_multiply

SPECIAL_VALUES = np.array([0.0, -0.0, 2.0, -2.0, np.inf, -np.inf, np.nan])


def multiply_by_definition(a, b):
    with np.errstate(invalid="ignore"):
        return np.where((a == 0) | (b == 0), 0, a * b)


def matmul_by_definition(a, b):
    with np.errstate(invalid="ignore"):
        return np.stack([multiply_by_definition(row[:, None], b).sum(0) for row in a])


def make_operands(rows, inner, columns, dtype):
    """Return matrices of small integers. A few elements are not finite, and most of those are multiplied by 0."""
    rng = np.random.default_rng(rows)
    a, b = (rng.integers(-2, 3, shape).astype(dtype) for shape in [(rows, inner), (inner, columns)])
    a[:, 0], b[0] = 0, rng.choice(SPECIAL_VALUES, columns)
    a[:, -1], b[-1] = rng.choice(SPECIAL_VALUES, rows), 0
    a[rng.integers(0, rows, 3), rng.integers(0, inner, 3)] = [np.inf, -np.inf, np.nan]
    b[rng.integers(0, inner), rng.integers(0, columns)] = np.inf
    return a, b


def run_backward_pass(net, inputs, blob):
    """Return the gradient of `blob`, where `inputs["dy"]` is the gradient of the net's output `y`."""
    gradients = net.AddGradientOperators({"y": "dy"})
    for name, array in inputs.items():
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(net)
    return workspace.FetchBlob(gradients[blob])


def test_functions_on_arrays():
    a, b = np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(strong_multiply(a, b), multiply_by_definition(a, b))
        np.testing.assert_array_equal(strong_divide(a, b), multiply_by_definition(a, 1 / b))
        np.testing.assert_array_equal(strong_matmul(a, b.T), matmul_by_definition(a, b.T))


@pytest.mark.parametrize("op_type", ["Mul", "Div"])
def test_elementwise_gradients(any_backend, op_type):
    dy, b = (array.ravel() for array in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))
    net = core.Net("elementwise")
    getattr(net, op_type)(["a", "b"], "y")
    with np.errstate(divide="ignore"):
        expected = multiply_by_definition(dy, b if op_type == "Mul" else 1 / b)
    np.testing.assert_array_equal(run_backward_pass(net, {"a": np.ones_like(b), "b": b, "dy": dy}, "a"), expected)


@pytest.mark.parametrize(
    ("rows", "inner", "columns", "dtype"),
    [
        (9, 7, 1, "float64"),  # a reduction
        (13, 9, 27, "float32"),  # register tiles with tails
        (170, 165, 161, "float32"),  # packed panels; tiles on a GPU
        (20, 5200, 43, "float64"),  # streaming, or a library
        (66, 2600, 70, "float64"),  # a library
    ],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_matmul_gradient(compiler, rows, inner, columns, dtype, is_transposed):
    dy, b = make_operands(rows, inner, columns, dtype)
    net = core.Net("matmul")
    net.MatMul(["x", "w"], "y", trans_b=is_transposed)
    inputs = {"x": np.ones((rows, columns), dtype), "w": b if is_transposed else b.T.copy(), "dy": dy}
    np.testing.assert_array_equal(run_backward_pass(net, inputs, "x"), matmul_by_definition(dy, b), strict=True)


@pytest.mark.parametrize("matmul", ["x[i:] @ w", "x[i:, i:] @ w[i:, i:]", "np.stack([x, x])[:, i:] @ np.stack([w, w])"])
def test_matmul_gradient_with_dynamic_sizes(notebook, compiler, matmul):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-2, 3, (12, 7)).astype(float), rng.integers(-2, 3, (7, 19)).astype(float)
    source = f"""
        total = np.zeros((7, 19))
        for i in range(3):
            y = {matmul}
            total += ops.gradients(np.where(np.isfinite(y), y * y, 0).sum(), w)
    """
    results = []
    for missing_value in (0, np.nan):
        x[5] = missing_value
        notebook.update(x=x.copy(), w=w.copy())
        results.append(np.array(notebook.run(source)["total"]))
    assert results[0].any()
    np.testing.assert_array_equal(results[1], results[0])
