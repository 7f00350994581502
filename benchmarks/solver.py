"""Fixed points of `x = tanh(a @ x + b)`, for many `b`: a small matmul and a convergence test per iteration."""

import numpy as np

from .measure import wrap_cell, wrap_plan

SIZES = {"small": (32, 200), "large": (200, 50)}  # unknowns, right sides
LIMIT = 1e-9
TOLERANCE = 1e-3


def describe_workload(size):
    return "Solver, {} unknowns, {} right sides".format(*SIZES[size])


def create_data(size):
    (n, count), rng = SIZES[size], np.random.RandomState(0)
    a = 0.9 * np.linalg.qr(rng.randn(n, n))[0]
    return a.astype(np.float32), (0.05 * rng.randn(count, n)).astype(np.float32)


CELL = """
total = np.float32(0)
for b in sides:
    x = np.zeros_like(b)
    while True:
        new = np.tanh(a @ x + b)
        change = ((new - x) ** 2).sum()
        x = new
        if change < limit:
            break
    total += np.abs(x).sum()
"""


def build_cell_runner(data):
    return wrap_cell(CELL, {"np": np, "a": data[0], "sides": data[1], "limit": LIMIT}, ["total"])


def build_plan_runner(data, api):
    ops = api.ops
    for name, array in zip(["a", "sides"], data):
        api.workspace.FeedBlob(name, array)
    with api.NetBuilder("solver") as builder:
        total, limit = ops.Const(0.0), ops.Const(LIMIT)
        with ops.loop(len(data[1])) as loop:
            b, x = ops.Gather(["sides", loop.iter()]), ops.ConstantFill([], shape=[1, len(data[0])])
            with ops.loop():
                new = ops.Tanh(ops.FC([x, "a", b]))
                change = ops.SumSqrElements(ops.Sub([new, x]))
                ops.Copy(new, x)
                ops.stop_if(ops.LT([change, limit]))
            ops.Add([total, ops.SumElements(ops.Abs(x))], total)
    return wrap_plan(api, builder, total)


def build_jax_runner(data):
    import jax
    import jax.numpy as jnp

    def solve(a, b):
        def apply_step(state):
            new = jnp.tanh(a @ state[0] + b)
            return new, ((new - state[0]) ** 2).sum()

        return jnp.abs(
            jax.lax.while_loop(lambda s: s[1] >= LIMIT, apply_step, (jnp.zeros_like(b), jnp.float32(1)))[0]
        ).sum()

    total, arguments = jax.jit(lambda a, sides: jax.lax.map(lambda b: solve(a, b), sides).sum()), jax.device_put(data)
    return lambda: [float(total(*arguments))]


def build_torch_runner(data, compile=lambda function: function):
    import torch

    a, sides = map(torch.from_numpy, data)

    @compile
    def apply_step(x, b):
        new = torch.tanh(a @ x + b)
        return new, ((new - x) ** 2).sum()

    def run():
        total = 0.0
        for b in sides:
            x, change = torch.zeros_like(b), 1.0
            while change >= LIMIT:
                x, change = apply_step(x, b)
            total += x.abs().sum().item()
        return [total]

    return run


def build_inductor_runner(data):
    import torch

    return build_torch_runner(data, torch.compile)
