"""The driver's handle to each node, and proxies for the values that are on nodes."""

import contextlib
import gc
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray
from netbuilder.errors import RunError
from netbuilder.extend.values import RemoteValue, ValueType
from netbuilder.workspace import Workspace
from ray.exceptions import RayActorError

from .connection import NodeDiedError, check_connected
from .node import QUEUE_CONCURRENCY_GROUP, NodeActor
from .pickling import deserialize
from .threads import has_openmp_limit

_QUEUE_THREAD_COUNT = 32  # the threads of each actor that serve the queue requests of other nodes
_START_POLL_SECONDS = 0.1
_ACTOR_CLASS: Any = ray.remote(concurrency_groups={QUEUE_CONCURRENCY_GROUP: _QUEUE_THREAD_COUNT})(NodeActor)  # type: ignore[call-overload]


class NodeHandle:
    """A node's actor, and the driver's record of the values that it has."""

    def __init__(self, name: str, resources: Mapping[str, Any]) -> None:
        self.name = name
        self.resources = dict(resources)
        self.is_alive = True
        self.resident_values: dict[str, Any] = {}  # by blob name, the driver's object for the node's current value
        options = {"num_cpus": 0, "scheduling_strategy": "SPREAD", **resources}
        try:
            self.actor = _ACTOR_CLASS.options(**options).remote(name, options["num_cpus"], has_openmp_limit(options))
        except (TypeError, ValueError) as error:
            raise RunError(f"Ray rejects the options {self.resources} of node {name!r}: {error}") from None

    def wait_until_started(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        reply = self.actor.list_blob_names.remote()
        while not ray.wait([reply], timeout=_START_POLL_SECONDS)[0]:
            if time.monotonic() > deadline:
                self.terminate()
                raise RunError(
                    f"node {self.name!r} has not started after {timeout:g} s. It requests "
                    f"{self.resources or 'no resources'}, and the cluster has {_get_available_resources()} available"
                )
        self.get_result(reply)

    def get_result(self, reply: Any) -> Any:
        """Wait for the result of a call of the actor. Raises `NodeDiedError` if the actor has terminated."""
        try:
            return ray.get(reply)
        except RayActorError as error:
            self.terminate()
            cause = str(error).strip().splitlines()[-1].strip()
            raise NodeDiedError(f"node {self.name!r} has died: {cause}") from None

    def terminate(self) -> None:
        self.is_alive = False
        self.resident_values.clear()
        if ray.is_initialized():
            ray.kill(self.actor)


def _get_available_resources() -> dict[str, float]:
    """Return the cluster's free resources, without those that Ray defines for its own use."""
    resources = ray.available_resources()
    return {name: amount for name, amount in resources.items() if not name.startswith(("node:", "object_store"))}


class NodeValue(RemoteValue):
    """A proxy for a blob's value that is on a node."""

    def __init__(self, node: NodeHandle, name: str, value_type: ValueType) -> None:
        super().__init__(value_type)
        self.node = node
        self._name = name

    def fetch_serialized(self) -> bytes:
        if self.node.resident_values.get(self._name) is not self:
            reason = "has overwritten it" if self.node.is_alive else "has terminated"
            raise RunError(f"this value of {self._name!r} was only on node {self.node.name!r}, which {reason}")
        check_connected()
        blobs: dict[str, bytes] = self.node.get_result(self.node.actor.fetch_blobs.remote([self._name]))
        return blobs[self._name]

    def download(self) -> Any:
        return deserialize(self.fetch_serialized())


def release_values(nodes: Iterable[NodeHandle], should_release: Callable[[str, NodeValue], bool]) -> None:
    """Allow `nodes` to drop the values that `should_release` selects.

    One that is still referenced, such as a weight of a model that is not bound to its blob names, is fetched first.
    """
    references = [entry for node in nodes for entry in _release_node_values(node, should_release)]
    if any(reference() for _, reference in references):
        gc.collect()  # a discarded model is a reference cycle
    for name, reference in references:
        if value := reference():
            value.node.resident_values[name] = value
            with contextlib.suppress(RunError):  # an open file, for example, cannot be serialized
                value.to_host()
            value.node.resident_values.pop(name, None)


def _release_node_values(
    node: NodeHandle, should_release: Callable[[str, NodeValue], bool]
) -> list[tuple[str, weakref.ref[NodeValue]]]:
    """Release the selected values of `node`, and return weak references to those that have no other copy."""
    references = []
    for name, value in list(node.resident_values.items()):
        if isinstance(value, NodeValue) and should_release(name, value):
            del node.resident_values[name]
            if value.node is node and not value.has_host_copy:
                references.append((name, weakref.ref(value)))
    return references


def remove_lost_values(node: NodeHandle, workspace: Workspace) -> None:
    """If `node` has terminated, replace its proxies in `workspace` with their local copies, or remove them."""
    if node.is_alive:
        return
    for name in workspace.list_blob_names():
        value = workspace.peek_remote(name, required=False)
        if isinstance(value, NodeValue) and value.node is node:
            if value.has_host_copy:
                workspace.put(name, value.to_host())
            else:
                workspace.remove(name)
