"""The state of a step before one of its instructions."""

import dataclasses
import enum
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

from netbuilder.program_ir.cfg import Apply, ControlFlowGraph
from netbuilder.values import to_host
from netbuilder.values.slots import BlobSlot

from ..tiering import NativeCode
from .journal import Journal
from .saved_values import SharedInput, restore_value

# The completed iterations of each loop that counts them. A loop is identified by the run's slot of its counter, which
# on-stack replacement preserves.
IterationCounts: TypeAlias = Mapping[BlobSlot, int]


def read_count(counter: BlobSlot) -> int:
    return int(to_host(counter.value) or 0)


class ChangeKind(enum.Enum):
    FEED = enum.auto()
    PAUSE = enum.auto()  # Python code may have updated any array in place
    COMPILATION = enum.auto()  # native code may round differently than the interpreter
    INSTRUMENTATION = enum.auto()
    ALIASING = enum.auto()  # the run updates arrays that overlap, and their copies do not


class Change(NamedTuple):
    """An event that does not follow from the program, so that only a later snapshot has its effect."""

    kind: ChangeKind
    blob: str = ""  # of a feed


@dataclasses.dataclass(frozen=True, eq=False)
class RecordedStep:
    """What the snapshots of one instrumentation of a step have in common."""

    cfg: ControlFlowGraph
    counters: Mapping[BlobSlot, int]  # the slot index of each iteration counter
    visible_slots: Mapping[str, int]  # the slot index of each blob of the workspace
    journaled_operators: Collection[Apply]
    loops_by_blob: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # the cache of `list_recorded_loops`


@dataclasses.dataclass(eq=False)
class Snapshot:
    step: RecordedStep
    pc: int
    values: list[Any]  # by slot index, for `restore_value`
    shared_inputs: Mapping[int, SharedInput]  # those of `values` that are not copies
    byte_count: int  # of the copies
    native_code: NativeCode | None
    iteration_counts: IterationCounts
    time: float  # in seconds, on the run's clock

    # What has happened between this snapshot and the next one.
    journal: Journal = dataclasses.field(default_factory=Journal)
    changes: dict[Change, IterationCounts] = dataclasses.field(default_factory=dict)  # the first occurrence of each

    def is_at_header(self, counter: BlobSlot) -> bool:
        """Return whether it is between two iterations of the loop that has `counter`."""
        loop = self.step.cfg.instructions[self.pc].loop
        return loop is not None and loop.header_pc == self.pc and loop.iteration_counter == self.step.counters[counter]

    def restore_blobs(self) -> dict[str, Any]:
        return {name: restore_value(self.values[index]) for name, index in self.step.visible_slots.items()}

    def merge_successor(self, successor: "Snapshot") -> None:
        """Take over the interval of the next snapshot, which is being evicted."""
        self.changes = successor.changes | self.changes
        if successor.step is self.step:
            self.journal.extend(successor.journal)
        else:
            self.journal.is_truncated = True
