"""Operators against formulas, on both back ends, and their gradients against finite differences."""

import numpy as np
import pytest
from operator_nets import fetch_dense_gradient

from netbuilder import core, hooks, workspace
from netbuilder.operators import operator

pytestmark = pytest.mark.usefixtures("backend")
RNG = np.random.default_rng(0)
X = RNG.uniform(0.2, 2, (3, 4))
Y = RNG.uniform(0.2, 2, (3, 4))
W = RNG.normal(size=(5, 4))
SIGNED = X - 1
LABELS = np.array([3, 0, 1], np.uint8)
ROW = np.array([0.5, 2.0, 1.0])
P = np.exp(X) / np.exp(X).sum(1, keepdims=True)
LOSSES = -np.log(P[range(3), LABELS])

# The operator type, the inputs, the arguments, and the expected last output (or first, for Reshape).
CASES = [
    ("Add", [X, ROW], {"broadcast": 1, "axis": 0}, X + ROW[:, None]),
    ("Sub", [X, W[0]], {}, X - W[0]),
    ("Mul", [X, Y], {}, X * Y),
    ("Div", [X, Y[:1]], {}, X / Y[0]),
    ("Div", [np.array([-7, 7]), np.array([2, -2])], {}, np.array([-3, -3])),
    ("Mod", [np.array([-7, 7])], {"divisor": 3}, np.array([-1, 1])),
    ("Mod", [np.array([-7, 7])], {"divisor": 3, "sign_follow_divisor": True}, np.array([2, 1])),
    ("Cast", [np.array([-1.7, 1.7], np.float32)], {"to": core.DataType.INT32}, np.array([-1, 1], np.int32)),
    ("Sum", [X, Y, X], {}, 2 * X + Y),
    ("WeightedSum", [X, ROW[:1], Y, ROW[1:2]], {"grad_on_w": 1}, X / 2 + 2 * Y),
    ("Scale", [X], {"scale": 0.5}, X / 2),
    *[
        (name, [X], {}, getattr(np, name.lower())(X))
        for name in ("Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Negative")
    ],
    ("Abs", [SIGNED], {}, abs(SIGNED)),
    ("Relu", [SIGNED], {}, np.maximum(SIGNED, 0)),
    ("Sigmoid", [X], {}, 1 / (1 + np.exp(-X))),
    ("FC", [X, W, W[:, 0]], {}, X @ W.T + W[:, 0]),
    ("MatMul", [X, Y], {"trans_a": 1}, X.T @ Y),
    ("Softmax", [X], {}, P),
    ("SoftmaxWithLoss", [X, LABELS], {"scale": 2.0}, 2 * LOSSES.mean()),
    ("LabelCrossEntropy", [P, LABELS], {}, LOSSES),
    ("AveragedLoss", [X], {}, X.mean()),
    ("ReduceSum", [X], {"axes": [0]}, X.sum(0, keepdims=True)),
    ("ReduceMean", [X], {"axes": [1], "keepdims": 0}, X.mean(1)),
    ("Transpose", [X], {}, X.T),
    ("Reshape", [X], {"shape": [0, 2, -1]}, X.reshape(3, 2, 2)),
    ("Gather", [X, np.array([[2, -1], [0, 2]])], {}, X[[[2, -1], [0, 2]], :]),
    ("Gather", [X, np.array([1, 1])], {"axis": 1}, X[:, [1, 1]]),
    ("ArgMax", [X], {"keepdims": 0}, X.argmax(1)),
    ("Accuracy", [X, X.argsort(1)[:, -2]], {"top_k": 2}, np.float32(1)),
    ("Shape", [X], {}, np.array([3, 4])),
]


def build_forward_net(op_type, inputs, arguments):
    """Feed `inputs`, and return a net with the operator and the output blob to check."""
    names = [f"in{index}" for index in range(len(inputs))]
    for name, array in zip(names, inputs, strict=True):
        workspace.FeedBlob(name, array)
    net = core.Net("case")
    outputs = getattr(net, op_type)(names, **arguments)
    if not isinstance(outputs, tuple):
        return net, outputs
    return net, outputs[0] if op_type == "Reshape" else outputs[-1]


def check_gradients(op_type, inputs, arguments, output_shape):
    """Compare the gradient of each float input with a central difference in a random direction."""
    seed = RNG.normal(size=output_shape)
    net, output = build_forward_net(op_type, inputs, arguments)
    workspace.FeedBlob("seed", seed)
    gradient_blobs = net.AddGradientOperators({output: "seed"})
    workspace.RunNetOnce(net)
    gradients = {
        index: fetch_dense_gradient(workspace.current(), gradient_blobs[f"in{index}"], array)
        for index, array in enumerate(inputs)
        if array.dtype.kind == "f"
    }

    def compute_loss(index, offset):
        shifted_inputs = list(inputs)
        shifted_inputs[index] = inputs[index] + offset
        net, output = build_forward_net(op_type, shifted_inputs, arguments)
        workspace.current().run(net, "numpy")
        return (workspace.FetchBlob(output) * seed).sum()

    for index, gradient in gradients.items():
        direction = RNG.normal(size=gradient.shape)
        derivative = (compute_loss(index, 1e-6 * direction) - compute_loss(index, -1e-6 * direction)) / 2e-6
        assert (gradient * direction).sum() == pytest.approx(derivative, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize(("op_type", "inputs", "arguments", "expected"), CASES, ids=[case[0] for case in CASES])
def test_operator_matches_formula(op_type, inputs, arguments, expected):
    net, output = build_forward_net(op_type, inputs, arguments)
    workspace.RunNetOnce(net)
    np.testing.assert_allclose(workspace.FetchBlob(output), np.asarray(expected), rtol=1e-12, strict=True)
    if expected.dtype == np.float64:
        check_gradients(op_type, inputs, arguments, expected.shape)


def test_backward_pass_saves_overwritten_blobs():
    net = core.Net("n")
    net.Sqr("x", "x")
    net.Mul(["x", "w"], "h")
    net.Mul(["h", "w"], "h")
    gradients = net.AddGradientOperators([net.SumElements("h", "loss")])
    workspace.FeedBlob("x", [3.0])
    workspace.FeedBlob("w", [2.0])
    workspace.RunNetOnce(net)
    assert (gradients["x"], gradients["w"]) == ("x_grad", "w_grad")
    assert workspace.FetchBlobs(["x_grad", "w_grad"]) == [24, 36]


@pytest.mark.parametrize(
    ("op_type", "arguments", "mean", "std"),
    [
        ("UniformFill", {"min": -1.0, "max": 3.0}, 1, 4 / 12**0.5),
        ("UniformIntFill", {"min": 1, "max": 6}, 3.5, (35 / 12) ** 0.5),
        ("GaussianFill", {"mean": 2.0, "std": 0.5}, 2, 0.5),
        ("XavierFill", {}, 0, 1 / 20),
        ("MSRAFill", {}, 0, 1 / 10),
    ],
)
def test_random_fill_has_expected_moments(op_type, arguments, mean, std):
    workspace.current().seed(1)
    workspace.RunOperatorOnce(core.CreateOperator(op_type, [], "x", shape=[200, 400], **arguments))
    x = workspace.FetchBlob("x").astype(float)
    assert abs(x.mean() - mean) < 0.02 * std
    assert x.std() == pytest.approx(std, rel=0.02)
    assert abs(np.corrcoef(x[:, 1:].ravel(), x[:, :-1].ravel())[0, 1]) < 0.02


@operator()
def Swish(x, *, beta: float = 1.0):
    return x / (1 + np.exp(-beta * x))


class SwishPlugin:
    @hooks.hookimpl
    def netbuilder_operators(self):
        return [Swish]


def test_plugin_operator_is_compiled_and_has_gradient(backend):
    plugin = SwishPlugin()
    hooks.manager().register(plugin)
    try:
        net, output = build_forward_net("Swish", [X], {"beta": 2.0})
        workspace.RunNetOnce(net)
        np.testing.assert_allclose(workspace.FetchBlob(output), X / (1 + np.exp(-2 * X)))
        assert bool(workspace.explain(net).interpreted) == (backend == "numpy")
        check_gradients("Swish", [X], {"beta": 2.0}, X.shape)
    finally:
        hooks.manager().unregister(plugin)
    assert not core.IsOperator("Swish")
