"""Time what the inspector adds to a cell, in a real kernel: `python -m benchmarks.inspecting [INDEX ...]`.

Each index selects a workload. A figure is the least of its measurements.
"""

import sys
import time

import numpy as np
from jupyter_client.manager import run_kernel

from . import mlp

SETUP = """%load_ext netbuilder
import time
import numpy as np
from benchmarks import mlp
from netbuilder import workspace
from netbuilder.control import build_cell
(xs, ys, initial_weights, _), rate = mlp.create_data("small"), mlp.RATE
"""
HOST_CALLS = "\nw = np.ones(64)\nfor step in range(steps):\n    w = np.tanh(w) + time.time()"
# The title, the source, the number of steps and the number of measurements.
WORKLOADS = [
    ("the small MLP", mlp.CELL, 1, 20),
    ("the small MLP", mlp.CELL, 150_000, 8),
    ("a host call in each iteration", HOST_CALLS, 50_000, 5),
]


def measure_cell_seconds(kernel, code):
    start = time.perf_counter()
    reply = kernel.execute_interactive(code, allow_stdin=True, output_hook=lambda _: None)
    assert reply["content"]["status"] == "ok", reply["content"]
    return time.perf_counter() - start


with run_kernel() as kernel:
    measure_cell_seconds(kernel, SETUP)
    for title, source, steps, repeat_count in [WORKLOADS[int(index)] for index in sys.argv[1:]] or WORKLOADS:
        cells = [
            f"workspace.RunPlan(build_cell({source!r}, globals(), 'train').program)",
            f"%%netbuilder train{source}",
        ]
        measure_cell_seconds(kernel, f"steps = {steps}")
        baseline_seconds, inspector_seconds = np.min(
            [[measure_cell_seconds(kernel, cell) for cell in cells] for _ in range(repeat_count)], axis=0
        )
        print(
            f"{title}, {steps:,} steps: {baseline_seconds * 1e3:.0f} ms without the inspector, "
            f"and {inspector_seconds * 1e3:.0f} ms with it"
        )
