"""Tasks, task groups, their setup code, and sessions."""

import _thread
import threading

import numpy as np
import pytest
from net_helpers import create_assignment_net, create_failing_net, create_increment_net, feed_blobs, fetch_lists

from netbuilder import control, core, schema, workspace
from netbuilder.control import Cluster, LocalSession, NetBuilder, Node, SetupNets, Task, TaskGroup, final_output, ops
from netbuilder.errors import BuildError, RunError

pytestmark = pytest.mark.usefixtures("backend")


def add_log_operator(log, text):
    ops.Python(lambda *_: log.append(text))([], [])


def test_setup_blocks_are_hoisted_and_run_in_order():
    log = []
    before_body = ["local_init", "task_init", "task_instance_init"]
    after_body = ["task_reporter", "task_instance_exit", "task_exit", "local_reporter", "local_exit"]
    with TaskGroup() as group, Task():
        add_log_operator(log, "body")
        with ops.loop(2), ops.If(False):
            for name in reversed(before_body + after_body):
                options = {"interval_ms": 10**7} if "reporter" in name else {}
                with getattr(ops, name)(**options):
                    add_log_operator(log, name)
    LocalSession().run(group)
    assert log == [*before_body, "body", *after_body]


def test_instances_share_the_tasks_blobs_and_have_their_own():
    with Task(num_instances=5) as task:
        with ops.task_init():
            shared_counter = ops.CreateCounter([])
        instance_counter = ops.CreateCounter([])
        with ops.loop(20):
            ops.CountUp(instance_counter)
        with ops.loop(ops.RetrieveCount(instance_counter)):
            ops.CountUp(shared_counter)
        with ops.task_exit():
            total = final_output(ops.RetrieveCount(shared_counter))
    LocalSession().run(task)
    assert total.fetch() == 100
    assert task.get_step().Substeps()[1].Name() == f"{task.name}:parallel"


@pytest.mark.parametrize(("workspace_type", "is_persistent"), [(None, False), ("global", True)])
def test_a_groups_new_blobs_are_private_by_default(workspace_type, is_persistent):
    feed_blobs(old=0)
    with TaskGroup(workspace_type) as group:
        Task([create_increment_net("old"), create_assignment_net("new", 1)])
    LocalSession().run(group)
    assert fetch_lists("old") == [1]
    assert workspace.HasBlob("new") == is_persistent
    assert is_persistent or workspace.Blobs() == ["old"]


def test_an_output_is_the_value_when_its_task_ended():
    feed_blobs(a=1)
    with TaskGroup() as group:
        record_output = final_output(schema.Struct(("field", core.BlobReference("a"))))
        scalar_outputs = [Task(create_assignment_net("same", value)).add_output("same") for value in (1, 2)]
    with pytest.raises(RunError, match="has not run"):
        record_output.fetch()
    LocalSession().run(group)
    feed_blobs(a=99)
    assert (
        record_output.fetch().field(),
        record_output.get().field(),
        [output.fetch() for output in scalar_outputs],
    ) == (1, "a", [1, 2])


def test_a_session_runs_the_current_version_of_a_net():
    feed_blobs(a=0)
    net = create_increment_net("a")
    with LocalSession() as session:
        session.run(net)
        net.Add(["a", net.Const(10)], "a")
        session.run([net])
    assert fetch_lists("a") == [12]
    with pytest.raises(RunError, match="closed"):
        session.run(net)


def test_a_task_cannot_join_a_group_that_has_run():
    group = TaskGroup()
    LocalSession().run(group)
    with pytest.raises(BuildError, match="has been used"):
        Task(create_increment_net("a"), group=group)


def test_a_task_that_raises_at_build_time_is_removed_from_its_group():
    with TaskGroup() as group, pytest.raises(KeyError), Task():
        raise KeyError
    assert group.tasks() == []


def test_a_setup_block_in_an_if_net_runs_only_as_part_of_a_task():
    with NetBuilder() as builder, ops.IfNet(False), ops.task_init():
        ops.Const(5, "ready")
    with pytest.raises(BuildError, match="only as part of a Task"):
        workspace.RunPlan(builder)
    LocalSession().run(builder)
    assert fetch_lists("ready") == [5]


def test_the_setup_of_a_net_runs_for_each_task_that_uses_it():
    feed_blobs(a=0, inits=0)
    net = create_increment_net("a")
    net.add_attribute(Task.TASK_SETUP, SetupNets([create_increment_net("inits")]))
    for _ in range(2):
        LocalSession().run(Task(net))
    assert fetch_lists("a", "inits") == [2, 2]


def test_a_task_group_can_be_a_builders_next_step():
    with NetBuilder() as builder:
        counter = ops.CreateCounter([])
        with ops.loop(3), ops.task_group():
            for _ in range(2):
                with Task():
                    last = final_output(ops.CountUp(counter))
        total = ops.RetrieveCount(counter)
    workspace.RunPlan(builder)
    assert fetch_lists(total) == [6]
    assert last.fetch() in (4, 5)


def test_names_and_nodes():
    with core.NamingContext():
        with Cluster() as cluster, TaskGroup() as group:
            names = [Task().name, Task().name]
            with Node("n2", cpus=2), Task(name="t") as task:
                names += [task.name, core.Net("x").Name(), Task(name="t").name]
            Node("n2", cpus=9, gpus=1)
        assert names == ["local/task", "local/task:1", "n2/t", "n2/t/x", "n2/t:1"]
        assert cluster.node_kwargs() == {"local": {}, "n2": {"cpus": 2, "gpus": 1}}
        assert group.used_nodes() == cluster.nodes()
        assert [task.name for task in group.tasks_by_node().tasks()] == ["local/grouped_by_node", "n2/grouped_by_node"]
        assert Task().name != Task().name


def test_a_group_merged_into_one_task_runs_the_same():
    feed_blobs(a=0, b=0, reports=0)
    with TaskGroup() as group:
        Task(create_increment_net("a"))
        Task(create_increment_net("b"), node="other")
        group.report_step(create_increment_net("reports"), interval_ms=10**7)
    LocalSession().run(group.to_task())
    assert fetch_lists("a", "b", "reports") == [1, 1, 1]


def test_workspace_types_cannot_be_mixed():
    with TaskGroup("private"), pytest.raises(BuildError, match="'global', but its group has 'private'"):
        Task(workspace_type="global")


def test_a_session_rejects_an_unknown_workspace_type():
    with TaskGroup() as group:
        Task()
    with pytest.raises(BuildError, match="workspace_type must be 'private' or 'global', got 'privat'"):
        LocalSession().run(group, workspace_type="privat")


def test_an_error_stops_the_other_tasks_and_names_the_failed_task():
    log = []
    thread_count = threading.active_count()
    with TaskGroup() as group:
        with Task(name="endless"), ops.loop():
            ops.stop_if(False)
            with ops.task_exit():
                add_log_operator(log, "exit")
        Task(create_failing_net(), name="faulty")
    with pytest.raises(TypeError, match="in task 'local/faulty'"):
        LocalSession().run(group)
    assert log == []
    assert threading.active_count() == thread_count


@pytest.mark.parametrize("waits_for", ["a queue", "a loop"])
def test_an_interrupt_ends_a_non_terminating_operator(waits_for):
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "q"))
    with Task(num_instances=2) as task:
        if waits_for == "a queue":
            ops.DequeueBlobs("q")
        else:
            with ops.WhileNet(), ops.Condition():
                ops.Const(True)
    thread_count = threading.active_count()
    timer = threading.Timer(0.4, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        LocalSession().run(task)
    timer.join()
    assert threading.active_count() == thread_count


def test_each_tasks_loop_is_compiled(notebook, monkeypatch):
    monkeypatch.delenv("NETBUILDER_BACKEND")
    notebook.update(Task=Task, final_output=final_output)
    notebook.run("""
        outputs = []
        with ops.task_group():
            for factor in (2, 3):
                with Task():
                    def compute_weighted_sum(n):
                        total = 0
                        for i in range(n):
                            total += factor * i
                        return total
                    outputs.append(final_output(compute_weighted_sum(100_000)))
    """)
    assert [output.fetch() for output in notebook["outputs"]] == [2 * 4_999_950_000, 3 * 4_999_950_000]
    assert len(workspace.explain(notebook.program).compiled) == 2
    assert notebook.list_interpreted_in_loops() == []


def test_tasks_of_a_cell_share_its_variables(notebook):
    notebook.update(Task=Task)
    notebook.run("""
        ready, seen = False, 0
        with ops.task_group():
            with Task():
                while not ready:
                    pass
                seen = 1
            with Task():
                ready = True
        after = seen + 1
    """)
    assert notebook["after"] == 2


def test_a_cell_can_run_control_functions_and_pipes(notebook):
    notebook.update(control=control, inc=create_increment_net, data=control.Dataset.from_table({"v": np.arange(10.0)}))
    notebook.run("""
        count = ops.Const(0)
        ops.net(control.For("f", inc(count), 3))
        totals = np.zeros(2)
        def accumulate(batch):
            totals[0] += batch.v().sum() * count
            if batch.v()[0] > 3:
                totals[1] += 1
        with ops.task_group():
            control.pipe(data.reader(batch_size=4), processor=accumulate)
        mean = totals[0] / 10
    """)
    assert (notebook["mean"], notebook["totals"][1]) == (13.5, 2)


def test_an_instance_count_out_of_range_is_rejected():
    with TaskGroup() as group, Task(num_instances=10**7):
        ops.Const(1)
    with pytest.raises(RunError, match="10,000,000 threads"):
        LocalSession().run(group)
    with pytest.raises(BuildError, match="num_instances must be at least 1, got -1"):
        Task(num_instances=-1)
