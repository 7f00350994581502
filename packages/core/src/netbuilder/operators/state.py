"""Operators that checkpoint the state of blobs that `Save` cannot store, such as queues and open files."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from .checks import describe_value
from .definition import operator


@runtime_checkable
class Stateful(Protocol):
    """A blob value that operators mutate, and whose state a checkpoint includes."""

    def get_state(self) -> dict[str, Any]:
        """Return the current state as named tensors and numbers. No task is running."""

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore an earlier or later result of `get_state`, or raise `ValueError` and change nothing.

        The result may come from an object that the same operator created in another process.
        """


def _require_stateful(value: Any) -> Stateful:
    if not isinstance(value, Stateful):
        raise TypeError(f"expected a queue, a reader or a timer, got {describe_value(value)}")
    return value


@operator(takes="values", traceable=False)
def GetState(value: Any) -> dict[str, Any]:
    """Return the state of a queue, a reader or a timer, for SetState. Checkpoints run it on the node of the blob."""
    return _require_stateful(value).get_state()


@operator(takes="values", outputs=0, traceable=False)
def SetState(value: Any, state: Any) -> tuple[()]:
    """Restore a queue, a reader or a timer to a `state` from GetState."""
    _require_stateful(value).set_state(state)
    return ()
