"""Runs that are live in one workspace at the same time."""

import threading

import pytest

from netbuilder import control, core, workspace
from netbuilder.errors import RunError

PIPELINE_CELL = """
{total} = ops.Const(0)

def accumulate(record):
    ops.Add([{total}, record.iter()], {total})

with ops.task_group():
    pipe(pipe(CountUntil({count})), processor=accumulate)
    with Task():
        {total}_output = final_output(ops.Const({count}))
"""


def build_pipeline_cell(notebook, name, total, count):
    notebook.update({key: getattr(control, key) for key in control.__all__})
    return notebook.build(PIPELINE_CELL.format(total=total, count=count), name)


def build_queue_net(name, created=(), dequeued=(), enqueued=()):
    net = core.Net(name)
    for queue in created:
        net.CreateBlobsQueue([], queue)
    for queue in dequeued:
        net.DequeueBlobs(queue, f"{name}_record")
    for queue in enqueued:
        net.EnqueueBlobs([queue, net.Const(5)], 1)
    return net


def start_endless_run(net=None):
    net = net or core.Net("endless")
    net.Sleep([], [], seconds=0.01)
    return workspace.RunPlanInBackground(core.execution_step("endless", net, num_iter=10**9))


def test_two_pipeline_cells_run_concurrently(notebook):
    first = workspace.current().start(build_pipeline_cell(notebook, "first", "a", 10), paused=True)
    workspace.RunPlan(build_pipeline_cell(notebook, "second", "b", 5))
    first.resume()
    while not first.wait(10):
        first.resume()
    assert workspace.FetchBlobs(["a", "b"]) == [45, 10]
    assert [notebook[name].fetch() for name in ("a_output", "b_output")] == [10, 5]


def test_a_task_output_keeps_its_value_when_a_later_program_reuses_its_name():
    def run_group(value):
        with core.NamingContext(), control.TaskGroup() as group, control.Task():
            output = control.final_output(control.ops.Const(value))
        workspace.RunPlan(group)
        return output

    assert [output.fetch() for output in [run_group(1), run_group(2)]] == [1, 2]


def test_a_name_in_a_child_workspace_conflicts_only_if_the_blob_exists():
    net = core.Net("writer")
    net.Const(1, "value")
    step = core.execution_step("child", net, create_workspace=True)
    run = workspace.current().start(step, paused=True)
    workspace.RunPlan(step)
    run.stop()
    workspace.FeedBlob("value", 0)
    workspace.current().start(step, paused=True)
    with pytest.raises(RunError, match="would write blob 'value'"):
        workspace.RunPlan(step)


@pytest.mark.parametrize("other_run_calls_python", [False, True])
def test_a_deadlock_is_reported_while_an_unrelated_run_is_live(other_run_calls_python):
    net = core.Net("endless")
    if other_run_calls_python:
        net.Python(lambda *_: None)([], [])
    unrelated = start_endless_run(net)
    run = workspace.RunPlanInBackground(build_queue_net("reader", created=["q"], dequeued=["q"]))
    with pytest.raises(RunError, match=r"deadlock:\n.*waits to read the empty queue 'q'"):
        run.wait(10)
    assert unrelated.status == "running"


def start_queue_owner(may_continue):
    """Start a run that creates the queue `q`, waits for `may_continue`, and then reads the queue."""
    net = build_queue_net("owner", created=["q"])
    is_created = threading.Event()
    net.Python(lambda *_: is_created.set() or may_continue.wait(10))([], [])
    net.DequeueBlobs("q", "received")
    run = workspace.RunPlanInBackground(net)
    assert is_created.wait(10)
    return run


def test_a_run_that_will_serve_the_queue_prevents_a_deadlock():
    may_continue = threading.Event()
    owner = start_queue_owner(may_continue)
    writer = workspace.current().start(build_queue_net("writer", enqueued=["q"]), paused=True)
    may_continue.set()
    assert not owner.wait(0.2)
    writer.resume()
    assert owner.wait(10)
    assert workspace.FetchBlob("received") == 5


def test_runs_that_all_wait_on_their_queue_are_a_deadlock():
    may_continue = threading.Event()
    owner = start_queue_owner(may_continue)
    reader = workspace.RunPlanInBackground(build_queue_net("reader", dequeued=["q"]))
    may_continue.set()
    with pytest.raises(RunError, match="deadlock"):
        for _ in range(200):
            owner.wait(0.025)
            reader.wait(0.025)


def test_an_older_queue_can_be_served_after_a_long_foreground_run():
    workspace.RunNetOnce(build_queue_net("create", created=["q"]))
    reader = workspace.RunPlanInBackground(build_queue_net("reader", dequeued=["q"]))
    workspace.RunOperatorOnce(core.CreateOperator("Sleep", [], [], seconds=0.2))
    workspace.RunNetOnce(build_queue_net("writer", enqueued=["q"]))
    assert reader.wait(10)
    assert workspace.FetchBlob("reader_record") == 5
