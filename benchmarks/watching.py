"""Time the overhead of subscriptions in a compiled loop: `python -m benchmarks.watching`."""

import timeit

import numpy as np

from netbuilder import workspace
from netbuilder.control import build_cell
from netbuilder.subscribe import check_numerics, watch

from . import mlp

ITERATION_COUNT = 10_000_000


def measure_run_seconds(program):
    return np.median(timeit.repeat(lambda: workspace.RunPlan(program), number=1, repeat=12))


loop = build_cell(f"x = 0.3\nfor i in range({ITERATION_COUNT}):\n    x = 3.9 * x * (1 - x)", {}).program
baseline_seconds = measure_run_seconds(loop)
trace = watch("x", loop)
baseline_nanoseconds = baseline_seconds / ITERATION_COUNT * 1e9
watched_nanoseconds = measure_run_seconds(loop) / ITERATION_COUNT * 1e9
print(f"a scalar loop: {baseline_nanoseconds:.1f} ns per iteration, and {watched_nanoseconds:.1f} ns with a watch")

for size in mlp.SIZES:
    xs, ys, initial_weights, steps = mlp.create_data(size)
    training = build_cell(
        mlp.CELL, {"np": np, "xs": xs, "ys": ys, "initial_weights": initial_weights, "steps": steps, "rate": mlp.RATE}
    )
    baseline_seconds = measure_run_seconds(training.program)
    check_numerics(training.program)
    overhead = measure_run_seconds(training.program) / baseline_seconds - 1
    print(f"{mlp.describe_workload(size)}: {baseline_seconds * 1e3:.0f} ms, and {overhead:+.0%} if checked")
