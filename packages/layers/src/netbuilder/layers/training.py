"""Training, evaluation and prediction on a table in memory.

`data` is a `Dataset`, a DataFrame, an Arrow table or a dict of columns, with a column for each field that is read.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from netbuilder import workspace
from netbuilder.control import NetBuilder, ops
from netbuilder.core import NamingContext, Net
from netbuilder.data import Columns, get_named_blobs
from netbuilder.errors import BuildError
from netbuilder.extend.operators import Index
from netbuilder.staging import runs_programs

from .batch_loop import BatchLoop, EpochResult
from .model import LayerModelHelper
from .nets import generate_eval_net, generate_predict_net, generate_training_nets

MetricFunctions = Mapping[str, Callable[[Columns], float]]

_INFERENCE_BATCH_SIZE = 4096
_SEED_LIMIT = 2**62
_PROGRESS_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}{postfix}"


@runs_programs
def train(
    model: LayerModelHelper,
    data: Any,
    epochs: int = 1,
    batch_size: int = 256,
    validation: Any = None,
    metrics: MetricFunctions | None = None,
    shuffle: bool = True,
    progress: bool = True,
) -> list[dict[str, float]]:
    """Train in the current workspace, resuming from the previous call. Return each epoch's mean loss and metrics.

    After each epoch, `validation` is evaluated with `metrics`; the keys of those results start with `val_`.
    `model.store_seed` makes the training reproducible.
    """
    from tqdm import tqdm

    if metrics and validation is None:
        raise ValueError("`metrics` requires `validation`, which is None")
    with NamingContext():
        init_net, train_net = generate_training_nets(model)
        eval_net = None if validation is None else generate_eval_net(model)
    train_loop = _create_batch_loop(model, train_net, data, batch_size, collect_outputs=False, run_count=epochs)
    validation_loop = None
    if eval_net is not None:
        validation_loop = _create_batch_loop(
            model, eval_net, validation, _INFERENCE_BATCH_SIZE, collect_outputs=bool(metrics)
        )

    rng = _create_generator(model)
    row_count = train_loop.row_count
    history: list[dict[str, float]] = []
    with (
        _initialize_weights(model, init_net, _draw_seed(rng)),
        tqdm(
            total=epochs * row_count,
            desc="training",
            bar_format=_PROGRESS_BAR_FORMAT,
            file=sys.stdout,
            disable=not progress,
        ) as progress_bar,
    ):
        for epoch in range(epochs):

            def report_progress(finished_row_count: int, epoch_start: int = epoch * row_count) -> None:
                progress_bar.update(epoch_start + finished_row_count - progress_bar.n)

            progress_bar.set_description_str(f"epoch {epoch + 1}/{epochs}")
            row_order = rng.permutation(row_count) if shuffle else np.arange(row_count)
            results = train_loop.run_epoch(row_order, _draw_seed(rng), report_progress).means
            if validation_loop is not None:
                for name, value in _compute_metrics(model, validation_loop, metrics).items():
                    results[f"val_{name}"] = value
            history.append(results)
            summary = ", ".join(f"{name} {value:.4g}" for name, value in results.items())
            progress_bar.set_postfix_str(summary, refresh=False)
            report_progress(row_count)
    return history


@runs_programs
def evaluate(
    model: LayerModelHelper, data: Any, metrics: MetricFunctions | None = None, batch_size: int = _INFERENCE_BATCH_SIZE
) -> dict[str, float]:
    """Return the means of the eval net's loss and metrics, and each of `metrics` applied to its inputs and outputs."""
    with NamingContext():
        net = generate_eval_net(model)
    _check_weights(model, net)
    loop = _create_batch_loop(model, net, data, batch_size, collect_outputs=bool(metrics))
    return _compute_metrics(model, loop, metrics)


@runs_programs
def predict(model: LayerModelHelper, data: Any, batch_size: int = _INFERENCE_BATCH_SIZE) -> Columns:
    """Return the outputs of the serving net for all rows, by name."""
    with NamingContext():
        net = generate_predict_net(model)
    _check_weights(model, net)
    for name, blob in get_named_blobs(model.trainer_extra_schema, "extra").items():
        readers = [op for op in net.Proto().op if blob.name in op.input]
        if readers:
            raise BuildError(
                f"the serving net has no field {name!r}. Tag the layer that reads it Tags.EXCLUDE_FROM_PREDICTION"
                f"\n  at {readers[0].debug_info}"
            )
    loop = _create_batch_loop(model, net, data, batch_size, collect_outputs=True)
    return _run_inference(model, loop).outputs


def _create_batch_loop(
    model: LayerModelHelper, net: Net, data: Any, batch_size: int, *, collect_outputs: bool, run_count: int = 1
) -> BatchLoop:
    for op in net.Proto().op:
        op.device_option.ClearField("random_seed")  # otherwise every epoch would draw the same numbers
    losses = get_named_blobs(model.loss, "loss")
    if len(losses) == 1:
        losses = {"loss": next(iter(losses.values()))}
    return BatchLoop(
        f"{model.scope}{model.name}/{net.Name()}",
        net,
        data,
        batch_size=batch_size,
        averaged_blobs=losses | get_named_blobs(model.metrics_schema, "metric"),
        collected_blobs=get_named_blobs(model.output_schema, "output") if collect_outputs else {},
        workspace=workspace.current(),
        expected_run_count=run_count,
    )


def _create_generator(model: LayerModelHelper) -> np.random.Generator:
    return np.random.default_rng(model.seed[0] if model.seed else None)


def _draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(_SEED_LIMIT))


@contextlib.contextmanager
def _initialize_weights(model: LayerModelHelper, init_net: Net, seed: int) -> Iterator[None]:
    """Fill the parameters and the optimizer state, except those that the model already has in this workspace."""
    current_workspace = workspace.current()
    cells = current_workspace.weights.get_slots(model.weight_owner)
    existing_names = {name for name, cell in cells.items() if cell.value is not None}
    with NamingContext(), NetBuilder("initialize") as builder:
        ops.SeedRandom([], [], seed=seed)
        ops.net().append(op for op in init_net.Proto().op if not existing_names.issuperset(op.output))
        ops.net().copy_metadata_from(init_net)
    current_workspace.run(builder)
    try:
        yield
    finally:
        current_workspace.weights.record_values(model.weight_owner)


def _check_weights(model: LayerModelHelper, net: Net) -> None:
    current_workspace = workspace.current()
    current_workspace.weights.check_readable(model.weight_owner)
    for name in sorted(net.UsedBlobNames().intersection(model.parameters)):
        if name not in current_workspace:
            raise BuildError(f"the workspace has no {name!r}. Train the model {model.name!r}, or load its weights")


def _run_inference(model: LayerModelHelper, loop: BatchLoop) -> EpochResult:
    """Run `loop` on the rows in their original order.

    Eval and serving nets freeze the index of a `MapToRange`. That is undone, so that later training can add ids.
    """
    cells = workspace.current().weights.get_slots(model.weight_owner).values()
    unfrozen_indexes = [cell.value for cell in cells if isinstance(cell.value, Index) and not cell.value.is_frozen]
    try:
        return loop.run_epoch(np.arange(loop.row_count), _draw_seed(_create_generator(model)))
    finally:
        for index in unfrozen_indexes:
            index.is_frozen = False


def _compute_metrics(model: LayerModelHelper, loop: BatchLoop, metrics: MetricFunctions | None) -> dict[str, float]:
    results, outputs = _run_inference(model, loop)
    for name, compute_metric in (metrics or {}).items():
        results[name] = float(compute_metric(loop.columns | outputs))
    return results
