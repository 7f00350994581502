"""Loading and running saved nets, including damaged files and files of other formats."""

import random

import numpy as np
import pytest
from google.protobuf import text_format

import netbuilder
from netbuilder import core, proto, workspace
from netbuilder.errors import FileError, NetBuilderError, RunError
from netbuilder.proto import tensors
from netbuilder.serialization import minidb

TEXT = """# a comment
name: "n"
op { input: "x" output: "cuda_gpu_id" type: "Relu" engine: "CUDNN" arg { name: "use_cudnn" i: 1 }
     device_option { device_type: 1 cuda_gpu_id: 3 } }
"""


@pytest.fixture
def nets():
    init = core.Net("init")
    net = core.Net("model")
    init.Const(np.float32([[1, -1], [2, 0]]), "w")
    init.Const(np.float32([0, 1]), "b")
    hidden = net.FC(["x", "w", "b"], "hidden")
    net.AddExternalOutput(net.Add([net.Relu(hidden, "active"), "offset"], "y"))
    return init, net


@pytest.mark.parametrize("form", ["net", "path", "bytes"])
def test_predictor_runs_model(nets, tmp_path, form, backend):
    paths = [tmp_path / "init.pb", tmp_path / "predict.pbtxt"]
    for net, path in zip(nets, paths, strict=True):
        netbuilder.save(net, path)
    sources = {"net": nets, "path": paths, "bytes": [path.read_bytes() for path in paths]}
    model = workspace.Predictor(*sources[form])
    x = np.float32([[1, 3]])
    offset = np.float32(10)
    assert (model.inputs, model.outputs) == (["x", "offset"], ["y"])
    assert "to feed: x, offset" in repr(model)
    assert model.run(x, "hidden")[0].tolist() == [[-2, 3]]
    assert "active" not in model.workspace
    assert model.run([x, offset])[0].tolist() == model.run({"offset": offset, "x": x})[0].tolist() == [[10, 13]]
    assert workspace.Blobs() == []


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [([1.0], None, "a value for 'offset'"), ({"ofset": 1}, None, "'offset'"), ([1.0], "hiden", "'hidden'")],
)
def test_predictor_error_names_the_blob(nets, inputs, outputs, message):
    with pytest.raises(RunError, match=message):
        workspace.Predictor(*nets).run(inputs, outputs)


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n"), TEXT.replace('name: "n"', "")])
def test_text_format_accepts_bom_crlf_and_missing_name(tmp_path, text):
    (tmp_path / "net.pb").write_bytes(text.encode())
    workspace.FeedBlob("x", np.float32([-1, 2]))
    net = netbuilder.load(tmp_path / "net.pb")
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob("cuda_gpu_id").tolist() == [0, 2]
    assert net.Proto().op[0].device_option.device_id == 3


def test_unknown_binary_fields_survive_round_trip(nets, tmp_path):
    data = nets[1].Proto().SerializeToString() + b"\xf8\x07\x2a"
    path = tmp_path / "net.pb"
    path.write_bytes(data)
    netbuilder.save(netbuilder.load(path), path)
    assert path.read_bytes() == data


def test_unknown_operators_load_and_are_listed_together(tmp_path):
    (tmp_path / "net").write_text('op { type: "Foo" } op { type: "Relu" input: "x" output: "y" } op { type: "Bar" }')
    with pytest.raises(RunError, match="unknown operators: Bar, Foo"):
        workspace.RunNetOnce(netbuilder.load(tmp_path / "net"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"\x08\x03\x12\x04tool\x3a\x03\x12\x01g", "ONNX"),
        (b'name: "LeNet"\nlayer {\n  name: "data"\n}\n', "Caffe 1"),
        (b"\x0a\x01n\xa2\x06\x03\x0a\x01l", "Caffe 1"),
        (b"\x0a\x01n\x12\x05\x22\x01l\x28\x04", "Caffe 1"),
        (b"<!DOCTYPE html>", "web page"),
        (b"# nothing\n", "empty"),
        (TEXT.encode()[:-9], "cut short"),
        (b"op { arg { n { " * 2000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_error_names_the_detected_format(tmp_path, data, cause):
    (tmp_path / "model.pb").write_bytes(data)
    with pytest.raises(FileError, match=rf"model\.pb.*{cause}"):
        netbuilder.load(tmp_path / "model.pb")


def test_oversized_files_and_tensors_are_rejected(tmp_path):
    with (tmp_path / "huge.pb").open("wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(FileError, match="2 GiB"):
        netbuilder.load(tmp_path / "huge.pb")
    for op_type in ("ConstantFill", "GaussianFill"):
        with pytest.raises(MemoryError, match="limit"):
            workspace.RunOperatorOnce(core.CreateOperator(op_type, [], "x", shape=[10**7, 10**6]))


def generate_mutants(data, count):
    rng = random.Random(0)
    for _ in range(count):
        mutant = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(mutant))
            mutant[offset : offset + rng.choice([0, 1, 1, 1, 9])] = rng.choice(
                [rng.randbytes(1), b"", b"\xff\xff", b"9"]
            )
        yield bytes(mutant[: rng.choice([None, None, None, rng.randrange(len(mutant))])])


@pytest.mark.filterwarnings("ignore:unknown fields", "ignore:invalid escape")
@pytest.mark.parametrize("kind", ["net", "text", "plan", "minidb"])
def test_mutated_file_runs_or_raises_netbuilder_error(nets, tmp_path, kind):
    init, _ = nets
    path = tmp_path / "file"
    rejected_count = 0
    init.Transpose("w", "t", axes=[1, 0])
    init.Const(np.array([b"text"], object), "words")
    workspace.ResetWorkspace(tmp_path)
    workspace.RunNetOnce(init)
    workspace.RunOperatorOnce(core.CreateOperator("Save", ["w", "b", "words"], [], db="file"))
    originals = {
        "net": init.Proto().SerializeToString(),
        "text": text_format.MessageToBytes(init.Proto()),
        "plan": core.to_plan(init).Proto().SerializeToString(),
        "minidb": path.read_bytes(),
    }
    load = core.CreateOperator("Load", [], [], db="file", load_all=True)
    for mutant in generate_mutants(originals[kind], 1500):
        path.write_bytes(mutant)
        try:
            program = load if kind == "minidb" else netbuilder.load(path)
            steps = program.Steps() if isinstance(program, core.Plan) else []
            if all(step.Proto().num_iter < 100 for step in steps):
                workspace.current().run(program)
            assert workspace.Blobs()
        except NetBuilderError:
            rejected_count += 1
    assert 0 < rejected_count < 1500


def test_database_batches_wrap_around(tmp_path):
    def encode_record(n):
        values = [tensors.encode_for_caffe2(x) for x in (np.float32([n, -n]), np.array(n, np.int32))]
        return b"%d" % n, proto.TensorProtos(protos=values).SerializeToString()

    minidb.write_records(tmp_path / "db", map(encode_record, range(3)))
    net = core.Net("n")
    reader = net.CreateDB([], db=str(tmp_path / "db"))
    batches = [net.TensorProtosDBInput(reader, 2, batch_size=2) for _ in range(2)]
    workspace.RunNetOnce(net)
    assert [workspace.FetchBlob(labels).tolist() for _, labels in batches] == [[0, 1], [2, 0]]
    assert workspace.FetchBlob(batches[1][0]).tolist() == [[2, -2], [0, 0]]
