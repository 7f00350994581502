"""The decision to compile.

It depends only on counted work, never on a clock or a cache, so that a seeded run is reproducible bit for bit.
"""

from collections.abc import Sequence

import numpy as np

from netbuilder.compiler.abstract_values import AbstractValue, TypeEnvironment, create_environment
from netbuilder.compiler.pipeline import build_region
from netbuilder.program_ir.cfg import ControlFlowGraph, LoopHeader, LoopSpan, decode_slot_mask
from netbuilder.values.slots import BlobSlot

from .backends import BackendSelection
from .baseline.analysis import has_inline_form
from .compilation_state import CompilationState
from .progress import read_loop_progress
from .work_estimates import (
    COMPILE_COST,
    COMPILE_COST_PER_OPERATOR,
    ELEMENTS_PER_OPERATOR,
    ENTRY_COST,
    estimate_savings,
)

_MIN_FIRST_ITERATION_WORK = 100  # for a loop to be compiled before its first iteration
_BASELINE_SPEEDUP = 5  # of generated Python over the instruction loop
_EXPECTED_LOOP_RERUNS = 100  # of a loop whose program has been run again once
_RECOMPILATION_BACKOFF = 4  # each recompilation multiplies the number of misses that the next one requires


class TieringPolicy:
    """The hotness counters of one thread's code."""

    def __init__(
        self, cfg: ControlFlowGraph, slots: Sequence[BlobSlot], selection: BackendSelection, state: CompilationState
    ) -> None:
        self._cfg = cfg
        self._slots = slots
        self._selection = selection
        self._state = state
        self._earlier_runs_work = state.interpreted_work.get(cfg, 0.0)
        self._earlier_executions_work = 0.0  # of this run
        self._recompilation_count = 0
        # The following are by pc. A miss is an arrival with types for which there is no compiled code.
        self._misses: dict[int, tuple[int, float]] = {}  # their count, and the total work at the first
        self._work_at_last_check: dict[int, float] = {}  # relative to the first miss
        self._type_profile: dict[int, TypeEnvironment] = {}  # the types at the last check

    def finish_execution(self, work: float) -> None:
        """Record the end of an execution in which the interpreter has done `work`."""
        self._earlier_executions_work += work
        self._state.interpreted_work[self._cfg] = self._earlier_runs_work + self._earlier_executions_work

    def count_skipped_misses(self, loop: LoopSpan, iteration_count: int) -> None:
        """Record iterations of the nest `loop` that the baseline tier has run without calling `should_compile`."""
        for pc, (miss_count, work_at_first_miss) in self._misses.items():
            if loop.header_pc <= pc < loop.end_pc:
                self._misses[pc] = (miss_count + iteration_count, work_at_first_miss)

    def get_span(self, pc: int) -> range:
        """Return the pcs that a region with the entry `pc` may cover."""
        loop = self._cfg.instructions[pc].loop
        if self._selection.compile_eagerly or loop is None:
            return range(len(self._cfg.instructions))
        outermost_loop = loop.list_enclosing_loops()[-1]
        return range(outermost_loop.header_pc, outermost_loop.end_pc)

    def should_compile(self, pc: int, execution_work: float, is_recompilation: bool) -> bool:
        """Record a miss at `pc`, and return whether to compile there.

        `execution_work` is the interpreter's work in the current execution. If `is_recompilation`, `pc` has compiled
        code for other types.
        """
        total_work = self._earlier_executions_work + execution_work
        miss_count, work_at_first_miss = self._misses.get(pc, (0, total_work))
        self._misses[pc] = (miss_count + 1, work_at_first_miss)
        if self._selection.compile_eagerly and not (is_recompilation and self._recompilation_count):
            return True
        if not (is_recompilation or self._recompilation_count) and self._expects_reuse(pc):
            return True

        work = total_work - work_at_first_miss
        if miss_count and work < 2 * self._work_at_last_check.get(pc, 0):  # check each time that the work has doubled
            return False
        self._work_at_last_check[pc] = work
        has_enough_misses = miss_count >= _RECOMPILATION_BACKOFF**self._recompilation_count
        if has_enough_misses and self._is_compilation_profitable(pc, miss_count, work, is_work_measured=True):
            return True
        if not (miss_count or self._recompilation_count) and (work := self._estimate_first_iteration_work(pc)):
            return self._is_compilation_profitable(pc, 1, work, is_work_measured=False)
        if self._cfg.instructions[pc].loop:
            self._type_profile[pc] = self._read_entry_types(pc)
        return False

    def begin_compilation(self, pc: int, is_recompilation: bool) -> TypeEnvironment:
        """Reset the counters of `pc`, and return the entry types: the current ones, joined with the profiled ones."""
        if is_recompilation:
            self._recompilation_count += 1
        del self._misses[pc]
        self._work_at_last_check.pop(pc, None)
        entry_types = self._read_entry_types(pc)
        for slot_index, profiled in self._type_profile.pop(pc, {}).items():
            current = entry_types[slot_index]
            if profiled.type and current.type:  # a size that has already varied becomes dynamic
                entry_types[slot_index] = current.join(profiled) or current
        return entry_types

    def _read_entry_types(self, pc: int) -> dict[int, AbstractValue]:
        live_in_mask = self._cfg.live_masks[pc] & self._cfg.get_span_summary(self.get_span(pc)).read_slot_mask
        return create_environment(
            self._cfg, {index: self._slots[index].value for index in decode_slot_mask(live_in_mask)}
        )

    def _estimate_compile_cost(self, pc: int) -> int:
        return COMPILE_COST + COMPILE_COST_PER_OPERATOR * self._cfg.get_span_summary(self.get_span(pc)).compile_cost

    def _expects_reuse(self, pc: int) -> bool:
        """Return whether earlier executions predict enough later ones to amortize the compile cost."""
        if self._earlier_executions_work:  # functions, predictors and created nets are typically called often
            return True
        if self._selection.has_direct_entry and pc == 0 and self._cfg.has_gradients:
            return True  # so are gradient functions, which the interpreter would have to trace as well
        expected_work = self._earlier_runs_work
        if self._cfg.instructions[pc].loop is not None:
            expected_work *= _EXPECTED_LOOP_RERUNS
        return bool(expected_work) and expected_work >= self._estimate_compile_cost(pc)

    def _is_compilation_profitable(self, pc: int, miss_count: int, work: float, is_work_measured: bool) -> bool:
        """Return whether `work`, extrapolated over the rest of the counted loops, exceeds the compile cost."""
        instruction = self._cfg.instructions[pc]
        loops = instruction.loop.list_enclosing_loops() if instruction.loop else []
        if not loops and work < miss_count * ENTRY_COST:
            return False
        for loop in loops:
            done, total = read_loop_progress(loop, self._slots) or (0, 0)
            is_at_header = loop is instruction.loop and isinstance(instruction, LoopHeader)
            measured_iterations = miss_count if is_at_header and (loop.parent or not done) else max(done, 1)
            work += work * (total - done) / measured_iterations
        threshold = self._estimate_compile_cost(pc)
        if loops and is_work_measured and has_inline_form(self._cfg, loops[-1]):
            threshold *= _BASELINE_SPEEDUP
        return work >= threshold

    def _estimate_first_iteration_work(self, pc: int) -> float:
        """Return the work that the sizes of the arrays predict for the code at `pc`, or 0 if it is small."""
        if pc == 0:
            return self._estimate_fusion_savings()
        header = self._cfg.instructions[pc]
        if not (isinstance(header, LoopHeader) and header.loop):
            return 0
        body = self._cfg.instructions[pc : header.loop.end_pc]
        values = (self._slots[slot_index].value for instruction in body for slot_index in instruction.reads)
        work = sum(value.size for value in values if type(value) is np.ndarray) / ELEMENTS_PER_OPERATOR
        return work if work >= _MIN_FIRST_ITERATION_WORK else 0

    def _estimate_fusion_savings(self) -> float:
        """Return the work that compiling from pc 0 would save, or 0 if the inputs are too small to justify tracing."""
        inputs = (self._slots[slot_index].value for slot_index in decode_slot_mask(self._cfg.live_masks[0]))
        max_size = max((value.size for value in inputs if type(value) is np.ndarray), default=0)
        span = self.get_span(0)
        operator_count = self._cfg.get_span_summary(span).compile_cost
        if max_size / ELEMENTS_PER_OPERATOR * operator_count < self._estimate_compile_cost(0):
            return 0
        return estimate_savings(build_region(self._cfg, span, 0, self._read_entry_types(0), self._selection.placement))
