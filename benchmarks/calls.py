"""The costs that remain when there is little to compute: `python -m benchmarks.calls`."""

import importlib.util
import time

import numpy as np

from netbuilder import workspace
from netbuilder.control import build_cell, grad, staged

REPEAT_COUNT = 25
CALL_COUNT = 400
GRADIENT_DESCENT = """
w, losses = np.zeros(8), []
for step in range(300):
    residual = x @ w - y
    w -= 0.01 * (x.T @ residual)
    losses.append((residual**2).mean())
"""
SHORT_LOOPS = {
    "Gradient descent, 300 steps": GRADIENT_DESCENT,
    "Gradient descent, 1,000 steps": GRADIENT_DESCENT.replace("300", "1000"),
    "A fixed point, 130 iterations": """
v = np.ones(5)
while np.abs(v).max() > 1e-20:
    v = np.tanh(v) * 0.7
""",
    "Scalar arithmetic, 2,000 iterations": """
total = 0.0
for i in range(2000):
    total = total * 0.5 + i
""",
}


def compute_layer(module, x, w):
    return module.tanh(x @ w) + 1


def compute_loss(module, x, w):
    return (module.tanh(x @ w) ** 2).sum()


def measure_call_microseconds(call):
    durations = []
    for _ in range(REPEAT_COUNT):
        start_time = time.perf_counter()
        for _ in range(CALL_COUNT):
            call()
        durations.append(time.perf_counter() - start_time)
    return min(durations) / CALL_COUNT * 1e6


def print_call_times():
    import jax

    jax.config.update("jax_enable_x64", True)
    x, w = np.ones((8, 4)), np.ones(4)
    device_x, device_w = jax.numpy.asarray(x), jax.numpy.asarray(w)
    functions = {
        "A layer": (staged(lambda x, w: compute_layer(np, x, w)), lambda x, w: compute_layer(jax.numpy, x, w)),
        "A gradient": (
            grad(lambda x, w: compute_loss(np, x, w), 1),
            jax.grad(lambda x, w: compute_loss(jax.numpy, x, w), 1),
        ),
    }
    print("| Call | `@staged` | `jax.jit`, NumPy arrays | `jax.jit`, its own arrays |\n|---|--:|--:|--:|")
    for title, (staged_function, jax_function) in functions.items():
        jitted = jax.jit(jax_function)
        np.testing.assert_allclose(staged_function(x, w), jitted(x, w))
        calls = [
            lambda staged_function=staged_function: staged_function(x, w),
            lambda jitted=jitted: jitted(x, w).block_until_ready(),
            lambda jitted=jitted: jitted(device_x, device_w).block_until_ready(),
        ]
        print(f"| {title} | " + " | ".join(f"{measure_call_microseconds(call):.1f} µs" for call in calls) + " |")


def print_short_run_times():
    print("| First run of a new cell | Python | netbuilder | Ratio | Its build |\n|---|--:|--:|--:|--:|")
    for title, source in SHORT_LOOPS.items():
        durations = []
        for index in range(REPEAT_COUNT):
            workspace.ResetWorkspace()
            text = f"{source}version = {index}"  # so that nothing is cached
            namespace = {"np": np, "x": np.full((30, 8), 0.1), "y": np.ones(30)}
            code = compile(text, "cell", "exec")
            times = [time.perf_counter()]
            exec(code, dict(namespace))
            times.append(time.perf_counter())
            program = build_cell(text, namespace).program
            times.append(time.perf_counter())
            workspace.RunPlan(program)
            durations.append(np.diff([*times, time.perf_counter()]))
            assert not workspace.explain(program).compiled
        python, build, run = np.min(durations, axis=0) * 1e3
        print(f"| {title} | {python:.2f} ms | {run:.2f} ms | {run / python:.2f} | {build:.1f} ms |")


if __name__ == "__main__":
    if importlib.util.find_spec("jax"):
        print_call_times()
    print_short_run_times()
