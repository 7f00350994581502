"""The implementation of `RunContext`, through which an operator with effects accesses its run."""

import math
import pathlib
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from netbuilder.program_ir.structured import Call, demangle_name
from netbuilder.values import to_host
from netbuilder.values.slots import BlobSlot

from .bound_step import BoundStep, StepExecution
from .cancellation import CancellationToken, Cancelled
from .deadlock import Wait, find_deadlock

T = TypeVar("T")
_POLL_SECONDS = 0.05


class CallContext:
    """The context of `call` on one thread. `RunContext` documents its methods."""

    def __init__(self, step: BoundStep, execution: StepExecution, call: Call, cancellation: CancellationToken) -> None:
        self.identity = execution.run_identity
        self._step = step
        self._execution = execution
        self._call = call
        self._cancellation = cancellation
        self._store = step.store

    @property
    def inputs(self) -> Sequence[str]:
        return list(map(demangle_name, self._call.inputs))

    @property
    def outputs(self) -> Sequence[str]:
        return list(map(demangle_name, self._call.outputs))

    def state(self, create: Callable[[], T]) -> T:
        states = self._step.operator_states
        if self._call not in states:
            states[self._call] = create()
        state: T = states[self._call]
        return state

    def path(self, name: str, is_absolute: bool = False) -> pathlib.Path:
        root_directory = self._store.root_directory
        path = pathlib.Path(name) if is_absolute else root_directory / name.lstrip("/")
        is_confined = self._call.is_confined or self._call.net in self._execution.confined_nets
        if is_confined and not path.resolve().is_relative_to(root_directory.resolve()):
            raise PermissionError(
                f"this net comes from a file, and {name!r} is outside the workspace's root directory, "
                f"{root_directory.resolve()}. If you trust the file, load it with trusted=True"
            )
        return path

    def names(self, include_shared: bool = True) -> list[str]:
        scopes = self._call.scopes
        if scopes and not include_shared:
            return sorted(scopes[0])
        return sorted({*self._store.slots, *(name for scope in scopes for name in scope)})

    def _resolve_slot(self, blob: str) -> BlobSlot:
        for scope in self._call.scopes:
            if blob in scope:
                return self._step.get_slot(scope[blob])
        return self._store.get_slot(blob)

    def peek(self, blob: str) -> Any:
        with self._store.safepoint_lock.acquire_exclusive():
            value = self._resolve_slot(blob).value
            if value is None:
                raise NameError(f"blob {blob!r} has no value")
            return to_host(value)

    def put(self, blob: str, value: Any) -> None:
        with self._store.safepoint_lock.acquire_exclusive():
            self._resolve_slot(blob).set(value)

    def call_host(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._call.host_site is None:
            raise ValueError(f"{self._call.operator.name} has no host call site: only staged code can emit it")
        return self._execution.host.call(self._call.host_site, inputs)

    def halt(self, reason: str, pause: bool = False) -> None:
        debugger = self._step.debugger
        if pause and debugger.can_pause:
            debugger.pause(reason)
        else:
            debugger.reason = reason
            self._step.cancellation.set()

    def idle(self) -> AbstractContextManager[None]:
        return self._store.safepoint_lock.suspend_shared()

    def wait(
        self,
        condition: threading.Condition,
        is_ready: Callable[[], Any],
        operation: str,
        owner: object,
        timeout: float | None,
        /,
    ) -> bool:
        detector = self._execution.deadlock_detector
        thread_id = threading.get_ident()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        with self._store.safepoint_lock.suspend_shared():
            try:
                if timeout is None:
                    wait = Wait(self._call, operation, is_ready, self._get_queue, self.identity, owner)
                    with detector.lock:
                        detector.waits[thread_id] = wait
                while True:
                    with condition:
                        if condition.wait_for(is_ready, min(_POLL_SECONDS, deadline - time.monotonic())):
                            return True
                    if self._cancellation.is_set:
                        raise Cancelled
                    if time.monotonic() >= deadline:
                        return False
                    if timeout is None:
                        self._raise_if_deadlocked()
            finally:
                with detector.lock:
                    detector.waits.pop(thread_id, None)

    def _get_queue(self) -> Any:
        """Return the operator's first input, which is the queue of an operator that blocks."""
        return self._step.get_slot(self._call.inputs[0]).value if self._call.inputs else None

    def _raise_if_deadlocked(self) -> None:
        descriptions = find_deadlock(self._execution.deadlock_detector, list(self._store.live_runs))
        if descriptions:
            advice = "Each queue needs both a writer and a reader, and must be closed when they end"
            raise RuntimeError("deadlock:\n    " + "\n    ".join(descriptions) + f"\n  {advice}")
