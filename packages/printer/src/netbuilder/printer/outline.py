"""The outline of a program: its steps, nets and operators as one tree, from which every view is derived."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from netbuilder import proto
from netbuilder.core import ExecutionStep, Net, Plan, Program, execution_step
from netbuilder.extend.building import get_argument_value
from netbuilder.extend.program_ir import Origin, list_temporaries
from netbuilder.extend.values import ValueType
from netbuilder.operators import Operator, Trait, get_operators, has_trait
from netbuilder.workspace import Predictor


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    """An operator. `inputs` and `outputs` differ from those of `proto` after the net of a `Do` is inlined."""

    proto: proto.OperatorDef
    origin: Origin
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nets: Mapping[str, "NetOutline"]  # the nested nets, by argument name

    @property
    def type(self) -> str:
        return self.proto.type

    @property
    def definition(self) -> Operator | None:
        return get_operators().get(self.type)

    @property
    def arguments(self) -> dict[str, Any]:
        return {argument.name: get_argument_value(argument) for argument in self.proto.arg}

    @property
    def writes(self) -> tuple[str, ...]:
        """The outputs, and the inputs that it updates."""
        updated_input_count = self.definition.updates if self.definition else 0
        return self.outputs + self.inputs[:updated_input_count]

    @property
    def title(self) -> str:
        """The type, or for staged code the name of the Python operator or function."""
        if not self.has_trait(Trait.STAGED):
            return self.type
        names = (argument.s.decode() for argument in self.proto.arg if argument.name in ("op", "function"))
        name = next(names, self.type.removeprefix("Py"))
        return f"{name}=" if self.type == "PyUpdate" else name

    def has_trait(self, traits: Trait) -> bool:
        return has_trait(self.proto, traits)


class NetOutline(NamedTuple):
    """A net, with its operators."""

    proto: proto.NetDef
    ops: list[Op]


class StepOutline(NamedTuple):
    """A step, with its nets or substeps."""

    proto: proto.ExecutionStep
    heading: str  # describes the task, task group or job from which it was built, if any
    children: list["StepOutline | NetOutline"]
    reporters: list["StepOutline"]
    report_net: NetOutline | None

    @property
    def stop_blob(self) -> str | None:
        return self.proto.should_stop_blob if self.proto.HasField("should_stop_blob") else None

    @property
    def instance_count(self) -> int:
        return max(self.proto.num_concurrent_instances, 1)

    @property
    def is_parallel(self) -> bool:
        is_concurrent = self.proto.concurrent_substeps and len(self.children) > 1
        return not self.proto.network and (self.instance_count > 1 or is_concurrent)


OutlinePart = StepOutline | NetOutline


class Outline(NamedTuple):
    """A whole program. `parts` are its top-level steps, or its only net."""

    name: str
    parts: list[OutlinePart]
    captured: Mapping[str, Any]
    temporaries: set[str]
    input_types: Mapping[str, ValueType]  # those that a model declares
    weight_types: Mapping[str, ValueType]

    def get_blob_label(self, blob: str) -> str:
        """Return the name under which users see `blob`. A staged program stores its input `x` as `<name>/x`."""
        return blob.removeprefix(f"{self.name}/") if self.temporaries or blob in self.captured else blob


def build_outline(program: Any) -> Outline:
    """Return the outline of `program`. This runs nothing, and does not freeze a builder."""
    program = _normalize_program(program)
    net_protos = program.Proto().network if isinstance(program, Plan) else [net.Proto() for net in program.Nets()]
    nets = {net.name: _build_net_outline(net, (net.name,)) for net in net_protos}
    _remove_bookkeeping(nets.values())

    parts: list[OutlinePart]
    if isinstance(program, Net):
        parts = [nets[program.Name()]]
    else:
        steps = program.Steps() if isinstance(program, Plan) else [program]
        parts = [_build_step_outline(step, nets) for step in steps]

    captured = {name: array for net in program.Nets() for name, array in net.read_captured().items()}
    if isinstance(program, Net | Plan):
        captured.update(program.captured)
    temporaries = {name for net in net_protos for name in list_temporaries(net)}
    return Outline(program.Name(), parts, captured, temporaries, program.input_types, program.weight_types)


def _normalize_program(program: Any) -> Net | ExecutionStep | Plan:
    if isinstance(program, Net | ExecutionStep | Plan):
        return program
    if isinstance(program, Predictor):
        return program.net
    if isinstance(program, proto.OperatorDef):
        return Net.from_proto(proto.NetDef(name=program.type, op=[program]))
    if isinstance(program, proto.NetDef):
        return Net.from_proto(program)
    if isinstance(program, proto.PlanDef):
        return Plan.create_from_proto(program)
    if isinstance(program, list | tuple):
        return execution_step("step", program)
    if isinstance(program, Program):
        build_step = getattr(program, "to_preview_step", None) or program.to_step  # type: ignore[attr-defined]
        return _normalize_program(build_step())
    raise TypeError(f"expected a net, a step, a plan, a builder, a task or a job, not {type(program).__name__}")


def _remove_bookkeeping(nets: Collection[NetOutline]) -> None:
    """Remove the operators of staged code that only implement the write-back of Python objects."""
    ops = [op for net in nets for op in net.ops]
    removed_ops = {op for op in ops if op.has_trait(Trait.BOOKKEEPING)}
    if not removed_ops:
        return

    # Also remove, transitively, the operators that only bind their results to other blobs.
    bindings = [op for op in ops if op.inputs and op.has_trait(Trait.BINDING)]
    previous_count = 0
    while len(removed_ops) != previous_count:
        previous_count = len(removed_ops)
        removed_blobs = {name for op in removed_ops for name in op.outputs}
        removed_ops.update(op for op in bindings if removed_blobs.issuperset(op.inputs))

    read_blobs = {name for op in ops for name in op.inputs}
    for op in ops:
        is_generated_unset = op.has_trait(Trait.UNSETS_OUTPUTS) and not op.proto.debug_info
        if op.type == "PyFlush" or (is_generated_unset and read_blobs.isdisjoint(op.outputs)):
            removed_ops.add(op)
    for net in nets:
        net.ops[:] = [op for op in net.ops if op not in removed_ops]


def _build_net_outline(net: proto.NetDef, net_origin: Origin) -> NetOutline:
    ops = []
    for index, op in enumerate(net.op):
        origin = (*net_origin, index)
        nested_nets = {
            argument.name: _build_net_outline(argument.n, (*origin, argument.name))
            for argument in op.arg
            if argument.HasField("n")
        }
        ops.append(Op(op, origin, tuple(op.input), tuple(op.output), nested_nets))
    return NetOutline(net, ops)


def _build_step_outline(step: ExecutionStep, nets: Mapping[str, NetOutline]) -> StepOutline:
    step_proto = step.Proto()
    children: list[OutlinePart] = [nets[name] for name in step_proto.network]
    reporters = []
    for substep in step.Substeps():
        substep_outline = _build_step_outline(substep, nets)
        if substep_outline.proto.HasField("run_every_ms"):
            reporters.append(substep_outline)
        else:
            children.append(substep_outline)
    report_net = nets[step_proto.report_net] if step_proto.report_net else None
    return StepOutline(step_proto, step.heading, children, reporters, report_net)


def walk_outline(part: OutlinePart) -> Iterator[OutlinePart]:
    """Yield `part` and all its descendant steps and nets in preorder, including the nested nets of operators."""
    yield part
    children: list[OutlinePart]
    if isinstance(part, NetOutline):
        children = [net for op in part.ops for net in op.nets.values()]
    else:
        children = [*part.children, *part.reporters]
        if part.report_net:
            children.append(part.report_net)
    for child in children:
        yield from walk_outline(child)


def iter_operators(*parts: OutlinePart) -> Iterator[Op]:
    """Yield the operators of all nets in `parts`."""
    for part in parts:
        for descendant in walk_outline(part):
            if isinstance(descendant, NetOutline):
                yield from descendant.ops


def iter_steps(*parts: OutlinePart) -> Iterator[StepOutline]:
    """Yield all steps in `parts`."""
    for part in parts:
        for descendant in walk_outline(part):
            if isinstance(descendant, StepOutline):
                yield descendant
