"""Subscriptions never change a program's results, and run equally often interpreted and compiled."""

import copy

import numpy as np
import pytest
from cell_comparison import assert_same_value, run_in_python
from generated import INPUTS, SEEDS, VARIABLES, generate_program

from netbuilder import workspace
from netbuilder.control import build_cell, ops
from netbuilder.subscribe import check_numerics, subscribe, watch


def run_with_subscriptions(source, backend):
    workspace.ResetWorkspace()
    namespace = {"np": np, **copy.deepcopy(INPUTS)}
    program = build_cell(source, namespace).program
    blobs = sorted({name for net in program.Nets() for op in net.Proto().op for name in op.output} & {*VARIABLES})
    traces = [watch(blob, program, curve=blob == blobs[0]) for blob in blobs]
    workspace.FeedBlob("effect_count", np.int64(0))
    subscribe(blobs, lambda _: ops.Iter("effect_count", "effect_count"), program)
    check_numerics(program)
    workspace.current().run(program, backend)
    assert workspace.FetchBlob("effect_count") == sum(trace.count for trace in traces) > 0
    return namespace, [trace.read() for trace in traces]


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_generated_program(seed):
    source = generate_program(seed, iteration_count=5)
    expected = run_in_python(source, **INPUTS)
    results = []
    for backend in ("numpy", "jit"):
        namespace, traces = run_with_subscriptions(source, backend)
        results.append(traces)
        for name in VARIABLES:
            assert_same_value(namespace[name], expected[name], source, rtol=1e-30)
    np.testing.assert_equal(*results)
