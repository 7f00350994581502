"""Jobs resume from the checkpoints that release 0.1.0 wrote."""

import pathlib
import shutil

import numpy as np
import pytest
from stored.checkpoint_jobs import BUILDERS, run_job

from netbuilder import workspace
from netbuilder.control import Task, ops
from netbuilder.errors import RunError

# The blobs after four uninterrupted epochs. Those of `layer_model` and `seeded_random` were computed by release 0.1.0.
EXPECTED_BLOBS = {
    "tensors": {"weight": [[16, 32], [48, 64]], "history": [1, 2, 3, 4], "labels": [b"a", b"bc"]},
    "fed_state": {"total": 12},
    "stop_condition": {"total": 21},
    "nodes": {"trainer/0/total": 4, "trainer/1/total": 40},
    "cursor_and_index": {"ids": [1, 2, 1, 3, 2, 4, 3, 5]},
    "pipeline": {"total": 40},
    "seeded_random": {"draws": [0.74220073, 0.39507806, 0.17912269, 0.78891784, 0.138744]},
    "staged_function": {"x": [1, 2]},
    "layer_model": {"fc/w": [[1.0874573, 0.8530201]], "fc/b": [-0.803586]},
}


def copy_checkpoints(name, tmp_path):
    return shutil.copytree(pathlib.Path(__file__).parent / "checkpoints" / name, tmp_path / name)


def read_files(directory):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in directory.iterdir()}


@pytest.mark.parametrize("name", EXPECTED_BLOBS)
def test_a_job_resumes_from_a_version_1_checkpoint(name, tmp_path):
    directory = copy_checkpoints(name, tmp_path)
    stored_files = read_files(directory)
    assert run_job(name, directory, 3) == 3
    assert run_job(name, directory, 4) == (3 if name == "stop_condition" else 4)
    assert stored_files.items() <= read_files(directory).items()  # a restart would have replaced them
    for blob, expected in EXPECTED_BLOBS[name].items():
        actual = workspace.FetchBlob(blob)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5)
        else:
            assert actual.tolist() == expected


def test_queued_rows_that_version_1_did_not_save_are_reported(tmp_path):
    directory = copy_checkpoints("queue", tmp_path)
    with pytest.raises(RunError, match=r"(?s)state of blob 'queue' was not saved.*resume_from_epoch=2"):
        run_job("queue", directory, 3)
    assert run_job("queue", directory, 3, resume_from_epoch=2) == 3
    assert workspace.FetchBlob("received").tolist() == [1, 2, 5]  # with an empty queue


@pytest.mark.parametrize("has_epoch_0", [True, False])
@pytest.mark.parametrize(
    ("blob", "message"), [("x", r"'x' starts as float32\[3\].*float32\[2\]"), ("y", "does not have blob 'y'")]
)
def test_a_version_1_checkpoint_with_other_blobs_is_rejected(tmp_path, monkeypatch, blob, message, has_epoch_0):
    def build_changed_job(job):
        with job.init_group, Task():
            value = ops.Const(np.zeros(3), blob)
        with Task():
            ops.Add([value, value], value)

    directory = copy_checkpoints("staged_function", tmp_path)
    if not has_epoch_0:
        (directory / "local.0").unlink()
    monkeypatch.setitem(BUILDERS, "changed", build_changed_job)
    with pytest.raises(RunError, match=message):
        run_job("changed", directory, 3)
