"""The adjoints of the active blobs of a loop or branch."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from netbuilder.operators.caffe2.fills import ConstantFill
from netbuilder.operators.gradient import Snapshot
from netbuilder.program_ir.analysis.use_def import compute_use_defs
from netbuilder.program_ir.structured import Call, Node, walk_calls
from netbuilder.proto.tensors import DTYPE_CODES
from netbuilder.values import ValueType

from ..tapes import PyAccumulate, PyFit
from .activity import ActivityAnalysis
from .recording import Recorder


def get_updated_input(call: Call) -> int | None:
    """Return the index of the input that `call` updates in place, as `x[key] = value` does, or None."""
    index = call.operator.updated_input
    return index if index is not None and call.inputs[index] == call.outputs[0] else None


class Adjoints:
    """One adjoint blob for each blob on a path from `wrt_blobs` to the outputs that have `seeds`."""

    def __init__(
        self, activity: ActivityAnalysis, seeds: Mapping[str, str], wrt_blobs: Collection[str], recorder: Recorder
    ) -> None:
        self.activity = activity
        self._seeds = seeds
        self._recorder = recorder
        self._environment = recorder.environment

        self.active_blobs = activity.find_varied(wrt_blobs) & activity.find_useful(seeds)
        self._wrt_blobs = self.active_blobs.intersection(wrt_blobs)
        self._adjoints = {blob: self._environment.create_blob("adjoint") for blob in sorted(self.active_blobs)}
        # The adjoint of any other blob always has the shape of its value.
        self.rebound_blobs = {
            blob for call in activity.calls if get_updated_input(call) is None for blob in call.writes
        }
        # The adjoints of these blobs carry values between segments, so they need an initial value.
        self._nonlocal_blobs = self._wrt_blobs | self.active_blobs.intersection(seeds)
        self._access_counts = Counter(blob for call in activity.calls for blob in (*call.inputs, *call.writes))

    def __getitem__(self, blob: str) -> str:
        return self._adjoints[blob]

    def has_active_writes(self, node: Node) -> bool:
        return any(not self.active_blobs.isdisjoint(call.writes) for call in walk_calls(node))

    def register_segment(self, calls: Collection[Call]) -> set[str]:
        """Return the active blobs that `calls` write before they read them, and that no other segment accesses."""
        access_counts = Counter(blob for call in calls for blob in (*call.inputs, *call.writes))
        accessed_blobs = self.active_blobs.intersection(access_counts)
        self._nonlocal_blobs.update(blob for blob in accessed_blobs if access_counts[blob] < self._access_counts[blob])
        self._nonlocal_blobs.update(accessed_blobs.intersection(compute_use_defs(calls).exposed_reads))
        return accessed_blobs - self._nonlocal_blobs

    def build_initializers(self) -> list[Call]:
        """Return the calls that start the backward pass. All segments must have been registered."""
        return [self._build_initializer(blob) for blob in sorted(self._nonlocal_blobs)]

    def build_results(self) -> dict[str, Call]:
        """Return, for each active input, the call that ends the backward pass by writing its cotangent."""
        results = {}
        for blob in sorted(self._wrt_blobs):
            cotangent = self._environment.create_blob("cotangent")
            if blob in self.rebound_blobs:
                primal = self._environment.read_entry_value(blob)
                results[blob] = self._recorder.create_call(PyFit, [primal, self[blob]], [cotangent])
            else:
                results[blob] = self._recorder.create_call(Snapshot, [self[blob]], [cotangent])
        return results

    def _build_initializer(self, blob: str) -> Call:
        recorder = self._recorder
        adjoint = self[blob]
        if blob in self._seeds:
            return recorder.create_call(PyAccumulate, [self._seeds[blob]], [adjoint])
        if blob not in self.rebound_blobs:
            return recorder.create_call(PyFit, [self._environment.read_exit_value(blob)], [adjoint])

        # Any zeros would do. The inferred type keeps the adjoint's type stable, for the compiler.
        abstract_value = self.activity.types.get(blob)
        if not isinstance(abstract_value, ValueType) or abstract_value.container:
            return recorder.create_constant(adjoint, np.zeros(()))
        dtype, shape, _ = abstract_value.parts[0]
        sizes = [size or 0 for size in shape]
        return recorder.create_call(ConstantFill, [], [adjoint], shape=sizes, dtype=DTYPE_CODES[dtype])
