"""Datasets: columns stored in blobs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from netbuilder import schema, workspace
from netbuilder.builders import make_build_error
from netbuilder.core import BlobReference, Net, ScopedBlobReference
from netbuilder.extend.building import LEASES, as_tensor, build_context, to_list
from netbuilder.primitives import as_array
from netbuilder.schema import Field
from netbuilder.workspace import Workspace

from .interfaces import Reader, Writer
from .tables import convert_table


def Const(net: Net, value: Any, dtype: DTypeLike | None = None, name: str | None = None) -> BlobReference:
    """Return a blob that holds `value`, cast to `dtype` if given. `net` captures the array outside its `NetDef`."""
    array = as_tensor(value)
    blob: BlobReference = net.AddExternalInput(net.NextName(name or "const"))
    net.captured[blob.name] = array if dtype is None else array.astype(dtype)
    return blob


def _get_outermost_builder_name() -> str:
    builder = build_context.builder
    while builder and builder.parent:
        builder = builder.parent
    return builder.name if builder else ""


def _generate_blob_names(dataset_name: str, arrays: Field, scope: str, target: Workspace) -> list[str]:
    """Return a blob name for each column. Each cell generates the same names, so those of live datasets are skipped."""
    while True:
        prefix = build_context.naming.blobs.make_unique(dataset_name)
        names = [f"{prefix}/{field_name}" for field_name in arrays.field_names()]
        columns = zip(names, arrays.field_blobs(), strict=True)
        if all(_can_reuse_name(name, array, scope, target) for name, array in columns):
            return names


def _can_reuse_name(name: str, array: NDArray[Any], scope: str, target: Workspace) -> bool:
    """Return whether a new dataset may take the blob `name`.

    Checkpoints need the same names from a cell that runs again with the same data, and from a `NamingContext`.
    """
    lease = LEASES.get_lease(name)
    existing = target.peek(name, required=False)
    if lease is None or existing is None:
        return True
    if lease.scope != scope:
        return False
    if not scope:
        return True
    existing = as_array(existing)
    return existing.dtype == array.dtype and np.array_equal(existing, array, equal_nan=array.dtype.kind == "f")


def _validate_exact_cast(field_name: str, source: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Raise if an integer or boolean `dtype` would change a value of `source`."""
    if dtype.kind not in "biu" or source.dtype == object:
        return
    with np.errstate(invalid="ignore"):
        inexact_values = source[source.astype(dtype) != source]
    if inexact_values.size:
        raise make_build_error(
            f"column {field_name!r} holds {inexact_values[0]}, which the dataset's {dtype} cannot hold", ValueError
        )


class Dataset:
    """A table whose columns are blobs. `fields` is a record of those blobs, a schema, or a list of column names."""

    def __init__(self, fields: Field | Sequence[str], name: str | None = None) -> None:
        self._record = fields if isinstance(fields, Field) else schema.from_column_list(fields)
        self.name = name or "dataset"

    @classmethod
    def from_table(cls, table: Any, name: str | None = None, ws: Workspace | None = None) -> "Dataset":
        """Return a dataset with a copy of a pandas DataFrame or an Arrow table, in `ws` or the current workspace.

        A column of lists becomes a `List`, and one of structs a `Struct`. The blobs are freed once nothing refers to
        the dataset, to one of its blob references, or to a program that uses them.
        """
        arrays = convert_table(table)
        target = ws or workspace.current()
        scope = _get_outermost_builder_name()
        blob_names = _generate_blob_names(name or "dataset", arrays, scope, target)
        columns = zip(blob_names, arrays.field_blobs(), strict=True)
        with target.paused():
            blobs = [target.put_leased(blob_name, array, scope) for blob_name, array in columns]
        return cls(arrays.with_blobs(blobs), name)

    def _allocate_blobs(self, net: Net) -> list[BlobReference]:
        if not self._record.has_blobs():
            names = [net.NextName(f"{self.name}/{field}") for field in self.field_names()]
            self._record = self._record.with_blobs([ScopedBlobReference(name, net) for name in names])
        return self.get_blobs()

    def init_empty(self, init_net: Net) -> None:
        """Add operators to `init_net` that set each column to an empty array."""
        self._allocate_blobs(init_net)
        schema.InitEmptyRecord(init_net, self._record)

    def init_from_dataframe(self, net: Net, dataframe: Any) -> None:
        """Add operators to `net` that fill the columns from a pandas DataFrame or an Arrow table."""
        arrays = convert_table(dataframe)
        arrays_by_name = dict(zip(arrays.field_names(), arrays.field_blobs(), strict=True))
        missing_names = [field for field in self.field_names() if field not in arrays_by_name]
        if missing_names:
            raise make_build_error(f"dataframe lacks the columns {missing_names}; it has {list(arrays_by_name)}")
        for field_name, dtype in zip(self.field_names(), self.field_types(), strict=True):
            _validate_exact_cast(field_name, arrays_by_name[field_name], dtype.base)
        converted_record = self._record.with_blobs([arrays_by_name[field] for field in self.field_names()])
        for blob, array in zip(self._allocate_blobs(net), converted_record.field_blobs(), strict=True):
            net.Alias(Const(net, array), blob)

    def content(self) -> Any:
        """Return the record of the columns' blobs."""
        if not self._record.has_blobs():
            raise make_build_error(f"dataset {self.name!r} has no blobs yet; call init_empty first")
        return self._record

    def get_blobs(self) -> list[BlobReference]:
        blobs: list[BlobReference] = self.content().field_blobs()
        return blobs

    def field_names(self) -> list[str]:
        return self._record.field_names()

    def field_types(self) -> list[np.dtype[Any]]:
        return self._record.field_types()

    def reader(
        self,
        init_net: Net | None = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        enforce_batch_size: bool = False,
    ) -> Reader:
        """Return a sequential reader. `enforce_batch_size` drops a partial last batch. A pipe needs no `init_net`."""
        return _DatasetReader(self, init_net, cursor_name, batch_size=batch_size, enforce_batch_size=enforce_batch_size)

    def random_reader(
        self,
        init_net: Net | None = None,
        indices: Any = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        loop_over: bool = False,
        enforce_batch_size: bool = False,
    ) -> Reader:
        """Return a reader of the rows in the order of the blob `indices`, or else reshuffled in each run."""
        options = {"batch_size": batch_size, "loop_over": loop_over, "enforce_batch_size": enforce_batch_size}
        return _DatasetRandomReader(self, init_net, cursor_name, indices, **options)

    def writer(self, init_net: Net | None = None) -> Writer:
        """Return a thread-safe writer that appends rows. A pipe needs no `init_net`."""
        return _DatasetWriter(self, init_net)

    def trim(self, net: Net, multiple_of: int) -> None:
        """Add an operator to `net` that truncates the row count to a multiple of `multiple_of`."""
        net.TrimDataset(self.get_blobs(), self.get_blobs(), fields=self.field_names(), multiple_of=multiple_of)


class _DatasetReader(Reader):
    _OPERATOR_TYPE = "ReadNextBatch"

    def __init__(self, dataset: Dataset, init_net: Net | None, cursor_name: str | None, **options: Any) -> None:
        super().__init__(dataset.content().clone_schema())
        self._dataset = dataset
        self._cursor_name = cursor_name or f"{dataset.name}_cursor"
        self._operator_arguments = options
        self._state_blobs: list[BlobReference] = []  # the cursor, and the other inputs that precede the columns
        self._has_own_init_net = init_net is not None
        if init_net is not None:
            self._create_state_blobs(init_net)

    def _create_state_blobs(self, net: Net) -> None:
        cursor = net.CreateTreeCursor([], net.NextName(self._cursor_name), fields=self._dataset.field_names())
        self._state_blobs = [cursor]

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        if not self._has_own_init_net:
            self._create_state_blobs(init_net)

    def _require_state_blobs(self) -> list[BlobReference]:
        if not self._state_blobs:
            raise make_build_error(
                f"the reader of dataset {self._dataset.name!r} has no cursor: "
                "pass init_net to reader(), or use it in a pipe"
            )
        return self._state_blobs

    def read(self, read_net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        inputs = [*self._require_state_blobs(), *self._dataset.get_blobs()]
        outputs = [read_net.NextName(field or "value") for field in self.schema().field_names()]
        columns = to_list(read_net.add_operator(self._OPERATOR_TYPE, inputs, outputs, self._operator_arguments))
        return read_net.IsEmpty(columns[0]), columns

    def reset(self, net: Net) -> None:
        net.ResetCursor(self._require_state_blobs()[0], [])


class _DatasetRandomReader(_DatasetReader):
    _OPERATOR_TYPE = "ReadRandomBatch"

    def __init__(
        self, dataset: Dataset, init_net: Net | None, cursor_name: str | None, indices: Any, **options: Any
    ) -> None:
        self._indices = indices
        super().__init__(dataset, init_net, cursor_name, **options)

    def _create_state_blobs(self, net: Net) -> None:
        super()._create_state_blobs(net)
        inputs = [*self._state_blobs, *self._dataset.get_blobs()]
        indices = net.SortAndShuffle(inputs) if self._indices is None else self._indices
        self._state_blobs += [indices, net.ComputeOffset(inputs)]


class _DatasetWriter(Writer):
    def __init__(self, dataset: Dataset, init_net: Net | None) -> None:
        self._dataset = dataset
        self._schema = dataset.content().clone_schema()
        self._mutex = None if init_net is None else init_net.CreateMutex([])

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self._mutex = init_net.CreateMutex([])

    def write(self, writer_net: Net, fields: Sequence[BlobReference]) -> None:
        if self._mutex is None:
            raise make_build_error(
                f"the writer of dataset {self._dataset.name!r} has no mutex: "
                "pass init_net to writer(), or use it in a pipe"
            )
        if len(fields) > 1:
            writer_net.CheckDatasetConsistency(list(fields), [], fields=self._dataset.field_names())
        writer_net.AtomicAppend([self._mutex, *self._dataset.get_blobs(), *fields], self._dataset.get_blobs())
