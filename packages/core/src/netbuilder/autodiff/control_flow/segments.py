"""The backward pass of a *segment*: consecutive calls, which always run together."""

import bisect
import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from netbuilder.operators import Operator, Trait
from netbuilder.operators.gradient import Snapshot
from netbuilder.operators.python.arithmetic import PyOperator, PyUpdate
from netbuilder.operators.python.indexing import PyIndex
from netbuilder.program_ir.from_proto import build_call, create_call
from netbuilder.program_ir.structured import Call

from ..tapes import PyAccumulate, PyFit, PyIndexAdd, PyRecall
from ..vjp import build_vjp
from .adjoints import Adjoints, get_updated_input
from .recording import ProgramPoint, Recorder


def reverse_segment(calls: Sequence[Call], cursor: str, adjoints: Adjoints, recorder: Recorder) -> list[Call]:
    """Return the backward pass of the execution of `calls` whose values are on their tapes at index `cursor`."""
    return _SegmentReverser(calls, cursor, adjoints, recorder).reverse_calls()


class _SegmentReverser:
    def __init__(self, calls: Sequence[Call], cursor: str, adjoints: Adjoints, recorder: Recorder) -> None:
        self.adjoints = adjoints
        self.environment = recorder.environment
        self._calls = calls
        self._cursor = cursor
        self._recorder = recorder
        self._backward: list[Call] = []

        self._writer_indices: dict[str, list[int]] = defaultdict(list)
        for index, call in enumerate(calls):
            for blob in call.writes:
                self._writer_indices[blob].append(index)
        self._recalled_blobs: dict[tuple[str, int, bool], str] = {}  # by blob, writer index and `is_shape_only`

        self._local_blobs = adjoints.register_segment(calls)
        # The adjoints of these are zero at this point, whatever their adjoint blobs hold.
        self._zero_blobs = set(self._local_blobs)
        # The adjoints of these have the shapes of their values, unless they are also in `_zero_blobs`.
        self._materialized_blobs = adjoints.active_blobs - adjoints.rebound_blobs

    def reverse_calls(self) -> list[Call]:
        for index in reversed(range(len(self._calls))):
            if self.adjoints.has_active_writes(self._calls[index]):
                self._reverse_call(index)
        for blob in sorted(self._zero_blobs - self._local_blobs):
            adjoint = self.adjoints[blob]
            self._emit_call(PyFit, [adjoint], adjoint)  # store the zeros, for the other segments
        return self._backward

    def read_value(self, blob: str, index: int, is_shape_only: bool = False) -> str:
        """Return a blob that holds the value that `blob` had before the call at `index`."""
        activity = self.adjoints.activity
        if blob in activity.constants:
            return blob
        if blob not in activity.use_defs.writes:
            return self.environment.read_entry_value(blob)

        writer_indices = self._writer_indices[blob]
        writer_count = bisect.bisect_left(writer_indices, index)
        writer_index = writer_indices[writer_count - 1] if writer_count else -1
        for key in ((blob, writer_index, False), (blob, writer_index, is_shape_only)):
            if key in self._recalled_blobs:
                return self._recalled_blobs[key]

        point = ProgramPoint(self._calls[writer_index], is_after=True) if writer_count else ProgramPoint(self._calls[0])
        tape = self._recorder.add_tape(blob, point, activity.types.get(blob), is_shape_only)
        recalled_blob = self.environment.create_blob("recalled")
        self._emit_call(PyRecall, [tape, self._cursor], recalled_blob)
        self._recalled_blobs[blob, writer_index, is_shape_only] = recalled_blob
        return recalled_blob

    def _reverse_call(self, index: int) -> None:
        call = self._calls[index]
        active_blobs = self.adjoints.active_blobs
        wrt_indices = []
        if call.operator.gradient != "none":
            wrt_indices = [input_index for input_index, blob in enumerate(call.inputs) if blob in active_blobs]

        seeds = self._read_seeds(index) if wrt_indices else {}
        if get_updated_input(call) is None:
            self._zero_blobs.update(active_blobs.intersection(call.writes))  # the overwritten values had no more uses
        if not seeds:
            return
        if call.operator is PyIndex:
            self._emit_index_vjp(index, seeds[0])
        else:
            self._emit_vjp(index, seeds, wrt_indices)

    def _read_seeds(self, index: int) -> dict[int, str]:
        """Return the cotangents of the outputs of the call at `index` that may be nonzero, by output index."""
        call = self._calls[index]
        seeds = {}
        for output_index, blob in enumerate(call.outputs):
            if blob not in self.adjoints.active_blobs or blob in self._zero_blobs:
                continue
            self._materialize_adjoint(blob, index + 1)
            if get_updated_input(call) is None:
                seeds[output_index] = self.environment.create_blob("seed")
                self._emit_call(Snapshot, [self.adjoints[blob]], seeds[output_index])
            else:
                seeds[output_index] = self.adjoints[blob]  # the VJP updates it in place too
        return seeds

    def _emit_index_vjp(self, index: int, seed: str) -> None:
        """Add `seed` to the items that were read, without creating a cotangent of the whole array."""
        call = self._calls[index]
        array, *key_operands = call.inputs
        self._materialize_adjoint(array, index)
        operands = [self.read_value(blob, index) for blob in key_operands]
        adjoint = self.adjoints[array]
        self._emit_call(PyIndexAdd, [adjoint, seed, *operands], adjoint, key=call.arguments["key"])

    def _emit_vjp(self, index: int, seeds: Mapping[int, str], wrt_indices: Sequence[int]) -> None:
        call = self._calls[index]
        if call.operator is PyUpdate:
            # A tape returns a 0-d array as a scalar, which PyUpdate may reject. The binary operator has the same VJP.
            location = call.source_location
            op_name = call.arguments["op"]
            call = create_call(PyOperator, call.inputs[:2], call.outputs, source_location=location, op=op_name)
            wrt_indices = [input_index for input_index in wrt_indices if input_index < 2]
        assert call.definition is not None

        requires_all = self.environment.requires_all_cotangents
        operands = _CallOperands(self, call, index)
        vjp = build_vjp(call.definition, operands, seeds, wrt_indices, requires_all_cotangents=requires_all)
        for op in vjp.ops:
            op.is_gradient_op = True
            self._backward.append(build_call(op))
        for input_index, cotangent in vjp.cotangents.items():
            if input_index != get_updated_input(call):
                self._update_adjoint(call.inputs[input_index], PyAccumulate, cotangent)

    def _materialize_adjoint(self, blob: str, index: int) -> None:
        """Give the adjoint of `blob` the dtype and shape of the value that `blob` had before the call at `index`."""
        if blob in self._zero_blobs or blob not in self._materialized_blobs:
            self._update_adjoint(blob, PyFit, self.read_value(blob, index, is_shape_only=True))

    def _update_adjoint(self, blob: str, operator: Operator, operand: str) -> None:
        """Emit `adjoint = operator(operand, adjoint)`. A zero adjoint is omitted from the inputs."""
        adjoint = self.adjoints[blob]
        self._emit_call(operator, [operand] if blob in self._zero_blobs else [operand, adjoint], adjoint)
        self._zero_blobs.discard(blob)
        self._materialized_blobs.add(blob)

    def _emit_call(self, operator: Operator, inputs: Sequence[str], output: str, **arguments: Any) -> None:
        self._backward.append(self._recorder.create_call(operator, inputs, [output], **arguments))


@dataclasses.dataclass
class _CallOperands:
    """The `vjp.Operands` of `call`, which is at `call_index` in its segment."""

    segment: _SegmentReverser
    call: Call
    call_index: int

    def read_input(self, index: int) -> str:
        blob = self.call.inputs[index]
        is_linear = self.call.operator.has_trait(Trait.LINEAR, self.call.arguments)
        is_shape_only = is_linear and blob in self.segment.adjoints.active_blobs
        return self.segment.read_value(blob, self.call_index, is_shape_only)

    def read_output(self, index: int) -> str:
        return self.segment.read_value(self.call.outputs[index], self.call_index + 1)

    def allocate_cotangent(self, index: int) -> str:
        if index == get_updated_input(self.call):
            return self.segment.adjoints[self.call.inputs[index]]
        return self.segment.environment.create_blob("cotangent")
