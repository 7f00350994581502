"""Training a ranking model from layers: embedding bags, an MLP, and Adagrad that updates only the rows used."""

import numpy as np

from .measure import TORCH_DEVICE, wrap_plan

# Tables, their rows and columns, batch, mean length of a bag, steps
SIZES = {"small": (2, 10_000, 16, 64, 5, 1000), "large": (4, 500_000, 32, 256, 10, 200)}
HIDDEN_SIZE = 64
BATCH_COUNT = 50
RATE = 0.05
EPSILON = 1e-4
TOLERANCE = 2e-2


def describe_workload(size):
    tables, rows, width, batch, _, steps = SIZES[size]
    return f"Ranking, {tables} tables of {rows:,} by {width}, batch {batch}, {steps:,} steps"


def create_data(size):
    tables, rows, width, batch, mean, steps = SIZES[size]
    rng = np.random.default_rng(0)
    # Bags differ in length. A batch has a fixed number of distinct ids, which JAX needs to give the same result.
    lengths = rng.multinomial(batch * mean, np.full(batch, 1 / batch), (tables, BATCH_COUNT)).astype(np.int32)
    ids = np.array([[rng.choice(rows, batch * mean, replace=False) for _ in range(BATCH_COUNT)] for _ in range(tables)])
    labels = (lengths[0] + rng.normal(size=(BATCH_COUNT, batch)) > mean).astype(np.float32)
    shapes = [(rows, width)] * tables + [(HIDDEN_SIZE, tables * width), (HIDDEN_SIZE,), (1, HIDDEN_SIZE), (1,)]
    return lengths, ids, labels, [0.05 * rng.standard_normal(shape, np.float32) for shape in shapes], steps


def build_plan_runner(data, api):
    lengths, ids, labels, initial_weights, steps = data
    schema = api.schema
    layers = api.import_layers()
    tables = range(len(ids))
    bag = schema.List(schema.Scalar(np.int64, metadata=schema.Metadata(categorical_limit=len(initial_weights[0]))))
    features = schema.Struct(*((f"bag{n}", bag.clone()) for n in tables))
    model = layers.LayerModelHelper("ranking", features, schema.Struct(("label", np.float32)))
    model.default_optimizer = layers.AdagradOptimizer(RATE, EPSILON)
    model.output_schema = schema.Struct()
    pooled = [model.SparseLookup(model.input_feature_schema[n], [initial_weights[0].shape[1]], "Sum") for n in tables]
    logit = model.FC(model.Relu(model.FC(model.Concat(schema.Tuple(*pooled)), HIDDEN_SIZE), 1), 1)
    model.loss = model.BatchLRLoss(schema.Struct(("logit", logit), ("label", model.trainer_extra_schema.label)))
    init, net = layers.generate_training_nets(model)
    weights = [str(blob) for blob in model.params if not str(blob).endswith("scale_bias")]
    api.workspace.RunNetOnce(init)
    for name, array in zip(weights, initial_weights):
        api.workspace.FeedBlob(name, array)
    read = api.core.Net("read")
    columns = [*(x for n in tables for x in (lengths[n], ids[n])), labels]
    api.workspace.FeedBlob("step", np.array(BATCH_COUNT - 1))
    batch = read.Mod(read.Iter("step", "step"), divisor=BATCH_COUNT)
    for blob, column in zip(net.input_record().field_blobs(), columns):
        api.workspace.FeedBlob(f"all/{blob}", column)
        read.Gather([f"all/{blob}", batch], blob)
    return wrap_plan(api, api.core.execution_step("train", [read, net], num_iter=steps), model.loss())


def build_jax_runner(data):
    import jax
    import jax.numpy as jnp

    lengths, ids, labels, initial_weights, steps = data
    count, batch = len(ids), labels.shape[1]

    def compute_loss(gathered_weights, lengths, y):
        *rows, w1, b1, w2, b2 = gathered_weights
        bags = [jnp.repeat(jnp.arange(batch), n, total_repeat_length=ids.shape[2]) for n in lengths]
        x = jnp.hstack([jax.ops.segment_sum(x, bag, batch, indices_are_sorted=True) for x, bag in zip(rows, bags)])
        z = (jax.nn.relu(x @ w1.T + b1) @ w2.T + b2)[:, 0]
        return (jax.nn.softplus(z) - z * y).mean()

    def train(state, lengths, ids, labels):
        def apply_step(index, state):
            weights, sums, _ = state
            batch_index = index % BATCH_COUNT
            keys = [*ids[:, batch_index], *[...] * (len(weights) - count)]
            gathered_weights = [w[key] for w, key in zip(weights, keys)]
            loss, gradients = jax.value_and_grad(compute_loss)(
                gathered_weights, lengths[:, batch_index], labels[batch_index]
            )
            sums = [s.at[key].add(g * g) for s, key, g in zip(sums, keys, gradients)]
            changes = [-RATE * g / (jnp.sqrt(s[key]) + EPSILON) for s, key, g in zip(sums, keys, gradients)]
            return [w.at[key].add(change) for w, key, change in zip(weights, keys, changes)], sums, loss

        return jax.lax.fori_loop(0, steps, apply_step, state)

    train, arguments = jax.jit(train, donate_argnums=0), jax.device_put((lengths, ids, labels))
    state = [([jnp.array(x) for x in initial_weights], [jnp.zeros_like(x) for x in initial_weights], jnp.float32(0))]

    def run():
        state[0] = train(state[0], *arguments)
        return [float(state[0][2])]

    return run


def build_torch_runner(data, compile=lambda function: function):
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, embedding_bag, linear

    lengths, ids, labels = (torch.as_tensor(array, device=TORCH_DEVICE) for array in data[:3])
    offsets = (lengths.cumsum(-1) - lengths).long()
    *tables, w1, b1, w2, b2 = weights = [torch.tensor(x, device=TORCH_DEVICE, requires_grad=True) for x in data[3]]
    optimizer = torch.optim.Adagrad(weights, RATE, eps=EPSILON)

    @compile  # the compiler has no sparse gradients, so it gets the dense part
    def compute_loss(bags, y):
        logits = linear(linear(torch.hstack(bags), w1, b1).relu(), w2, b2)[:, 0]
        return binary_cross_entropy_with_logits(logits, y)

    def run():
        for step in range(data[4]):
            batch_index = step % BATCH_COUNT
            bags = [
                embedding_bag(ids[n, batch_index], x, offsets[n, batch_index], mode="sum", sparse=True)
                for n, x in enumerate(tables)
            ]
            loss = compute_loss(bags, labels[batch_index])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return [loss.item()]

    return run


def build_inductor_runner(data):
    import torch

    return build_torch_runner(data, torch.compile)
