"""Programs that release 0.1.0 stored (format version 1) load, and compute the results of their source."""

import re
from pathlib import Path

import numpy as np
import pytest
from stored.program_sources import PYTHON_CELLS

import netbuilder
from netbuilder import workspace

PROGRAM_DIRECTORY = Path(__file__).with_name("programs")

# Every operator that the staging of release 0.1.0 emits by itself. Stored files depend on these names.
STAGED_OPERATORS = [
    "Alias",
    "Constant",
    "ConstantFill",
    "Copy",
    "CountPass",
    "Gradient",
    "GradientSeed",
    "If",
    "Iter",
    "JoinRows",
    "OptimizerState",
    "PyAccumulate",
    "PyAddAt",
    "PyAppend",
    "PyAppendGradient",
    "PyAssign",
    "PyCast",
    "PyCommonLength",
    "PyCopy",
    "PyCount",
    "PyDraw",
    "PyExpect",
    "PyFit",
    "PyForget",
    "PyFunction",
    "PyIndex",
    "PyIndexAdd",
    "PyIndexGradient",
    "PyInterpreted",
    "PyIsTurn",
    "PyKeep",
    "PyList",
    "PyMeasure",
    "PyNumber",
    "PyOperator",
    "PyPrint",
    "PyRaise",
    "PyRangeItem",
    "PyRangeLength",
    "PyRecall",
    "PyRemember",
    "PyReshape",
    "PySetItem",
    "PySetItemGradient",
    "PyTranspose",
    "PyTruth",
    "PyUnshared",
    "PyUpdate",
    "SeedRandom",
    "Snapshot",
    "Unset",
    "While",
]

PYTHON_RESULTS = {
    "control_flow": "value step_count index total increment divisor",
    "arrays": "matrix counts scale columns rounded element_count largest determinant dot_product width",
    "lists_and_prints": "position path norms",
}


@pytest.fixture(params=[("numpy", ".pb"), ("numpy", ".pbtxt"), ("jit", ".pb")], ids="".join)
def run_stored(request, monkeypatch):
    backend_name, suffix = request.param
    monkeypatch.setenv("NETBUILDER_BACKEND", backend_name)
    return lambda name: workspace.RunPlan(netbuilder.load(PROGRAM_DIRECTORY / f"{name}{suffix}"))


def fetch_array(name):
    return np.asarray(workspace.FetchBlob(name))


def compute_numerical_gradient(function, point, step=1e-6):
    gradient = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        offset = np.zeros_like(point)
        offset[index] = step
        gradient[index] = (function(point + offset) - function(point - offset)) / (2 * step)
    return gradient


def test_stored_programs_cover_every_staged_operator():
    text = "".join(path.read_text() for path in PROGRAM_DIRECTORY.glob("*.pbtxt"))
    assert set(STAGED_OPERATORS) - set(re.findall(r'type: "(\w+)"', text)) == set()


@pytest.mark.parametrize("name", PYTHON_CELLS)
def test_results_and_output_equal_those_of_cpython(name, run_stored, capsys):
    namespace = {"np": np}
    exec(PYTHON_CELLS[name], namespace)
    expected_output = capsys.readouterr().out
    run_stored(name)
    assert capsys.readouterr().out == expected_output
    for variable in PYTHON_RESULTS[name].split():
        actual = fetch_array(variable)
        expected = np.asarray(namespace[variable])
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True, err_msg=variable)


def test_sparse_gradient_equals_the_analytic_one(run_stored):
    run_stored("gradients")
    table = np.arange(10.0).reshape(5, 2) / 10
    ids = [3, 1, 3]
    expected = np.zeros_like(table)
    np.add.at(expected, ids, np.sin(2 * (table[ids] + [0.5, -1.0])))
    np.testing.assert_allclose(fetch_array("table_gradient"), expected)
    np.testing.assert_allclose(fetch_array("updated"), table - 0.25 * expected)


def test_loop_gradients_equal_finite_differences(run_stored):
    def compute_loss(weights, inputs):
        state = np.zeros(2)
        loss = np.sqrt(weights[1, 1])
        for row in inputs:
            state = np.tanh(weights @ state + row)
            if state[0] > 0:
                state = state * weights[0, 1]
            loss += (state**2).sum() + state.sum() ** 3
        return loss

    run_stored("loop_gradients")
    weights = np.array([[0.5, -0.3], [0.2, 0.8]])
    inputs = np.array([[1.0, 2.0], [-3.0, 0.5], [0.25, -1.0], [2.0, 2.0]])
    weights_gradient = compute_numerical_gradient(lambda point: compute_loss(point, inputs), weights)
    inputs_gradient = compute_numerical_gradient(lambda point: compute_loss(weights, point), inputs)
    np.testing.assert_allclose(fetch_array("loss"), compute_loss(weights, inputs))
    np.testing.assert_allclose(fetch_array("weights_gradient"), weights_gradient, atol=1e-7)
    np.testing.assert_allclose(fetch_array("inputs_gradient"), inputs_gradient, atol=1e-7)


def test_random_draws_have_their_distributions_and_repeat(run_stored):
    moments = {
        "uniform": (0.5, 12**-0.5),
        "normal": (3.0, 2.0),
        "integers": (3.5, 1.25**0.5),
        "exponential": (0.5, 0.5),
        "choices": (1.75, 0.1875**0.5),
        "filled": (-0.5, 12**-0.5),
    }
    run_stored("random_draws")
    draws = {name: fetch_array(name) for name in moments}
    for name, (mean, deviation) in moments.items():
        assert draws[name].shape == (4000,)
        assert (draws[name].mean(), draws[name].std()) == pytest.approx((mean, deviation), abs=0.08 * deviation), name
    permutation = fetch_array("permutation").tolist()
    assert permutation != sorted(permutation) == list(range(50))
    workspace.ResetWorkspace()
    run_stored("random_draws")
    for name, first_draw in draws.items():
        np.testing.assert_array_equal(fetch_array(name), first_draw)


def test_named_operators_run_in_a_loop(run_stored):
    run_stored("named_operators")
    assert fetch_array("total") == 3 * (1 + 3 + 4)


def compute_optimizer_results(target):
    """Return a weight after two steps from 0 on `(weight - target) ** 2`, for each optimizer of the cell."""
    weights = np.zeros(7)
    velocity = square_sum = first_moment = second_moment = mean_square = ftrl_sum = ftrl_linear = 0.0
    for step in (1, 2):
        plain, momentum, adagrad, _, adam, rms_prop, ftrl = 2 * (weights - target)
        weights[0] -= 0.125 * plain
        velocity = 0.5 * velocity + 0.125 * momentum
        weights[1] -= 0.5 * velocity + 0.125 * momentum
        square_sum += adagrad**2
        weights[2:4] -= adagrad / (square_sum**0.5 + 1e-4)  # a row's elements are equal, so row-wise is the same
        first_moment = 0.5 * first_moment + 0.5 * adam
        second_moment = 0.999 * second_moment + 0.001 * adam**2
        weights[4] -= 0.25 * (first_moment / (1 - 0.5**step)) / (second_moment / (1 - 0.999**step)) ** 0.5
        mean_square = 0.5 * mean_square + 0.5 * rms_prop**2
        weights[5] -= 0.125 * rms_prop / (mean_square + 1) ** 0.5
        ftrl_linear += ftrl - ((ftrl_sum + ftrl**2) ** 0.5 - ftrl_sum**0.5) * weights[6]
        ftrl_sum += ftrl**2
        weights[6] = -ftrl_linear / (1e-4 + ftrl_sum**0.5)
    return weights


def test_optimizer_steps_equal_their_formulas(run_stored):
    run_stored("optimizers")
    expected_tables = compute_optimizer_results(2.0)[:, None, None] * [[1, 1], [0, 0], [1, 1]]
    np.testing.assert_allclose(fetch_array("final_tables"), expected_tables, rtol=1e-4)
    np.testing.assert_allclose(
        fetch_array("final_biases"), compute_optimizer_results(-1.0)[:, None] * [1, 1], rtol=1e-4
    )


def test_serving_net_computes_the_model_from_its_stored_weights(run_stored):
    dense = np.float32([[0.5, -1], [2, 0.25]])
    workspace.FeedBlob("words:lengths", np.int32([3, 1]))
    workspace.FeedBlob("words:values", np.int64([5, 0, 5, 2]))
    workspace.FeedBlob("dense", dense)
    run_stored("serving_net")
    with np.load(PROGRAM_DIRECTORY / "serving_net_weights.npz") as weights:
        table = weights["sparse_lookup/w"]
        features = np.hstack([[table[[5, 0, 5]].sum(axis=0), table[2]], dense])
        hidden = np.maximum(features @ weights["fc/w"].T + weights["fc/b"], 0)
        logits = hidden @ weights["fc_auto_0/w"].T + weights["fc_auto_0/b"]
    assert hidden.any()
    np.testing.assert_allclose(fetch_array("Sigmoid/field_0"), 1 / (1 + np.exp(-logits)), rtol=1e-5)
