"""The description of a host call."""

import dataclasses
import enum
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .accessors import Accessor
from .recipes import Recipe, SharedArray

_TRAMPOLINE_CODE = (lambda function, arguments, keywords: function(*arguments, **keywords)).__code__


class Synchronization(enum.IntEnum):
    """What has to be current in Python's objects before a host call."""

    BUFFERS = 1  # the contents of arrays
    ALL = 2  # also variables, attributes and items, because the call may reach them


class ReadEntry(NamedTuple):
    """An entry that staged code reads, so that an earlier host call must not change it."""

    holder: Recipe
    accessor: Accessor
    key: Any
    label: str
    call_count: int  # how many host calls come before its last read


@dataclasses.dataclass(eq=False)
class HostCall:
    """`function(*arguments, **keywords)`.

    The outputs of its operator are the results, then `stored_entries`, then `written_arrays`.
    """

    function: Recipe
    arguments: Sequence[Recipe]
    keywords: dict[str, Recipe]
    trampoline: Callable[..., Any]
    source_location: str
    is_item_access: bool = False  # on a built-in container, it reaches no other object
    reason: str = ""
    is_in_loop: bool = False
    synchronization: Synchronization = Synchronization.BUFFERS
    result_count: int | None = None  # None if the result is one output, or else the length of the resulting tuple
    stored_entries: Sequence[Recipe] = ()
    written_arrays: Sequence[Recipe] = ()
    declared_changes: frozenset[Any] = frozenset()  # the keys of `stored_entries`
    shared_outputs: dict[int, SharedArray] = dataclasses.field(default_factory=dict)  # by the index of the output
    first_repeated_index: int | None = None  # in a loop, the first call of the outermost one
    guarded_entries: Sequence[ReadEntry] = ()
    # For the fallback of an operator:
    operand_positions: Sequence[int] | None = None
    updates_first_operand: bool = False


def get_trampoline(filename: str, line_number: int, namespace: dict[str, Any]) -> Callable[..., Any]:
    """Return a function that makes a call from a frame with the user's line and globals, as Python would."""
    code = _TRAMPOLINE_CODE.replace(co_filename=filename, co_firstlineno=line_number, co_name="<module>")
    return types.FunctionType(code.replace(co_linetable=_make_line_table(len(code.co_code) // 2)), namespace)


def _make_line_table(instruction_count: int) -> bytes:
    """Return a location table that puts all instructions on the first line, without columns."""
    no_column_entry = 0x80 | 13 << 3  # CPython's start-of-entry bit, and the code PY_CODE_LOCATION_INFO_NO_COLUMNS
    return bytes([no_column_entry, 0]) * instruction_count


def call_method(owner: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*arguments, **keywords)
