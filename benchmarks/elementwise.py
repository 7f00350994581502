"""A long vector relaxes towards a sigmoid of itself, and each iteration sums the squares of the change."""

import numpy as np

from .measure import TORCH_DEVICE, wrap_cell, wrap_plan

SIZES = {"small": (1 << 14, 2000), "large": (1 << 20, 50)}  # elements, iterations
RATE = 0.01
TOLERANCE = 1e-2


def describe_workload(size):
    return "Elementwise update of {:,} floats, {:,} iterations".format(*SIZES[size])


def create_data(size):
    length, iteration_count = SIZES[size]
    return (*np.random.RandomState(0).randn(2, length).astype(np.float32), iteration_count)


CELL = """
x, total = start.copy(), np.float32(0)
for step in range(iteration_count):
    change = 1 / (1 + np.exp(-w * x)) - x
    x += rate * change
    total += (change * change).sum()
"""


def build_cell_runner(data):
    return wrap_cell(
        CELL, {"np": np, "start": data[0], "w": data[1], "iteration_count": data[2], "rate": RATE}, ["total"]
    )


def build_plan_runner(data, api):
    for name, array in zip(["start", "w"], data):
        api.workspace.FeedBlob(name, array)
    init, net = api.core.Net("init"), api.core.Net("update")
    x, total = init.Copy("start", "x"), init.Const(0.0)
    change = net.Sub([net.Sigmoid(net.Mul(["w", x])), x])
    net.Add([x, net.Scale(change, scale=RATE)], x)
    net.Add([total, net.SumSqrElements(change)], total)
    return wrap_plan(api, [init, api.core.execution_step("relax", net, num_iter=data[2])], total)


def build_jax_runner(data):
    import jax

    def relax(start, w):
        def apply_step(_, state):
            change = jax.nn.sigmoid(w * state[0]) - state[0]
            return state[0] + RATE * change, state[1] + (change * change).sum()

        return jax.lax.fori_loop(0, data[2], apply_step, (start, np.float32(0)))

    relax, arguments = jax.jit(relax), jax.device_put(data[:2])
    return lambda: [float(relax(*arguments)[1])]


def build_torch_runner(data, compile=lambda function: function):
    import torch

    start, w = (torch.as_tensor(array, device=TORCH_DEVICE) for array in data[:2])

    @compile
    def apply_step(x):
        change = torch.sigmoid(w * x) - x
        x.add_(change, alpha=RATE)
        return change @ change

    def run():
        x = start.clone()
        return [sum(apply_step(x) for _ in range(data[2])).item()]

    return run


def build_inductor_runner(data):
    import torch

    return build_torch_runner(data, torch.compile)
