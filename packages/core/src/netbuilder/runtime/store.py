"""The state that the runs of one workspace share."""

import pathlib
import secrets
import threading
from collections.abc import Collection
from typing import Any, Protocol

from netbuilder import forking
from netbuilder.process_state import LRUCache
from netbuilder.values.slots import BlobSlot

from .compilation_state import CompilationState
from .deadlock import MonitoredRun
from .debugger import DebugController
from .links import Links
from .plan_snapshot import PlanSnapshot
from .plan_source import PlanSource
from .safepoint_lock import SafepointLock

_MAX_COMPILATION_STATES = 32
# A thread that holds a run's lock may be waiting for the thread that forks.
_RUN_LOCK_TIMEOUT_SECONDS = 10


class LiveRun(MonitoredRun, Protocol):
    """A run that has started and not ended, as the workspace and its other runs see it."""

    source: PlanSource
    snapshot: PlanSnapshot  # of the instrumented plan
    lock: threading.RLock
    debugger: DebugController

    @property
    def interface_blobs(self) -> Collection[str]:
        """The blobs that it loads from Python objects or writes back to them."""

    def owns_blob(self, name: str) -> bool: ...

    def stop(self) -> None: ...

    def abandon(self) -> None: ...


class Store:
    """The blobs, live runs, random seed and compilation states of a workspace."""

    def __init__(self, backend: str | None) -> None:
        self.backend = backend
        self.slots: dict[str, BlobSlot] = {}
        self.safepoint_lock = SafepointLock()
        self.links = Links(self)
        self.root_directory = pathlib.Path()
        self.live_runs: list[LiveRun] = []
        self.compilation_states = LRUCache[bytes, CompilationState](_MAX_COMPILATION_STATES)  # by `PlanSnapshot.key`
        self.seed = secrets.randbits(64)  # the seed of the latest stream that had none of its own
        self.user_seed: int | None = None  # the argument of `Workspace.seed`
        self.stream_offset = 0  # the default of `random_streams.stream_offset`
        self._runs_locked_for_fork: dict[int, list[LiveRun]] = {}  # by the id of the forking thread
        forking.register_participant(self)

    def allocate_seed(self) -> int:
        self.seed += 1
        return self.seed

    def get_slot(self, name: str) -> BlobSlot:
        """Return the slot of blob `name`, and create the blob if it does not exist."""
        return self.slots.get(name) or self.slots.setdefault(name, BlobSlot())

    def get_value(self, name: str) -> Any:
        """Return the value of blob `name`, or None if it is unset or does not exist."""
        slot = self.slots.get(name)
        return slot.value if slot else None

    def is_owned_by_run(self, name: str) -> bool:
        """Return whether a live run may write blob `name`."""
        return bool(self.live_runs) and any(run.owns_blob(name) for run in self.live_runs.copy())

    def before_fork(self) -> None:
        """Pause the live runs, so that the child gets current values, and no lock or library is in use."""
        locked_runs = self._runs_locked_for_fork[threading.get_ident()] = []
        for run in list(self.live_runs):
            if run.lock.acquire(timeout=_RUN_LOCK_TIMEOUT_SECONDS):
                locked_runs.append(run)
        self.safepoint_lock.before_fork()

    def after_fork_in_parent(self) -> None:
        self.safepoint_lock.after_fork_in_parent()
        for run in self._runs_locked_for_fork.pop(threading.get_ident(), []):
            run.lock.release()

    def after_fork_in_child(self) -> None:
        self._runs_locked_for_fork.clear()
        self.safepoint_lock.after_fork_in_child()
        for run in list(self.live_runs):
            run.abandon()
