"""Time ONNX export, and ONNX Runtime on the exported nets against graphs that are written directly for it."""

import os
import time

import inference
import onnxruntime

from netbuilder import core, workspace
from netbuilder.onnx import export


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_best_seconds(function):
    time.sleep(0.5)  # until the threads of the other session have stopped spinning
    return min(measure_seconds(function) for _ in range(5))


def print_measurements(size):
    model = inference.create_data(size)
    net = core.Net("model")
    for op_type, inputs, output, arguments in model.ops:
        getattr(net, op_type)(inputs, [output, output + "_sizes"] if op_type == "Concat" else output, **arguments)
    for name, array in model.arrays.items():
        workspace.FeedBlob(name, array)
    export_seconds = measure_seconds(lambda: export(net))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(export(net).SerializeToString(), options)
    runners = [lambda: session.run(None, {"data": model.arrays["data"]}), inference.build_onnxruntime_runner(model)]
    rounds = [[measure_best_seconds(run) for run in runners] for _ in range(3)]
    exported_seconds, direct_seconds = map(min, zip(*rounds))
    print(
        f"{size}: export {export_seconds * 1e3:.0f} ms, run {exported_seconds * 1e3:.1f} ms, "
        f"direct graph {direct_seconds * 1e3:.1f} ms"
    )


if __name__ == "__main__":
    for size in inference.SIZES:
        print_measurements(size)
