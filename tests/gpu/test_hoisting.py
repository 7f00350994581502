"""A loop-invariant kernel runs once for each run of its loop."""

import numpy as np
import pytest
from cell_comparison import assert_like_python, assert_same_value

from netbuilder import workspace


def sample_matrix(seed, size=170):
    """With the default `size`, a matmul of two of these calls cuBLAS."""
    return np.random.default_rng(seed).normal(size=(size, size)) / size**0.5


def test_invariant_matmul_runs_once_in_each_run(emulated, notebook):
    workspace.FeedBlob("w", sample_matrix(0))
    program = notebook.build("total = np.zeros((170, 170))\nfor i in range(12):\n    total += i * np.tanh(w @ w)")
    for run_count in (1, 2):
        w = sample_matrix(run_count)
        workspace.FeedBlob("w", w)
        workspace.RunPlan(program)
        assert_same_value(workspace.FetchBlob("total"), sum(range(12)) * np.tanh(w @ w))
        assert emulated.counts["library_matmuls"] == run_count


def test_loop_with_only_large_invariant_work_needs_no_launches(emulated):
    source = "total = 0.0\nfor i in range(300):\n    total += i * np.exp(x).sum()"
    assert_like_python(source, x=sample_matrix(0))
    assert emulated.counts["kernel_launches"] < 10 and emulated.counts["graph_launches"] == 0


def test_later_run_launches_no_iterations_before_the_peeled_one(emulated, notebook):
    notebook.update(w=sample_matrix(0), x=sample_matrix(1))
    program = notebook.build("for i in range(8):\n    x = np.tanh(x @ (w @ w))")
    workspace.RunPlan(program)
    emulated.counts.clear()
    workspace.RunPlan(program)
    assert 8 + 1 <= emulated.counts["library_matmuls"] <= 8 + 3  # a prediction may pass the end of the loop


@pytest.mark.parametrize(
    "body",
    [
        "if i % 5 == 3:\n        x = np.tanh(x @ (w @ w.T))",  # the first iteration does not reach it
        "x = x * np.sort(w[w > 0]).cumsum()[i] / 9 + w.max(0)",  # its size is dynamic
        "for j in range(2):\n        x = np.tanh(x + (w * w).sum(1)) - x[j] * w.std()",
    ],
)
def test_hoisting_preserves_the_results(gpu, body):
    program = assert_like_python(f"for i in range(9):\n    {body}", rtol=1e-9, x=sample_matrix(0), w=sample_matrix(1))
    assert "peeled_block" in workspace.explain(program).source


def test_invariant_index_error_is_raised_in_the_iteration_that_reaches_it(gpu, notebook):
    notebook.update(table=sample_matrix(0), ids=np.array([0, 1 << 40]))
    with pytest.raises(IndexError, match="out of bounds"):
        notebook.run(
            "total = 0.0\nfor i in range(9):\n    total += 1\n    if i == 4:\n        total += table[ids].sum()"
        )
    assert notebook["total"] == 5
