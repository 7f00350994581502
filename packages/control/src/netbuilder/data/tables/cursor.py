"""An open table: its batches in order, over several epochs, and a position that checkpoints store."""

import contextlib
import hashlib
import itertools
import pathlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from netbuilder import schema
from netbuilder.errors import FileError
from netbuilder.extend.runtime import create_lock
from netbuilder.schema import Field

from .csv.source import CsvSource
from .parquet import ParquetSource
from .paths import TableFile, describe_files, list_paths
from .records import convert_fields
from .selection import Fields

Batch = list[NDArray[Any]]


@contextlib.contextmanager
def _translate_errors(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(f"{path}: {error}") from None


def _open_source(files: tuple[TableFile, ...], fields: Fields, options: Mapping[str, Any]) -> CsvSource | ParquetSource:
    csv_options = {name: value for name, value in options.items() if value is not None}
    dtype = csv_options.pop("dtype", None)
    paths_by_format = {file.is_parquet(): file.path for file in files}
    if len(paths_by_format) > 1:
        raise FileError(
            f"{paths_by_format[True]} is a Parquet file, but {paths_by_format[False]} is not. "
            "Select the table's files with a pattern, such as '*.parquet'"
        )
    if False in paths_by_format:
        return CsvSource(files, fields, dtype, csv_options)
    if csv_options:
        raise TypeError(f"{files[0].path} is a Parquet file, to which the option {min(csv_options)!r} does not apply")
    return ParquetSource(files, fields, dtype)


class TableCursor:
    """Reads the table at `path`. `validate_path` is called with each of its files before any is opened."""

    description = "an open table"

    def __init__(
        self,
        path: pathlib.Path,
        fields: Fields,
        options: Mapping[str, Any],
        batch_size: int,
        epoch_count: int,
        validate_path: Callable[[pathlib.Path], object] | None = None,
    ) -> None:
        if batch_size < 1 or epoch_count < 1:
            raise ValueError(f"batch_size ({batch_size}) and epochs ({epoch_count}) must be at least 1")
        root, paths = list_paths(path)
        if validate_path:
            for file_path in paths:
                validate_path(file_path)
        self._path = path
        self._batch_size = batch_size
        self._epoch_count = epoch_count
        self._files = describe_files(root, paths)
        with _translate_errors(path):
            self._source = _open_source(self._files, fields, options)
            self.fields = self._source.selection.fields
            self.schema = convert_fields(self._source.schema.empty_table(), self.fields).clone_schema()
        self._digest = b""
        self._lock = create_lock()
        self._position = 0, 0  # the epoch, and the number of its rows that have been read
        self._batches: Iterator[tuple[tuple[int, int], Batch]] | None = None

    def read_batch(self) -> Batch | None:
        """Return the arrays of the next batch, or None after the last."""
        with self._lock:
            # An error or an interrupt ends the generator. The next call then starts another at the same position.
            batches = self._batches or self._generate_batches(*self._position)
            self._batches = None
            self._position, batch = next(batches, (self._position, None))
            self._batches = batches
            return batch

    def get_state(self) -> dict[str, Any]:
        epoch, row_index = self._position
        return {"epoch": epoch, "row_index": row_index, "digest": np.array(self._get_digest(), object)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if np.asarray(state["digest"]).item() != self._get_digest():
            raise ValueError(f"the content of {self._path} has changed since its read position was saved")
        with self._lock:
            self._position = int(state["epoch"]), int(state["row_index"])
            self._batches = None

    def _get_digest(self) -> bytes:
        self._digest = self._digest or self._compute_digest()
        return self._digest

    def _compute_digest(self) -> bytes:
        """Return a digest of the files' content and partition values, which does not depend on their location."""
        digest = hashlib.sha256()
        for file in self._files:
            with file.path.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest() + repr(file.partition).encode())
            file.validate_unchanged()
        return digest.hexdigest().encode()

    def _generate_batches(self, start_epoch: int, row_index: int) -> Iterator[tuple[tuple[int, int], Batch]]:
        """Yield each batch from a position on, with the position after it."""
        for epoch in range(start_epoch, self._epoch_count):
            self._validate_files()
            with _translate_errors(self._path):
                for chunk in _align_chunks(self._source.read_chunks(), row_index, self._batch_size):
                    record = convert_fields(chunk, self.fields)
                    for row_count, batch in _split_record(record, chunk.num_rows, self._batch_size):
                        row_index += row_count
                        yield (epoch, row_index), batch
            self._validate_files()
            row_index = 0

    def _validate_files(self) -> None:
        for file in self._files:
            file.validate_unchanged()


def _align_chunks(chunks: Iterator[pa.Table], skipped_row_count: int, batch_size: int) -> Iterator[pa.Table]:
    """Skip the first rows, and regroup the others so that each chunk but the last has a multiple of `batch_size`."""
    pending: list[pa.Table] = []
    pending_row_count = 0
    for chunk in chunks:
        if skipped_row_count >= chunk.num_rows:
            skipped_row_count -= chunk.num_rows
            continue
        pending.append(chunk.slice(skipped_row_count))
        pending_row_count += chunk.num_rows - skipped_row_count
        skipped_row_count = 0
        if pending_row_count >= batch_size:
            table = pa.concat_tables(pending)
            pending_row_count %= batch_size
            aligned_row_count = table.num_rows - pending_row_count
            pending = [table.slice(aligned_row_count)] if pending_row_count else []
            yield table.slice(0, aligned_row_count)
    if pending:
        yield pa.concat_tables(pending)


def _split_record(record: Field, row_count: int, batch_size: int) -> Iterator[tuple[int, Batch]]:
    """Yield the row count and the arrays of each batch. They are C-ordered copies, which keep no chunk alive."""
    row_offsets = [*range(0, row_count, batch_size), row_count]
    columns = list(_pair_with_offsets(record, row_offsets))
    for index, (start, stop) in enumerate(itertools.pairwise(row_offsets)):
        yield stop - start, [array[offsets[index] : offsets[index + 1]].copy() for array, offsets in columns]


def _pair_with_offsets(field: Field, offsets: list[int]) -> Iterator[tuple[NDArray[Any], list[int]]]:
    """Yield each array of `field` with the offsets at which its batches start, given those of the field's rows."""
    if isinstance(field, schema.Struct):
        for child in field:
            yield from _pair_with_offsets(child, offsets)
    elif isinstance(field, schema.List):
        lengths = field["lengths"]()
        yield lengths, offsets
        item_offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])[offsets]
        yield from _pair_with_offsets(field["values"], item_offsets.tolist())
    else:
        yield field.field_blobs()[0], offsets
