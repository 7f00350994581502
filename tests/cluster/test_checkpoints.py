"""Jobs on Ray nodes resume with the state of their queues, files and random numbers."""

import numpy as np

from netbuilder import core, workspace
from netbuilder.control import Job, JobRunner, MultiNodeCheckpointManager, Node, TableReader, Task, epoch_limiter, ops

LEFT, RIGHT = (Node(name, resources={name: 1}) for name in ("left", "right"))


def run_job(session, table_path, epoch_count, manager):
    workspace.ResetWorkspace()
    workspace.current().seed(0)
    with Job() as job:
        with LEFT, job.init_group, Task():
            reader = TableReader(table_path, batch_size=2)
            reader.setup_ex(ops.net(), core.Net("unused"))
            queue = ops.CreateBlobsQueue([], capacity=10)
            rows = ops.Const(np.zeros(0, np.int64))
        with LEFT, Task():
            for _ in range(2):
                ops.EnqueueBlobs([queue, *reader.read(ops.net())[1]], 1)
            ops.Append([rows, ops.DequeueBlobs(queue, 1)], rows)
        with RIGHT, job.init_group, Task():
            draws = ops.Const(np.zeros(0))
        with RIGHT, Task():
            for seed in (None, 3):
                ops.Append([draws, ops.UniformFill([], shape=[1], random_seed=seed)], draws)
        epoch_limiter(job, epoch_count)
    assert JobRunner(job, manager).train(session) == epoch_count
    return workspace.FetchBlob(rows).tolist(), workspace.FetchBlob(draws).tolist()


def test_a_resumed_job_equals_the_uninterrupted_job(session, tmp_path):
    table_path, manager = tmp_path / "table.csv", MultiNodeCheckpointManager(tmp_path / "checkpoints")
    table_path.write_text("x\n" + "\n".join(map(str, range(20))))
    expected_rows, expected_draws = run_job(session, table_path, 3, None)
    assert expected_rows == [0, 1, 2, 3, 4, 5] and len(set(expected_draws)) == 6
    run_job(session, table_path, 1, manager)
    assert run_job(session, table_path, 3, manager) == (expected_rows, expected_draws)
