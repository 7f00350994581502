"""Partitioning of a model's training nets between the trainers and the servers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from netbuilder import proto
from netbuilder.errors import BuildError, append_source_location
from netbuilder.extend.building import PARAMETER_UPDATE_PREFIX
from netbuilder.operators import Trait, has_trait

from . import tags
from .dataflow import (
    OperatorList,
    collect_reads,
    collect_writes,
    compute_backward_slice,
    get_arguments,
    intersect_operators,
)
from .parameter import Parameter
from .placement import assign_servers, requests_sharding


class LookupInputs(NamedTuple):
    table_index: int
    ids_index: int


# The operators that can read a table of fetched rows in place of the whole table, given indices into it.
LOOKUP_INPUTS = {
    "Gather": LookupInputs(0, 1),
    "SparseLengthsSum": LookupInputs(0, 1),
    "SparseLengthsMean": LookupInputs(0, 1),
    "SparseLengthsWeightedSum": LookupInputs(0, 2),
    "SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient": LookupInputs(3, 4),
    "GatherGradient": LookupInputs(1, 2),
}


class Layout:
    """The parameters with their servers, and the operators that each role runs.

    A trainer runs `trainer_init_ops` once, and `step_ops` on each batch. `id_ops` are those of `step_ops` that it runs
    before it fetches the parameters. The step computes the gradients and the blobs `output_names`.
    """

    def __init__(
        self,
        init_ops: OperatorList,
        train_ops: OperatorList,
        *,
        input_names: Collection[str],
        output_names: Iterable[str],
        servers: Sequence[str],
        trainer_count: int,
    ) -> None:
        self.blob_names = collect_writes([*init_ops, *train_ops]).union(input_names)
        self.trainer_count = trainer_count
        self.init_ops = init_ops
        self.update_ops = [op for op in train_ops if op.name.startswith(PARAMETER_UPDATE_PREFIX)]
        if not self.update_ops:
            raise BuildError(
                "the training net in `nets` updates no parameter; pass the result of layers.generate_training_nets"
            )
        updates_by_parameter: dict[str, OperatorList] = defaultdict(list)
        for op in self.update_ops:
            updates_by_parameter[op.name.removeprefix(PARAMETER_UPDATE_PREFIX)].append(op)

        other_ops = [op for op in train_ops if not op.name.startswith(PARAMETER_UPDATE_PREFIX)]
        state_names = collect_writes(init_ops)
        per_batch_names = collect_writes(other_ops).union(input_names) - state_names
        gradients = {name: sorted(collect_reads(ops) & per_batch_names) for name, ops in updates_by_parameter.items()}
        result_names = state_names.union(output_names)
        self.step_ops = compute_backward_slice(other_ops, result_names.union(*gradients.values()))

        self.parameters: list[Parameter] = []
        for op in init_ops:
            if op.output and (op.output[0] in gradients or self._fills_frozen_sharded_table(op)):
                name = op.output[0]
                id_names = self._find_lookup_ids(name)
                self.parameters.append(
                    Parameter(name, op, updates_by_parameter[name], gradients.get(name, []), id_names)
                )
        for op in self.step_ops:
            tags.check_supported(op)
        for parameter in self.parameters:
            if parameter.gradient_names and parameter.find_tags(tags.GRADIENT_FROM_PS):
                self._move_gradient_to_servers(parameter)

        message_names = {name for parameter in self.parameters for name in parameter.message_names}
        self.step_ops = compute_backward_slice(self.step_ops, result_names | message_names)
        self.id_ops = compute_backward_slice(
            self.step_ops, {name for table in self.parameters for name in table.id_names}
        )
        for parameter in self.parameters:
            self._check_fetched_by_rows(parameter)
        assign_servers(self.parameters, servers)
        self.trainer_init_ops = self._select_trainer_init_ops()

    def list_parameters(self, server: str) -> list[Parameter]:
        """Return the parameters of which `server` has all or a shard."""
        return [parameter for parameter in self.parameters if server in parameter.servers]

    def list_update_ops(self, parameter: Parameter) -> OperatorList:
        """Return the updates of `parameter`, with the shared operators that they need, such as the step counter's."""
        external_names = collect_reads(parameter.update_ops) - collect_writes(parameter.update_ops)
        shared_ops = compute_backward_slice(self.update_ops, external_names)
        return intersect_operators(self.update_ops, [*parameter.update_ops, *shared_ops])

    def _fills_frozen_sharded_table(self, op: proto.OperatorDef) -> bool:
        return bool(not op.input and tags.find_tags(op, tags.SPARSE_SHARDED) and self._find_lookup_ids(op.output[0]))

    def _find_lookup_ids(self, table_name: str) -> list[str]:
        """Return the blobs of ids with which the step reads a table, or an empty list if it needs the whole table.

        That is the case if it reads the table in any other way, or if the ids depend on a trained parameter.
        """
        id_names = []
        for op in self.step_ops:
            if table_name in collect_reads([op]):
                if not _is_row_lookup(op, table_name):
                    return []
                id_names.append(op.input[LOOKUP_INPUTS[op.type].ids_index])
        if collect_reads(compute_backward_slice(self.step_ops, id_names)) & collect_writes(self.update_ops):
            return []
        return list(dict.fromkeys(id_names))

    def _move_gradient_to_servers(self, parameter: Parameter) -> None:
        """Make the servers run the operator that computes the gradient, on inputs that the trainers send."""
        index = max(
            index
            for index, op in enumerate(self.step_ops)
            if collect_writes([op]).intersection(parameter.gradient_names)
        )
        op = self.step_ops[index]
        if parameter.has_batch_indices or (parameter.id_names and parameter.name in op.input):
            message = (
                f"the servers cannot compute the gradient of {parameter.name!r}, because it has several lookups or "
                "trained lookup weights. Remove the tag GRADIENT_FROM_PS"
            )
            raise BuildError(append_source_location(parameter.initializer.debug_info, message))
        if parameter.id_names and tags.find_tags(op, tags.LAYER) != parameter.find_tags(tags.LAYER):
            return  # a lookup without pooling, whose gradient is the cotangent itself
        parameter.gradient_op = proto.OperatorDef()
        parameter.gradient_op.CopyFrom(op)
        for input_index, name in enumerate(op.input):
            if name != parameter.name:  # an alias preserves the value if a later operator overwrites the blob
                alias = f"{parameter.name}/gradient_input_{input_index}"
                parameter.gradient_op.input[input_index] = alias
                self.step_ops.insert(index, proto.OperatorDef(type="Alias", input=[name], output=[alias]))
                self.blob_names.add(alias)

    def _check_fetched_by_rows(self, parameter: Parameter) -> None:
        """Raise if a tag requires that a table be fetched by rows, but the step needs all of it."""
        is_sharded = requests_sharding(parameter)
        if parameter.id_names or not (is_sharded or parameter.find_tags(tags.HANDLE_AS_SPARSE_LAYER)):
            return
        table_names = {op.input[LOOKUP_INPUTS[op.type].table_index] for op in self.step_ops if op.type in LOOKUP_INPUTS}
        if parameter.name in table_names:
            request = "sharded" if is_sharded else "handled as sparse"
            message = (
                f"{parameter.name!r} cannot be {request}: a step needs all of it, or its ids depend on a parameter"
            )
            raise BuildError(append_source_location(parameter.initializer.debug_info, message))

    def _select_trainer_init_ops(self) -> OperatorList:
        """Return the initializers of the constants and of the state that is not on a server."""
        constant_names = collect_writes(op for op in self.init_ops if not op.input) - collect_writes(self.update_ops)
        server_names = {parameter.name for parameter in self.parameters}
        selected_ops = compute_backward_slice(
            self.init_ops, (constant_names | collect_reads(self.step_ops)) - server_names
        )
        for op in selected_ops:
            if self.trainer_count > 1 and has_trait(op, Trait.CREATES_INDEX):
                message = (
                    f"each trainer's copy of the index {op.output[0]!r} would number the same ids differently. "
                    "Number the ids before training, or hash them"
                )
                raise BuildError(append_source_location(op.debug_info, message))
        return selected_ops


def _is_row_lookup(op: proto.OperatorDef, table_name: str) -> bool:
    """Return whether `op` uses `table_name` only to look up rows."""
    arguments = get_arguments(op)
    if op.type not in LOOKUP_INPUTS or arguments.get("axis") or arguments.get("dense_gradient"):
        return False
    input_indices = [index for index, name in enumerate(op.input) if name == table_name]
    return input_indices == [LOOKUP_INPUTS[op.type].table_index]
