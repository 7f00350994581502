"""Plans: steps, with a snapshot of the nets that they run."""

from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from netbuilder import proto
from netbuilder.errors import BuildError

from .context import NamingContext
from .net import Net, Program, list_programs, read_captured_values
from .resource_ownership import ResourceOwner, iter_top_level_operators
from .step import ExecutionStep, execution_step, register_nets, to_execution_step


class Plan(Program, ResourceOwner):
    """Steps that run in order. Nets are copied in, so operators added to them later are not part of the plan."""

    _proto: proto.PlanDef

    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._proto = proto.PlanDef(name=str(name_or_step))
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        self.captured: dict[str, NDArray[Any]] = {}  # arrays that the plan owns, which are fed before each run
        self.interfaces: dict[Any, None] = {}  # an ordered set: the interfaces of its nets
        if not isinstance(name_or_step, str):
            self.AddStep(name_or_step)
        self.mark_as_latest()

    @classmethod
    def create_from_proto(cls, plan_proto: proto.PlanDef) -> "Plan":
        plan = cls(plan_proto.name)
        plan._proto.CopyFrom(plan_proto)
        plan._retain_operator_resources(iter_top_level_operators(plan_proto))
        register_nets(plan._nets, map(Net.from_proto, plan._proto.network))
        plan._steps = [ExecutionStep.create_from_proto(step, plan._nets, {}) for step in plan_proto.execution_step]
        return plan

    def refresh(self) -> None:
        """Rebuild the plan before a run if it is stale. Only the plan of a cell can be, and overrides this."""

    def read_captured(self) -> dict[str, Any]:
        return read_captured_values(self.captured, self.interfaces)

    def Name(self) -> str:
        return self._proto.name

    def Proto(self) -> proto.PlanDef:
        self._mark_exposed()
        return self._proto

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        return list(self._steps)

    def AddNets(self, nets: Iterable[Net]) -> None:
        for net in nets:
            is_new = net.Name() not in self._nets
            register_nets(self._nets, [net])
            if is_new:
                self._proto.network.add().CopyFrom(net.Proto())
                self.captured.update(net.captured)
                self.interfaces.update(net.interfaces)
                self._retain_resources(net._resources)

    def AddStep(self, step: Any) -> None:
        step = to_execution_step(step)
        if message := step.find_missing_setup():
            raise BuildError(message)
        step.freeze()
        if not step.is_empty():
            self.AddNets(step.Nets())
            self._proto.execution_step.add().CopyFrom(step.Proto())
            self._steps.append(step)

    def to_step(self, default_name: str | None = None) -> ExecutionStep:
        step = execution_step(default_name or self.Name(), self._steps)
        step.origin = self
        return step

    def list_subprograms(self) -> Iterator[Program]:
        """Yield this plan, its nets and its steps, and the programs from which the steps were built."""
        yield self
        yield from self._nets.values()
        pending_steps = list(self._steps)
        while pending_steps:
            step = pending_steps.pop()
            yield step
            if step.origin:
                yield step.origin
            pending_steps += step.Substeps()

    def __repr__(self) -> str:
        operator_count = sum(len(net.op) for net in self._proto.network)
        return f"<Plan {self.Name()!r} with {operator_count} operators>"


def find_proto_owner(message: proto.NetDef | proto.PlanDef) -> Any:
    """Return the result of `search_programs_by_proto`, but skip the search if no program has metadata to recover."""
    return search_programs_by_proto(message) if Program.any_has_metadata else None


def search_programs_by_proto(message: proto.NetDef | proto.PlanDef) -> Net | Plan | None:
    """Return the live net or plan whose `Proto()` is `message`, or None."""
    for program in list_programs():
        if isinstance(program, Net | Plan) and program._proto is message:
            return program
    return None


def to_plan(program: Any) -> Plan:
    """Convert a `Program`, a `NetDef` or a `PlanDef` to a plan. A plan is returned unchanged."""
    if isinstance(program, Plan):
        return program
    if isinstance(program, proto.PlanDef):
        return find_proto_owner(program) or Plan.create_from_proto(program)
    if isinstance(program, proto.NetDef):
        program = find_proto_owner(program) or Net.from_proto(program)
    # A new naming context makes the same program produce the same plan each time.
    with NamingContext():
        return Plan(to_execution_step(program, program.Name() if isinstance(program, Net) else None))
