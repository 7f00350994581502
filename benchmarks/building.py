"""Time building a plan from consecutive `ops.If` blocks: `python -m benchmarks.building`."""

import time

from netbuilder import core
from netbuilder.control import NetBuilder, ops


def measure_build_seconds(block_count):
    start_time = time.perf_counter()
    with NetBuilder() as builder:
        condition, total = ops.Const(True), ops.Const(1)
        for _ in range(block_count):
            with ops.If(condition):
                ops.Add([total, total], total)
    core.Plan("blocks").AddStep(core.to_execution_step(builder))
    return time.perf_counter() - start_time


for block_count in (1_000, 10_000, 30_000):
    print(f"{block_count:,} blocks: {measure_build_seconds(block_count):.2f} s")
