"""The jobs whose checkpoints release 0.1.0 (format version 1) wrote to `checkpoints/<name>`.

Each function builds one job. To write its first two epochs, run this file with the output directory as its argument.
"""

import pathlib
import sys

import numpy as np

from netbuilder import core, layers, schema, workspace
from netbuilder.control import (
    CheckpointManager,
    CountUntil,
    Dataset,
    Job,
    JobRunner,
    LocalSession,
    MultiNodeCheckpointManager,
    Node,
    ReaderWithLimit,
    Task,
    epoch_limiter,
    ops,
    pipe,
    staged,
)

STORED_EPOCH_COUNT = 2


def build_tensors(job):
    with job.init_group, Task():
        weight = ops.Const(np.array([[1.0, 2.0], [3.0, 4.0]]), "weight")
        history = ops.Const(np.zeros(0, np.int64), "history")
        ops.Const(np.array(["a", "bc"]), "labels")
        count = ops.Const(np.array([0]))
    with Task():
        ops.Add([weight, weight], weight)
        ops.Append([history, ops.Iter(count, count)], history)


def build_fed_state(job):
    workspace.FeedBlob("total", np.float32(10))
    workspace.FeedBlob("step", np.float32(0.5))
    with Task():
        ops.Add(["total", "step"], "total")


def build_stop_condition(job):
    with job.init_group, Task():
        counter = ops.CreateCounter([], "counter", init_count=2)
        total = ops.Const(0, "total")
    with Task():
        ops.Add([total, ops.Const(7)], total)
        job.add_stop_condition(ops.CountDown(counter))


def build_nodes(job):
    for node, step in [("trainer/0", 1.0), ("trainer/1", 10.0)]:
        with Node(node):
            with job.init_group, Task():
                total = ops.Const(0.0, f"{node}/total")
            with Task():
                ops.Add([total, ops.Const(step)], total)


def build_cursor_and_index(job):
    dataset = Dataset.from_table({"key": np.array([50, 30, 50, 10, 30, 70, 10, 90])})
    with job.init_group, Task():
        reader = dataset.reader(ops.net(), batch_size=2)
        index = ops.LongIndexCreate([], "index")
        ids = ops.Const(np.zeros(0, np.int64), "ids")

    def append_ids(record):
        ops.Append([ids, ops.IndexGet([index, record.key()])], ids)

    pipe(ReaderWithLimit(reader, 1), processor=append_ids)


def build_pipeline(job):
    with job.init_group, Task():
        total = ops.Const(0, "total")

    def accumulate(record):
        ops.Add([total, record.iter()], total)

    pipe(pipe(CountUntil(5), capacity=2), processor=accumulate)


def build_seeded_random(job):
    workspace.current().seed(7)
    with job.init_group, Task():
        draws = ops.UniformFill([], "draws", shape=[1])
    with Task():
        ops.Append([draws, ops.UniformFill([], shape=[1])], draws)


def build_queue(job):
    with job.init_group, Task():
        queue = ops.CreateBlobsQueue([], "queue", capacity=20, num_blobs=1)
        count = ops.Const(np.array([0]), "count")
        received = ops.Const(np.zeros(0, np.int64), "received")
    with Task():
        for _ in range(2):
            ops.EnqueueBlobs([queue, ops.Iter(count, count)], 1)
        ops.Append([received, ops.DequeueBlobs(queue, 1)], received)


@staged
def halve_three_times(x):
    for _ in range(3):
        x = x / 2
    return x


def build_staged_function(job):
    with job.init_group, Task():
        x = ops.Const(np.array([4096.0, 8192.0]), "x")
    with Task():
        ops.Copy(halve_three_times(x), x)


def build_layer_model(job):
    features, labels = schema.Struct(("x", (np.float32, (2,)))), schema.Struct(("label", np.float32))
    model = layers.LayerModelHelper("classifier", features, labels)
    model.default_optimizer = layers.AdagradOptimizer(0.5)
    logit = model.FC(model.input_feature_schema.x, 1, weight_init=np.zeros((1, 2)), bias_init=np.zeros(1), name="fc")
    model.loss = model.BatchLRLoss({"logit": logit, "label": model.trainer_extra_schema.label})
    init_net, train_net = layers.generate_training_nets(model)
    batch = [np.array([[1, 2], [-1, 0.5]], np.float32), np.array([1, 0], np.float32)]
    schema.FeedRecord(train_net.input_record(), batch)
    Task(init_net, group=job.init_group)
    Task(train_net)


BUILDERS = {name.removeprefix("build_"): item for name, item in dict(globals()).items() if name.startswith("build_")}


def run_job(name, directory, epoch_count, resume_from_epoch=None):
    """Build the job in an empty workspace, run it, and return its last epoch."""
    workspace.ResetWorkspace()
    with core.NamingContext(), Job() as job:
        BUILDERS[name](job)
        epoch_limiter(job, epoch_count)
    manager = MultiNodeCheckpointManager(directory) if name == "nodes" else CheckpointManager(directory)
    return JobRunner(job, manager, resume_from_epoch).train(LocalSession())


if __name__ == "__main__":
    for job_name in BUILDERS:
        run_job(job_name, pathlib.Path(sys.argv[1], job_name), STORED_EPOCH_COUNT)
