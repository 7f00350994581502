"""Decisions that persist between attempts at staging the same code. They change monotonically, so attempts converge."""

import ast
import dataclasses
import enum
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from .layouts import Layout

# Identifies an object or a region across attempts: a `Source`'s path, or the calls and the node that create it.
Key = Hashable
SlotKey = tuple[Key, Any]


class Representation(enum.IntEnum):
    """How a list, dict or set whose structure is not known at build time is held."""

    ITEMS = 1  # a list of numbers or of arrays, in a blob that compiled code can use
    OBJECT = 2  # the Python object itself


@dataclasses.dataclass
class Decisions:
    """What the next attempt must do differently from the default."""

    host_nodes: dict[ast.AST, str] = dataclasses.field(default_factory=dict)  # with the reason for each
    host_updates: set[Key] = dataclasses.field(default_factory=set)  # in-place updates that Python must make
    constant_calls: set[ast.AST] = dataclasses.field(default_factory=set)  # builder calls that need constant arguments
    unrolled_loops: set[ast.AST] = dataclasses.field(default_factory=set)
    # By region, the slots that it assigns, and the containers whose structure it changes.
    promotions: dict[Key, dict[SlotKey, None]] = dataclasses.field(default_factory=lambda: defaultdict(dict))
    conversions: dict[Key, dict[Key, Representation]] = dataclasses.field(default_factory=lambda: defaultdict(dict))
    layouts: dict[SlotKey, "Layout"] = dataclasses.field(default_factory=dict)
    initialized_slots: set[SlotKey] = dataclasses.field(default_factory=set)  # their value before the run is read
    carried_slots: set[SlotKey] = dataclasses.field(default_factory=set)  # assigned by a program that runs repeatedly
    escaping_objects: set[Key] = dataclasses.field(default_factory=set)  # visible to Python from their creation
    host_objects: set[Key] = dataclasses.field(default_factory=set)  # containers that are real from their creation
    opaque_sources: set[Key] = dataclasses.field(default_factory=set)  # existing ones that are never modelled
    object_lists: set[Key] = dataclasses.field(default_factory=set)  # lists that cannot be a `TensorList`
    static_lists: set[Key] = dataclasses.field(default_factory=set)  # existing lists that keep their items as values
    refreshing_loops: set[Key] = dataclasses.field(default_factory=set)  # they update the base of a view that they read
    dynamic_sources: set[Key] = dataclasses.field(default_factory=set)  # their values have differed between builds
    assigned_sources: set[Key] = dataclasses.field(default_factory=set)
    sources: dict[Key, Any] = dataclasses.field(default_factory=dict)  # the `Source` for each key of an existing object
    classes: dict[Key, type] = dataclasses.field(default_factory=dict)  # those that the staged code defines
    call_paths: dict[Key, int] = dataclasses.field(default_factory=dict)
    splits_ties: bool = False  # a gradient may pass through `max` or `min`
