"""The open interfaces of a run, through which it accesses Python objects and makes host calls."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from typing import Any, TypeVar

import numpy as np

from netbuilder.errors import RunError
from netbuilder.operators.python.objects import HostSite
from netbuilder.values.slots import BlobSlot

from . import interrupts
from .host_thread import HostCallReply, HostThread, adopt_context
from .interface import Connection, Interface
from .monitor import Monitor
from .store import Store

T = TypeVar("T")
_NO_LOCK = contextlib.nullcontext()


class HostAccess:
    """Implements `RunAccess` for one execution of a run. `private_slots` override those of the workspace."""

    def __init__(self, store: Store, private_slots: dict[str, BlobSlot], snapshot_names: Collection[str] = ()) -> None:
        self.links = store.links
        self.snapshot_names = snapshot_names
        self.is_background = False
        self.has_finished = False
        self.has_threads = False  # the running step starts threads
        self.has_called_user_code = False
        self.host_thread: HostThread | None = None
        self.monitor: Monitor | None = None  # of the running step
        self.step_slots: Sequence[BlobSlot] = ()  # of the running step
        self.shared_buffers: dict[int, Any] | None = None  # by id, once `share_buffers` has been called
        self.connections: dict[str, Connection] = {}  # by interface name
        self.call_seconds: dict[HostSite, float] = {}
        self._numpy_error_state = np.geterr()
        self._store = store
        self._private_slots = private_slots

    def open(self, interfaces: Iterable[Interface]) -> None:
        for interface in interfaces:
            self.connections[interface.name] = interface.open(self)

    def close(self) -> None:
        """Close every connection, even if one of them raises."""
        with contextlib.ExitStack() as stack:
            while self.connections:
                _, connection = self.connections.popitem()
                stack.callback(connection.close)

    def replace_monitor(self, monitor: Monitor | None) -> None:
        if self.monitor:
            self.monitor.close()
        self.monitor = monitor

    def call(self, site: HostSite, inputs: Sequence[Any]) -> Sequence[Any]:
        if self.monitor and site in self.monitor.host_sites:
            return self.monitor.call_host(site, inputs, self._call_connection)
        return self._call_connection(site, inputs)

    def _call_connection(self, site: HostSite, inputs: Sequence[Any]) -> Sequence[Any]:
        connection = self.connections.get(site.interface_name)
        if connection is None:
            raise RunError(
                f"this operator calls Python code through the interface {site.interface_name!r}, "
                "which only the original program has, and not a copy of its proto"
            )
        start_time = time.perf_counter()
        try:
            return connection.call(site.site_index, inputs)
        finally:
            self.call_seconds[site] = self.call_seconds.get(site, 0.0) + time.perf_counter() - start_time

    def get_slot(self, blob_name: str) -> BlobSlot:
        return self._private_slots.get(blob_name) or self._store.get_slot(blob_name)

    def has_slot(self, blob_name: str, slot: BlobSlot) -> bool:
        """Return whether `slot` is that of a workspace blob, or of the run's private copy of one."""
        return slot is (self._private_slots.get(blob_name) or self._store.slots.get(blob_name))

    def list_slots(self) -> Iterable[BlobSlot]:
        return [*self._store.slots.values(), *self.step_slots]

    def lock_blobs(self) -> contextlib.AbstractContextManager[None]:
        return self._store.safepoint_lock.acquire_exclusive() if self.has_threads else _NO_LOCK

    def pause_threads(self) -> contextlib.AbstractContextManager[None]:
        return self._store.safepoint_lock.acquire_exclusive()

    def remove_blobs(self, blob_names: Iterable[str]) -> None:
        for name in blob_names:
            if name not in self._private_slots:
                self._store.slots.pop(name, None)

    def share_buffers(self, arrays: Collection[Any]) -> None:
        self.shared_buffers = (self.shared_buffers or {}) | {id(array): array for array in arrays}

    def call_user_code(self, function: Callable[[], Any]) -> Any:
        self.has_called_user_code = True
        safepoint_lock = self._store.safepoint_lock
        was_held = safepoint_lock.is_held_shared()
        safepoint_lock.release_shared()
        try:
            reply = self.host_thread.submit(function) if self.host_thread else None
            if reply is None:
                with np.errstate(**self._numpy_error_state):
                    return interrupts.call_interruptibly(function)
        finally:
            if was_held:
                safepoint_lock.acquire_shared()
        return _unpack_reply(reply)

    def run_on_host_thread(self, function: Callable[[Sized], T], on_timeout: Callable[[], None]) -> T:
        """Execute a time slice of the run where its host calls need no thread switch. See `HostThread.submit_slice`."""
        safepoint_lock = self._store.safepoint_lock

        @np.errstate(all="ignore")
        def execute_slice(exit_requests: Sized) -> T:
            with interrupts.defer_interrupts():
                try:
                    safepoint_lock.acquire_shared()
                    return function(exit_requests)
                finally:
                    safepoint_lock.release_shared()

        assert self.host_thread
        with safepoint_lock.suspend_shared():
            reply = self.host_thread.submit_slice(execute_slice, on_timeout)
        result: T = function(()) if reply is None else _unpack_reply(reply)
        return result


def _unpack_reply(reply: HostCallReply) -> Any:
    adopt_context(reply.context)
    if reply.error is not None:
        raise reply.error
    return reply.result
