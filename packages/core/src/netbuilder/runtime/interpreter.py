"""The instruction loop, with its safepoints and its transfers to the faster tiers."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from netbuilder.compiler.blocks import Exit, ExitCause
from netbuilder.errors import NetBuilderError
from netbuilder.operators.caffe2.control_flow import evaluate_condition
from netbuilder.operators.context import UNCHANGED
from netbuilder.primitives import donation
from netbuilder.process_state import atomic_operator_lock
from netbuilder.program_ir.cfg import (
    Apply,
    ConditionalBranch,
    ControlFlowGraph,
    Fork,
    Jump,
    LoopHeader,
    LoopSpan,
)
from netbuilder.values import RemoteValue, get_parts, to_host
from netbuilder.values.slots import owns_buffer

from . import interrupts
from .baseline.tier import BaselineTier, LoopVersion
from .bound_step import BoundStep, StepExecution
from .cancellation import CancellationToken, Cancelled
from .context import CallContext
from .debugger import PausePoint
from .host_slices import MAX_ITERATION_WORK, HostSlice, find_host_loops
from .on_stack_replacement import transfer_operator_states, transfer_thread
from .operator_errors import format_call_location, make_condition_error, make_operator_error, make_unset_blob_error
from .profiler import Profile
from .progress import Progress, read_nested_progress
from .threads import ThreadGroup
from .tiering import TieringController
from .work_estimates import ELEMENTS_PER_OPERATOR

# After these exits, one instruction is interpreted and then native code is tried again.
_REENTRY_CAUSES = (ExitCause.UNSUPPORTED, ExitCause.ERROR)


@dataclasses.dataclass(slots=True)
class _ThreadFrame:
    """The state of one thread while it executes `cfg`."""

    cfg: ControlFlowGraph
    cancellation: CancellationToken
    tiering: TieringController | None
    baseline: BaselineTier
    call_contexts: dict[Apply, CallContext]
    profiled_seconds: float = 0.0  # the total of the operators that the interpreter has timed
    host_loops: Collection[LoopSpan] = ()  # those that may move to the host thread
    host_slice: HostSlice | None = None  # while the host thread executes this frame


class Interpreter:
    """Runs the threads of one top-level step."""

    execution: StepExecution

    def __init__(
        self,
        step: BoundStep,
        create_tiering: Callable[[ControlFlowGraph], TieringController | None],
        keeps_buffers: bool = False,
    ) -> None:
        self.step = step
        self._keeps_buffers = keeps_buffers
        self._main_pc = 0  # of the main thread, at its latest safepoint
        self._slots = step.slots
        self._debugger = step.debugger
        self._safepoint_lock = step.store.safepoint_lock
        self._create_tiering = create_tiering
        self._tiering_controllers: dict[ControlFlowGraph, TieringController | None] = {}
        self._successor: Interpreter | None = None

    def attach(self, execution: StepExecution) -> None:
        """Make this the interpreter of `execution`."""
        self.execution = execution
        self._host = execution.host
        self._host.step_slots = self._slots
        self._host.has_threads = self.step.cfg.has_threads

    def run(self, pc: int = 0) -> None:
        try:
            self._run_thread(self.step.cfg, self.step.cancellation, pc)
        finally:
            self._host.replace_monitor(None)
            interpreter: Interpreter | None = self
            while interpreter:
                for tiering in filter(None, interpreter._tiering_controllers.values()):
                    tiering.release_executors(self._keeps_buffers)
                interpreter = interpreter._successor

    def replace_on_stack(self, successor: "Interpreter") -> None:
        """Make each thread continue in `successor` from its next operator."""
        successor.attach(self.execution)
        transfer_operator_states(self.step, successor.step)
        self._successor = successor

    def get_tiering(self, cfg: ControlFlowGraph) -> TieringController | None:
        """Return the controller of a thread's code, or None if no back end compiles it."""
        if cfg in self._tiering_controllers:
            return self._tiering_controllers[cfg]
        return self._tiering_controllers.setdefault(cfg, self._create_tiering(cfg))

    def read_progress(self) -> Progress | None:
        """Return the progress of the outermost counted loop that the main thread is in, at a safepoint."""
        return next(filter(None, read_nested_progress(self.step.cfg, self._main_pc, self._slots)), None)

    # The instruction loop

    @np.errstate(all="ignore")
    def _run_thread(self, cfg: ControlFlowGraph, cancellation: CancellationToken, pc: int = 0) -> None:
        cfg_stack = self.execution.deadlock_detector.cfg_stacks.setdefault(threading.get_ident(), [])
        interpreter = self
        try:
            cfg_stack.append(cfg)
            self._safepoint_lock.acquire_shared()
            while True:
                tiering = interpreter.get_tiering(cfg)
                if create_monitor := interpreter.step.create_monitor:
                    self._host.replace_monitor(create_monitor(interpreter.step, self.execution, tiering))
                frame = _ThreadFrame(cfg, cancellation, tiering, BaselineTier(cfg, interpreter._slots), {})
                if self._host.host_thread and not self._host.has_threads:
                    frame.host_loops = find_host_loops(cfg)
                pc, work = interpreter._execute(frame, pc)
                if pc == len(cfg.instructions):
                    break
                successor = interpreter._successor
                assert successor
                cfg, pc = transfer_thread(interpreter.step, successor.step, cfg, pc)
                interpreter = successor
            if tiering:
                tiering.policy.finish_execution(work)
        except NetBuilderError as error:
            interpreter._record_loop_progress(error, cfg)
            raise
        finally:
            self._safepoint_lock.release_shared()
            cfg_stack.pop()

    def _record_loop_progress(self, error: NetBuilderError, cfg: ControlFlowGraph) -> None:
        """If an operator of `cfg` has raised `error`, store the progress of the loops around it there."""
        for pc in cfg.original_pcs:
            instruction = cfg.instructions[pc]
            if isinstance(instruction, Apply) and instruction.call.origin == error.origin:
                error.loop_progress = error.loop_progress or read_nested_progress(cfg, pc, self._slots)

    def _execute(self, frame: _ThreadFrame, pc: int, work: float = 0.0) -> tuple[int, float]:
        """Run from `pc` to the end, to a point of on-stack replacement, or to the end of the frame's host slice.

        Return that pc, and `work` plus the interpreted work.
        """
        # This is the hot path, so it uses local variables, and makes one call for an ordinary operator.
        instructions = frame.cfg.instructions
        cancellation = frame.cancellation
        tiering = frame.tiering
        slots = self._slots
        debugger = self._debugger
        safepoint_lock = self._safepoint_lock
        host = self._host
        monitor = host.monitor
        end_pc = len(instructions)
        pcs_without_safepoint = range(0)
        should_try_entry = pc == 0 or monitor is not None  # native code is also tried at each loop header
        host_slice = frame.host_slice
        initial_work = work
        while pc < end_pc and not (host_slice and host_slice.ends_before(pc, instructions[pc], work > initial_work)):
            instruction = instructions[pc]
            if monitor and (monitor.is_requested or type(instruction) is LoopHeader):
                monitor.visit(pc)
            if debugger.is_active or self._successor:
                if host_slice or self._poll_debugger(frame, pc):  # the host thread resumes the run, so it never pauses
                    break
            elif (
                (should_try_entry or type(instruction) is LoopHeader)
                and tiering
                and pc not in tiering.declined_pcs
                and not host.shared_buffers
            ):
                region_exit = tiering.try_enter_compiled(
                    pc,
                    work,
                    lambda: self._should_yield(frame),
                    lambda: cancellation.is_set or debugger.is_active,
                    monitor,
                )
                should_try_entry = region_exit is not None and region_exit.cause in _REENTRY_CAUSES
                if region_exit:
                    pc = region_exit.pc
                    if pc == end_pc or region_exit.cause is ExitCause.PAUSE:
                        self._poll_safepoint(frame.cfg, pc, cancellation)
                        continue
                    instruction = instructions[pc]
                    pcs_without_safepoint = _find_pcs_without_safepoint(frame.cfg, region_exit)
            else:
                should_try_entry = should_try_entry and type(instruction) in (ConditionalBranch, Jump)

            target_index = 0
            if type(instruction) is Apply:
                work += self._execute_operator(instruction, frame)
            elif type(instruction) is ConditionalBranch:
                target_index = self._evaluate_branch(instruction, frame.cfg, slots[instruction.reads[0]].value)
            elif type(instruction) is LoopHeader and (
                loop_exit := self._try_host_slice(frame, pc, work) or self._try_baseline(frame, pc, work)
            ):
                pc, work = loop_exit
                continue
            elif type(instruction) is Fork:
                self._execute_fork(instruction, cancellation)

            if instruction.fallback_reason:
                should_try_entry = True
            for slot_index in instruction.freed_slots[target_index]:
                slots[slot_index].value = None
            pc = instruction.targets[target_index]
            if (safepoint_lock.is_requested or cancellation.is_set) and pc not in pcs_without_safepoint:
                self._poll_safepoint(frame.cfg, pc, cancellation)
        return pc, work

    def _execute_fork(self, fork: Fork, cancellation: CancellationToken) -> None:
        group = ThreadGroup(fork, self._run_thread, self.step.cancellation, self.execution.deadlock_detector)
        with self._safepoint_lock.suspend_shared():
            group.run(cancellation)

    def _evaluate_branch(self, branch: ConditionalBranch, cfg: ControlFlowGraph, value: Any) -> bool:
        if type(value) is bool:
            return value
        if type(value) is np.ndarray and value.dtype == bool and value.size == 1:
            return bool(value)
        slot_index = branch.reads[0]
        if value is None:
            if branch.unset_is_false:
                return False
            raise make_unset_blob_error(cfg.blob_names[slot_index], self._slots[slot_index], branch.source_location)
        try:
            return bool(evaluate_condition(to_host(value)))
        except TypeError as error:
            raise make_condition_error(cfg.blob_names[slot_index], error, branch.source_location) from None

    # Host slices

    def _should_move_to_host_thread(self, frame: _ThreadFrame, loop: LoopSpan) -> bool:
        if loop not in frame.host_loops or frame.host_slice or self._debugger.is_active or self._successor:
            return False
        nest = frame.baseline.get_nest(loop)
        is_compiled = frame.tiering and frame.tiering.has_native_code(nest.loop)
        return not is_compiled and 0 < nest.work_per_iteration < MAX_ITERATION_WORK

    def _try_host_slice(self, frame: _ThreadFrame, pc: int, work: float) -> tuple[int, float] | None:
        """Run iterations on the host thread if that is profitable. Return the new pc and `work`, or else None."""
        loop = frame.cfg.instructions[pc].loop
        if not loop or not self._should_move_to_host_thread(frame, loop):
            return None
        nest = frame.baseline.get_nest(loop)

        def execute_slice(exit_requests: Sized) -> tuple[int, float]:
            frame.host_slice = HostSlice(nest.loop, exit_requests)
            try:
                return self._execute(frame, pc, work)
            finally:
                frame.host_slice = None

        profile = self._debugger.profile
        return self._host.run_on_host_thread(execute_slice, profile.take_sample if profile else lambda: None)

    # Operators. Each of these methods returns the work of the operator.

    def _execute_operator(self, instruction: Apply, frame: _ThreadFrame) -> float:
        contexts = frame.call_contexts
        if monitor := self._host.monitor:
            instruction = monitor.substitutes.get(instruction, instruction)
        if instruction.needs_run and instruction not in contexts:
            contexts[instruction] = CallContext(self.step, self.execution, instruction.call, frame.cancellation)
        profile = self._debugger.profile
        start_time = time.perf_counter() if profile else 0
        if instruction.needs_lock:
            with atomic_operator_lock:
                work = self._apply(instruction, contexts)
        elif instruction.donatable_slots or self._host.shared_buffers:
            work = self._apply_with_donation(instruction, contexts)
        else:
            work = self._apply(instruction, contexts)
        if profile:
            seconds = time.perf_counter() - start_time
            profile.interpreted_seconds[instruction.call] += seconds
            frame.profiled_seconds += seconds
        return work

    def _apply_with_donation(self, instruction: Apply, contexts: Mapping[Apply, CallContext]) -> float:
        slots = self._slots
        try:
            array_ids = [
                id(get_parts(slots[index].value)[0])
                for index in instruction.donatable_slots
                if owns_buffer(slots[index])
            ]
            if shared_buffers := self._host.shared_buffers:
                donation.shares_buffers = True
                array_ids += shared_buffers.keys() & [id(slots[index].value) for index in instruction.writes]
            donation.array_ids = array_ids
            return self._apply(instruction, contexts)
        finally:
            donation.array_ids = ()
            donation.shares_buffers = False

    def _apply(self, instruction: Apply, contexts: Mapping[Apply, CallContext]) -> float:
        slots = self._slots
        values: list[Any] = []
        element_count = 0
        for slot_index in instruction.reads:
            value = slots[slot_index].value
            if type(value) is np.ndarray:
                element_count += value.size
            elif value is None and instruction.call.operator.takes != "unset":
                call = instruction.call
                raise make_unset_blob_error(call.reads[len(values)], slots[slot_index], format_call_location(call))
            elif isinstance(value, RemoteValue):
                value = value.to_host()
            values.append(value)
        try:
            if instruction.needs_run:
                results = instruction.function(*values, run=contexts[instruction])
            else:
                results = instruction.function(*values)
        except Exception as error:
            raise make_operator_error(instruction.call, values, error, self._host.connections) from None
        for slot_index, result in zip(instruction.writes, results):  # noqa: B905
            if result is not UNCHANGED:
                slots[slot_index].value = result
        return 1 + element_count / ELEMENTS_PER_OPERATOR

    # The baseline tier

    def _try_baseline(self, frame: _ThreadFrame, header_pc: int, work: float) -> tuple[int, float] | None:
        """Run iterations as generated Python if possible. Return the new pc and `work`, or None if none has run."""
        loop = frame.cfg.instructions[header_pc].loop
        nest = frame.baseline.record_iteration(loop, work) if loop else None
        if loop is None or nest is None or self._debugger.is_active or self._successor or self._host.shared_buffers:
            return None
        if frame.tiering and frame.tiering.has_native_code(nest.loop):
            return None
        if self._should_move_to_host_thread(frame, loop):  # its work was unknown until this iteration was recorded
            return None
        version = frame.baseline.find_version(nest, loop)
        if version is None:
            return None
        fuel = self._host.monitor.limit_iterations(nest.fuel) if self._host.monitor else nest.fuel
        pc, iteration_count = self._call_loop_version(version, frame, header_pc, fuel)
        if not iteration_count:
            return None

        work += frame.baseline.record_generated_iterations(nest, iteration_count)
        if frame.tiering:
            frame.tiering.policy.count_skipped_misses(nest.loop, iteration_count)
        if self._safepoint_lock.is_requested or frame.cancellation.is_set:
            self._poll_safepoint(frame.cfg, pc, frame.cancellation)
        return pc, work

    def _call_loop_version(self, version: LoopVersion, frame: _ThreadFrame, pc: int, fuel: int) -> tuple[int, int]:
        """Run the generated function of a loop nest. Return the pc at its exit, and its iteration count."""
        instructions: list[Any] = frame.cfg.instructions
        cancellation = frame.cancellation
        monitor = self._host.monitor

        def execute_operator(operator_pc: int) -> bool:
            """Return whether the generated function must exit."""
            self._execute_operator(instructions[operator_pc], frame)
            if monitor and monitor.is_requested:
                return True
            return bool(cancellation.is_set or self._debugger.is_active or self._successor or self._host.shared_buffers)

        def evaluate_branch(branch_pc: int, value: Any) -> bool:
            return self._evaluate_branch(instructions[branch_pc], frame.cfg, value)

        # Without callouts, visible blobs are in local variables, so an interrupt must wait for the next iteration.
        exit_requests = frame.host_slice.exit_requests if frame.host_slice else ()
        deferral = contextlib.nullcontext(exit_requests) if version.has_callouts else interrupts.defer_interrupts()
        profile = self._debugger.profile
        profiling = _profile_version(profile, version, frame) if profile else contextlib.nullcontext()
        with deferral as pending_interrupts, profiling:
            exit_flags = (self._safepoint_lock, cancellation, self._debugger, pending_interrupts)
            pc, remaining_fuel = version.function(self._slots, pc, fuel, exit_flags, execute_operator, evaluate_branch)
        return pc, fuel - remaining_fuel

    # Safepoints

    def _should_yield(self, frame: _ThreadFrame) -> bool:
        """Return whether native code must exit to the interpreter at the end of its time slice."""
        is_safepoint_requested = self._safepoint_lock.is_requested or frame.cancellation.is_set
        is_slice_over = frame.host_slice is not None and bool(frame.host_slice.exit_requests)
        return is_safepoint_requested or is_slice_over or self._debugger.is_active or self._successor is not None

    def _poll_safepoint(self, cfg: ControlFlowGraph, pc: int, cancellation: CancellationToken) -> None:
        """Let waiting threads feed and fetch, and raise `Cancelled` if this thread must exit."""
        if cancellation.is_set:
            raise Cancelled
        if cfg is self.step.cfg:
            self._main_pc = pc
        self._safepoint_lock.release_shared()
        self._safepoint_lock.acquire_shared()
        if cancellation.is_set:
            raise Cancelled

    def _poll_debugger(self, frame: _ThreadFrame, pc: int) -> bool:
        """Pause before `pc` if requested. Return whether the thread must move to the successor there."""
        instruction = frame.cfg.instructions[pc]
        while not self._successor and self._debugger.should_pause_at(instruction):
            assert isinstance(instruction, Apply)
            self._pause_thread(PausePoint(instruction, self._slots, frame.cfg, pc), frame.cancellation)
        return self._successor is not None and instruction.is_original

    def _pause_thread(self, pause_point: PausePoint, cancellation: CancellationToken) -> None:
        self._poll_safepoint(pause_point.cfg, pause_point.pc, cancellation)
        with self._safepoint_lock.suspend_shared():
            with self._safepoint_lock.acquire_exclusive():
                for connection in self._host.connections.values():
                    connection.suspend()
            self._debugger.wait_until_resumed(pause_point, lambda: cancellation.is_set or self._successor is not None)
            if cancellation.is_set:
                raise Cancelled
            with self._safepoint_lock.acquire_exclusive():
                for connection in self._host.connections.values():
                    connection.resume()
        if self._host.monitor:
            self._host.monitor.notify_resumed(pause_point.pc)


@contextlib.contextmanager
def _profile_version(profile: Profile, version: LoopVersion, frame: _ThreadFrame) -> Iterator[None]:
    profile.baseline.enter_function(version.function, frame.cfg)
    start_time = time.perf_counter() - frame.profiled_seconds
    try:
        yield
    finally:
        profile.baseline.exit_function(time.perf_counter() - frame.profiled_seconds - start_time)


def _find_pcs_without_safepoint(cfg: ControlFlowGraph, region_exit: Exit) -> range:
    """Return the rest of the iteration after a deoptimization, if native code may have skipped stores before it."""
    loop = cfg.instructions[region_exit.pc].loop
    if region_exit.cause is ExitCause.DEOPTIMIZE and loop and loop in cfg.branchless_counted_loops:
        return range(region_exit.pc + 1, loop.end_pc)
    return range(0)
