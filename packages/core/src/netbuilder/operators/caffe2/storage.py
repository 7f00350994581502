"""Operators that save blobs to minidb files and load them."""

import pathlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netbuilder.primitives import Array
from netbuilder.proto import BlobProto
from netbuilder.serialization import minidb

from ..checks import require_type
from ..context import UNCHANGED, RunContext
from ..definition import UNBOUNDED, operator
from ..traits import Trait
from .blob_serialization import decode_blob, encode_records
from .databases import DatabaseReader, resolve_database_path

_CHUNK_SUFFIX = re.compile(r"#%\d+\Z")  # ends the record key of each chunk of a tensor


@operator(takes="values", traceable=False)
def Deserialize(*, serialized: bytes) -> Any:
    """Return the value in a serialized BlobProto: a tensor, or an object such as an index."""
    blob = BlobProto.FromString(serialized)
    return decode_blob(blob.name, [blob])


def _strip_through_prefix(name: str, prefix: str) -> str:
    """Return the part of `name` after the first occurrence of `prefix`, or all of `name` if there is none."""
    return name.partition(prefix)[2] if prefix and prefix in name else name


@operator(takes="values", outputs=0)
def Save(
    *blobs: Any,
    db: str,
    db_type: str = "minidb",
    absolute_path: bool = False,
    strip_prefix: str = "",
    blob_name_overrides: Sequence[str] = (),
    run: RunContext,
) -> tuple[()]:
    """Write `blobs` to the file `db`, which is replaced atomically.

    The stored names are `blob_name_overrides`, or else the blob names without their start through `strip_prefix`.
    """
    names = blob_name_overrides or [_strip_through_prefix(name, strip_prefix) for name in run.inputs]
    if not len(set(names)) == len(names) == len(blobs):
        raise ValueError(f"each of the {len(blobs)} blobs needs a distinct name, got {list(names)}")
    path = resolve_database_path(run, db, db_type, absolute_path)
    records = (record for name, blob in zip(names, blobs, strict=True) for record in encode_records(name, blob))
    with run.idle():
        minidb.write_records(path, records)
    return ()


def _read_blob_records(paths: Iterable[pathlib.Path]) -> Iterator[tuple[str, BlobProto]]:
    """Yield the stored blob name and the message of each record."""
    for path in paths:
        for key, value in minidb.read_records(path):
            try:
                yield _CHUNK_SUFFIX.sub("", key.decode()), BlobProto.FromString(value)
            except (DecodeError, UnicodeDecodeError):
                raise ValueError(f"{path} is damaged, or does not hold blobs") from None


@operator(takes="values", outputs=(0, UNBOUNDED), traits=Trait.WRITES_UNLISTED_BLOBS)
def Load(
    *readers: Any,
    db: str = "",
    dbs: Sequence[str] = (),
    db_type: str = "minidb",
    absolute_path: bool = False,
    load_all: bool = False,
    allow_incomplete: bool = False,
    source_blob_names: Sequence[str] = (),
    strip_prefix: str = "",
    add_prefix: str = "",
    run: RunContext,
) -> tuple[Any, ...]:
    """Read the outputs, or with `load_all` all blobs, from `readers`, `db` or `dbs`. On an error, no blob changes.

    Each stored name loses its start through `strip_prefix`, and gains `add_prefix`. `source_blob_names` are the stored
    names of the outputs. A missing blob is an error unless `allow_incomplete`.
    """
    file_names = dbs or ([db] if db else [])
    paths = [resolve_database_path(run, name, db_type, absolute_path) for name in file_names]
    if readers:
        paths = [require_type(reader, DatabaseReader).path for reader in readers]
    if not paths:
        raise ValueError("there is no reader input, and the arguments db and dbs are empty")
    output_names = source_blob_names or run.outputs
    if len(output_names) != len(run.outputs):
        raise ValueError(f"source_blob_names needs {len(run.outputs)} names, one per output, got {list(output_names)}")

    requested_names = set(output_names)
    chunks_by_name: dict[str, list[BlobProto]] = defaultdict(list)
    with run.idle():
        for stored_name, chunk in _read_blob_records(paths):
            name = add_prefix + _strip_through_prefix(stored_name, strip_prefix)
            if load_all or name in requested_names:
                chunks_by_name[name].append(chunk)
        values = {name: decode_blob(name, chunks) for name, chunks in chunks_by_name.items()}

    missing_names = [name for name in output_names if name not in values]
    if missing_names and not allow_incomplete:
        raise LookupError(f"{', '.join(map(str, paths))} does not have {', '.join(map(repr, missing_names))}")
    for name in values.keys() - requested_names:
        run.put(name, values[name])
    return tuple(values.get(name, UNCHANGED) for name in output_names)


@operator()
def GetAllBlobNames(*, include_shared: bool = True, run: RunContext) -> Array:
    """Return the names of the workspace's blobs. `include_shared` adds those of the enclosing workspaces."""
    return np.array([name.encode() for name in run.names(include_shared)], object)
