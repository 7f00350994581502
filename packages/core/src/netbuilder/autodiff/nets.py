"""The backward pass of a whole net."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence

from netbuilder import proto
from netbuilder.errors import BuildError
from netbuilder.operators import Trait, has_trait
from netbuilder.operators.gradient import ZeroGradient
from netbuilder.proto.arguments import MakeArgument
from netbuilder.proto.renaming import rename_blobs

from .backward_pass import TapeEntry, Version, backpropagate, collect_backward_slice
from .recomputation import RecomputedOperator
from .sparse_gradients import SparseBlobs, find_sparse_blobs


@dataclasses.dataclass(frozen=True)
class NetGradient:
    """The changes that add a backward pass to a net."""

    saves: list[tuple[int, proto.OperatorDef]]  # copies to insert before the operators at these decreasing indices
    backward_ops: list[proto.OperatorDef]  # to append
    gradients: dict[str, str | SparseBlobs]  # for each blob, the gradient of its earliest value


def differentiate_net(
    net: proto.NetDef, seeds: Mapping[str, str | None], start_index: int, allocate_blob: Callable[[str], str]
) -> NetGradient:
    """Return the backward pass of the operators of `net` from `start_index` on. `net` does not change.

    Args:
        net: The forward pass.
        seeds: The blob that holds the gradient of each result, or None for a gradient of ones.
        start_index: The index of the first operator to differentiate.
        allocate_blob: Returns an unused name that starts with its argument.
    """
    tape = _NetTape(net, start_index, allocate_blob)
    writer = _NetWriter(tape, allocate_blob)
    seed_blobs: dict[Version, str] = {}
    for blob, seed in seeds.items():
        if blob not in tape.latest_versions:
            raise BuildError(f"net {net.name!r} does not use blob {blob!r}, so there is nothing to differentiate")
        if seed is None:
            seed = allocate_blob(blob + "_autogen_grad")
            writer.emit_operator(_create_fill(blob, seed, 1.0))
        seed_blobs[tape.latest_versions[blob]] = seed

    adjoints = backpropagate(collect_backward_slice(seed_blobs), seed_blobs, set(tape.versions), writer)
    gradients = {version.blob: adjoints[version] for version in reversed(tape.versions) if version in adjoints}
    for op in net.op[start_index:]:
        if op.type == ZeroGradient.name and op.input[0] not in gradients:
            blob = op.input[0]
            gradients[blob] = writer.allocate_cotangent(tape.latest_versions[blob])
            writer.emit_operator(_create_fill(blob, gradients[blob], 0.0))

    renames: dict[str, str] = {}
    for blob, gradient in gradients.items():
        if gradient not in seed_blobs.values() and gradient not in renames:
            renames[gradient] = allocate_blob(blob + "_grad")
    rename_blobs(writer.backward, renames)
    gradients = {blob: renames.get(gradient, gradient) for blob, gradient in gradients.items()}

    # A branch may leave a blob unset, which Copy rejects.
    copy_type = "Snapshot" if any(has_trait(op, Trait.CONTROL_FLOW) for op in net.op) else "Copy"
    backward_ops = list(writer.backward.op)
    return NetGradient(writer.list_saves(copy_type), backward_ops, _expand_sparse_gradients(gradients, backward_ops))


class _NetTape:
    """The versions of the blobs of a net."""

    def __init__(self, net: proto.NetDef, start_index: int, allocate_blob: Callable[[str], str]) -> None:
        self.versions: list[Version] = []  # in program order
        self.latest_versions: dict[str, Version] = {}
        self.overwrite_indices: dict[Version, int] = {}  # the operator that overwrites each version
        self._allocate_blob = allocate_blob
        for index, op in itertools.islice(enumerate(net.op), start_index, None):
            self._record_operator(index, op)

    def _record_operator(self, index: int, op: proto.OperatorDef) -> None:
        entry = TapeEntry(op, inputs=())
        reads: Sequence[str] = op.input
        writes: Sequence[str] = op.output
        if has_trait(op, Trait.CONTROL_FLOW):
            recomputed = RecomputedOperator(op, self.latest_versions, self._allocate_blob)
            entry.custom_vjp = recomputed.emit_vjp
            reads, writes = recomputed.reads, recomputed.writes

        entry.inputs = [self.latest_versions.get(blob) or self._add_version(blob, None) for blob in reads]
        for blob in writes:
            if blob in self.latest_versions:
                self.overwrite_indices[self.latest_versions[blob]] = index
        entry.outputs = [self._add_version(blob, entry) for blob in writes]

    def _add_version(self, blob: str, entry: TapeEntry | None) -> Version:
        version = Version(blob, entry)
        self.versions.append(version)
        self.latest_versions[blob] = version
        return version


class _NetWriter:
    """Collects the backward pass, and the versions that it reads after the net has overwritten them."""

    requires_all_cotangents = False

    def __init__(self, tape: _NetTape, allocate_blob: Callable[[str], str]) -> None:
        self.backward = proto.NetDef()
        self._tape = tape
        self._allocate_blob = allocate_blob
        self._saved_blobs: dict[Version, str] = {}
        self._sparse_cotangents: set[str] = set()

    def read_version(self, version: Version) -> str:
        if version in self._tape.overwrite_indices and version not in self._saved_blobs:
            self._saved_blobs[version] = self._allocate_blob(version.blob + "_saved")
        return self._saved_blobs.get(version, version.blob)

    def allocate_cotangent(self, version: Version) -> str:
        return self._allocate_blob(version.blob + "_cotangent")

    def emit_operator(self, op: proto.OperatorDef) -> None:
        self.backward.op.append(op)
        if find_sparse_blobs(op):
            self._sparse_cotangents.add(op.output[0])

    def emit_sum(self, version: Version, cotangents: Sequence[str]) -> str:
        total = self.allocate_cotangent(version)
        if self._sparse_cotangents.issuperset(cotangents):
            indices = self.allocate_cotangent(version)
            values = self.allocate_cotangent(version)
            self.emit_operator(proto.OperatorDef(type="JoinRows", input=cotangents, output=[total, indices, values]))
        else:
            self.emit_operator(proto.OperatorDef(type="Sum", input=cotangents, output=[total]))
        return total

    def list_saves(self, copy_type: str) -> list[tuple[int, proto.OperatorDef]]:
        saves = []
        for version, saved_blob in self._saved_blobs.items():
            copy = proto.OperatorDef(type=copy_type, input=[version.blob], output=[saved_blob])
            saves.append((self._tape.overwrite_indices[version], copy))
        return sorted(saves, key=lambda save: save[0], reverse=True)


def _create_fill(primal: str, output: str, value: float) -> proto.OperatorDef:
    """Return an operator that fills `output` with `value`, in the shape and dtype of `primal`."""
    arguments = [MakeArgument("value", value), MakeArgument("keep_dtype", True)]
    return proto.OperatorDef(type="ConstantFill", input=[primal], output=[output], arg=arguments)


def _expand_sparse_gradients(
    gradients: Mapping[str, str], backward_ops: Sequence[proto.OperatorDef]
) -> dict[str, str | SparseBlobs]:
    sparse_blobs = {op.output[0]: find_sparse_blobs(op) for op in backward_ops if op.output}
    return {blob: sparse_blobs.get(gradient) or gradient for blob, gradient in gradients.items()}
