"""Feed, run and fetch a net of two operators: the overhead of a call from Python."""

import numpy as np

SIZES = {"small": 1000}  # calls
TOLERANCE = 1e-5


def describe_workload(size):
    return f"Feed, run and fetch, {SIZES[size]:,} times"


def create_data(size):
    rng = np.random.RandomState(0)
    return [rng.rand(*shape).astype(np.float32) for shape in [(1, 8), (4, 8), (4,)]], SIZES[size]


def build_plan_runner(data, api):
    arrays, call_count = data
    workspace = api.workspace
    net = api.core.Net("tiny")
    net.Relu(net.FC(["x", "w", "b"], "h"), "y")
    for name, array in zip("xwb", arrays):
        workspace.FeedBlob(name, array)
    workspace.CreateNet(net)

    def run():
        for _ in range(call_count):
            workspace.FeedBlob("x", arrays[0])
            workspace.RunNet(net)
            y = workspace.FetchBlob("y")
        return y[0]

    return run
