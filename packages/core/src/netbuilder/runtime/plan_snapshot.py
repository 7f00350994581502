"""Immutable copies of plans, which cache the code that is lowered and compiled from them."""

import functools
import hashlib
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator

from netbuilder import hooks, proto
from netbuilder.errors import RunError, suggest_names
from netbuilder.operators import Trait, get_operators, has_trait
from netbuilder.process_state import LRUCache
from netbuilder.program_ir.from_proto import build_structured_ir, list_temporaries
from netbuilder.program_ir.lowering import Executable, lower_to_cfg
from netbuilder.proto.arguments import walk_operators

_MAX_CACHED_SNAPSHOTS = 32
_MAX_CACHED_BYTES = 1 << 22  # of one serialized plan
_MAX_EXECUTABLES_PER_STEP = 4


class PlanSnapshot:
    """A copy of `plan`, whose content has the digest `key`."""

    def __init__(self, plan: proto.PlanDef, key: bytes) -> None:
        self.key = key
        self.plan = proto.PlanDef()
        self.plan.CopyFrom(plan)
        self.step_count = len(plan.execution_step)
        self._nets: dict[str, proto.NetDef] = {}
        for net in self.plan.network:
            if net.name in self._nets:
                raise RunError(f"plan {plan.name!r} has two nets named {net.name!r}")
            self._nets[net.name] = net
        self._executables: dict[int, list[Executable]] = defaultdict(list)  # by step index, the newest first

    def get_executable(self, step_index: int, existing_blobs: Collection[str]) -> Executable:
        """Return the top-level step at `step_index`, lowered for a workspace that has `existing_blobs`."""
        executables = self._executables[step_index]
        for executable in executables:
            assumptions = executable.step_ir.assumed_existence
            if list(map(existing_blobs.__contains__, assumptions)) == list(assumptions.values()):
                return executable
        executable = self._lower_step(step_index, existing_blobs)
        self._executables[step_index] = [executable, *executables][:_MAX_EXECUTABLES_PER_STEP]
        return executable

    def _lower_step(self, step_index: int, existing_blobs: Collection[str]) -> Executable:
        self._check_operator_types()
        step = self.plan.execution_step[step_index]
        try:
            return lower_to_cfg(build_structured_ir(step, self._nets, existing_blobs, self._temporaries))
        except RecursionError:
            raise RunError(
                f"the steps of plan {self.plan.name!r} are nested too deeply "
                f"for the recursion limit ({sys.getrecursionlimit()})"
            ) from None

    def _check_operator_types(self) -> None:
        unknown_types = sorted(self._operator_types - get_operators().keys())
        if unknown_types:
            advice = suggest_names(unknown_types[0], get_operators()) if len(unknown_types) == 1 else ""
            raise RunError(
                f"{self.plan.name!r} has unknown operators: {', '.join(unknown_types)}."
                f"{advice}{hooks.format_plugin_problems()}"
            )

    @functools.cached_property
    def read_write_sets(self) -> tuple[set[str], set[str]]:
        """The blobs that the plan may read, and those that it may write."""
        reads: set[str] = set()
        writes: set[str] = set()
        definitions = get_operators()
        for op in self._walk_operators(enters_do=False):
            reads.update(op.input)
            writes.update(op.output)
            if op.type in definitions:
                writes.update(op.input[: definitions[op.type].updates])
        return reads - self._temporaries, writes - self._temporaries

    @property
    def read_blobs(self) -> set[str]:
        return self.read_write_sets[0]

    @property
    def written_blobs(self) -> set[str]:
        return self.read_write_sets[1]

    @functools.cached_property
    def global_outputs(self) -> set[str]:
        """The blobs that the plan writes outside child workspaces. Its other outputs are private, unless they exist."""
        outputs: set[str] = set()
        pending_steps = list(self.plan.execution_step)
        while pending_steps:
            step = pending_steps.pop()
            if step.create_workspace:
                continue
            pending_steps += step.substep
            nets = [self._nets[name] for name in (*step.network, step.report_net) if name in self._nets]
            for op in walk_operators(op for net in nets for op in net.op):
                outputs.update(op.output)
        return outputs

    @functools.cached_property
    def calls_python(self) -> bool:
        """Whether an operator calls a user's Python function."""
        return any(has_trait(op, Trait.CALLS_CALLBACK) for op in self._walk_operators(enters_do=True))

    @functools.cached_property
    def _temporaries(self) -> frozenset[str]:
        return frozenset(name for net in self.plan.network for name in list_temporaries(net))

    @functools.cached_property
    def _operator_types(self) -> set[str]:
        return {op.type for op in self._walk_operators(enters_do=True)}

    def _walk_operators(self, enters_do: bool) -> Iterator[proto.OperatorDef]:
        return walk_operators((op for net in self.plan.network for op in net.op), enters_do=enters_do)


_snapshots = LRUCache[bytes, PlanSnapshot](_MAX_CACHED_SNAPSHOTS)


def take_plan_snapshot(plan: proto.PlanDef) -> PlanSnapshot:
    """Return a snapshot of the current content of `plan`. Recently used plans with equal content share one."""
    serialized = plan.SerializePartialToString(deterministic=True)
    key = hashlib.blake2b(serialized, digest_size=16).digest()
    if len(serialized) > _MAX_CACHED_BYTES:
        return PlanSnapshot(plan, key)
    return _snapshots.get(key) or _snapshots.add(key, PlanSnapshot(plan, key))
