"""Sharded training takes the steps of one process, however the rows of a batch are divided."""

import numpy as np
import pytest

from netbuilder import layers, workspace
from netbuilder.control import JobRunner, LocalSession, Node
from netbuilder.errors import BuildError
from netbuilder.layers import LayerModelHelper, Tags
from netbuilder.ray import ShardedTraining
from netbuilder.schema import List, Metadata, Scalar, Struct

ID_COUNT = 7


def create_model(add_loss=None, optimizer=None, lookup_tags=Tags.SPARSE_SHARDED, dense_tags=(), width=3):
    """Return a model whose `add_loss` gets the model, the hidden layer and a function that adds a linear layer."""
    ids = Scalar(np.int64, metadata=Metadata(categorical_limit=ID_COUNT))
    features = Struct(("x", (np.float32, (2,))), ("id", ids), ("bag", List(ids.clone())))
    labels = Struct(("label", np.float32), ("weight", np.float32), ("negatives", List(np.float32)))
    model = LayerModelHelper("model", features, labels)
    rng = np.random.default_rng(0)
    model.default_optimizer = optimizer or layers.SgdOptimizer(0.1)
    features = model.input_feature_schema

    def add_linear(x, size):
        with Tags(dense_tags):
            return model.FC(x, size, weight_init=rng.normal(size=(size, x.dtype.shape[0])), bias_init=np.zeros(size))

    with Tags(lookup_tags):
        row = model.SparseLookup(features.id, 2, weight_init=rng.normal(size=(ID_COUNT, 2)), name="rows")
        bag = model.SparseLookup(features.bag, 2, "Mean", weight_init=rng.normal(size=(ID_COUNT, 2)), name="bags")
    hidden = add_linear(model.Concat([features.x, row, bag]), width)
    model.loss = (add_loss or add_mean_loss)(model, hidden, add_linear)
    return model


def create_data(row_count):
    rng = np.random.default_rng(1)
    lengths = rng.integers(0, 4, (2, row_count))
    return {
        "x": rng.normal(size=(row_count, 2)) + 3 * (np.arange(row_count) % 2)[:, None],
        "id": rng.integers(0, ID_COUNT, row_count),
        "bag": [rng.integers(0, ID_COUNT, length).tolist() for length in lengths[0]],
        "label": rng.random(row_count) > 0.5,
        "weight": rng.uniform(0.1, 3, row_count),
        "negatives": [rng.normal(size=length).tolist() for length in lengths[1]],
    }


def add_mean_loss(model, hidden, add_linear, **options):
    return model.BatchLRLoss({"logit": add_linear(hidden, 1), "label": model.trainer_extra_schema.label}, **options)


def add_summed_loss(model, hidden, add_linear):
    return add_mean_loss(model, hidden, add_linear, average_loss=False)


def add_weighted_softmax_loss(model, hidden, add_linear):
    labels = model.trainer_extra_schema
    return model.BatchSoftmaxLoss({"prediction": hidden, "label": labels.label, "weight": labels.weight}).loss


def add_mean_over_list_items(model, hidden, add_linear):
    scores = {"pos_prediction": add_linear(hidden, 1), "neg_prediction": model.trainer_extra_schema.negatives}
    return model.MarginRankLoss(scores, average_loss=True)


def add_nonlinear_loss(model, hidden, add_linear):
    return model.Sqrt(model.SumSqrElements(hidden, output_dtypes=np.float32), output_dtypes=np.float32)


def add_unreduced_loss(model, hidden, add_linear):
    return model.Sigmoid(add_linear(hidden, 1))


def add_loss_of_centered_rows(model, hidden, add_linear):
    mean = model.ReduceMean(hidden, axes=[0], output_dtypes=hidden.dtype)
    return add_mean_loss(model, model.Tanh(model.Sub([hidden, mean], output_dtypes=hidden.dtype)), add_linear)


def add_loss_whose_input_is_overwritten(model, hidden, add_linear):
    def add_operators(net, inputs, outputs):
        squares = net.Sqr(inputs.field_blobs())
        total = net.SumElements(squares)
        net.Add([total, net.AveragedLoss(net.Negative(squares, squares))], outputs.field_blobs())

    return model.Functional(model.Tanh(hidden), 1, add_operators, output_dtypes=np.float32)


def add_loss_after_batch_norm(model, hidden, add_linear):
    return add_mean_loss(model, model.Tanh(model.BatchNormalization(hidden, momentum=0.5)), add_linear)


def create_training(model, data, trainers=("a", "b"), servers=("a", "c"), **options):
    nets = layers.generate_training_nets(model)
    return ShardedTraining(nets, data, list(trainers), list(servers), loss=model.loss, **options)


def fetch_parameters(model):
    return {name: np.asarray(workspace.FetchBlob(name)) for name in model.parameters}


def assert_matches_one_process(model, data, session=None, **options):
    history = layers.train(model, data, options["epochs"], options["batch_size"], shuffle=False, progress=False)
    expected = fetch_parameters(model)
    workspace.ResetWorkspace()
    training = create_training(model, data, **options)
    JobRunner(training.job).train(session or LocalSession())
    training.gather()
    for name, value in fetch_parameters(model).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
    np.testing.assert_allclose(training.losses(), [epoch["loss"] for epoch in history], rtol=1e-4)


LOSSES = [
    add_mean_loss,
    add_summed_loss,
    add_weighted_softmax_loss,
    add_mean_over_list_items,
    add_nonlinear_loss,
    add_unreduced_loss,
    add_loss_of_centered_rows,
    add_loss_whose_input_is_overwritten,
    add_loss_after_batch_norm,
]


@pytest.mark.parametrize("add_loss", LOSSES)
def test_a_short_batch_with_unequal_parts_gives_the_step_of_one_process(add_loss):
    assert_matches_one_process(create_model(add_loss), create_data(11), trainers="abd", epochs=3, batch_size=30)


@pytest.mark.parametrize(
    "add_loss", [add_mean_loss, add_summed_loss, add_weighted_softmax_loss, add_loss_after_batch_norm]
)
def test_a_last_batch_may_leave_a_trainer_without_rows(add_loss):
    data = {name: [column[3]] * 9 for name, column in create_data(4).items()}  # equal rows, so the order is irrelevant
    assert_matches_one_process(create_model(add_loss), data, epochs=2, batch_size=4)


def test_a_collector_sees_each_row_once_in_an_epoch():
    model, data = create_model(), create_data(13)
    model.LastNWindowCollector(model.trainer_extra_schema.weight, 100, name="window")
    training = create_training(model, data, batch_size=4)
    JobRunner(training.job).train(LocalSession())
    training.gather()
    np.testing.assert_allclose(np.sort(workspace.FetchBlob("window/last_n")), np.sort(data["weight"]), rtol=1e-6)


class TrustRatioOptimizer(layers.Optimizer):
    def add_update_ops(self, update):
        net = update.net
        ratio = net.Lars([update.param, update.grad, *map(net.Const, (0.0, -1.0, 1.0))], lr_min=-9.0)
        net.ScatterWeightedSum([update.param, net.Const(1.0), update.indices, update.grad, ratio], update.param)


def test_lars_uses_the_norms_of_the_whole_table():
    model = create_model()
    for parameter in (model.parameters["rows/w"], model.parameters["bags/w"]):
        parameter.optimizer = TrustRatioOptimizer(1.0, "fixed")
    assert_matches_one_process(model, create_data(11), epochs=2, batch_size=12)


@pytest.mark.parametrize(
    "create_optimizer",
    [
        lambda: layers.AdamOptimizer(0.1),
        lambda: layers.AdamOptimizer(0.1, use_smart_decay=True),
        lambda: layers.AdagradOptimizer(0.1, sparse_dedup_aggregator="mean"),
        lambda: layers.FtrlOptimizer(0.1),
    ],
)
def test_an_id_on_several_trainers_gets_one_optimizer_step(create_optimizer):
    assert_matches_one_process(create_model(optimizer=create_optimizer()), create_data(21), epochs=3, batch_size=22)


def list_operator_types(training, node):
    tasks = [task for task in training.job.epoch_group.tasks() if task.node == node]
    return {op.type for task in tasks for net in task.Nets() for op in net.Proto().op}


def test_gradient_from_ps_moves_the_gradient_operators_to_the_servers():
    tags = {"lookup_tags": [Tags.SPARSE_SHARDED, Tags.GRADIENT_FROM_PS], "dense_tags": Tags.GRADIENT_FROM_PS}
    model, data = create_model(optimizer=layers.AdagradOptimizer(0.1), **tags), create_data(11)
    training = create_training(model, data)
    server_only_types = list_operator_types(training, "c") - list_operator_types(training, "b")
    assert "SparseLengthsIndicesInGradientMeanGradient" in server_only_types
    assert "FCGradient" in list_operator_types(training, "c")
    assert_matches_one_process(model, data, epochs=3, batch_size=12)


@pytest.mark.parametrize("tag", [Tags.HOGWILD_DENSE, Tags.LOCAL, Tags.PIPELINE + "first"])
def test_an_unsupported_tag_is_rejected(tag):
    with pytest.raises(BuildError, match=f"does not support the tag '{tag}'"):
        create_training(create_model(dense_tags=tag), create_data(4))


def test_a_table_that_must_be_handled_as_sparse_is_never_fetched_whole():
    model = create_model(lookup_tags=Tags.HANDLE_AS_SPARSE_LAYER)
    model.parameters["rows/w"].regularizer = layers.L2Norm(0.1)
    with pytest.raises(BuildError, match="'rows/w' cannot be handled as sparse"):
        create_training(model, create_data(4))


def test_every_component_tag_of_a_layer_counts():
    model = create_model(lookup_tags=[Tags.COMPONENT + "a", Tags.COMPONENT + "b"], dense_tags=Tags.COMPONENT + "b")
    assert set(map(tuple, create_training(model, create_data(4)).placement.values())) == {("a",)}


def test_a_reduction_over_rows_that_cannot_be_combined_is_rejected():
    model = create_model(lambda model, hidden, _: model.ReduceMax(hidden, output_dtypes=np.float32))
    with pytest.raises(BuildError, match="ReduceMax cannot run on several trainers"):
        create_training(model, create_data(4))
    assert_matches_one_process(model, create_data(4), trainers="a", epochs=2, batch_size=4)


@pytest.mark.xdist_group("ray")
def test_two_trainings_on_one_cluster_keep_their_own_weights(session):
    nodes, data = [Node(name, resources={name: 1}) for name in ("left", "right")], create_data(11)
    rates = (0.001, 0.002)
    models = [create_model(add_loss_after_batch_norm, layers.SgdOptimizer(rate), width=300) for rate in rates]
    trainings = [create_training(model, data, nodes, nodes, epochs=2, batch_size=12) for model in models]
    for training in trainings:
        JobRunner(training.job).train(session)
    for training in trainings:
        training.gather()
    for model, rate in zip(models, rates, strict=True):
        reference = create_model(add_loss_after_batch_norm, layers.SgdOptimizer(rate), width=300)
        layers.train(reference, data, epochs=2, batch_size=12, progress=False)
        assert layers.evaluate(model, data) == pytest.approx(layers.evaluate(reference, data), rel=1e-4)
