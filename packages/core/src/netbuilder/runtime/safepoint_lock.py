"""The readers-writer lock between the executing threads of a workspace and the threads that feed or fetch."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from netbuilder.errors import RunError

from . import interrupts

T = TypeVar("T")


class SafepointLock:
    """Executing threads hold this lock shared, and release it at safepoints. Feeds and fetches hold it exclusively.

    It is phase-fair: the two modes alternate, so a thread that fetches in a tight loop cannot starve a run.
    """

    def __init__(self) -> None:
        self.is_requested = False  # the executing threads must release it at their next safepoint
        self._mutex = threading.Lock()
        self._state_changed = threading.Condition(self._mutex)
        # The following hold thread ids.
        self._shared_holders: set[int] = set()
        self._shared_waiters: set[int] = set()
        self._admitted_waiters: set[int] = set()  # the shared waiters that precede the next exclusive holder
        self._exclusive_requesters: set[int] = set()  # including the holder
        self._exclusive_holder: int | None = None
        self._forking_threads: set[int] = set()

    def acquire_shared(self) -> None:
        thread_id = threading.get_ident()
        if self._exclusive_holder == thread_id:
            raise RunError("a program cannot run on a thread that is inside `Workspace.paused()`")
        with self._mutex:
            if not self.is_requested:
                self._shared_holders.add(thread_id)
                return
            self._shared_waiters.add(thread_id)
            try:
                self._state_changed.wait_for(lambda: self._can_acquire_shared(thread_id))
                self._shared_holders.add(thread_id)
            finally:
                self._shared_waiters.discard(thread_id)
                self._admitted_waiters.discard(thread_id)

    def _can_acquire_shared(self, thread_id: int) -> bool:
        return not self._forking_threads and (thread_id in self._admitted_waiters or not self._exclusive_requesters)

    def release_shared(self) -> None:
        """Release the shared lock, if the current thread holds it."""
        with self._mutex:
            self._shared_holders.discard(threading.get_ident())
            if self.is_requested:
                self._state_changed.notify_all()

    def is_held_shared(self) -> bool:
        """Return whether the current thread holds the lock shared."""
        return threading.get_ident() in self._shared_holders

    def is_held_exclusively(self) -> bool:
        """Return whether the current thread holds the lock exclusively."""
        return self._exclusive_holder == threading.get_ident()

    @contextlib.contextmanager
    def suspend_shared(self) -> Iterator[None]:
        """Release the shared lock during the block, in which an executing thread waits."""
        self.release_shared()
        try:
            yield
        finally:
            self.acquire_shared()

    @contextlib.contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        """Hold the lock exclusively during the block: no thread executes, and every slot has its current value."""
        thread_id = threading.get_ident()
        if self._exclusive_holder == thread_id:
            yield
            return
        if thread_id in self._shared_holders:
            with self.suspend_shared(), self.acquire_exclusive():
                yield
            return
        try:
            with self._mutex:
                self._exclusive_requesters.add(thread_id)
                self.is_requested = True
                interrupts.call_interruptibly(self._state_changed.wait_for, self._can_acquire_exclusive)
                self._exclusive_holder = thread_id
            yield
        finally:
            with self._mutex:
                self._exclusive_requesters.discard(thread_id)
                self.is_requested = bool(self._exclusive_requesters or self._forking_threads)
                if self._exclusive_holder == thread_id:
                    self._exclusive_holder = None
                    self._admitted_waiters = set(self._shared_waiters)
                self._state_changed.notify_all()

    def _can_acquire_exclusive(self) -> bool:
        return not (self._exclusive_holder or self._shared_holders or self._admitted_waiters)

    def call_exclusively(self, function: Callable[[Any], T], argument: Any) -> T:
        """Return `function(argument)`, called with exclusive access. This has a fast path for an uncontended lock."""
        with self._mutex:
            if not (self._shared_holders or self._exclusive_requesters):
                return function(argument)
        with interrupts.defer_interrupts(), self.acquire_exclusive():
            return function(argument)

    def before_fork(self) -> None:
        """Wait until the other executing threads are at safepoints, and keep them there. Exclusive access continues."""
        thread_id = threading.get_ident()
        with self._mutex:
            self._forking_threads.add(thread_id)
            self.is_requested = True
            self._state_changed.wait_for(lambda: self._shared_holders <= self._forking_threads)

    def after_fork_in_parent(self) -> None:
        with self._mutex:
            self._forking_threads.discard(threading.get_ident())
            self.is_requested = bool(self._exclusive_requesters or self._forking_threads)
            self._state_changed.notify_all()

    def after_fork_in_child(self) -> None:
        self._mutex = threading.Lock()
        self._state_changed = threading.Condition(self._mutex)
        self._shared_holders &= {threading.get_ident()}
        if not self.is_held_exclusively():
            self._exclusive_holder = None
        self._exclusive_requesters &= {self._exclusive_holder}
        self._shared_waiters.clear()
        self._admitted_waiters.clear()
        self._forking_threads.clear()
        self.is_requested = bool(self._exclusive_requesters)
