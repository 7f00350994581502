"""The source of a program rebuilds an equivalent one."""

import copy
import textwrap

import numpy as np
import pytest
from cell_comparison import assert_same_value
from generated import INPUTS, SEEDS, VARIABLES, generate_program

import netbuilder
from netbuilder import core, proto, workspace
from netbuilder.control import Do, DoWhile, For, LocalSession, NetBuilder, Switch, Task, TaskGroup, build_cell, ops
from netbuilder.errors import BuildError
from netbuilder.printer import to_source

SPECIAL_NAMES = ["<script>", 'say "hi"', "it's", "two\nlines", "重み", "ﬁ", "class", "np", "a\\b", "{x}"]


def run_in_new_workspace(build_program, blobs, feeds):
    workspace.ResetWorkspace()
    for name, value in (feeds or {}).items():
        workspace.FeedBlob(name, value)
    workspace.RunPlan(build_program())
    return [workspace.current().peek(blob) for blob in blobs]


def check_round_trip(program, blobs, feeds=None):
    """Assert that `program` and its source compute the same `blobs`, and return the source."""
    source = to_source(program)
    expected_values = run_in_new_workspace(lambda: program, blobs, feeds)
    actual_values = run_in_new_workspace(lambda: build_cell(source, {}).program, blobs, feeds)
    for blob, actual, expected in zip(blobs, actual_values, expected_values, strict=True):
        expected_array = expected.as_array() if hasattr(expected, "as_array") else expected
        assert_same_value(actual, expected_array, f"{blob} after\n{source}")
    return source


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_generated_program_survives_a_round_trip(seed):
    check_round_trip(build_cell(generate_program(seed, 3), {"np": np, **copy.deepcopy(INPUTS)}).program, VARIABLES[:5])


def test_staged_python_decompiles_to_its_original_source(notebook):
    source = textwrap.dedent("""\
        import numpy as np

        v = np.array([0.1, -2.0, 3.0], np.float32)
        total = 0
        for i in range(2, 20, 3):
            if i % 2 == 0:
                total += np.sum(v[1:] * i, axis=0) ** (-2)
            else:
                v[i % 3] = -total
            if total > 100:
                break
        while abs(total) > 1:
            total /= 2
        """)
    assert check_round_trip(notebook.build(source), ["v", "total", "i"]) == source


def test_training_with_gradients_through_a_loop(notebook, capsys):
    notebook["xs"] = np.random.default_rng(0).normal(size=(600, 2))
    source = """
        from netbuilder.layers import AdamOptimizer
        w, losses, optimizer, rng = np.eye(2), [], AdamOptimizer(0.1), np.random.default_rng()
        for step in range(3):
            h = rng.normal(size=2)
            for x in xs[:4]:
                h = np.tanh(w @ h + x + ops.UniformFill([], shape=[2]))
            loss = (h * h).sum()
            optimizer.step(loss, w)
            losses.append(loss)
            print(f"{step}: {loss:.3f}")
    """
    check_round_trip(notebook.build(source, seed=0), ["w", "losses"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    assert lines[:3] == lines[3:]


def test_blocks_of_ops_become_python():
    with NetBuilder() as builder:
        total = ops.Const(0, "total")
        n = ops.Copy("n", "count")
        with ops.loop(5) as outer:
            with ops.loop(n):
                ops.Add([total, outer.iter()], total)
                ops.stop_if(ops.GT([total, ops.Const(20)]))
            with ops.If(ops.GT([total, ops.Const(5)], "large")) as branch:
                ops.Add([total, total], total)
            with branch.Else():
                ops.Add([total, ops.Const(1)], total)
    outputs = sorted({blob for op in list_operators(builder) for blob in op.output})
    source = check_round_trip(builder, outputs, {"n": 3})
    assert "in range(5):" in source
    assert "if large:" in source
    assert "while" not in source
    assert "ops.step" not in source


def test_control_functions():
    init, count, test, double = map(core.Net, ["init", "count", "test", "double"])
    x = init.Const(1, "x")
    count.Iter(x, x)
    double.Add([x, x], x)
    test.AddExternalOutput(test.LT([x, test.Const(30)]))
    step = Do(
        "all",
        init,
        For("for", count, 3),
        DoWhile("while", test, double),
        Switch("switch", (test, double), (init.Const(True), count)),
    )
    source = check_round_trip(step, [x])
    assert "while True:" in source
    assert "if " in source


def test_control_flow_operators_become_python():
    with NetBuilder() as builder:
        x = ops.Const(0, "x")
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([x, ops.Const(9)])
            with ops.IfNet(ops.EQ([x, ops.Const(2)])):
                ops.Add([x, ops.Const(5)], x)
            with ops.Else():
                ops.Add([x, ops.Const(1)], x)
    source = check_round_trip(builder, [x])
    assert "while " in source
    assert "else:" in source
    assert "Do" not in source


def test_tasks_keep_their_threads_and_workspaces():
    with TaskGroup() as group, Task(num_instances=3):
        with ops.task_init():
            counter = ops.CreateCounter([])
        with ops.task_reporter(10_000):
            ops.CountUp(counter)
        with ops.loop(4):
            ops.CountUp(counter)
        with ops.task_exit():
            ops.Add(["total", ops.RetrieveCount(counter)], "total")
    source = check_round_trip(LocalSession.compile(group).rounds[0]["local"], ["total"], {"total": np.int64(0)})
    assert workspace.FetchBlob("total") == 15
    assert "num_concurrent_instances=3" in source


def test_a_stop_blob_that_starts_without_a_value():
    first = core.Net("first")
    second = core.Net("second")
    first.Iter("x", "x")
    stop = second.GT(["x", second.Const(3)])
    check_round_trip(
        core.execution_step("loop", [first, second], should_stop_blob=stop), ["x", stop], {"x": np.int64(0)}
    )


def test_special_characters_in_names_and_arguments_are_escaped():
    net = core.Net("'''\n")
    for name in SPECIAL_NAMES:
        net.GivenTensorStringFill([], name, shape=[2], values=[name, b"\xff"])
    net.GivenTensorFill([], "floats", shape=[4], values=[0.1, -0.0, np.inf, np.nan])
    net.GivenTensorFill([], "many", shape=[5000], values=np.linspace(0, 1, 5000))
    net.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data * 2))("many", "twice")
    check_round_trip(net, [*SPECIAL_NAMES, "floats", "twice"])


def test_seeds_of_nets_and_of_repeated_operators_are_kept():
    first, second, third = map(core.Net, ["first", "second", "third"])
    first.UniformFill([], "a", shape=[3])
    first.GaussianFill([], "b", shape=[3])
    second.Dropout("b", ["c", "mask"], ratio=0.5, is_test=0)
    second.UniformFill([], "d", shape=[3])
    third.UniformFill([], "e", shape=[3], random_seed=7)
    first.set_rand_seed(1, sequence_seed=False)
    second.set_rand_seed(1, sequence_seed=False)
    loop = core.execution_step("loop", [second, first], num_iter=3)
    check_round_trip(first, ["a", "b"])
    check_round_trip(
        core.execution_step("all", [core.execution_step("start", [first, third, third]), loop]), list("abcde")
    )


def list_operators(program):
    return [op for net in program.Nets() for op in net.Proto().op]


def test_the_device_of_a_net_moves_to_its_operators():
    net = core.Net("net")
    net.Tanh(net.Relu(net.Const([1.0], "x"), "y"), "z", device_option=core.DeviceOption(proto.CPU))
    net.PyOperator(["z", "z"], "w", op="add")
    net.RunAllOnGPU(1)
    options = {op.type: op.device_option for op in list_operators(build_cell(to_source(net), {}).program)}
    assert [(options[name].device_type, options[name].device_id) for name in ("Relu", "PyOperator")] == [(1, 1)] * 2
    assert options["Tanh"].HasField("device_type")
    assert options["Tanh"].device_type == proto.CPU


def test_an_unsupported_argument_is_not_dropped():
    net = core.Net("net")
    net.LeakyRelu(net.Const([-1.0]), "y", arg=[core.MakeArgument("use_cudnn", 1), core.MakeArgument("alpah", 0.5)])
    assert "use_cudnn" not in to_source(net)
    with pytest.raises(BuildError, match="no argument 'alpah'"):
        build_cell(to_source(net), {})


def test_the_source_of_an_untrusted_net_stays_confined(tmp_path):
    workspace.ResetWorkspace(tmp_path / "root")
    net = core.Net("net")
    net.Save(net.Const(1), [], db="../outside")
    netbuilder.save(net, tmp_path / "net.pb")
    with pytest.raises(PermissionError):
        workspace.RunPlan(build_cell(to_source(netbuilder.load(tmp_path / "net.pb")), {}).program)


def test_a_python_operator_inside_a_do_keeps_its_blobs():
    inner = core.Net("inner")
    inner.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data * 2))("inner_x", "inner_y")
    net = core.Net("net")
    scope = net.CreateScope([], "scope")
    options = {"net": inner.Proto(), "inner_blobs": ["inner_x", "inner_y"], "outer_blobs_idx": [0, 1]}
    net.Do([net.Const([3.0], "x"), scope], ["y", scope], **options)
    check_round_trip(net, ["y"])


def test_print_keeps_flush(notebook):
    assert "flush=True" in to_source(notebook.build("for i in range(2):\n    print(i, flush=True)"))
