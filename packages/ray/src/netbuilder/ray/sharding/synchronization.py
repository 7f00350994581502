"""A trainer's copy of a training step, in which operators that combine rows see the rows of all trainers.

A blob is *local* if it depends on this trainer's rows, and otherwise equal on all trainers. Servers average gradients,
so a trainer's cotangents of local blobs are the true ones times the number of trainers.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from netbuilder import proto
from netbuilder.control import ops
from netbuilder.errors import BuildError, append_source_location
from netbuilder.operators import Operator, Trait, find_operator, get_operators, has_trait

from .dataflow import collect_reads, collect_writes, get_arguments
from .role import Role

_LINEAR_REDUCTION_TRAITS = Trait.AVERAGES_ROWS | Trait.SUMS_ROWS
_SEED_SUFFIX = "_autogen_grad"  # in the name of the blob that starts the backward pass from a loss


class _Reduction(NamedTuple):
    """A reduction over the rows of all trainers. Its blobs are identified by value number."""

    operator: Operator
    saved_values: set[int]  # those that its gradient operator reads
    result_value: int
    fraction: Any  # for a mean, the blob with this trainer's fraction of the weight


class StepEmitter:
    """Adds the operators of one step to a trainer's task, in order."""

    def __init__(self, trainer: Role, input_names: Collection[str], row_fraction: Any) -> None:
        self._trainer = trainer
        self._peers = trainer.peers
        self._row_fraction = row_fraction
        self._local_names = set(input_names) if self._peers.count > 1 else set()
        self._state_names = collect_writes(trainer.layout.init_ops)
        self._reductions: list[_Reduction] = []
        # Value numbering, because a gradient operator reads a saved copy of a blob that has been overwritten.
        self._value_numbers: dict[str, int] = defaultdict(itertools.count().__next__)

    def emit(self, op: proto.OperatorDef, substitutions: Mapping[str, Any] | None = None) -> None:
        input_values = self._get_value_numbers(op.input)
        for name in op.output:
            self._value_numbers.pop(name, None)
        if op.type == "Copy":
            self._value_numbers[op.output[0]] = input_values[0]
        outputs = collect_writes([op])
        if self._local_names.isdisjoint(collect_reads([op])):
            self._trainer.emit_operators([op], substitutions)
            self._local_names -= outputs
            return
        if has_trait(op, Trait.COLLECTS_ROWS):
            local_inputs = [name for name in op.input if name in self._local_names]
            all_rows = {name: self._peers.concatenate(self._trainer.get_blob(name)) for name in local_inputs}
            self._trainer.emit_operators([op], all_rows)
        elif op.type == "SpatialBN" and not get_arguments(op).get("is_test"):
            self._emit_batch_norm(op)
        elif state_names := outputs & self._state_names:
            raise _create_error(op, f"each trainer would update its own copy of {min(state_names)!r}")
        elif _reduces_rows(op):
            self._emit_reduction(op, input_values)
        else:
            self._emit_local(op, input_values, substitutions)
            self._local_names |= outputs

    def _get_value_numbers(self, names: Iterable[str]) -> list[int]:
        return [self._value_numbers[name] for name in names]

    def _emit_local(
        self, op: proto.OperatorDef, input_values: list[int], substitutions: Mapping[str, Any] | None
    ) -> None:
        forward = _find_forward_operator(op)
        if op.type == "SpatialBNGradient":
            self._emit_batch_norm_gradient(op)
        elif forward is not None and forward.has_trait(_LINEAR_REDUCTION_TRAITS):
            self._trainer.emit_operators([op], self._scale_cotangents(op, forward, input_values))
        else:
            self._trainer.emit_operators([op], substitutions)
        if op.type == "ConstantFill" and _SEED_SUFFIX in op.output[0]:  # of a loss that no known operator has reduced
            seed = self._trainer.get_blob(op.output[0])
            ops.ScaleLossSeed([seed, self._row_fraction], seed, trainer_count=self._peers.count)

    def _emit_reduction(self, op: proto.OperatorDef, input_values: list[int]) -> None:
        arguments = get_arguments(op)
        inputs = list(map(self._trainer.get_blob, op.input))
        has_lengths = "num_reduce_dim" in find_operator(op.type).arguments and len(inputs) > 1
        if has_trait(op, Trait.REDUCES_ROWS_NONLINEARLY) or has_lengths:
            raise _create_error(op, "each trainer would reduce only its own rows")
        self._trainer.emit_operators([op])
        result = self._trainer.get_blob(op.output[-1])
        fraction = None
        if has_trait(op, Trait.AVERAGES_ROWS) or arguments.get("average"):
            row_weights = [] if arguments.get("average_by_batch_size") else inputs[2:]  # of SoftmaxWithLoss
            sums = ops.MeanToSums([result, inputs[0], *row_weights])
            combined, fraction = ops.SumsToMean([result, sums, self._peers.all_reduce(sums)], 2)
        else:
            combined = self._peers.all_reduce(result)
        ops.Alias(combined, result)
        *other_values, result_value = self._get_value_numbers(op.output)
        saved_values = {*input_values, *other_values}
        self._reductions.append(_Reduction(find_operator(op.type), saved_values, result_value, fraction))
        self._local_names.update(op.output[:-1])
        self._local_names.discard(op.output[-1])

    def _scale_cotangents(
        self, gradient_op: proto.OperatorDef, forward: Operator, input_values: list[int]
    ) -> dict[str, Any]:
        """Return the cotangent of this trainer's partial result, if the forward reduction was over rows."""
        matches = [
            reduction
            for reduction in self._reductions
            if reduction.operator is forward and reduction.saved_values.issubset(input_values)
        ]
        if not matches or _reduces_other_axes(gradient_op):
            return {}
        _, saved_values, result_value, fraction = matches[-1]
        cotangents = {}
        for name, value in zip(gradient_op.input, input_values, strict=True):
            if value in saved_values or value == result_value:
                continue
            if name in self._local_names:
                cotangent = self._peers.all_reduce(self._trainer.get_blob(name))
            else:
                cotangent = ops.Scale(self._trainer.get_blob(name), scale=float(self._peers.count))
            cotangents[name] = cotangent if fraction is None else ops.Mul([cotangent, fraction], broadcast=1)
        return cotangents

    def _emit_batch_norm(self, op: proto.OperatorDef) -> None:
        arguments = get_arguments(op)
        inputs = list(map(self._trainer.get_blob, op.input))
        options = {name: arguments[name] for name in ("epsilon", "momentum", "order") if name in arguments}
        totals = self._peers.all_reduce(ops.BatchNormSums(inputs[0], order=arguments.get("order")))
        ops.SyncBatchNorm([*inputs, totals], list(map(self._trainer.get_blob, op.output)), **options)
        self._local_names.add(op.output[0])

    def _emit_batch_norm_gradient(self, op: proto.OperatorDef) -> None:
        order = get_arguments(op).get("order")
        x, scale, dy, mean, inverse_std = map(self._trainer.get_blob, op.input)
        sums = ops.BatchNormGradientSums([x, dy, mean, inverse_std], order=order)
        inputs = [x, scale, dy, mean, inverse_std, sums, self._peers.all_reduce(sums)]
        ops.SyncBatchNormGradient(inputs, list(map(self._trainer.get_blob, op.output)), order=order)


def _find_forward_operator(op: proto.OperatorDef) -> Operator | None:
    """Return the operator whose gradient `op` computes, if any."""
    if op.type == "Gradient":  # the generic gradient operator stores its forward operator as an argument
        return find_operator(proto.OperatorDef.FromString(get_arguments(op)["forward"]).type)
    definition = get_operators().get(op.type)
    return None if definition is None else definition.forward


def _reduces_rows(op: proto.OperatorDef) -> bool:
    is_reduction = has_trait(op, _LINEAR_REDUCTION_TRAITS | Trait.REDUCES_ROWS_NONLINEARLY)
    return is_reduction and not op.is_gradient_op and not _reduces_other_axes(op)


def _reduces_other_axes(op: proto.OperatorDef) -> bool:
    """Return whether the arguments of a reduction, or of its gradient, exclude axis 0."""
    arguments = get_arguments(op)
    return 0 not in (arguments.get("axes") or [0]) or arguments.get("num_reduce_dim") == 0


def _create_error(op: proto.OperatorDef, reason: str) -> BuildError:
    return BuildError(
        append_source_location(op.debug_info, f"{op.type} cannot run on several trainers: {reason}. Use one trainer")
    )
