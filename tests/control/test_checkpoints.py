"""Jobs resume from their checkpoints, also after a crash."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from netbuilder import core, workspace
from netbuilder.control import (
    CheckpointManager,
    Job,
    JobRunner,
    LocalSession,
    MultiNodeCheckpointManager,
    Node,
    Task,
    epoch_limiter,
    final_output,
    ops,
)
from netbuilder.errors import RunError


def train_job(manager, epochs=4, **options):
    """Run a job on two nodes. Return its last epoch, its total, and the number of epochs that this call executed."""
    workspace.ResetWorkspace()
    executed_tasks = []
    with core.NamingContext(), Job() as job:
        for node in ("a", "b"):
            with Node(node):
                with job.init_group, Task():
                    total = ops.Const(np.zeros(3), f"{node}/total")
                    ops.CreateBlobsQueue([])
                with Task():
                    ops.Add([total, ops.Const(1.0)], total)
                    ops.Python(lambda *_: executed_tasks.append(1))([], [])
        epoch_limiter(job, epochs)
        with job.exit_group, Task():
            result = final_output(ops.Add(["a/total", "b/total"]))
    last_epoch = JobRunner(job, manager, **options).train(LocalSession())
    return last_epoch, result.fetch()[0], len(executed_tasks) // 2


@pytest.fixture(params=[CheckpointManager, MultiNodeCheckpointManager])
def manager(request, tmp_path):
    return request.param(tmp_path)


def test_a_job_runs_without_checkpoints():
    assert train_job(None) == (4, 8, 4)


def test_a_job_resumes(manager, tmp_path, backend):
    assert train_job(manager) == (4, 8, 4)
    assert train_job(manager) == (4, 8, 0)
    assert train_job(manager, resume_from_epoch=1) == (4, 8, 3)
    next(tmp_path.glob("*.4")).unlink()
    assert train_job(manager) == (4, 8, 1)
    with pytest.raises(RunError, match="latest complete one is epoch 4"):
        train_job(manager, resume_from_epoch=9)


def test_a_finished_job_continues_with_a_higher_epoch_limit(manager):
    assert [train_job(manager, epochs) for epochs in (0, 2, 5)] == [(0, 0, 0), (2, 4, 2), (5, 10, 3)]


def test_a_job_does_not_resume_after_its_stop_condition(manager):
    def run_job():
        with core.NamingContext(), Job() as job:
            with job.init_group, Task():
                count = ops.Const(0)
            with Task():
                job.add_stop_condition(ops.GE([ops.Add([count, ops.Const(1)], count), ops.Const(3)]))
        return JobRunner(job, manager).train(LocalSession()), workspace.FetchBlob(count)

    assert run_job() == run_job() == (3, 3)


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.99])
def test_a_truncated_checkpoint_is_skipped(manager, tmp_path, kept_fraction):
    train_job(manager)
    last_file = next(tmp_path.glob("*.4"))
    last_file.write_bytes(last_file.read_bytes()[: int(kept_fraction * last_file.stat().st_size)])
    assert train_job(manager) == (4, 8, 1)


KILLED_WHILE_WRITING = """
import os, pathlib, runpy, signal, sys
from netbuilder import control

def kill_in_epoch_three(descriptor):
    if list(pathlib.Path(sys.argv[2]).glob(".[lb]*.3.*")):  # the last file: that of local, or of node b
        os.ftruncate(descriptor, 20)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = kill_in_epoch_three
runpy.run_path(sys.argv[1])["train_job"](getattr(control, sys.argv[3])(sys.argv[2]))
"""


def test_a_process_killed_during_a_write_resumes_from_the_previous_checkpoint(manager, tmp_path):
    command = [sys.executable, "-c", KILLED_WHILE_WRITING, __file__, tmp_path, type(manager).__name__]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list(tmp_path.glob(".*.part"))
    assert train_job(manager) == (4, 8, 2)
    assert not list(tmp_path.glob(".*.part"))


def test_a_job_without_a_stop_condition_or_epoch_limit_is_rejected():
    with pytest.raises(RunError, match="never end"):
        JobRunner(Job()).train(LocalSession())
