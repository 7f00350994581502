"""The format of a checkpoint file.

It is a minidb file of blobs, as `Save` writes them. The last record, `checkpoint/finished`, marks it as complete.
In version 2 the first record, `checkpoint/metadata`, is a `Metadata` as JSON. Version 1 has only the blobs.
The field names of `Metadata`, `Fingerprint` and `Layout` are the JSON keys, so they are part of the format.
"""

import dataclasses
import json
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netbuilder import core
from netbuilder.errors import RunError
from netbuilder.extend.building import minidb
from netbuilder.extend.operators import Deserialize
from netbuilder.extend.values import RemoteValue
from netbuilder.workspace import Workspace

VERSION = 2
_METADATA_KEY = "checkpoint/metadata"
_FINISHED_KEY = "checkpoint/finished"
_CHUNK_SEPARATOR = b"#%"  # in a key of `Save`, between the blob name and the chunk index


@dataclasses.dataclass
class Fingerprint:
    """The identity of a job. Its epoch limit, `download_group` and `exit_group` are not part of it."""

    init_digest: str
    epoch_digest: str
    input_digests: dict[str, str]  # for the blobs that the job only reads
    initial_types: dict[str, str]  # for the blobs of its state, directly after `init_group`
    external_names: list[str]  # the part of that state that `init_group` does not create
    blob_indices: dict[str, int]  # in order of first use, which does not depend on generated names
    init_blob_count: int  # the indices below this belong to `init_group`


@dataclasses.dataclass
class Layout:
    """How the blobs that `Save` cannot store directly map to records."""

    aliases: dict[str, str] = dataclasses.field(default_factory=dict)  # blob -> another that has the same object
    structures: dict[str, str] = dataclasses.field(default_factory=dict)  # blob -> the type tag of its records
    unsaved_names: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Metadata:
    """The first record of a file."""

    checkpoint_id: str  # the same in all files of one checkpoint
    fingerprint: Fingerprint
    layout: Layout
    user_seed: int | None
    seed_counter: int


@dataclasses.dataclass
class Header:
    """The header of a complete file."""

    metadata: Metadata | None  # None in version 1


def write_file(
    path: pathlib.Path, db_type: str, metadata: Metadata, records: Mapping[str, Any], is_finished: bool
) -> None:
    text = json.dumps({"version": VERSION, **dataclasses.asdict(metadata)})
    values = {_METADATA_KEY: np.array(text.encode(), object), **records, _FINISHED_KEY: np.array(is_finished)}
    scratch_workspace = Workspace(
        "numpy"
    )  # values from devices and nodes are in memory only while this file is written
    for name, value in values.items():
        scratch_workspace.put(name, copy_to_host(value))
    blobs = list(map(core.BlobReference, values))
    scratch_workspace.run(core.CreateOperator("Save", blobs, [], db=str(path), db_type=db_type, absolute_path=True))


def read_file(path: pathlib.Path, db_type: str) -> tuple[dict[str, Any], bool]:
    """Return the records by name, and whether a stop condition had ended the job."""
    scratch_workspace = Workspace("numpy")
    scratch_workspace.run(
        core.CreateOperator("Load", [], [], db=str(path), db_type=db_type, absolute_path=True, load_all=True)
    )
    records = {
        name: scratch_workspace.peek(name) for name in scratch_workspace.list_blob_names() if name != _METADATA_KEY
    }
    return records, bool(records.pop(_FINISHED_KEY))


def read_header(path: pathlib.Path) -> Header | None:
    """Return the header, or None if the file is missing, truncated or not a checkpoint."""
    serialized_metadata = None
    last_key = b""
    try:
        for last_key, value in minidb.read_records(path):
            if _has_name(last_key, _METADATA_KEY):
                serialized_metadata = value
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return None
    if not _has_name(last_key, _FINISHED_KEY):
        return None
    return Header(None if serialized_metadata is None else _parse_metadata(serialized_metadata, path))


def _has_name(key: bytes, name: str) -> bool:
    return key.partition(_CHUNK_SEPARATOR)[0] == name.encode()


def _parse_metadata(serialized: bytes, path: pathlib.Path) -> Metadata:
    try:
        fields = json.loads(Deserialize(serialized=serialized).item())
        version = fields.pop("version")
        if version != VERSION:
            raise RunError(
                f"{path} has checkpoint format version {version}, but the latest supported version is {VERSION}"
            )
        fingerprint = Fingerprint(**fields.pop("fingerprint"))
        layout = Layout(**fields.pop("layout"))
        return Metadata(fingerprint=fingerprint, layout=layout, **fields)
    except (DecodeError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise RunError(f"the metadata of {path} is corrupt ({error}); remove it to use an earlier epoch") from None


def copy_to_host(value: Any) -> Any:
    """Return `value` in host memory, without caching a copy of one that is on a device or a node."""
    if not isinstance(value, RemoteValue):
        return value
    return value.to_host() if value.has_host_copy else value.download()
