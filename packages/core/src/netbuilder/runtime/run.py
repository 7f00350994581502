"""The life cycle of a plan's run on a workspace."""

import contextvars
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netbuilder.errors import HostCallError, RunError
from netbuilder.process_state import instrumentation, run_registry_lock
from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.program_ir.lowering import Executable
from netbuilder.values.borrowing import copy_if_borrowed
from netbuilder.values.slots import BlobSlot

from . import interrupts
from .activity import Activity, collect_activity
from .backends import select_backend
from .bound_step import BoundStep, StepExecution
from .cancellation import CancellationToken, Cancelled
from .compilation_state import CompilationState
from .conflicts import check_write_conflicts
from .deadlock import DeadlockDetector
from .debugger import DebugController
from .direct_entry import DirectEntry
from .host_access import HostAccess
from .host_thread import HostThread, adopt_context
from .instrumentation import InstrumentedPlan
from .interpreter import Interpreter
from .plan_snapshot import PlanSnapshot
from .plan_source import PlanSource
from .progress import Progress
from .random_streams import create_stream_state, stream_offset
from .store import LiveRun, Store
from .tiering import TieringController

_STOP_POLL_SECONDS = 0.001

# Called at the end of a run, before any other run can write its blobs. The argument returns a blob's value by name.
EndCallback = Callable[[Callable[[str], Any]], None]


class _ActiveStep(NamedTuple):
    """The top-level step that is running."""

    step_index: int
    executable: Executable
    interpreter: Interpreter


class Run:
    """Executes a plan, any number of times. Its random streams and hotness counters persist between executions.

    Each execution has an identity object, so that cleanup after an interrupt cannot affect a later execution.
    """

    snapshot: PlanSnapshot  # of the instrumented plan
    _plugin_blobs: dict[str, BlobSlot]

    def __init__(
        self, source: PlanSource, store: Store, backend: str | None = None, has_direct_entry: bool = False
    ) -> None:
        self.source = source
        self.interface_blobs = {name for interface in source.interfaces for name in interface.blob_names}
        self.compilation_state = CompilationState()
        self.debugger = DebugController()
        self.lock = threading.RLock()  # held while a step is bound or replaced
        self.streams: dict[str, BlobSlot] = {}  # the state of each random stream
        self.was_stopped = False
        self.is_background = False  # the notebook executes other code while it runs
        self.keeps_buffers = False  # those of native code that runs the whole program, for the next execution
        self.host_thread: HostThread | None = None
        self.on_end: EndCallback | None = None

        self._store = store
        self._stream_offset = stream_offset.get() or store.stream_offset
        self._selection = select_backend(backend or store.backend)._replace(has_direct_entry=has_direct_entry)
        self._cancellation = CancellationToken()
        self._interpreters: dict[Executable, Interpreter] = {}
        self._active_step: _ActiveStep | None = None
        self._identity: object = None  # of the latest execution
        self._host: HostAccess | None = None  # of the live execution
        self._private_copies: dict[str, BlobSlot] = {}  # of the blobs that another run is writing
        self._instrumentation_version = instrumentation.version
        self._install_plan(InstrumentedPlan(source, store, self._selection.compile_eagerly))

    # Execution

    def execute(self, identity: object = None) -> None:
        """Run until the plan ends or `stop` is called. Pass the `identity` of an earlier call of `register`, if any."""
        identity = identity or object()
        context = contextvars.copy_context()  # so that no tracing graph stays active after an interrupt
        try:
            has_called_user_code = context.run(self._execute_steps, identity)
            if has_called_user_code:
                adopt_context(context)
            return
        except KeyboardInterrupt:  # it may have arrived during the cleanup
            self._store.safepoint_lock.release_shared()
            self.unregister(identity)
            raise
        except HostCallError as error:
            cause = error.cause
        raise cause  # outside the handler, so that the wrapper does not become its `__context__`

    def _execute_steps(self, identity: object) -> bool:
        """Return whether the execution has called user code."""
        if self._stream_offset:
            stream_offset.set(0)  # for the runs that Python operators create
        try:
            if self._identity is not identity:
                self.register(identity)
            host = self._host
            assert host
            instrumentation.live_runs[self] = None
            if self._instrumentation_version != instrumentation.version:
                self.reinstrument()
            for callback in self._start_callbacks:
                callback()
            self._begin_compilation_state(host)
            for name, array in self.source.captured.items():
                self._store.get_slot(name).value = array
            for step_index in range(self.snapshot.step_count):
                self._enter_step(step_index, host).run()
            host.has_finished = True
            return host.has_called_user_code
        except Cancelled:
            self.was_stopped = True
            return False
        finally:
            try:
                if self._identity is identity:
                    self.compilation_state.end_time = time.perf_counter()
                    self._close_host()
                    if self.on_end:
                        with self._store.safepoint_lock.acquire_exclusive():
                            self.on_end(self._get_value)
            finally:
                self.unregister(identity)

    def _get_value(self, name: str) -> Any:
        slot = self._private_copies.get(name) or self._store.slots.get(name)
        return slot.value if slot else None

    def _begin_compilation_state(self, host: HostAccess) -> None:
        """Look up the workspace's compilation state for this plan, and start its record of this execution."""
        states = self._store.compilation_states
        key = self.source.snapshot.key
        state = self.compilation_state = states.get(key) or states.add(key, CompilationState())
        if not self._interpreters:
            state.backend = self._selection.backend
            state.compile_eagerly = self._selection.compile_eagerly
            state.clear_code()
        state.profile = self.debugger.profile
        state.host_call_seconds = host.call_seconds
        state.start_time = time.perf_counter()
        state.end_time = None

    def _enter_step(self, step_index: int, host: HostAccess) -> Interpreter:
        with self.lock:
            plugin_blobs = self._plugin_blobs
            existing_blobs = {*self._store.slots, *plugin_blobs} if plugin_blobs else self._store.slots
            executable = self.snapshot.get_executable(step_index, existing_blobs)
            if executable not in self._interpreters:
                self._interpreters[executable] = self._create_interpreter(executable, {})
            interpreter = self._interpreters[executable]
            interpreter.attach(StepExecution(self._identity, self.source.confined_nets, host, DeadlockDetector()))
            for name in executable.step_ir.iteration_counters:
                interpreter.step.get_slot(name).value = 0
            self._active_step = _ActiveStep(step_index, executable, interpreter)
        return interpreter

    def stop(self) -> None:
        """Cancel the run at its next safepoint. Wait for that, unless the run `depends_on_current_thread`."""
        while self in self._store.live_runs:
            self._cancellation.set()
            if self.depends_on_current_thread():
                return
            if self.host_thread and self.host_thread.is_current_thread():
                with interrupts.defer_interrupts():
                    self.host_thread.serve_request(_STOP_POLL_SECONDS)
            else:
                time.sleep(_STOP_POLL_SECONDS)

    def create_direct_entry(self) -> DirectEntry | None:
        """Return a faster way to repeat the latest execution, if one compiled region has run all of it."""
        is_instrumented = self.snapshot is not self.source.snapshot
        if is_instrumented or self.streams or self.snapshot.step_count != 1 or len(self._interpreters) != 1:
            return None
        (interpreter,) = self._interpreters.values()
        tiering = interpreter.get_tiering(interpreter.step.cfg)
        return tiering.create_direct_entry() if tiering else None

    # Membership in the live runs of the workspace

    def register(self, identity: object) -> None:
        """Join the live runs, and load the inputs. Blobs that another run is writing are read from private copies."""
        store = self._store
        with run_registry_lock:
            if self in store.live_runs:
                raise RunError(f"{self.snapshot.plan.name!r} is in a run that has not ended. Wait for that run")
            if store.live_runs:
                check_write_conflicts(self, store)
            other_runs = store.live_runs.copy()
            self._identity = identity
            store.live_runs.append(self)
        if store.links:
            store.links.pull(self.snapshot.read_blobs)
        snapshot_names = self._copy_contended_blobs(other_runs) if other_runs or self._private_copies else set()
        host = self._host = HostAccess(store, self._private_copies, snapshot_names)
        host.is_background = self.is_background
        host.host_thread = self.host_thread
        if self.source.interfaces:
            with interrupts.defer_interrupts():
                host.open(self.source.interfaces)

    def _copy_contended_blobs(self, other_runs: Sequence[LiveRun]) -> set[str]:
        """Create private slots for the blobs that `other_runs` write or load. Return the names of the written ones."""
        slots = self._store.slots
        used_blobs = self.snapshot.read_blobs | self.interface_blobs
        written_blobs = {name for run in other_runs for name in run.snapshot.written_blobs & used_blobs}
        loaded_blobs = {name for run in other_runs for name in self.interface_blobs.intersection(run.interface_blobs)}
        self._interpreters.clear()
        with self._store.safepoint_lock.acquire_exclusive():
            self._private_copies = {
                name: BlobSlot(copy_if_borrowed(slots[name].value))
                for name in written_blobs | loaded_blobs
                if name in slots
            }
        return written_blobs

    def unregister(self, identity: object) -> None:
        """Undo `register`, which may be incomplete. This is idempotent."""
        with self.lock:
            if self._identity is identity:
                self._close_host()
                self._active_step = None
                self._cancellation.is_set = False
                instrumentation.live_runs.pop(self, None)
                if self in self._store.live_runs:
                    self._store.live_runs.remove(self)

    def abandon(self) -> None:
        """Mark the run as stopped in a forked child, which does not have its threads."""
        self.lock = threading.RLock()
        self.debugger = DebugController()
        self.was_stopped = True
        self._interpreters.clear()
        self._host = None
        self.unregister(self._identity)

    def _close_host(self) -> None:
        """Write the blobs back to the Python objects of the interfaces, and to the linked variables."""
        host = self._host
        store = self._store
        if host and (host.connections or store.links):
            with interrupts.defer_interrupts(), store.safepoint_lock.acquire_exclusive():
                try:
                    host.close()
                finally:
                    self._host = None
                    store.links.push(self.snapshot.written_blobs)
        self._host = None

    # Binding blobs to slots

    def reinstrument(self) -> None:
        """Apply the plugins' current instrumentation. If a step is running, replace it on the stack."""
        with self.lock:
            version = instrumentation.version
            new_plan = InstrumentedPlan(self.source, self._store, self._selection.compile_eagerly)
            self._instrumentation_version = version
            is_same_code = new_plan.snapshot is self.snapshot and new_plan.state == self._plugin_blobs
            if is_same_code and new_plan.create_monitor == self._create_monitor:
                return
            if self._active_step:
                self._replace_active_step(self._active_step, new_plan)
            else:
                self._install_plan(new_plan)

    def _install_plan(self, plan: InstrumentedPlan) -> None:
        self.snapshot = plan.snapshot
        self._plugin_blobs = plan.state
        self._create_monitor = plan.create_monitor
        self._start_callbacks = plan.start_callbacks
        self._interpreters.clear()

    def _replace_active_step(self, active_step: _ActiveStep, new_plan: InstrumentedPlan) -> None:
        step_index, old_executable, old_interpreter = active_step
        assumptions = old_executable.step_ir.assumed_existence
        blobs_at_start = {name for name in list(self._store.slots) if assumptions.get(name, True)}
        # This raises if the instrumented step is invalid, so it comes before any change.
        executable = new_plan.snapshot.get_executable(step_index, blobs_at_start | new_plan.state.keys())

        self._install_plan(new_plan)
        self.compilation_state.clear_code()
        old_step = old_interpreter.step
        interpreter = self._create_interpreter(
            executable, dict(zip(old_step.cfg.blob_names, old_step.slots, strict=True))
        )
        old_interpreter.replace_on_stack(interpreter)
        self._active_step = _ActiveStep(step_index, executable, interpreter)

    def unbind_slots(self) -> None:
        """Look up the slots again in the next execution, because blob names have been bound to other slots."""
        with self.lock:
            self._interpreters.clear()

    def reseed(self) -> None:
        """Give each stream that has no seed of its own a new one from the workspace."""
        for executable in self._interpreters:
            for name, seed in executable.step_ir.streams.items():
                if seed is None:
                    self.streams[name].value = create_stream_state(None, self._stream_offset, self._store)

    def _create_interpreter(self, executable: Executable, inherited_slots: Mapping[str, BlobSlot]) -> Interpreter:
        """Bind the blobs of `executable`. `inherited_slots` are those of the step that it replaces on the stack."""
        slots = self._bind_slots(executable, inherited_slots)
        for name in executable.step_ir.created_blobs:
            if name not in self._plugin_blobs:
                self._store.get_slot(name)
        state = self.compilation_state
        if not self.source.interfaces:  # those read each variable at the end
            state.demanded_slots.setdefault(executable.cfg, set())
        state.cfgs.extend(executable.cfg.iter_thread_graphs())
        default_selection = self._selection  # so that the closure has no reference cycle through `self`

        def create_tiering(cfg: ControlFlowGraph) -> TieringController | None:
            selection = default_selection.select_for_thread(cfg)
            return TieringController(cfg, slots, selection, state) if selection.backend else None

        plugin_slots = set(self._plugin_blobs.values())
        step = BoundStep(
            executable.cfg, slots, self._store, self._cancellation, self.debugger, self._create_monitor, plugin_slots
        )
        return Interpreter(step, create_tiering, self.keeps_buffers)

    def _bind_slots(self, executable: Executable, inherited_slots: Mapping[str, BlobSlot]) -> list[BlobSlot]:
        plugin_blobs = self._plugin_blobs
        stream_seeds = executable.step_ir.streams
        constants = executable.cfg.constants
        slots = []
        for slot_index, name in enumerate(executable.cfg.blob_names):
            if name in plugin_blobs:
                slot = plugin_blobs[name]
            elif name in stream_seeds:
                slot = self._get_stream_slot(name, stream_seeds[name])
            elif name not in executable.private_blobs:
                slot = self._private_copies.get(name) or self._store.get_slot(name)
            elif name in inherited_slots and slot_index not in constants:
                slot = inherited_slots[name]
            else:
                slot = BlobSlot(0 if name in executable.step_ir.iteration_counters else constants.get(slot_index))
            slots.append(slot)
        return slots

    def _get_stream_slot(self, name: str, seed: int | None) -> BlobSlot:
        if name not in self.streams:
            self.streams[name] = BlobSlot(create_stream_state(seed, self._stream_offset, self._store))
        return self.streams[name]

    # Queries from other threads

    def owns_blob(self, name: str) -> bool:
        """Return whether this run may write the blob, so that a link must neither change nor read it."""
        return self._host is not None and (name in self.interface_blobs or name in self.snapshot.written_blobs)

    def uses_value(self, value: object) -> bool:
        """Return whether `value` is in a blob of the workspace that this run reads."""
        return any(self._get_value(name) is value for name in self.snapshot.read_blobs)

    def may_start_runs(self) -> bool:
        """Return whether it has callbacks, or runs on the caller's thread, which continues with user code."""
        has_own_thread = self.debugger.can_pause
        return self.snapshot.calls_python or not has_own_thread

    def depends_on_current_thread(self) -> bool:
        """Return whether the current thread is inside an operator of this run, or has paused the workspace."""
        if self.host_thread and self.host_thread.is_inside_call():
            return True
        detector = self.get_deadlock_detector()
        return self._store.safepoint_lock.is_held_exclusively() or bool(detector and detector.is_run_thread())

    def get_deadlock_detector(self) -> DeadlockDetector | None:
        active_step = self._active_step
        return active_step.interpreter.execution.deadlock_detector if active_step else None

    def get_progress(self) -> Progress | None:
        """Return the progress of the outermost counted loop that the main thread is in."""
        with self._store.safepoint_lock.acquire_exclusive():
            active_step = self._active_step
            return active_step.interpreter.read_progress() if active_step else None

    def get_activity(self) -> Activity:
        active_step = self._active_step
        if active_step is None:
            return Activity([], [])
        return collect_activity(active_step.interpreter.step, active_step.interpreter.execution.deadlock_detector)

    def describe_blocked_threads(self) -> list[str]:
        """Describe the wait of each thread if all of them are blocked. Otherwise return an empty list."""
        detector = self.get_deadlock_detector()
        return sorted(wait.describe() for wait in detector.get_waits_if_blocked()) if detector else []
