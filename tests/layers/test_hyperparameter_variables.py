"""An optimizer in a cell reads its hyperparameters from the cell's variables, so that a slider can change them."""

import numpy as np
import onnxruntime
import pytest

import netbuilder
from netbuilder import layers, workspace
from netbuilder.onnx import export
from netbuilder.subscribe import pause_when

LOSSES = {"dense": "(w * w * w).sum()", "sparse": "(w[np.array([0, 2])] ** 3).sum()"}
# The first argument of each is the variable.
OPTIMIZERS = [
    ("SgdOptimizer({})", "dense"),
    ("AdamOptimizer({})", "dense"),
    ("AdamOptimizer(beta1={})", "dense"),
    ("AdamOptimizer(beta2={}, enableRAdam=True)", "sparse"),
    ("AdamOptimizer(beta1={}, rowWise=True)", "sparse"),
    ("AdamOptimizer(beta1={}, use_smart_decay=True)", "sparse"),
    ("SgdOptimizer(momentum={})", "dense"),
    ("SgdOptimizer(momentum={}, nesterov=False)", "sparse"),
    ("AdagradOptimizer(weight_decay={})", "dense"),
    ("AdagradOptimizer(decay={})", "sparse"),
    ("AdagradOptimizer(weight_decay={}, rowWise=True, counter_halflife=3)", "sparse"),
    ("RmsPropOptimizer(decay={})", "dense"),
    ("FtrlOptimizer({})", "dense"),
]


def format_training(optimizer, loss="dense"):
    return f"""
w = np.arange(1, 7, dtype=np.float32).reshape(3, 2) / 9
optimizer = layers.{optimizer}
for step in range(8):
    optimizer.step({LOSSES[loss]}, [w])
"""


def run_with_feed(program, name, value):
    """Run `program`, and feed a blob at the start of its loop."""
    condition = pause_when(program, "step", lambda step: step == 0)
    run = workspace.current().start(program)
    assert not run.wait()
    condition.cancel()
    workspace.current().put(name, value)
    run.resume()
    assert run.wait()


@pytest.mark.parametrize(("optimizer", "loss"), OPTIMIZERS)
def test_feeding_the_variable_equals_building_with_that_value(notebook, backend, optimizer, loss):
    notebook["layers"] = layers
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETBUILDER_BACKEND", "numpy")
        expected = notebook.run(format_training(optimizer.format(0.125), loss))["w"].copy()
    run_with_feed(notebook.build("value = 0.5" + format_training(optimizer.format("value"), loss)), "value", 0.125)
    assert notebook["w"].dtype == np.float32
    np.testing.assert_allclose(notebook["w"], expected, rtol=1e-5)
    assert backend == "numpy" or not notebook.list_interpreted_in_loops()


def test_the_variables_may_come_from_an_earlier_cell(notebook):
    notebook["layers"] = layers
    expected = notebook.run(format_training("AdamOptimizer(0.01, beta1=0.125)"))["w"].copy()
    notebook.run("rate, beta = 0.01, 0.5", "setup")
    run_with_feed(notebook.build(format_training("AdamOptimizer(rate, beta1=beta)")), "beta", 0.125)
    np.testing.assert_allclose(notebook["w"], expected, rtol=1e-5)


@pytest.mark.parametrize("statement", ["rate *= 0.5", "rate = 0.3"])
def test_assigning_the_variable_does_not_change_the_optimizer(notebook, statement):
    notebook["layers"] = layers
    expected = notebook.run(format_training("SgdOptimizer(0.1)"))["w"].copy()
    notebook.run("rate = 0.1" + format_training("SgdOptimizer(rate)") + f"    {statement}")
    np.testing.assert_array_equal(notebook["w"], expected)
    assert notebook["optimizer"].rate == 0.1


def test_the_program_can_be_exported_and_saved(notebook, tmp_path):
    notebook["layers"] = layers
    expected = notebook.run(format_training("AdamOptimizer(0.01, beta1=0.5)"))["w"].copy()
    program = notebook.run("rate, beta = 0.01, 0.5" + format_training("AdamOptimizer(rate, beta1=beta)")).program
    session = onnxruntime.InferenceSession(export(program, inputs=[], outputs=["w"]).SerializeToString())
    np.testing.assert_allclose(session.run(None, {})[0], expected, rtol=1e-5)
    netbuilder.save(program, tmp_path / "training.pb")
    workspace.ResetWorkspace()
    workspace.RunPlan(netbuilder.load(tmp_path / "training.pb"))
    np.testing.assert_allclose(workspace.FetchBlob("w"), expected, rtol=1e-5)
