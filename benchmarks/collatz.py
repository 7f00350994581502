"""Scalar control flow: the steps that the Collatz sequences of all starts below a limit take to reach 1."""

from .measure import wrap_cell, wrap_plan

SIZES = {"small": 3_000, "large": 20_000}
TOLERANCE = 0


def describe_workload(size):
    return f"Collatz, starts below {SIZES[size]:,}"


def create_data(size):
    return SIZES[size]


CELL = """
steps = 0
for start in range(1, limit):
    n = start
    while n != 1:
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        steps += 1
"""


def build_cell_runner(limit):
    return wrap_cell(CELL, {"limit": limit}, ["steps"])


def build_plan_runner(limit, api):
    ops = api.ops
    with api.NetBuilder("collatz") as builder:
        zero, one, two, three, steps = (ops.Const(value) for value in (0, 1, 2, 3, 0))
        with ops.loop(limit - 1) as starts:
            n = ops.Add([starts.iter(), one])
            with ops.loop():
                ops.stop_if(ops.EQ([n, one]))
                with ops.If(ops.EQ([ops.Mod(n, divisor=2), zero])) as even:
                    ops.Div([n, two], n)
                with even.Else():
                    ops.Add([ops.Mul([n, three]), one], n)
                ops.Add([steps, one], steps)
    return wrap_plan(api, builder, steps)


def build_jax_runner(limit):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def apply_step(state):
        n, steps = state
        return jnp.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    def add_sequence_steps(start, steps):
        return jax.lax.while_loop(lambda state: state[0] != 1, apply_step, (start, steps))[1]

    count_steps = jax.jit(lambda limit: jax.lax.fori_loop(1, limit, add_sequence_steps, 0))
    return lambda: [int(count_steps(limit))]


def build_torch_runner(limit):
    import torch

    def run():
        steps = torch.tensor(0)
        for start in range(1, limit):
            n = torch.tensor(start)
            while n != 1:
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                steps += 1
        return [steps]

    return run
