"""The options, the control flow and the errors of `export`."""

import models
import numpy as np
import onnx
import pytest
from cell_comparison import run_in_python
from exported import RUNTIME_ERRORS, create_runner, export_cell, list_op_types

import netbuilder
from netbuilder import core, hooks, layers, workspace
from netbuilder.control import build_cell
from netbuilder.errors import PluginError
from netbuilder.onnx import ExportError, export
from netbuilder.operators import operator

rng = np.random.default_rng(0)


def create_floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def build_classifier():
    for name, shape in {"image": (2, 1, 8, 8), "filters": (4, 1, 3, 3), "w": (10, 64), "b": (10,)}.items():
        workspace.FeedBlob(name, create_floats(*shape))
    net = core.Net("classifier")
    features = net.Relu(net.Conv(["image", "filters"], "features", kernel=3, pad=1), "features")
    net.Softmax(net.FC([net.MaxPool(features, kernel=2, stride=2), "w", "b"], "logits"), "p")
    return net


def list_names(values):
    return [value.name for value in values]


def test_saved_convolutional_net_has_no_guards_and_accepts_any_batch_size(tmp_path):
    net = build_classifier()
    netbuilder.save(net, tmp_path / "net.onnx")
    model = onnx.load(tmp_path / "net.onnx")
    assert (list_names(model.graph.input), list_names(model.graph.output)) == (["image"], ["p"])
    assert model.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert {"filters", "w"} <= set(list_names(model.graph.initializer))
    op_types = [
        x.op_type for x in model.graph.node if x.op_type not in ("Reshape", "Transpose", "Unsqueeze", "Identity")
    ]
    nan_test = ["GlobalAveragePool", "ReduceSum", "Sub", "IsNaN", "If"]
    assert op_types == ["Conv", "Relu", "MaxPool", *nan_test, "MatMul", "Add", "Softmax"]
    for batch_size in (0, 1, 7):
        image = create_floats(batch_size, 1, 8, 8)
        workspace.FeedBlob("image", image)
        workspace.RunNetOnce(net)
        np.testing.assert_allclose(
            create_runner(model)(image=image)[0], workspace.FetchBlob("p"), atol=1e-5, strict=True
        )


def test_other_axes_can_be_dynamic_and_dead_operators_are_removed():
    net = build_classifier()
    net.Print("features", [])
    net.AveragePool("features", "pooled", kernel=2)
    net.SoftmaxWithLoss([net.Dropout("logits", 1), "labels"], ["q", "loss"])
    model = export(net, ["image"], ["pooled"], dynamic={"image": [0, 2, 3]})
    assert create_runner(model)(image=create_floats(1, 1, 5, 11))[0].shape == (1, 4, 4, 10)
    assert "w" not in list_names(model.graph.initializer)


def test_predictor_provides_its_weights_and_inputs():
    init, net = core.Net("init"), core.Net("predict")
    init.Const(np.float32([1, 2]), "w")
    net.Mul(["w", "x"], "y")
    model = export(workspace.Predictor(init, net), {"x": create_floats(2)}, dynamic={"x": []})
    assert create_runner(model)(x=np.float32([3, 4]))[0].tolist() == [3, 8]


def test_predict_net_uses_its_records_and_validates_its_ids():
    model = models.build_ranking_model()
    layers.train(model, models.generate_rows(40), epochs=1)
    net = layers.generate_predict_net(model)
    exported = export(net)
    run = create_runner(exported)
    batch = models.feed_batch()
    batch = {name: batch[name] for name in list_names(exported.graph.input)}
    workspace.RunNetOnce(net)
    np.testing.assert_allclose(run(**batch)[0], workspace.FetchBlob(model.output_schema.score()), atol=1e-6)
    assert run(**{name: x[:0] for name, x in batch.items()})[0].shape == (0, 1)
    for invalid_inputs in ({"id": np.array([0, -1, 2])}, {"id": np.array([0])}, {"bag:lengths": np.int32([2, 0, 3])}):
        with pytest.raises(RUNTIME_ERRORS):
            run(**batch | invalid_inputs)


def test_maximum_of_gathered_rows_propagates_nan():
    workspace.FeedBlob("table", np.float32([[1, -2], [np.nan, -3], [0, -1]]))
    net = core.Net("n")
    feed = {"ids": np.array([2, 0, 1, 0]), "lengths": np.int32([2, 0, 2])}
    net.LengthsMax([net.Gather(["table", "ids"]), "lengths"], "y")
    np.testing.assert_array_equal(create_runner(export(net, feed))(**feed)[0], [[1, -1], [0, 0], [np.nan, -2]])


def test_plugin_operator_is_exported_with_a_guard_on_its_size_branch():
    @operator()
    def Whiten(x, *, floor: float = 0.1):
        return (x - x.mean(0)) / np.maximum(x.std(0), floor) if x.shape[0] > 1 else x

    class Plugin:
        @hooks.hookimpl
        def netbuilder_operators(self):
            return [Whiten]

    plugin = Plugin()
    hooks.manager().register(plugin)
    try:
        net = core.Net("n")
        net.Whiten("x", "y", floor=0.5)
        run, run_static = (
            create_runner(export(net, {"x": create_floats(1, 3)}, dynamic={"x": axes})) for axes in ([0], [])
        )
    finally:
        hooks.manager().unregister(plugin)
    x = create_floats(6, 3)
    np.testing.assert_allclose(run(x=x)[0], Whiten(x, floor=0.5), atol=1e-5)
    np.testing.assert_array_equal(run_static(x=x[:1])[0], x[:1])
    with pytest.raises(RUNTIME_ERRORS, match="for Whiten"):
        run(x=x[:1])


STAGED_SOURCES = {
    "a loop with a branch": "r = 0\nn = x[0]\nwhile n != 1:\n  n = n // 2 if n % 2 == 0 else 3 * n + 1\n  r += 1",
    "a sum that changes type": "r = 0\nfor i in range(len(x)):\n  if x[i] > 20: break\n  r = r + x[i] / 2",
    "a growing list": "r = []\nfor i in range(len(x)):\n  if x[i] % 2: r.append(x[i] * 0.5)",
    "a growing array": "r = x[:0]\nfor i in range(len(x)):\n  r = np.concatenate([r, x[:i]])",
    "nested loops": "r = 0\nfor i in range(len(x)):\n  for j in range(i):\n    if j == 2: continue\n    r += x[j]",
    "a branch on a size": "r = 0\nfor i in range(3):\n  r += x[0] if len(x) == 1 else x[1] * len(x)",
    "many exits": "r = 0\nwhile True:\n" + "".join(f"  r += 1\n  if r * x[0] > {90 - n}: break\n" for n in range(45)),
}


@pytest.mark.parametrize("source", STAGED_SOURCES.values(), ids=STAGED_SOURCES)
def test_staged_control_flow_becomes_loop_and_if(source):
    model = export_cell(source, ["r"], x=np.array([6, 2]))
    assert {"Loop", "If"} <= set(list_op_types(model.graph))
    run = create_runner(model)
    for x in map(np.array, ([27], [1, 3, 8, 25, 5], [2, 4])):
        np.testing.assert_array_equal(run(x=x)[0], run_in_python(source, x=x)["r"])


def test_while_operator_is_exported():
    body, condition_net, net = core.Net("body"), core.Net("test"), core.Net("n")
    body.Add(["x", "x"], "x")
    condition_net.LT(["x", "limit"], "condition")
    net.Const(np.float32([100]), "limit")
    net.While([net.Const(True, "condition")], ["x"], loop_net=body.Proto(), cond_net=condition_net.Proto())
    model = export(net, {"x": np.float32([1])}, ["x"], dynamic={"x": []})
    assert list_names(model.graph.output) == ["x_out"]
    assert create_runner(model)(x=np.float32([3]))[0] == 192


@pytest.mark.parametrize(
    "source",
    [
        "r = 12 // x[0]",
        "r = x[x[0] - 3]",
        "r = int(x[1]) * 2**61",
        "assert x[0], 'no'\nr = x",
        "if x[0] == 0: raise ValueError\nr = x",
        "if x[0]: r = x",
        "r = 1\nfor i in range(3):\n  if i == 2: assert x[0]",
        "r = 0\nwhile r < 5:\n  r += 6 // x[0]",
    ],
)
def test_model_fails_where_its_program_does(source):
    valid_input = np.array([2, 3])
    run = create_runner(export_cell(source, ["r"], x=valid_input))
    np.testing.assert_array_equal(run(x=valid_input)[0], run_in_python(source, x=valid_input)["r"])
    with pytest.raises(RUNTIME_ERRORS):
        run(x=np.array([0, 4]))


def test_one_error_lists_all_unsupported_operators_and_no_file_is_written(tmp_path):
    net = core.Net("n")
    noisy = net.Dropout("x", 1)
    mapped = net.Python(lambda inputs, outputs: None)("x")
    net.Sum([net.GaussianFill(noisy, 1), mapped, net.MergeIdLists(["lengths", "lengths"], 2)[1]], "y")
    inputs = {"x": create_floats(3), "lengths": np.int32([1, 1, 1])}
    with pytest.raises(
        ExportError, match=r"(?s)Python: .*test_export.py.*Dropout: it draws random.*GaussianFill.*MergeIdLists"
    ):
        netbuilder.save(net, tmp_path / "n.onnx", inputs=inputs)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ["imag"]}, "Did you mean 'image'"),
        ({"outputs": ["logit"]}, "Did you mean 'logits'"),
        ({"outputs": []}, "at least one output"),
        ({"inputs": ["logits"]}, "makes its own value"),
        ({"inputs": {"image": np.array(["text"])}}, "must be bools"),
        ({"inputs": {"image": create_floats(2, 3, 8, 8)}}, "the filters take 1 channels"),
        ({"dynamic": {"image": [4]}}, "does not have the axes"),
        ({"dynamic": {"w": [0]}}, "not an input"),
        ({"workspace": workspace.Workspace()}, "type of input 'image' is unknown"),
        (
            {"workspace": workspace.Workspace(), "inputs": {"image": create_floats(2, 1, 8, 8)}},
            "'filters', which has no",
        ),
    ],
)
def test_invalid_option_is_explained(options, message):
    with pytest.raises(ExportError, match=message):
        export(build_classifier(), **options)


def test_captured_array_is_rejected_as_an_input():
    program = build_cell("r = x.sum() / len(x)", {"x": np.ones(3)}).program
    with pytest.raises(ExportError, match="Feed a blob"):
        export(program, ["cell/x"], ["r"])


def test_saving_without_the_plugin_names_the_package(tmp_path):
    plugin = hooks.manager().unregister(name="onnx")
    try:
        with pytest.raises(PluginError, match="netbuilder-onnx"):
            netbuilder.save(build_classifier(), tmp_path / "net.onnx")
    finally:
        hooks.manager().register(plugin, "onnx")
