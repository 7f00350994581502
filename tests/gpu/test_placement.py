"""Where operators run, and when blobs are copied."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import netbuilder
from netbuilder import core, layers, proto, schema, workspace
from netbuilder import gpu as gpu_package
from netbuilder.errors import PluginError
from netbuilder.subscribe import check_numerics, watch
from netbuilder.values import RemoteValue

BYTES = 4 << 16
GPU, CPU = core.DeviceOption(proto.CUDA), core.DeviceOption(proto.CPU)


def are_on_device(*blobs):
    return [isinstance(workspace.current().peek_remote(blob), RemoteValue) for blob in blobs]


def make_ones():
    return np.ones(BYTES // 4, np.float32)


def build_chain(*options):
    net = core.Net("chain")
    for index, option in enumerate(options):
        net.Scale(f"x{index}", f"x{index + 1}", scale=2.0, device_option=option)
    workspace.FeedBlob("x0", make_ones())
    return net


def limit_free_memory(emulator, monkeypatch, byte_count):
    gc.collect()
    allocated_bytes = sum(allocation.size for allocation in emulator.allocations.values())
    monkeypatch.setattr(emulator.state, "memory_limit", allocated_bytes + byte_count)


def list_fallback_reasons(program):
    return [x.reason for x in workspace.explain(program).interpreted]


def test_gpu_back_end_interprets_only_operators_placed_on_the_cpu(gpu):
    workspace.RunNetOnce(net := build_chain(None, CPU, GPU))
    assert are_on_device("x1", "x3") == [True, True] and list_fallback_reasons(net) == ["it is placed on the CPU"]
    assert (workspace.FetchBlob("x3") == 8).all()


def test_auto_offloads_only_placed_operators(gpu, monkeypatch):
    monkeypatch.delenv("NETBUILDER_BACKEND")
    workspace.RunNetOnce(net := build_chain(None, None))
    assert are_on_device("x1", "x2") == [False, False]
    workspace.RunNetOnce(net := build_chain(core.DeviceOption(proto.CUDA, 5), None))
    assert are_on_device("x1", "x2") == [True, False] and list_fallback_reasons(net) == ["it is not placed on the GPU"]
    net = build_chain(None, None, CPU)
    net.RunAllOnGPU()
    workspace.RunPlan(core.execution_step("repeat", net, num_iter=3))
    assert are_on_device("x1", "x2", "x3") == [True, True, False] and (workspace.FetchBlob("x3") == 8).all()


def test_a_device_scope_in_a_cell(gpu, monkeypatch, notebook):
    monkeypatch.delenv("NETBUILDER_BACKEND")
    notebook.update(core=core, option=GPU, start=make_ones())
    notebook.run("x = start * 1\nfor i in range(9):\n    with core.DeviceScope(option):\n        x += i")
    assert are_on_device("x") == [True] and notebook["x"][0] == 37 and notebook.list_interpreted_in_loops() == []


def test_tags_place_layers(gpu, monkeypatch):
    monkeypatch.delenv("NETBUILDER_BACKEND")
    model = layers.LayerModelHelper("model", schema.Struct(("x", (np.float32, (6,)))), schema.Struct())
    with layers.Tags(layers.Tags.PREFER_GPU):
        hidden = model.FC(model.input_feature_schema.x, 5)
        with layers.Tags(layers.Tags.CPU_ONLY):
            last = model.Relu(hidden, 1)
    model.output_schema = schema.Struct(("y", last))
    workspace.RunNetOnce(layers.generate_training_nets_forward_only(model)[0])
    workspace.FeedBlob(model.input_feature_schema.x(), np.ones((4, 6), np.float32))
    workspace.RunNetOnce(layers.generate_predict_net(model))
    assert are_on_device(hidden(), last.field_blobs()[0]) == [True, False]


@pytest.mark.skipif(not gpu_package.missing(), reason="there is a GPU")
def test_without_a_gpu_placed_operators_run_on_the_cpu():
    workspace.RunNetOnce(build_chain(GPU))
    assert are_on_device("x1") == [False] and workspace.FetchBlob("x1")[0] == 2


def test_blobs_stay_on_the_device_between_cells_and_runs(emulated, notebook):
    notebook["start"] = make_ones()
    notebook.run("x = start * 2", "first")
    workspace.RunPlan(notebook.program)
    notebook.run("x = x + 1\ntotal = x.sum()", "second").run("x *= 2", "third")
    assert (
        2 * BYTES <= emulated.counts["uploaded_bytes"] < 2.1 * BYTES
    )  # each run reads `start`, which may have changed
    assert emulated.counts["downloaded_bytes"] < BYTES / 10
    assert notebook["total"] == 3 * BYTES // 4 and notebook["x"][0] == notebook["x"][1] == 6
    assert BYTES <= emulated.counts["downloaded_bytes"] < 1.1 * BYTES


def test_tensors_are_imported_and_exported_without_a_host_copy(gpu, notebook, request):
    import cupy

    workspace.FeedBlob("fed", tensor := cupy.asarray(make_ones()))
    notebook.update(captured=tensor)
    notebook.run("fed += 1\ny = fed + captured")
    results = [gpu_package.fetch("y"), cupy.from_dlpack(notebook["y"])]
    counts = sys.modules["emulator"].counts
    assert "device" in request.node.name or counts["uploaded_bytes"] + counts["downloaded_bytes"] < BYTES / 10
    assert [x.get()[0] for x in (*results, tensor)] == [3, 3, 1]


def test_a_program_that_captured_a_tensor_can_be_saved(gpu, notebook, tmp_path):
    import cupy

    notebook["x"] = cupy.asarray(np.arange(3.0))
    netbuilder.save(notebook.build("y = x * 2"), tmp_path / "program.pb")
    (other := workspace.Workspace("numpy")).run(netbuilder.load(tmp_path / "program.pb"))
    assert other.fetch("y").tolist() == [0, 2, 4]


def test_other_back_ends_and_host_operators_read_what_the_device_wrote(gpu, notebook, capsys):
    notebook.run("x = np.arange(5000.0)\nfor i in range(2):\n    x += 1\n    print(x[:2])")
    assert capsys.readouterr().out == "[1. 2.]\n[2. 3.]\n"
    program = notebook.build("x[0] += 1", "more")
    for backend in ("jit", "gpu", "numpy", "gpu"):
        workspace.current().run(program, backend)
    assert notebook["x"][:2].tolist() == [6, 3]


def test_loop_with_a_condition_and_a_watch_does_not_synchronize_on_each_iteration(emulated, notebook, monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter(np.arange(0, 1, 1e-6)).__next__)  # as fast as a real GPU
    notebook["x"] = np.ones(20_000, np.float32)
    program = notebook.build("iterations = 0\nwhile (size := x.max()) < 1000:\n    x += 1\n    iterations += 1")
    trace = watch("size", within=program)
    check_numerics(program)
    workspace.RunPlan(program)
    assert notebook["iterations"] == 999 and trace.values.tolist() == list(range(1, 1001))
    assert emulated.counts["synchronizations"] < 60 and emulated.counts["graph_launches"] > 200
    assert emulated.counts["kernel_launches"] < 100  # so over 900 iterations ran in graphs


def test_out_of_memory_error_names_the_blob_and_preserves_the_blobs(emulated, notebook, monkeypatch):
    limit_free_memory(emulated, monkeypatch, 20 * BYTES)
    workspace.FeedBlob("x", make_ones())
    with pytest.raises(MemoryError, match=r"(?s)GPU has no memory left for 26,214,400 bytes of blob 'wide'.*line 2"):
        notebook.run("x += 1\nwide = x[:, None] * np.ones(100, np.float32)")
    workspace.FeedBlob("large", np.ones(21 * BYTES, bool))
    with pytest.raises(MemoryError, match="blob 'large'"):
        notebook.run("count = large.sum()")
    assert notebook.run("y = x[:2] + 1")["y"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("attribute", "message"), [("driver_version", "no NVIDIA driver"), ("device_count", "no CUDA device")]
)
def test_error_names_the_missing_requirement(emulated, monkeypatch, attribute, message):
    monkeypatch.setattr(emulated.state, attribute, 0)
    with pytest.raises(PluginError, match=message):
        workspace.Workspace(backend="gpu")


def test_without_cupy_the_error_names_the_extras():
    script = "import sys; sys.modules['cupy'] = None; from netbuilder import workspace; workspace.Workspace('gpu')"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "CuPy is not installed" in process.stderr and "cuda12 or cuda13" in process.stderr


def test_feed_uses_its_device_option(gpu, monkeypatch):
    import cupy

    monkeypatch.delenv("NETBUILDER_BACKEND")
    workspace.FeedBlob("device_blob", make_ones(), GPU)
    workspace.FeedBlob("host_blob", cupy.asarray(make_ones()), CPU)
    assert are_on_device("device_blob", "host_blob") == [True, False] and workspace.FetchBlob("device_blob")[0] == 1


def test_failing_guard_precedes_a_later_allocation_failure(emulated, notebook, monkeypatch):
    limit_free_memory(emulated, monkeypatch, 20 * BYTES)
    workspace.FeedBlob("n", 10 * BYTES)
    notebook.update(x=make_ones(), ids=np.array([0, BYTES]))
    with pytest.raises(IndexError, match="out of bounds"):
        notebook.run("y = x[ids]\nwide = np.ones(n + 1)")
