"""Generated jobs that are killed at seeded points and resumed give the results of the uninterrupted jobs."""

import contextlib
import os
import random

import numpy as np
import pytest

from netbuilder import core, proto
from netbuilder.control import (
    CheckpointManager,
    Dataset,
    Job,
    JobRunner,
    LocalSession,
    MultiNodeCheckpointManager,
    Node,
    ReaderWithLimit,
    TableReader,
    Task,
    epoch_limiter,
    final_output,
    ops,
    pipe,
)
from netbuilder.proto import tensors
from netbuilder.serialization import minidb
from netbuilder.workspace import Workspace

JOB_COUNT = int(os.environ.get("NETBUILDER_TEST_PROGRAMS", 25))
EPOCH_COUNT = 5


class InjectedFailure(BaseException):
    pass


class FailureInjector:
    """Raises at the `countdown`-th failure point: an operator of the job, or the write of a checkpoint file."""

    countdown = 0

    def visit_failure_point(self, *_):
        self.countdown -= 1
        if self.countdown == 0:
            raise InjectedFailure


# A source adds its state to the current task of `init_group`, and returns a function that builds one read of it.


def add_recurrence(rng, ws, name):
    state = ops.Const([rng.random()])
    factor = rng.uniform(0.5, 1.5)
    return lambda: ops.Scale(state, state, scale=factor)


def add_fed_state(rng, ws, name):
    if name not in ws:
        ws.feed(name, np.zeros(1, np.float32))
    return lambda: ops.Append([name, ops.UniformFill([], shape=[1])], name)


def add_random_numbers(rng, ws, name):
    offset = ops.GaussianFill([], shape=[2])
    seed = rng.choice([None, rng.randrange(100)])
    return lambda: ops.Add([offset, ops.UniformFill([], shape=[2], random_seed=seed)])


def add_counter(rng, ws, name):
    counter = ops.CreateCounter([], init_count=rng.randrange(10))
    return lambda: ops.CountUp(counter)


def add_queue(rng, ws, name):
    queue = ops.CreateBlobsQueue([], capacity=100)
    count = ops.Const([0])
    write_count = rng.randint(1, 3)

    def add_read():
        for _ in range(write_count):
            ops.EnqueueBlobs([queue, ops.Iter(count, count)], 1)
        return ops.DequeueBlobs(queue, 1)

    return add_read


def add_aliased_index(rng, ws, name):
    index = name
    alias = f"{name}_alias"
    if index not in ws:
        ws.run(core.CreateOperator("LongIndexCreate", [], core.BlobReference(index)))
        ws.put(alias, ws.peek(index))
    return lambda: ops.Add(
        [ops.IndexGet([blob, ops.UniformIntFill([], shape=[2], min=0, max=20)]) for blob in (index, alias)]
    )


def create_dataset_reader(rng, ws, name):
    dataset = Dataset.from_table({"x": np.arange(60)}, ws=ws)
    batch_size = rng.randint(1, 3)
    return rng.choice([dataset.reader, dataset.random_reader])(ops.net(), batch_size=batch_size)


def add_dataset(rng, ws, name):
    reader = create_dataset_reader(rng, ws, name)
    return lambda: reader.read(ops.net())[1][0]


def add_table(rng, ws, name):
    reader = TableReader("table.csv", batch_size=rng.randint(1, 3), epochs=10)
    reader.setup_ex(ops.net(), core.Net("unused"))
    return lambda: reader.read(ops.net())[1][0]


def add_database(rng, ws, name):
    database = ops.CreateDB([], db="records.minidb")
    batch_size = rng.randint(1, 3)
    return lambda: ops.TensorProtosDBInput(database, batch_size=batch_size)


SOURCES = [
    add_recurrence,
    add_fed_state,
    add_random_numbers,
    add_counter,
    add_queue,
    add_aliased_index,
    add_dataset,
    add_table,
    add_database,
]


@pytest.fixture(autouse=True)
def input_files(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("inputs")
    monkeypatch.chdir(directory)
    (directory / "table.csv").write_text("x\n" + "\n".join(map(str, range(7))))
    records = (proto.TensorProtos(protos=[tensors.encode_tensor(np.array(index))]) for index in range(7))
    minidb.write_records(directory / "records.minidb", [(b"key", record.SerializeToString()) for record in records])


def append_to_log(log, value):
    ops.Append([log, ops.Cast(ops.FlattenToVec(value), to=core.DataType.DOUBLE)], log)


def build_job(seed, ws, injector, epoch_count):
    """Return the job and its outputs. Each node logs what it reads from its sources."""
    rng = random.Random(seed)
    logs = []
    with Job() as job:
        for node in "ab"[: rng.randint(1, 2)]:
            with Node(node), job.init_group, Task():
                log = ops.Const(np.zeros(0), dtype=np.float64)
                logs.append(log)
                read_builders = [rng.choice(SOURCES)(rng, ws, f"{node}{index}") for index in range(rng.randint(1, 4))]
                reader = create_dataset_reader(rng, ws, node) if rng.random() < 0.3 else None
                if reader:
                    pipe_log = ops.Const(np.zeros(0), dtype=np.float64)
                    logs.append(pipe_log)
            with Node(node), Task(), ops.loop(rng.randint(1, 2)):
                for add_read in read_builders:
                    append_to_log(log, add_read())
                    ops.Python(injector.visit_failure_point)([], [])
            if reader:
                batches = pipe(ReaderWithLimit(reader, 2), capacity=2)
                pipe(batches, processor=lambda batch, log=pipe_log: append_to_log(log, batch.x()))
        if rng.random() < 0.3:
            with job.init_group, Task():
                remaining_epochs = ops.CreateCounter([], init_count=rng.randrange(EPOCH_COUNT))
            with Task():
                job.add_stop_condition(ops.CountDown(remaining_epochs))
        with job.exit_group, Task():
            ops.Python(injector.visit_failure_point)([], [])
            outputs = final_output([*logs, ops.UniformFill([], shape=[1])])
        epoch_limiter(job, epoch_count)
    return job, outputs


def run_job(seed, ws, injector, epoch_count, manager=None, resume_from_epoch=None):
    ws.seed(seed)
    job, outputs = build_job(seed, ws, injector, epoch_count)
    last_epoch = JobRunner(job, manager, resume_from_epoch).train(LocalSession(ws))
    return last_epoch, [output.tolist() for output in outputs.fetch()]


@pytest.mark.parametrize("seed", range(JOB_COUNT))
def test_a_killed_and_resumed_job_equals_the_uninterrupted_job(seed, tmp_path, monkeypatch):
    rng = random.Random(-seed)
    injector = FailureInjector()
    ws = Workspace()
    expected = run_job(seed, Workspace(), injector, EPOCH_COUNT)

    monkeypatch.setattr(os, "fsync", injector.visit_failure_point)
    max_to_keep = rng.choice([None, 1, 2])
    manager = rng.choice([CheckpointManager, MultiNodeCheckpointManager])(tmp_path, max_to_keep=max_to_keep)
    epoch_count = 0
    for _ in range(4):
        injector.countdown = rng.randint(1, 12)
        epoch_count = min(epoch_count + rng.randint(0, 3), EPOCH_COUNT)
        is_rollback = max_to_keep is None and rng.random() < 0.5 and list(tmp_path.glob("*.1"))
        with contextlib.suppress(InjectedFailure):
            run_job(seed, ws, injector, epoch_count, manager, 0 if is_rollback else None)
        ws = rng.choice([ws, Workspace()])  # a kernel that has survived, or a new process

    injector.countdown = 0
    assert run_job(seed, ws, injector, EPOCH_COUNT, manager) == expected
