"""Blobs that several nodes use in one run: the result is that of a `LocalSession`, or an error."""

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.control import LocalSession, Node, Task, TaskGroup, ops
from netbuilder.errors import RunError
from netbuilder.ray import remote
from netbuilder.subscribe import watch

pytestmark = pytest.mark.xdist_group("ray")
LEFT, RIGHT = (Node(name, resources={name: 1}) for name in ("left", "right"))


def fill_shared(value, size=1):
    return ops.ConstantFill([], core.BlobReference("shared"), shape=[size], value=float(value))


def run_in_both_sessions(session, group, **blobs):
    """Return the value of the blob `shared`, after checking that both sessions give it."""
    results = []
    for current_session in (LocalSession(), session):
        for name, value in blobs.items():
            workspace.FeedBlob(name, value)
        current_session.run(group)
        results.append(np.asarray(workspace.FetchBlob("shared")))
    np.testing.assert_array_equal(results[1], results[0], strict=True)
    return results[1]


def build_conditional_writes(size):
    with TaskGroup() as group:
        for node, value in ((LEFT, 1), (RIGHT, 2)):
            with node, Task(), ops.If(core.BlobReference(f"{node}_writes")):
                fill_shared(value, size)
    return group


@pytest.mark.parametrize("size", [1, 5000])
def test_the_node_that_takes_its_branch_gives_the_value(session, size):
    group = build_conditional_writes(size)
    for left_writes, right_writes, expected in ((True, False, 1), (False, True, 2), (False, False, 0)):
        flags = {"left_writes": left_writes, "right_writes": right_writes}
        assert run_in_both_sessions(session, group, shared=np.zeros(size), **flags)[0] == expected


def test_conditional_writes_that_race_raise_and_keep_the_old_value(session):
    for name, value in {"shared": 7, "left_writes": True, "right_writes": True}.items():
        workspace.FeedBlob(name, value)
    with pytest.raises(RunError, match="nodes 'left' and 'right' both write blob 'shared'"):
        session.run(build_conditional_writes(1))
    assert workspace.FetchBlob("shared") == 7


@pytest.mark.parametrize(("caller", "callee"), [(LEFT, RIGHT), (RIGHT, LEFT)])
@pytest.mark.parametrize("caller_is_last", [True, False])
def test_writes_that_a_call_orders_leave_the_last_value(session, caller, callee, caller_is_last):
    def write_two():
        fill_shared(2)

    with TaskGroup() as group, caller, Task():
        fill_shared(1)
        remote(write_two, callee)()
        if caller_is_last:
            fill_shared(3)
    assert run_in_both_sessions(session, group, shared=0) == (3 if caller_is_last else 2)


def test_a_python_operator_that_leaves_its_output_does_not_count_as_a_write(session):
    with TaskGroup() as group:
        with LEFT, Task():
            fill_shared(1)
        with RIGHT, Task():
            ops.net().Python(lambda inputs, outputs: None)([], [core.BlobReference("shared")])
    assert run_in_both_sessions(session, group, shared=0) == 1


def test_nodes_may_fill_and_read_the_same_constant(session):
    with TaskGroup("global") as group:
        for node in (LEFT, RIGHT):
            with node, Task():
                ops.Negative(fill_shared(4), core.BlobReference(f"result_{node}"))
    session.run(group)
    assert [workspace.FetchBlob(name) for name in ("shared", "result_left", "result_right")] == [4, -4, -4]


def test_private_blobs_with_one_name_are_independent(session):
    with TaskGroup() as group:
        for node, value in ((LEFT, 1), (RIGHT, 2)):
            with node, Task():
                ops.Copy(fill_shared(value), core.BlobReference(f"result_{node}"))
            workspace.FeedBlob(f"result_{node}", 0)
    session.run(group)
    assert [workspace.FetchBlob(f"result_{node}") for node in (LEFT, RIGHT)] == [1, 2]


def overwrite_shared_blob():
    fill_shared(2)


def update_after_conditional_reset():
    with ops.If(ops.Const(False)):
        fill_shared(0)
    ops.Negative(core.BlobReference("shared"), core.BlobReference("shared"))


def stop_on_shared_blob():
    body = core.Net("body")
    body.Const(0)
    ops.net(core.execution_step("wait", body, should_stop_blob=core.BlobReference("shared")))


@pytest.mark.parametrize(
    ("build_task", "message"),
    [
        (overwrite_shared_blob, "both write blob 'shared'"),
        (update_after_conditional_reset, "node 'right' reads blob 'shared', which node 'left' writes"),
        (stop_on_shared_blob, "node 'right' reads blob 'shared', which node 'left' writes"),
    ],
)
def test_a_conflict_is_rejected_before_anything_runs(session, build_task, message):
    workspace.FeedBlob("shared", 7)
    with TaskGroup("global") as group:
        with LEFT, Task():
            ops.Const(True, "has_run")
            fill_shared(1)
        with RIGHT, Task():
            build_task()
    with pytest.raises(RunError, match=message):
        session.run(group)
    assert workspace.FetchBlob("shared") == 7 and "has_run" not in workspace.Blobs()


def test_a_counter_from_the_setup_of_two_nodes_is_rejected(session):
    with TaskGroup() as group:
        for node in (LEFT, RIGHT):
            with node, Task():
                with ops.local_init():
                    counter = ops.CreateCounter([], core.BlobReference("counter"))
                ops.CountUp(counter)
    with pytest.raises(RunError, match="reads blob 'counter'"):
        session.run(group)


def test_a_watch_that_two_nodes_record_into_is_rejected(session):
    with TaskGroup() as group:
        for node in (LEFT, RIGHT):
            with node, Task():
                fill_shared(1)
    trace = watch("shared", within=group)
    with pytest.raises(RunError, match="Watch the blob within one task"):
        session.run(group)
    assert trace.count == 0


def test_a_blob_that_a_python_operator_creates_reaches_the_notebook(session):
    def create_blob(inputs, outputs, node_workspace):
        node_workspace.create_blob("created").feed(np.arange(3))

    net = core.Net("create")
    net.Python(create_blob, pass_workspace=True)([], [])
    session.run(Task(net, node=LEFT))
    assert workspace.FetchBlob("created").tolist() == [0, 1, 2]
