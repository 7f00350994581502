"""Time the compilation of one loop for increasing numbers of operators."""

import os
import time

import numpy as np

from netbuilder import core, workspace


def measure_first_run_seconds(operator_count):
    net = core.Net("chain")
    for _ in range(operator_count // 4):
        net.Add([net.Scale(net.Relu(net.FC(["x", "w", "b"])), scale=0.5), "x"], "x")
    for name, shape in {"x": (4, 8), "w": (8, 8), "b": (8,)}.items():
        workspace.FeedBlob(name, np.zeros(shape, np.float32))
    step = core.execution_step("loop", net, num_iter=2)
    start = time.perf_counter()
    workspace.RunPlan(step)
    elapsed = time.perf_counter() - start
    assert not workspace.explain(step).interpreted
    return elapsed


os.environ["NETBUILDER_BACKEND"] = "jit"
for operator_count in (100, 1000, 10_000):
    print(f"{operator_count:,} operators: {measure_first_run_seconds(operator_count):.2f} s", flush=True)
