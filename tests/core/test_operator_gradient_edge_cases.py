"""The backward pass of each operator with a zero cotangent, at ties, and in saturation."""

import numpy as np
import pytest
from operator_cases import generate_calls
from operator_nets import build_nets, compute_loss, fetch_dense_gradient, list_wrt_names, run_net

from netbuilder import operators

SINGULAR_VALUES = [0.0, -1.0, 800.0, -800.0, np.inf, -np.inf, np.nan]
LOGITS = np.array([[0.0, 1.0, 2.0], [3.0, 1.0, 1.0]])
ALL_CALLS = [
    *generate_calls(3),
    ("SoftmaxWithLoss", [LOGITS, np.full((2, 3), 1 / 3)], 2, {"label_prob": 1}),
    ("SoftmaxWithLoss", [LOGITS, np.array([0, 2], np.int32), np.ones(2)], 2, {}),
    ("LayerNorm", [LOGITS], 3, {}),
]
# At equal inputs these are discontinuous, or their finite differences are dominated by rounding or by an epsilon.
ILL_CONDITIONED_AT_TIES = {"Sign", "Normalize", "SpatialBN"}


def list_float_input_names(values):
    return [f"in{index}" for index, value in enumerate(values) if value.dtype.kind == "f"]


def is_differentiable(op_type, values):
    has_gradient = operators.find_operator(op_type).gradient != "none" and op_type != "IsNaN"
    return has_gradient and bool(list_float_input_names(values))


CASE_PARAMETERS = ("op_type", "values", "output_count", "arguments")
CASES = [pytest.param(*call, id=call[0]) for call in ALL_CALLS if is_differentiable(*call[:2])]


@pytest.mark.parametrize(CASE_PARAMETERS, CASES)
def test_zero_cotangent_gives_zero_gradients(op_type, values, output_count, arguments):
    _, gradient_net, inputs, seeded_outputs, gradients = build_nets(op_type, values, output_count, arguments)
    rng = np.random.default_rng(0)
    names = list_float_input_names(values)
    inputs.update({f"{output}_seed": np.zeros_like(inputs[f"{output}_seed"]) for output in seeded_outputs})
    for _ in range(3):
        inputs.update({name: rng.choice(SINGULAR_VALUES, inputs[name].shape) for name in names})
        results = run_net(gradient_net, inputs)
        for name in names:
            if name in gradients:
                np.testing.assert_array_equal(fetch_dense_gradient(results, gradients[name], inputs[name]), 0, name)


@pytest.mark.parametrize(CASE_PARAMETERS, [case for case in CASES if case.id not in ILL_CONDITIONED_AT_TIES])
def test_gradient_matches_finite_differences_at_equal_inputs(op_type, values, output_count, arguments):
    nets = build_nets(op_type, values, output_count, arguments)
    rng = np.random.default_rng(0)
    wrt_names = [name for name in list_wrt_names(op_type, values) if name in nets.gradients]
    for value in (0.0, 1.0, -800.0):
        nets.inputs.update({name: np.full_like(nets.inputs[name], value) for name in list_float_input_names(values)})
        results = run_net(nets.gradient_net, nets.inputs)
        for name in wrt_names:
            offset = 1e-7 * rng.normal(size=nets.inputs[name].shape)
            with np.errstate(invalid="ignore"):
                losses = np.array([compute_loss(nets, name, sign * offset) for sign in (-1, 0, 1)])
                left_difference, right_difference = np.diff(losses)
            tolerance = 1e-3 * abs(right_difference) + 1e-14 * abs(losses[1]) + 1e-11
            is_smooth = np.isfinite(losses).all() and abs(left_difference - right_difference) <= tolerance
            if is_smooth:
                gradient = fetch_dense_gradient(results, nets.gradients[name], nets.inputs[name])
                expected = pytest.approx((left_difference + right_difference) / 2, abs=tolerance)
                assert (gradient * offset).sum() == expected, f"{name} at {value}"


def test_soft_labels_allow_masked_classes_and_padding_rows(backend):
    logits = np.array([[0.0, 0.0, -np.inf], [1.0, 2.0, 3.0]])
    labels = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, 0.0]])
    nets = build_nets("SoftmaxWithLoss", [logits, labels], 2, {"label_prob": 1})
    results = run_net(nets.gradient_net, {**nets.inputs, "out1_seed": np.array(1.0)}, backend)
    assert results.fetch("out1") == pytest.approx(np.log(2) / 2)
    np.testing.assert_allclose(results.fetch(nets.gradients["in0"]), [[-0.25, 0.25, 0], [0, 0, 0]])
