"""The versions of blobs, and the control-flow regions in which they are written."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netbuilder.builders import NetBuilder
from netbuilder.core import Net
from netbuilder.extend.autodiff import backward_pass

from .decisions import Key
from .interface.sources import Source


class InsertionPoint(NamedTuple):
    """The position before an operator, where more can be inserted later."""

    net: Net
    index: int  # type: ignore[assignment]


@dataclasses.dataclass(eq=False)
class Version(backward_pass.Version):
    """One value of a blob."""

    abstract_value: Any = None  # its type in the first iteration, its value if that is a known number, or None
    depth: int = 0  # how many regions were open when it was written
    sources: list["Version"] = dataclasses.field(default_factory=list)  # what it may come from, if no one operator
    region: "Region | None" = None  # the region that has ended, if it is what that leaves
    overwritten_at: InsertionPoint | None = None
    saved_blob: str | None = None
    is_exact: bool = False  # `abstract_value` holds in every iteration, given the guards on the inputs
    may_be_strided: bool = False  # NumPy may not lay it out in C order
    is_move: bool = False  # it is the input of its operator under another name
    is_guarded: bool = False  # the guards fix the numbers and the sizes that it is computed from
    input_source: Source | None = None
    counted_loop: "Region | None" = None  # the loop whose iteration counter this is


@dataclasses.dataclass(eq=False)
class PureTapeEntry(backward_pass.TapeEntry):
    """A host call without effects, which `evaluate` can make at build time from the values of its inputs."""

    evaluate: Callable[[Sequence[Any]], Any] | None = None


class Rebinding(NamedTuple):
    version: Version
    insertion_point: InsertionPoint


class Region:
    """A block that a run may enter any number of times. `regions.TrackedRegion` stages one."""

    tracks_exits = False  # it records an exit wherever the run can leave it

    # Set when it is entered:
    entry: InsertionPoint
    depth: int
    # Set when it has ended:
    block: NetBuilder
    inputs: dict[str, Version]  # blob -> its version before the region
    serial: int  # its position among the tape entries

    def __init__(self, key: Key, is_loop: bool, first_call_index: int) -> None:
        self.key = key
        self.is_loop = is_loop
        self.first_call_index = first_call_index  # the number of host calls before it
        self.loop_node: Any = None  # identifies the `for` that it stages, if that could be unrolled instead
        self.iteration_count: Any = None
        self.storage_blobs: set[str] = set()  # the storage blobs of its promoted slots
        self.written: dict[str, Version | None] = {}  # blob -> its version before the region
        self.read: dict[str, None] = {}
        self.carried: dict[str, Version] = {}  # blob -> its version at the start of an iteration
        self.outputs: dict[str, Version] = {}  # blob -> its version after the region
        self.at_end: list[Callable[[], None]] = []  # callbacks that run when it ends
        self.is_end_reachable = True
        self.is_entered_once = False  # it has no condition, and exists only as the target of a jump
        self.has_exit = False  # the run can continue after it

        # The inputs of the cost model that decides whether a loop is staged:
        self.array_operation_count = 0
        self.complex_operation_count = 0
        self.has_inner_loop = False
        self.has_unconditional_host_call = False
        self.uses_builder = False
