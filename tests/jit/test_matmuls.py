"""The algorithms for large matmuls, on small integers, so that any order of summation has NumPy's result."""

import random

import numpy as np
import pytest
from cell_comparison import assert_like_python

from netbuilder import workspace

SEED_COUNT = 6


@pytest.fixture(autouse=True)
def eager_compilation(monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")


def sample_matrix(seed, shape, dtype="float64"):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def run_and_explain(source, **inputs):
    explanation = workspace.explain(assert_like_python(source, rtol=1e-12, **inputs))
    assert explanation.interpreted == []
    return explanation


def generate_view(generator, name, shape):
    """Return the shape of an array `name`, and a view of it with `shape`. The variable `zero` makes a size dynamic."""
    is_transposed = generator.random() < 0.4
    array_shape, slices = [], []
    for size in shape[::-1] if is_transposed else shape:
        step = generator.choice([1, 1, 1, 1, 1, 2, -1])
        start = generator.choice([0, 0, 3])
        array_shape.append(start + size * abs(step))
        offset = generator.choice(["", "", " + zero"])
        slices.append(f"{start}{offset}::{step}" if step > 0 else f":{start - 1 if start else ''}:-1")
    return array_shape, f"{name}[{', '.join(slices)}]{'.T' if is_transposed else ''}"


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_thin_tall_and_large_products_of_views(seed):
    generator = random.Random(seed)
    shapes = [(7, 301, 1003), (1003, 301, 5), (19, 15001, 21), (3001, 45, 53), (33, 150, 2100), (150, 170, 190)]
    rows, inner, columns = (size + generator.randint(0, 9) for size in shapes[seed % len(shapes)])
    dtype = generator.choice(["float64", "float64", "float32", "int64"])
    a_shape, a_view = generate_view(generator, "a", (rows, inner))
    b_shape, b_view = generate_view(generator, "b", (inner, columns))
    source = f"""
    for step in range(2):
        zero = step // 2
        c = np.maximum(3 * {a_view} @ {b_view} + c, -50)
    """
    shapes_by_name = {"a": a_shape, "b": b_shape, "c": (rows, columns)}
    run_and_explain(source, **{name: sample_matrix(seed, shape, dtype) for name, shape in shapes_by_name.items()})


@pytest.mark.parametrize("product", ["a[n:, 1:n].T @ a[n:, n:]", "a.T @ a", "b[:, 1, n:] @ b[n:, 0, :n]"])
def test_blas_reads_views_in_place(product):
    a, b = sample_matrix(0, (300, 200)), sample_matrix(1, (40, 2, 40))
    explanation = run_and_explain(f"n = int(a[0, 0]) + 20\nc = {product}", a=a, b=b)
    assert "numpy_matmul" in explanation.source
    assert explanation.format_ir(after="buffer assignment").count("kernel") == 1


@pytest.mark.parametrize("size", [0, 1, 70])
def test_products_with_one_dynamic_size(size):
    source = """
    n = int(size[0])
    long_inner = a[:n, :7].T @ a[:n, :21] + 1
    long_rows = a[:5, :60] @ a[:60, :n] + 1
    packed = a[:9, :50] @ a[:n, :50].T + 1
    unpacked = a[:70, :3] @ a[:3, :n] + 1
    symmetric = a[:n].T @ a[:n]
    """
    run_and_explain(source, a=sample_matrix(0, (80, 100)), size=np.array([size]))


def test_stack_of_large_matrices_with_a_broadcast_operand():
    a, b = sample_matrix(0, (2, 1, 70, 2600)), sample_matrix(1, (3, 2600, 67))
    assert "numpy_matmul" in run_and_explain("c = a @ b", a=a, b=b).source


@pytest.mark.parametrize(("scale", "element"), [(2.5, 1.0), (1e-200, 1e200), (0.0, 1e200)])
def test_run_time_scale_that_prevents_overflow_is_applied_first(scale, element):
    a, b = np.full((600, 500), element), np.full((500, 3), element)
    assert_like_python("c = scale[0] * a @ b", a=a, b=b, scale=np.array([scale]))
    assert_like_python("for alpha in scale:\n    c = alpha * a @ b", a=a, b=b, scale=np.array([1e-150, scale]))


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_products_that_are_batched_across_iterations(seed):
    generator = random.Random(seed)
    count, inner, columns = (generator.randint(130, 280) for _ in range(3))
    loop_range = generator.choice([f"{count}", f"5, {count - 3}", f"{count - 1}, -1, -1", f"-9, {count - 20}"])
    vector = generator.choice(["x[i]", "x.T[:, i]", "xt[:, i]", "x[-1 - i]", "doubled[i]", "stack[1, i]"])
    columns_slice = generator.choice([":", "i:", "i + 1 :", ":i", ": -1 - i", "7:", f"{count} - i :"])
    product = generator.choice([f"{vector} @ y[:, {columns_slice}]", f"yt[{columns_slice}] @ {vector}"])
    source = f"""
    doubled = x + x
    for repetition in range({generator.choice([1, 2])}):
        for i in range({loop_range}):
            row = {product}
            result[i, : len(row)] += row
            {generator.choice(["pass", "pass", "if i == 100: break"])}
        {generator.choice(["pass", "pass", "y += 1"])}
    """
    x, y = sample_matrix(seed, (count, inner)), sample_matrix(seed + 1, (inner, columns))
    inputs = {"x": x, "y": y, "xt": x.T.copy(), "yt": y.T.copy(), "stack": np.stack([-x, x])}
    run_and_explain(source, result=np.zeros((count, columns)), **inputs)
