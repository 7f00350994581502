"""Every tensor operator agrees between back ends, and its gradient agrees with finite differences."""

import numpy as np
import pytest
from operator_cases import generate_calls
from operator_nets import build_nets, compute_loss, fetch_dense_gradient, list_wrt_names, run_net


def list_cases(batch_size):
    return [pytest.param(*call, id=f"{call[0]}-{batch_size}") for call in generate_calls(batch_size)]


CASE_PARAMETERS = ("op_type", "values", "output_count", "arguments")
CASES = list_cases(0) + list_cases(1) + list_cases(3)
GPU_CASES = list_cases(0)[::4] + list_cases(3)


def assert_workspaces_close(expected_workspace, actual_workspace):
    for name in expected_workspace.list_blob_names():
        expected = expected_workspace.fetch(name)
        actual = actual_workspace.fetch(name)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(CASE_PARAMETERS, GPU_CASES)
def test_gpu_matches_interpreter(op_type, values, output_count, arguments, gpu):
    nets = build_nets(op_type, values, output_count, arguments)
    assert_workspaces_close(run_net(nets.gradient_net, nets.inputs), run_net(nets.gradient_net, nets.inputs, "gpu"))


@pytest.mark.parametrize(CASE_PARAMETERS, CASES)
def test_jit_matches_interpreter_and_gradients_match_finite_differences(op_type, values, output_count, arguments):
    nets = build_nets(op_type, values, output_count, arguments)
    interpreted = run_net(nets.gradient_net, nets.inputs)
    assert_workspaces_close(interpreted, run_net(nets.gradient_net, nets.inputs, "jit"))

    rng = np.random.default_rng(2)
    for name in list_wrt_names(op_type, values) if nets.seeded_outputs else []:
        offset = 1e-6 * rng.normal(size=nets.inputs[name].shape)
        gradient = fetch_dense_gradient(interpreted, nets.gradients[name], nets.inputs[name])
        central_difference = (compute_loss(nets, name, offset) - compute_loss(nets, name, -offset)) / 2
        assert gradient.shape == offset.shape
        assert (gradient * offset).sum() == pytest.approx(central_difference, rel=1e-4, abs=1e-11)
