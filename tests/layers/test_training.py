import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from models import add_logistic_head, build_ranking_model, create_model, feed_batch, generate_rows, list_operator_types

import netbuilder
from netbuilder import core, layers, workspace
from netbuilder.control import Dataset, LocalSession, TaskGroup, ops, pipe
from netbuilder.layers import AdagradOptimizer, AdamOptimizer, FtrlOptimizer, RmsPropOptimizer, SgdOptimizer, Tags

OPTIMIZERS = [
    SgdOptimizer(0.5, policy="step", stepsize=50, gamma=0.9),
    SgdOptimizer(0.1, momentum=0.8, lars=0.5, sparse_dedup_aggregator="sum"),
    AdagradOptimizer(0.3, weight_decay=1e-4, output_effective_lr_and_update=True),
    AdagradOptimizer(0.3, rowWise=True, counter_halflife=5, weight_decay=1e-4, sparse_dedup_aggregator="mean"),
    AdamOptimizer(0.05),
    AdamOptimizer(0.2, rowWise=True, enableRAdam=True),
    AdamOptimizer(0.02, use_smart_decay=True),
    RmsPropOptimizer(0.02, momentum=0.5),
    FtrlOptimizer(0.5, lambda1=1e-3),
]


def compute_accuracy(columns):
    return np.mean((columns["score"][:, 0] > 0.5) == columns["label"])


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda optimizer: type(optimizer).__name__)
def test_each_optimizer_gives_equal_losses_on_every_backend(monkeypatch, optimizer):
    results = []
    for backend in ("numpy", "jit"):
        monkeypatch.setenv("NETBUILDER_BACKEND", backend)
        history = layers.train(
            build_ranking_model(optimizer),
            generate_rows(650),
            4,
            32,
            generate_rows(200, 1),
            {"accuracy": compute_accuracy},
            progress=False,
        )
        results.append([epoch["loss"] for epoch in history])
        assert history[-1]["val_accuracy"] > 0.9
    assert results[1] == pytest.approx(results[0], rel=1e-2)


def test_a_repeated_id_gets_one_step(backend):
    model, features, _ = create_model(AdagradOptimizer(1.0, epsilon=1.0))
    model.loss = model.SumElements(model.SparseLookup(features.bag, 1, weight_init=np.zeros((6, 1))))
    counts = np.bincount(feed_batch()["bag:values"], minlength=6)
    workspace.RunPlan(list(layers.generate_training_nets(model)))
    expected = -counts / (counts + 1)
    assert counts.max() > 1 and workspace.FetchBlob("sparse_lookup/w")[:, 0] == pytest.approx(expected)


def test_training_numbers_new_ids_after_an_evaluation():
    model, features, _ = create_model()
    indices = model.MapToRange(features.id, 9).indices
    add_logistic_head(model, model.SparseLookup(indices, 2)).add_output_schema("index", indices)
    layers.train(model, {"id": [70], "label": [1]}, validation={"id": [90], "label": [0]}, progress=False)
    assert layers.predict(model, {"id": [70, 80, 90]})["index"].tolist() == [1, 0, 0]
    layers.train(model, {"id": [80], "label": [1]}, progress=False)
    assert layers.predict(model, {"id": [70, 80, 90]})["index"].tolist() == [1, 2, 0]


def test_max_norm_bounds_dense_and_sparse_rows():
    model, features, _ = create_model()
    pooled = model.SparseLookup(features.bag, 9, regularizer=layers.MaxNorm(0.1))
    layers.train(
        add_logistic_head(model, model.FC(pooled, 2, weight_reg=layers.MaxNorm(0.1))), generate_rows(50), progress=False
    )
    assert all(np.linalg.norm(workspace.FetchBlob(name), axis=1).max() < 0.1001 for name in ("sparse_lookup/w", "fc/w"))


def test_all_data_formats_give_equal_results(capsys):
    columns = generate_rows(100)
    frame = pd.DataFrame({**columns, "x": list(columns["x"]), "unused": "text"})
    histories = [
        layers.train(build_ranking_model(), data, 2, 16) for data in (columns, frame, Dataset.from_table(frame))
    ]
    assert histories[0] == histories[1] == histories[2] and "epoch 2/2: 100%" in capsys.readouterr().out


def test_training_resumes_and_models_are_isolated():
    data = generate_rows(200)
    first = build_ranking_model()
    losses = [layers.train(first, data, progress=False)[0]["loss"] for _ in range(2)]
    scores = layers.predict(first, data, batch_size=64)["score"]
    assert losses[1] < losses[0] and layers.evaluate(first, data, {"a": compute_accuracy})["a"] == compute_accuracy(
        {**data, "score": scores}
    )
    with core.NameScope("apart"):
        layers.train(build_ranking_model(name="second"), data, progress=False)
    assert layers.predict(first, data)["score"] == pytest.approx(scores)
    layers.train(build_ranking_model(name="third"), data, progress=False)
    assert layers.predict(first, data)["score"] == pytest.approx(scores)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": np.full(9, 0.5)}, "'id' holds float64, but the model needs int64"),
        ({"x": np.zeros((9, 3))}, r"'x' holds float64\[3\], but the model needs float32\[4\]"),
        ({"label": np.zeros(8)}, "'label' has 8 entries"),
        ({"label": None, "labels": np.zeros(9)}, "no column 'label'. Did you mean 'labels'"),
    ],
)
def test_incompatible_data_raises_a_descriptive_error(change, message):
    with pytest.raises(Exception, match=message):
        layers.train(
            build_ranking_model(),
            {name: column for name, column in (generate_rows(9) | change).items() if column is not None},
        )


def test_a_staged_loop_with_lists_of_varying_length_is_compiled_once(notebook):
    data = generate_rows(3200)
    model = build_ranking_model(AdagradOptimizer(0.3))
    init_net, train_net = layers.generate_training_nets(model)
    lengths = np.int32(list(map(len, data["bag"])))
    notebook.update(x=np.float32(data["x"]), item_ids=data["id"], y=np.float32(data["label"]), net=train_net)
    notebook.update(lengths=lengths, ends=np.cumsum([0, *lengths]), bag_values=np.int64(np.concatenate(data["bag"])))
    workspace.RunNetOnce(init_net)
    notebook.run("""
        for i in range(0, 32000, 32):
            a, b = i % 3200, i % 3200 + 32
            bag = {"lengths": lengths[a:b], "values": bag_values[ends[a] : ends[b]]}
            score = ops.call(net, x=x[a:b], id=item_ids[a:b], bag=bag, label=y[a:b]).score()
            accuracy = ((score[:, 0] > 0.5) == y[a:b]).mean()
    """)
    assert notebook["accuracy"] > 0.9 and not notebook.list_interpreted_in_loops()
    assert len(workspace.explain(notebook.program).compiled) == 1


def test_pipes_preprocess_and_train_in_native_code():
    model, features, _ = create_model(AdagradOptimizer(0.3))
    preprocessed = model.Tanh(features.x, tags=Tags.PREPROCESSING)
    add_logistic_head(
        model, model.Concat([preprocessed, model.SparseLookup(features.id, 2), model.SparseLookup(features.bag, 2)])
    )
    init_net, train_net = layers.generate_training_nets(model, preprocessed=True)
    data = generate_rows(20_000)
    record = model.input_feature_schema["x", "id", "bag"] + model.trainer_extra_schema
    lists = [list(map(len, data["bag"])), np.concatenate(data["bag"])]
    netbuilder.schema.FeedRecord(record, [data["x"], data["id"], *lists, data["label"]])

    def train_step(batch):
        ops.call(train_net, batch)

    with TaskGroup() as group:
        pipe(
            pipe(Dataset(record).reader(batch_size=16), processor=layers.generate_preprocessing_net(model)),
            processor=train_step,
        )
    workspace.RunNetOnce(init_net)
    session = LocalSession()
    session.run(group)
    assert "SparseAdagrad" not in [entry.operator for entry in session.explain().interpreted]
    assert layers.evaluate(model, data, {"a": compute_accuracy})["a"] > 0.9


SERVING_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["netbuilder.layers", "netbuilder.control", "netbuilder.jit"]))
import netbuilder
from netbuilder import workspace
workspace.FeedBlob("id", [3, 99])
workspace.RunPlan(netbuilder.load(sys.argv[1]))
print(*workspace.FetchBlob("Sigmoid/field_0").ravel())
"""


def test_the_saved_serving_net_needs_only_core(tmp_path):
    model, features, _ = create_model()
    hidden = model.SparseLookup(model.MapToRange(features.id, 9).indices, 3)
    noisy = model.Dropout(hidden, tags=Tags.TRAIN_ONLY)
    add_logistic_head(model, model.SelectRecordByContext({"training": noisy, "prediction": hidden}))
    layers.train(model, generate_rows(100), progress=False)
    expected = layers.predict(model, {"id": np.array([3, 99])})["score"].ravel()
    layers.predict(model, {"id": np.array([1])})
    path = tmp_path / "m.pb"
    netbuilder.save(layers.generate_predict_net(model), path, weights=True)
    process = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", SERVING_SCRIPT, path], capture_output=True, text=True
    )
    assert np.float32(process.stdout.split()) == pytest.approx(expected), process.stderr
    assert "Dropout" not in [name for net in netbuilder.load(path).Nets() for name in list_operator_types(net)]
