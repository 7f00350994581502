"""The backward pass of the code that has been staged, within one iteration of the enclosing loops."""

from collections.abc import Collection, Sequence
from typing import Any

from netbuilder import proto
from netbuilder.extend.autodiff import TapeEntry, backpropagate
from netbuilder.extend.runtime import is_scalar

from ..emitter import Emitter, is_numeric
from ..errors import Restart, StagingError
from ..object_model import StagedValue
from ..session import Session
from ..versions import Region, Version
from .open_loops import reject_paths_through_joins
from .parameters import is_discrete_version, is_integral_version, map_leaves
from .region_vjp import RegionVjp, get_gradient_type
from .restrictions import reject_host_call, reject_second_derivative


def compute_gradients(session: Session, y: Any, xs: Any, allows_unused: bool = False) -> Any:
    """Return the gradient of `y` for each leaf of `xs`. With `allows_unused`, an unused leaf gets zero."""
    emitter = session.emitter
    session.record_builder_use()
    if session.has_scalar_extremum and not session.decisions.splits_ties:
        session.decisions.splits_ties = True
        raise Restart

    leaves: list[Any] = []
    map_leaves(session, xs, leaves.append)
    y = session.heap.resolve_item(y)
    if not (isinstance(y, StagedValue) or (allows_unused and is_scalar(y))):
        raise StagingError(f"y must be a run-time scalar to have a gradient, got a {type(y).__name__}")
    y = emitter.to_value(y)
    result = emitter.get_version(emitter.get_blob(y))

    backward_slice = _BackwardSlice(emitter, result)
    used_versions = backward_slice.used_versions
    targets = [_find_target(emitter, leaf, used_versions, allows_unused) for leaf in leaves]
    varied = backward_slice.find_varied(targets)
    reject_paths_through_joins(emitter, [version for version in used_versions if version not in targets], targets)
    seed = emitter.emit("GradientSeed", [y])
    adjoints = backpropagate(backward_slice.entries, {result: seed.name}, varied, _StagedWriter(emitter))

    gradients = []
    for leaf, target in zip(leaves, targets, strict=True):
        if target in adjoints:
            # One cotangent may be the gradient of several leaves, so each gets its own blob.
            gradient = emitter.emit("PyAssign", [emitter.get_value(adjoints[target])])
        elif allows_unused:
            gradient = emitter.emit("ZerosLike", [leaf])
        else:
            raise _make_no_path_error(leaf)
        version = emitter.versions[gradient.name]
        version.abstract_value = version.abstract_value or get_gradient_type(target.abstract_value)
        gradients.append(gradient)
    remaining_gradients = iter(gradients)
    return map_leaves(session, xs, lambda _: next(remaining_gradients))


class _BackwardSlice:
    """The operators and the regions through which a gradient flows back from `result`."""

    def __init__(self, emitter: Emitter, result: Version) -> None:
        region_vjps: dict[Region, RegionVjp] = {}
        entries: set[TapeEntry] = set()
        visited: set[Version] = set()
        pending: list[Any] = [result]
        while pending:
            version = pending.pop()
            if version in visited:
                continue
            visited.add(version)
            if version.region:
                if version.region not in region_vjps:
                    region_vjps[version.region] = RegionVjp(emitter, version.region)
                pending += region_vjps[version.region].add_output(version)
            elif version.tape_entry and version.tape_entry.is_differentiable:
                pending += version.tape_entry.inputs
                entries.add(version.tape_entry)

        self._region_vjps = {vjp.entry: vjp for vjp in region_vjps.values()}
        self.entries = sorted(entries.union(self._region_vjps), key=lambda entry: entry.serial)
        inputs = (version for entry in self.entries for version in entry.inputs)
        self.used_versions: Collection[Any] = dict.fromkeys([*inputs, result])

    def find_varied(self, targets: Sequence[Version]) -> set[Version]:
        """Return the versions that depend on `targets`. Raise `StagingError` if a gradient cannot pass one."""
        varied = set(targets)
        for entry in self.entries:
            if entry in self._region_vjps:
                varied.update(self._region_vjps[entry].propagate_varied(varied))
            elif not varied.isdisjoint(entry.inputs):
                reject_second_derivative(entry.op)
                outputs: Sequence[Any] = entry.outputs
                float_outputs = [version for version in outputs if not is_discrete_version(version)]
                if any(version not in targets for version in float_outputs):
                    reject_host_call(entry.op)
                varied.update(float_outputs)
        return varied


class _StagedWriter:
    """The `BackwardWriter` that emits at the current insertion point."""

    requires_all_cotangents = True

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter

    def read_version(self, version: Version) -> str:
        blob = self._emitter.save_version(version)
        self._emitter.versions.setdefault(blob, version)
        return blob

    def allocate_cotangent(self, version: Version) -> str:
        return self._emitter.create_blob(version.blob.rpartition("/")[2] + "_grad")

    def emit_operator(self, op: proto.OperatorDef) -> None:
        self._emitter.add_operator(op)

    def emit_sum(self, version: Version, cotangents: Sequence[str]) -> str:
        total, *terms = map(self._emitter.get_value, cotangents)
        for term in terms:
            total = self._emitter.emit("PyOperator", [total, term], op="add")
        return total.name


def _find_target(emitter: Emitter, leaf: Any, used_versions: Collection[Any], allows_unused: bool) -> Version:
    """Return the version of `leaf` from which the result was computed: the latest, if it used several."""
    if not (isinstance(leaf, StagedValue) and is_numeric(leaf) and leaf.object_type is None):
        leaf_type = (leaf.object_type or list) if isinstance(leaf, StagedValue) else type(leaf)
        raise StagingError(
            f"xs must consist of run-time floats and arrays, got a {leaf_type.__name__}. "
            "Make a number a blob with ops.Const"
        )
    version = _skip_moves(emitter.peek_version(leaf))
    if version not in used_versions and not allows_unused:
        earlier_versions = [other for other in used_versions if other.blob == leaf.name and not leaf.rebinding]
        if not earlier_versions:
            reject_paths_through_joins(emitter, used_versions, [version])
            raise _make_no_path_error(leaf)
        version = _skip_moves(max(earlier_versions, key=_get_serial))
    if is_integral_version(version):
        name = leaf.name.rpartition("/")[2]
        raise StagingError(f"{name!r} holds integers or booleans, which have no gradient; make it a float")
    return version


def _get_serial(version: Version) -> int:
    writer = version.tape_entry or version.region
    return writer.serial if writer else -1


def _skip_moves(version: Any) -> Version:
    while version.is_move:
        version = version.tape_entry.inputs[0]
    assert isinstance(version, Version)
    return version


def _make_no_path_error(leaf: StagedValue) -> StagingError:
    return StagingError(f"there is no path from {leaf.name.rpartition('/')[2]!r} to the value that is differentiated")
