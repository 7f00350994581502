"""minidb files: a sequence of key-value records, each preceded by its two lengths as little-endian int32."""

import os
import pathlib
import struct
from collections.abc import Iterable, Iterator

from .atomic_files import replace_file

_LENGTHS = struct.Struct("<ii")


def write_records(path: pathlib.Path, records: Iterable[tuple[bytes, bytes]]) -> None:
    with replace_file(path) as file:
        for key, value in records:
            file.writelines([_LENGTHS.pack(len(key), len(value)), key, value])


def read_records(path: pathlib.Path) -> Iterator[tuple[bytes, bytes]]:
    with path.open("rb") as file:
        remaining_bytes = os.fstat(file.fileno()).st_size
        while remaining_bytes:
            has_lengths = remaining_bytes >= _LENGTHS.size
            key_length, value_length = _LENGTHS.unpack(file.read(_LENGTHS.size)) if has_lengths else (0, 0)
            remaining_bytes -= _LENGTHS.size + key_length + value_length
            if min(key_length, value_length, remaining_bytes) < 0:
                raise ValueError(f"{path} is cut short, or is not a minidb file")
            yield file.read(key_length), file.read(value_length)
