"""Generated kernels return the interpreter's results. The tests of `jit/test_like_numpy.py` run on the GPU too."""

import importlib
import pathlib
import random
import re

import numpy as np
import pytest
from cell_comparison import assert_like_python, assert_same_value
from generated import INPUTS, SEEDS, VARIABLES, generate_program

from netbuilder import core, workspace

pytestmark = pytest.mark.usefixtures("gpu")


def sample_normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def assert_kernels_match_numpy(source, rtol=0.0, **inputs):
    explanation = workspace.explain(assert_like_python(source, rtol=rtol, **inputs))
    assert "__global__" in explanation.source and explanation.interpreted == []
    return explanation.source


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_generated_program(seed):
    assert_like_python(generate_program(seed, 3), [*VARIABLES, "arrays"], rtol=1e-30, **INPUTS)


@pytest.mark.parametrize(
    ("workload", "size", "system"),
    [
        *(("mlp", size, "cell") for size in ("small", "large")),
        *((workload, "small", "plan") for workload in ("mlp", "ranking", "elementwise")),
        ("elementwise", "large", "cell"),
    ],
)
def test_benchmark_workload(workload, size, system, monkeypatch):
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2])
    module, measure = (importlib.import_module(f"benchmarks.{name}") for name in (workload, "measure"))
    monkeypatch.setitem(module.SIZES, size, (*module.SIZES[size][:-1], 6))
    results = []
    for backend in ("numpy", "gpu"):
        monkeypatch.setenv("NETBUILDER_BACKEND", backend)
        workspace.ResetWorkspace()
        arguments = [measure.import_api(system)] if system == "plan" else []
        results.append(getattr(module, f"build_{system}_runner")(module.create_data(size), *arguments)())
    np.testing.assert_allclose(*results, rtol=1e-4)


STATEMENTS = [
    "{m} = np.tanh({m} + {m} * {v})",
    "{m} += {v} / 3",
    "{m} = {m}[::-1] * {s}",
    "{m} = {m}[rows] - {m}.mean(0)",
    "{m}[rows] = {m} / 2",
    "{m}[i] = {v}",
    "{m} = np.sin({m} @ {m}.T) @ {m} / 40",
    "a, b = b, a",
    "u, v = v, u",
    "{v} = {m}.max(0) - {v}",
    "{v} = np.cos({v}.cumsum())",
    "{v} = np.sort({v}) + {m}[i]",
    "{v} = {v}[({v} > 0).cumsum() // 2]",
    "{v} *= {s}",
    "np.add.at({v}, rows, {m}.sum(1) / 50)",
    "{s} = np.tanh({v} @ {v} / 99 - {s})",
    "{s} = {v}[{v}.argmax()] / ({v} > -99).sum()",
    "{s} = np.cos({v}[{v} > 0].sum())",
]


@pytest.mark.parametrize("seed", range(8))
def test_concurrent_kernels_respect_their_dependencies(seed):
    choose = random.Random(seed).choice
    names = {"{m}": "abc", "{v}": "uvw", "{s}": "st"}
    body = "".join(f"\n    {choose(STATEMENTS)}" for _ in range(14))
    source = "for i in range(3):" + re.sub("{.}", lambda match: choose(names[match[0]]), body)
    rng = np.random.default_rng(seed)
    values = [*rng.normal(size=(3, 40, 130)), *rng.normal(size=(3, 130)), *rng.normal(size=2)]
    inputs = dict(zip("abcuvwst", values, strict=True))
    assert_kernels_match_numpy(
        source, rtol=1e-7, rows=rng.integers(0, 40, 40), **{name: x.copy() for name, x in inputs.items()}
    )


@pytest.mark.parametrize(
    "statement",
    ["y = table[ids].sum()", "y = table[ids[ids]]", "z = table * 2; z[ids] = 1", "y = np.bincount(ids[:2])[ids]"],
)
def test_speculative_kernels_before_a_failing_guard_stay_in_bounds(notebook, statement):
    notebook.update(table=sample_normal(5000, 3), ids=np.array([0, 1, 1 << 40, -(1 << 50), 5000]))
    with pytest.raises(IndexError, match="out of bounds"):
        notebook.run(statement)
    assert notebook.run("n = (table == table).sum()")["n"] == 15_000


@pytest.mark.parametrize(("rows", "inner", "columns"), [(130, 257, 131), (17, 1000, 250), (70, 1100, 60)])
def test_tiled_matmuls_in_every_layout(rows, inner, columns):
    source = """
        direct, transposed = np.maximum(a @ b + b[0], 0), at.T @ bt.T
        strided, batched = stack[1] @ bt[::-1].T, stack @ b
    """
    a, b = sample_normal(rows, inner), sample_normal(inner, columns)
    assert_kernels_match_numpy(source, a=a, b=b, at=a.T.copy(), bt=b.T.copy(), stack=sample_normal(2, rows, inner))


@pytest.mark.parametrize("shape", [(70_001,), (3, 9000), (9000, 3), (300, 300), (40, 50, 30)])
def test_large_reductions_and_scans(shape):
    source = """
        total, first, last, best = a.sum(), a.sum(0), (a * a).sum(-1), a.argmax(0)
        counts, selected = (a > 0).cumsum(-1), a[a > 1]
    """
    assert_kernels_match_numpy(source, a=sample_normal(*shape, dtype=np.float64))


def test_very_large_arrays_are_updated_in_place():
    assert_kernels_match_numpy(
        "a *= 2\na += a.sum(1, keepdims=True)\ntotal = (b := a * a).sum()",
        a=sample_normal(33, 32_003, dtype=np.float64),
    )


@pytest.mark.parametrize("shape", [(1,), (256,), (257,), (5000,), (3, 300)])
def test_sorts_are_stable_and_put_nan_last(shape):
    a = np.round(sample_normal(*shape) * 3)
    a[a == 2] = np.nan
    assert_kernels_match_numpy("b, order, nonzero = np.sort(a), np.argsort(a, kind='stable'), np.sort(a[a != 0])", a=a)


@pytest.mark.parametrize("count", [5, 700, 5000])
def test_repeated_indices_are_applied_in_order(count):
    ids = np.random.default_rng(count).integers(0, 40, count)
    source = """
        np.add.at(sums, ids, rows)
        latest[ids] = rows
        columns[:, ids] = rows.T
        counts = np.bincount(ids)
    """
    zeros = {name: np.zeros((40, 3), np.float32) for name in ("sums", "latest")}
    assert_kernels_match_numpy(
        source, rtol=1e-30, ids=ids, rows=sample_normal(count, 3), columns=np.ones((3, 40), np.float32), **zeros
    )


@pytest.mark.parametrize("optimizer", ["SparseAdagrad", "RowWiseSparseAdagrad"])
@pytest.mark.parametrize("width", [8, 300])
def test_sparse_update_with_repeated_ids(optimizer, width):
    ids = np.random.default_rng(0).integers(0, 50, 400)
    results = []
    moments = np.ones(50 if optimizer.startswith("Row") else (50, width), np.float32)
    inputs = {
        "w": sample_normal(50, width),
        "m": moments,
        "ids": ids,
        "g": sample_normal(400, width),
        "rate": np.float32([-0.1]),
    }
    for backend in ("numpy", "gpu"):
        for name, value in inputs.items():
            workspace.FeedBlob(name, value)
        op = core.CreateOperator(optimizer, list(inputs), ["w", "m"])
        workspace.current().run(op, backend)
        results.append(workspace.FetchBlobs(["w", "m"]))
    assert_same_value(results[1], results[0])
    assert workspace.explain(op).interpreted == []


def test_embedding_bag_needs_no_sort(notebook):
    notebook.update(table=sample_normal(90, 16), ids=np.arange(900) % 90, lengths=np.array([0, 400, 0, 499, 1]))
    notebook.run("bags = ops.SparseLengthsSum([table, ids, lengths])")
    rows = np.split(notebook["table"][notebook["ids"]], np.cumsum(notebook["lengths"])[:-1])
    assert_same_value(notebook["bags"], np.stack([x.sum(0) for x in rows]))
    assert "find_merged_index" not in workspace.explain(notebook.program).source


def test_linear_systems():
    a = sample_normal(3, 20, 20, dtype=np.float64)
    a[:, 0, 0] = 0
    assert_kernels_match_numpy(
        "x, y = np.linalg.solve(a, b), np.linalg.inv(a[1])", rtol=1e-9, a=a, b=sample_normal(3, 20, 4, dtype=np.float64)
    )


def test_library_matmuls_in_a_loop_with_branches_and_dynamic_sizes():
    source = """
        total = np.zeros(160, np.float32)
        for i in range(40):
            w = np.tanh(w @ w.T / 13)
            if i % 9 == 0:
                total += (stack @ stack).sum((0, 1))
            if i > 30:
                total += (x[: 6 * i] @ wide).sum(0)[:160] / 100
            w += x[:170]
    """
    shapes = {"w": (170, 170), "x": (240, 170), "stack": (2, 160, 160), "wide": (170, 300)}
    inputs = {name: sample_normal(*shape, dtype=np.float64) / 9 for name, shape in shapes.items()}
    assert_kernels_match_numpy(source, rtol=1e-5, **inputs)


def test_lists_grow_and_gradients_pass_through_loops(notebook):
    notebook["start"] = sample_normal(5000)
    program = notebook.build("""
        x, sizes = start, []
        for i in range(30):
            x = np.tanh(x) + 0.1 * start
            sizes.append((x * x).mean())
        gradient = ops.gradients(x.sum(), start)
    """)
    results = []
    for backend in ("numpy", "gpu"):
        workspace.current().run(program, backend)
        results.append(workspace.FetchBlobs(["sizes", "gradient"]))
    assert_same_value(results[1], results[0])


def test_library_matmul_reads_a_transpose_that_has_its_own_buffer():
    source = """
        for step in range(2):
            transposed = (w + step).T
            scaled = (w + step) * transposed.max()  # may overwrite the buffer of `w + step`
            x = x @ transposed / 13 + scaled
    """
    x, w = sample_normal(2, 170, 170, dtype=np.float64)
    assert_kernels_match_numpy(source, rtol=1e-9, x=x, w=w)
