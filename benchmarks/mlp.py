"""Training an MLP with one hidden layer by SGD, on minibatches of synthetic data."""

import numpy as np

from .measure import TORCH_DEVICE, wrap_cell, wrap_plan

# Batch, inputs, hidden units, steps
SIZES = {"small": (32, 64, 100, 2000), "wide": (50, 200, 120, 1000), "large": (256, 784, 512, 100)}
CLASS_COUNT = 10
BATCH_COUNT = 40
RATE = 0.05
TOLERANCE = 1e-2
PARAMETERS = ["w1", "b1", "w2", "b2"]


def describe_workload(size):
    batch, inputs, hidden, steps = SIZES[size]
    return f"MLP {inputs}-{hidden}-{CLASS_COUNT}, batch {batch}, {steps:,} steps"


def create_data(size):
    batch, inputs, hidden, steps = SIZES[size]
    rng = np.random.RandomState(0)
    xs = rng.randn(BATCH_COUNT, batch, inputs).astype(np.float32)
    ys = (xs @ rng.randn(inputs, CLASS_COUNT)).argmax(-1).astype(np.int32)
    shapes = [(hidden, inputs), (hidden,), (CLASS_COUNT, hidden), (CLASS_COUNT,)]
    return xs, ys, [(0.05 * rng.randn(*shape)).astype(np.float32) for shape in shapes], steps


CELL = """
w1, b1, w2, b2 = [array.copy() for array in initial_weights]
for step in range(steps):
    batch = step % len(xs)
    hidden = np.maximum(xs[batch] @ w1.T + b1, 0)
    p, loss = ops.SoftmaxWithLoss([hidden @ w2.T + b2, ys[batch]], 2)
    parameters = [w1, b1, w2, b2]
    for parameter, gradient in zip(parameters, ops.gradients(loss, parameters)):
        parameter -= rate * gradient
"""


def build_cell_runner(data):
    xs, ys, initial_weights, steps = data
    return wrap_cell(
        CELL, {"np": np, "xs": xs, "ys": ys, "initial_weights": initial_weights, "steps": steps, "rate": RATE}, ["loss"]
    )


def build_plan_runner(data, api):
    xs, ys, initial_weights, steps = data
    init, net = api.core.Net("init"), api.core.Net("train")
    for name, array in zip(["xs", "ys", *(name + "_start" for name in PARAMETERS)], [xs, ys, *initial_weights]):
        api.workspace.FeedBlob(name, array)
    for name in PARAMETERS:
        init.Copy(name + "_start", name)
    step, one, rate = init.Const(BATCH_COUNT - 1), init.Const([1.0]), init.Const([-RATE])
    batch = net.Mod(net.Iter(step, step), divisor=BATCH_COUNT)
    x, y = net.Gather(["xs", batch]), net.Gather(["ys", batch])
    hidden = net.FC([x, "w1", "b1"]).Relu([])
    _, loss = net.SoftmaxWithLoss([net.FC([hidden, "w2", "b2"]), y], 2)
    gradients = net.AddGradientOperators([loss], skip=4)
    for name in PARAMETERS:
        net.WeightedSum([name, one, gradients[api.core.BlobReference(name)], rate], name)
    return wrap_plan(api, [init, api.core.execution_step("train", net, num_iter=steps)], loss)


def build_jax_runner(data):
    import jax
    import jax.numpy as jnp

    xs, ys, initial_weights, steps = data

    def compute_loss(parameters, x, y):
        w1, b1, w2, b2 = parameters
        logits = jax.nn.relu(x @ w1.T + b1) @ w2.T + b2
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1).mean()

    @jax.jit
    def train(parameters, xs, ys):
        def apply_step(index, state):
            loss, gradients = jax.value_and_grad(compute_loss)(
                state[0], xs[index % BATCH_COUNT], ys[index % BATCH_COUNT]
            )
            return [p - RATE * g for p, g in zip(state[0], gradients)], loss

        return jax.lax.fori_loop(0, steps, apply_step, (parameters, jnp.float32(0)))

    arguments = jax.device_put((initial_weights, xs, ys))
    return lambda: [float(train(*arguments)[1])]


def build_torch_runner(data, compile=None):
    import torch
    from torch.nn.functional import cross_entropy, linear

    xs, ys, *initial_weights = (torch.as_tensor(array, device=TORCH_DEVICE) for array in (*data[:2], *data[2]))
    ys, steps = ys.long(), data[3]

    def compute_loss(parameters, x, y):
        w1, b1, w2, b2 = parameters
        return cross_entropy(linear(linear(x, w1, b1).relu(), w2, b2), y)

    def apply_step(parameters, x, y):
        if compile:  # this form becomes one graph, with the update
            gradients, loss = torch.func.grad_and_value(compute_loss)(parameters, x, y)
        else:
            loss = compute_loss(parameters, x, y)
            gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients):
                parameter.sub_(gradient, alpha=RATE)
        return loss

    train = compile(apply_step) if compile else apply_step

    def run():
        parameters = [tensor.clone().requires_grad_(not compile) for tensor in initial_weights]
        for index in range(steps):
            loss = train(parameters, xs[index % BATCH_COUNT], ys[index % BATCH_COUNT])
        return [loss.item()]

    return run


def build_inductor_runner(data):
    import torch

    return build_torch_runner(data, torch.compile)
