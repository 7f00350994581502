"""Saving and loading programs and blobs."""

import subprocess
import sys

import numpy as np
import pytest

import netbuilder
from netbuilder import core, workspace
from netbuilder.errors import FileError

TRAINING_CELL = """
    w = np.zeros(3)
    for step in range(20):
        w -= rate * ops.gradients(((x @ w - 1) ** 2).mean(), w)
"""


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt", ""])
def test_net_and_plan_round_trip(tmp_path, suffix):
    net = core.Net("café")
    path = tmp_path / f"program{suffix}"
    net.Relu(net.Const([-1.5, 2.0]), 'odd\n"name')
    for program in (net, core.Plan(core.execution_step("s", net, num_iter=2))):
        netbuilder.save(program, path)
        loaded = netbuilder.load(path)
        assert type(loaded) is type(program) and loaded.Proto() == program.Proto()
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint32", "uint64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_captured_arrays_are_stored_exactly(notebook, tmp_path, dtype, suffix):
    notebook["x"] = x = np.random.default_rng(0).uniform(0, 100, (5, 30)).astype(dtype).T
    netbuilder.save(notebook.build("y = x"), path := tmp_path / f"plan{suffix}")
    workspace.ResetWorkspace()
    workspace.RunPlan(netbuilder.load(path))
    np.testing.assert_array_equal(workspace.FetchBlob("y"), x, strict=True)


def test_another_process_runs_a_saved_program(notebook, tmp_path):
    notebook["x"] = np.eye(3)
    notebook.run("rate = 0.1").run(TRAINING_CELL, "train")
    netbuilder.save(notebook.program, tmp_path / "train.pb", weights=True)
    script = "import netbuilder, sys; from netbuilder import workspace as w; "
    script += "w.RunPlan(netbuilder.load(sys.argv[1])); print(w.FetchBlob('w')[0])"
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "train.pb"], text=True)
    assert float(output) == notebook["w"][0]


def test_text_file_with_bom_and_crlf_loads(tmp_path):
    text = '# a net\nname: "n"\nop { type: "ConstantFill" output: "é" }\n'
    (tmp_path / "net.pb").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert netbuilder.load(tmp_path / "net.pb").Proto().op[0].output == ["é"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "is empty"), (b'name: "n"\nopp {}', '2:1.*"opp"'), (b"\x0a\x01n\x12\x30\x0a", "cut short")],
)
def test_invalid_file_error_names_the_file_and_the_cause(tmp_path, data, cause):
    (tmp_path / "bad.pb").write_bytes(data)
    with pytest.raises(FileError, match=f"bad.pb.*{cause}"):
        netbuilder.load(tmp_path / "bad.pb")


def test_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "net.pb"
    path.write_bytes(b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*net\.pb"):
        netbuilder.save(core.Net("n"), path)
    assert path.read_bytes() == b"old" and list(tmp_path.iterdir()) == [path]


def test_blobs_round_trip_through_a_database(tmp_path):
    rng = np.random.default_rng(0)
    dtypes = [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float32",
        "float64",
    ]
    values = {
        f"scope/{name}": rng.uniform(-9, 9, rng.integers(0, 4, k % 4)).astype(name) for k, name in enumerate(dtypes)
    }
    values |= {"scope/text": np.array([b"\xff\0", b""], object), "scope/long": rng.random(2_000_003, np.float32)}
    workspace.ResetWorkspace(tmp_path)
    for name, value in values.items():
        workspace.FeedBlob(name, value)
    net = core.Net("n")
    net.Save([*values, net.CreateCounter([], "scope/counter", init_count=7)], [], db="all.db", strip_prefix="scope/")
    workspace.RunNetOnce(net)
    workspace.ResetWorkspace()
    net = core.Net("n")
    net.Load(net.CreateDB([], db=str(tmp_path / "all.db")), ["scope/counter"], load_all=True, add_prefix="scope/")
    net.RetrieveCount("scope/counter", "count")
    net.DBExists([], "exists", db_name="all.db")
    workspace.RunNetOnce(net)
    for name, value in values.items():
        np.testing.assert_array_equal(workspace.FetchBlob(name), value, strict=True)
    assert workspace.FetchBlobs(["count", "exists"]) == [7, True]


def test_failed_load_changes_no_blob(tmp_path):
    workspace.ResetWorkspace(tmp_path)
    workspace.FeedBlob("a", 1)
    workspace.FeedBlob("b", np.ones(9))
    workspace.RunOperatorOnce(core.CreateOperator("Save", ["a", "b"], [], db="db"))
    workspace.FeedBlob("a", 2)
    with pytest.raises(LookupError, match="does not have 'c'"):
        workspace.RunOperatorOnce(core.CreateOperator("Load", [], ["a", "c"], db="db"))
    (tmp_path / "db").write_bytes((tmp_path / "db").read_bytes()[:-5])
    with pytest.raises(ValueError, match="cut short"):
        workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], db="db", load_all=True))
    assert workspace.FetchBlob("a") == 2


@pytest.mark.parametrize("is_absolute", [False, True])
def test_untrusted_net_is_confined_to_the_root_directory(tmp_path, is_absolute):
    workspace.ResetWorkspace(tmp_path / "root")
    net = core.Net("n")
    outside_path = tmp_path / "outside"
    net.Save(net.Const(1), [], db=str(outside_path) if is_absolute else "../outside", absolute_path=is_absolute)
    netbuilder.save(net, tmp_path / "net.pb")
    with pytest.raises(PermissionError, match="trusted=True"):
        workspace.RunNetOnce(core.Net("mine").AppendNet(netbuilder.load(tmp_path / "net.pb")))
    assert not outside_path.exists()
    workspace.RunNetOnce(netbuilder.load(tmp_path / "net.pb", trusted=True))
    assert outside_path.exists()


def test_serialized_blob_round_trips():
    workspace.FeedBlob("x", x := np.arange(6.0).reshape(3, 2))
    workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
    assert (workspace.FetchBlob("y") == x).all()


def test_packed_rows_are_serialized_and_saved(tmp_path):
    columns = {"ids:lengths": np.int32([2, 0, 1]), "ids:values": np.int64([7, 8, 9])}
    columns |= {"text": np.array([b"a", b"", b"\xff"], object), "pixels": np.float32([[1, 2], [3, 4], [5, 6]])}
    workspace.ResetWorkspace(tmp_path)
    for name, column in columns.items():
        workspace.FeedBlob(name, column)
    workspace.RunOperatorOnce(core.CreateOperator("PackRecords", list(columns), "rows", fields=list(columns)))
    workspace.RunOperatorOnce(core.CreateOperator("Save", "rows", [], db="db"))
    serialized = workspace.SerializeBlob("rows")
    workspace.ResetWorkspace()
    workspace.DeserializeBlob("deserialized", serialized)
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], "rows", db="db"))
    for blob in ("deserialized", "rows"):
        workspace.RunOperatorOnce(core.CreateOperator("UnPackRecords", blob, list(columns), fields=list(columns)))
        for name, column in columns.items():
            np.testing.assert_array_equal(workspace.FetchBlob(name), column, strict=True)


def test_serialized_cursor_keeps_field_names_with_spaces():
    workspace.FeedBlob("column", np.arange(3))
    read = core.CreateOperator("ReadNextBatch", ["cursor", "column"], "batch")
    workspace.RunOperatorOnce(core.CreateOperator("CreateTreeCursor", [], "cursor", fields=["unit price"]))
    workspace.RunOperatorOnce(read)
    workspace.DeserializeBlob("cursor", workspace.SerializeBlob("cursor"))
    workspace.RunOperatorOnce(read)
    assert workspace.FetchBlob("batch").tolist() == [1]
