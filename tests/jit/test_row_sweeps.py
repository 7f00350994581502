"""Reductions, products with vectors, and the kernels that share one sweep over a matrix, against NumPy."""

import random

import numpy as np
import pytest
from cell_comparison import assert_like_python
from generated import SEEDS

from netbuilder import workspace
from netbuilder.control import grad

pytestmark = pytest.mark.usefixtures("empty_workspace")

# `a` and `b` are matrices, `row` has an element for each of their columns, and `column` one for each of their rows.
STATEMENTS = [
    "row = (a @ row % 3) @ a % 5",
    "column = a @ row % 7",
    "row = column @ b % 3",
    "row = 2 * a.T @ column % 5",
    "column = b.max(axis=1) - a.min(axis=1)",
    "column = (a == b).any(axis=1).astype(a.dtype)",
    "row = (a > b).all(axis=0).astype(a.dtype) + b.max(axis=0)",
    "column = (a - b).argmin(axis=1).astype(a.dtype) % 4",
    "b = a - a.max(axis=1, keepdims=True)",
    "a = (b + b.sum(axis=1)[:, None]) % 4",
    "b = (a + a.sum(axis=0)) % 3",
    "a += np.outer(column, row) % 2",
    "a -= a.min(axis=1)[:, None]",
    "column += b @ row % 2",
    "row += column @ a % 2",
    "column = column[::-1] + a[:, 0]",
    "b = a[::-1] + (b @ row % 2)[::-1, None]",
    "total += (a * b).sum(dtype=float) + a.max()",
    "total += (column[step:] @ a[step:, step:] % 3).sum()",
    "total += (a[step:, step:] @ row[step:][::-1] % 3).sum()",
    "total += ((a[step:] @ row % 3) @ a[step:] % 3).sum()",
    "total += (a[a > b] - b[a > b]).sum(dtype=float)",
    "b[a > 1] = a[a > 1] % 2 - b[a > 1]",
]
SHAPES = [(257, 301), (4001, 19), (33001, 2), (131, 1030), (23, 3001), (512, 512), (5, 7), (70001, 1)]


@pytest.fixture(autouse=True)
def eager_compilation(monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")


def create_small_integers(seed, shape, dtype):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


def run_and_format_schedule(source, **inputs):
    explanation = workspace.explain(assert_like_python(source, **inputs))
    assert explanation.interpreted == []
    return explanation.format_ir(after="row fusion")


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_random_statements_on_shared_matrices(seed):
    generator = random.Random(seed)
    shape = SHAPES[seed % len(SHAPES)]
    dtype = generator.choice(["float32", "float64", "int32", "int64"])
    shapes = {"a": shape, "b": shape, "row": shape[1], "column": shape[0]}
    inputs = {name: create_small_integers([seed, ord(name[0])], shapes[name], dtype) for name in shapes}
    body = "".join(f"    {statement}\n" for statement in generator.choices(STATEMENTS, k=4))
    run_and_format_schedule(f"total = np.float64(0)\nfor step in range(2):\n{body}", **inputs)


def test_logistic_regression_sweeps_its_data_once():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2003, 50)), rng.integers(0, 2, 2003)
    source = "for step in range(3):\n    p = 1 / (1 + np.exp(-(x @ w)))\n    w -= 0.001 * x.T @ (p - y)"
    schedule = run_and_format_schedule(source, x=x, y=y, w=np.zeros(50))
    assert schedule.count("for each tile") == 1 and "\nkernel [2003" not in schedule


@pytest.mark.parametrize("shape", [(3, 5, 37, 131), (70, 3, 1100)])
def test_normalization_over_the_last_axis(shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f")
    source = """
        e = np.exp(x - x.max(-1, keepdims=True))
        p = e / e.sum(-1, keepdims=True)
        z = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        squares = (z * z).reshape(-1, x.shape[-1]).sum(0)
    """
    assert "for each tile" in run_and_format_schedule(source, x=x)


def test_long_column_sums_of_float32_are_accurate():
    x = np.full((400_000, 3), 0.1, np.float32)
    source = "sums = x.sum(axis=0)\nfor start in range(2):\n    dynamic_sums = x[start:, start:].sum(axis=0)"
    program = assert_like_python(source, ["start"], x=x)
    assert workspace.explain(program).interpreted == []
    np.testing.assert_allclose(workspace.FetchBlobs(["sums", "dynamic_sums"])[0], 40_000, rtol=1e-5)
    np.testing.assert_allclose(workspace.FetchBlob("dynamic_sums"), 40_000, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_remainders_of_every_length(dtype):
    a, indices = create_small_integers(0, (70, 70), dtype), np.random.default_rng(0).integers(0, 70, 70)
    source = """
        for n in range(70):
            results[n, 0] = a[n, :n] @ a[:n, n] + a[0, :n][::-1] @ a[1, indices[:n]]
            results[n, 1] = (a[n, : n + 1] - 9).max() + (1 - a[n, :n] % 2 * 2).prod()
            results[n, 2 : n + 2] = a[:5, :n].min(axis=0)
    """
    run_and_format_schedule(source, a=a, indices=indices, results=np.zeros((70, 72), dtype))


@pytest.mark.parametrize(("bin_count", "update_count"), [(7, 100_003), (3001, 45_001), (50, 100)])
def test_accumulating_scatters_with_private_arrays(bin_count, update_count):
    indices = np.random.default_rng(0).integers(1, bin_count, update_count)
    source = """
        np.add.at(totals, indices, weights)
        is_untouched = np.signbit(totals[0])
        for start in range(2):
            counts = np.bincount(indices[start:])
    """
    weights = create_small_integers(0, update_count, "float32")
    run_and_format_schedule(source, indices=indices, weights=weights, totals=np.full(bin_count, -0.0, "f"))


@pytest.mark.parametrize("term_count", [2, 3, 7])
def test_reductions_of_few_terms(term_count):
    x = np.random.default_rng(0).normal(size=(1003, term_count))
    x[5, 1] = np.nan
    source = """
        nearest = ((x[:, None] - x[None, 20:29]) ** 2).sum(axis=2).argmin(axis=1)
        for start in range(2):
            extrema = x[start:].max(axis=1) + x[start:].sum(axis=1)
    """
    run_and_format_schedule(source, x=x)


def test_matrices_that_are_large_enough_for_prefetching():
    a, x = np.tile(create_small_integers(0, (131, 2101), "float32"), (32, 1)), np.ones(2101, "f")
    source = "y = (a @ x % 3) @ a\nfor i in range(4180, 4192):\n    x[i - 4180] = a[i, : i // 2] @ x[: i // 2] % 3"
    assert "llvm.prefetch" in workspace.explain(assert_like_python(source, ["x", "y"], a=a, x=x)).source


def test_gradient_of_a_product_with_a_large_matrix(backend):
    a, x = create_small_integers(0, (600, 500), "float64"), create_small_integers(1, 500, "float64")
    gradients = grad(lambda a, x: ((a @ x) ** 2).sum(), argnums=(0, 1))(a, x)
    np.testing.assert_array_equal(gradients[0], 2 * np.outer(a @ x, x))
    np.testing.assert_array_equal(gradients[1], 2 * (a @ x) @ a)
