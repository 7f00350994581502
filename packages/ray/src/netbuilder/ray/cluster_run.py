"""One run on several nodes, from the driver's side: prepare, start, supervise, and collect the results."""

import contextlib
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from netbuilder.errors import RunError
from netbuilder.extend.values import to_host
from netbuilder.workspace import Workspace

from .connection import NodeDiedError
from .messages import NodeFailure, RunRequest, RunResult, RunStatus, SharedQueue
from .node_handle import NodeHandle, NodeValue, remove_lost_values
from .partitioning import NodePartition, is_mutable_object
from .pickling import deserialize, serialize
from .plugin_functions import PluginFunctions
from .results import merge_closure_changes, merge_results

_POLL_INTERVAL_SECONDS = 0.1
_DEADLOCK_TIMEOUT_SECONDS = 2
_MAX_SUBSCRIPTION_OVERHEAD = 0.1  # the fraction of the time that is spent fetching what subscriptions have recorded


class ClusterRun:
    """Runs each partition on its node, with inputs from `workspace`, and writes the results back there."""

    def __init__(
        self,
        nodes: Sequence[NodeHandle],
        partitions: Mapping[str, NodePartition],
        queues: Sequence[SharedQueue],
        workspace: Workspace,
    ) -> None:
        self._nodes = nodes
        self._partitions = partitions
        self._queues = queues
        self._workspace = workspace

    def execute(self) -> None:
        # A watch that covers several nodes is in each of their lists.
        for callback in {callback for partition in self._partitions.values() for callback in partition.start_callbacks}:
            callback()
        inputs = {node: self._collect_inputs(node) for node in self._nodes}
        requests = {node: self._build_request(node, inputs[node]) for node in self._nodes}
        replies = {node: node.actor.prepare_run.remote(request) for node, request in requests.items()}
        for node, request in requests.items():
            node.resident_values = {name: node.resident_values[name] for name in request.retained_names} | inputs[node]
        try:
            queue_blob_counts: dict[str, int] = {}
            for node, reply in replies.items():
                response = node.get_result(reply)
                if isinstance(response, NodeFailure):
                    node.resident_values = {name: node.resident_values[name] for name in requests[node].retained_names}
                    raise response.to_exception(node.name)
                queue_blob_counts |= response
            self._call_all_nodes("start_run", {node.name: node.actor for node in self._nodes}, queue_blob_counts)
            self._supervise_nodes()
        finally:
            conflicts = self._stop_and_merge()
        if conflicts:
            raise RunError(conflicts[0])

    def _call_all_nodes(self, method: str, *arguments: Any) -> dict[str, Any]:
        replies = {node: getattr(node.actor, method).remote(*arguments) for node in self._nodes}
        return {node.name: node.get_result(reply) for node, reply in replies.items()}

    def _get_transient_queue_names(self, node: NodeHandle) -> set[str]:
        """Return the shared queues that are neither inputs nor results of `node`."""
        return {queue.name for queue in self._queues if not queue.is_stored_on(node.name)}

    # Preparation

    def _peek_value(self, name: str) -> Any:
        return self._workspace.peek_remote(name, required=False)

    def _collect_inputs(self, node: NodeHandle) -> dict[str, Any]:
        """Return the values that `node` must have when the run starts."""
        partition = self._partitions[node.name]
        names = (partition.reads | partition.writes) - self._get_transient_queue_names(node)
        inputs = {name: self._peek_value(name) for name in names if name in self._workspace}
        inputs.update(partition.captured_values)
        inputs.update({name: slot.value for name, slot in partition.subscription_state.items()})
        for name in partition.logged_writes & inputs.keys():
            to_host(inputs[name])  # the workspace keeps this value unless exactly one write is the last
        return inputs

    def _build_request(self, node: NodeHandle, inputs: Mapping[str, Any]) -> RunRequest:
        partition = self._partitions[node.name]
        retained_names = {
            name
            for name, value in node.resident_values.items()
            if value is inputs.get(name, self._peek_value(name)) and not _may_have_been_mutated(value)
        }
        used_names = partition.reads | partition.writes
        plugin_functions = PluginFunctions.from_plan(partition.plan)
        return RunRequest(
            plan=partition.plan.SerializeToString(),
            confined_net_names=partition.confined_net_names,
            retained_names=list(retained_names),
            new_values={
                name: _serialize_blob(name, value) for name, value in inputs.items() if name not in retained_names
            },
            queues=[queue for queue in self._queues if queue.name in used_names],
            callbacks=partition.callbacks.serialized,
            plugin_functions=serialize(plugin_functions, f"a Python function of node {node.name!r}"),
            settings=self._workspace.get_settings(),
            logged_writes=partition.logged_writes,
        )

    # Supervision

    def _supervise_nodes(self) -> None:
        """Wait for the nodes. Meanwhile forward their standard output, and fetch what their subscriptions record."""
        deadlock_detector = _DeadlockDetector()
        next_fetch_time = 0.0
        while True:
            statuses: dict[str, RunStatus] = self._call_all_nodes("poll_status", _POLL_INTERVAL_SECONDS)
            sys.stdout.write("".join(status.stdout for status in statuses.values()))
            for name, status in statuses.items():
                if status.failure:
                    self._call_all_nodes("list_blob_names")  # raises if a node has died, which is the likelier cause
                    raise status.failure.to_exception(name)
            states = {status.state for status in statuses.values()}
            if states <= {"done"} or states & {"stopped", "paused"}:
                return
            deadlock_detector.check_statuses(statuses.values())
            now = time.monotonic()
            if now >= next_fetch_time:
                for node in self._nodes:
                    self._fetch_subscription_state(node)
                next_fetch_time = now + (time.monotonic() - now) / _MAX_SUBSCRIPTION_OVERHEAD

    def _fetch_subscription_state(self, node: NodeHandle) -> None:
        slots = self._partitions[node.name].subscription_state
        if slots:
            for name, data in node.get_result(node.actor.fetch_blobs.remote(list(slots))).items():
                slots[name].value = deserialize(data)

    # Results

    def _stop_and_merge(self) -> list[str]:
        """Stop the nodes and put their results in the workspace. Returns a message for each conflict between them."""
        results: dict[NodeHandle, RunResult] = {}
        replies = {node: node.actor.stop_run.remote() for node in self._nodes if node.is_alive}
        for node, reply in replies.items():
            with contextlib.suppress(NodeDiedError):
                sys.stdout.write(node.get_result(reply))
                results[node] = self._fetch_result(node)
        conflicts = merge_results(results, self._workspace) + merge_closure_changes(results, self._partitions)
        for node in self._nodes:
            remove_lost_values(node, self._workspace)
        return conflicts

    def _fetch_result(self, node: NodeHandle) -> RunResult:
        """Return what the run has written on `node`."""
        self._fetch_subscription_state(node)
        partition = self._partitions[node.name]
        names = partition.writes | {
            name for name in partition.reads if is_mutable_object(node.resident_values.get(name))
        }
        names -= self._get_transient_queue_names(node)
        names -= {name for queue in self._queues for name in queue.counter_names}
        result: RunResult = node.get_result(node.actor.collect_result.remote(names))
        for name in partition.logged_writes - result.write_times.keys():
            result.small_values.pop(name, None)
            result.resident_types.pop(name, None)
        for name in [*partition.subscription_state, *partition.logged_writes]:
            node.resident_values.pop(name, None)
        return result


class _DeadlockDetector:
    """Detects that all threads of all nodes stay blocked while no queue request completes."""

    def __init__(self) -> None:
        self._last_progress_time = time.monotonic()
        self._transfer_count: int | None = None

    def check_statuses(self, statuses: Collection[RunStatus]) -> None:
        unfinished = [status for status in statuses if status.state != "done"]
        transfer_count = sum(status.transfer_count for status in statuses)
        if transfer_count != self._transfer_count or not all(status.blocked_threads for status in unfinished):
            self._transfer_count = transfer_count
            self._last_progress_time = time.monotonic()
        elif time.monotonic() - self._last_progress_time > _DEADLOCK_TIMEOUT_SECONDS:
            descriptions = [description for status in unfinished for description in status.blocked_threads]
            raise RunError("\n    ".join(["deadlock:", *descriptions]))


def _may_have_been_mutated(value: Any) -> bool:
    """Return whether `value` is the driver's copy of an object that changes in place, such as a cursor or a queue."""
    return is_mutable_object(value) and not isinstance(value, NodeValue)


def _serialize_blob(name: str, value: Any) -> bytes:
    if isinstance(value, NodeValue) and not value.has_host_copy:
        return value.fetch_serialized()
    return serialize(value, f"blob {name!r}")
