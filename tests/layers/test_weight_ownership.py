"""Models with the same blob names never change or read each other's weights."""

import gc
import weakref

import numpy as np
import onnxruntime
import pytest
from models import create_model, make_float_field

import netbuilder
from netbuilder import core, layers, workspace
from netbuilder.errors import BuildError, RunError
from netbuilder.onnx import export
from netbuilder.schema import Struct

ONE = np.ones((1, 1), np.float32)


def build_model(name="m"):
    model, features, labels = create_model(layers.AdagradOptimizer(0.5), name, x=make_float_field(1))
    output = model.FC(features.x, 1)
    model.output_schema = Struct(("output", output))
    model.loss = model.BatchMSELoss({"prediction": output, "label": labels.label})
    return model


def train_model(model, target, epochs=40):
    layers.train(model, {"x": ONE, "label": np.float32([target])}, epochs, progress=False)
    return model


def predict_one(model):
    return layers.predict(model, {"x": ONE})["output"].item()


def run_serving_net(program):
    workspace.FeedBlob("x", ONE)
    workspace.RunPlan(program)
    return workspace.FetchBlob("fc/output").item()


def test_prediction_and_evaluation_use_the_models_own_weights(backend):
    first, second = train_model(build_model(), 3), train_model(build_model(), -3)
    assert [predict_one(model) for model in (first, second, first)] == pytest.approx([3, -3, 3], abs=0.05)
    assert layers.evaluate(second, {"x": ONE, "label": np.float32([-3])})["loss"] < 0.01


def test_interleaved_training_equals_uninterrupted_training():
    expected = predict_one(train_model(train_model(build_model(), 3, epochs=2), 3, epochs=2))
    first = train_model(build_model(), 3, epochs=2)
    second = train_model(build_model(), -3)
    assert predict_one(train_model(first, 3, epochs=2)) == expected
    assert predict_one(second) == pytest.approx(-3, abs=0.05)


def test_saving_and_exporting_write_the_models_own_weights_and_rebind_nothing(tmp_path):
    serving_net = layers.generate_predict_net(train_model(build_model("first"), 3))
    second = train_model(build_model("second"), -3)
    second_weights = workspace.FetchBlob("fc/w")
    netbuilder.save(serving_net, tmp_path / "first.pb", weights=True)
    session = onnxruntime.InferenceSession(export(serving_net).SerializeToString())
    assert workspace.FetchBlob("fc/w") == second_weights
    assert session.run(None, {"x": ONE})[0].item() == pytest.approx(3, abs=0.05)
    assert run_serving_net(netbuilder.load(tmp_path / "first.pb")) == pytest.approx(3, abs=0.05)
    assert predict_one(second) == pytest.approx(-3, abs=0.05)


def test_nets_that_are_run_directly_use_the_models_own_weights(notebook):
    models = {target: build_model() for target in (3, -3)}
    workspace.FeedBlob("x", ONE)
    train_nets = {}
    for target, model in models.items():
        init_net, train_nets[target] = layers.generate_training_nets(model)
        workspace.RunNetOnce(init_net.Proto())
        workspace.CreateNet(train_nets[target], input_blobs=["label"])
    reader = core.Net("reader")
    reader.Copy("fc/b", "bias")
    workspace.CreateNet(reader)
    for target in [3, -3] * 4:
        workspace.FeedBlob("label", np.float32([target]))
        workspace.RunNet(train_nets[target], 10)
        workspace.RunNet(reader)
        assert np.sign(workspace.FetchBlob("bias")) == np.sign(target)
    notebook.update(serving_net=layers.generate_predict_net(models[3]), one=ONE.copy())
    notebook.run("result = ops.call(serving_net, x=one).output()")
    assert np.asarray(notebook["result"]).item() == pytest.approx(3, abs=0.05)
    assert run_serving_net(layers.generate_predict_net(models[-3])) == pytest.approx(-3, abs=0.05)


def test_an_untrained_model_does_not_read_the_weights_of_another(tmp_path):
    train_model(build_model("first"), 3)
    untrained = build_model("second")
    with pytest.raises(BuildError, match=r"'second' has no weights yet.*'first'"):
        predict_one(untrained)
    for suffix, options in {"onnx": {}, "pb": {"weights": True}}.items():
        with pytest.raises(BuildError, match="'second' has no weights yet"):
            netbuilder.save(layers.generate_predict_net(untrained), tmp_path / f"model.{suffix}", **options)
    workspace.FeedBlob("fc/w", 2 * ONE)
    workspace.FeedBlob("fc/b", ONE[0])
    assert predict_one(untrained) == 3


def test_saving_weights_that_do_not_exist_is_an_error(tmp_path):
    with pytest.raises(BuildError, match="'m' has no value for 'fc/b'"):
        netbuilder.save(layers.generate_predict_net(build_model()), tmp_path / "model.pb", weights=True)


def test_one_program_uses_two_models_only_under_name_scopes():
    models = [train_model(build_model(name), 1) for name in ("first", "second")]
    with pytest.raises(RunError, match="'first' and 'second' both have a blob 'fc/b'"):
        run_serving_net(list(map(layers.generate_predict_net, models)))
    with core.NameScope("scoped"):
        models[1] = train_model(build_model("second"), -1)
    workspace.FeedBlob("scoped/x", ONE)
    assert run_serving_net(list(map(layers.generate_predict_net, models))) == pytest.approx(1, abs=0.05)
    assert workspace.FetchBlob("scoped/fc/output").item() == pytest.approx(-1, abs=0.05)


def test_weights_are_not_rebound_under_a_live_run():
    first, second = train_model(build_model(), 3), train_model(build_model(), -3)
    workspace.FeedBlob("x", ONE)
    run = workspace.current().start(layers.generate_predict_net(second), paused=True)
    with pytest.raises(RunError, match="another model's blob 'fc/b'"):
        predict_one(first)
    run.stop()
    assert predict_one(first) == pytest.approx(3, abs=0.05)


def build_predictor(weight, shared_workspace=None):
    with core.NamingContext():
        init_net, predict_net = core.Net("init"), core.Net("predict")
        init_net.Const(np.float32([weight]), "w")
        init_net.Const(np.float32([0]), "x")  # a placeholder, as exporters write it
        predict_net.Mul(["x", "w"], "y")
        predictor = workspace.Predictor(init_net, predict_net, shared_workspace)
        assert predictor.run(np.float32([1]))[0] == weight
    return predictor


@pytest.mark.parametrize("is_shared", [True, False])
def test_predictors_keep_their_own_weights(tmp_path, is_shared):
    first = build_predictor(2, workspace.current() if is_shared else None)
    second = build_predictor(5, workspace.current())
    assert [model.run(np.float32([10]))[0].item() for model in (first, second)] == [20, 50]
    for exported in (first, first.net):
        session = onnxruntime.InferenceSession(export(exported, {"x": ONE[0]}).SerializeToString())
        assert session.run(None, {"x": ONE[0]})[0] == 2
    netbuilder.save(first.net, tmp_path / "first.pb", weights=True)
    workspace.RunPlan(netbuilder.load(tmp_path / "first.pb"))
    assert workspace.FetchBlob("w") == 2
    second.bind_weights()
    assert workspace.FetchBlob("w") == 5


def test_the_weights_of_discarded_models_are_freed(backend):
    build_predictor(2, workspace.current())
    workspace.FeedBlob("w", ONE)  # the array of a constant fill is also in the cache of programs
    references = [weakref.ref(workspace.current().peek("w"))]
    train_model(build_model(), 3)
    references.append(weakref.ref(workspace.current().peek("fc/w")))
    build_predictor(5, workspace.current())
    train_model(build_model(), -3)
    for _ in range(2):  # the first collection runs the predictor's finalizer
        gc.collect()
    assert [reference() for reference in references] == [None, None]
