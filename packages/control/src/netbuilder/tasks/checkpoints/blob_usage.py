"""The read and write sets of the task groups of a job."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from netbuilder import proto
from netbuilder.extend.building import walk_operators
from netbuilder.extend.runtime import take_plan_snapshot
from netbuilder.operators import Trait, has_trait

from ..session import Session
from ..task import TaskGroup
from .digests import find_callback


class BlobUsage:
    """The blobs that task groups read and write when they run in sequence in `session`."""

    def __init__(self, groups: Sequence[TaskGroup], session: Session) -> None:
        compiled_groups = [session.compile(group) for group in groups]
        self.plans = [plan for compiled in compiled_groups for plans in compiled.rounds for plan in plans.values()]
        self.captured = {name: value for plan in self.plans for name, value in plan.read_captured().items()}
        self.interfaces = [interface for plan in self.plans for interface in plan.interfaces]
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.live_in: set[str] = set()  # read before any operator has written them
        for plan in self.plans:
            reads, writes = take_plan_snapshot(plan.Proto()).read_write_sets
            self.reads |= reads
            self.writes |= writes
            self.live_in |= reads & _find_upward_exposed_uses(plan.Proto())

        # For each blob, the nodes whose tasks read it and write it.
        self.readers: dict[str, list[str]] = defaultdict(list)
        self.writers: dict[str, list[str]] = defaultdict(list)
        for task in (task for group in groups for task in group.tasks()):
            for op in walk_operators(op for net in task.Nets() for op in net.Proto().op):
                _add_node(self.readers, op.input, task.node)
                _add_node(self.writers, op.output, task.node)

    def _iter_operators(self) -> Iterator[tuple[proto.NetDef, proto.OperatorDef]]:
        nets = (net for plan in self.plans for net in plan.Proto().network)
        return ((net, op) for net in nets for op in walk_operators(net.op, enters_do=True))

    def uses_workspace_seed(self) -> bool:
        """Return whether an operator draws random numbers without a `random_seed` of its own or of its net."""
        for net, op in self._iter_operators():
            has_seed = op.device_option.HasField("random_seed") or net.device_option.HasField("random_seed")
            if has_trait(op, Trait.USES_RANDOM_STREAM) and not has_seed:
                return True
        return False

    def has_undeclared_writes(self) -> bool:
        """Return whether a Python operator gets the workspace, and so can write any blob."""
        callbacks = (find_callback(op) for _, op in self._iter_operators())
        return any(callback and callback.pass_workspace for callback in callbacks)


def _add_node(nodes_by_blob: dict[str, list[str]], names: Sequence[str], node: str) -> None:
    for name in names:
        if node not in nodes_by_blob[name]:
            nodes_by_blob[name].append(node)


def _find_upward_exposed_uses(plan: proto.PlanDef) -> set[str]:
    uses: set[str] = set()
    definitions: set[str] = set()
    for op in (op for net in plan.network for op in net.op):
        uses.update(name for inner in walk_operators([op]) for name in inner.input if name not in definitions)
        if not has_trait(op, Trait.CONTROL_FLOW):  # a nested net may not run
            definitions.update(op.output)
    return uses
