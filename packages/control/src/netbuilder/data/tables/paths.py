"""Finding the files of a table from a file name, a directory or a glob pattern."""

import errno
import glob
import os
import pathlib
import re
import urllib.parse
from typing import NamedTuple

import pyarrow as pa

from netbuilder.errors import FileError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_PARQUET_MAGIC = b"PAR1"


class TableFile(NamedTuple):
    """One version of a file. It is a cache key, so it includes the size and the timestamps."""

    path: pathlib.Path
    partition: tuple[tuple[str, int | str], ...]  # from directories such as `year=2024` below the table's root
    size: int
    modification_time: int
    change_time: int

    def get_partition_column(self, name: str, row_count: int) -> pa.Array:
        return pa.repeat(dict(self.partition)[name], row_count)

    def is_parquet(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC

    def validate_unchanged(self) -> None:
        status = self.path.stat()
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modification_time):
            raise FileError(f"{self.path} has changed since it was opened")


def list_paths(path: pathlib.Path) -> tuple[pathlib.Path, list[pathlib.Path]]:
    """Return the root directory of a table, and its files in natural order: `part-2` precedes `part-10`."""
    path = path.absolute()
    if path.is_file():
        return path.parent, [path]
    root = next(ancestor for ancestor in (path, *path.parents) if ancestor.is_dir())
    if (root / "_delta_log").is_dir():
        raise FileError(f"{root} is a Delta table, whose files can hold deleted rows. Export it to Parquet first")
    pattern = "**" if root == path else str(path.relative_to(root))
    matches = {root / match for match in glob.glob(pattern, root_dir=root, recursive=True)}
    matched_directories = [] if root == path else [match for match in matches if match.is_dir()]
    for directory in matched_directories:
        matches.update(directory / match for match in glob.glob("**", root_dir=directory, recursive=True))
    # Spark and Hadoop start the names of markers, metadata and unfinished files with an underscore.
    files = (match for match in matches if match.is_file())
    paths = [file for file in files if not any(map(_is_auxiliary, file.relative_to(root).parts))]
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No table file matches", os.fspath(path))
    return root, sorted(paths, key=_get_natural_sort_key)


def _is_auxiliary(name: str) -> bool:
    return name.startswith("_") and "=" not in name


def _get_natural_sort_key(path: pathlib.Path) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def describe_files(root: pathlib.Path, paths: list[pathlib.Path]) -> tuple[TableFile, ...]:
    """Return the current version and the partition values of each file that is not empty."""
    statuses = {path: path.stat() for path in paths}
    statuses = {path: status for path, status in statuses.items() if status.st_size}
    if not statuses:
        raise FileError(f"{paths[0]} is empty")
    partitions = {path: _parse_partition(path.relative_to(root)) for path in statuses}
    first_path, first_partition = next(iter(partitions.items()))
    for path, partition in partitions.items():
        if partition.keys() != first_partition.keys():
            raise FileError(f"{first_path} and {path} are partitioned by {list(first_partition)} and {list(partition)}")
    integer_names = {
        name
        for name in first_partition
        if all(_INTEGER.fullmatch(partition[name]) for partition in partitions.values())
    }
    files = []
    for path, status in statuses.items():
        values = tuple((name, int(text) if name in integer_names else text) for name, text in partitions[path].items())
        files.append(TableFile(path, values, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(files)


def _parse_partition(relative_path: pathlib.Path) -> dict[str, str]:
    partition = {}
    for directory in relative_path.parent.parts:
        name, separator, value = directory.partition("=")
        if name and separator:
            partition[urllib.parse.unquote(name)] = "" if value == _NULL_PARTITION else urllib.parse.unquote(value)
    return partition
