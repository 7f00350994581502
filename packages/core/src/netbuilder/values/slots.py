"""The storage of a blob's value, and the reference-count tests that decide whether its buffer can be reused."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .containers import Growable


class BlobSlot:
    """Holds the value of one blob, or None while the blob is unset."""

    __slots__ = ("is_lost", "listeners", "value")

    def __init__(self, value: Any = None) -> None:
        self.value = value
        self.is_lost = False  # it is unset because an error left its value partly overwritten
        self.listeners: tuple[Callable[[], None], ...] = ()

    def store(self, value: Any) -> None:
        """Set a value that the running program has computed."""
        self.value = value
        self.is_lost = False

    def set(self, value: Any) -> None:
        """Set a value from outside the program, as a feed does, and call the `listeners`."""
        self.store(value)
        for listener in self.listeners:
            listener()

    def get_unset_reason(self) -> str:
        return "its value was lost to an error in an earlier run" if self.is_lost else "nothing has assigned it"


def _count_references(holder: BlobSlot | Growable) -> tuple[int, int]:
    """Return the reference counts of the value and of its base array."""
    return sys.getrefcount(holder.value), sys.getrefcount(getattr(holder.value, "base", None))


# The counts for a view to which only its slot refers. They depend on the Python version.
UNSHARED_REFERENCE_COUNTS = _count_references(BlobSlot(np.empty(2)[1:]))


def is_only_holder(holder: BlobSlot | Growable) -> bool:
    """Return whether `holder` has the only reference to its value."""
    return _count_references(holder)[0] == UNSHARED_REFERENCE_COUNTS[0]


def owns_buffer(holder: BlobSlot | Growable) -> bool:
    """Return whether `holder` has a writable array whose memory is reachable through no other reference."""
    if type(holder.value) is not np.ndarray:
        return isinstance(holder.value, Growable) and is_only_holder(holder) and owns_buffer(holder.value)
    array_count, base_count = _count_references(holder)
    return (
        holder.value.flags.writeable
        and array_count == UNSHARED_REFERENCE_COUNTS[0]
        and (holder.value.base is None or base_count == UNSHARED_REFERENCE_COUNTS[1])
    )
