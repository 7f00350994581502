"""The nesting of a dataset's columns, where a column `x:lengths` counts the entries of the other columns under `x:`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netbuilder.primitives import Array, as_array


class DatasetLayout:
    """The nesting level of each column. Level 0 is the rows, and each lengths column defines a further level.

    A position in a dataset is a list with one offset per level.

    Attributes:
        fields: The column names.
        lengths_columns: For each level after the first, the index of the column that holds its lengths.
        levels: The level of each column.
    """

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields = fields
        self.lengths_columns = [column for column, name in enumerate(fields) if name.rpartition(":")[2] == "lengths"]
        self.level_count = len(self.lengths_columns) + 1
        self.levels = [self._find_level(column) for column in range(len(fields))]

    def _find_level(self, column: int) -> int:
        """Return the level of the lengths column whose prefix is the longest match for the name of `column`."""
        name = self.fields[column]
        prefixes = {other: self.fields[other].removesuffix("lengths") for other in self.lengths_columns}
        enclosing = [other for other, prefix in prefixes.items() if other != column and name.startswith(prefix)]
        if not enclosing:
            return 0
        innermost = max(enclosing, key=lambda other: len(prefixes[other]))
        if innermost > column:
            raise ValueError(f"the lengths column {self.fields[innermost]!r} must come before the column {name!r}")
        return self.lengths_columns.index(innermost) + 1

    def normalize_columns(self, columns: Sequence[Any]) -> Sequence[Array]:
        """Check the number of `columns`, and return them as arrays with at least one axis."""
        if len(columns) != len(self.fields):
            raise ValueError(f"the dataset has the columns {list(self.fields)}, but there are {len(columns)} blobs")
        return [x if type(x) is np.ndarray and x.ndim else np.atleast_1d(as_array(x)) for x in columns]

    def advance_position(self, columns: Sequence[Array], start: Sequence[int], row_count: int) -> list[int]:
        """Return the position that is `row_count` rows after `start`."""
        end = [start[0] + row_count]
        for level, column in enumerate(self.lengths_columns, 1):
            outer_level = self.levels[column]
            lengths = columns[column][start[outer_level] : end[outer_level]]
            if lengths.min(initial=0) < 0:
                raise ValueError(f"column {self.fields[column]!r} has a negative length: {lengths.min()}")
            end.append(start[level] + int(lengths.sum()))
        for name, level, values in zip(self.fields, self.levels, columns, strict=True):
            if len(values) < end[level]:
                raise ValueError(f"column {name!r} has {len(values)} entries, expected at least {end[level]}")
        return end

    def slice_columns(self, columns: Sequence[Array], start: Sequence[int], end: Sequence[int]) -> tuple[Array, ...]:
        """Return the entries of each column between the positions `start` and `end`."""
        return tuple(values[start[level] : end[level]] for values, level in zip(columns, self.levels, strict=True))

    def take_first_rows(self, columns: Sequence[Array], row_count: int) -> tuple[Array, ...]:
        start = [0] * self.level_count
        return self.slice_columns(columns, start, self.advance_position(columns, start, row_count))

    def compute_offsets(self, columns: Sequence[Array]) -> Array:
        """Return the position of each row and of the end, as an array of shape [rows + 1, levels]."""
        row_count = count_rows(columns)
        self.advance_position(columns, [0] * self.level_count, row_count)  # validates the lengths
        offsets_by_level = [np.arange(row_count + 1)]
        for column in self.lengths_columns:
            entry_offsets = np.cumulative_sum(columns[column], dtype=np.int64, include_initial=True)
            offsets_by_level.append(entry_offsets[offsets_by_level[self.levels[column]]])
        return np.stack(offsets_by_level, axis=1)


def count_rows(columns: Sequence[Array]) -> int:
    return len(columns[0]) if columns else 0


@functools.lru_cache(maxsize=256)
def get_layout(fields: tuple[str, ...]) -> DatasetLayout:
    """Return the cached layout of a dataset with the columns `fields`."""
    return DatasetLayout(fields)
