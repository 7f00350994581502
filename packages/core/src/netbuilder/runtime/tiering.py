"""Transfers of control between the interpreter and native code."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from netbuilder.compiler.blocks import Block, Exit, ExitCause
from netbuilder.compiler.placement import Placement
from netbuilder.compiler.regions import Region
from netbuilder.program_ir.cfg import ControlFlowGraph, LoopHeader, LoopSpan
from netbuilder.values.slots import BlobSlot

from . import interrupts
from .backends import AbortableExecutor, BackendSelection, CompiledRegion, MeteredExecutor, RegionExecutor
from .code_cache import CodeCache
from .compilation_state import CompilationState, CompilationUnit
from .deferred_values import store_deferred_values
from .direct_entry import DirectEntry
from .monitor import Monitor
from .tiering_policy import TieringPolicy
from .work_estimates import COMPILE_COST, ENTRY_COST

_EntryPoint = tuple[CompilationUnit, Block]
# Added to the savings of an unprofitable entry at each arrival, so that it is eventually tried again.
_RETRY_INCREMENT = 0.01


class NativeCode(NamedTuple):
    """The state of a `TieringController` that determines which instructions run as native code."""

    selection: BackendSelection
    entry_points: Mapping[int, Sequence[_EntryPoint]]
    compiled_loops: frozenset[LoopSpan]
    declined_pcs: frozenset[int]
    net_savings: Mapping[int, float]
    is_metered: bool  # each executor is a `MeteredExecutor`


class TieringController:
    """The native code of one thread: compiles it when `policy` decides to, and enters it."""

    def __init__(
        self, cfg: ControlFlowGraph, slots: Sequence[BlobSlot], selection: BackendSelection, state: CompilationState
    ) -> None:
        self.policy = TieringPolicy(cfg, slots, selection, state)
        self.declined_pcs = _find_unprofitable_entries(cfg, selection.compile_eagerly)
        self._cfg = cfg
        self._slots = slots
        self._selection = selection
        self._state = state
        self._demanded_slots = state.demanded_slots.get(cfg, set())
        self._code_cache = CodeCache(cfg, selection, state)
        self._compiled_loops: set[LoopSpan] = set()  # the outermost loops that have native code
        self._entry_points: dict[int, list[_EntryPoint]] = defaultdict(list)  # by pc
        self._net_savings: dict[int, float] = defaultdict(float)  # by entry pc, the work saved less the entry costs
        self._executors: dict[Region, RegionExecutor] = {}
        self._whole_program_entry: tuple[CompiledRegion, Block] | None = None
        self._paused_pc: int | None = None  # if the latest exit was a pause
        self._entry_pc = 0  # of the latest entry that did not resume a pause
        self._work_at_entry = 0
        self._may_compile = True
        self._is_metered = True

    @classmethod
    def restore(cls, cfg: ControlFlowGraph, slots: Sequence[BlobSlot], code: NativeCode) -> "TieringController":
        """Return a controller that enters `code` on other `slots`, and compiles nothing."""
        controller = cls(cfg, slots, code.selection, CompilationState())
        controller._may_compile = False
        controller._entry_points.update({pc: list(entries) for pc, entries in code.entry_points.items()})
        controller._compiled_loops.update(code.compiled_loops)
        controller.declined_pcs.update(code.declined_pcs)
        controller._net_savings.update(code.net_savings)
        return controller

    def get_native_code(self) -> NativeCode:
        return NativeCode(
            self._selection,
            {pc: tuple(entries) for pc, entries in self._entry_points.items()},
            frozenset(self._compiled_loops),
            frozenset(self.declined_pcs),
            dict(self._net_savings),
            self._is_metered,
        )

    def has_native_code(self, outermost_loop: LoopSpan) -> bool:
        return self._selection.compile_eagerly or outermost_loop in self._compiled_loops

    def create_direct_entry(self) -> DirectEntry | None:
        """Return an entry to the native code that has run all of the latest execution, if there is such code."""
        return DirectEntry(*self._whole_program_entry, self._slots) if self._whole_program_entry else None

    def release_executors(self, keeps_whole_program: bool) -> None:
        """Free the buffers of native code, optionally except those of loop-free code that has run the whole program."""
        entry = self._whole_program_entry[1] if keeps_whole_program and self._whole_program_entry else None
        executors = self._executors.items()
        self._executors = {
            region: item for region, item in executors if region.blocks[0] is entry and not region.has_loop
        }

    def try_enter_compiled(
        self,
        pc: int,
        work: float,
        should_yield: Callable[[], bool],
        should_abort: Callable[[], bool],
        monitor: Monitor | None,
    ) -> Exit | None:
        """Run native code from `pc` and return its exit, or return None if the interpreter is to continue.

        `work` is the interpreter's work in this execution. A pause becomes the exit only if `should_yield()`, and
        code without pauses is abandoned if `should_abort()`. An interrupt does either.
        """
        if pc == 0:
            self._whole_program_entry = None
            self._drop_outdated_entry_points()
        is_resuming = self._paused_pc == pc
        self._paused_pc = None
        if self._net_savings[pc] < -COMPILE_COST and not (self._selection.compile_eagerly or is_resuming):
            self._net_savings[pc] += _RETRY_INCREMENT
            return None

        has_code = pc in self._entry_points
        entry_point = self._find_entry_point(pc) if has_code else None
        if entry_point is None and self._may_compile and self.policy.should_compile(pc, work, has_code):
            entry_point = self._compile_entry_point(pc, has_code)
            if monitor and entry_point:
                monitor.notify_compiled()
        if entry_point is None:
            return None
        (region, _, compiled), block = entry_point
        if compiled is None:
            return next(region.iter_exits())

        if region not in self._executors:
            self._executors[region] = compiled.create_executor()
            self._is_metered &= hasattr(self._executors[region], "run_metered_slice")
        executor = self._executors[region]
        if monitor:
            monitor.visit(pc)
        if not is_resuming:
            self._entry_pc = pc
            self._work_at_entry = executor.work
        with (
            interrupts.defer_interrupts() as pending_interrupts,  # the current values are in native memory
            _install_abort_test(executor, lambda: bool(pending_interrupts) or should_abort()),
        ):
            executor.load_blobs(block, self._slots)
            region_exit = self._run_slice(region, compiled, executor, monitor)
            while region_exit.cause is ExitCause.PAUSE:
                if pending_interrupts or should_yield() or (monitor and monitor.should_yield()):
                    break
                region_exit = self._run_slice(region, compiled, executor, monitor)
            executor.write_back_blobs(region_exit, self._slots)
            store_deferred_values(block, region_exit, self._slots, self._demanded_slots)

        if pc == 0 and region_exit.pc == len(self._cfg.instructions) and self._selection.placement is Placement.HOST:
            self._whole_program_entry = compiled, block
        if region_exit.cause is ExitCause.PAUSE:
            self._paused_pc = region_exit.pc
        else:
            self._net_savings[self._entry_pc] += max(executor.work - self._work_at_entry, 0) - ENTRY_COST
            if monitor and self._is_loop_header(region_exit.pc):  # the interpreter executes it without a visit
                monitor.visit(region_exit.pc)
        return region_exit

    def _drop_outdated_entry_points(self) -> None:
        """Forget the code at pc 0 if it defers the store of a blob that has been read since."""
        demanded_slots = self._demanded_slots
        entry_points = self._entry_points.get(0, ())
        if demanded_slots and any(demanded_slots & block.deferred_stores.keys() for _, block in entry_points):
            del self._entry_points[0]

    def _is_loop_header(self, pc: int) -> bool:
        return pc < len(self._cfg.instructions) and type(self._cfg.instructions[pc]) is LoopHeader

    def _run_slice(
        self, region: Region, compiled: CompiledRegion, executor: RegionExecutor, monitor: Monitor | None
    ) -> Exit:
        if monitor and monitor.fuel is not None:
            return cast(MeteredExecutor, executor).run_metered_slice(monitor.fuel)
        profile = self._state.profile
        if profile is None:
            return executor.run_slice()
        profile.enter_native_code(compiled, executor)
        start_time = time.perf_counter()
        region_exit = executor.run_slice()
        profile.exit_native_code(region, time.perf_counter() - start_time)
        return region_exit

    def _find_entry_point(self, pc: int) -> _EntryPoint | None:
        """Return the first entry point at `pc` whose type guards accept the current values."""
        slots = self._slots
        for unit, block in self._entry_points[pc]:
            if all(guard(slots[slot_index].value) for slot_index, guard in block.type_guards):
                return unit, block
        return None

    def _compile_entry_point(self, pc: int, is_recompilation: bool) -> _EntryPoint | None:
        start_time = time.perf_counter()
        entry_types = self.policy.begin_compilation(pc, is_recompilation)
        unit = self._code_cache.get_unit(self.policy.get_span(pc), pc, entry_types)
        if self._state.profile:
            self._state.profile.compile_seconds += time.perf_counter() - start_time
        self._state.units.append(unit)
        if unit.compiled is None and not self._selection.compile_eagerly:
            self.declined_pcs.add(pc)
            return None
        if loop := self._cfg.instructions[pc].loop:
            self._compiled_loops.add(loop.list_enclosing_loops()[-1])
        for block in unit.region.list_entry_blocks():
            self._entry_points[block.pc].append((unit, block))
        return unit, unit.region.blocks[0]


@contextlib.contextmanager
def _install_abort_test(executor: RegionExecutor, should_abort: Callable[[], bool]) -> Iterator[None]:
    if not hasattr(executor, "set_abort_test"):
        yield
        return
    cast(AbortableExecutor, executor).set_abort_test(should_abort)
    try:
        yield
    finally:
        cast(AbortableExecutor, executor).set_abort_test(None)


def _find_unprofitable_entries(cfg: ControlFlowGraph, compile_eagerly: bool) -> set[int]:
    """Return the pcs at which native code would exit immediately, or would take too long to compile."""
    pcs = set(cfg.fallback_pcs)
    if cfg.has_costly_operators_outside_loops and not compile_eagerly:
        pcs.update(pc for pc, instruction in enumerate(cfg.instructions) if not instruction.loop)
    return pcs
