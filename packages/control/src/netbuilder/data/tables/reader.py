"""`TableReader`, and the operators that it adds."""

import json
import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from netbuilder.core import BlobReference, Net
from netbuilder.extend.building import to_list
from netbuilder.extend.operators import UNCHANGED, RunContext, require_type
from netbuilder.operators import UNBOUNDED, operator

from ..interfaces import Reader
from .dependencies import require_pyarrow

if TYPE_CHECKING:
    from .cursor import TableCursor


def _import_cursor_class() -> type["TableCursor"]:
    require_pyarrow()
    from .cursor import TableCursor

    return TableCursor


class TableReader(Reader):
    """Streams the rows of a CSV or Parquet table in batches, in constant memory.

    `path` is a file, a directory of files or a glob pattern. `columns` lists those to read, or maps each field to a
    column or to a list of columns, which become one vector of float64: `{"image": pixel_names, "label": "digit"}`. The
    table is read `epochs` times. The option `dtype` maps columns to types.

    A CSV file is scanned once here, to infer the types from all rows. Its other options are `encoding`, `delimiter`,
    `quotechar`, `escapechar`, `header`, `names`, `skiprows`, `skipfooter`, `decimal`, `thousands`, `na_values` and
    `normalize_text`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        batch_size: int = 256,
        columns: Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
        epochs: int = 1,
        **options: Any,
    ) -> None:
        if isinstance(columns, str):
            columns = [columns]
        if columns is None:
            columns = {}
        elif not isinstance(columns, Mapping):
            columns = {name: name for name in columns}
        fields = {name: source if isinstance(source, str) else list(source) for name, source in columns.items()}
        encoded_options = json.dumps(options, default=_encode_option)
        cursor_class = _import_cursor_class()
        cursor = cursor_class(pathlib.Path(path), fields, json.loads(encoded_options), batch_size, epochs)
        super().__init__(cursor.schema)
        self.name = pathlib.Path(path).stem
        self._arguments = {
            "path": os.fspath(path),
            "batch_size": batch_size,
            "fields": json.dumps(cursor.fields),
            "epochs": epochs,
            "options": encoded_options,
        }

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self._table = init_net.OpenTable([], **self._arguments)

    def read(self, read_net: Net) -> tuple[BlobReference, Sequence[BlobReference]]:
        names = [read_net.NextName(name) for name in [*self.schema().field_names(), "status"]]
        *columns, status = to_list(read_net.ReadTableBatch(self._table, names))
        return status, columns

    def reset(self, net: Net) -> None:
        net.OpenTable([], self._table, **self._arguments)


def _encode_option(value: Any) -> Any:
    """Return the JSON form of a type, a NumPy scalar or a collection."""
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"TableReader options cannot have the type {type(value).__name__}, got {value!r}")


@operator(takes="values")
def OpenTable(
    *, path: str, batch_size: int = 256, fields: str = "{}", epochs: int = 1, options: str = "{}", run: RunContext
) -> Any:
    """The CSV or Parquet table at `path`, ready to be read. `fields` and `options` are JSON; see `TableReader`."""

    def validate_path(file_path: pathlib.Path) -> None:
        run.path(str(file_path), is_absolute=True)

    table_path = run.path(path, is_absolute=True)
    with run.idle():
        cursor_class = _import_cursor_class()
        return cursor_class(table_path, json.loads(fields), json.loads(options), batch_size, epochs, validate_path)


@operator(takes="values", outputs=(1, UNBOUNDED))
def ReadTableBatch(table: Any, *, output_count: int, run: RunContext) -> tuple[Any, ...]:
    """The columns of the table's next batch, and whether there was none."""
    cursor = require_type(table, run.state(_import_cursor_class))
    with run.idle():
        batch = cursor.read_batch()
    if batch is None:
        unchanged_columns = [UNCHANGED] * (output_count - 1)
        return *unchanged_columns, np.array(True)
    return *batch, np.array(False)
