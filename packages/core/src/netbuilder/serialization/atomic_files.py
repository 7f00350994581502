"""Atomic replacement of a file, through a temporary file beside it.

A writer holds a lock on its temporary file. The lock ends with the process, so an unlocked temporary file belongs
to a killed writer, and a later write removes it.
"""

import contextlib
import itertools
import os
import pathlib
import shutil
import sys
from collections.abc import Iterator
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY_SUFFIX = ".netbuilder.part"
# The temporary file's name includes this much of the target's name, to stay within the file system's limit.
_MAX_NAME_CHARACTERS = 50
_cleaned_directories: set[pathlib.Path] = set()


@contextlib.contextmanager
def replace_file(target: pathlib.Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `target` atomically when the block ends."""
    try:
        # A pipe or a device has no contents to preserve, and must not be replaced.
        is_special = target.exists() and not target.is_file()
        with target.open("wb") if is_special else _write_and_rename(target.resolve()) as file:
            yield file
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None


@contextlib.contextmanager
def _write_and_rename(target: pathlib.Path) -> Iterator[BinaryIO]:
    _clean_directory(target.parent)
    path, file = _create_temporary_file(target)
    with file:
        try:
            with contextlib.suppress(OSError):  # the target may be new, or on a file system without modes
                shutil.copymode(target, path)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # Windows cannot rename an open file
                file.close()
            path.replace(target)
        except BaseException:
            if sys.platform == "win32":
                file.close()
            if file.closed or _is_same_file(file, path):
                path.unlink(missing_ok=True)
            raise


def _create_temporary_file(target: pathlib.Path) -> tuple[pathlib.Path, BinaryIO]:
    """Create and lock the first temporary file of `target` that no live writer holds."""
    for index in itertools.count():
        path = target.with_name(f".{target.name[-_MAX_NAME_CHARACTERS:]}.{index}{_TEMPORARY_SUFFIX}")
        _remove_if_abandoned(path)
        try:
            file = path.open("xb")
        except FileExistsError:
            continue
        with contextlib.suppress(OSError):  # without locks, no temporary file counts as abandoned
            _lock_file(file, is_blocking=True)
        if _is_same_file(file, path):  # another writer may have removed it before it was locked
            return path, file
        file.close()
    raise AssertionError


def _clean_directory(directory: pathlib.Path) -> None:
    """Remove the abandoned temporary files of all targets, on this process's first write to `directory`."""
    if directory not in _cleaned_directories:
        _cleaned_directories.add(directory)
        for path in directory.glob(f".*{_TEMPORARY_SUFFIX}"):
            _remove_if_abandoned(path)


def _remove_if_abandoned(path: pathlib.Path) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":  # Windows cannot remove a file that its writer has open
            path.unlink()
        elif path.is_file():
            with path.open("rb") as file:
                _lock_file(file, is_blocking=False)
                if _is_same_file(file, path):
                    path.unlink()


def _lock_file(file: BinaryIO, is_blocking: bool) -> None:
    if sys.platform != "win32":
        fcntl.flock(file, fcntl.LOCK_EX if is_blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_same_file(file: BinaryIO, path: pathlib.Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.lstat())
    except FileNotFoundError:
        return False
