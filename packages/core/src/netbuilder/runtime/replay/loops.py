"""Finding the recorded loops that assign a blob."""

from collections.abc import Iterator
from typing import NamedTuple

from netbuilder.operators import Trait
from netbuilder.program_ir.cfg import Apply
from netbuilder.program_ir.structured import demangle_name
from netbuilder.values.slots import BlobSlot

from .journal import list_operators
from .recording import Recording
from .snapshot import RecordedStep, read_count


class RecordedLoop(NamedTuple):
    counter: BlobSlot
    has_last_write: bool  # it has the only operator that writes the blob, from its header to the end of the step

    @property
    def iteration_count(self) -> int:
        """The number of iterations that it has completed so far."""
        return read_count(self.counter)


def list_recorded_loops(recording: Recording, blob: str) -> list[RecordedLoop]:
    """Return the loops that count their iterations and in which `blob` gets a value, in the order of the program."""
    with recording.lock:
        steps = dict.fromkeys(snapshot.step for snapshot in recording.snapshots)
    loops = {}
    for step in steps:
        if blob not in step.loops_by_blob:
            step.loops_by_blob[blob] = list(_iter_loops(step, blob))
        loops.update({loop.counter: loop for loop in step.loops_by_blob[blob]})
    return list(loops.values())


def _iter_loops(step: RecordedStep, blob: str) -> Iterator[RecordedLoop]:
    counters = {slot_index: counter for counter, slot_index in step.counters.items()}
    for apply in list_operators(step.cfg):
        is_watched = apply.call.origin is None and blob in map(demangle_name, apply.call.inputs)
        if apply.loop and apply.loop.iteration_counter is not None and (is_watched or _writes_blob(apply, blob)):
            later_instructions = step.cfg.instructions[apply.loop.header_pc :]
            write_count = sum(isinstance(later, Apply) and _writes_blob(later, blob) for later in later_instructions)
            yield RecordedLoop(counters[apply.loop.iteration_counter], has_last_write=write_count == 1)


def _writes_blob(apply: Apply, blob: str) -> bool:
    return blob in map(demangle_name, apply.call.writes) and not apply.call.operator.has_trait(Trait.UNSETS_OUTPUTS)
