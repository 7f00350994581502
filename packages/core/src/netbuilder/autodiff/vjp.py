"""The vector-Jacobian product (VJP) of one operator, expressed as operators."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from netbuilder import proto
from netbuilder.errors import BuildError, append_source_location
from netbuilder.operators import GradientRule, Trait, find_operator
from netbuilder.proto.arguments import MakeArgument


class Operands(Protocol):
    """The blobs through which a VJP accesses one application of an operator."""

    def read_input(self, index: int) -> str:
        """Return a blob that holds, during the backward pass, the value that input `index` had."""

    def read_output(self, index: int) -> str:
        """Return a blob that holds, during the backward pass, the value that output `index` had."""

    def allocate_cotangent(self, index: int) -> str:
        """Return a blob that the VJP may overwrite with the cotangent of input `index`."""


class Vjp(NamedTuple):
    ops: list[proto.OperatorDef]
    cotangents: dict[int, str]  # by input index


def build_vjp(
    forward: proto.OperatorDef,
    operands: Operands,
    seeds: Mapping[int, str],
    wrt_indices: Sequence[int],
    *,
    requires_all_cotangents: bool,
) -> Vjp:
    """Return the operators that map `seeds` to the cotangents of the inputs of `forward` at `wrt_indices`.

    Args:
        forward: The operator. Its blob names are not used.
        operands: The blobs of its inputs and outputs.
        seeds: The cotangents of some outputs, by index.
        wrt_indices: The inputs to differentiate with respect to.
        requires_all_cotangents: If false, an input that the operator's gradient operator omits, such as a label,
            gets no cotangent. If true, the gradient is then derived from the forward function.
    """
    operator = find_operator(forward.type)
    required_indices = wrt_indices if requires_all_cotangents else ()
    rule = operator.gradient(forward) if callable(operator.gradient) else operator.gradient
    if isinstance(rule, GradientRule) and not _is_applicable(rule, seeds, required_indices):
        rule = rule.fallback_rule or rule

    if operator.has_trait(Trait.IDENTITY):
        vjp = Vjp([], {0: seeds[0]})
    elif rule is None or rule == "unknown":
        raise BuildError(append_source_location(forward.debug_info, f"{forward.type} has no gradient"))
    elif isinstance(rule, GradientRule) and _is_applicable(rule, seeds, required_indices):
        vjp = _apply_rule(forward, rule, operands, seeds, wrt_indices)
    elif operator.traceable:
        vjp = _apply_derived_gradient(forward, operands, seeds, wrt_indices)
    else:
        message = (
            f"{forward.type} needs a gradient for exactly those outputs that it declares, "
            f"got gradients for the outputs {sorted(seeds)}"
        )
        raise BuildError(append_source_location(forward.debug_info, message))
    return Vjp(vjp.ops, {index: blob for index, blob in vjp.cotangents.items() if index in wrt_indices})


def _is_applicable(rule: GradientRule, seeded_indices: Collection[int], required_indices: Collection[int]) -> bool:
    """Return whether `rule` takes exactly the seeds at `seeded_indices`, and gives the required cotangents."""
    expected_indices = {int(role[1:]) for role in rule.reads if role[0] == "g"}
    gives_required_cotangents = rule.requires_all_outputs or set(required_indices).issubset(rule.writes)
    return expected_indices == set(seeded_indices) and gives_required_cotangents


def _apply_rule(
    forward: proto.OperatorDef,
    rule: GradientRule,
    operands: Operands,
    seeds: Mapping[int, str],
    wrt_indices: Sequence[int],
) -> Vjp:
    """Return the VJP that calls the operator's own gradient operator."""
    input_indices = list(rule.writes)
    while input_indices and not rule.requires_all_outputs and input_indices[-1] not in wrt_indices:
        input_indices.pop()  # trailing outputs are optional
    if not input_indices:
        return Vjp([], {})

    inputs = [blob for role in rule.reads for blob in _resolve_role(role, forward, operands, seeds)]
    cotangents = {index: operands.allocate_cotangent(index) for index in input_indices}
    gradient_op = _create_operator(rule.type, inputs, list(cotangents.values()), forward)
    gradient_op.is_gradient_op = True
    gradient_op.arg.extend(argument for argument in forward.arg if argument.name not in rule.flags)
    gradient_op.arg.extend(MakeArgument(flag, True) for flag in rule.flags)
    if rule.row_indices_input is None:
        return Vjp([gradient_op], cotangents)

    # The first output has only the selected rows, so wrap it as a sparse gradient of the whole table.
    inputs = [cotangents[0], operands.read_input(0), operands.read_input(rule.row_indices_input)]
    cotangents[0] = operands.allocate_cotangent(0)
    return Vjp([gradient_op, _create_operator("GatherGradient", inputs, [cotangents[0]], forward)], cotangents)


def _resolve_role(role: str, forward: proto.OperatorDef, operands: Operands, seeds: Mapping[int, str]) -> list[str]:
    """Return the blobs for one entry of `GradientRule.reads`."""
    kind, index = role[0], role[1:]
    if kind == "g":
        return [seeds[int(index)]]
    if kind == "i":
        read_operand, count = operands.read_input, len(forward.input)
    else:
        read_operand, count = operands.read_output, len(forward.output)
    indices = range(count) if index == "*" else [int(index)]
    return list(map(read_operand, indices))


def _apply_derived_gradient(
    forward: proto.OperatorDef, operands: Operands, seeds: Mapping[int, str], wrt_indices: Sequence[int]
) -> Vjp:
    """Return the VJP that calls `Gradient`, which differentiates the forward function when it runs."""
    inputs = [operands.read_input(index) for index in range(len(forward.input))]
    cotangents = {index: operands.allocate_cotangent(index) for index in wrt_indices}
    op = _create_operator("Gradient", [*inputs, *seeds.values()], list(cotangents.values()), forward)
    op.is_gradient_op = True
    # Without blob names, equal operators share one cached derivative.
    signature = proto.OperatorDef(type=forward.type, arg=forward.arg, output=[""] * len(forward.output))
    arguments = {"forward": signature.SerializeToString(), "wanted": wrt_indices, "seeded": list(seeds)}
    op.arg.extend(MakeArgument(name, value) for name, value in arguments.items())
    return Vjp([op], cotangents)


def _create_operator(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], forward: proto.OperatorDef
) -> proto.OperatorDef:
    """Return an operator with the source location and the device of `forward`."""
    op = proto.OperatorDef(type=op_type, input=inputs, output=outputs, debug_info=forward.debug_info)
    if forward.HasField("device_option"):
        op.device_option.CopyFrom(forward.device_option)
    return op
