import numpy as np
import pandas as pd
import pytest

from netbuilder import layers, workspace
from netbuilder.control import LocalSession, TableReader, TaskGroup, ops, pipe
from netbuilder.layers import LayerModelHelper, SgdOptimizer
from netbuilder.schema import Struct

RNG = np.random.default_rng(0)
PIXELS = pd.DataFrame(RNG.integers(0, 4, (24, 36))).add_prefix("p")
DATA = {"image": PIXELS, "label": RNG.integers(0, 3, 24)}


def build_classifier(shape, **options):
    model = LayerModelHelper("shapes", Struct(("image", (np.float32, shape))), Struct(("label", np.int32)))
    model.default_optimizer = SgdOptimizer(0.1)
    model.store_seed(1)
    hidden = model.Relu(model.Conv(model.input_feature_schema.image, 4, 3, **options))
    hidden = model.BatchNormalization(model.Dropout(hidden, ratio=0.0))
    hidden = model.MaxPool(hidden, kernel=2, stride=2)
    feature_maps = model.AveragePool(model.Conv(hidden, 5, kernel=2, pad=1), kernel=3)
    model.output_schema = Struct(("maps", feature_maps))
    logits = model.FC(feature_maps, 3)
    model.loss = model.BatchSoftmaxLoss({"prediction": logits, "label": model.trainer_extra_schema.label}).loss
    return model


@pytest.mark.parametrize(
    ("shape", "options", "expected_shape"), [((6, 6, 1), {}, (2, 2, 5)), ((1, 6, 6), {"order": "NCHW"}, (5, 2, 2))]
)
def test_layers_inherit_the_image_order(shape, options, expected_shape):
    model = build_classifier(shape, **options)
    layers.train(model, DATA, progress=False)
    assert layers.predict(model, DATA)["maps"].shape == (24, *expected_shape)
    assert workspace.FetchBlob("batch_normalization/scale").shape == (4,)


def test_an_export_names_its_outputs_after_their_fields():
    onnxruntime = pytest.importorskip("onnxruntime")
    export = pytest.importorskip("netbuilder.onnx").export
    model = build_classifier((6, 6, 1))
    layers.train(model, DATA, progress=False)
    session = onnxruntime.InferenceSession(export(layers.generate_predict_net(model)).SerializeToString())
    (maps,) = session.run(["maps"], {"image": PIXELS.to_numpy(np.float32).reshape(-1, 6, 6, 1)})
    assert np.allclose(maps, layers.predict(model, DATA)["maps"], atol=1e-5)


def test_channels_first_images_require_an_explicit_order():
    with pytest.raises(Exception, match="seem to have their channels first"):
        build_classifier((1, 6, 6))


def test_training_through_a_pipe_equals_train(tmp_path):
    path = tmp_path / "images.csv"
    PIXELS.assign(label=DATA["label"]).to_csv(path, index=False)
    reader = TableReader(path, 10, {"image": PIXELS.columns, "label": "label"}, epochs=2)
    model = build_classifier((6, 6, 1))
    layers.train(model, DATA, batch_size=10, shuffle=False, progress=False)
    initial_blobs = {name: workspace.FetchBlob(name) for name in workspace.Blobs()}
    layers.train(model, DATA, epochs=2, batch_size=10, shuffle=False, progress=False)
    expected = workspace.FetchBlob("conv/conv_kernel")
    for name, value in initial_blobs.items():
        workspace.FeedBlob(name, value)
    _, train_net = layers.generate_training_nets(model)

    def train_step(batch):
        ops.call(train_net, batch)

    with TaskGroup() as group:
        pipe(reader, processor=train_step)
    LocalSession().run(group)
    assert np.allclose(workspace.FetchBlob("conv/conv_kernel"), expected, atol=1e-5)
    with pytest.raises(TypeError, match=r"must be in memory.*pipe"):
        layers.train(model, reader)
