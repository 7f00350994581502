"""Time the training of a small convolutional classifier, including its construction, beside PyTorch eager."""

import pathlib
import tempfile
import time

import numpy as np
import pandas as pd
import torch
from torch import nn

from netbuilder import layers, workspace
from netbuilder.control import LocalSession, TableReader, TaskGroup, ops, pipe
from netbuilder.schema import Struct

ROW_COUNT = 1600
BATCH_SIZE = 32
RATE = 0.003
CASES = [(8, 2), (8, 30), (28, 10)]  # the height and width of an image, and the epoch count


def build_classifier(image_size):
    model = layers.LayerModelHelper(
        "cnn", Struct(("image", (np.float32, (image_size, image_size, 1)))), Struct(("label", int))
    )
    model.default_optimizer = layers.AdamOptimizer(RATE)
    maps = model.input_feature_schema.image
    for channels in (16, 32):
        maps = model.MaxPool(model.Relu(model.Conv(maps, channels, kernel=3)), kernel=2, stride=2)
    loss_input = {"prediction": model.FC(maps, 10), "label": model.trainer_extra_schema.label}
    model.loss = model.BatchSoftmaxLoss(loss_input).loss
    return model


def train_in_memory(path, image_size, epochs):
    table = pd.read_csv(path)
    layers.train(
        build_classifier(image_size), {"label": table.pop("label"), "image": table}, epochs, BATCH_SIZE, progress=False
    )


def train_through_pipe(path, image_size, epochs):
    init_net, train_net = layers.generate_training_nets(build_classifier(image_size))
    workspace.RunNetOnce(init_net)

    def train_step(batch):
        ops.call(train_net, batch)

    fields = {"image": [f"p{n}" for n in range(image_size * image_size)], "label": "label"}
    with TaskGroup() as group:
        pipe(TableReader(path, BATCH_SIZE, fields, epochs), processor=train_step)
    LocalSession().run(group)


def train_with_torch(path, image_size, epochs):
    table = pd.read_csv(path)
    labels = torch.tensor(table.pop("label").to_numpy())
    images = torch.tensor(table.to_numpy(np.float32)).reshape(-1, 1, image_size, image_size)
    stages = [[nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for a, b in [(1, 16), (16, 32)]]
    model = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(32 * (image_size // 4) ** 2, 10))
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    for _ in range(epochs):
        for rows in torch.randperm(ROW_COUNT).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()


def main(directory):
    rng = np.random.default_rng(0)
    systems = [train_in_memory, train_through_pipe, train_with_torch]
    print("| Images | Epochs | `layers.train` | Pipe from the file | PyTorch eager |\n|---|--:|--:|--:|--:|")
    for case_index, (image_size, epochs) in enumerate([(4, 1), *CASES]):  # the first case is a warm-up
        table = pd.DataFrame(rng.integers(0, 2, (ROW_COUNT, image_size * image_size))).add_prefix("p")
        path = directory / f"{case_index}.csv"
        table.assign(label=rng.integers(0, 10, ROW_COUNT)).to_csv(path, index=False)
        seconds = []
        for train in systems:
            workspace.ResetWorkspace()
            start = time.process_time()
            train(path, image_size, epochs)
            seconds.append(f"{time.process_time() - start:.1f} s")
        if case_index:
            print(f"| {image_size} by {image_size} | {epochs} | {' | '.join(seconds)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(pathlib.Path(name))
