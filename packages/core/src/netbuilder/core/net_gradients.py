"""`Net.AddGradientOperators`: applies the result of `autodiff.nets` to a net."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from netbuilder import proto
from netbuilder.autodiff.nets import differentiate_net
from netbuilder.autodiff.sparse_gradients import SparseBlobs

from .blob import BlobReference
from .context import OperatorContainer, build_context

# The `name` of an operator that applies a parameter's gradient is this prefix, followed by the parameter's name.
PARAMETER_UPDATE_PREFIX = "update of "


class GradientSlice(NamedTuple):
    """A sparse gradient: the blob of the row indices, and the blob of the values of those rows."""

    indices: BlobReference
    values: BlobReference


class DifferentiableNet(OperatorContainer, Protocol):
    """The interface of `Net` that this module uses."""

    def Proto(self) -> proto.NetDef: ...

    def NextBlob(self, prefix: str) -> BlobReference: ...

    def append(self, ops: Iterable[proto.OperatorDef]) -> None: ...


def add_backward_pass(
    net: DifferentiableNet, seeds: Mapping[str, str | None], start_index: int
) -> dict[BlobReference, BlobReference | GradientSlice]:
    """Add the backward pass to `net`, and return the gradient of the earliest value of each blob."""
    result = differentiate_net(net.Proto(), seeds, start_index, lambda prefix: net.NextBlob(prefix).name)
    for index, op in result.saves:
        net.Proto().op.insert(index, _apply_build_context(op))
    net.append(map(_apply_build_context, result.backward_ops))

    def create_reference(gradient: str | SparseBlobs) -> BlobReference | GradientSlice:
        if isinstance(gradient, SparseBlobs):
            return GradientSlice(BlobReference(gradient.indices, net), BlobReference(gradient.values, net))
        return BlobReference(gradient, net)

    return {BlobReference(blob, net): create_reference(gradient) for blob, gradient in result.gradients.items()}


def _apply_build_context(op: proto.OperatorDef) -> proto.OperatorDef:
    """Give `op` the current source location and device scope where it has none, and return it."""
    if not op.HasField("debug_info"):
        op.debug_info = build_context.get_source_location()
    if build_context.device_scope is not None and not op.HasField("device_option"):
        op.device_option.CopyFrom(build_context.device_scope)
    return op
