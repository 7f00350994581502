"""Compiling changes nothing that a user can see."""

import _thread
import mmap
import threading
import time
import tracemalloc

import numpy as np
import pytest
from cell_comparison import assert_like_python

from netbuilder import core, workspace
from netbuilder.control import NetBuilder, ops
from netbuilder.errors import RunError

INFINITE_LOOP = """
    n = 0
    twice = np.zeros(3)
    while True:
        n += 1
        twice += 2
"""


@pytest.fixture
def backend(any_backend):
    return any_backend


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def get_iteration_count():
    return workspace.current().peek("n", required=False) or 0


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("last = a[i]", IndexError, "index 4000 is out of bounds"),
        ("a[i] = 7", IndexError, "index 4000 is out of bounds"),
        ("last = a[insampless + i].sum()", IndexError, "out of bounds"),
        ("last = 10 // (4000 - i)", ZeroDivisionError, "by zero"),
        ("last = (insampless % (4000 - i)).sum()", ZeroDivisionError, "by zero"),
        ("last = 1.0 / (4000 - i)", ZeroDivisionError, "by zero"),
        ("last = 9223372036854771808 + i", OverflowError, "64 bits"),
        ("last = a[i:].max()", ValueError, "zero-size"),
        ("last = (b := a[i:]).reshape(len(b), -1)", ValueError, "cannot reshape"),
        ("assert i < 4000, f'iteration {i}'", AssertionError, "iteration 4000"),
    ],
)
def test_error_is_raised_at_the_same_statement(notebook, backend, statement, error, message):
    notebook.update(a=np.zeros(4000), insampless=np.array([0, -5]))
    source = "before = after = 0\nsums = np.zeros(2)\nfor i in range(5000):\n"
    source += f"    sums += 1\n    before += 1\n    {statement}\n    after += 1"
    with pytest.raises(error, match=message) as caught:
        notebook.run(source)
    assert f"line 6: {statement}" in str(caught.value)
    assert (notebook["i"], notebook["before"], notebook["after"]) == (4000, 4001, 4000)
    assert notebook["sums"].tolist() == [4001, 4001]


def test_interrupt_stops_an_infinite_loop(notebook, backend):
    program = notebook.build(INFINITE_LOOP)

    def interrupt_when_hot():
        wait_until(lambda: get_iteration_count() > 5000)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_when_hot).start()
    with pytest.raises(KeyboardInterrupt):
        workspace.RunPlan(program)
    assert notebook["twice"][0] in (2 * notebook["n"], 2 * notebook["n"] - 2)
    assert notebook.run("m = n + 1")["m"] > 5000


def test_other_threads_feed_and_fetch_while_it_runs(notebook, backend):
    workspace.FeedBlob("should_continue", True)
    run = workspace.RunPlanInBackground(notebook.build(INFINITE_LOOP.replace("True", "should_continue")))
    wait_until(lambda: get_iteration_count() > 5000)
    first = workspace.FetchBlob("twice")
    snapshot = first.copy()
    wait_until(lambda: workspace.FetchBlob("twice")[0] > first[0])
    assert (first == snapshot).all() and len(set(first)) == 1
    workspace.FeedBlob("should_continue", False)
    assert run.wait(30)
    assert notebook["twice"][0] == 2 * notebook["n"]


def test_a_second_run_may_read_a_live_runs_blobs_but_not_write_them(notebook, backend):
    run = workspace.RunPlanInBackground(notebook.build(INFINITE_LOOP, "spin"))
    wait_until(lambda: get_iteration_count() > 5000)
    with pytest.raises(RunError, match="'spin' is using"):
        workspace.RunOperatorOnce(core.CreateOperator("ConstantFill", [], "n"))
    assert notebook.run("observed = twice[0] - twice[2]")["observed"] == 0
    run.stop()
    assert run.is_done() and run.error is None


def test_every_named_blob_can_be_fetched(backend):
    with NetBuilder() as builder:
        x = ops.Const(np.ones(5))
        with ops.loop(3000) as loop:
            doubled = ops.Scale(x, scale=2.0)
            total = ops.SumElements(ops.Add([doubled, ops.Cast(loop.iter(), to=1)], broadcast=1))
    workspace.RunPlan(builder)
    assert workspace.FetchBlob(doubled).tolist() == [2] * 5
    assert workspace.FetchBlob(total) == 5 * 3001


def test_write_is_not_visible_through_an_alias(notebook, backend):
    fed = np.zeros(2000)
    workspace.FeedBlob("a", fed)
    workspace.RunOperatorOnce(core.CreateOperator("Alias", "a", "other"))
    fetched = workspace.FetchBlob("a")
    notebook.run("for i in range(2000):\n    a[i] = 1\n    a += 1")
    assert notebook["a"][-1] == 2
    assert not (fed.any() or fetched.any() or workspace.FetchBlob("other").any())


def test_seed_yields_the_same_numbers_on_every_back_end(notebook):
    source = """
        total = ops.XavierFill([], shape=[3, 40])
        for i in range(500):
            total += ops.GaussianFill([], shape=[40]) + ops.UniformFill([], shape=[3, 1])
            samples = ops.UniformIntFill([], shape=[50], min=1, max=6)
    """
    program = notebook.build(source, seed=3)
    results = []
    for backend in ("numpy", "jit", "auto", "auto"):
        workspace.current().run(program, backend)
        results.append(workspace.FetchBlobs(["total", "samples"]))
    for total, samples in results:
        np.testing.assert_allclose(total, results[0][0], rtol=1e-5)
        assert (samples == results[0][1]).all()
    assert (results[2][0] == results[3][0]).all()


def test_the_code_around_an_untraceable_operator_is_compiled(notebook, capsys):
    notebook.run(
        "total = 0\nfor i in range(300_000):\n    total += i\n    if i % 100_000 == 99_999:\n        print(i, total)"
    )
    assert capsys.readouterr().out == "99999 4999950000\n199999 19999900000\n299999 44999850000\n"
    assert [(x.operator, x.reason) for x in notebook.list_interpreted_in_loops()] == [
        ("PyPrint", "it has effects outside the workspace")
    ]


def test_only_hot_code_is_compiled(notebook):
    notebook.run("s = 0\nfor i in range(5):\n    s += i")
    assert "nothing was compiled" in str(workspace.explain(notebook.program))
    notebook.run("s = 0\nwhile s < 100_000:\n    s += 1")
    explanation = workspace.explain(notebook.program)
    assert "interpreted inside loops: none" in str(explanation)
    assert "define i64 @run" in explanation.source and "s += 1" in explanation.source


def test_a_net_that_is_run_often_is_compiled():
    net = core.Net("busy")
    for _ in range(30):
        net.Add(["x", "one"], "x")
    workspace.FeedBlob("x", 0)
    workspace.FeedBlob("one", 1)
    workspace.CreateNet(net)
    for _ in range(600):
        workspace.RunNet(net)
    assert workspace.FetchBlob("x") == 18_000
    assert workspace.explain(net).compiled


def test_an_update_of_one_row_does_not_copy_the_table(notebook, backend):
    notebook.update(ids=np.array([5, 9, 5]))
    notebook.run("table = ops.ConstantFill([], shape=[500_000, 8], value=1.0)")
    program = notebook.build("""
        for i in range(300):
            table[i] = table[i + 1] * 2
            table[7] = table[8]
            gradient = ops.gradients((table[ids] ** 2).sum(), table)
            table -= 0.01 * gradient
    """)
    workspace.RunPlan(program)
    tracemalloc.start()
    workspace.RunPlan(program)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (40_000_000 if backend == "gpu" else 4_000_000)  # a run copies a proxy's array once
    assert np.asarray(notebook["gradient"]).any(axis=1).nonzero()[0].tolist() == [5, 9]


@pytest.mark.parametrize("backend", ["numpy", "jit", "auto"])
def test_running_out_of_memory_is_an_error(notebook, backend, monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", backend)
    notebook.update(x=np.ones(1 << 22), n=np.array([1 << 22]))
    with pytest.raises(MemoryError, match="line 2"):
        notebook.run("part = x[: n[0]]\nhuge = part[:, None, None] * part[:, None]")
    assert notebook["part"].shape == (1 << 22,)


def test_user_strings_are_escaped_in_generated_code(compiler):
    name = 'x\n  unreachable\r"é*/??/\\'
    workspace.FeedBlob(name, [2.0, 3.0])
    workspace.RunOperatorOnce(core.CreateOperator("Sqr", name, name + "2", debug_info=name))
    assert workspace.FetchBlob(name + "2").tolist() == [4, 9]


@pytest.mark.parametrize(
    "statement",
    [
        "r += x * x if x < 2**20 else -1",  # the arm that is not taken would overflow
        "r += 100 // x if x else 1",
        "r += v[x] if 0 <= x < len(v) else 1",
        "if x > r: r, other = x, other + 1",
        "other = 0.5 if x > 3 else 1",
        "r += min(x, 3, other) + (1 if x > 1 and x % 2 or x < 0 else 2)",
    ],
)
def test_if_converted_branch_has_no_effect_unless_it_is_taken(backend, statement):
    source = f"r = other = 0\nfor i in range(len(v)):\n    x = int(v[i])\n    {statement}"
    assert_like_python(source, v=np.array([0, 5, -3, 2**62, 2, 0, 7] * 300))


def test_hoisted_kernel_runs_again_after_a_feed(backend, notebook):
    notebook.run("v = np.ones(100)")
    run = workspace.current().start(
        notebook.build("iterations = 0\nwhile (v * 2).sum() < 500:\n    iterations += 1", "loop")
    )
    wait_until(lambda: workspace.HasBlob("iterations") and (notebook["iterations"].peek() or 0) > 10_000)
    workspace.FeedBlob("v", np.full(100, 3.0))
    assert run.wait(10)


def test_compiling_succeeds_in_a_fragmented_address_space(notebook):
    reserved = []
    for index in range(8):
        pairs = [(mmap.mmap(-1, 4096), mmap.mmap(-1, 3 << 30, prot=0)) for _ in range(20)]
        for small, large in pairs:
            small.close()
            reserved.append(large)
        workspace.current().run(notebook.build(f"x = np.ones(64)\nfor i in range(2):\n    x *= {index}.5"), "jit")
        assert notebook["x"][0] == (index + 0.5) ** 2
