"""Replaying the variables of a run at an earlier iteration."""

import copy
import os
import random
import textwrap
import threading
import time

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.errors import BuildError, ReplayError
from netbuilder.subscribe import (
    CancellationToken,
    NumericsError,
    check_numerics,
    get_history,
    record_history,
    watch,
)

# The map is chaotic, so a difference in rounding or in one input changes all later values.
CHAOS = """
rate, x = 3.9, 0.3
for step in range({}):
    x = rate * x * (1 - x)
"""
STATEMENTS = [
    "w = np.sin(3 * w + matrix @ w)",
    "w += rng.normal(size=5)",
    "w[step % 5] = np.random.rand()",
    "total = 0.5 * total + w.sum()",
    "if w[0] > 0:\n    total -= 1.0",
    "if step % 7 == 3:\n    total += measure(w)",
    "if step % 50 == 0:\n    print(step)",
    "for inner in range(step % 4):\n    total += np.cos(total + inner)",
    "k = 0\nwhile k * k < step:\n    k += 3",
    "totals.append(w.sum())",
    "wide = np.tanh(np.arange(300.0) * w[1])\nw[2] = wide.mean()",
]
SEED_COUNT = int(os.environ.get("NETBUILDER_TEST_PROGRAMS", "4"))


@pytest.fixture(params=["numpy", "jit", "auto"])
def backend(request, monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", request.param)
    return request.param


def build_recorded(notebook, source, blob, **limits):
    """Return the history of a new cell in which `blob` is watched. The notebook keeps the trace."""
    program = notebook.build(source, watched=[blob])
    notebook["trace"] = watch(blob, program)
    return record_history(program, **limits)


def run_recorded(notebook, source, blob, **limits):
    history = build_recorded(notebook, source, blob, **limits)
    workspace.RunPlan(notebook.program)
    return history


def wait_until(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def wait_for_iterations(trace, count):
    expected_count = trace.count + count
    wait_until(lambda: trace.count >= expected_count)


def generate_source(generator):
    """Return a cell whose innermost watched loop stops after `limit[0]` iterations in total."""
    statements = generator.sample(STATEMENTS, 5)
    body = textwrap.indent("\n".join(["step += 1", *statements, "loss = total + w.sum()"]), "    ")
    loop = generator.choice(
        [
            f"for _ in range(limit[0]):\n{body}",
            f"while step + 1 < limit[0]:\n{body}",
            "while step + 1 < limit[0]:\n"
            + textwrap.indent(f"for _ in range(min(37, limit[0] - step - 1)):\n{body}", "    "),
        ]
    )
    return f"w, total, totals, step = np.linspace(0, 1, 5), 0.0, [], -1\n{loop}"


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_replay_equals_a_run_that_stops_at_that_iteration(notebook, seed, capsys):
    generator = random.Random(seed)
    source = generate_source(generator)
    backend = ["numpy", "jit"][seed % 2]
    notebook.run_python("def measure(w):\n    return next(readings) + float(w[0])")
    notebook.update(matrix=np.eye(5)[::-1].copy(), limit=np.array([0]), rng=np.random.default_rng(), readings=iter([]))
    program = notebook.build(source, watched=["loss"])
    trace = watch("loss", program)
    history = record_history(program)

    def run_until(iteration_count):
        np.random.seed(seed)
        notebook["rng"].bit_generator.state = np.random.default_rng(seed).bit_generator.state
        notebook.update(readings=iter(np.linspace(0, 9, 1000).tolist()))
        notebook["limit"][0] = iteration_count
        workspace.current().run(program, backend)
        return {name: copy.deepcopy(notebook[name]) for name in ("w", "total", "loss", "step")}

    iterations = [0, 299, *generator.sample(range(300), 4)]
    expected = {iteration: run_until(iteration + 1) for iteration in iterations}
    run_until(300)
    capsys.readouterr()
    for iteration in iterations:
        replay = history.replay(trace.blob, iteration)
        assert replay.iteration == iteration and replay.warnings == [], source
        assert replay.matches_curve is not False
        for name, value in expected[iteration].items():
            assert np.array_equal(replay[name], value), f"{name} at iteration {iteration} of\n{source}"
        if "totals.append" in source:
            assert replay["totals"] == notebook["totals"][: iteration + 1]
    assert capsys.readouterr().out == ""


def test_replay_rounds_as_the_run_did_before_and_after_compilation(notebook):
    source = """
        w = np.linspace(0, 1, 40)
        for step in range(9000):
            w = np.sin(5 * w + np.exp(w).sum())
            loss = w.sum()
    """
    history = run_recorded(notebook, source, "loss")
    assert not notebook.list_interpreted_in_loops()
    for iteration in (0, 1, 2, 9, 100, 1000, 4321, 8999):
        replay = history.replay("loss", iteration)
        assert (replay["step"], replay["loss"]) == (iteration, notebook["trace"].values[iteration])


def test_replay_changes_nothing_and_repeats_no_effect(notebook, backend, capsys, tmp_path):
    notebook.run_python("""
        calls, w = [], np.zeros(3)
        def log(value):
            calls.append(value)
            path.write_text(str(len(calls)))
            return np.full(3, len(calls))
    """)
    notebook["path"] = tmp_path / "log"
    source = """
        for step in range(30):
            print(step)
            w += log(step)
            loss = w.sum()
    """
    history = run_recorded(notebook, source, "loss")
    capsys.readouterr()
    replay = history.replay("loss", 9)
    assert replay["w"].tolist() == [55] * 3 and replay.matches_curve and replay.warnings == []
    replay["w"][:] = 0
    assert history.replay("loss", 9)["w"].tolist() == [55] * 3
    assert notebook["w"].tolist() == workspace.FetchBlob("w").tolist() == [465] * 3
    assert notebook["calls"] == list(range(30)) and notebook["path"].read_text() == "30"
    assert notebook["trace"].count == 30 and capsys.readouterr().out == ""


@pytest.mark.parametrize("call", ["clip(w)", "clip_global()"])
def test_arrays_that_a_host_call_updates_in_place(notebook, backend, call):
    notebook.run_python("""
        import time
        w = np.zeros(2)
        def clip(array):
            time.sleep(0)
            array[0] = min(array[0], 5)
            array[1] += 1
        def clip_global():
            clip(w)
    """)
    history = run_recorded(notebook, f"for step in range(40):\n    w += 1\n    {call}\n    loss = w.sum()", "loss")
    for iteration in (0, 3, 39):
        replay = history.replay("loss", iteration)
        assert replay["w"].tolist() == [min(iteration + 1, 5), 2 * iteration + 2] and replay.warnings == []


def test_operators_with_effects_are_not_run_again(backend, capsys):
    setup, body = core.Net("setup"), core.Net("body")
    queue = setup.CreateBlobsQueue([], "queue", capacity=100)
    setup.ConstantFill([], "total", shape=[], value=0.0)
    body.EnqueueBlobs([queue, body.UniformFill([], "sample", shape=[])], ["sample"])
    body.Add(["total", body.DequeueBlobs(queue, ["item"])], "total")
    body.Print("total", [])
    plan = core.Plan("plan")
    plan.AddStep(core.execution_step("setup", setup))
    plan.AddStep(core.execution_step("loop", body, num_iter=20))
    trace, history = watch("total", plan), record_history(plan)
    workspace.RunPlan(plan)
    capsys.readouterr()
    workspace.RunOperatorOnce(core.CreateOperator("CloseBlobsQueue", ["queue"], []))
    replay = history.replay("total", 11)
    assert replay["total"] == trace.values[1 + 11] and replay["item"] == replay["sample"]
    assert replay.omitted_names == ["queue"] and capsys.readouterr() == ("", "")
    with pytest.raises(KeyError, match="'queue' holds an object that snapshots do not include"):
        replay["queue"]


def test_feeds_are_reproduced_while_the_run_continues(notebook, backend):
    history = build_recorded(notebook, CHAOS.format(10**15), "x")
    trace = notebook["trace"]
    run = workspace.current().start(notebook.program)
    samples = []
    for rate in (3.91, 3.92, 3.93):
        wait_for_iterations(trace, 100)
        workspace.current().put("rate", rate)
        first_count = trace.count
        wait_for_iterations(trace, 100)
        steps, values = trace.read()
        index = np.searchsorted(steps, first_count + 2)
        samples.append((int(steps[index]), values[index], rate))
    for iteration, x, rate in samples:
        replay = history.replay("x", iteration)
        assert (replay["x"], replay["rate"], replay.warnings) == (x, rate, [])
    assert run.status == "running"
    run.stop()


@pytest.mark.parametrize("max_snapshots", [256, 1])
def test_a_feed_in_the_middle_of_an_iteration(notebook, backend, max_snapshots):
    notebook["set_rate"] = lambda step: step == 20 and feed_from_another_thread(7.0)
    source = """
        rate, total = 1.0, 0.0
        for step in range(40):
            before = rate * 1
            set_rate(step)
            total += rate + before
    """
    history = run_recorded(notebook, source, "total", max_snapshots=max_snapshots)
    assert history.replay("total", 19)["total"] == 40
    replay = history.replay("total", 20)
    if max_snapshots > 1:
        assert (replay["total"], replay["before"], replay["rate"], replay.warnings) == (48, 1, 7, [])
    else:
        assert "in iteration 20, 'rate' was set from outside the program" in replay.warnings[-2]
        assert replay.warnings[-1] == "'total' differs from the value that the run recorded"


def feed_from_another_thread(rate):
    thread = threading.Thread(target=workspace.current().put, args=("rate", rate))
    thread.start()
    thread.join()


def test_changes_during_a_pause_and_a_watch_that_is_added_later(notebook, backend):
    notebook["w"] = np.zeros(2)
    program = notebook.build("for step in range(100):\n    w += 1\n    loss = w.sum()", watched=["loss"])
    history = record_history(program)
    condition = watch("step", program, pause=lambda step: step == 50)
    run = workspace.current().start(program)
    run.wait()
    notebook["w"][0] = 1000
    trace = watch("loss", program)
    condition.cancel()
    run.resume()
    assert run.wait()
    assert history.replay("loss", 49)["w"].tolist() == [50, 50]
    replay = history.replay(trace.blob, 50)
    assert replay["w"].tolist() == [1001, 51] and replay.matches_curve and replay.warnings == []
    assert history.replay("loss", 99)["w"].tolist() == [1050, 100]


def test_snapshots_are_bounded_in_count_and_bytes(notebook):
    source = "rate, w = 1.0, np.zeros(10_000)\nfor step in range(60):\n    feed(step)\n    w += rate\n    loss = w[0]"
    notebook["feed"] = lambda step: workspace.current().put("rate", float(step))
    history = run_recorded(notebook, source, "loss", max_snapshots=8)
    assert history.snapshot_count == 8
    history = run_recorded(notebook, source, "loss", max_bytes=400_000)
    assert history.snapshot_count == 3 and 240_000 < history.byte_count <= 400_000
    assert history.replay("loss", 59)["loss"] == notebook["loss"]
    history = run_recorded(notebook, source, "loss", max_bytes=1000)
    with pytest.raises(ReplayError, match="no snapshot: its variables exceed 750 bytes"):
        history.replay("loss", 5)


def test_host_results_that_do_not_fit_give_an_earlier_iteration(notebook):
    notebook["batches"] = (np.full(10_000, index) for index in range(100))
    source = "loss = 0\nfor step in range(100):\n    loss += next(batches).max()"
    history = run_recorded(notebook, source, "loss", max_snapshots=1, max_bytes=2_000_000)
    replay = history.replay("loss", 90)
    assert 0 < replay.iteration < 10 and replay["loss"] == sum(range(replay.iteration + 1))
    assert "instead of 90, because" in replay.warnings[0] and "were too large to keep" in replay.warnings[0]
    assert history.byte_count <= 2_000_000


def test_inputs_that_change_after_the_run(notebook):
    notebook.update(small=np.ones(10), large=np.ones(100_000))
    history = run_recorded(notebook, "for step in range(9):\n    loss = small[step] + large[step]", "loss")
    assert history.byte_count < 100_000
    notebook["small"] *= 2
    assert history.replay("loss", 4)["loss"] == 2
    notebook["large"] *= 2
    assert history.replay("loss", 4).warnings == [
        "'large' is too large to copy, and has been changed in place since that iteration",
        "'loss' differs from the value that the run recorded",
    ]


def test_iterations_before_a_failure(notebook, backend):
    program = notebook.build("x = 1.0\nfor step in range(50):\n    x = np.sqrt(np.float64(30.5 - step))", watched=["x"])
    check, history = check_numerics(program), record_history(program)
    with pytest.raises(NumericsError):
        workspace.RunPlan(program)
    fault = check.fault
    assert history.count_iterations("x") == [31] and history.replay("x", 30)["x"] == np.sqrt(0.5)
    assert check.fault is fault
    with pytest.raises(ReplayError, match="there is no iteration 31: the loop of 'x' has completed 31"):
        history.replay("x", 31)


def test_consecutive_loops(notebook, backend):
    source = "for i in range(50):\n    x = i\nfor j in range(20):\n    x = 100 + j"
    history = run_recorded(notebook, source, "x")
    assert history.count_iterations("x") == [50, 20]
    assert [history.replay("x", 5)["x"], history.replay("x", 5, loop_index=0)["x"]] == [105, 5]
    assert history.replay("x", 49)["x"] == 49
    assert [history.replay_point("x", 5, index)["x"] for index in (5, 55)] == [5, 105]


def test_a_replay_can_be_cancelled(notebook, backend):
    history = run_recorded(notebook, CHAOS.format(1000), "x")
    cancellation = CancellationToken()
    cancellation.set()
    with pytest.raises(ReplayError, match="the replay of iteration 999 was cancelled"):
        history.replay("x", 999, cancellation=cancellation)


def test_replay_of_a_run_on_a_device(notebook, emulated):
    history = run_recorded(
        notebook, "w = np.zeros(3)\nfor step in range(20):\n    w += step\n    loss = w.sum()", "loss"
    )
    replay = history.replay("loss", 10)
    assert replay["w"].tolist() == [55] * 3 and "interpreted on the CPU" in replay.warnings[0]


def test_errors_name_the_cause(notebook):
    program = notebook.build(CHAOS.format(10))
    with pytest.raises(BuildError, match="max_bytes must be a positive integer, got 0"):
        record_history(program, max_bytes=0)
    history = record_history(program)
    assert get_history(program) is history
    with pytest.raises(ReplayError, match="has not run"):
        history.replay("x", 1)
    workspace.RunPlan(program)
    with pytest.raises(ReplayError, match="no watch of 'x' in a loop"):
        history.replay("x", 1)
    history.cancel()
    with pytest.raises(ReplayError, match="have been freed"):
        history.replay("x", 1)
    assert get_history(program) is None

    nets = [core.Net("first"), core.Net("second")]
    for net, blob in zip(nets, ["first", "second"], strict=True):
        net.ConstantFill([], blob, shape=[])
    loops = [core.execution_step(net.Name(), net, num_iter=3) for net in nets]
    step = core.execution_step("both", loops, concurrent_substeps=True)
    trace, history = watch("first", step), record_history(step)
    workspace.current().run(step)
    with pytest.raises(ReplayError, match="starts threads"):
        history.replay(trace.blob, 1)
