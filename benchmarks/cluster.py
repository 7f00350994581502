"""Time the overhead of Ray for each batch: python -m benchmarks.cluster"""

import time

import numpy as np

from netbuilder import layers
from netbuilder.control import CountUntil, JobRunner, LocalSession, Node, Task, TaskGroup, ops, pipe
from netbuilder.ray import RaySession, ShardedTraining, remote
from netbuilder.schema import Metadata, Scalar, Struct


def build_queue_runner(element_count, count):
    with TaskGroup() as group:
        with Node("a"):
            batches = pipe(
                CountUntil(count), capacity=8, processor=lambda _: ops.ConstantFill([], shape=[element_count])
            )
        with Node("b"):
            pipe(batches, processor=lambda _: None)
    return lambda session: session.run(group)


def build_call_runner(count):
    with TaskGroup() as group, Node("a"), Task(), ops.loop(count) as loop:
        remote(lambda x: ops.Copy(x), "b")(loop.iter())
    return lambda session: session.run(group)


def build_training_runner(batch_size, count):
    ids = Scalar(np.int64, metadata=Metadata(categorical_limit=100_000))
    rng = np.random.default_rng(0)
    model = layers.LayerModelHelper("model", Struct(("id", ids)), Struct(("label", np.float32)))
    model.default_optimizer = layers.AdagradOptimizer(0.1)
    rows = model.SparseLookup(model.input_feature_schema.id, 32, tags=layers.Tags.SPARSE_SHARDED)
    model.loss = model.BatchLRLoss({"logit": model.FC(rows, 1), "label": model.trainer_extra_schema.label})
    data = {"id": rng.integers(0, 100_000, count * batch_size), "label": rng.random(count * batch_size) > 0.5}
    job = ShardedTraining(layers.generate_training_nets(model), data, ["a", "b"], ["a", "b"], batch_size=batch_size).job
    return JobRunner(job).train


def measure_milliseconds(run, session):
    durations = []
    for _ in range(3):
        start_time = time.perf_counter()
        run(session)
        durations.append(time.perf_counter() - start_time)
    return 1e3 * min(durations)


def main():
    cases = {"A run with one batch": (1, build_queue_runner(1, 1))}
    for kibibytes in (1, 64, 1024):
        runner = build_queue_runner(kibibytes * 1024 // np.float32().nbytes, 500)
        cases[f"A batch of {kibibytes:,} KiB through a queue"] = (500, runner)
    cases["A `remote` call"] = (500, build_call_runner(500))
    for batch_size in (256, 4096):
        runner = build_training_runner(batch_size, 200)
        cases[f"A training step on {batch_size:,} rows, 2 trainers and 2 servers"] = (200, runner)
    print("| | `LocalSession`, ms | `RaySession`, ms |\n|---|--:|--:|")
    with RaySession() as session:
        for title, (count, run) in cases.items():
            local = measure_milliseconds(run, LocalSession()) / count
            on_ray = measure_milliseconds(run, session) / count
            print(f"| {title} | {local:.2f} | {on_ray:.2f} |", flush=True)


main()
