"""The curves of watches, which outline a whole run."""

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.subscribe import transfer_watches, watch


@pytest.mark.parametrize(
    ("backend", "shape", "count"),
    [("numpy", (), 1500), ("numpy", (3,), 1500), ("jit", (), 200_000), ("jit", (3,), 9000)],
)
def test_curve_has_true_points_that_include_the_extremes_of_each_interval(notebook, backend, shape, count):
    generator = np.random.default_rng(count)
    data = generator.normal(size=(count, *shape))
    data.flat[generator.integers(count // 2, data.size, 30)] = generator.choice([np.nan, np.inf, -np.inf], 30)
    notebook["data"] = data
    program = notebook.build(f"for i in range({count}):\n    x = data[i] * 1")
    trace = watch("x", keep=10)
    workspace.current().run(program, backend=backend)
    assert backend == "numpy" or not workspace.explain(program).interpreted_in_loops

    for series, column in zip(trace.read_curve().series, data.reshape(count, -1).T, strict=True):
        assert np.array_equal(series.values, column[series.indices], equal_nan=True)
        assert np.array_equal(series.iterations, series.indices) and len(series.indices) < 8000
        assert series.indices[[0, -1]].tolist() == [0, count - 1]
        assert np.isfinite(column).argmin() in series.indices
        finite_column = np.where(np.isfinite(column), column, np.nan)
        margin = count // 256 + 1  # the width of the last bucket
        for start in range(0, count, count // 50):
            interval = finite_column[start : start + count // 50]
            is_near = (series.indices >= start - margin) & (series.indices < start + count // 50 + margin)
            nearby_values = finite_column[series.indices[is_near]]
            assert np.nanmin(nearby_values) <= np.nanmin(interval) and np.nanmax(nearby_values) >= np.nanmax(interval)


def test_each_run_starts_a_curve_and_a_second_loop_does_not(notebook):
    program = notebook.build("x = 0\nfor i in range(3):\n    x += 1\nfor i in range(3):\n    x += 1\nx = -1")
    trace = watch("x")
    workspace.RunPlan(program)
    assert not trace.previous_curve.series
    workspace.RunPlan(program)
    for curve in (trace.previous_curve, trace.read_curve()):
        (series,) = curve.series
        assert series.values.tolist() == [0, 1, 2, 3, 4, 5, 6, -1] and curve.write_stride == 1
        assert series.iterations.tolist() == [-1, 0, 1, 2, 0, 1, 2, 2]


def test_runs_without_a_loop_extend_one_curve():
    net = core.Net("double")
    net.Add(["x", "x"], "x")
    workspace.FeedBlob("x", 1)
    workspace.CreateNet(net)
    trace = watch("x")
    for _ in range(3):
        workspace.RunNet(net)
    curve = trace.read_curve()
    assert curve.series[0].values.tolist() == [2, 4, 8] and curve.write_stride is None


def test_a_watch_inherits_the_curve_of_a_replaced_program(notebook):
    old_program = notebook.build("for i in range(3):\n    x = i * 2")
    old_trace = watch("x", old_program)
    workspace.RunPlan(old_program)
    old_trace.cancel()
    new_program = notebook.build("for i in range(2):\n    x = i * 5")
    transfer_watches(old_program, new_program)
    trace = watch("x", new_program)
    workspace.RunPlan(new_program)
    assert trace.previous_curve.series[0].values.tolist() == [0, 2, 4]
    assert trace.read_curve().series[0].values.tolist() == [0, 5]


def test_values_of_varying_shape_have_no_curve(notebook):
    program = notebook.build("for i in range(4):\n    v = np.arange(i)")
    trace = watch("v")
    workspace.RunPlan(program)
    assert trace.count == 4 and not trace.read_curve().series


def test_a_curve_can_be_omitted(notebook):
    program = notebook.build("for i in range(4):\n    x = i * 2")
    trace = watch("x", curve=False)
    workspace.RunPlan(program)
    assert trace.values.tolist() == [0, 2, 4, 6] and not trace.read_curve().series
