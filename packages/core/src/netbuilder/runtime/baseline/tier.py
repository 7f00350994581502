"""The decision to run a loop nest as generated Python, and the cache of generated functions."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from netbuilder.program_ir.cfg import ControlFlowGraph, Fork, LoopHeader, LoopSpan, decode_slot_mask, encode_slot_mask
from netbuilder.values.slots import BlobSlot

from ..progress import read_loop_progress
from .analysis import LoopAnalysis, has_inline_form
from .categories import ANY, UNSET, get_category
from .generator import LoopFunction, generate_function

_MIN_ITERATIONS = 8  # generating a function takes about as long as interpreting this many
_MAX_AHEAD_OF_TIME_INSTRUCTIONS = 300
_MIN_WORK_PER_CALL = 6000  # less work never amortizes native compilation, so the tiering policy need not see it
_MAX_VERSIONS = 8  # of one nest, for different categories of blobs
_MAX_LOOP_DEPTH = 16  # Python allows 20 nested blocks


@dataclasses.dataclass
class LoopNest:
    """One thread's counters for an outermost loop. An iteration is an arrival at any loop header in the nest."""

    loop: LoopSpan
    read_slot_mask: int
    is_enabled: bool
    iteration_count: int = 0
    measured_iteration_count: int = 0  # those that the instruction loop has run entirely
    measured_work: float = 0.0

    @property
    def work_per_iteration(self) -> float:
        return self.measured_work / max(self.measured_iteration_count, 1)

    @property
    def fuel(self) -> int:
        """The iteration limit of the next call. The tiering policy is thus consulted whenever the work has doubled."""
        return max(self.iteration_count, int(_MIN_WORK_PER_CALL / max(self.work_per_iteration, 1)))


@dataclasses.dataclass
class LoopVersion:
    """The function of a nest, specialized for blobs whose categories are within `categories`."""

    function: LoopFunction
    categories: Mapping[int, int]
    has_callouts: bool


class BaselineTier:
    """The baseline state of one thread, during one execution of `cfg`."""

    def __init__(self, cfg: ControlFlowGraph, slots: Sequence[BlobSlot]) -> None:
        self._cfg = cfg
        self._slots = slots
        self._nests: dict[LoopSpan, LoopNest] = {}  # by any of their loops
        self._previous_nest: LoopNest | None = None  # if the instruction loop has run since its latest header
        self._work_at_previous_header = 0.0

    def record_iteration(self, loop: LoopSpan, work: float) -> LoopNest | None:
        """Record an arrival at the header of `loop`, with the thread's total `work`.

        Return the nest of `loop` if the preceding iteration was measured, which means that it was interpreted.
        """
        nest = self.get_nest(loop)
        nest.iteration_count += 1
        is_measured = nest is self._previous_nest
        if is_measured:
            nest.measured_iteration_count += 1
            nest.measured_work += work - self._work_at_previous_header
        self._previous_nest = nest
        self._work_at_previous_header = work
        return nest if is_measured else None

    def record_generated_iterations(self, nest: LoopNest, iteration_count: int) -> float:
        """Record iterations that a generated function has run, and return their estimated work."""
        nest.iteration_count += iteration_count
        self._previous_nest = None
        return iteration_count * nest.work_per_iteration

    def find_version(self, nest: LoopNest, loop: LoopSpan) -> LoopVersion | None:
        """Return the function to enter at the header of `loop`, or None if this iteration is to be interpreted."""
        cfg = self._cfg
        versions: list[LoopVersion] = cfg.baseline_versions.get(nest.loop, [])
        if not nest.is_enabled or not (versions or self._has_enough_iterations(nest, loop)):
            return None
        live_in_slots = decode_slot_mask(cfg.live_masks[loop.header_pc] & nest.read_slot_mask)
        categories = {slot: get_category(self._slots[slot].value) for slot in live_in_slots}
        for version in versions:
            if all(category & version.categories[slot] for slot, category in categories.items()):
                return version
        if not self._has_enough_iterations(nest, loop):
            return None
        if len(versions) >= _MAX_VERSIONS:
            nest.is_enabled = False
            return None
        return _add_version(cfg, nest.loop, categories)

    def get_nest(self, loop: LoopSpan) -> LoopNest:
        if loop not in self._nests:
            self._nests[loop] = self.get_nest(loop.parent) if loop.parent else _create_nest(self._cfg, loop)
        return self._nests[loop]

    def _has_enough_iterations(self, nest: LoopNest, loop: LoopSpan) -> bool:
        if nest.iteration_count >= _MIN_ITERATIONS:
            return True
        progress = read_loop_progress(loop, self._slots)
        return progress is not None and progress.done > 0 and progress.total - progress.done >= _MIN_ITERATIONS


def generate_ahead_of_time(cfg: ControlFlowGraph, inputs: Mapping[str, Any]) -> None:
    """Generate the functions of a small program's loops before its first run, which will load the values `inputs`."""
    if len(cfg.instructions) > _MAX_AHEAD_OF_TIME_INSTRUCTIONS or cfg.baseline_versions:
        return
    input_categories = {
        slot: get_category(inputs.get(cfg.blob_names[slot])) for slot in decode_slot_mask(cfg.live_masks[0])
    }
    for loop in _list_loops(cfg, range(len(cfg.instructions))):
        if loop.parent or not (_create_nest(cfg, loop).is_enabled and has_inline_form(cfg, loop)):
            continue
        preceding_code = LoopSpan("", 0, None, loop.header_pc)
        categories_at_entry = LoopAnalysis(cfg, preceding_code, input_categories).categories
        live_in_slots = [slot for slot in decode_slot_mask(cfg.live_masks[loop.header_pc]) if slot not in cfg.constants]
        categories = {slot: categories_at_entry[slot] or UNSET for slot in live_in_slots}
        if ANY not in categories.values():
            _add_version(cfg, loop, categories)


def _list_loops(cfg: ControlFlowGraph, pcs: range) -> list[LoopSpan]:
    instructions = cfg.instructions[pcs.start : pcs.stop]
    return [header.loop for header in instructions if isinstance(header, LoopHeader) and header.loop]


def _create_nest(cfg: ControlFlowGraph, loop: LoopSpan) -> LoopNest:
    body = cfg.instructions[loop.header_pc : loop.end_pc]
    read_slots = [slot for instruction in body for slot in instruction.reads if slot not in cfg.constants]
    depth = max(len(inner.list_enclosing_loops()) for inner in _list_loops(cfg, range(loop.header_pc, loop.end_pc)))
    starts_threads = any(isinstance(instruction, Fork) for instruction in body)
    return LoopNest(loop, encode_slot_mask(read_slots), is_enabled=depth <= _MAX_LOOP_DEPTH and not starts_threads)


def _add_version(cfg: ControlFlowGraph, loop: LoopSpan, categories: Mapping[int, int]) -> LoopVersion:
    analysis = LoopAnalysis(cfg, loop, categories)
    version = LoopVersion(generate_function(analysis), analysis.categories, analysis.has_callouts)
    cfg.baseline_versions.setdefault(loop, []).append(version)
    return version
