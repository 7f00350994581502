"""The process of a node: its output, its threads, its address and the state of its Python operators."""

import collections
import dataclasses
import os
import random

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.control import Node, Task, TaskGroup
from netbuilder.errors import RunError
from netbuilder.ray import RaySession

pytestmark = pytest.mark.xdist_group("ray")
LEFT, RIGHT = (Node(name, resources={name: 1}) for name in ("left", "right"))


def create_task(function, node=LEFT):
    """Return a task that calls `function` on `node`, and leaves its result in the blob `result_<node>`."""
    net = core.Net("call")
    net.Python(lambda inputs, outputs: outputs[0].feed(function() or 0))([], [f"result_{node}"])
    return Task(net, node=node)


def test_stdout_is_a_full_text_stream(session, capsys):
    def write_in_every_way():
        import io
        import sys

        assert isinstance(sys.stdout, io.TextIOBase) and sys.stdout.writable() and not sys.stdout.isatty()
        assert sys.stdout.encoding == "utf-8" and sys.stdout.fileno() == 1 and not sys.stdout.closed
        sys.stdout.reconfigure(line_buffering=True)
        sys.stdout.writelines(["a", "b"])
        for byte in "é".encode():
            sys.stdout.buffer.write(bytes([byte]))
        with io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8") as wrapper:
            wrapper.write("c")
        print(flush=True)
        return sys.stdout.write("xyz")

    session.run(create_task(write_in_every_way))
    assert "abéc\nxyz" in capsys.readouterr().out and workspace.FetchBlob("result_left") == 3


def test_blas_uses_all_cores_unless_the_node_reserves_some(session):
    def count_blas_threads():
        import threadpoolctl

        return min(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas")

    if any(f"{library}_NUM_THREADS" in os.environ for library in ("OMP", "OPENBLAS", "MKL")):
        pytest.skip("the environment limits the threads")
    session.run(create_task(count_blas_threads))
    session.run(create_task(count_blas_threads, Node("reserved", num_cpus=0.5)))
    assert workspace.FetchBlob("result_left") > 1 or len(os.sched_getaffinity(0)) == 1
    assert workspace.FetchBlob("result_reserved") == 1


def test_any_name_of_the_host_joins_the_same_cluster(cluster, session):
    port = int(cluster.address.rpartition(":")[2])
    for host in ("localhost", "LOCALHOST", "127.0.0.1"):
        RaySession(f"{host}:{port}").close()
    with pytest.raises(RunError, match="another Ray cluster"):
        RaySession(f"localhost:{port - 1}")  # only compared, never contacted
    session.run(create_task(lambda: 5))
    assert workspace.FetchBlob("result_left") == 5


def test_mutations_by_a_python_operator_are_written_back(session):
    @dataclasses.dataclass(slots=True)
    class Statistics:
        total: int = 0

    def build_function():
        call_count = 0
        history = []
        table = {"stale": 1}
        array = np.zeros(2)
        window = collections.deque(maxlen=2)
        seen = set()
        statistics = Statistics()
        items = iter(range(9))
        rng, python_rng = np.random.default_rng(0), random.Random(0)

        def update_state():
            nonlocal call_count
            call_count += 1
            history.append([rng.random(), python_rng.random(), next(items)])
            history[0].append(call_count)
            table.pop("stale", None)
            table[call_count] = history
            array[0] += 2
            window.append(call_count)
            seen.add(-call_count)
            statistics.total += call_count

        def get_state():
            return call_count, history, list(table), table[1] is history, list(array), window, seen, statistics

        return update_state, get_state

    update_on_node, get_node_state = build_function()
    update_locally, get_local_state = build_function()
    task = create_task(update_on_node)
    for _ in range(3):
        session.run(task)
        update_locally()
    assert get_node_state() == get_local_state()


def test_a_python_operator_assigns_a_notebook_global(session):
    namespace = {"__name__": "notebook", "count": 0}
    exec("def increment():\n    global count\n    count += 1", namespace)
    for _ in range(2):
        session.run(create_task(namespace["increment"]))
    assert namespace["count"] == 2


def test_two_nodes_may_append_to_one_list_but_not_assign_one_item(session):
    history, counts = [], {"calls": 0}
    with TaskGroup() as appending:
        create_task(lambda: history.append("left"), LEFT)
        create_task(lambda: history.append("right"), RIGHT)
    session.run(appending)
    assert sorted(history) == ["left", "right"]
    with TaskGroup() as assigning:
        for node in (LEFT, RIGHT):
            create_task(lambda: counts.update(calls=counts["calls"] + 1), node)
    with pytest.raises(RunError, match="both changed a copy of one dict"):
        session.run(assigning)
