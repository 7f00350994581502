"""Writes `programs/`. Run it only with release 0.1.0: the files are samples of what that release stored."""

from pathlib import Path

import numpy as np
from program_sources import NETBUILDER_CELLS, PYTHON_CELLS

import netbuilder
from netbuilder import layers, workspace
from netbuilder.control import build_cell
from netbuilder.schema import List, Metadata, Scalar, Struct

OUTPUT_DIRECTORY = Path(__file__).with_name("programs")


def save_both_forms(program, name, **options):
    for suffix in (".pb", ".pbtxt"):
        netbuilder.save(program, OUTPUT_DIRECTORY / f"{name}{suffix}", **options)


def write_cells():
    for name, source in {**PYTHON_CELLS, **NETBUILDER_CELLS}.items():
        workspace.ResetWorkspace()
        seed = 11 if name == "random_draws" else None
        save_both_forms(build_cell(source.lstrip(), {"np": np}, name, seed=seed).program, name)


def write_serving_net():
    workspace.ResetWorkspace()
    word = Scalar(np.int64, metadata=Metadata(categorical_limit=6))
    features = Struct(("words", List(word)), ("dense", (np.float32, (2,))))
    model = layers.LayerModelHelper("ranker", features, Struct(("label", np.float32)))
    model.store_seed(3)
    model.default_optimizer = layers.AdagradOptimizer(0.5)
    pooled = model.SparseLookup(model.input_feature_schema.words, 3, "Sum")
    hidden = model.Relu(model.FC(model.Concat([pooled, model.input_feature_schema.dense]), 4))
    logit = model.FC(model.Dropout(hidden, ratio=0.25), 1)
    model.output_schema = Struct(("score", model.Sigmoid(logit)))
    model.loss = model.BatchLRLoss({"logit": logit, "label": model.trainer_extra_schema.label})
    data = {"words": [[0, 1], [2], [3, 4, 5]], "dense": np.eye(3, 2), "label": [1, 0, 1]}
    layers.train(model, data, epochs=2, progress=False)
    serving_net = layers.generate_predict_net(model)
    save_both_forms(serving_net, "serving_net", weights=True)
    weights = {str(parameter): workspace.FetchBlob(parameter) for parameter in model.params}
    np.savez(OUTPUT_DIRECTORY / "serving_net_weights.npz", **weights)


if __name__ == "__main__":
    write_cells()
    write_serving_net()
