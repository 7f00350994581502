"""The interface of the current run, which an operator with effects receives as its parameter `run`."""

import pathlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

# A result that leaves its output blob unchanged.
UNCHANGED: Any = object()


class RunContext(Protocol):
    """The services of the run, for one call of an operator."""

    identity: object  # the same object for all operators of one run

    @property
    def inputs(self) -> Sequence[str]:
        """The names of the operator's input blobs."""

    @property
    def outputs(self) -> Sequence[str]:
        """The names of the operator's output blobs."""

    def state(self, create: Callable[[], T]) -> T:
        """Return an object that persists between calls of this operator. Each instance of a step has its own."""

    def path(self, name: str, is_absolute: bool = False) -> pathlib.Path:
        """Resolve the file `name`, relative to the workspace's root directory unless `is_absolute`."""

    def names(self, include_shared: bool = True) -> list[str]:
        """Return the names of the visible blobs. Without `include_shared`, only those of the child workspace."""

    def peek(self, blob: str) -> Any:
        """Return the value of `blob` without copying it."""

    def put(self, blob: str, value: Any) -> None:
        """Store `value` in `blob` without copying it."""

    def call_host(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Run the Python call for which staging emitted this operator, and return the values of its outputs."""

    def halt(self, reason: str, pause: bool = False) -> None:
        """End the run after this operator, without an error. With `pause`, pause it if it can be resumed."""

    def idle(self) -> AbstractContextManager[None]:
        """Return a context for a long operation, in which other threads can feed and fetch blobs."""

    def wait(
        self,
        condition: threading.Condition,
        is_ready: Callable[[], Any],
        description: str,
        owner: object,
        timeout: float | None,
        /,
    ) -> bool:
        """Wait until `is_ready()` and return True, or return False after `timeout` seconds.

        The caller must not hold `condition`. Cancellation and a detected deadlock end the wait with an exception.
        `description` completes the phrase "waits to ...". `owner` is the `identity` of the run that created the
        awaited object.
        """
