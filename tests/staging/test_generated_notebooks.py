"""Generated notebooks end with CPython's namespace, output and order of effects."""

import pytest
from generated_notebooks import generate_notebook
from python_comparison import assert_same_outcome, run_notebook


@pytest.mark.parametrize(
    ("backend_name", "seed"), [*(("auto", seed) for seed in range(100)), *(("jit", seed) for seed in range(100, 112))]
)
def test_generated_notebook_matches_python(monkeypatch, backend_name, seed):
    monkeypatch.setenv("NETBUILDER_BACKEND", backend_name)
    notebook = generate_notebook(seed)
    assert_same_outcome(run_notebook(notebook, is_staged=True), run_notebook(notebook, is_staged=False))
