"""Accessors: how one Python object refers to another."""

import contextlib
import enum
from typing import Any

from ..markers import register_stand_in


@register_stand_in
class _Missing(enum.Enum):
    MISSING = "missing"


MISSING: Any = _Missing.MISSING  # the value of a variable, attribute or item that does not exist


def read_cell(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def read_member(holder: Any, name: str) -> Any:
    try:
        return object.__getattribute__(holder, name)
    except AttributeError:
        return MISSING


class Accessor(enum.Enum):
    """Each value is the Python expression that reads `key` of `holder`. None of them calls user code."""

    KEY = "{holder}.get({key}, MISSING)"
    INDEX = "{holder}[{key}]"
    FIELD = "{holder}.__dict__.get({key}, MISSING)"  # an attribute of an instance or a class
    MEMBER = "read_member({holder}, {key})"  # an attribute in `__slots__`, or one of a built-in type
    CELL = "read_cell({holder})"  # a variable of a closure
    LENGTH = "len({holder})"

    def read_entry(self, holder: Any, key: Any) -> Any:
        match self:
            case Accessor.KEY:
                return holder.get(key, MISSING)
            case Accessor.INDEX:
                return holder[key] if key < len(holder) else MISSING
            case Accessor.FIELD:
                return holder.__dict__.get(key, MISSING)
            case Accessor.MEMBER:
                return read_member(holder, key)
            case Accessor.CELL:
                return read_cell(holder)
        return len(holder)

    def write_entry(self, holder: Any, key: Any, value: Any) -> None:
        """Set the entry, or delete it if `value` is MISSING."""
        if value is MISSING:
            self._delete_entry(holder, key)
        elif self is Accessor.KEY:
            holder[key] = value
        elif self is Accessor.INDEX:
            holder.extend([None] * (key + 1 - len(holder)))
            holder[key] = value
        elif self is Accessor.CELL:
            holder.cell_contents = value
        elif isinstance(holder, type):
            setattr(holder, key, value)
        elif self is Accessor.FIELD:
            holder.__dict__[key] = value
        else:
            object.__setattr__(holder, key, value)

    def _delete_entry(self, holder: Any, key: Any) -> None:
        with contextlib.suppress(KeyError, AttributeError, ValueError):
            if self is Accessor.KEY:
                del holder[key]
            elif self is Accessor.INDEX:
                del holder[key:]
            elif self is Accessor.CELL:
                del holder.cell_contents
            elif isinstance(holder, type):
                delattr(holder, key)
            else:
                object.__delattr__(holder, key)
