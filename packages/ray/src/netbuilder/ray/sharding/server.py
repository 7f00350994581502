"""The tasks of a parameter server."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from netbuilder import proto
from netbuilder.control import ops
from netbuilder.core import MakeArgument
from netbuilder.extend.building import to_list
from netbuilder.operators import Trait, has_trait

from .dataflow import OperatorList, collect_reads, compute_backward_slice, subtract_operators
from .parameter import Parameter
from .role import Role


class Server(Role):
    name = "server"

    def emit_init(self) -> None:
        parameters = {parameter.name: parameter for parameter in self.layout.list_parameters(self.node)}
        update_ops = [op for parameter in parameters.values() for op in self.layout.list_update_ops(parameter)]
        for op in compute_backward_slice(self.layout.init_ops, collect_reads(update_ops).union(parameters)):
            parameter = parameters.get(op.output[0])
            if parameter is None or len(parameter.servers) == 1:
                self.emit_operators([op])
            else:
                self._emit_shard_fill(op, parameter)

    def _emit_shard_fill(self, fill: proto.OperatorDef, table: Parameter) -> None:
        row_count, *row_shape = table.shape
        row_indices = range(table.servers.index(self.node), row_count, len(table.servers))
        if has_trait(fill, Trait.SHARDABLE_FILL):
            arguments = [argument for argument in fill.arg if argument.name != "shape"]
            arguments.append(MakeArgument("shape", [len(row_indices), *row_shape]))
            self.emit_operators([proto.OperatorDef(type=fill.type, output=fill.output, arg=arguments)])
        else:
            self.emit_operators([fill])
            blob = self.get_blob(table.name)
            ops.Gather([blob, ops.Const(np.array(row_indices))], blob)

    def emit_step(self) -> None:
        """Add one training step. One thread serves all trainers, so tables are updated in place, in a fixed order."""
        parameters = self.layout.list_parameters(self.node)
        for channels in self.channels.values():
            requested_rows = iter(channels.ids.receive())
            response = []
            for parameter in parameters:
                blob = self.get_blob(parameter.name)
                response.append(ops.Gather([blob, next(requested_rows)]) if parameter.id_names else blob)
            channels.rows.send(response)

        messages = [iter(channels.gradients.receive()) for channels in self.channels.values()]
        emitted_ops: OperatorList = []
        for parameter in parameters:
            if not parameter.gradient_names:
                continue
            terms = [blob for message in messages for blob in self._read_gradient(parameter, message)]
            gradient = to_list(ops.JoinGradients(terms, len(parameter.gradient_names)))
            for op in subtract_operators(self.layout.list_update_ops(parameter), emitted_ops):
                self._emit_update(op, parameter, dict(zip(parameter.gradient_names, gradient, strict=True)))
                emitted_ops.append(op)

    def _read_gradient(self, parameter: Parameter, message: Iterator[Any]) -> list[Any]:
        """Return one trainer's gradient for this server's part of `parameter`."""
        blobs = {name: next(message) for name in parameter.message_names}
        if parameter.gradient_op is None:
            return list(blobs.values())
        self.emit_operators([parameter.gradient_op], blobs)
        gradient = [blobs.get(name, self.get_blob(name)) for name in parameter.gradient_names]
        output_count = len(gradient) * len(parameter.servers)
        shards = to_list(ops.ShardGradient(gradient, output_count, scale=1 / self.layout.trainer_count))
        offset = len(gradient) * parameter.servers.index(self.node)
        return shards[offset : offset + len(gradient)]

    def _emit_update(self, op: proto.OperatorDef, parameter: Parameter, substitutions: dict[str, Any]) -> None:
        if op.type == "Lars" and len(parameter.servers) > 1:
            # Lars uses only the norms of the table and of its gradient, which equal the norms of the shards' norms.
            for name in op.input[:2]:
                shard = substitutions.get(name, self.get_blob(name))
                substitutions[name] = ops.Sqrt(self.peers.concatenate(ops.LpNorm(shard, p=2)))
        self.emit_operators([op], substitutions)
