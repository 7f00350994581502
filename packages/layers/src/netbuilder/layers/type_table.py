"""Type inference for a model's blobs."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from netbuilder.core import Net
from netbuilder.errors import RunError
from netbuilder.extend.values import TensorType, ValueCategory, ValueType
from netbuilder.operators import find_operator
from netbuilder.schema import Field, Scalar
from netbuilder.workspace import Workspace

FieldT = TypeVar("FieldT", bound=Field)

# Inference runs a net with two batch sizes. A dimension that differs between the runs depends on the batch size.
_TRIAL_BATCH_SIZES = (2, 3)


class BlobType(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None for a dimension that depends on the batch size

    @property
    def value_type(self) -> ValueType:
        return ValueType(None, (TensorType(self.dtype, self.shape, ValueCategory.ARRAY),))

    @property
    def column_dtype(self) -> Any:
        """The dtype of a column with this blob: it includes the shape of a row if that is static."""
        row_shape = self.shape[1:]
        return (self.dtype, row_shape) if row_shape and None not in row_shape else self.dtype


class TypeTable:
    """The full types of blobs. A column's dtype omits the first axis, and in a few Caffe2 layers other axes too."""

    def __init__(self) -> None:
        self._blob_types: dict[str, BlobType] = {}
        self._column_dtypes: dict[str, np.dtype[Any]] = {}  # as they were when each blob type was set
        self._image_orders: dict[str, str] = {}  # "NCHW" or "NHWC", for the blobs that are known to hold images

    def get_image_order(self, record: Field) -> str | None:
        """Return the order of the first column of `record` that is known to hold images."""
        for name in map(str, record.field_blobs()):
            if name in self._image_orders:
                return self._image_orders[name]
        return None

    def set_image_order(self, record: Field, order: str | None) -> None:
        if order:
            self._image_orders.update(dict.fromkeys(map(str, record.field_blobs()), order))

    def get_blob_type(self, column: Scalar) -> BlobType:
        name = str(column())
        if name in self._blob_types and (column.dtype == self._column_dtypes[name] or column.dtype == np.void):
            return self._blob_types[name]
        return BlobType(column.dtype.base, (None, *column.dtype.shape))

    def set_blob_type(self, column: Scalar, dtype: Any, shape: tuple[int | None, ...]) -> None:
        """Record the type of the blob of `column`. It is valid until the column's dtype is changed."""
        name = str(column())
        self._blob_types[name] = BlobType(np.dtype(dtype), shape)
        self._column_dtypes[name] = column.dtype

    def refine_record(self, record: FieldT) -> FieldT:
        """Return a copy of `record` whose columns have the recorded types."""
        record = record.clone()
        for column in record.all_scalars():
            if column.has_blobs():
                column.set_type(self.get_blob_type(column).column_dtype)
        return record

    def infer_outputs(self, net: Net, inputs: Iterable[Scalar]) -> dict[str, BlobType]:
        """Return the types of the blobs that `net` writes, where they can be inferred."""
        columns = list(inputs)
        first_trial, second_trial = (self._run_trial(net, columns, batch_size) for batch_size in _TRIAL_BATCH_SIZES)
        blob_types = {}
        for name in first_trial.list_blob_names():
            first = first_trial.peek(name, required=False)
            second = second_trial.peek(name, required=False)
            if isinstance(first, np.ndarray) and isinstance(second, np.ndarray) and first.ndim == second.ndim:
                size_pairs = zip(first.shape, second.shape, strict=True)
                blob_types[name] = BlobType(
                    first.dtype, tuple(size if size == other else None for size, other in size_pairs)
                )
        return blob_types

    def _run_trial(self, net: Net, inputs: Sequence[Scalar], batch_size: int) -> Workspace:
        """Run `net` on arrays of ones in a scratch workspace. Operators that fail or have effects are skipped."""
        scratch = Workspace("numpy")
        for column in inputs:
            dtype, shape = self.get_blob_type(column)
            if dtype.kind in "biuf":
                scratch.put(column(), np.ones([batch_size if size is None else size for size in shape], dtype))
        for op in net.Proto().op:
            with contextlib.suppress(RunError):
                if find_operator(op.type).traceable:
                    scratch.run(op)
        return scratch
