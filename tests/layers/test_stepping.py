"""Optimizers in staged Python."""

import numpy as np
import pytest

from netbuilder import layers, workspace
from netbuilder.control import StagingError


@pytest.fixture
def notebook(notebook):
    notebook.update(vars(layers), __name__="__main__")
    return notebook


def run_reference_adam(w, step_count):
    mean = square = 0
    for t in range(1, step_count + 1):
        mean = 0.9 * mean + 0.1 * 2 * w
        square = 0.999 * square + 0.001 * 4 * w * w
        w = w - 0.1 * mean / (1 - 0.9**t) / np.sqrt(square / (1 - 0.999**t))
    return w


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "optimizer",
    [
        "SgdOptimizer(0.1)",
        "SgdOptimizer(0.05, momentum=0.5)",
        "AdagradOptimizer(0.5, rowWise=True)",
        "AdamOptimizer(0.1)",
        "RmsPropOptimizer(0.02)",
        "FtrlOptimizer(0.5)",
    ],
)
def test_each_optimizer_trains_dense_and_sparse_parameters(notebook, monkeypatch, optimizer, dtype):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")
    notebook.run(f"""
        params = {{"table": np.ones((5, 2), np.{dtype}), "shift": np.ones(3, np.{dtype})}}
        opt = {optimizer}
        for step in range(200):
            loss = (params["table"][np.array([1, 3, 1])] ** 2).sum() + ((params["shift"] - 2) ** 2).sum()
            opt.step(loss, params)
    """)
    assert notebook["loss"] < 0.01 and (notebook["params"]["table"][::2] == 1).all()
    assert notebook["params"]["shift"].dtype == dtype and not notebook.list_interpreted_in_loops()


def test_state_has_the_lifetime_of_the_optimizer(notebook, backend):
    setup_cell = "w = np.array([1.0, -2.0])\nopt = AdamOptimizer(0.1)\n"
    training_cell = "for i in range(3):\n    opt.step((w * w).sum(), w)"
    for _ in range(2):
        notebook.run(setup_cell, "start")
        notebook.run("other = AdamOptimizer(0.1)\nv = np.ones(2)\nother.step(v.sum(), [v])")
        for step_count in (3, 6):
            assert np.allclose(
                notebook.run(training_cell)["w"], run_reference_adam(np.array([1.0, -2.0]), step_count), rtol=1e-4
            )
    notebook.run(setup_cell + training_cell)
    workspace.RunPlan(notebook.program)
    assert np.allclose(notebook["w"], run_reference_adam(np.array([1.0, -2.0]), 3), rtol=1e-4)


def test_an_optimizer_from_a_python_cell_survives_a_failed_build(notebook):
    notebook.run_python("opt = AdamOptimizer(0.1)\nw = np.array([1.0])")
    with pytest.raises(NameError):
        notebook.run("opt.step((w * w).sum(), w)\ntypo")
    for step_count in (1, 2):
        assert np.allclose(
            notebook.run("opt.step((w * w).sum(), w)")["w"], run_reference_adam(1.0, step_count), rtol=1e-4
        )
    with pytest.raises(StagingError, match="staged Python"):
        notebook["opt"].step(1, 2)
    with pytest.raises(ValueError, match="must be positive"):
        layers.AdamOptimizer(-0.1)


def test_evaluating_switches_dropout_and_batch_norm(notebook, backend):
    notebook.run("""
        x = np.arange(8.0).reshape(4, 2, 1, 1)
        one, zero, mean, variance = np.ones(2), np.zeros(2), np.zeros(2), np.ones(2)

        def run_forward():
            y, *_ = ops.SpatialBN([x, one, zero, mean, variance], ["y", mean, variance, "m", "v"], epsilon=0.0)
            return ops.Dropout(y, 2, ratio=0.5, is_test=0)[0]

        with ops.evaluating():
            eval_output, mean_after_eval = run_forward(), mean.copy()
        train_output = run_forward()
    """)
    assert (
        (notebook["eval_output"] == notebook["x"]).all()
        and not notebook["mean_after_eval"].any()
        and notebook["mean"].all()
    )
