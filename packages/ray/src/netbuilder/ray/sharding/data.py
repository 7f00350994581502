"""Partitioning of the training data between the trainers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder import workspace
from netbuilder.data import extract_columns
from netbuilder.errors import BuildError
from netbuilder.extend.operators import CheckDatasetConsistency, DatasetLayout, ReadRows
from netbuilder.schema import Field


class DataPartition(NamedTuple):
    """One trainer's rows."""

    input_names: Mapping[str, str]  # for each field, its blob in the model
    columns: Sequence[NDArray[Any]]
    offsets: NDArray[Any]
    batch_bounds: NDArray[Any]  # the start of each batch in the epoch's row order, then the end of the last
    row_fractions: NDArray[Any]  # for each step, the fraction of its rows that this trainer has
    loss_weights: NDArray[Any]  # for each step, the weight of this trainer's loss in its mean over the epoch

    @property
    def step_count(self) -> int:
        return len(self.row_fractions)


def partition_data(data: Any, record: Field, trainer_count: int, batch_size: int) -> list[DataPartition]:
    """Assign the rows of `data` to the trainers round-robin. A trainer's part of the last batch may be empty."""
    columns_by_field = extract_columns(data, record, workspace.current())
    fields = tuple(columns_by_field)
    columns = list(columns_by_field.values())
    CheckDatasetConsistency(*columns, fields=fields)
    offsets = DatasetLayout(fields).compute_offsets(columns)
    row_count = len(offsets) - 1
    if row_count < trainer_count:
        raise BuildError(f"data must have a row for each of the {trainer_count} trainers, got {row_count} rows")

    input_names = dict(zip(fields, map(str, record.field_blobs()), strict=True))
    global_bounds = np.append(np.arange(0, row_count, batch_size), row_count)
    partitions = []
    for trainer_index in range(trainer_count):
        row_indices = np.arange(trainer_index, row_count, trainer_count)
        local_columns = ReadRows(row_indices, offsets, *columns, fields=fields)
        local_bounds = np.searchsorted(row_indices, global_bounds)
        local_batch_sizes = np.diff(local_bounds)
        partition = DataPartition(
            input_names=input_names,
            columns=local_columns,
            offsets=DatasetLayout(fields).compute_offsets(local_columns),
            batch_bounds=local_bounds,
            row_fractions=local_batch_sizes / np.diff(global_bounds),
            loss_weights=local_batch_sizes * trainer_count / row_count,
        )
        partitions.append(partition)
    return partitions
