"""Small layer models for tests."""

import numpy as np

from netbuilder import layers, workspace
from netbuilder.schema import List, Map, Metadata, Scalar, Struct


def make_float_field(*shape):
    return Scalar((np.float32, shape))


def make_id_field(limit):
    return Scalar(np.int64, metadata=Metadata(categorical_limit=limit))


def create_model(optimizer=None, name="m", **features):
    """Return a new model, its feature schema and its label schema."""
    features = features or {
        "x": make_float_field(4),
        "id": make_id_field(6),
        "bag": List(make_id_field(6)),
        "scored": Map(make_id_field(6), np.float32),
    }
    model = layers.LayerModelHelper(name, Struct(*features.items()), Struct(("label", np.float32)))
    model.default_optimizer = optimizer or layers.SgdOptimizer(0.1)
    model.store_seed(1)
    return model, model.input_feature_schema, model.trainer_extra_schema


def add_logistic_head(model, hidden):
    """Add a logistic regression head on `hidden`, with its loss and output."""
    logit = model.FC(hidden, 1, name="head")
    model.loss = model.BatchLRLoss({"logit": logit, "label": model.trainer_extra_schema.label})
    model.output_schema = Struct(("score", model.Sigmoid(logit)))
    return model


def build_ranking_model(optimizer=None, name="m"):
    model, features, _ = create_model(optimizer, name)
    pooled = [model.SparseLookup(features.id, 3), model.SparseLookup(features.bag, 3, "Mean")]
    return add_logistic_head(model, model.Concat([features.x, *pooled]))


def generate_rows(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4))
    id_column = rng.integers(0, 6, count)
    bags = [rng.integers(0, 6, size).tolist() for size in rng.integers(0, 4, count)]
    return {"x": x, "id": id_column, "bag": bags, "label": x[:, 0] + (id_column % 2) * 2 > 1}


def feed_batch(seed=0):
    rng = np.random.default_rng(seed)
    batch = {"x": np.float32(rng.normal(size=(3, 4))), "id": rng.integers(0, 6, 3), "label": np.float32([1, 0, 1])}
    batch |= {"bag:lengths": np.int32([2, 0, 4]), "bag:values": rng.integers(0, 6, 6)}
    batch |= {"scored:lengths": np.int32([1, 2, 0]), "scored:values:keys": rng.integers(0, 6, 3)}
    batch["scored:values:values"] = np.float32(rng.uniform(0, 3, 3))
    for name, value in batch.items():
        workspace.FeedBlob(name, value)
    return batch


def list_operator_types(net):
    return [op.type for op in net.Proto().op]
