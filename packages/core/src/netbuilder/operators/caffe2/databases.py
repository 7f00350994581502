"""Sequential readers of minidb files."""

import hashlib
import itertools
import pathlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netbuilder.primitives import Array, require
from netbuilder.proto import TensorProtos, tensors
from netbuilder.serialization import minidb

from ..checks import require_type
from ..context import RunContext
from ..definition import UNBOUNDED, operator


class DatabaseReader:
    """A read position in a minidb file, which threads can share."""

    description = "a database reader"

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        self.lock = threading.Lock()
        self._records: Iterator[tuple[bytes, bytes]] = iter(())
        self._position = 0  # the number of records read since the start of the file
        self._digest: bytes | None = None

    def read_next_value(self) -> bytes:
        """Return the value of the next record, and wrap around at the end of the file."""
        record = next(self._records, None)
        if record is None:
            self._records = minidb.read_records(self.path)
            self._position = 0
            record = next(self._records, None)
        if record is None:
            raise ValueError(f"{self.path} has no records")
        self._position += 1
        _, value = record
        return value

    def get_state(self) -> dict[str, Any]:
        return {"position": self._position, "digest": np.array(self._get_digest(), object)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        if state["digest"].item() != self._get_digest():
            raise ValueError(f"the content of {self.path} has changed since its read position was saved")
        with self.lock:
            self._position = state["position"]
            self._records = itertools.islice(minidb.read_records(self.path), self._position, None)

    def _get_digest(self) -> bytes:
        if self._digest is None:
            with self.path.open("rb") as file:
                self._digest = hashlib.file_digest(file, "sha256").digest()
        return self._digest


def resolve_database_path(run: RunContext, name: str, db_type: str, is_absolute: bool) -> pathlib.Path:
    require(db_type.lower() == "minidb", f"the only db_type is 'minidb', not {db_type!r}")
    return run.path(name, is_absolute)


@operator(takes="values")
def CreateDB(*, db: str, db_type: str = "minidb", run: RunContext) -> DatabaseReader:
    """Create a reader of the file `db`, for Load and TensorProtosDBInput."""
    path = resolve_database_path(run, db, db_type, is_absolute=True)
    require(path.is_file(), f"there is no file {path}", FileNotFoundError)
    return DatabaseReader(path)


@operator(takes="values", outputs=(1, UNBOUNDED), traceable=False, gradient="none")
def TensorProtosDBInput(reader: Any, *, batch_size: int = 0, output_count: int) -> tuple[Array, ...]:
    """Return the stacked tensors of the next `batch_size` records, or with 0 those of one record. It wraps around."""
    require(batch_size >= 0, lambda: f"batch_size must not be negative, got {batch_size}")
    with require_type(reader, DatabaseReader).lock:
        records = [TensorProtos.FromString(reader.read_next_value()).protos for _ in range(batch_size or 1)]
    for record in records:
        if len(record) != output_count:
            raise ValueError(f"each record must hold {output_count} tensors, got one with {len(record)}")
    columns = ([tensors.decode_tensor(tensor) for tensor in column] for column in zip(*records, strict=True))
    return tuple(np.stack(column) if batch_size else column[0] for column in columns)


@operator()
def DBExists(*, db_name: str, db_type: str = "minidb", absolute_path: bool = False, run: RunContext) -> Array:
    """Return whether the file `db_name` exists."""
    return resolve_database_path(run, db_name, db_type, absolute_path).is_file()
