"""A child that is forked during a run can use the workspace."""

import os
import signal
import time
import traceback

import numpy as np
import pytest

from netbuilder import core, process_state, workspace

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform has no fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork"),
]


def run_in_child(function):
    """Return the wait status of a child that calls `function`. It is 0 unless that fails or hangs."""
    process_id = os.fork()
    if process_id:
        return os.waitpid(process_id, 0)[1]
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def build_increment_step(blob, iteration_count):
    net = core.Net(f"increment_{blob}")
    net.Add([blob, net.Const(1.0, dtype=np.float64)], blob)
    return core.execution_step(blob, net, num_iter=iteration_count)


@pytest.mark.parametrize("delay_seconds", [0, 0.002, 0.3])
def test_child_has_consistent_values_and_can_run_programs(backend, delay_seconds):
    workspace.FeedBlob("x", np.zeros(500_000))  # large enough for the jit's thread pool
    run = workspace.RunPlanInBackground(build_increment_step("x", 10**12))
    time.sleep(delay_seconds)

    def check_child():
        assert run.wait() and run.status == "stopped"
        before = workspace.FetchBlob("x")
        assert before.min() == before.max()
        workspace.RunPlan(build_increment_step("x", 20))
        assert np.array_equal(workspace.FetchBlob("x"), before + 20)
        workspace.ResetWorkspace()

    assert run_in_child(check_child) == 0
    value_at_fork = workspace.FetchBlob("x")[0]
    deadline = time.monotonic() + 30
    while workspace.FetchBlob("x")[0] == value_at_fork:
        assert time.monotonic() < deadline


def test_child_can_use_a_queue_on_which_a_run_waits():
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "q"))
    reader = core.CreateOperator("DequeueBlobs", "q", "received")
    run = workspace.RunPlanInBackground(reader)
    workspace.FeedBlob("sent", 3)

    def check_child():
        workspace.RunOperatorOnce(core.CreateOperator("EnqueueBlobs", ["q", "sent"], "sent"))
        workspace.RunOperatorOnce(reader)
        assert workspace.FetchBlob("received") == 3

    assert not run.wait(0.05)
    assert run_in_child(check_child) == 0 and run.status == "running"


def test_child_can_use_the_process_wide_locks_that_were_held_at_the_fork():
    workspace.FeedBlob("iteration", np.array([0]))
    net = core.Net("count")
    net.AtomicIter([net.CreateMutex([]), "iteration"], "iteration")

    def check_child():
        workspace.RunNetOnce(net)
        assert workspace.FetchBlob("iteration").tolist() == [1]

    with process_state.atomic_operator_lock, process_state.run_registry_lock:
        assert run_in_child(check_child) == 0


def test_fork_in_python_operator_and_in_paused_workspace():
    workspace.FeedBlob("x", 0.0)
    workspace.RunPlanInBackground(build_increment_step("x", 10**12))
    statuses = []

    def fork_and_fetch(*_):
        statuses.append(run_in_child(lambda: workspace.FetchBlob("x")))

    workspace.RunOperatorOnce(core.CreatePythonOperator(fork_and_fetch, [], []))
    with workspace.current().paused():
        fork_and_fetch()
    assert statuses == [0, 0]
