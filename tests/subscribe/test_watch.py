"""Watches, checks for NaN, and pausing and stepping a run."""

import time

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.control import LocalSession, Task, TaskGroup, ops
from netbuilder.subscribe import NumericsError, check_numerics, operators, watch

INFINITE_LOOP = "n = 0\nwhile True:\n    n += 1\n    twice = 2 * n"


@pytest.fixture(params=["numpy", "jit", "auto"])
def backend(request, monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", request.param)
    return request.param


def test_watch_keeps_the_latest_values_with_their_iterations(notebook, backend):
    program = notebook.build(
        "for i in range(5000):\n    x = np.float32(i) / 2\n    if i % 3 == 0:\n        v = i + np.zeros(2)"
    )
    full_trace, sampled_trace, branch_trace = watch("x"), watch("x", every=100, keep=7), watch(notebook["v"], keep=2)
    workspace.RunPlan(program)
    assert full_trace.count == 5000 and full_trace.values.dtype == np.float32
    assert np.array_equal(full_trace.values, np.arange(5000) / 2) and np.array_equal(full_trace.steps, range(5000))
    assert sampled_trace.count == 50 and sampled_trace.steps.tolist() == list(range(4300, 5000, 100))
    assert branch_trace.values.tolist() == [[4995] * 2, [4998] * 2] and branch_trace.steps.tolist() == [4995, 4998]
    assert sampled_trace.to_dataframe()["x"].to_dict() == {step: step / 2 for step in sampled_trace.steps}
    assert not any("subscription" in name for name in workspace.Blobs())
    assert backend == "numpy" or not workspace.explain(program).interpreted_in_loops
    sampled_trace.cancel()
    workspace.RunPlan(program)
    assert (full_trace.count, sampled_trace.count) == (10_000, 50)


def test_steps_are_value_indices_outside_loops(backend):
    net = core.Net("n")
    net.Add(["x", "x"], "x")
    workspace.FeedBlob("x", 1)
    workspace.CreateNet(net)
    trace = watch("x")
    assert trace.count == len(trace.values) == len(trace.steps) == 0
    for _ in range(3):
        workspace.RunNet(net)
    assert trace.values.tolist() == [2, 4, 8] and trace.steps.tolist() == [0, 1, 2]


def test_types_and_shapes_may_change(notebook, backend):
    program = notebook.build("x = 1\nfor i in range(3):\n    x = x / 2\n    v = np.arange(i + 1)")
    x, v = watch("x"), watch("v")
    workspace.RunPlan(program)
    assert x.values.tolist() == [1, 0.5, 0.25, 0.125] and [row.tolist() for row in v.values] == [[0], [0, 1], [0, 1, 2]]


def test_memory_is_bounded(notebook, backend, monkeypatch):
    monkeypatch.setattr(operators, "MAX_BYTES", 8000)
    program = notebook.build("for i in range(200):\n    v = np.full(100, i)\n    growing = np.zeros(i)")
    v, growing = watch("v"), watch("growing")
    workspace.RunPlan(program)
    assert v.values[:, 0].tolist() == list(range(190, 200)) and list(map(len, growing.values)) == list(range(195, 200))


def test_summaries(notebook, backend):
    notebook["v"] = v = np.random.default_rng(0).normal(size=(10, 30))
    program = notebook.build("for i in range(1, 4):\n    x = v * i\n    non_finite = np.log(x[0, : i - 1] * 0)")
    trace, non_finite = watch("x", summary=True), watch("non_finite", summary=True)
    workspace.RunPlan(program)
    table = trace.to_dataframe()
    assert np.allclose(
        table.loc[2, ["mean", "norm", "min", "max"]].tolist(),
        3 * np.array([v.mean(), np.linalg.norm(v), v.min(), v.max()]),
    )
    assert np.array_equal(table["histogram"][1], np.histogram(v, 20)[0])
    assert np.array_equal(non_finite.values["min"], [np.nan, -np.inf, -np.inf], equal_nan=True)
    assert not non_finite.values["histogram"].any()


def test_threads_share_one_trace(backend):
    with TaskGroup() as group, Task(num_instances=4), ops.loop(200) as loop:
        x = ops.Copy(loop.iter())
    trace = watch(x, every=2)
    LocalSession().run(group)
    assert trace.count == 400 and np.array_equal(trace.values, trace.steps)


@pytest.mark.parametrize("condition", [lambda n: n >= 20_000, lambda n: int(n) >= 20_000])
def test_condition_stops_the_run(notebook, backend, condition):
    program = notebook.build(INFINITE_LOOP)
    trace = watch("n", keep=1, stop=condition)
    workspace.RunPlan(program)
    assert trace.has_halted and notebook["n"] == trace.values[0] == 20_000 and notebook["twice"] == 39_998


def test_condition_pauses_the_run_and_it_can_be_stepped(notebook, backend):
    program = notebook.build(INFINITE_LOOP)
    watch("n", pause=lambda n: n % 10_000 == 5000)
    run = workspace.current().start(program)
    assert not run.wait() and run.status == "paused" and "'n' met the condition" in run.reason
    assert (notebook["n"], notebook["twice"]) == (5000, 9998)
    run.step()
    assert (notebook["n"], notebook["twice"]) == (5000, 10_000)
    late_trace = watch("twice")
    for _ in range(3):
        run.step("pass")
    assert late_trace.values.tolist() == [10_002, 10_004, 10_006]
    run.resume()
    assert not run.wait() and notebook["n"] == 15_000
    run.stop()
    assert run.status == "stopped"


def test_watch_can_be_added_and_read_during_a_live_run(notebook, backend):
    run = workspace.current().start(notebook.build("for i in range(10**15):\n    x = 3 * i"))
    while (notebook["x"].peek() or 0) < 3000:
        time.sleep(0.01)
    trace = watch("x", keep=100)
    while trace.count < 1000:
        assert not run.wait(0.01)
    steps, values = trace.read()
    run.stop()
    assert np.array_equal(values, 3 * steps) and np.all(np.diff(steps) == 1) and steps[0] > 1000


@pytest.mark.parametrize("options", [{"every": 0}, {"keep": 1.5}, {"stop": 3}])
def test_invalid_options_raise(notebook, options):
    notebook.build("x = 1")
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        watch("x", **options)


OVERFLOWING_STATEMENTS = {
    "mul": "x = x * (1 + (i == 4000) * 1e308) * 8",
    "np.log": "y = np.maximum(np.log(x * (i != 4000)), 0)",  # the result hides it
    "np.exp": "y = 1 / (1 + np.exp(x * (i == 4000) * 1e3))",
    "truediv": "y = np.tanh(x / (i - 4000)).sum()",
    "np.add.at": "np.add.at(big, ids, 1e308 * (i == 4000))",
    "SparseAdagrad": "ops.SparseAdagrad([table, moments, ids, x[:2, None] * (i == 4000), rate], [table, moments])",
}


@pytest.mark.parametrize("operator", OVERFLOWING_STATEMENTS)
def test_check_numerics_names_the_first_non_finite_output(notebook, backend, operator):
    notebook.update(ids=np.array([1, 2]), big=np.full(9, 1e308), table=np.full((5, 1), 1e308), moments=np.ones((5, 1)))
    notebook["rate"] = np.array([1.7e308])
    statement = OVERFLOWING_STATEMENTS[operator]
    program = notebook.build(f"best = np.inf\nfor i in range(5000):\n    x = np.full(3, 20.0)\n    {statement}")
    check = check_numerics(program)
    message = rf"{operator} gave infinity .* iteration 4,000 .*\n  at cell, line 4"
    with pytest.raises(NumericsError, match=message) as caught:
        workspace.RunPlan(program)
    assert check.fault is caught.value and caught.value.loop_pass == notebook["i"] == 4000
    assert all(np.isfinite(value).all() for value in caught.value.inputs.values())
    assert all(np.isfinite(notebook[name]).all() for name in ("x", "big", "table"))


def test_check_numerics_can_only_record_or_ignore(notebook, backend):
    program = notebook.build("x = np.ones(2)\nfor i in range(2000):\n    x *= 2\n    y = x - x")
    check = check_numerics(program, stop=False)
    workspace.RunPlan(program)
    assert notebook["i"] == 1999 and check.fault.loop_pass == 1023 and check.fault.inputs["x"][0] == 2.0**1023
    check_numerics(program, ignore="x")
    with pytest.raises(
        FloatingPointError, match=r"sub gave NaN in 'y'(.|\n)*x: float64\[2\], which holds infinity already"
    ):
        workspace.RunPlan(program)


@pytest.mark.parametrize("summary", [False, True])
def test_a_watched_loop_is_compiled_before_its_first_iteration(notebook, summary):
    notebook["x"] = np.ones(300_000)
    program = notebook.build("for step in range(300):\n    y = x * step\n    ends = y[:2] + y[-2:]")
    trace = watch("ends", summary=summary)
    workspace.RunPlan(program)
    assert notebook.list_interpreted_in_loops() == []
    assert (trace.values["mean"] if summary else trace.values[:, 0]).tolist() == list(range(0, 600, 2))


@pytest.mark.parametrize("growth", [0, 1])
def test_the_first_watched_value_may_have_a_dynamic_shape(notebook, any_backend, growth):
    notebook["x"] = np.arange(300_000)
    program = notebook.build(f"for step in range(5):\n    window = x[step : step + 2 + {growth} * step] * 1")
    trace = watch("window")
    workspace.RunPlan(program)
    expected = [list(range(step, step + 2 + growth * step)) for step in range(5)]
    assert [value.tolist() for value in trace.values] == expected
