"""The abstract state of a run at one point of a model.

A run may be in one of several versions of the code: inside a loop or past its `break`, with an accumulator that is
still the integer 0 or already an array. A state has all of these versions, and a selector that identifies the current
one at run time.
"""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from netbuilder.extend.tensor_ir import Node, primitives
from netbuilder.extend.tracing import Tracer, get_constant_value, to_tracer
from netbuilder.extend.values import Array, ValueType, get_parts, get_value_type

_NO_VERSION = -1


class TypedSlot(NamedTuple):
    """The slot of a blob, with one of the layouts that its value can have."""

    slot: int
    layout: ValueType


class Version(NamedTuple):
    """A pc, specialized to the layouts of the blobs that are live and set there."""

    pc: int
    id: int
    typed_slots: frozenset[TypedSlot]


class UnrepresentableValue:
    """One of several values that a model cannot hold, such as strings."""


class State(NamedTuple):
    versions: frozenset[Version]  # empty if every run has failed
    selector: Array  # the id of the current version
    values: Mapping[TypedSlot, Any]  # each is concrete if it is known at export time, or else a tracer

    def restrict_versions(self, versions: Collection[Version]) -> "State":
        """Return this state, given that the run is in one of `versions`."""
        typed_slots = collect_typed_slots(versions)
        selector = self.selector
        if len(versions) < 2:
            selector = np.int64(min(versions).id if versions else _NO_VERSION)
        values = {typed_slot: value for typed_slot, value in self.values.items() if typed_slot in typed_slots}
        return State(frozenset(versions), selector, values)

    def move_to_pc(self, pc: int) -> "State":
        """Return this state at `pc`, where the same blobs are live. The versions get unused, negative ids."""
        first_id = _NO_VERSION - 1
        versions = frozenset(Version(pc, first_id - version.id, version.typed_slots) for version in self.versions)
        return State(versions, first_id - self.selector, self.values)

    def build_version_test(self, versions: Collection[Version]) -> Node:
        """Return a bool node that is true if the run is in one of `versions`."""
        selector = to_tracer(self.selector)
        ids = sorted(version.id for version in versions)
        if not ids or self.versions <= set(versions):
            return to_tracer(bool(ids)).node
        if selector.node.primitive is primitives.WHERE:  # directly after a conditional branch
            condition, true_id, _ = map(Tracer, selector.node.inputs)
            return condition.node if get_constant_value(true_id) in ids else to_tracer(~condition).node
        tests = [np.equal(selector, version_id) for version_id in ids]
        return to_tracer(functools.reduce(np.bitwise_or, tests)).node


FAILED_STATE = State(frozenset(), np.int64(_NO_VERSION), {})


def collect_typed_slots(versions: Collection[Version]) -> set[TypedSlot]:
    return {typed_slot for version in versions for typed_slot in version.typed_slots}


def list_nodes(value: Any) -> tuple[Node, ...]:
    """Return a node for each array of `value`, or none if a model cannot hold it."""
    if not get_value_type(value).is_traceable:
        return ()
    return tuple(to_tracer(part).node for part in get_parts(value))
