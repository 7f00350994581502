"""Time the overhead of `record_history` on watched loops, and a replay: `python -m benchmarks.time_travel`."""

import math
import time

import numpy as np

from netbuilder import workspace
from netbuilder.control import build_cell
from netbuilder.subscribe import record_history, watch

REPEAT_COUNT = 7
TRAINING = """
w = np.zeros(({size}, {size}), np.float32)
for step in range({steps}):
    error = x @ w - x
    loss = (error * error).mean()
    w -= 1e-4 * (x.T @ error)
"""
CELLS = {
    "scalars": "loss = 0.3\nfor step in range(30_000_000):\n    loss = 3.9 * loss * (1 - loss)",
    "16 KiB of weights": TRAINING.format(size=64, steps=40_000),
    "4 MiB of weights": TRAINING.format(size=1024, steps=200),
    "a host call in each iteration": "loss = 0.0\nfor step in range(20_000):\n    loss += read_clock()",
}


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


for title, source in CELLS.items():
    x = np.random.default_rng(0).normal(size=(32, 1024 if "MiB" in title else 64)).astype(np.float32)
    program = build_cell(source, {"np": np, "x": x, "read_clock": time.time}, watched=["loss"]).program
    trace = watch("loss", program)
    plain_seconds = recorded_seconds = replay_seconds = math.inf
    for _ in range(REPEAT_COUNT):
        plain_seconds = min(plain_seconds, measure_seconds(workspace.RunPlan, program))
        history = record_history(program)
        recorded_seconds = min(recorded_seconds, measure_seconds(workspace.RunPlan, program))
        replay_seconds = min(replay_seconds, measure_seconds(history.replay, "loss", trace.steps[-1]))
        description = repr(history)
        history.cancel()
    print(
        f"{title}: {plain_seconds * 1e3:.0f} ms, and {recorded_seconds / plain_seconds - 1:+.1%} with {description}; "
        f"the last iteration replays in {replay_seconds * 1e3:.0f} ms"
    )
