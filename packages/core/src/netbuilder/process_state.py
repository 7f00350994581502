"""Mutable state that outlives any workspace, and the containers for such state.

| State | Container | In a forked child |
|---|---|---|
| Open build contexts | `ThreadState`, `ContextStack` | those of the forking thread stay open |
| Caches | `LRUCache`, or `functools.lru_cache` for a pure function | keep their entries |
| Locks | `forking.create_lock` | are released |
| Instrumentation | `instrumentation` | keeps its version; the live runs are stopped |
"""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from netbuilder import forking

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# Held while an operator that is declared atomic runs, on any workspace.
atomic_operator_lock = forking.create_lock()
# Held while a run checks for conflicts and joins the live runs of its workspace.
run_registry_lock = forking.create_lock()


class ThreadState(threading.local):
    """Base class for variables that have one value per thread. Class attributes give the defaults."""

    @contextlib.contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Set the attributes in `values` for the current thread, until the block exits."""
        previous_values = {name: getattr(self, name) for name in values}
        variables = vars(self)  # those of this thread, whichever thread finalizes the generator
        variables.update(values)
        try:
            yield
        except GeneratorExit:
            # An interrupt skipped `__exit__`, and this is garbage collection. An outer block may have restored a value.
            previous_values = {name: previous_values[name] for name in values if variables[name] is values[name]}
            raise
        finally:
            variables.update(previous_values)


class ContextStack(threading.local, Generic[Value]):
    """The context objects that are open on the current thread."""

    def __init__(self) -> None:
        self.items: list[Value] = []  # outermost first

    def push(self, context: Value) -> None:
        self.items.append(context)

    def pop(self) -> Value:
        return self.items.pop()

    def get_innermost(self) -> Value | None:
        return self.items[-1] if self.items else None


class _CacheLock:
    """The lock of all caches. It is reentrant, because garbage collection can run a finalizer that uses a cache."""

    def __init__(self) -> None:
        self.reset()
        forking.call_in_child(self.reset)

    def reset(self) -> None:
        self.lock = threading.RLock()


_caches = _CacheLock()


class LRUCache(Generic[Key, Value]):
    """A thread-safe mapping that evicts the least recently used entry when it exceeds `capacity` entries."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Key, Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: Key) -> Value | None:
        """Return the value for `key` and mark it as the most recently used, or return None."""
        with _caches.lock:
            value = self._entries.get(key)
            if value is not None:
                self._entries.move_to_end(key)
            return value

    def add(self, key: Key, value: Value) -> Value:
        """Store `value` unless another thread has stored one for `key`, and return the stored value."""
        with _caches.lock:
            value = self._entries.setdefault(key, value)
            self._entries.move_to_end(key)
            evicted = self._entries.popitem(last=False) if len(self._entries) > self.capacity else None
        del evicted  # outside the lock, because its finalizers may acquire other locks
        return value

    def list_items(self) -> list[tuple[Key, Value]]:
        """Return the entries, the most recently used first."""
        with _caches.lock:
            return list(reversed(self._entries.items()))

    def clear(self) -> None:
        with _caches.lock:
            evicted, self._entries = self._entries, OrderedDict()
        del evicted


class InstrumentedRun(Protocol):
    def reinstrument(self) -> None:
        """Apply the plugins' current instrumentation, and continue with the result."""


class InstrumentationState:
    """Tracks changes to the operators that plugins insert into programs."""

    def __init__(self) -> None:
        self.version = 0  # a plan that was instrumented at another version is stale
        self.live_runs: dict[InstrumentedRun, None] = {}  # an ordered set


instrumentation = InstrumentationState()


def invalidate_instrumentation() -> None:
    """Instrument the live runs again now, and other programs when they next run."""
    instrumentation.version += 1
    for run in list(instrumentation.live_runs):
        run.reinstrument()
