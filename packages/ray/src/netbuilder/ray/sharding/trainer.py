"""The tasks of a trainer."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from netbuilder.control import ops
from netbuilder.core import BlobReference, DataType
from netbuilder.extend.building import to_list

from .data import DataPartition
from .dataflow import subtract_operators
from .layout import LOOKUP_INPUTS
from .parameter import Parameter
from .role import Role
from .synchronization import StepEmitter

EPOCH_LOSSES_BLOB = "epoch/losses"
_EPOCH_COUNT_BLOB = "epoch/count"


class _RowRequest(NamedTuple):
    """The rows of one table that a batch uses."""

    distinct_ids: Any
    local_indices: dict[str, Any]  # for each blob of ids, its indices into `distinct_ids`
    shard_rows: list[Any]  # for each of the table's servers, the row indices within its shard


class Trainer(Role):
    name = "trainer"

    def emit_init(self) -> None:
        self.emit_operators(self.layout.trainer_init_ops)
        ops.ConstantFill([], self.get_blob(_EPOCH_COUNT_BLOB), value=0, dtype=DataType.INT64)
        ops.ConstantFill([], self.get_blob(EPOCH_LOSSES_BLOB), shape=[0])

    def emit_epoch(self, data: DataPartition, loss_names: Iterable[str], seed: int) -> None:
        arrays = [*data.columns, data.offsets, data.batch_bounds, data.row_fractions, data.loss_weights]
        *columns, offsets, bounds, row_fractions, loss_weights = self._capture_arrays(arrays)
        fields = list(data.input_names)
        input_blobs = [self.get_blob(name) for name in data.input_names.values()]

        epoch_count = self.get_blob(_EPOCH_COUNT_BLOB)
        ops.SeedRandom(ops.Iter(epoch_count, epoch_count), [], seed=seed)
        cursor = ops.CreateTreeCursor([], fields=fields)
        row_order = ops.SortAndShuffle([cursor, *columns], shuffle_size=len(data.offsets))
        epoch_loss = ops.ConstantFill([], shape=[1], dtype=DataType.DOUBLE)
        with ops.loop(data.step_count) as loop:
            step_index = loop.iter()
            next_step_index = ops.Iter(step_index)
            start = ops.Gather([bounds, step_index])
            end = ops.Gather([bounds, next_step_index])
            row_indices = ops.Gather([row_order, ops.Range([start, end])])
            ops.ReadRows([row_indices, offsets, *columns], input_blobs, fields=fields)
            self._emit_step(StepEmitter(self, data.input_names.values(), ops.Gather([row_fractions, step_index])))
            for name in loss_names:
                with ops.If(ops.LT([start, end])):
                    batch_loss = ops.AveragedLoss(ops.Cast(self.get_blob(name), to=DataType.DOUBLE))
                    weighted_loss = ops.Mul([batch_loss, ops.Gather([loss_weights, step_index])])
                    ops.Add([epoch_loss, weighted_loss], epoch_loss)
        epoch_losses = self.get_blob(EPOCH_LOSSES_BLOB)
        ops.Append([epoch_losses, epoch_loss], epoch_losses)

    def _capture_arrays(self, arrays: Sequence[NDArray[Any]]) -> list[BlobReference]:
        blobs = [self.get_blob(f"data/{index}") for index in range(len(arrays))]
        for blob, array in zip(blobs, arrays, strict=True):
            ops.net().captured[blob.name] = array
        return blobs

    def _emit_step(self, emitter: StepEmitter) -> None:
        """Add one step. The trainer's tables have only this batch's rows, so lookups get local indices for ids."""
        layout = self.layout
        for op in layout.id_ops:
            emitter.emit(op)
        requests = {table: self._compute_row_request(table) for table in layout.parameters if table.id_names}
        id_messages = {table: [[rows] for rows in request.shard_rows] for table, request in requests.items()}
        for server, channels in self.channels.items():
            channels.ids.send(_select_server_blobs(server, id_messages))
        self._receive_parameters()

        local_indices = {table.name: request.local_indices for table, request in requests.items()}
        for op in subtract_operators(layout.step_ops, layout.id_ops):
            substitutions = None
            lookup = LOOKUP_INPUTS.get(op.type)
            if lookup and op.input[lookup.table_index] in local_indices:
                ids_name = op.input[lookup.ids_index]
                substitutions = {ids_name: local_indices[op.input[lookup.table_index]][ids_name]}
            emitter.emit(op, substitutions)

        gradient_messages = {
            parameter: self._shard_gradient(parameter, requests.get(parameter))
            for parameter in layout.parameters
            if parameter.gradient_names
        }
        for server, channels in self.channels.items():
            channels.gradients.send(_select_server_blobs(server, gradient_messages))

    def _compute_row_request(self, table: Parameter) -> _RowRequest:
        id_blobs = [self.get_blob(name) for name in table.id_names]
        output_count = 1 + len(id_blobs) + len(table.servers)
        distinct_ids, *outputs = ops.ShardIds(id_blobs, output_count, rows=table.shape[0])
        local_indices = dict(zip(table.id_names, outputs[: len(id_blobs)], strict=True))
        return _RowRequest(distinct_ids, local_indices, outputs[len(id_blobs) :])

    def _receive_parameters(self) -> None:
        responses = {server: iter(channels.rows.receive()) for server, channels in self.channels.items()}
        for parameter in self.layout.parameters:
            shards = [next(responses[server]) for server in parameter.servers]
            blob = self.get_blob(parameter.name)
            if len(shards) == 1:
                ops.Alias(shards, blob)
            else:
                ops.Concat(shards, [blob, blob + "/sizes"], axis=0)

    def _shard_gradient(self, parameter: Parameter, request: _RowRequest | None) -> list[list[Any]]:
        """Return the blobs to send to each server of `parameter`."""
        blobs = [self.get_blob(name) for name in parameter.message_names]
        if parameter.gradient_op is not None:
            return [blobs for _ in parameter.servers]
        inputs = [request.distinct_ids, *blobs] if request and parameter.has_batch_indices else blobs
        output_count = len(blobs) * len(parameter.servers)
        scale = 1 / self.layout.trainer_count
        outputs = to_list(ops.ShardGradient(inputs, output_count, scale=scale, by_place=parameter.has_batch_indices))
        return [outputs[offset : offset + len(blobs)] for offset in range(0, output_count, len(blobs))]


def _select_server_blobs(server: str, messages: Mapping[Parameter, Sequence[Sequence[Any]]]) -> list[Any]:
    """Return the blobs for `server`. For each parameter, `messages` has the blobs for each of its servers."""
    blobs: list[Any] = []
    for parameter, blobs_by_shard in messages.items():
        if server in parameter.servers:
            blobs += blobs_by_shard[parameter.servers.index(server)]
    return blobs
