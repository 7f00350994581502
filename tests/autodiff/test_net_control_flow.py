"""`AddGradientOperators` through If, While and Do."""

import pathlib

import numpy as np
import pytest
from program_ir_helpers import NET_INPUTS, generate_net, run_net

import netbuilder
from netbuilder import core, proto, workspace
from netbuilder.control import NetBuilder, ops
from netbuilder.errors import BuildError, NetBuilderError
from netbuilder.proto.arguments import walk_operators


def build_net(emit_operators):
    with NetBuilder(initial_scope=["x", "w"], _use_control_ops=True) as builder:
        emit_operators(core.BlobReference("x"), core.BlobReference("w"))
    net = core.Net("merged")
    for child in builder.get():
        net.AppendNet(child)
    return net


def assert_gradients_match(create_net, result_blob, inputs):
    """Compare the gradients of the sum of `result_blob` with central differences."""
    forward_net = create_net()
    net = create_net()
    gradient_blobs = net.AddGradientOperators([result_blob])
    result, *gradients = run_net(net, inputs, [result_blob, gradient_blobs["x"], gradient_blobs["w"]])

    def compute_result(**changed_inputs):
        return run_net(forward_net, inputs | changed_inputs, [result_blob])[0].sum()

    assert result.sum() == pytest.approx(compute_result())
    for name, gradient in zip("xw", gradients, strict=True):
        value = inputs[name]
        steps = 1e-6 * np.eye(value.size).reshape(-1, *value.shape)
        differences = [
            compute_result(**{name: value + step}) - compute_result(**{name: value - step}) for step in steps
        ]
        np.testing.assert_allclose(gradient, np.reshape(differences, value.shape) / 2e-6, rtol=1e-5, atol=1e-7)


def emit_is_positive(x):
    return ops.GT([ops.SumElements(x), ops.Const(0.0, dtype=np.float64)])


def emit_counted_loop(iteration_count, emit_body):
    count = ops.Const(0)
    with ops.WhileNet():
        with ops.Condition():
            ops.LT([count, ops.Const(iteration_count)])
        emit_body()
        ops.Add([count, ops.Const(1)], count)


def emit_if_else(x, w):
    y = ops.Copy(x, "y")
    with ops.IfNet(emit_is_positive(x)):
        ops.Mul([ops.Sin(x), w], y)
    with ops.Else():
        ops.Add([ops.Sqr(y), x], y)


def emit_if(x, w):
    y = ops.Mul([x, w], "y")
    with ops.IfNet(emit_is_positive(x)):
        ops.Mul([y, y], y)
    ops.Tanh(y, y)


def emit_recurrence(x, w):
    y = ops.Copy(x, "y")
    emit_counted_loop(4, lambda: ops.Tanh(ops.Add([ops.Mul([y, w]), x]), y))


def emit_zero_iterations(x, w):
    y = ops.Mul([x, w], "y")
    emit_counted_loop(0, lambda: ops.Sqr(y, y))


def emit_update_in_condition(x, w):
    y = ops.Sqr(x, "y")
    with ops.WhileNet():
        with ops.Condition():
            ops.Add([y, ops.Sqr(w)], y)
            ops.LT([ops.SumElements(y), ops.Const(30.0, dtype=np.float64)])
        ops.Scale(y, y, scale=1.5)


def emit_nested_swaps(x, w):
    y = ops.Copy(x, "y")
    other = ops.Copy(w)

    def emit_body():
        with ops.IfNet(emit_is_positive(y)):
            previous = ops.Copy(y)
            ops.Mul([other, w], y)
            ops.Sin(previous, other)
        with ops.Else():
            ops.Sub([other, y], y)

    emit_counted_loop(2, lambda: emit_counted_loop(3, emit_body))


def emit_growing_shapes(x, w):
    y = ops.Mul([x, w], "y")
    emit_counted_loop(3, lambda: ops.Concat([ops.Sin(y), w], [y, "split_info"], axis=0))


def emit_gather(x, w):
    y = ops.Copy(x, "y")
    emit_counted_loop(3, lambda: ops.Mul([ops.Gather([y, ops.Const([1, 1])]), ops.Gather([w, ops.Const([1, 0])])], y))


def emit_overwrite_with_integers(x, w):
    y = ops.Mul([x, w], "y")

    def emit_body():
        with ops.IfNet(emit_is_positive(x)):
            ops.Const([1, 2], y)
        ops.Sqr(ops.Cast(ops.Copy(y), to=proto.TensorProto.DOUBLE), result)

    result = ops.Copy(y)
    emit_counted_loop(1, emit_body)
    ops.Copy(result, y)


def emit_scalar_selection(x, w):
    total = ops.SumElements(x)
    scale = ops.SumElements(w)
    emit_counted_loop(3, lambda: ops.Where([emit_is_positive(total), ops.Mul([total, scale]), ops.Cos(total)], total))
    ops.Copy(total, "y")


BASIC_PROGRAMS = [emit_if_else, emit_if, emit_recurrence, emit_zero_iterations, emit_update_in_condition]
OTHER_PROGRAMS = [
    emit_nested_swaps,
    emit_growing_shapes,
    emit_gather,
    emit_overwrite_with_integers,
    emit_scalar_selection,
]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("emit_operators", BASIC_PROGRAMS + OTHER_PROGRAMS)
def test_gradients_match_finite_differences(backend, emit_operators, sign):
    inputs = {"x": sign * np.array([0.3, 0.8]), "w": np.array([0.7, -0.4])}
    assert_gradients_match(lambda: build_net(emit_operators), "y", inputs)


@pytest.mark.parametrize("seed", range(20))
def test_generated_net(seed):
    assert_gradients_match(lambda: generate_net(seed), "y", NET_INPUTS)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("emit_operators", BASIC_PROGRAMS)
def test_a_backward_pass_can_be_differentiated(emit_operators, shape):
    def create_net():
        net = build_net(emit_operators)
        net.Sqr(net.AddGradientOperators(["y"])["x"], "squared_gradient")
        return net

    assert_gradients_match(create_net, "squared_gradient", {"x": np.full(shape, 0.3), "w": np.full(shape, 0.7)})


def test_the_forward_operator_is_unchanged_and_no_tape_outlives_the_run():
    net = build_net(emit_recurrence)
    loop = proto.OperatorDef()
    loop.CopyFrom(net.Proto().op[-1])
    net.AddGradientOperators(["y"])
    assert loop in net.Proto().op

    run_net(net, NET_INPUTS, [])
    tapes = [op.output[0] for op in net.Proto().op if op.type == "PyForget"]
    assert tapes
    for tape in tapes:
        with pytest.raises(NetBuilderError, match="no value"):
            workspace.FetchBlob(tape)


def test_a_body_that_cannot_be_repeated_is_rejected():
    def emit_noisy_loop(x, w):
        y = ops.Copy(x, "y")
        emit_counted_loop(2, lambda: ops.Add([y, ops.GaussianFill(y)], y))

    with pytest.raises(BuildError, match="GaussianFill cannot"):
        build_net(emit_noisy_loop).AddGradientOperators(["y"])


def test_a_gradient_do_restores_the_blobs_of_the_latest_forward_do(backend):
    def make_do(inner_net, is_gradient, **arguments):
        blobs = ["x", "product", "scope"]
        bindings = {"inner_blobs": blobs[:2], "outer_blobs_idx": [0, 1]}
        op = core.CreateOperator("Do", blobs, blobs, net=inner_net.Proto(), **bindings, **arguments)
        op.is_gradient_op = is_gradient
        return op

    forward = core.Net("forward")
    forward.Add(["x", forward.Sqr("x", "square")], "x")
    backward = core.Net("backward")
    backward.Sub([backward.Mul(["product", "square"]), "x"], "product")
    test = core.Net("test")
    test.HasScope("scope", "has_scope")

    net = core.Net("net")
    net.Const(2, "x")
    net.Const(1, "product")
    net.CreateScope([], "scope")
    net.Const(True, "has_scope")
    net.append([make_do(forward, is_gradient=False, copy_external_blobs=1)] * 2)
    net.While("has_scope", [], cond_net=test.Proto(), loop_net=proto.NetDef(op=[make_do(backward, is_gradient=True)]))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlobs(["x", "product"]) == [42, (1 * 36 - 6) * 4 - 2]


def test_a_stored_gradient_that_uses_push_pass_still_runs(backend):
    """The file has format version 1, and holds `y = x * w ** 3` as a While operator with its backward pass."""
    net = netbuilder.load(pathlib.Path(__file__).with_name("while_gradient_v1.pb"))
    assert any(op.type == "PushPass" for op in walk_operators(net.Proto().op))
    assert run_net(net, {"x": np.array(5.0), "w": np.array(2.0)}, ["y", "w_grad"]) == [40, 60]
