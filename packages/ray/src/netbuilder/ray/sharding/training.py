"""Training a model of layers with parameter servers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder import workspace
from netbuilder.control import Job, Node, Task, epoch_limiter, ops
from netbuilder.core import NamingContext, Net
from netbuilder.errors import BuildError
from netbuilder.extend.building import (
    WeightClaim,
    WeightOwner,
    build_context,
    claim_weights,
    get_weight_claims,
    remove_columns,
    to_list,
)
from netbuilder.schema import Field
from netbuilder.workspace import Workspace

from .collectives import connect_peers
from .data import DataPartition, partition_data
from .dataflow import collect_reads, collect_writes
from .layout import Layout
from .parameter import Parameter
from .role import create_step_channels
from .server import Server
from .trainer import EPOCH_LOSSES_BLOB, Trainer

# These are hashed with the user's seed, so that servers and trainers have different random streams.
_SERVER_STREAM = 0
_TRAINER_STREAM = 1


class ShardedTraining:
    """A `job` in which `trainers` compute gradients, each on a part of `data`, and `servers` hold the parameters.

    `nets` is the result of `layers.generate_training_nets`. Each step takes `batch_size` rows, over all the trainers,
    and updates the parameters once. A node may be in both lists. `loss` is a blob or a record, such as `model.loss`,
    whose mean is recorded for each epoch. Blobs are named `<name>/<trainer or server>/<node>/<name in the model>`.
    """

    def __init__(
        self,
        nets: Sequence[Net],
        data: Any,
        trainers: Sequence[str | Node],
        servers: Sequence[str | Node],
        epochs: int = 1,
        batch_size: int = 256,
        loss: Any = None,
        seed: int = 0,
        name: str = "training",
    ) -> None:
        trainer_nodes = _index_nodes("trainers", trainers)
        server_nodes = _index_nodes("servers", servers)
        trainer_count = len(trainer_nodes)
        if batch_size < 1 or batch_size % trainer_count:
            raise BuildError(
                f"batch_size must be a positive multiple of the {trainer_count} trainers, got {batch_size}"
            )
        init_net, train_net = nets
        input_names = list(map(str, train_net.input_record().field_blobs()))
        self._loss_names = list(map(str, loss.field_blobs() if isinstance(loss, Field) else to_list(loss)))
        self._layout = Layout(
            list(init_net.Proto().op),
            list(train_net.Proto().op),
            input_names=input_names,
            output_names=self._loss_names,
            servers=list(server_nodes),
            trainer_count=trainer_count,
        )
        unused_inputs = set(input_names) - collect_reads([*self._layout.step_ops, *self._layout.update_ops])
        input_record = remove_columns(train_net.input_record(), unused_inputs)
        partitions = partition_data(data, input_record, trainer_count, batch_size)

        self._weight_owner = WeightOwner(name)
        self._model_claims = get_weight_claims(nets)
        with NamingContext(), build_context.override(builder=None, name_scope=""):
            self._trainers, self._servers = _create_roles(name, self._layout, list(trainer_nodes), list(server_nodes))
            with Job() as self.job:
                self._add_server_tasks(server_nodes, partitions[0].step_count, seed)
                self._add_trainer_tasks(trainer_nodes, partitions, seed)
        epoch_limiter(self.job, epochs)

    def _add_server_tasks(self, nodes: Mapping[str, Node], step_count: int, seed: int) -> None:
        for index, server in enumerate(self._servers.values()):
            with nodes[server.node], self.job.init_group, Task(name="server"):
                ops.SeedRandom([], [], seed=hash((seed, _SERVER_STREAM, index)))
                server.emit_init()
                self._claim_initialized_blobs()
            with nodes[server.node], Task(name="server"), ops.loop(step_count):
                claim_weights(ops.net(), self._weight_owner)
                server.emit_step()

    def _add_trainer_tasks(self, nodes: Mapping[str, Node], partitions: Sequence[DataPartition], seed: int) -> None:
        for index, trainer in enumerate(self._trainers):
            with nodes[trainer.node], self.job.init_group, Task(name="trainer"):
                ops.SeedRandom([], [], seed=seed)  # equal on all trainers, so that their frozen parameters are too
                trainer.emit_init()
                self._claim_initialized_blobs()
            with nodes[trainer.node], Task(name="trainer"):
                trainer.emit_epoch(partitions[index], self._loss_names, hash((seed, _TRAINER_STREAM, index)))

    def _claim_initialized_blobs(self) -> None:
        """Isolate the blobs of the current task from those of another training with the same name."""
        claim_weights(ops.net(), self._weight_owner, collect_writes(ops.net().Proto().op))

    def _view_blobs(self, source: Workspace | None) -> Workspace:
        return (source or workspace.current()).view_weights([WeightClaim(self._weight_owner, frozenset())])

    @property
    def placement(self) -> dict[str, list[str]]:
        """For each parameter, the servers that hold it or a shard of it."""
        return {parameter.name: list(parameter.servers) for parameter in self._layout.parameters}

    def gather(self, source: Workspace | None = None) -> None:
        """Put the whole parameters in the session's workspace, under the model's names, for evaluation and serving."""
        view = self._view_blobs(source)
        # State that the forward pass updates is computed from the rows of all trainers, so all copies are equal.
        trainer_state_names = collect_writes(self._layout.trainer_init_ops)
        values = {name: view.peek(self._trainers[0].get_blob(name)) for name in trainer_state_names}
        for parameter in self._layout.parameters:
            values[parameter.name] = self._fetch_parameter(parameter, view)

        target = source or workspace.current()
        claims = [WeightClaim(owner, names.intersection(values)) for owner, names in self._model_claims]
        target.bind_weights(claims)
        for name, value in values.items():
            target.put(name, value)
        for owner in {claim.owner for claim in claims if claim.owner}:
            target.weights.record_values(owner)

    def _fetch_parameter(self, parameter: Parameter, view: Workspace) -> Any:
        shards = [view.fetch(self._servers[node].get_blob(parameter.name)) for node in parameter.servers]
        if len(shards) == 1:
            return shards[0]
        table = np.empty(parameter.shape, shards[0].dtype)
        for index, shard in enumerate(shards):
            table[index :: len(shards)] = shard
        return table

    def losses(self, source: Workspace | None = None) -> NDArray[Any]:
        """Return the mean of `loss` in each epoch so far."""
        if not self._loss_names:
            raise BuildError("losses() requires the `loss` argument of ShardedTraining, which was not passed")
        view = self._view_blobs(source)
        losses_by_trainer = [view.fetch(trainer.get_blob(EPOCH_LOSSES_BLOB)) for trainer in self._trainers]
        return np.asarray(np.mean(losses_by_trainer, axis=0))


def _index_nodes(parameter_name: str, nodes: Sequence[str | Node]) -> dict[str, Node]:
    if isinstance(nodes, str) or not nodes:
        raise BuildError(f"{parameter_name} must be a non-empty list of nodes, got {nodes!r}")
    return {str(node): Node(node) if isinstance(node, str) else node for node in nodes}


def _create_roles(
    training_name: str, layout: Layout, trainer_names: Sequence[str], server_names: Sequence[str]
) -> tuple[list[Trainer], dict[str, Server]]:
    channels = {
        (trainer, server): create_step_channels(trainer, server, layout.list_parameters(server))
        for trainer in trainer_names
        for server in server_names
    }
    trainer_peers = connect_peers("trainers", trainer_names)
    server_peers = connect_peers("servers", server_names)
    trainers = []
    for node in trainer_names:
        trainer_channels = {server: channels[node, server] for server in server_names}
        trainers.append(Trainer(training_name, node, layout, trainer_channels, trainer_peers[node]))
    servers = {}
    for node in server_names:
        server_channels = {trainer: channels[trainer, node] for trainer in trainer_names}
        servers[node] = Server(training_name, node, layout, server_channels, server_peers[node])
    return trainers, servers
