"""Static analysis of the blobs that several nodes use in one run.

Nodes share no memory, so a run is rejected if its result could differ from that in one workspace.
"""

import itertools
import pickle
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from netbuilder.errors import RunError
from netbuilder.extend.program_ir import build_structured_ir, structured
from netbuilder.extend.values import get_value_type
from netbuilder.operators import Trait
from netbuilder.workspace import Workspace

from .messages import SharedQueue
from .partitioning import NodePartition, is_mutable_object

_SUGGESTION = "Nodes share no memory: put both tasks on one node, or pass the value through a Queue or remote()"


class _AccessAnalysis:
    """One node's reads and writes of the blobs that are not private to one of its tasks."""

    def __init__(self, node: str, partition: NodePartition, existing_names: Collection[str]) -> None:
        nets = {net.name: net for net in partition.plan.network}
        body = build_structured_ir(partition.plan.execution_step[0], nets, existing_names).body
        self._group_blobs = _find_group_blobs(body, node)
        self.reads: set[str] = set()
        self.exposed_reads: set[str] = set()  # those that may precede every write
        self.writers: dict[str, list[structured.Call]] = defaultdict(list)
        self.definite_writes = self._visit_node(body, frozenset())

    def _resolve_names(self, names: Iterable[str]) -> set[str]:
        """Return the demangled forms of `names`, without the blobs that are private to one task."""
        return {
            structured.demangle_name(name)
            for name in names
            if name == structured.demangle_name(name) or name in self._group_blobs
        }

    def _record_reads(self, names: Iterable[str], defined: frozenset[str]) -> None:
        shared_names = self._resolve_names(names)
        self.reads |= shared_names
        self.exposed_reads |= shared_names - defined

    def _visit_node(self, item: structured.Node, defined: frozenset[str]) -> frozenset[str]:
        """Record the accesses of `item`, and return `defined` with the blobs that it writes on every path."""
        if isinstance(item, structured.Call):
            return self._visit_call(item, defined)
        if isinstance(item, structured.Branch):
            self._record_reads([item.condition], defined)
            return self._visit_sequence(item.then, defined) & self._visit_sequence(item.otherwise, defined)
        if isinstance(item, structured.Parallel):
            return defined.union(*(self._visit_node(child, defined) for child in structured.list_children(item)))
        result = self._visit_sequence(structured.list_children(item), defined)
        is_skipped = isinstance(item, structured.Loop) and item.iteration_count is not None and item.iteration_count < 1
        return defined if is_skipped else result

    def _visit_call(self, call: structured.Call, defined: frozenset[str]) -> frozenset[str]:
        if call.operator.has_trait(Trait.UNSETS_OUTPUTS) and self._group_blobs.issuperset(call.outputs):
            return defined
        self._record_reads(call.inputs, defined)
        written = self._resolve_names(call.writes)
        for name in written:
            self.writers[name].append(call)
        return defined if call.operator.has_trait(Trait.MAY_SKIP_OUTPUTS) else defined | written

    def _visit_sequence(self, items: Sequence[structured.Node], defined: frozenset[str]) -> frozenset[str]:
        defined_at_first_exit = None
        for item in items:
            if defined_at_first_exit is None and _may_exit(item):
                defined_at_first_exit = defined
            defined = self._visit_node(item, defined)
        return defined if defined_at_first_exit is None else defined_at_first_exit


def _may_exit(item: structured.Node) -> bool:
    """Return whether `item` can end the enclosing block or loop."""
    return isinstance(item, structured.Break) or (
        isinstance(item, structured.Branch) and any(map(_may_exit, structured.list_children(item)))
    )


def _find_group_blobs(body: structured.Node, node: str) -> set[str]:
    """Return the private blobs that all tasks of a private group share, such as those of `ops.local_init`."""
    for block in structured.walk_nodes(body):
        if isinstance(block, structured.Block) and block.name == f"{node}:run" and block.body:
            first = block.body[0]
            if isinstance(first, structured.Call) and first.operator.has_trait(Trait.UNSETS_OUTPUTS):
                return set(first.outputs)
            break
    return set()


def analyze_sharing(
    partitions: Mapping[str, NodePartition], queues: Sequence[SharedQueue], workspace: Workspace
) -> dict[str, set[str]]:
    """Return for each node the blobs that it and another node may write, whose writes must be logged.

    Raises `RunError` if a node would miss a write of another, or if two writes certainly race.
    """
    queue_blobs = {name for queue in queues for name in (queue.name, *queue.counter_names)}
    _check_mutable_objects(partitions, queue_blobs, workspace)
    candidates = set[str]()
    for partition, other in itertools.permutations(partitions.values(), 2):
        candidates |= (partition.writes & (other.reads | other.writes)) - queue_blobs
    logged_writes: dict[str, set[str]] = {node: set() for node in partitions}
    if not candidates:
        return logged_writes

    accesses = {}
    for node, partition in partitions.items():
        foreign_names = (candidates - partition.writes) | {queue.name for queue in queues}
        existing_names = {*workspace.list_blob_names(), *partition.captured_values, *partition.subscription_state}
        accesses[node] = _AccessAnalysis(node, partition, existing_names | foreign_names)
    components = _find_connected_nodes(partitions, queues)
    for name in sorted(candidates):
        writers = {node: access.writers[name] for node, access in accesses.items() if name in access.writers}
        is_constant = _is_one_constant([call for calls in writers.values() for call in calls])
        for (node, access), writer in itertools.product(accesses.items(), writers):
            if node != writer and name in (access.exposed_reads if is_constant else access.reads):
                raise RunError(f"node {node!r} reads blob {name!r}, which node {writer!r} writes. {_SUGGESTION}")
        for first, second in itertools.permutations(writers, 2):
            is_certain = name in accesses[first].definite_writes and name in accesses[second].definite_writes
            if is_certain and not is_constant and second not in components[first]:
                raise RunError(describe_race(name, first, second))
            logged_writes[first].add(name)
    return logged_writes


def describe_race(name: str, first_node: str, second_node: str) -> str:
    return (
        f"nodes {first_node!r} and {second_node!r} both write blob {name!r}, and no queue orders the writes, so one "
        "would be lost. Give each node a blob of its own, or write it in separate runs"
    )


def _check_mutable_objects(
    partitions: Mapping[str, NodePartition], queue_blobs: set[str], workspace: Workspace
) -> None:
    """Reject a cursor, an index or a watch that two nodes would each change a copy of."""
    first_users: dict[str, str] = {}
    for node, partition in partitions.items():
        for name in sorted(partition.reads - queue_blobs):
            value = workspace.peek_remote(name, required=False)
            if is_mutable_object(value) and first_users.setdefault(name, node) != node:
                raise RunError(
                    f"nodes {first_users[name]!r} and {node!r} both use blob {name!r}, "
                    f"which is {get_value_type(value)}. {_SUGGESTION}"
                )
        for name in sorted(partition.subscription_writes):
            if first_users.setdefault(name, node) != node:
                raise RunError(
                    f"nodes {first_users[name]!r} and {node!r} both record into {name!r}. "
                    "Watch the blob within one task"
                )


def _is_one_constant(calls: Sequence[structured.Call]) -> bool:
    """Return whether all `calls` produce the same immutable value, so that each node can have its own."""
    for call in calls:
        is_fill = call.operator.traceable and call.operator.takes != "values" and not call.reads
        if not is_fill and not call.operator.has_trait(Trait.CREATES_MUTEX):
            return False
    return len({(call.operator.name, pickle.dumps(sorted(call.arguments.items()))) for call in calls}) == 1


def _find_connected_nodes(
    partitions: Mapping[str, NodePartition], queues: Sequence[SharedQueue]
) -> dict[str, set[str]]:
    """Return for each node the nodes that it can synchronize with, through any chain of queues."""
    components = {node: {node} for node in partitions}
    for queue in queues:
        merged = set[str]().union(
            *(components[node] for node, partition in partitions.items() if queue.name in partition.reads)
        )
        components.update(dict.fromkeys(merged, merged))
    return components
