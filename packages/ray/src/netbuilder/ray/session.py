"""The session whose nodes are Ray actors."""

import contextlib
from collections.abc import Mapping
from typing import Any

from netbuilder import workspace
from netbuilder.control import Session, TaskGroup
from netbuilder.core import Plan
from netbuilder.errors import RunError, suggest_names
from netbuilder.extend.runtime import Explanation
from netbuilder.tasks import CompiledGroup
from netbuilder.workspace import Workspace

from .cluster_run import ClusterRun
from .connection import NodeDiedError, check_connected, connect, disconnect
from .interfaces import open_interfaces
from .node_handle import NodeHandle, release_values, remove_lost_values
from .partitioning import NodePartition, extract_shared_queues
from .sharing import analyze_sharing


class RaySession(Session):
    """Runs each node as an actor: on the Ray cluster at `address`, or else on a local Ray instance that it starts.

    Nodes get the blobs that they need from `ws`, or else the current workspace, and their results appear there. A
    node that Ray has not scheduled after `start_timeout` seconds is an error.
    """

    def __init__(self, address: str | None = None, ws: Workspace | None = None, start_timeout: float = 120) -> None:
        super().__init__(ws or workspace.current())
        self._nodes: dict[str, NodeHandle] = {}
        self._start_timeout = start_timeout
        connect(address, self)

    @classmethod
    def build_plans(cls, group: TaskGroup, workspace_type: str | None, setup: Plan) -> list[dict[str, Plan]]:
        plans = {node: Plan(group.build_step(node, [node], workspace_type)) for node in group.used_nodes()}
        if not setup.Steps():
            return [plans]
        setup_node = next(iter(plans), "local")
        return [{setup_node: setup}, plans]

    def run_compiled(self, compiled: CompiledGroup) -> None:
        check_connected()
        for plans in compiled.rounds:
            self._run_plans(plans, compiled.resources)

    def _run_plans(self, plans: Mapping[str, Plan], resources: Mapping[str, Mapping[str, Any]]) -> None:
        partitions = {name: NodePartition(name, plan) for name, plan in plans.items()}
        queues = extract_shared_queues(partitions)
        self.workspace.bind_weights([claim for partition in partitions.values() for claim in partition.weight_claims])
        with open_interfaces(partitions.values(), self.workspace):
            for name, logged_writes in analyze_sharing(partitions, queues, self.workspace).items():
                partitions[name].log_writes(logged_writes)
            self._start_nodes({name: resources.get(name, {}) for name in partitions})
            release_values(self._nodes.values(), self._is_stale)
            nodes = [self._nodes[name] for name in partitions]
            ClusterRun(nodes, partitions, queues, self.workspace).execute()

    def _is_stale(self, name: str, value: object) -> bool:
        return value is not self.workspace.peek_remote(name, required=False)

    def _start_nodes(self, resources_by_node: Mapping[str, Mapping[str, Any]]) -> None:
        new_nodes = []
        for name, resources in resources_by_node.items():
            node = self._find_live_node(name)
            if node is None:
                self._nodes[name] = NodeHandle(name, resources)
                new_nodes.append(self._nodes[name])
            elif not resources.items() <= node.resources.items():
                raise RunError(f"node {name!r} was started with {node.resources}, so it cannot have {dict(resources)}")
        for node in new_nodes:
            node.wait_until_started(self._start_timeout)

    def _find_live_node(self, name: str) -> NodeHandle | None:
        node = self._nodes.get(name)
        if node is None:
            return None
        if node.is_alive:
            with contextlib.suppress(NodeDiedError):  # a call detects whether it has died since the previous run
                node.get_result(node.actor.list_blob_names.remote())
        remove_lost_values(node, self.workspace)
        return node if node.is_alive else None

    def actor(self, node: Any) -> Any:
        """Return the Ray actor of a node that has run."""
        return self._get_node(str(node)).actor

    def explain(self, node: Any = "local") -> Explanation:
        """Return which parts of the node's latest run were compiled, and why the others were not."""
        handle = self._get_node(str(node))
        explanation: Explanation = handle.get_result(handle.actor.explain_run.remote())
        return explanation

    def _get_node(self, name: str) -> NodeHandle:
        check_connected()
        if name not in self._nodes:
            raise RunError(f"node {name!r} has not run in this session.{suggest_names(name, self._nodes)}")
        return self._nodes[name]

    def close(self) -> None:
        """Fetch the workspace's blobs that are still on nodes, and terminate the nodes."""
        super().close()
        release_values(self._nodes.values(), lambda *_: True)
        for node in self._nodes.values():
            node.terminate()
            remove_lost_values(node, self.workspace)
        self._nodes.clear()
        disconnect(self)
