"""Time each workload in netbuilder and in its peers, check that the results agree, and print the ratios."""

import argparse
import importlib
import importlib.util
import json
import os
import pathlib
import subprocess
import sys

import numpy as np

from .measure import SYSTEM_MODULES, find_runner_builder
from .summary import SYSTEM_TITLES, print_summary

WORKLOADS = ["collatz", "solver", "mlp", "ranking", "elementwise", "numerics", "pipeline", "inference", "tiny"]
PROJECT_DIRECTORY = pathlib.Path(__file__).parent.parent


def find_interpreters(systems, caffe2_python):
    """Return the Python interpreter for each of `systems` that is installed."""
    interpreters = {}
    for system in systems:
        package = SYSTEM_MODULES.get(system, system).partition(".")[0]
        if system == "caffe2" and caffe2_python:
            interpreters[system] = caffe2_python
        elif importlib.util.find_spec(package):
            interpreters[system] = sys.executable
        else:
            print(f"{SYSTEM_TITLES[system]} is not installed, so it is skipped.")
    return interpreters


def measure_system(interpreter, workload_name, size, system, on_gpu):
    """Measure `system` in a new process, so that nothing is cached for its first run."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    environment.update(JAX_PLATFORMS="cuda" if on_gpu else "cpu", NETBUILDER_BACKEND="gpu" if on_gpu else "auto")
    command = [interpreter, "-m", "benchmarks.measure", workload_name, size, system]
    process = subprocess.run(command, cwd=PROJECT_DIRECTORY, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{system} failed on {workload_name}:\n{process.stderr}")
    return json.loads(process.stdout.splitlines()[-1])


def compare_systems(interpreters, workload, size, on_gpu):
    """Print the table for one size of a workload, and return the measurements by system."""
    print(f"\n{workload.describe_workload(size)}\n")
    print("| System | First run, ms | Second run, ms | Later runs, ms | Relative time | Peak memory, MB | Result |")
    print("|---|--:|--:|--:|--:|--:|---|")
    measurements = {}
    for system, interpreter in interpreters.items():
        if find_runner_builder(workload, system) is None:
            continue
        measurement = measure_system(interpreter, workload.__name__.rpartition(".")[2], size, system, on_gpu)
        measurements[system] = measurement
        reference = next(iter(measurements.values()))
        measurement["agrees"] = np.allclose(measurement["result"], reference["result"], rtol=workload.TOLERANCE, atol=0)
        cells = [
            SYSTEM_TITLES[system],
            f"{measurement['first_seconds'] * 1e3:,.0f}",
            f"{measurement['second_seconds'] * 1e3:,.0f}",
            f"{measurement['later_seconds'] * 1e3:,.2f}",
            f"{measurement['later_seconds'] / reference['later_seconds']:,.2f}",
            f"{measurement['peak_bytes'] / 1e6:,.0f}",
            "agrees" if measurement["agrees"] else "DIFFERS",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return measurements


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=" or ".join(WORKLOADS))
    parser.add_argument("--systems", nargs="+", default=list(SYSTEM_TITLES), choices=SYSTEM_TITLES)
    parser.add_argument("--caffe2-python", default=os.environ.get("CAFFE2_PYTHON"), help="a Python that has Caffe2")
    parser.add_argument("--gpu", action="store_true", help="run mlp, ranking or elementwise on a GPU")
    options = parser.parse_args()
    interpreters = find_interpreters(options.systems, options.caffe2_python)
    results = {}
    for name in options.workloads:
        workload = importlib.import_module(f"benchmarks.{name}")
        for size in workload.SIZES:
            results[workload.describe_workload(size)] = compare_systems(interpreters, workload, size, options.gpu)
    print_summary(results)
    return 0 if all(item["agrees"] for measurements in results.values() for item in measurements.values()) else 1


sys.exit(main())
