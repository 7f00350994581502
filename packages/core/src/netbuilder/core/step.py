"""Execution steps, which run nets in loops and on threads."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netbuilder import proto
from netbuilder.errors import BuildError, combine_error_types, translate_recursion_error

from .blob import BlobReference, to_list
from .context import build_context
from .net import Net, Program, copy_net_proto
from .scope import ScopedName


class ExecutionStep(Program):
    """Runs either nets or substeps. It is frozen once it is added to a step or a plan."""

    def __init__(self, name: str, nets: Net | Sequence[Net] | None = None, num_iter: int | None = None) -> None:
        self._proto = proto.ExecutionStep(name=name)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        self._is_frozen = False
        self.runs_setup = False  # whether it runs the setup code that its nets request, as a task group does
        self.origin: Program | None = None  # the builder, task or plan from which it was built
        self.heading = ""  # the description of `origin` in a listing
        self.mark_as_latest()
        for net in to_list(nets):
            self.AddNet(net)
        if num_iter is not None:
            self.SetIter(num_iter)

    @classmethod
    def create_from_proto(
        cls, step_proto: proto.ExecutionStep, net_obj_dict: dict[str, Net], net_proto_dict: Mapping[str, proto.NetDef]
    ) -> "ExecutionStep":
        """Return the step for `step_proto`. Nets missing from `net_obj_dict` are copied to it from `net_proto_dict`."""
        step = cls(step_proto.name)
        step._proto.CopyFrom(step_proto)
        net_names = list(step_proto.network)
        if step_proto.HasField("report_net"):
            net_names.append(step_proto.report_net)
        for name in net_names:
            if name not in net_obj_dict:
                if name not in net_proto_dict:
                    raise BuildError(f"step {step_proto.name!r} runs a net {name!r}, which the plan does not have")
                net_obj_dict[name] = Net.from_proto(copy_net_proto(net_proto_dict[name]))
            step._nets[name] = net_obj_dict[name]
        for substep in step_proto.substep:
            step._register_substep(cls.create_from_proto(substep, net_obj_dict, net_proto_dict))
        return step

    def Name(self) -> str:
        return self._proto.name

    def Proto(self) -> proto.ExecutionStep:
        return self._proto

    def HasNets(self) -> bool:
        return bool(self._proto.network)

    def HasSubsteps(self) -> bool:
        return bool(self._proto.substep)

    def Nets(self) -> list[Net]:
        """Return the nets of this step and of all its descendants."""
        return list(self._nets.values())

    def Substeps(self) -> list["ExecutionStep"]:
        return list(self._substeps)

    def get_net(self, name: str) -> Net:
        return self._nets[name]

    def AddNet(self, net: Net) -> "ExecutionStep":
        if self._get_mutable_proto().substep:
            raise BuildError(f"step {self.Name()!r} has substeps, so it cannot have nets too")
        register_nets(self._nets, [net])
        self._proto.network.append(net.Name())
        return self

    def AddSubstep(self, substep: "ExecutionStep") -> "ExecutionStep":
        if self._get_mutable_proto().network:
            raise BuildError(f"step {self.Name()!r} has nets, so it cannot have substeps too")
        if not substep.is_empty():
            self._register_substep(substep)
            self._proto.substep.add().CopyFrom(substep._proto)
        return self

    def SetIter(self, num_iter: int) -> None:
        self._get_mutable_proto().num_iter = num_iter

    def SetOnlyOnce(self, only_once: bool) -> None:
        self._get_mutable_proto().only_once = only_once

    def SetShouldStopBlob(self, should_stop_blob: BlobReference) -> None:
        if not isinstance(should_stop_blob, BlobReference):
            raise combine_error_types(BuildError, TypeError)(
                f"should_stop_blob must be a BlobReference, got {type(should_stop_blob).__name__}"
            )
        self._get_mutable_proto().should_stop_blob = should_stop_blob.name

    def SetConcurrentSubsteps(self, concurrent_substeps: bool) -> None:
        self._get_mutable_proto().concurrent_substeps = concurrent_substeps

    def SetCreateWorkspace(self, create_workspace: bool) -> None:
        self._get_mutable_proto().create_workspace = create_workspace

    def SetNumConcurrentInstances(self, num_concurrent_instances: int) -> None:
        self._get_mutable_proto().num_concurrent_instances = num_concurrent_instances

    def RunEveryMillis(self, interval: int) -> None:
        """Make this step a reporter: it runs concurrently with its parent, every `interval` ms and at the end."""
        self._get_mutable_proto().run_every_ms = interval

    def SetReportNet(self, report_net: Net, report_interval: int) -> None:
        """Run `report_net` concurrently with this step, every `report_interval` seconds and at the end."""
        self._get_mutable_proto().report_net = report_net.Name()
        self._proto.report_interval = report_interval
        register_nets(self._nets, [report_net])

    def find_missing_setup(self) -> str | None:
        """Return the error message of a net that requests setup code which no enclosing step runs, or None."""
        if self.runs_setup or not any(net.missing_setup_message for net in self._nets.values()):
            return None
        messages = [self._nets[name].missing_setup_message for name in self._proto.network if name in self._nets]
        messages += [substep.find_missing_setup() for substep in self._substeps]
        return next(filter(None, messages), None)

    def is_empty(self) -> bool:
        return not self.HasNets() and not self.HasSubsteps()

    def freeze(self) -> None:
        self._is_frozen = True

    def _get_mutable_proto(self) -> proto.ExecutionStep:
        if self._is_frozen:
            raise BuildError(f"step {self.Name()!r} is already part of a step or a plan, so it cannot change")
        return self._proto

    def _register_substep(self, substep: "ExecutionStep") -> None:
        substep.freeze()
        register_nets(self._nets, substep._nets.values())
        self._substeps.append(substep)

    def __str__(self) -> str:
        return self.Name()

    def __repr__(self) -> str:
        return f"<ExecutionStep {self.Name()!r} with {len(self._nets)} nets>"


def register_nets(nets_by_name: dict[str, Net], nets: Iterable[Net]) -> None:
    """Add `nets` to `nets_by_name`. Two nets may have one name only if their `NetDef`s are equal."""
    for net in nets:
        if not isinstance(net, Net):
            raise combine_error_types(BuildError, TypeError)(f"expected a Net, got {type(net).__name__}")
        registered_net = nets_by_name.setdefault(net.Name(), net)
        if registered_net is not net and registered_net.Proto() != net.Proto():
            raise BuildError(f"two different nets are both named {net.Name()!r}; rename one with Clone")


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    report_net: Net | None = None,
    report_interval: int | None = None,
    concurrent_substeps: bool | None = None,
    should_stop_blob: BlobReference | None = None,
    only_once: bool | None = None,
    num_concurrent_instances: int | None = None,
    create_workspace: bool = False,
    run_every_ms: int | None = None,
) -> ExecutionStep:
    """Return a step that runs a net, a step or a list of them: once, `num_iter` times, or until `should_stop_blob`."""
    if should_stop_blob is not None and num_iter is not None:
        raise BuildError(f"pass num_iter ({num_iter}) or should_stop_blob ({should_stop_blob!r}), not both")
    if num_iter is None and should_stop_blob is None:
        num_iter = 1
    step = ExecutionStep(default_name, num_iter=num_iter)
    if report_net is not None:
        if report_interval is None:
            raise BuildError(f"report_net={str(report_net)!r} requires report_interval, in seconds, which is None")
        step.SetReportNet(report_net, report_interval)
    settings: list[tuple[Any, Any]] = [
        (step.SetShouldStopBlob, should_stop_blob),
        (step.SetOnlyOnce, only_once),
        (step.SetConcurrentSubsteps, concurrent_substeps),
        (step.SetNumConcurrentInstances, num_concurrent_instances),
        (step.SetCreateWorkspace, create_workspace or None),
        (step.RunEveryMillis, run_every_ms),
    ]
    for setter, value in settings:
        if value is not None:
            setter(value)
    children = to_list(steps_or_nets)
    has_only_nets = all(isinstance(child, Net) for child in children)
    for child in children:
        if has_only_nets:
            step.AddNet(child)
        else:
            step.AddSubstep(to_execution_step(child))
    return step


def scoped_execution_step(name: str, *args: Any, **kwargs: Any) -> ExecutionStep:
    return execution_step(ScopedName(name), *args, **kwargs)


def to_execution_step(step_or_nets: Any, default_name: str | None = None) -> ExecutionStep:
    """Convert a `Program`, or a list of them, to a step. A step is returned unchanged."""
    if isinstance(step_or_nets, ExecutionStep):
        return step_or_nets
    if isinstance(step_or_nets, Net | list | tuple):
        return execution_step(default_name or build_context.naming.steps.make_unique("step"), step_or_nets)
    if not hasattr(type(step_or_nets), "to_step"):
        raise combine_error_types(BuildError, TypeError)(
            f"expected a net, a step or a builder, got {type(step_or_nets).__name__}"
        )
    with translate_recursion_error():
        step: ExecutionStep = step_or_nets.to_step(default_name)
    return step
