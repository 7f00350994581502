"""Three stages joined by queues: read a dataset, score it with an MLP, and collect the scores."""

import numpy as np

# Batch, rows, hidden units
SIZES = {"wide": (256, 100_000, 512), "narrow": (256, 200_000, 64), "single": (1, 10_000, 64)}
INPUT_SIZE = 64
TOLERANCE = 1e-3


def describe_workload(size):
    batch, rows, hidden = SIZES[size]
    return f"Pipeline, MLP {INPUT_SIZE}-{hidden}-{hidden}-1, {rows:,} rows in batches of {batch}"


def create_data(size):
    batch, rows, hidden = SIZES[size]
    rng = np.random.RandomState(0)
    shapes = [(hidden, INPUT_SIZE), (hidden, hidden), (1, hidden)]
    layers = [(rng.randn(*shape) / shape[1] ** 0.5, 0.1 * rng.randn(shape[0])) for shape in shapes]
    return rng.randn(rows, INPUT_SIZE).astype(np.float32), layers, batch


def build_plan_runner(data, api):
    rows, layers, batch = data
    ops, reference, Struct = api.ops, api.core.BlobReference, api.schema.Struct
    api.workspace.FeedBlob("rows", rows)
    for index, layer in enumerate(layers):
        for name, array in zip("wb", layer):
            api.workspace.FeedBlob(f"{name}{index}", array.astype(np.float32))

    def compute_scores(record):
        h = record.x()
        for index in range(len(layers)):
            h = ops.FC([h, f"w{index}", f"b{index}"])
            h = ops.Relu(h) if index < len(layers) - 1 else ops.Sigmoid(h)
        return Struct(("score", h))

    source = api.Dataset(Struct(("x", reference("rows"))))
    scores = api.Dataset(Struct(("score", reference("scores"))))
    with api.TaskGroup() as group:
        api.pipe(api.pipe(api.pipe(source.reader(batch_size=batch)), processor=compute_scores), scores.writer())
    session = api.LocalSession()

    def run():
        api.workspace.FeedBlob("scores", np.zeros((0, 1), np.float32))
        session.run(group)
        result = api.workspace.FetchBlob("scores")
        return [len(result), result.sum(dtype=np.float64), result[-1, 0]]

    return run
