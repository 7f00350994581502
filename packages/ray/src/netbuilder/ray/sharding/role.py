"""The base class of trainers and servers, and the channels between the two."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from netbuilder import proto
from netbuilder.control import ops
from netbuilder.core import BlobReference
from netbuilder.extend.building import clone_net

from ..calls import Channel
from .collectives import Peers
from .dataflow import OperatorList
from .layout import Layout
from .parameter import Parameter


class StepChannels(NamedTuple):
    """The channels between one trainer and one server, in the order of their messages within a step."""

    ids: Channel
    rows: Channel
    gradients: Channel


def create_step_channels(trainer: str, server: str, parameters: Sequence[Parameter]) -> StepChannels:
    prefix = f"{trainer}/{server}"
    return StepChannels(
        ids=Channel(f"{prefix}/ids", sum(bool(parameter.id_names) for parameter in parameters)),
        rows=Channel(f"{prefix}/rows", len(parameters)),
        gradients=Channel(f"{prefix}/gradients", sum(len(parameter.message_names) for parameter in parameters)),
    )


class Role:
    """`channels` connect it to each node with the other role, by name, and `peers` to those with the same role."""

    name: ClassVar[str]  # a part of its blob names, and so of checkpoints

    def __init__(
        self, training_name: str, node: str, layout: Layout, channels: Mapping[str, StepChannels], peers: Peers
    ) -> None:
        self.node = node
        self.layout = layout
        self.channels = channels
        self.peers = peers
        self._blob_prefix = f"{training_name}/{self.name}/{node}/"

    def get_blob(self, name: str) -> BlobReference:
        """Return this node's copy of the model's blob `name`."""
        return BlobReference(self._blob_prefix + name)

    def emit_operators(self, model_ops: OperatorList, substitutions: Mapping[str, Any] | None = None) -> None:
        """Add copies of `model_ops` that use this node's blobs, or else those in `substitutions`."""
        blob_map = {name: str(self.get_blob(name)) for name in self.layout.blob_names}
        blob_map.update({name: str(blob) for name, blob in (substitutions or {}).items()})
        copy = clone_net(proto.NetDef(op=model_ops), "", blob_map)
        for op in copy.op:
            op.device_option.ClearField("random_seed")  # each epoch and each node must draw different numbers
        ops.net().append(copy.op)
