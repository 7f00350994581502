"""A program that runs a net on all rows of a table, batch by batch, in one loop that can be compiled."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder.control import NetBuilder, ops
from netbuilder.core import BlobReference, DataType, NamingContext, Net, Plan
from netbuilder.data import Columns, extract_columns
from netbuilder.errors import BuildError
from netbuilder.extend.building import build_context, remove_columns
from netbuilder.extend.operators import CheckDatasetConsistency, DatasetLayout
from netbuilder.workspace import Workspace

_PROGRESS_INTERVAL_SECONDS = 0.1


class EpochResult(NamedTuple):
    means: dict[str, float]
    outputs: Columns


class BatchLoop:
    """Runs `net` on batches of `data`, for the mean of each of `averaged_blobs` and all rows of `collected_blobs`.

    The decision to compile the loop counts the work of `expected_run_count` runs.
    """

    def __init__(
        self,
        name: str,
        net: Net,
        data: Any,
        *,
        batch_size: int,
        averaged_blobs: Mapping[str, BlobReference],
        collected_blobs: Mapping[str, BlobReference],
        workspace: Workspace,
        expected_run_count: int = 1,
    ) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        self._name = name
        self._net = net
        self._batch_size = batch_size
        self._workspace = workspace
        self._averaged_blobs = {key: blob for key, blob in averaged_blobs.items() if net.BlobIsDefined(blob)}
        self._collected_blobs = {key: blob for key, blob in collected_blobs.items() if net.BlobIsDefined(blob)}

        used_names = {str(blob) for blob in collected_blobs.values()}.union(*(op.input for op in net.Proto().op))
        unused_inputs = set(map(str, net.input_record().field_blobs())) - used_names
        record = remove_columns(net.input_record(), unused_inputs)
        if record is None or not record.all_scalars():
            raise BuildError(f"net {net.Name()!r} reads none of the model's inputs")
        self._input_blobs = record.field_blobs()

        self.columns = extract_columns(data, record, workspace)
        CheckDatasetConsistency(*self.columns.values(), fields=tuple(self.columns))
        self._offsets = DatasetLayout(list(self.columns)).compute_offsets(list(self.columns.values()))
        self.row_count = len(self._offsets) - 1
        if not self.row_count:
            raise ValueError(f"data has no rows in the columns {list(self.columns)}")
        with NamingContext(), build_context.override(builder=None, name_scope=""):
            self._plan = self._build_plan(expected_run_count)

    def run_epoch(
        self, row_order: NDArray[Any], seed: int, report_progress: Callable[[int], object] | None = None
    ) -> EpochResult:
        """Process the rows in `row_order`, and call `report_progress` periodically with the number of finished rows."""
        with self._feed_inputs(row_order, seed):
            run = self._workspace.start(self._plan)
            try:
                while not run.wait(_PROGRESS_INTERVAL_SECONDS):
                    if report_progress and (progress := run.progress()):
                        report_progress(progress.done * self._batch_size)
            finally:
                run.stop()
            fetch = self._workspace.fetch
            return EpochResult(
                means={
                    key: float(fetch(self._get_blob("total", key))) / self.row_count for key in self._averaged_blobs
                },
                outputs={key: fetch(self._get_blob("all", key)) for key in self._collected_blobs},
            )

    def _get_blob(self, *path: str) -> BlobReference:
        return BlobReference("/".join([self._name, *path]))

    def _build_plan(self, expected_run_count: int) -> Plan:
        batch_count, remainder = divmod(self.row_count, self._batch_size)
        with NetBuilder(self._name) as builder:
            ops.SeedRandom(self._get_blob("seed"), [])
            for key in self._averaged_blobs:
                ops.ConstantFill([], self._get_blob("total", key), dtype=DataType.DOUBLE)
            for key in self._collected_blobs:
                ops.ConstantFill([], self._get_blob("all", key), shape=[0])
            # Tiering counts a loop's remaining iterations, so the bound includes those of later runs.
            with ops.loop(batch_count * expected_run_count, "batches") as loop:
                ops.stop_if(ops.GE([loop.iter(), ops.Const(batch_count, dtype=np.int64)]))
                self._add_batch(ops.Gather([self._get_blob("batches"), loop.iter()]), self._batch_size)
            if remainder:
                self._add_batch(self._get_blob("remainder"), remainder)
        return Plan(builder.to_step())

    def _add_batch(self, row_indices: BlobReference, row_count: int) -> None:
        columns = [self._get_blob("data", field) for field in self.columns]
        ops.ReadRows([row_indices, self._get_blob("offsets"), *columns], self._input_blobs, fields=list(self.columns))
        ops.net(self._net)
        for key, blob in self._averaged_blobs.items():
            accumulator = self._get_blob("total", key)
            batch_mean = ops.AveragedLoss(ops.Cast(blob, to=DataType.DOUBLE))
            ops.Add([accumulator, ops.Scale(batch_mean, scale=float(row_count))], accumulator)
        for key, blob in self._collected_blobs.items():
            collected_rows = self._get_blob("all", key)
            ops.Append([collected_rows, blob], collected_rows)

    @contextlib.contextmanager
    def _feed_inputs(self, row_order: NDArray[Any], seed: int) -> Iterator[None]:
        """Put the plan's inputs in the workspace, and remove all of its blobs on exit."""
        remainder_start = self.row_count - self.row_count % self._batch_size
        inputs = {
            "batches": row_order[:remainder_start].reshape(-1, self._batch_size),
            "remainder": row_order[remainder_start:],
            "seed": np.array(seed),
            "offsets": self._offsets,
            **{f"data/{field}": array for field, array in self.columns.items()},
        }
        try:
            for name, array in inputs.items():
                self._workspace.put(self._get_blob(name), array)
            yield
        finally:
            for name in self._workspace.list_blob_names():
                if name.startswith(self._name + "/"):
                    self._workspace.remove(name)
