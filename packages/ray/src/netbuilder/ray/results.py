"""Merging of the nodes' results into the driver's workspace and Python objects."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from netbuilder.extend.values import to_host
from netbuilder.workspace import Workspace

from .closure_state import Action, apply_change
from .messages import RunResult
from .node_handle import NodeHandle, NodeValue
from .partitioning import NodePartition
from .pickling import deserialize, serialize
from .sharing import describe_race
from .write_log import find_last_writers


def merge_results(results: Mapping[NodeHandle, RunResult], workspace: Workspace) -> list[str]:
    """Give each blob the value of its last write. A large value stays on its node until it is read.

    A blob whose last writes are concurrent and differ keeps its previous value. Returns a message for each of those.
    """
    nodes_by_name = {node.name: node for node in results}
    writers_by_blob: dict[str, list[NodeHandle]] = defaultdict(list)
    for node, result in results.items():
        values = {name: deserialize(data) for name, data in result.small_values.items()}
        values |= {name: NodeValue(node, name, value_type) for name, value_type in result.resident_types.items()}
        node.resident_values.update(values)
        for name in values:
            writers_by_blob[name].append(node)

    conflicts = []
    for name, writers in writers_by_blob.items():
        first, *others = find_last_writers({node.name: results[node].write_times.get(name) for node in writers})
        value = nodes_by_name[first].resident_values[name]
        conflicting = [
            other for other in others if not _are_equal(name, value, nodes_by_name[other].resident_values[name])
        ]
        if conflicting:
            conflicts.append(
                f"{describe_race(name, first, conflicting[0])}. The blob has its value from before the run"
            )
        else:
            workspace.put(name, value)
    return conflicts


def merge_closure_changes(
    results: Mapping[NodeHandle, RunResult], partitions: Mapping[str, NodePartition]
) -> list[str]:
    """Apply to the driver's objects what Python operators did to their copies. Returns the conflicts."""
    conflicts = []
    first_changes: dict[tuple[int, Any], tuple[str, Action]] = {}  # by object id and key
    for node, result in results.items():
        for target, change in partitions[node.name].callbacks.load_changes(result.closure_changes):
            first_node, first_action = first_changes.setdefault((id(target), change.key), (node.name, change.action))
            if first_node == node.name or first_action is change.action is Action.EXTEND:
                apply_change(target, change)
            else:
                conflicts.append(
                    f"Python operators on nodes {first_node!r} and {node.name!r} both changed a copy of one "
                    f"{type(target).__name__} object, and only the first change was kept. Give each node its own"
                )
    return conflicts


def _are_equal(blob_name: str, first: Any, second: Any) -> bool:
    first, second = to_host(first), to_host(second)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    description = f"blob {blob_name!r}"
    return serialize(first, description) == serialize(second, description)
