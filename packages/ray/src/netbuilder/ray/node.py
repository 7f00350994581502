"""The actor that runs a node's plans in a workspace of its own."""

import contextlib
import math
import sys
from collections.abc import Collection, Mapping
from typing import Any

import ray
from netbuilder import proto
from netbuilder.core import Plan
from netbuilder.errors import RunError
from netbuilder.extend.building import walk_operators
from netbuilder.extend.operators import CALLBACKS, BlobsQueue, require_type
from netbuilder.extend.runtime import Explanation, take_plan_snapshot
from netbuilder.extend.values import get_value_type
from netbuilder.operators import Trait, has_trait
from netbuilder.workspace import RunHandle, Workspace

from .closure_state import CopiedObjects
from .messages import NodeFailure, RunRequest, RunResult, RunStatus, SharedQueue
from .pickling import deserialize, serialize
from .queues import OwnedQueue, QueueMethod, QueueProxy
from .stdout import OutputBuffer
from .threads import configure_threads
from .write_log import WRITE_LOG_BLOB, VectorClock, WriteLog

QUEUE_CONCURRENCY_GROUP = "queue_requests"
_MAX_RETURNED_ELEMENTS = 1024  # a larger value stays on the node until the driver reads it


class NodeActor:
    """The driver's calls run one at a time, in order. The queue requests of other nodes run on separate threads."""

    def __init__(self, name: str, reserved_cpus: float, has_openmp_limit: bool) -> None:
        configure_threads(reserved_cpus, has_openmp_limit)
        self._name = name
        self._workspace = Workspace()
        self._run: RunHandle | None = None
        self._plan: Plan | None = None
        self._shared_queues: list[SharedQueue] = []
        self._owned_queues: dict[str, OwnedQueue] = {}
        self._write_log = WriteLog(name, {})
        self._undeclared_snapshot: dict[str, Any] | None = None  # taken before a run that can write undeclared blobs
        self._stdout = OutputBuffer()
        sys.stdout = self._stdout.create_text_stream()

    def prepare_run(self, request: RunRequest) -> dict[str, int] | NodeFailure:
        """Load the blobs, functions and plan of a run. Return the blob count of each queue that this node owns."""
        self._run = None
        self._undeclared_snapshot = None
        self._shared_queues = request.queues
        self._owned_queues = {}
        try:
            self._workspace.configure(*request.settings)
            self._load_blobs(request)
            self._load_plan(request)
            for queue in request.queues:
                if queue.owner == self._name:
                    self._owned_queues[queue.name] = self._create_owned_queue(queue)
        except Exception as error:
            return NodeFailure.from_exception(error)
        return {name: queue.blob_count for name, queue in self._owned_queues.items()}

    def _load_blobs(self, request: RunRequest) -> None:
        workspace = self._workspace
        for name in set(workspace.list_blob_names()).difference(request.retained_names):
            workspace.remove(name)
        for name, data in request.new_values.items():
            workspace.put(name, deserialize(data))
        self._write_log = WriteLog(self._name, {name: self._peek_value(name) for name in request.logged_writes})
        if request.logged_writes:
            workspace.put(WRITE_LOG_BLOB, self._write_log)

    def _load_plan(self, request: RunRequest) -> None:
        self._callbacks = CopiedObjects(request.callbacks)
        CALLBACKS.update(self._callbacks.root)
        self._plugin_functions = deserialize(request.plugin_functions)
        self._plugin_functions.register()
        self._plan = Plan.create_from_proto(proto.PlanDef.FromString(request.plan))
        for net in self._plan.Nets():
            net.is_confined = net.Name() in request.confined_net_names

    def _create_owned_queue(self, queue: SharedQueue) -> OwnedQueue:
        if queue.shape is None:
            source = require_type(self._workspace.peek(queue.name), BlobsQueue)
        else:
            source = BlobsQueue(queue.name, queue.shape.capacity, queue.shape.blob_count, None)
        return OwnedQueue(source, queue.node_counts)

    def _peek_value(self, name: str) -> Any:
        return self._workspace.peek_remote(name, required=False)

    def start_run(self, actors: Mapping[str, Any], queue_blob_counts: Mapping[str, int]) -> None:
        for queue in self._shared_queues:
            if queue.name in self._owned_queues:
                self._workspace.put(queue.name, self._owned_queues[queue.name])
            else:
                proxy = QueueProxy(queue.name, queue_blob_counts[queue.name], actors[queue.owner], self._write_log)
                self._workspace.put(queue.name, proxy)
        if self._has_undeclared_writes():
            self._undeclared_snapshot = self._get_undeclared_values()
        self._run = self._workspace.start(self._plan)

    def _has_undeclared_writes(self) -> bool:
        """Return whether an operator can write blobs that are not among its outputs."""
        assert self._plan
        operators = walk_operators(op for net in self._plan.Proto().network for op in net.op)
        passes_workspace = any(callback.pass_workspace for callback in self._callbacks.root.values())
        return passes_workspace or any(has_trait(op, Trait.WRITES_UNLISTED_BLOBS) for op in operators)

    def _get_undeclared_values(self) -> dict[str, Any]:
        assert self._plan
        _, declared_names = take_plan_snapshot(self._plan.Proto()).read_write_sets
        return {name: self._peek_value(name) for name in set(self._workspace.list_blob_names()) - declared_names}

    @ray.method(concurrency_group=QUEUE_CONCURRENCY_GROUP)
    def handle_queue_request(
        self, queue_name: str, method: QueueMethod, argument: Any, clock: VectorClock
    ) -> tuple[Any, VectorClock]:
        self._write_log.merge_clock(clock)
        response = self._owned_queues[queue_name].handle_request(method, argument)
        return response, self._write_log.clock

    def poll_status(self, timeout: float) -> RunStatus:
        """Return the status once the run has ended, or after `timeout` seconds."""
        assert self._run
        with contextlib.suppress(BaseException):  # the status reports the error
            self._run.wait(timeout)
        return RunStatus(
            state=self._run.status,
            transfer_count=sum(queue.transfer_count for queue in self._owned_queues.values()),
            failure=NodeFailure.from_exception(self._run.error) if self._run.error else None,
            stdout=self._stdout.take_text(),
            blocked_threads=self._run.describe_blocked_threads(),
        )

    def stop_run(self) -> str:
        """Stop the run, and return its remaining standard output."""
        if self._run:
            self._run.stop()
        return self._stdout.take_text()

    def fetch_blobs(self, names: Collection[str]) -> dict[str, bytes]:
        with self._workspace.paused():
            return {name: serialize(self._peek_value(name), f"blob {name!r}") for name in names}

    def collect_result(self, names: Collection[str]) -> RunResult:
        """Return the values of `names`, and of the blobs that the run has written without declaring them."""
        closure_changes = self._callbacks.serialize_changes() if self._run else []
        result = RunResult({}, {}, self._write_log.write_times, closure_changes)
        if self._undeclared_snapshot is not None:
            snapshot = self._undeclared_snapshot
            changed_names = [
                name for name, value in self._get_undeclared_values().items() if value is not snapshot.get(name)
            ]
            names = {*names, *changed_names}
        for name in names:
            if name not in self._workspace:
                continue
            value_type = get_value_type(self._peek_value(name))
            if all(_is_small(part.shape) for part in value_type.parts):
                with contextlib.suppress(RunError):  # an open file, for example, cannot be serialized
                    result.small_values.update(self.fetch_blobs([name]))
            if name not in result.small_values:
                result.resident_types[name] = value_type
        return result

    def list_blob_names(self) -> list[str]:
        return self._workspace.list_blob_names()

    def explain_run(self) -> Explanation:
        return self._workspace.explain(self._plan)


def _is_small(shape: tuple[Any, ...]) -> bool:
    return bool(math.prod(shape) <= _MAX_RETURNED_ELEMENTS)
