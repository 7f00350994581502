"""What a loaded program may do, and what loading and saving it preserve."""

import copy
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import netbuilder
from netbuilder import core, proto, workspace
from netbuilder.errors import FileError, RunError
from netbuilder.serialization.atomic_files import replace_file


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "net.pbtxt").write_bytes(text.encode())
        return netbuilder.load(tmp_path / "net.pbtxt")

    return load


def format_operator(op_type, arguments):
    return f'op {{ type: "{op_type}" input: "x" output: "y" {arguments} }}'


@pytest.mark.parametrize(
    ("op_type", "argument", "message"),
    [
        ("LeakyRelu", 'name: "alpah" f: 0.5', "LeakyRelu has no argument 'alpah'. Did you mean 'alpha'"),
        ("Relu", 'name: "alpha" f: 0.5', "Relu has no argument 'alpha'"),
        ("Relu", 'name: "axis_str" s: "C"', "no argument 'axis_str'"),
        ("GaussianFill", 'name: "dtype" i: 13', "no argument 'dtype'"),
    ],
)
def test_unimplemented_argument_raises(load_text, op_type, argument, message):
    workspace.FeedBlob("x", np.float32([-1, 2]))
    operator = format_operator(op_type, f"arg {{ {argument} }}")
    nested = f'op {{ type: "If" input: "condition" arg {{ name: "then_net" n {{ {operator} }} }} }}'
    workspace.FeedBlob("condition", True)
    for text in (operator, nested):
        with pytest.raises(RunError, match=message):
            workspace.RunNetOnce(load_text(text))


def test_arguments_that_change_no_result_are_accepted(load_text):
    workspace.FeedBlob("x", np.float32([-1, 2]))
    arguments = 'arg { name: "use_cudnn" i: 1 } arg { name: "order" s: "NHWC" } arg { name: "axis_str" s: "" }'
    workspace.RunNetOnce(load_text(format_operator("Relu", arguments)))
    assert workspace.FetchBlob("y").tolist() == [0, 2]


@pytest.mark.parametrize("op_type", ["Gather", "BatchGather"])
def test_gather_with_match_outer(backend, op_type):
    data, indices = np.arange(24.0).reshape(2, 3, 4), np.array([[0, 2], [1, 1]])
    workspace.FeedBlob("data", data)
    workspace.FeedBlob("indices", indices)
    net = core.Net("gather")
    gathered = net.add_operator(op_type, ["data", "indices"], "gathered", {"axis": 1, "match_outer": True})
    gradient = net.AddGradientOperators([gathered])[core.BlobReference("data")]
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(workspace.FetchBlob(gathered), np.take_along_axis(data, indices[..., None], 1))
    assert workspace.FetchBlob(gradient)[..., 0].tolist() == [[1, 0, 1], [0, 2, 0]]
    workspace.FeedBlob("indices", indices[:1])
    with pytest.raises(RunError, match=r"indices \[1, 2\] must start with the sizes \[2\]"):
        workspace.RunNetOnce(net)


def test_given_tensor_fill_takes_its_shape_from_an_input():
    workspace.FeedBlob("sizes", np.array([2]))
    options = {"values": [1, 2, 3, 4], "input_as_shape": True, "extra_shape": [2]}
    workspace.RunOperatorOnce(core.CreateOperator("GivenTensorIntFill", "sizes", "y", **options))
    assert workspace.FetchBlob("y").tolist() == [[1, 2], [3, 4]]


COPIES = {
    "proto": lambda program: program.Proto(),
    "deep copy": lambda program: copy.deepcopy(program.Proto()),
    "bytes": lambda program: type(program.Proto()).FromString(program.Proto().SerializeToString()),
    "net of the proto": lambda program: core.Net(program.Nets()[0].Proto()),
    "operators": lambda program: proto.NetDef(op=program.Nets()[0].Proto().op),
    "one operator": lambda program: program.Nets()[0].Proto().op[0],
}


@pytest.mark.parametrize("copy_name", COPIES)
@pytest.mark.parametrize("is_plan", [False, True])
def test_every_copy_of_a_loaded_program_is_confined(tmp_path, copy_name, is_plan):
    workspace.ResetWorkspace(tmp_path / "root")
    workspace.FeedBlob("x", 1.0)
    net = core.Net("writer")
    path = tmp_path / "program.pb"
    net.Save("x", [], db="../outside")
    netbuilder.save(core.to_plan(net) if is_plan else net, path)
    with pytest.raises(PermissionError, match="trusted=True"):
        workspace.RunPlan(COPIES[copy_name](netbuilder.load(path)))
    assert not (tmp_path / "outside").exists()
    saved_bytes = path.read_bytes()
    netbuilder.save(netbuilder.load(path), path)
    assert path.read_bytes() == saved_bytes
    workspace.RunPlan(COPIES[copy_name](netbuilder.load(path, trusted=True)))
    assert (tmp_path / "outside").exists()


@pytest.mark.parametrize("line_end", ["\n", "\r", "\r\n"])
def test_comment_ends_at_any_line_ending(load_text, line_end):
    lines = ["# first", format_operator("Relu", ""), "# second", format_operator("Tanh", "")]
    assert [op.type for op in load_text(line_end.join(lines)).Proto().op] == ["Relu", "Tanh"]


def test_single_line_plan_is_detected(load_text):
    plan = load_text('name: "p" network { name: "n" } execution_step { network: "n" }')
    assert [net.Name() for net in plan.Nets()] == ["n"]


@pytest.mark.parametrize("intermediate_name", ["copy.pbtxt", "copy.pb"])
def test_unknown_text_fields_are_saved_again(load_text, tmp_path, intermediate_name):
    unknown_fields = [
        "author: \"é }\" '#\\\\'",
        "tuning {\n  sizes: [1, -2e-3] # note\n  inner < flag: ON >\n}",
        "rank: -3",
    ]
    text = f'{unknown_fields[0]}\nop {{ type: "Relu" {unknown_fields[1]} input: "x" output: "y" '
    text += f"device_option {{ {unknown_fields[2]}, cuda_gpu_id: 2 }} }}"
    with pytest.warns(UserWarning, match="no effect: .*tuning"):
        netbuilder.save(load_text(text), tmp_path / intermediate_name)
        netbuilder.save(net := netbuilder.load(tmp_path / intermediate_name), tmp_path / "final.pbtxt")
    (op,) = net.Proto().op
    assert (op.input, op.output, op.device_option.device_id) == (["x"], ["y"], 2)
    saved_text = (tmp_path / "final.pbtxt").read_text(encoding="utf-8")
    assert [saved_text.count(field) for field in unknown_fields] == [1, 1, 1]
    assert saved_text.index("device_option") < saved_text.index("rank") < saved_text.index("tuning")


def test_unknown_binary_fields_appear_in_text(tmp_path):
    net = core.Net("n")
    net.Relu("x", "y")
    (tmp_path / "net.pb").write_bytes(net.Proto().SerializeToString() + b"\xf8\x07\x2a")
    netbuilder.save(netbuilder.load(tmp_path / "net.pb"), tmp_path / "net.pbtxt")
    assert "127: 42" in (tmp_path / "net.pbtxt").read_text()
    with pytest.warns(UserWarning, match="127"):
        assert len(netbuilder.load(tmp_path / "net.pbtxt")) == 1


@pytest.mark.parametrize("name", ["agr", "args", "Arg"])
def test_misspelled_text_field_raises(load_text, name):
    with pytest.raises(FileError, match=f'2:.*no field "{name}". Did you mean "arg"'):
        load_text("\n" + format_operator("LeakyRelu", f'{name} {{ name: "alpha" f: 0.5 }}'))


KILLED_SAVE = """
import os, signal, sys
import netbuilder
from netbuilder import core
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
netbuilder.save(core.Net("killed"), sys.argv[1])
"""


@pytest.mark.skipif(os.name != "posix", reason="it needs SIGKILL")
def test_temporary_file_of_killed_save_is_removed(tmp_path):
    for killed_name in ("other.pb", "net.pb"):
        process = subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path / killed_name])
        assert process.returncode == -signal.SIGKILL and len(list(tmp_path.glob(".*"))) == 1
        netbuilder.save(core.Net("n"), tmp_path / "net.pb")
        assert os.listdir(tmp_path) == ["net.pb"]


def test_temporary_file_of_live_save_is_kept(tmp_path):
    with replace_file(tmp_path / "net.pb") as file:
        file.write(b"slow")
        netbuilder.save(core.Net("fast"), tmp_path / "net.pb")
        assert netbuilder.load(tmp_path / "net.pb").Name() == "fast"
    assert os.listdir(tmp_path) == ["net.pb"] and (tmp_path / "net.pb").read_bytes() == b"slow"
