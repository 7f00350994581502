import numpy as np
import pytest
from models import add_logistic_head, create_model, feed_batch, list_operator_types, make_float_field, make_id_field
from net_helpers import feed_blobs, fetch_lists

from netbuilder import hooks, layers, schema, workspace
from netbuilder.errors import RunError
from netbuilder.schema import FeatureSpec, List, Map


def run_forward(model, *records):
    workspace.RunPlan(list(layers.generate_training_nets_forward_only(model)))
    return [workspace.FetchBlob(record()) for record in records]


def build_loss_input(model, features, prediction="prediction", width=1):
    return {prediction: model.FC(features.x, width), "label": model.trainer_extra_schema.label, "weight": features.id}


def build_ranking_input(model, features):
    return {
        "pos_prediction": model.FC(features.x, 1),
        "neg_prediction": List(features.scored.values, features.scored.lengths),
    }


def replace_scores(features, weights):
    return Map(features.scored.keys, weights, lengths_blob=features.scored.lengths)


HIDDEN_LAYERS = {
    "fc": lambda model, features: model.FC(
        model.AddBias(model.FCWithoutBias(features.x, 3)), 2, transposed=True, clip_param=[-0.4, None]
    ),
    "regularized": lambda model, features: model.FC(
        features.x, 2, weight_reg=layers.L2Norm(0.1), bias_reg=layers.L1Norm(0.1)
    ),
    "norms": lambda model, features: model.LayerNormalization(
        model.BatchNormalization(model.FC(features.x, 5, ("GaussianFill", {})))
    ),
    "layer norm from elementary operators": lambda model, features: model.LayerNormalization(
        model.FC(features.x, 3), use_layer_norm_op=False
    ),
    "sums": lambda model, features: model.ConstantWeight(
        [model.BlobWeightedSum(model.Split(features.x, 2)), model.RandomFourierFeatures(features.x, 2, 1.0)]
    ),
    "pairwise similarity": lambda model, features: model.PairwiseSimilarity(
        {"all_embeddings": model.Concat([features.x, model.FC(features.x, 4)], add_axis=1)}, 4, "cosine_similarity"
    ),
    "conv": lambda model, features: model.MaxPool(
        model.Conv(model.Reshape(features.x, 2, shape=[0, 2, 2, 1])[0], 3, 3, 3, 1, 1), kernel=2, order="NHWC"
    ),
    "positions": lambda model, features: model.SparseLookup(
        replace_scores(features, model.PositionWeighted(features.scored)[0]), 2, "PositionWeighted"
    ),
    "buckets": lambda model, features: model.SparseLookup(
        replace_scores(features, model.BucketWeighted(features.scored, 3)[0]), 2, use_external_weights=True
    ),
    "hashed": lambda model, features: model.SparseLookup(
        model.SparseFeatureHash(features.scored, modulo=4), 2, "WeightedSum"
    ),
    "merged": lambda model, features: model.SparseLookup(model.MergeIdLists([features.bag, features.scored]), 2),
    **{
        reducer: lambda model, features, reducer=reducer: model.SparseLookup(features.bag, 2, reducer)
        for reducer in ("Sum", "Mean", "Max", "Sqrt")
    },
}
LOSSES = {
    "mse": lambda model, features: model.BatchMSELoss(build_loss_input(model, features)),
    "huber": lambda model, features: model.BatchHuberLoss(build_loss_input(model, features), delta=0.5),
    "sigmoid": lambda model, features: model.BatchSigmoidCrossEntropyLoss(build_loss_input(model, features)),
    "softmax": lambda model, features: (
        model.BatchSoftmaxLoss(
            build_loss_input(model, features, width=2), label_smoothing_matrix=[[0.9, 0.1], [0.2, 0.8]]
        ).loss
    ),
    "focal": lambda model, features: model.BatchLRLoss(
        {**build_loss_input(model, features, "logit"), "log_variance": model.FC(features.x, 1)},
        focal_gamma=2,
        jsd_weight=0.3,
        pos_label_target=0.9,
    ),
    "margin": lambda model, features: model.MarginRankLoss(build_ranking_input(model, features), margin=2),
    "bpr": lambda model, features: model.BPRLoss(build_ranking_input(model, features)),
}


@pytest.mark.parametrize("case", [*HIDDEN_LAYERS, *LOSSES])
def test_gradients_match_finite_differences(backend, case):
    model, features, _ = create_model(layers.SgdOptimizer(1.0))
    if case in LOSSES:
        model.loss = LOSSES[case](model, features)
    else:
        add_logistic_head(model, HIDDEN_LAYERS[case](model, features))
    init_net, net = layers.generate_training_nets(model)
    trained_names = [name for name, param in model.parameters.items() if param.optimizer is None]
    losses = [model.loss(), *(name for name in net.UsedBlobNames() if name.endswith("regularization"))]
    feed_batch()
    workspace.RunNetOnce(init_net)
    initial_values = {name: workspace.FetchBlob(name) for name in trained_names}

    def compute_loss(values):
        feed_blobs(**values)
        workspace.RunNetOnce(net)
        return sum(workspace.FetchBlob(loss).item() for loss in losses)

    compute_loss(initial_values)
    gradients = {name: initial_values[name] - workspace.FetchBlob(name) for name in trained_names}
    gradient_norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))

    def compute_loss_along_gradient(distance):
        return compute_loss(
            {name: initial_values[name] + distance * gradients[name] / gradient_norm for name in trained_names}
        )

    step = 2e-3
    derivative = (compute_loss_along_gradient(step) - compute_loss_along_gradient(-step)) / (2 * step)
    assert gradient_norm > 0.01
    assert derivative == pytest.approx(gradient_norm, rel=0.03)


def test_losses_match_their_formulas():
    model, features, labels = create_model(z=make_float_field(1), p=make_float_field(1), negatives=List(np.float32))
    regression_input = {"prediction": features.z, "label": labels.label}
    logistic_input = {"logit": features.z, "label": labels.label, "prediction": features.p}
    ranking_input = {"pos_prediction": features.z, "neg_prediction": features.negatives}
    entropy = np.log1p(np.exp(-0.5))
    cases = [
        (model.BatchMSELoss(regression_input), 0.125),
        (model.BatchHuberLoss(regression_input, delta=0.25), 0.09375),
        (model.BatchLRLoss(logistic_input), entropy),
        (model.BatchLRLoss(logistic_input, jsd_weight=0.3), 0.7 * entropy + 0.3 * 0.342014),
        (model.BatchLRLoss(logistic_input, homotopy_weighting=True), entropy),
        (model.BatchLRLoss(logistic_input, focal_gamma=2), 0.49 * entropy),
        (model.BatchLRLoss(logistic_input, task_gamma=0.5), entropy / 2),
        (model.BPRLoss(ranking_input), np.log(2) + entropy),
    ]
    losses, expected = zip(*cases, strict=True)
    schema.FeedRecord(features + labels, [[[0.5]], [[0.3]], [2], [0.5, 0.0], [1]])
    assert run_forward(model, *losses) == pytest.approx(list(expected), rel=1e-5)


def test_lists_are_pooled(backend):
    model, features, _ = create_model()
    table = np.arange(6.0)[:, None]
    outputs = [
        model.SparseLookup(features.bag, 1, reducer, weight_init=table) for reducer in ("Sum", "Mean", "Max", "Sqrt")
    ]
    schema.FeedRecord(features.bag, [[1, 0, 4], [5, 1, 2, 2, 3]])
    assert np.hstack(run_forward(model, *outputs)).tolist() == [[5, 5, 5, 5], [0, 0, 0, 0], [8, 2, 3, 4]]


@pytest.mark.parametrize("invalid_id", [-1, 6])
@pytest.mark.parametrize(("field", "blob"), [("id", "id"), ("bag", "bag:values")])
def test_an_id_outside_its_table_is_an_error(backend, invalid_id, field, blob):
    model, features, _ = create_model()
    add_logistic_head(model, model.SparseLookup(features[field], 2))
    feed_blobs(**{blob: np.full_like(feed_batch()[blob], invalid_id)})
    with pytest.raises(RunError, match=rf"(?s){invalid_id} is not in 0 to 5.*model.SparseLookup"):
        workspace.RunPlan(list(layers.generate_training_nets(model)))


def test_records_are_gathered_and_converted_to_dense():
    model, features, _ = create_model(
        rows=np.int64, dense=Map(np.int32, np.float32), lists=Map(np.int32, List(np.int64))
    )
    gathered = model.GatherRecord({"indices": features.rows, "record": features["dense", "lists"]})
    specs = [("dense", FeatureSpec("FLOAT", feature_ids=[7, 9])), ("lists", FeatureSpec("ID_LIST", feature_ids=[3, 4]))]
    outputs = model.FeatureSparseToDense(gathered, specs, default_dense_value=-1)
    schema.FeedRecord(features, [[1, 0], [2, 1], [9, 7, 9], [1, 2, 3], [1, 2], [3, 4, 3], [1, 2, 1], [10, 20, 21, 30]])
    dense, ranges, values = (array.tolist() for array in run_forward(model, *outputs.all_scalars()))
    assert (dense, ranges, values) == ([[-1, 3], [2, 1]], [[[2, 1], [0, 2]], [[3, 1], [0, 0]]], [20, 21, 30, 10])


def test_samples_are_collected_and_drawn():
    model, features, _ = create_model()
    window = model.LastNWindowCollector(features.id, 2)
    sampler = model.ReservoirSampling({"data": features.id, "object_id": features.id}, 5)
    drawn = model.UniformSampling(features.id, 5, 6)
    smoothed = model.LabelSmooth(features.id, 2 * np.eye(6))
    feed_blobs(id=np.array([4, 1, 3]))
    latest, reservoir, samples, rows = run_forward(model, window.last_n, sampler.reservoir, drawn.samples, smoothed)
    assert (latest.tolist(), reservoir.tolist(), samples[:3].tolist()) == ([1, 3], [4, 1, 3], [4, 1, 3])
    assert len(set(samples)) == 5 and (rows == 2 * np.eye(6)[[4, 1, 3]]).all()


def test_output_types_of_operators_and_functions_are_inferred():
    model, features, _ = create_model()
    centered = model.Sub([features.x, model.ReduceFrontMean(features.x)], broadcast=1)
    top_two = model.TopK(centered, ["values", "indices"], k=2)
    doubled = model.Functional(
        top_two.values, 1, lambda net, x, y, times: net.Tile(x(), y(), tiles=times, axis=1), times=2
    )
    assert [centered, top_two.values, doubled] == [make_float_field(4), make_float_field(2), make_float_field(4)]
    assert model.Concat([top_two.indices, model.ArgMax(features.x)]).dtype == (np.int64, (3,))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda model, features: model.FC(features.bag, 2),
            r"FC 'fc': input_record must be a column of float32.*, got a list of \(a column of int64\)",
        ),
        (
            lambda model, features: model.BatchLRLoss({"logits": features.x, "label": features.id}),
            "must have a field 'logit'.*Did you mean 'logits'",
        ),
        (
            lambda model, features: model.BatchMSELoss({"prediction": features.id, "label": features.x}),
            "'prediction' must be a column of float32, got a column of int64",
        ),
        (
            lambda model, features: model.SparseLookup(features.x, 2),
            r"must be a column of integers.*, got a column of float32\[4\]",
        ),
        (
            lambda model, features: model.SparseLookup(model.Abs(features.id, output_dtypes=np.int64), 2),
            "categorical_limit",
        ),
        (
            lambda model, features: model.Concat({"a": features.x, "b": model.ExpandDims(features.id, dims=[1])}),
            "field 'b' is a column of int64",
        ),
        (lambda model, features: model.FC(make_float_field(3), 2), "has no blob"),
        (lambda model, features: model.Concat([features.x, features.x], axis=-1), "axis must be at least 0.*got -1"),
        (lambda model, features: model.MergeIdLists({}), "at least one list of ids"),
        (lambda model, features: model.FC(features.x, 2, wieght_init=None), "wieght_init"),
        (lambda model, features: model.Relu(features.x, alhpa=1), "no argument 'alhpa'"),
        (lambda model, features: model.SparseLokup, "Did you mean 'SparseLookup'"),
        (lambda model, features: layers.generate_training_nets(model), "has no loss"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(build, message):
    model, features, _ = create_model()
    with pytest.raises(Exception, match=message):
        build(model, features)
    assert model.params == []


def test_a_plugin_adds_a_layer():
    class Gain(layers.ModelLayer):
        def __init__(self, model, input_record, name="gain", **kwargs):
            super().__init__(model, name, input_record, **kwargs)
            self.gain = self.create_param("g", [], ("ConstantFill", {"value": 3.0}), None)
            self.output_schema = self.new_column(self.column().dtype)

        def add_ops(self, net):
            net.Mul([self.input_record(), self.gain], self.output_schema())

    class Plugin:
        @hooks.hookimpl
        def netbuilder_layers(self):
            return [Gain]

    plugin = Plugin()
    hooks.manager().register(plugin)
    try:
        model, features, _ = create_model(x=make_float_field(1), n=make_id_field(2))
        feed_blobs(x=np.float32([[2]]))
        output = model.Gain(features.x)
        run_forward(model, output)
        assert fetch_lists(output()) == [[[6]]] and list_operator_types(layers.generate_eval_net(model)) == ["Mul"]
    finally:
        hooks.manager().unregister(plugin)
