"""The messages between the driver, which is the process of the session, and a node."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from netbuilder.errors import NetBuilderError, RunError, combine_error_types
from netbuilder.extend.values import ValueType

from .write_log import VectorClock


class QueueShape(NamedTuple):
    capacity: int
    blob_count: int


class SharedQueue(NamedTuple):
    """A queue that several nodes use in one run."""

    name: str
    owner: str  # the node that stores its records
    shape: QueueShape | None  # None if the queue exists before the run
    node_counts: Mapping[str, int]  # the number of nodes with "readers", and with "writers"

    @property
    def counter_names(self) -> list[str]:
        """The blobs in which each node counts its own readers and writers."""
        return [f"{self.name}/readers", f"{self.name}/writers"]

    def is_stored_on(self, node: str) -> bool:
        """Return whether the queue is an ordinary blob of `node`, and not one that lasts only for the run."""
        return self.shape is None and self.owner == node


class RunRequest(NamedTuple):
    """Everything that one node needs for one run."""

    plan: bytes
    confined_net_names: list[str]
    retained_names: list[str]  # the node's blobs that are still current; it removes the others
    new_values: dict[str, bytes]
    queues: list[SharedQueue]
    callbacks: bytes  # the functions of Python operators, from `closure_state.OriginalObjects`
    plugin_functions: bytes
    settings: tuple[Any, ...]
    logged_writes: set[str]  # the blobs that other nodes may write too


class NodeFailure(NamedTuple):
    """An exception on a node, in a form that can always be pickled."""

    builtin_type: type[BaseException]
    message: str
    origin: Any

    @staticmethod
    def from_exception(error: BaseException) -> "NodeFailure":
        builtin_types = (base for base in type(error).__mro__ if base.__module__ == "builtins")
        builtin_type = next(base for base in builtin_types if base is not RuntimeError)  # a base of every RunError
        message = str(error) if isinstance(error, NetBuilderError) else repr(error)
        return NodeFailure(builtin_type, message, getattr(error, "origin", None))

    def to_exception(self, node: str) -> Exception:
        error = combine_error_types(RunError, self.builtin_type)(f"{self.message}\n  on node {node!r}")
        error.origin = self.origin
        return error


class RunStatus(NamedTuple):
    state: str  # as `RunHandle.status`
    failure: NodeFailure | None
    stdout: str  # printed since the previous status
    blocked_threads: list[str]  # what each thread waits for, if all are blocked
    transfer_count: int  # the queue requests of other nodes that this node has completed


class RunResult(NamedTuple):
    """The blobs that a run has written on a node."""

    small_values: dict[str, bytes]
    resident_types: dict[str, ValueType]  # for the values that stay on the node
    write_times: dict[str, VectorClock]  # for the logged writes
    closure_changes: list[bytes]
