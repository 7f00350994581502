"""Layouts: how the value of a slot is stored in blobs where control-flow paths join."""

import dataclasses
from typing import Any, NamedTuple, TypeAlias


@dataclasses.dataclass(frozen=True)
class Leaf:
    """A number or an array that may differ between paths."""


@dataclasses.dataclass(frozen=True)
class Fixed:
    """The same object on every path. A string or None is its own `constant`."""

    constant: tuple[Any] | None = None


class Node(NamedTuple):
    object_type: type
    keys: tuple[Any, ...]
    children: tuple["Structure", ...]


Structure: TypeAlias = Leaf | Fixed | Node


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a slot is kept in blobs where paths join. By default its one storage blob holds a number or an array."""

    structure: Structure | None = None  # that of a container, with a blob for each leaf
    may_be_none: bool = False
    copies_arrays: bool = False  # the storage blob also gets arrays that have an identity of their own
    may_be_object: bool = False
    is_foreign: bool = False
    tracks_origins: bool = False  # beside each blob, another says which array of Python code it is, if any
    writes_through: bool = False  # an update of such a blob is written back to that array
    is_boxed: bool = False  # the storage blob holds the real Python object
