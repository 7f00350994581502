"""Exception types, and the source locations that their messages show."""

import contextlib
import difflib
import functools
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType, TracebackType

_MAX_SUGGESTIONS = 3
_MIN_SIMILARITY = 0.65
_SIMILARITY_TOLERANCE = 0.05  # a suggestion must be within this of the best match
# The packages whose frames can lie between user code and the netbuilder function that it has called.
_LIBRARY_PACKAGES = ("netbuilder.", "contextlib")


class NetBuilderError(Exception):
    """Base class for errors whose message is self-contained, so notebooks omit the traceback."""

    origin: tuple[str | int, ...] | None = None  # the `Origin` of the operator that failed
    loop_progress: Sequence[tuple[int, int] | None] = ()  # the `Progress` of each loop around it, outermost first

    def __str__(self) -> str:
        return str(self.args[0])

    def _render_traceback_(self) -> list[str]:
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class BuildError(NetBuilderError):
    """A program cannot be built as written."""


class RunError(NetBuilderError, RuntimeError):
    """A program cannot start, or one of its operators failed."""


class ReplayError(NetBuilderError, RuntimeError):
    """The state of a run at an earlier iteration cannot be reconstructed."""


class HostCallError(BaseException):
    """Wraps the exception of a host call while it unwinds the executor, which then raises `cause` unchanged."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class FileError(NetBuilderError, ValueError):
    """A program cannot be loaded from a file, or saved to one."""


class PluginError(NetBuilderError, ImportError):
    """The package that provides a feature is not installed or not usable."""


def combine_error_types(base: type[NetBuilderError], cause: type[BaseException]) -> type[NetBuilderError]:
    """Return a subclass of `base` that also inherits from the nearest built-in class of `cause`."""
    builtin_type = next(ancestor for ancestor in cause.__mro__ if ancestor.__module__ == "builtins")
    if issubclass(builtin_type, UnicodeError):  # its constructor requires five arguments
        builtin_type = ValueError
    if issubclass(base, builtin_type) or issubclass(builtin_type, SyntaxError | BaseExceptionGroup):
        return base
    bases: tuple[type, type] = (base, builtin_type)
    return _create_combined_type(bases)


@functools.cache
def _create_combined_type(bases: tuple[type, type]) -> type[NetBuilderError]:
    return type(bases[1].__name__, bases, {"__module__": __name__})


@contextlib.contextmanager
def translate_recursion_error(error_type: type[NetBuilderError] = BuildError) -> Iterator[None]:
    """Raise `error_type` in place of a `RecursionError` from a recursive traversal of a program."""
    try:
        yield
    except RecursionError:
        raise error_type(
            f"steps and blocks are nested too deeply for the recursion limit ({sys.getrecursionlimit()}); "
            "flatten the nested steps"
        ) from None


def suggest_names(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the `known_names` most similar to `name`, or an empty string."""
    names_by_lowercase = {known_name.lower(): known_name for known_name in known_names}
    matches = difflib.get_close_matches(name.lower(), names_by_lowercase, _MAX_SUGGESTIONS, _MIN_SIMILARITY)
    if not matches:
        return ""
    similarities = [difflib.SequenceMatcher(None, match, name.lower()).ratio() for match in matches]
    suggestions = [
        repr(names_by_lowercase[match])
        for match, similarity in zip(matches, similarities, strict=True)
        if similarity > similarities[0] - _SIMILARITY_TOLERANCE
    ]
    return f" Did you mean {' or '.join(suggestions)}?"


def format_source_location(source_label: str, line_number: int, line_text: str) -> str:
    """Return a source location in the format of an operator's `debug_info`."""
    return f"{source_label}, line {line_number}: {line_text.strip()}"


def append_source_location(source_location: str, message: str) -> str:
    return f"{message}\n  at {source_location}" if source_location else message


def get_source_label(filename: str) -> str:
    """Return the display name of a source file: its base name, or "notebook" for a cell."""
    directory, base_name = os.path.split(filename)
    is_cell = os.path.basename(directory).startswith("ipykernel_") or base_name.startswith("<ipython-input")
    return "notebook" if is_cell else base_name


def _is_in_packages(frame: FrameType, packages: tuple[str, ...]) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith(packages))


def skip_library_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Return `traceback` from its first frame of user code, or all of it if there is none."""
    entry = traceback
    while entry and _is_in_packages(entry.tb_frame, (*_LIBRARY_PACKAGES, "numpy._core")):
        entry = entry.tb_next
    return entry or traceback


def find_user_frame() -> FrameType:
    """Return the innermost frame of user code on the current stack."""
    frame = sys._getframe(1)
    while frame.f_back and _is_in_packages(frame, _LIBRARY_PACKAGES):
        frame = frame.f_back
    return frame


def get_caller_location() -> str:
    """Return the source location of the innermost frame of user code."""
    frame = find_user_frame()
    return _read_source_location(frame.f_code, frame.f_code.co_filename, frame.f_lineno)


@functools.lru_cache(maxsize=1024)
def _read_source_location(code: CodeType, filename: str, line_number: int) -> str:
    # `code` is part of the cache key, so that a file which was edited and reloaded is read again.
    return format_source_location(get_source_label(filename), line_number, linecache.getline(filename, line_number))
