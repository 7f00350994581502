"""Steps, thread_count, errors and workspaces at run time."""

import _thread
import threading

import numpy as np
import pytest
from net_helpers import create_condition_net, create_failing_net, create_increment_net, feed_blobs, fetch_lists

from netbuilder import core, proto, workspace
from netbuilder.control import Task, TaskGroup, ops
from netbuilder.core import BlobReference, Net
from netbuilder.core import execution_step as step
from netbuilder.errors import RunError

pytestmark = pytest.mark.usefixtures("backend")
STOP = BlobReference("stop")


def build_stop_net(name, limit):
    return create_condition_net(name, "GE", limit, STOP)


def build_count_net():
    net = Net("count")
    net.CountUp("counter")
    return net


@pytest.fixture
def read_counter():
    def read_counter():
        workspace.RunOperatorOnce(core.CreateOperator("RetrieveCount", "counter", "count"))
        return workspace.FetchBlob("count")

    workspace.RunOperatorOnce(core.CreateOperator("CreateCounter", [], "counter"))
    return read_counter


@pytest.mark.parametrize(("iteration_count", "expected"), [(None, 1), (3, 3), (0, 0), (-2, 0)])
def test_num_iter(iteration_count, expected):
    feed_blobs(a=0)
    workspace.RunPlan(step("s", create_increment_net("a"), num_iter=iteration_count))
    assert fetch_lists("a") == [expected]


def test_stop_blob_is_read_after_each_child_and_never_reset():
    feed_blobs(a=0, b=0)
    loop = step(
        "loop", [create_increment_net("a"), build_stop_net("a", 3), create_increment_net("b")], should_stop_blob=STOP
    )
    workspace.RunPlan(loop)
    assert fetch_lists("a", "b") == [3, 2]
    workspace.RunPlan(loop)
    assert fetch_lists("a", "b") == [4, 2]


def test_only_once():
    feed_blobs(a=0, stop=[[False]])
    workspace.RunPlan(
        step("once", [create_increment_net("a"), create_increment_net("a")], should_stop_blob=STOP, only_once=True)
    )
    assert fetch_lists("a") == [2]


@pytest.mark.parametrize("value", [1, [True, True], np.zeros(0, bool)])
def test_stop_blob_must_be_a_single_bool(value):
    feed_blobs(a=0, stop=value)
    with pytest.raises(RunError, match="single bool"):
        workspace.RunPlan(step("s", create_increment_net("a"), should_stop_blob=STOP))
    assert fetch_lists("a") == [1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"network": ["missing"]}, "unknown net"),
        ({"network": ["n"], "substep": [{}]}, "both nets and substeps"),
        ({"network": ["n"], "only_once": False}, "no should_stop_blob"),
        ({"network": ["n"], "should_stop_blob": "absent"}, "does not exist"),
        ({"network": ["n"], "should_stop_blob": "stop", "num_iter": 2}, "both num_iter"),
        ({"should_stop_blob": "stop"}, "never end"),
        ({"network": ["n"], "report_net": "n"}, "report_interval"),
    ],
)
def test_invalid_step_raises(fields, message):
    feed_blobs(stop=False)
    with pytest.raises(RunError, match=message):
        workspace.RunPlan(proto.PlanDef(network=[{"name": "n"}], execution_step=[fields]))


def test_step_is_validated_when_it_starts():
    feed_blobs(a=0, weights=0)
    plan = core.Plan("p")
    plan.AddStep(step("first", create_increment_net("a")))
    plan.AddStep(
        step(
            "second",
            [step("runs", create_increment_net("a")), step("never", create_increment_net("weight"), num_iter=0)],
        )
    )
    with pytest.raises(RunError, match=r"'weight', which does not exist\. Did you mean 'weights'"):
        workspace.RunPlan(plan)
    assert fetch_lists("a") == [1]


def test_output_of_skipped_step_exists_without_a_value():
    net = Net("n")
    net.Const(1, "unwritten")
    workspace.RunPlan(step("never", net, num_iter=0))
    assert workspace.HasBlob("unwritten")
    with pytest.raises(RunError, match="no value"):
        workspace.FetchBlob("unwritten")


def test_instances_run_every_substep(read_counter):
    substeps = [step(name, build_count_net(), num_iter=50) for name in "ab"]
    workspace.RunPlan(step("all", substeps, concurrent_substeps=True, num_concurrent_instances=4, num_iter=2))
    assert read_counter() == 800


def test_concurrent_substeps_share_blobs():
    feed_blobs(a=0, spins=0, stop=False)
    waiter = step("waiter", create_increment_net("spins"), should_stop_blob=STOP)
    setter = step("setter", [step("work", create_increment_net("a"), num_iter=2000), build_stop_net("a", 1)])
    workspace.RunPlan(step("both", [waiter, setter], concurrent_substeps=True))
    assert fetch_lists("a") == [2000] and fetch_lists("spins")[0] > 0


def test_new_blobs_of_child_workspace_are_private():
    feed_blobs(outer=0)
    child, later = Net("child"), Net("later")
    child.Const(5, "local")
    child.Const(7, "prepared")
    child.Add(["outer", "local"], "outer")
    later.Add(["outer", "outer"], "prepared")
    steps = [step("child", child, create_workspace=True), step("later", later, num_iter=0)]
    workspace.RunPlan(step("top", steps, num_iter=2))
    assert fetch_lists("outer", "prepared") == [10, 7] and not workspace.HasBlob("local")


def test_thread_error_cancels_siblings_and_reporters_run_once_more(read_counter):
    feed_blobs(a=0, stop=False)
    thread_count = threading.active_count()
    steps = [
        step("endless", create_increment_net("a"), should_stop_blob=STOP),
        step("fails", create_failing_net()),
        step("report", build_count_net(), run_every_ms=10**7),
    ]
    with pytest.raises(TypeError, match="mixes int64 with float32"):
        workspace.RunPlan(step("top", steps, concurrent_substeps=True))
    assert read_counter() == 1 and threading.active_count() == thread_count


def test_reporter_runs_concurrently_with_its_parent():
    feed_blobs(a=0, reports=0, stop=False)
    reporter = step("report", [create_increment_net("reports"), build_stop_net("reports", 3)], run_every_ms=1)
    workspace.RunPlan(step("top", [step("work", create_increment_net("a")), reporter], should_stop_blob=STOP))
    assert fetch_lists("reports")[0] >= 4


def test_interrupt_cancels_all_threads():
    feed_blobs(a=0, b=0, stop=False)
    thread_count = threading.active_count()
    timer = threading.Timer(0.3, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        workspace.RunPlan(
            step(
                "top", [step(x, create_increment_net(x), should_stop_blob=STOP) for x in "ab"], concurrent_substeps=True
            )
        )
    timer.join()
    assert threading.active_count() == thread_count
    workspace.RunNetOnce(create_increment_net("a"))


@pytest.mark.parametrize(("a", "b", "error"), [(1, 0, ZeroDivisionError), (-(2**63), -1, OverflowError)])
def test_integer_division_raises(a, b, error):
    feed_blobs(a=a, b=b)
    with pytest.raises(error, match="Div failed"):
        workspace.RunOperatorOnce(core.CreateOperator("Div", ["a", "b"], "c"))


def test_in_place_operator_cannot_change_shape():
    feed_blobs(a=1, b=[1, 2])
    with pytest.raises(RunError, match="in place"):
        workspace.RunOperatorOnce(core.CreateOperator("Add", ["a", "b"], "a"))
    assert fetch_lists("a") == [1]


def test_created_nets():
    net = create_increment_net("a")
    workspace.CreateNet(net, input_blobs=["a"])
    assert workspace.RunNet(net, allow_fail=True) is False
    workspace.blobs["a"] = 0
    workspace.RunNet(net.Name(), num_iter=4)
    assert workspace.blobs["a"] == 4 and "a" in workspace.blobs
    with pytest.raises(RunError, match="overwrite=True"):
        workspace.CreateNet(net)


def test_created_net_runs_with_more_iteration_counts_than_it_caches():
    feed_blobs(a=0)
    net = create_increment_net("a")
    workspace.CreateNet(net)
    iteration_counts = [*range(1, 12), *range(1, 12)]
    for iteration_count in iteration_counts:
        workspace.RunNet(net, iteration_count)
    assert fetch_lists("a") == [sum(iteration_counts)]


def test_seeded_net_repeats_and_created_net_advances_its_stream():
    net = Net("n")
    net.GaussianFill([], "x", shape=[3])
    net.GaussianFill([], "y", shape=[3])
    net.set_rand_seed(5)
    workspace.RunNetOnce(net)
    first = fetch_lists("x", "y")
    workspace.CreateNet(net)
    workspace.RunNet(net)
    assert fetch_lists("x", "y") == first and first[0] != first[1]
    workspace.RunNet(net)
    assert fetch_lists("x", "y") != first


def test_workspaces_are_isolated():
    feed_blobs(a=1)
    with workspace.WorkspaceGuard("other"):
        assert workspace.CurrentWorkspace() == "other" and not workspace.HasBlob("a")
    private_workspace = workspace.Workspace(backend="numpy")
    private_workspace.create_blob("a").feed(10)
    private_workspace.run(create_increment_net("a"))
    assert private_workspace.blobs["a"].fetch() == 11 and fetch_lists("a") == [1] and "other" in workspace.Workspaces()


def test_unknown_backend_error_suggests_a_name():
    with pytest.raises(ValueError, match="Did you mean 'numpy'"):
        workspace.Workspace(backend="numpi")


def test_shapes_and_types_are_inferred_without_running():
    net = Net("n")
    net.ArgMax(net.FC(["x", "w", net.ConstantFill([], "b", shape=[7])], "y"), "best", keepdims=False)
    shapes, types = workspace.InferShapesAndTypes([net], {"x": [5, 3], "w": [7, 3]})
    assert (shapes["y"], shapes["best"], types["best"]) == ([5, 7], [5], core.DataType.INT64)
    assert workspace.Blobs() == []


def test_deadlock_error_names_each_wait():
    init, reader = Net("init"), Net("reader")
    reader.DequeueBlobs(init.CreateBlobsQueue([], "q"), "received")
    with pytest.raises(RunError, match=r"deadlock:\n.*DequeueBlobs.* waits to read the empty queue 'q'"):
        workspace.RunPlan(step("both", [init, reader]))


def test_queue_is_shared_between_runs():
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "q", capacity=2))
    with pytest.raises(TimeoutError):
        workspace.RunOperatorOnce(core.CreateOperator("DequeueBlobs", "q", "received", timeout_secs=0.01))
    run = workspace.RunPlanInBackground(
        core.CreateOperator("SafeDequeueBlobs", "q", ["received", "status"], num_records=5)
    )
    assert not run.wait(0.2)
    for value in range(3):
        feed_blobs(x=[value])
        workspace.RunOperatorOnce(core.CreateOperator("EnqueueBlobs", ["q", "x"], "x"))
    workspace.RunOperatorOnce(core.CreateOperator("CloseBlobsQueue", "q", []))
    assert run.wait(30) and fetch_lists("received", "status", "x") == [[0, 1, 2], False, [2]]


def test_activity_names_the_tasks_at_the_other_end_of_a_queue():
    feed_blobs(never=False)
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "q", capacity=3))
    queue = BlobReference("q")
    with TaskGroup() as group:
        with Task(name="consumer"):
            ops.DequeueBlobs(queue, "received")
        with Task(name="producer"):
            with ops.loop():
                ops.stop_if(BlobReference("never"))
            ops.EnqueueBlobs([queue, "never"], "never")
    run = workspace.RunPlanInBackground(group)
    while not (blocked := [thread for thread in run.get_activity().threads if thread.blocked_operation]):
        assert not run.wait(0.01)
    assert blocked == [("local/consumer", "read the empty queue 'q'", ["local/producer"])]
    assert run.get_activity().queues == [("q", 0, 3, False, ["local/producer"], ["local/consumer"])]


def test_atomic_operators_lose_no_update():
    feed_blobs(iteration=[0], total=np.int32(0), two=np.int32(2))
    init, net = Net("init"), Net("add")
    mutex = init.CreateMutex([])
    net.AtomicIter([mutex, "iteration"], "iteration")
    net.AtomicFetchAdd([mutex, "total", "two"], ["total", "old"])
    workspace.RunPlan(step("all", [init, step("many", step("one", net, num_iter=500), num_concurrent_instances=4)]))
    assert fetch_lists("iteration", "total") == [[2000], 4000]


def test_python_operators():
    def scale(inputs, outputs, ws):
        outputs[0].reshape(inputs[0].shape)
        outputs[0].data[...] = inputs[0].data * ws.blobs["factor"].fetch()
        inputs[0].data[...] = 0

    def scale_gradient(inputs, outputs, ws):
        outputs[0].feed(inputs[2].data * ws.blobs["factor"].fetch())

    feed_blobs(x=np.float32([1, 2]), factor=np.float32(3))
    net = Net("n")
    gradients = net.AddGradientOperators([net.Python(scale, scale_gradient, pass_workspace=True)("x", "y").Sqr()])
    workspace.RunNetOnce(net)
    assert fetch_lists("x", "y", gradients["x"]) == [[1, 2], [3, 6], [18, 36]]
    with pytest.raises(ZeroDivisionError, match=r"raised at test_running\.py"):
        workspace.RunOperatorOnce(core.CreatePythonOperator(lambda *_: 1 / 0, [], []))


def test_blob_names_timers_and_printing(capsys):
    feed_blobs(outer=np.arange(3))
    net = Net("n")
    net.Copy(net.GetAllBlobNames([], "own", include_shared=False), "outer_names")
    net.Copy(net.TimerGetAndEnd(net.TimerBegin([], "timer"), "elapsed"), "outer_elapsed")
    net.Print("outer", [], limit=2, every_n=2)
    feed_blobs(outer_names=0, outer_elapsed=0)
    workspace.RunPlan(step("child", net, create_workspace=True, num_iter=3))
    assert fetch_lists("outer_names") == [[b"elapsed", b"own", b"timer"]] and fetch_lists("outer_elapsed")[0][0] > 0
    assert capsys.readouterr().out == "outer: int64[3] 0, 1\n" * 2
