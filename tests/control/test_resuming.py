"""A resumed job equals the uninterrupted one, or raises."""

import json
import os

import numpy as np
import pytest

from netbuilder import core, proto, workspace
from netbuilder.control import (
    CheckpointManager,
    Const,
    Dataset,
    Job,
    JobRunner,
    LocalSession,
    MultiNodeCheckpointManager,
    Node,
    TableReader,
    Task,
    epoch_limiter,
    final_output,
    ops,
    staged,
)
from netbuilder.errors import RunError
from netbuilder.operators.python.lists import TensorList
from netbuilder.proto import tensors
from netbuilder.serialization import minidb


def build_job(epoch_count, initial=0.0, step=1.0, blob="w", build_epoch=None):
    """Return a job whose epoch adds `step` to `blob`, or is built by `build_epoch`."""
    with Job() as job:
        with job.init_group, Task():
            value = ops.Const(initial, blob)
        with Task():
            if build_epoch:
                build_epoch(value)
            else:
                ops.Add([value, ops.Const(step)], value)
        epoch_limiter(job, epoch_count)
    job.result = value
    return job


def train_job(job, directory, resume_from_epoch=None, **options):
    JobRunner(job, CheckpointManager(directory, **options), resume_from_epoch).train(LocalSession())
    return workspace.FetchBlob(job.result).tolist()


def list_files(directory):
    return sorted(os.listdir(directory))


def append_random_number(**arguments):
    return lambda value: ops.Append([value, ops.UniformFill([], shape=[1], **arguments)], value)


def add_in_python(step):
    return lambda value: ops.Python(lambda inputs, outputs: outputs[0].feed(inputs[0].data + step))(value, value)


def add_captured_array(step):
    return lambda value: ops.Add([value, Const(ops.net(), np.float32(step))], value)


def add_in_loop(count):
    def build_epoch(value):
        with ops.loop(count):
            ops.Add([value, ops.Const(1.0)], value)

    return build_epoch


def add_in_staged_function(step):
    @staged
    def add_step(x):
        return x + step

    return lambda value: ops.Copy(add_step(value), value)


def add_fed_blob(step):
    workspace.FeedBlob("step", np.float32(step))
    return lambda value: ops.Add([value, "step"], value)


@pytest.mark.parametrize(
    "make_epoch", [add_in_python, add_captured_array, add_in_loop, add_in_staged_function, add_fed_blob]
)
def test_a_changed_epoch_resumes_only_from_an_explicit_epoch(tmp_path, make_epoch):
    assert train_job(build_job(2, build_epoch=make_epoch(2)), tmp_path) == 4
    assert train_job(build_job(3, build_epoch=make_epoch(2)), tmp_path) == 6
    with pytest.raises(RunError, match=r"(?s)ha(s|ve) changed.*resume_from_epoch=3"):
        train_job(build_job(4, build_epoch=make_epoch(10)), tmp_path)
    assert list_files(tmp_path) == ["local.0", "local.1", "local.2", "local.3"]
    assert train_job(build_job(4, build_epoch=make_epoch(10)), tmp_path, resume_from_epoch=3) == 16
    assert train_job(build_job(5, build_epoch=make_epoch(10)), tmp_path) == 26


def test_a_changed_initial_value_is_rejected(tmp_path):
    train_job(build_job(2), tmp_path)
    with pytest.raises(RunError, match="init_group have changed"):
        train_job(build_job(3, initial=5.0), tmp_path)


@pytest.mark.parametrize("resume_from_epoch", [None, 1])
def test_another_shape_or_blob_is_rejected_even_from_an_explicit_epoch(tmp_path, resume_from_epoch):
    train_job(build_job(2, initial=np.zeros(2)), tmp_path)
    with pytest.raises(RunError, match=r"'w' starts as float32\[7\], but the saved job had float32\[2\]"):
        train_job(build_job(3, initial=np.zeros(7)), tmp_path, resume_from_epoch)
    with pytest.raises(RunError, match="does not have blob 'v'"):
        train_job(build_job(3, initial=np.ones(2), blob="v"), tmp_path, resume_from_epoch)


def test_generated_names_and_logging_are_not_changes(tmp_path):
    def add_and_log(value):
        ops.Add([value, ops.Const(1.0)], value)
        ops.Print(value, [])
        ops.Python(lambda inputs, outputs: logged.append(inputs[0].data.item()))(value, [])

    first = build_job(2, blob=None)
    second = build_job(3, blob=None, build_epoch=add_and_log)
    logged = []
    assert first.result != second.result
    assert [train_job(first, tmp_path), train_job(second, tmp_path)] == [2, 3]
    assert logged == [3]


def build_job_on_fed_blob(blob, epoch_count):
    with Job() as job, Task():
        ops.Append([blob, ops.Const([1.0])], blob)
    epoch_limiter(job, epoch_count)
    job.result = blob
    return job


def test_fed_state_must_have_the_same_name_and_initial_shape(tmp_path):
    workspace.FeedBlob("p", np.zeros(1, np.float32))
    assert train_job(build_job_on_fed_blob("p", 2), tmp_path) == [0, 1, 1]
    assert train_job(build_job_on_fed_blob("p", 1), tmp_path, resume_from_epoch=0) == [0, 1]
    workspace.ResetWorkspace()
    assert train_job(build_job_on_fed_blob("p", 2), tmp_path) == [0, 1, 1]
    workspace.FeedBlob("p", np.zeros(3, np.float32))
    with pytest.raises(RunError, match=r"'p' starts as float32\[3\]"):
        train_job(build_job_on_fed_blob("p", 3), tmp_path)
    workspace.FeedBlob("q", np.zeros(1, np.float32))
    with pytest.raises(RunError, match="updates blob 'q' instead of 'p'"):
        train_job(build_job_on_fed_blob("q", 3), tmp_path)


@pytest.mark.parametrize("max_to_keep", [None, 10])
def test_abandoned_epochs_are_not_resumed_after_a_rollback(tmp_path, max_to_keep):
    train_job(build_job(4), tmp_path)
    assert train_job(build_job(1), tmp_path, resume_from_epoch=1) == 1
    assert len(list_files(tmp_path)) == 5
    assert train_job(build_job(2, step=100.0), tmp_path, resume_from_epoch=1, max_to_keep=max_to_keep) == 101
    abandoned = [] if max_to_keep else ["local.3.abandoned", "local.4.abandoned"]
    assert list_files(tmp_path) == ["local.0", "local.1", "local.2", *abandoned]
    assert train_job(build_job(5, step=100.0), tmp_path) == 401


def test_a_lower_epoch_limit_gives_the_state_of_that_epoch(tmp_path):
    assert [train_job(build_job(epoch_count), tmp_path) for epoch_count in (4, 2, 4)] == [4, 2, 4]
    assert len(list_files(tmp_path)) == 5


def test_max_to_keep_removes_only_the_oldest_checkpoints(tmp_path):
    (tmp_path / "other.1").write_text("another job's file")
    assert train_job(build_job(5), tmp_path, max_to_keep=2) == 5
    assert list_files(tmp_path) == ["local.4", "local.5", "other.1"]
    with pytest.raises(RunError, match="none within the job's epoch limit of 3"):
        train_job(build_job(3), tmp_path, max_to_keep=2)
    assert train_job(build_job(6), tmp_path, max_to_keep=1) == 6
    assert list_files(tmp_path) == ["local.6", "other.1"]


@pytest.mark.parametrize("max_to_keep", [0, -1, 1.5, "2"])
def test_max_to_keep_is_validated(tmp_path, max_to_keep):
    with pytest.raises(ValueError, match="max_to_keep must be"):
        MultiNodeCheckpointManager(tmp_path, max_to_keep=max_to_keep)


def train_on_nodes(directory, nodes, epoch_count, step=1.0, resume_from_epoch=None):
    with Job() as job:
        for node in nodes:
            with Node(node), job.init_group, Task():
                value = ops.Const(0.0, node)
            with Node(node), Task():
                ops.Add([value, ops.Const(step)], value)
        epoch_limiter(job, epoch_count)
    JobRunner(job, MultiNodeCheckpointManager(directory), resume_from_epoch).train(LocalSession())
    return workspace.FetchBlobs(nodes)


def test_a_job_with_a_new_node_does_not_overwrite_the_checkpoints(tmp_path):
    train_on_nodes(tmp_path, ["a"], 2)
    with pytest.raises(RunError, match="nodes have changed"):
        train_on_nodes(tmp_path, ["a", "b"], 2)
    assert list_files(tmp_path) == ["a.0", "a.1", "a.2"]


def test_files_from_two_runs_do_not_form_a_checkpoint(tmp_path):
    train_on_nodes(tmp_path, ["a", "b"], 2)
    old_file = (tmp_path / "b.2").read_bytes()
    train_on_nodes(tmp_path, ["a", "b"], 2, step=100.0, resume_from_epoch=1)
    (tmp_path / "b.2").write_bytes(old_file)
    assert train_on_nodes(tmp_path, ["a", "b"], 3) == [3, 3]


@pytest.mark.parametrize("arguments", [{}, {"random_seed": 3}])
def test_random_numbers_continue_across_epochs_and_resumes(tmp_path, arguments):
    def draw_numbers(directory, epoch_count, seed=0):
        workspace.current().seed(seed)
        job = build_job(epoch_count, np.zeros(0), build_epoch=append_random_number(**arguments))
        return train_job(job, tmp_path / directory)

    expected = draw_numbers("uninterrupted", 4)
    assert len(set(expected)) == 4
    assert draw_numbers("resumed", 2) == expected[:2]
    assert draw_numbers("resumed", 4) == expected
    if not arguments:
        with pytest.raises(RunError, match="seed is 1, but was 0"):
            draw_numbers("resumed", 5, seed=1)


def test_a_seeded_net_that_a_python_operator_runs_is_the_same_in_each_epoch(tmp_path):
    draws = []

    def record_draw(*_):
        workspace.RunOperatorOnce(core.CreateOperator("UniformFill", [], "draw", shape=[1], random_seed=3))
        draws.append(workspace.FetchBlob("draw").item())

    train_job(build_job(3, build_epoch=lambda _: ops.Python(record_draw)([], [])), tmp_path)
    assert len(draws) == 3
    assert len(set(draws)) == 1


def test_blobs_that_a_python_operator_writes_through_the_workspace_are_saved(tmp_path):
    def count_epochs(inputs, outputs, ws):
        ws.create_blob("count").feed(ws.blobs["count"].fetch() + 1)

    for epoch_count in (2, 3):
        workspace.ResetWorkspace()
        workspace.FeedBlob("count", 0)
        job = build_job(epoch_count, build_epoch=lambda _: ops.Python(count_epochs, pass_workspace=True)([], []))
        train_job(job, tmp_path)
    assert workspace.FetchBlob("count") == 3


def test_a_column_name_with_a_space_survives_in_a_cursor(tmp_path):
    def read_rows(epoch_count):
        workspace.ResetWorkspace()
        dataset = Dataset.from_table({"unit price": np.array([5, 6, 7])})
        with Job() as job:
            with job.init_group, Task():
                reader = dataset.reader(ops.net())
                job.result = ops.Const(np.zeros(0, np.int64))
            with Task():
                ops.Append([job.result, *reader.read(ops.net())[1]], job.result)
            epoch_limiter(job, epoch_count)
        return train_job(job, tmp_path)

    assert [read_rows(1), read_rows(3)] == [[5], [5, 6, 7]]


@pytest.mark.parametrize("is_table", [True, False])
def test_a_file_that_has_changed_under_an_open_reader_is_rejected(tmp_path, is_table):
    def read_rows(values, epoch_count):
        path = tmp_path / "data"
        if is_table:
            path.write_text("x\n" + "\n".join(map(str, values)))
        else:
            records = (proto.TensorProtos(protos=[tensors.encode_tensor(np.array([value]))]) for value in values)
            minidb.write_records(path, [(b"key", record.SerializeToString()) for record in records])
        with Job() as job:
            with job.init_group, Task():
                job.result = ops.Const(np.zeros(0, np.int64))
                if is_table:
                    reader = TableReader(path, batch_size=1)
                    reader.setup_ex(ops.net(), core.Net("unused"))
                else:
                    database = ops.CreateDB([], db=str(path))
            with Task():
                row = reader.read(ops.net())[1][0] if is_table else ops.TensorProtosDBInput(database)
                ops.Append([job.result, row], job.result)
            epoch_limiter(job, epoch_count)
        return train_job(job, tmp_path / "checkpoints")

    assert [read_rows([5, 6, 7], 1), read_rows([5, 6, 7], 2)] == [[5], [5, 6]]
    with pytest.raises(RunError, match=r"cannot be restored.*has changed"):
        read_rows([1, 2, 3], 3)


def test_a_timer_continues_from_its_saved_time(tmp_path):
    def measure_time(epoch_count):
        with Job() as job:
            with job.init_group, Task():
                timer = ops.TimerBegin([])
            with Task():
                ops.Sleep([], [], seconds=0.2)
            with job.exit_group, Task():
                job.result = final_output(ops.TimerGet(timer))
            epoch_limiter(job, epoch_count)
        JobRunner(job, CheckpointManager(tmp_path)).train(LocalSession())
        return job.result.fetch()

    measure_time(1)
    assert measure_time(1) >= 0.2e9


def build_job_with_state(value, epoch_count):
    workspace.current().put("kept", value)
    return build_job(epoch_count, build_epoch=lambda _: ops.Python(lambda *_: None)("kept", "kept"))


def test_a_list_is_restored_as_a_list(tmp_path):
    train_job(build_job_with_state(TensorList(np.array([1.0, 2.0])), 1), tmp_path)
    train_job(build_job_with_state(TensorList(np.zeros(0)), 2), tmp_path)
    restored = workspace.current().peek("kept")
    assert isinstance(restored, TensorList)
    assert restored.value.tolist() == [1, 2]


def test_state_that_cannot_be_saved_prevents_resuming(tmp_path):
    with pytest.warns(UserWarning, match=r"cannot hold the blobs \['kept'\]"):
        train_job(build_job_with_state(object(), 1), tmp_path)
    with pytest.raises(RunError, match="state of blob 'kept' was not saved"):
        train_job(build_job_with_state(object(), 2), tmp_path)


@pytest.mark.parametrize(("metadata", "message"), [({"version": 3}, "format version 3"), ({"version": 2}, "corrupt")])
def test_unreadable_metadata_is_an_error(tmp_path, metadata, message):
    train_job(build_job(1), tmp_path)
    (key, _), *records = minidb.read_records(tmp_path / "local.1")
    workspace.FeedBlob("metadata", json.dumps(metadata))
    minidb.write_records(tmp_path / "local.1", [(key, workspace.SerializeBlob("metadata")), *records])
    with pytest.raises(RunError, match=message):
        train_job(build_job(2), tmp_path)


def test_a_checkpoint_is_a_file_that_load_reads(tmp_path):
    train_job(build_job(2), tmp_path)
    workspace.ResetWorkspace(tmp_path)
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], "w", db="local.1"))
    assert workspace.FetchBlob("w") == 1
