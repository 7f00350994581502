"""The run-time value of a gradient that is zero except in some rows."""

from typing import Any

import numpy as np

from netbuilder.primitives import Array, Composite, add_at, as_array, full


class SparseGradient(Composite):
    """The parts are the row indices, the row values, and an empty array whose first size is the dense row count.

    The values of a repeated index are summed.
    """

    description = "a sparse gradient"

    @staticmethod
    def from_rows(table: Array, indices: Array, values: Array) -> "SparseGradient":
        """Return the gradient of `table`, given the gradient `values` of `table[indices]`."""
        indices = as_array(indices).astype(np.int64).ravel()
        values = as_array(values).astype(table.dtype).reshape(indices.shape[0], *table.shape[1:])
        return SparseGradient(indices, values, full((table.shape[0], 0), 0, bool))

    @property
    def indices(self) -> Array:
        return self.parts[0]

    @property
    def values(self) -> Array:
        return self.parts[1]

    @property
    def shape(self) -> tuple[Any, ...]:
        return (self.parts[2].shape[0], *self.values.shape[1:])

    def as_array(self) -> Array:
        return add_at(full(self.shape, 0, self.values.dtype), self.indices, self.values)

    def replace_values(self, values: Array) -> "SparseGradient":
        return SparseGradient(self.indices, values, self.parts[2])

    def concatenate_rows(self, other: "SparseGradient") -> "SparseGradient":
        """Return the sum of `self` and `other`, which have the same dense shape."""
        indices = np.concatenate([self.indices, other.indices])
        values = np.concatenate([self.values, other.values])
        return SparseGradient(indices, values, self.parts[2])
