"""Partitioning of a task group into one plan for each node, and the queues between those."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from netbuilder import proto
from netbuilder.core import MakeArgument, Plan
from netbuilder.data import CLOSE_ON_LAST_EXIT
from netbuilder.extend.building import get_argument_value, walk_operators
from netbuilder.extend.operators import Mutex, find_callbacks
from netbuilder.extend.runtime import InstrumentedPlan, Store, get_plan_source, take_plan_snapshot
from netbuilder.extend.values import Composite, get_value_type
from netbuilder.operators import QUEUE_TRAITS, Trait, find_operator, has_trait

from .closure_state import OriginalObjects
from .messages import QueueShape, SharedQueue
from .operators import LeaveSharedQueue
from .write_log import insert_write_logging

_OperatorsByNode = dict[str, list[proto.OperatorDef]]


class NodePartition:
    """One node's plan, instrumented with its subscriptions, and the blobs that it uses."""

    def __init__(self, node: str, plan: Plan) -> None:
        source = get_plan_source(plan)
        instrumented = InstrumentedPlan(source, Store(None))
        self.plan = instrumented.plan
        self.captured_values = source.captured
        self.confined_net_names = list(source.confined_nets)
        self.weight_claims = source.weight_claims
        self.interfaces = source.interfaces

        reads, writes = take_plan_snapshot(self.plan).read_write_sets
        self.reads = {*reads, *_iter_stop_blobs(self.plan.execution_step)}
        used_names = self.reads.union(writes)
        self.subscription_state = {name: slot for name, slot in instrumented.state.items() if name in used_names}
        self.start_callbacks = instrumented.start_callbacks
        self.subscription_writes = self.subscription_state.keys() & writes
        self.writes = set(writes) - self.subscription_writes

        self.callbacks = OriginalObjects(find_callbacks(self.iter_operators()), f"a Python function of node {node!r}")
        self.logged_writes: set[str] = set()

    def iter_operators(self) -> Iterator[proto.OperatorDef]:
        return walk_operators(op for net in self.plan.network for op in net.op)

    def log_writes(self, names: set[str]) -> None:
        """Edit the plan so that it records its writes of `names` in the node's `WriteLog`."""
        self.logged_writes = names
        if names:
            for net in self.plan.network:
                insert_write_logging(net, names)


def _iter_stop_blobs(steps: Iterable[proto.ExecutionStep]) -> Iterator[str]:
    for step in steps:
        if step.HasField("should_stop_blob"):
            yield step.should_stop_blob
        yield from _iter_stop_blobs(step.substep)


def extract_shared_queues(partitions: Mapping[str, NodePartition]) -> list[SharedQueue]:
    """Return the queues that several nodes use, and edit the plans so that the session creates and closes those."""
    operators_by_queue: dict[str, _OperatorsByNode] = defaultdict(lambda: defaultdict(list))
    for node, partition in partitions.items():
        for op in partition.iter_operators():
            if has_trait(op, QUEUE_TRAITS):
                queue_name = op.output[0] if has_trait(op, Trait.CREATES_QUEUE) else op.input[0]
                operators_by_queue[queue_name][node].append(op)
    queues = [_share_queue(name, operators) for name, operators in operators_by_queue.items() if len(operators) > 1]

    shared_names = {queue.name for queue in queues}
    for partition in partitions.values():
        for net in partition.plan.network:
            for index, op in reversed(list(enumerate(net.op))):
                if has_trait(op, Trait.CREATES_QUEUE) and op.output[0] in shared_names:
                    del net.op[index]
    return queues


def _share_queue(name: str, operators_by_node: _OperatorsByNode) -> SharedQueue:
    """Describe the queue `name`, and replace each node's final close of it with `LeaveSharedQueue`."""
    shape = None
    reader_nodes = []
    endpoints: set[tuple[str, str]] = set()  # a node, and "readers" or "writers"
    for node, operators in operators_by_node.items():
        for op in operators:
            if has_trait(op, Trait.CREATES_QUEUE):
                shape = _read_queue_shape(op)
            elif has_trait(op, Trait.DEQUEUES):
                reader_nodes.append(node)
            elif op.name.startswith(CLOSE_ON_LAST_EXIT):
                side = op.name.removeprefix(CLOSE_ON_LAST_EXIT)
                endpoints.add((node, side))
                op.type = LeaveSharedQueue.name
                op.arg.append(MakeArgument("side", side))
    # The first reader owns the queue, so that its next record is usually local already.
    owner = next(iter(reader_nodes or operators_by_node))
    return SharedQueue(name, owner, shape, Counter(side for _, side in endpoints))


def _read_queue_shape(op: proto.OperatorDef) -> QueueShape:
    raw_arguments = {argument.name: get_argument_value(argument) for argument in op.arg}
    arguments = find_operator(op.type).convert_arguments(raw_arguments)
    return QueueShape(arguments.get("capacity", 1), arguments.get("num_blobs", 1))


def is_mutable_object(value: Any) -> bool:
    """Return whether operators mutate `value` in place, as they do a cursor."""
    container = None if value is None else get_value_type(value).container
    return container is not None and not issubclass(container, Composite | Mutex)
