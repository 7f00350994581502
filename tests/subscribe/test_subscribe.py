"""Side effects run on each value of a blob, and change nothing else."""

import collections
import time

import numpy as np
import pytest

import netbuilder
from netbuilder import core, proto, workspace
from netbuilder.control import LocalSession, NetBuilder, Task, TaskGroup, final_output, ops
from netbuilder.errors import BuildError, RunError
from netbuilder.subscribe import callback, subscribe, unsubscribe


class Log(list):
    @property
    def effect(self):
        return callback(lambda value: self.append(value.tolist()))


@pytest.fixture
def log(backend):
    return Log()


def build_square_net():
    net = core.Net("squares")
    c = net.Add([net.Const(1), net.Const(2)], "c")
    return net, c, net.Mul([c, c], "d")


def increment_effect_count(blob):
    ops.Add(["effect_count", ops.Const(1)], "effect_count")


def test_effect_runs_once_for_each_write(log):
    net, c, d = build_square_net()
    net.Add([c, d], c)
    net.Const(7, "unread")
    assert subscribe([c, "unread"], log.effect) == [c, "unread"]
    workspace.RunNetOnce(net)
    assert log == [3, 12, 7] and workspace.FetchBlobs([c, d]) == [12, 9] and len(net) == 6


def test_nested_blobs_are_returned_unchanged(log):
    net, c, d = build_square_net()
    pair, list_subclass = collections.namedtuple("pair", "a b"), type("ListSubclass", (list,), {})
    for blobs in (pair(c, [d]), collections.OrderedDict(x=(c,)), list_subclass([c, c]), [], {}):
        result = subscribe(blobs, (effect for effect in [log.effect]))
        assert type(result) is type(blobs) and result == blobs
    workspace.RunNetOnce(net)
    assert log == [3, 3, 3, 3, 9]


@pytest.mark.parametrize("invalid", [None, 1.5, {"c"}, proto.OperatorDef()])
def test_failed_subscribe_changes_nothing(log, invalid):
    net, c, d = build_square_net()
    with pytest.raises(TypeError, match="expected blobs"):
        subscribe([c, invalid], log.effect)
    with pytest.raises(ValueError, match="does not use a blob 'dd'"):
        subscribe([c, "dd"], log.effect, within=net)
    with pytest.raises(ValueError, match="must not write"):
        subscribe(c, [log.effect, lambda x: x.Add([x], x)])
    with pytest.raises(ValueError, match="reads 'd', which is computed from"):
        subscribe(c, [log.effect, lambda x: x.Add([d])])
    with pytest.raises(ValueError, match="adds to the net"):
        subscribe(c, [log.effect, lambda x: net.Copy(x)])
    workspace.RunNetOnce(net)
    assert log == [] and len(net) == 4


def test_effects_run_in_subscription_order(log):
    net, c, _ = build_square_net()
    subscribe(c, [lambda x: [x.Copy([])], lambda x: [], lambda x: ops.Copy(x, "first")])
    subscribe(c, [])
    subscribe(c, lambda x: [ops.Add(["first", x], "second")][1:])
    subscribe("c", [log.effect, callback(lambda _: log.append("last"))], within=net)
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob("second") == 6 and log == [3, "last"]
    with pytest.warns(UserWarning, match="wrap it in `callback`"):
        subscribe(c, [].append)


def test_effects_on_two_outputs_of_one_operator(log):
    net = core.Net("n")
    a, b = net.Split(net.Const([1, 2]), ["a", "b"], axis=0)
    subscribe(b, log.effect)
    subscribe(a, log.effect)
    workspace.RunNetOnce(net)
    assert log == [[2], [1]]


def test_subscription_covers_later_operators_and_earlier_copies(log):
    net, c, _ = build_square_net()
    plan, session = core.Plan(core.execution_step("twice", net, num_iter=2)), LocalSession()
    compiled = session.compile(net)
    workspace.CreateNet(net)
    workspace.RunNet(net)
    workspace.RunPlan(plan)
    subscribe(c, log.effect, within=net)
    workspace.RunNet(net)
    workspace.RunNet(net, 2)
    workspace.RunPlan(plan)
    workspace.RunPlan(plan.Proto())
    session.run(compiled)
    assert log == [3] * 8
    net.Mul([c, c], c)
    workspace.RunNetOnce(net.Proto())
    assert log[8:] == [3, 9]


def test_subscription_within_a_plan_does_not_cover_its_nets_elsewhere(log):
    net, c, _ = build_square_net()
    plan = core.Plan(core.execution_step("once", net))
    subscribe(c, log.effect, within=plan)
    workspace.RunNetOnce(net)
    assert log == []
    workspace.RunPlan(core.execution_step("outer", plan, num_iter=2))
    assert log == [3, 3]


def test_within_accepts_the_proto_of_a_net(log):
    net, c, _ = build_square_net()
    subscribe(c, log.effect, within=net.Proto())
    workspace.RunNetOnce(net)
    assert log == [3]


def test_default_target_is_the_latest_writer(log):
    (old, _, _), (new, c, _) = build_square_net(), build_square_net()
    reader = core.Net("reader")
    reader.Copy(c)
    subscribe(c, log.effect)
    for net in (old, new, reader):
        workspace.RunNetOnce(net)
    assert log == [3]
    with pytest.raises(BuildError, match="no program uses"):
        subscribe("unknown", log.effect)


def test_loops_branches_and_stops(log):
    with NetBuilder() as builder:
        with ops.loop(10) as loop:
            with ops.If(ops.EQ([ops.Mod(loop.iter(), divisor=2), ops.Const(0)])):
                ops.Copy(loop.iter(), "even")
            ops.stop_if(ops.GE([loop.iter(), ops.Const(4)], "enough"))
            ops.Copy(loop.iter(), "late")
        subscribe("late", callback(lambda value: log.append(-value)))
    subscribe("even", log.effect)
    subscribe(loop.stop_blob_name, callback(lambda value: value and log.append("stop")), within=builder)
    workspace.RunPlan(builder)
    assert log == [0, 0, -1, 2, -2, -3, 4, "stop"]


def test_effects_run_in_nested_nets_and_access_outer_blobs(log):
    with NetBuilder() as builder:
        x, effect_count = ops.Const(0, "x"), ops.Const(0, "effect_count")
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([x, ops.Const(4)])
            ops.Add([x, ops.Const(1)], x)
            with ops.IfNet(ops.EQ([x, ops.Const(2)])):
                ops.Add([x, ops.Const(1, "local")], x)
    subscribe("local", callback(lambda _: log.append("local")))
    subscribe(x, [log.effect, lambda _: ops.Const(0, "seen")])
    subscribe("local", increment_effect_count)
    workspace.RunPlan(builder)
    assert log == [0, 1, 2, "local", 3, 4] and workspace.FetchBlobs([effect_count, "seen"]) == [1, 0]


def test_effects_run_in_the_workspace_of_each_instance(log):
    with TaskGroup() as group, Task(num_instances=4):
        with ops.task_init():
            total = ops.CreateCounter([])
        with ops.loop(25) as loop:
            doubled = ops.Mul([loop.iter(), ops.Const(2)])
        with ops.task_exit():
            output = final_output(ops.RetrieveCount(total))
    subscribe(doubled, [lambda x: log.effect(x.Negative([])), lambda _: ops.CountUp(total)], within=group)
    LocalSession().run(group)
    assert output.fetch() == 100 and sorted(log) == sorted([-2 * n for n in range(25)] * 4)


def test_effect_on_fed_blob_runs_before_the_first_read_of_each_net(log):
    first, second = core.Net("first"), core.Net("second")
    first.Mul(["fed", first.Copy("fed")], "out")
    second.Copy("fed")
    step = core.execution_step("both", [first, second])
    workspace.FeedBlob("fed", 5)
    subscribe("fed", log.effect, within=step)
    workspace.RunPlan(step)
    assert log == [5, 5]


def test_effect_on_parameter_runs_on_initialization_and_updates(log):
    init, train, serve = core.Net("init"), core.Net("train"), core.Net("serve")
    w = init.Const(1.0, "w")
    train.Add([w, w], w)
    serve.Copy(w)
    all_steps = core.execution_step("all", [init, core.execution_step("loop", train, num_iter=2), serve])
    subscribe(w, log.effect, within=all_steps)
    workspace.RunPlan(all_steps)
    subscribe(w, log.effect, within=serve)
    workspace.RunNetOnce(serve)
    assert log == [1, 2, 4, 4]


def test_names_and_devices(backend, tmp_path):
    net = core.Net("n")
    with core.DeviceScope(core.DeviceOption(proto.CPU, node_name="remote", random_seed=3)):
        x = net.Add([net.Const(1, "in/x")] * 2, "in/x")
    with core.NameScope("elsewhere"):
        subscribe(x, lambda blob: blob.Negative([]))
    netbuilder.save(net, tmp_path / "net.pb")
    effects = [op for op in netbuilder.load(tmp_path / "net.pb").Proto().op if op.type == "Negative"]
    assert len({op.output[0] for op in effects}) == 2
    for op in effects:
        assert op.output[0].startswith("in/x/subscription/")
        assert op.device_option == core.DeviceOption(proto.CPU, node_name="remote")


@pytest.mark.parametrize("op_type", ["CreateBlobsQueue", "CreateCounter", "CreateMutex", "CreateScope"])
def test_non_tensor_blob_is_skipped_with_a_warning(log, op_type):
    net = core.Net("n")
    blob = getattr(net, op_type)([])
    with pytest.warns(UserWarning, match="not a tensor"):
        assert subscribe(blob, log.effect) is blob
    workspace.RunNetOnce(net)
    assert log == []


def test_effects_run_only_for_dequeued_values(log):
    net = core.Net("n")
    queue, x = net.CreateBlobsQueue([], capacity=2), net.Const(4, "x")
    net.SafeEnqueueBlobs([queue, x], [x, "full"])
    net.CloseBlobsQueue(queue, [])
    for _ in range(2):
        net.SafeDequeueBlobs(queue, ["y", "stop"])
    subscribe([x, "y", "stop"], log.effect, within=net)
    workspace.RunNetOnce(net)
    assert log == [4, 4, False, True]


def test_effect_ignores_writes_to_an_alias(log):
    net = core.Net("n")
    x = net.Const(1, "x")
    other = net.Alias(x)
    net.Add([other, other], other)
    subscribe(x, log.effect)
    workspace.RunNetOnce(net)
    assert log == [1]


def test_effects_trigger_nothing_and_get_no_gradients(log):
    net = core.Net("n")
    x, y = net.Const(2.0, "x"), net.Const(1.0, "y")
    loss = net.Mul([x, x], "loss")
    subscribe(x, lambda blob: ops.Add([blob, blob], y))
    subscribe(y, log.effect)
    gradient = net.AddGradientOperators([loss])[x]
    workspace.RunNetOnce(net)
    assert log == [1] and workspace.FetchBlob(gradient) == 4


def test_effect_does_not_change_the_random_stream(notebook, backend):
    notebook.run("for i in range(3):\n    x = ops.UniformFill([], shape=[2])", seed=1)
    before = np.array(notebook["x"])
    subscribe("x", lambda x: x.UniformFill([]))
    workspace.RunPlan(notebook.program)
    assert np.array_equal(notebook["x"], before)


def test_failing_effect_fails_the_run(backend):
    net, c, d = build_square_net()
    subscribe(c, lambda x: ops.Assert(x.LT([ops.Const(0)]), [], error_msg="too large"))
    with pytest.raises(RunError, match=r"too large\n  at test_subscribe.py, line \d+"):
        workspace.RunNetOnce(net)
    assert workspace.current().peek(d, required=False) is None


def test_export(backend, tmp_path):
    net, c, _ = build_square_net()
    subscribe(c, lambda x: x.Negative([], "minus"))
    netbuilder.save(net, tmp_path / "net.pb")
    workspace.RunNetOnce(netbuilder.load(tmp_path / "net.pb"))
    assert workspace.FetchBlob("minus") == -3
    subscribe(c, effect := callback(print), within=net)
    with pytest.raises(BuildError, match="calls Python, which a file cannot hold"):
        netbuilder.save(net, tmp_path / "net.pb")
    unsubscribe(c, effect, within=net)
    netbuilder.save(net, tmp_path / "again.pb")
    assert (tmp_path / "again.pb").read_bytes() == (tmp_path / "net.pb").read_bytes()


def test_inside_a_cell(notebook, log):
    notebook.update(subscribe=subscribe, effect=log.effect)
    source = "subscribe('x', [effect, lambda b: ops.Copy(b, 'last')])\nfor i in range(3):\n    x = i * 2"
    notebook.run(source).run(source)
    assert log == [0, 2, 4] * 2 and workspace.FetchBlob("last") == 4
    with pytest.raises(BuildError, match="can never run"):
        notebook.run("subscribe('nothing', effect)\ny = 1")


def test_subscribe_and_unsubscribe_during_a_live_run(notebook, backend):
    workspace.FeedBlob("effect_count", np.int64(0))
    run = workspace.current().start(notebook.build("n, total = 0, 0\nwhile True:\n    n += 1\n    total += 2"))
    while (notebook["n"].peek() or 0) < 1000:
        time.sleep(0.01)
    with pytest.raises(RunError, match="'missing', which does not exist"):
        subscribe("n", lambda _: ops.Copy("missing"))
    subscribe("n", increment_effect_count)
    while workspace.FetchBlob("effect_count") < 1000:
        assert not run.wait(0.01)
    unsubscribe("n")
    time.sleep(0.1)
    effect_count, iteration_count = workspace.FetchBlobs(["effect_count", "n"])
    while notebook["n"] < iteration_count + 1000:
        assert not run.wait(0.01)
    run.stop()
    assert workspace.FetchBlob("effect_count") == effect_count and 2 * notebook["n"] - notebook["total"] in (0, 2)
