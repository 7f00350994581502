"""Pickling the source of a `@staged` function, which another process needs in order to stage it."""

import linecache
import os
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from .closures import find_definition
from .interface.accessors import read_cell


class FunctionSources(NamedTuple):
    lines_by_filename: dict[str, list[str]]  # of notebook cells, which are not files
    filenames: list[tuple[types.FunctionType, str]]  # `cloudpickle` erases the filename of a function's code


def is_cloudpickling() -> bool:
    frame: types.FrameType | None = sys._getframe()
    while frame and "cloudpickle" not in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return frame is not None


def collect_sources(function: Any) -> FunctionSources:
    """Return the sources of `function` and of the functions that it refers to."""
    filenames = [(item, item.__code__.co_filename) for item in _iterate_reachable_functions(function)]
    lines_by_filename = {
        filename: linecache.getlines(filename)
        for _, filename in filenames
        if filename in linecache.cache and not os.path.exists(filename)
    }
    return FunctionSources(lines_by_filename, filenames if is_cloudpickling() else [])


def restore_sources(sources: FunctionSources) -> None:
    for filename, lines in sources.lines_by_filename.items():
        linecache.cache.setdefault(filename, (sum(map(len, lines)), None, lines, filename))
    for function, filename in sources.filenames:
        if function.__code__.co_filename.startswith("<"):  # one that was imported by name has its own file
            function.__code__ = function.__code__.replace(co_filename=filename)


def _iterate_reachable_functions(function: Any) -> Iterator[types.FunctionType]:
    pending = [function]
    visited: set[Any] = set()
    while pending:
        item = pending.pop()
        if getattr(type(item), "is_staged_function", False):
            item = item.__wrapped__
        if isinstance(item, type) and item.__module__ == "__main__" and item not in visited:
            visited.add(item)
            pending.extend(vars(item).values())
        elif isinstance(item, types.FunctionType) and item not in visited:
            visited.add(item)
            yield item
            pending.extend(read_cell(cell) for cell in item.__closure__ or ())
            if item.__module__ == "__main__" and (definition := find_definition(item)):
                global_names = [name for name in definition.mentioned_names if name not in definition.local_names]
                pending.extend(map(item.__globals__.get, global_names))
