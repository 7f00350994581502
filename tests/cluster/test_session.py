import _thread
import subprocess
import sys
import threading

import numpy as np
import pytest
import ray

from netbuilder import core, hooks, workspace
from netbuilder.control import (
    CountUntil,
    Dataset,
    Job,
    JobRunner,
    LocalSession,
    MultiNodeCheckpointManager,
    Node,
    Queue,
    Task,
    TaskGroup,
    epoch_limiter,
    final_output,
    ops,
    pipe,
    staged,
)
from netbuilder.errors import RunError
from netbuilder.operators import operator
from netbuilder.ray import RaySession, remote
from netbuilder.schema import RawTuple
from netbuilder.subscribe import check_numerics, watch

pytestmark = pytest.mark.xdist_group("ray")
LEFT, RIGHT = (Node(name, resources={name: 1}) for name in ("left", "right"))


def collect_rows(source, name="all", **options):
    sink = Dataset(source.schema(), name)
    init_net = core.Net("init")
    sink.init_empty(init_net)
    workspace.RunNetOnce(init_net)
    pipe(source, sink.writer(), **options)
    return sink.content().field_blobs()[0]


def test_a_pipeline_across_nodes_delivers_each_row_once(session):
    rows = Dataset.from_table({"x": np.arange(3000)})
    with TaskGroup() as group:
        with LEFT:
            queue = pipe(rows.reader(batch_size=50), capacity=3, num_threads=2)
        doubled = Queue(2)
        for node in (LEFT, RIGHT):  # both read one queue, and write another
            with node:
                pipe(queue, doubled, processor=lambda batch: ops.Add([batch.x(), batch.x()]))
        with RIGHT:
            result = collect_rows(doubled, num_runtime_threads=2)
    for run_count in (1, 2):
        session.run(group)
        assert np.sort(workspace.FetchBlob(result)).tolist() == np.repeat(np.arange(0, 6000, 2), run_count).tolist()
    ray_node_ids = [
        session.actor(node).__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        for node in (LEFT, RIGHT)
    ]
    assert len(set(ray.get(ray_node_ids))) == 2


def test_a_full_queue_blocks_its_writer_and_its_last_reader_closes_it(session):
    def read_slowly(batch):
        ops.Sleep([], [], seconds=0.05)
        ops.stop_if(ops.GE([batch(), ops.Const(9)]))

    with TaskGroup() as group:
        with LEFT:
            with Task(), ops.local_init():
                written = ops.CreateCounter([])
            queue = pipe(CountUntil(10**9), capacity=4, processor=lambda _: ops.CountUp(written))
            with Task(), ops.local_exit():
                ops.Copy(ops.RetrieveCount(written), "written")
        with RIGHT:
            pipe(queue, processor=read_slowly)
    workspace.FeedBlob("written", 0)
    session.run(group)
    assert 10 <= workspace.FetchBlob("written") <= 10 + 4 + 1


@pytest.mark.parametrize("session_type", ["ray", "local"])
def test_a_remote_call_returns_to_the_calling_instance(session, session_type):
    workspace.FeedBlob("table", np.arange(2000) * 10)

    def look_up(key):
        return ops.Gather(["table", key])

    with TaskGroup() as group, LEFT, Task(num_instances=3):
        with ops.task_init():
            keys, correct_count = ops.CreateCounter([]), ops.CreateCounter([])
        with ops.loop(10):
            key = ops.CountUp(keys)
            with ops.If(ops.EQ([remote(look_up, RIGHT)(key), ops.Mul([key, ops.Const(10)])])):
                ops.CountUp(correct_count)
        with ops.task_exit():
            total = final_output(ops.RetrieveCount(correct_count))
    (session if session_type == "ray" else LocalSession()).run(group)
    assert total.fetch() == 30 and "right/look_up" in [task.name for task in group.tasks()]


def test_watches_reporters_and_python_functions_work_on_a_node(session, capsys):
    @operator()
    def Triple(x):
        return 3 * x

    class Plugin:
        @hooks.hookimpl
        def netbuilder_operators(self):
            return [Triple]

    plugin = Plugin()
    hooks.manager().register(plugin)
    try:
        with TaskGroup() as group, RIGHT, Task():
            with ops.task_init():
                x = ops.Const(1, "x")
            with ops.task_reporter(interval_ms=10_000):
                ops.Print(x, [])
            with ops.loop(4):
                ops.Triple(x, x)
            ops.net().Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data + 1))(x, "y")
            result = final_output(core.BlobReference("y"))
        trace = watch("x", within=group)
        session.run(group)
    finally:
        hooks.manager().unregister(plugin)
    assert result.fetch() == 82 and trace.values.tolist() == [1, 3, 9, 27, 81]
    assert "Triple" in str(session.explain(RIGHT))
    assert "x: int64[] 81" in capsys.readouterr().out and "y" not in workspace.Blobs()


def test_a_large_blob_stays_on_its_node_and_tracks_local_writes(session):
    net = core.Net("double")
    net.Scale("w", "w", scale=2.0)
    on_left, on_right = Task(net, node=LEFT), Task(net, node=RIGHT)
    workspace.FeedBlob("w", np.ones(5000))
    for task in (on_left, on_left, on_right):
        session.run(task)
        assert not workspace.current().peek_remote("w").has_host_copy
    workspace.RunNetOnce(net)
    session.run(on_left)
    assert workspace.FetchBlob("w").tolist() == [32] * 5000


def test_a_cursor_from_the_notebook_keeps_its_offset(session):
    init_net = core.Net("init")
    net = core.Net("read")
    reader = Dataset.from_table({"x": np.arange(9)}).reader(init_net, batch_size=2)
    _, (batch,) = reader.read(net)
    workspace.RunNetOnce(init_net)
    for run in (session.run, workspace.RunNetOnce, session.run):
        run(net)
    assert workspace.FetchBlob(batch).tolist() == [4, 5]


def test_an_error_names_its_node_and_stops_the_others(session):
    with TaskGroup() as group:
        with LEFT, Task(), ops.loop(10**15):
            ops.Sleep([], [], seconds=0.01)
        with RIGHT, Task():
            ops.Log(ops.Gather([ops.Const([-1.0]), "index"]))
    workspace.FeedBlob("index", 7)
    with pytest.raises(IndexError, match=r"(?s)Gather failed.*on node 'right'"):
        session.run(group)
    workspace.FeedBlob("index", 0)
    check_numerics(group)
    with pytest.raises(FloatingPointError, match="Log gave NaN"):
        session.run(group)


def test_nodes_that_share_a_blob_are_rejected(session):
    workspace.FeedBlob("total", 0)
    with TaskGroup() as group:
        for node in (LEFT, RIGHT):
            with node, Task():
                ops.Iter("total", "total")
    with pytest.raises(RunError, match="node 'left' reads blob 'total', which node 'right' writes"):
        session.run(group)


def test_a_deadlock_between_nodes_is_an_error(session):
    forward_queue, backward_queue = (Queue(1, RawTuple(1)) for _ in range(2))
    with TaskGroup() as group:
        for node, source, sink in (
            (RIGHT, forward_queue, backward_queue),
            (LEFT, backward_queue, forward_queue),
            (LEFT, forward_queue, backward_queue),
        ):
            with node:
                pipe(source, sink)
    with pytest.raises(RunError, match=r"(?s)deadlock.*right/.*waits to read"):
        session.run(group)


def test_an_interrupt_stops_every_node(session):
    with TaskGroup("global") as group:
        for node in (LEFT, RIGHT):
            with node, Task():
                count = ops.Const(0, f"count_{node}")
                with ops.loop(10**15):
                    ops.Iter(count, count)
    trace = watch("count_right", within=group, every=1000, keep=5)
    has_ended = threading.Event()

    def interrupt_after_progress():
        while not trace.count > 3 and not has_ended.wait(0.01):
            pass
        _thread.interrupt_main()

    threading.Thread(target=interrupt_after_progress).start()
    with pytest.raises(KeyboardInterrupt):
        try:
            session.run(group)
        finally:
            has_ended.set()
    assert workspace.FetchBlob("count_right") > 2000
    assert {ray.get(session.actor(node).poll_status.remote(0)).state for node in (LEFT, RIGHT)} == {"stopped"}


def test_a_job_resumes_after_a_node_has_died(session, tmp_path):
    def die_once(inputs, outputs):
        import os

        with (tmp_path / "epochs").open("a") as file:
            file.write(f"{int(inputs[0].data[0])} ")
        if inputs[0].data[0] == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    with Job() as job:
        for node in (LEFT, RIGHT):
            with node, job.init_group, Task():
                state = ops.ConstantFill([], f"state_{node}", shape=[5000])
            with node, Task():
                ops.Add([state, ops.Const(1.0)], state, broadcast=1)
                ops.net().Python(die_once if node is RIGHT else lambda *_: None)(state, [])
        epoch_limiter(job, 4)
    runner = JobRunner(job, MultiNodeCheckpointManager(tmp_path / "checkpoints"))
    with pytest.raises(RunError, match="node 'right' has died"):
        runner.train(session)
    assert runner.train(session) == 4 and (tmp_path / "epochs").read_text() == "1 2 3 3 4 "
    assert [workspace.FetchBlob(f"state_{node}")[-1] for node in (LEFT, RIGHT)] == [4, 4]


def test_a_node_that_cannot_be_scheduled_is_an_error(session):
    with (
        RaySession(start_timeout=0.5) as other_session,
        pytest.raises(RunError, match=r"'oversized' has not started.*num_gpus"),
    ):
        other_session.run(Task(core.Net("empty"), node=Node("oversized", num_gpus=3)))


def test_with_no_address_it_starts_a_ray_on_loopback_and_keeps_the_blobs():
    script = """
import ray
from netbuilder import core, workspace
from netbuilder.ray import RaySession
net = core.Net("fill")
net.ConstantFill([], "w", shape=[5000], value=2.0)
with RaySession() as session:
    session.run(net)
    print(ray.nodes()[0]["NodeManagerAddress"])
print(workspace.FetchBlob("w").sum(), ray.is_initialized())
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert process.stdout.split() == ["127.0.0.1", "10000.0", "False"], process.stderr


def test_staged_code_on_a_node_reads_and_updates_the_notebooks_objects(session):
    total = np.zeros(2)
    increment = np.ones(2)
    draws = np.zeros(1)
    rng = np.random.default_rng(0)

    @staged
    def accumulate():
        for _ in range(2):
            total[:] += increment
            draws[0] = rng.random()

    with TaskGroup() as group, LEFT, Task():
        accumulate()
    session.run(group)
    increment *= 10
    first_draw = draws[0]
    session.run(group)
    assert total.tolist() == [22, 22] and 0 < draws[0] != first_draw


def test_a_host_call_on_a_node_is_an_error(session):
    events = []
    with TaskGroup() as group, LEFT, Task():
        staged(lambda: events.append("text"))()
    with pytest.raises(RunError, match=r"through ops\.Python"):
        session.run(group)
