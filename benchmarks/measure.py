"""Time one workload in one system. This also runs on Caffe2's Python 3.8.

A workload is a module with `SIZES`, `TOLERANCE`, `describe_workload(size)`, `create_data(size)`, and for each system
that it supports a function `build_<system>_runner(data)`. A runner takes no arguments and returns a list of numbers.
netbuilder's plans and Caffe2 share `build_plan_runner(data, api)`.
"""

import importlib
import json
import os
import resource
import sys
import time
import types

import numpy as np

# The module of each system whose import is timed apart from the first run.
SYSTEM_MODULES = {
    "cell": "netbuilder.control",
    "plan": "netbuilder.control",
    "jax": "jax.numpy",
    "torch": "torch",
    "numba": "numba",
    "inductor": "torch",
    "onnxruntime": "onnxruntime",
}
PLAN_SYSTEMS = ("plan", "caffe2")
TORCH_DEVICE = "cuda" if os.environ.get("NETBUILDER_BACKEND") == "gpu" else "cpu"
MAX_TOTAL_SECONDS = 2
MAX_RUN_COUNT = 200


def import_caffe2_layers():
    names = {}
    for module_name in ("layer_model_helper", "layer_model_instantiator", "optimizer"):
        names.update(vars(importlib.import_module("caffe2.python." + module_name)))
    return types.SimpleNamespace(**names)


def import_netbuilder_layers():
    return importlib.import_module("netbuilder.layers")


def import_api(system):
    """Return the names that netbuilder and Caffe2 have in common, so that one program can run on both."""
    if system == "caffe2":
        from caffe2.python import core, schema, workspace
        from caffe2.python.dataset import Dataset
        from caffe2.python.net_builder import NetBuilder, ops
        from caffe2.python.pipeline import pipe
        from caffe2.python.session import LocalSession
        from caffe2.python.task import TaskGroup
    else:
        from netbuilder import core, schema, workspace
        from netbuilder.control import Dataset, LocalSession, NetBuilder, TaskGroup, ops, pipe
    return types.SimpleNamespace(
        core=core,
        schema=schema,
        workspace=workspace,
        ops=ops,
        pipe=pipe,
        Dataset=Dataset,
        LocalSession=LocalSession,
        NetBuilder=NetBuilder,
        TaskGroup=TaskGroup,
        import_layers=import_caffe2_layers if system == "caffe2" else import_netbuilder_layers,
    )


def wrap_cell(source, namespace, result_names):
    """Return a runner for the cell `source`, which returns the blobs `result_names`."""
    from netbuilder import workspace
    from netbuilder.control import build_cell

    program = build_cell(source, namespace, "benchmark").program

    def run():
        workspace.RunPlan(program)
        return workspace.FetchBlobs(result_names)

    return run


def wrap_plan(api, program, result_blob):
    """Return a runner for a builder or a list of steps, which returns the value of `result_blob`."""
    plan = api.core.Plan(api.core.to_execution_step(program))

    def run():
        api.workspace.RunPlan(plan)
        return [api.workspace.FetchBlob(result_blob)]

    return run


def find_runner_builder(workload, system):
    """Return the function of the module `workload` for `system`, or None if it has none."""
    return getattr(workload, "build_plan_runner" if system in PLAN_SYSTEMS else f"build_{system}_runner", None)


def main(workload_name, size, system):
    workload = importlib.import_module("benchmarks." + workload_name)
    data = workload.create_data(size)
    import_start_time = time.perf_counter()
    if system in SYSTEM_MODULES:
        importlib.import_module(SYSTEM_MODULES[system])
    arguments = [import_api(system)] if system in PLAN_SYSTEMS else []

    start_time = time.perf_counter()
    import_seconds = start_time - import_start_time
    run = find_runner_builder(workload, system)(data, *arguments)
    result = run()
    first_seconds = time.perf_counter() - start_time
    run()
    second_seconds = time.perf_counter() - start_time - first_seconds  # `auto` compiles some programs in this run
    durations = []
    while sum(durations) < MAX_TOTAL_SECONDS and len(durations) < MAX_RUN_COUNT:
        start_time = time.perf_counter()
        run()
        durations.append(time.perf_counter() - start_time)

    measurement = {
        "import_seconds": import_seconds,
        "first_seconds": first_seconds,
        "second_seconds": second_seconds,
        "later_seconds": np.median(durations),
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "result": list(map(float, result)),
    }
    print(json.dumps(measurement))


if __name__ == "__main__":
    main(*sys.argv[1:])
