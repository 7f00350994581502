"""A region that has ended, as one entry of the backward pass."""

from collections.abc import Collection, Mapping
from typing import Any

from netbuilder import proto
from netbuilder.errors import append_source_location
from netbuilder.extend.autodiff import ActivityAnalysis, BackwardWriter, TapeEntry, differentiate_control_flow
from netbuilder.extend.building import build_context
from netbuilder.extend.program_ir import build_operator_protos
from netbuilder.extend.values import ValueCategory, ValueType, get_value_type

from ..emitter import Emitter
from ..errors import StagingError
from ..versions import Region, Version
from .region_ir import RegionIR
from .restrictions import reject_host_call, reject_second_derivative


class RegionAnalysis:
    """The activity analysis of a region, in terms of versions."""

    def __init__(self, emitter: Emitter, region: Region) -> None:
        self.region = region
        self.ir = RegionIR(emitter, region)
        input_types = {blob: version.abstract_value for blob, version in region.inputs.items() if _has_value(version)}
        written_blobs = region.outputs.keys() & emitter.anonymous_blobs
        self.activity = ActivityAnalysis(self.ir.root, input_types, local_blobs=written_blobs - region.inputs.keys())

    def find_sources(self, outputs: Collection[str]) -> list[Version]:
        """Return the input versions on which the values of `outputs` after the region may depend."""
        useful_blobs = self.activity.find_useful(outputs)
        exposed_reads = self.activity.use_defs.exposed_reads
        return [
            version
            for blob, version in self.region.inputs.items()
            if blob in useful_blobs and (blob in exposed_reads or blob in outputs)
        ]


def _has_value(version: Version) -> bool:
    """Return false for the version of a variable that is unset or None, so that its type is that of later writes."""
    return version.abstract_value is not None or bool(version.tape_entry and version.tape_entry.inputs)


class RegionVjp:
    """Its `entry` has only the outputs that a gradient reaches, and the inputs on which those depend."""

    def __init__(self, emitter: Emitter, region: Region) -> None:
        self.entry = TapeEntry(proto.OperatorDef(type="While"), [], [], self._emit_vjp, region.serial)
        self._emitter = emitter
        self._region = region
        self._analysis = RegionAnalysis(emitter, region)
        self._wrt_blobs: set[str] = set()

    def add_output(self, version: Version) -> list[Version]:
        """Record that a gradient reaches the output `version`, and return all the inputs that gradients reach."""
        self.entry.outputs = [*self.entry.outputs, version]
        inputs = self._analysis.find_sources({output.blob for output in self.entry.outputs})
        self.entry.inputs = inputs
        return inputs

    def propagate_varied(self, varied: Collection[Version]) -> list[Version]:
        """Differentiate with respect to the inputs in `varied`, and return the outputs that depend on them."""
        activity = self._analysis.activity
        varied_inputs = {version for version in self.entry.inputs if version in varied}
        self._wrt_blobs = {blob for blob, version in self._region.inputs.items() if version in varied_inputs}
        varied_blobs = activity.find_varied(self._wrt_blobs)
        outputs = [self._region.outputs[version.blob] for version in self.entry.outputs]
        self._validate_calls(varied_blobs, activity.find_useful(version.blob for version in outputs))
        return [version for version in outputs if version.blob in varied_blobs]

    def _validate_calls(self, varied_blobs: set[str], useful_blobs: set[str]) -> None:
        active_blobs = varied_blobs & useful_blobs
        for call in self._analysis.activity.calls:
            assert call.definition is not None
            if not (varied_blobs.isdisjoint(call.inputs) or useful_blobs.isdisjoint(call.outputs)):
                reject_host_call(call.definition)
            if not (active_blobs.isdisjoint(call.inputs) or active_blobs.isdisjoint(call.outputs)):
                reject_second_derivative(call.definition)
        for call in self._analysis.ir.foreign_calls:
            if blobs := sorted(active_blobs.intersection(call.writes)):
                message = (
                    f"the gradient of {blobs[0]!r} would pass through a net or a task that was built elsewhere; "
                    "use ops.StopGradient"
                )
                raise StagingError(append_source_location(call.source_location, message))

    def _emit_vjp(self, entry: TapeEntry, seeds: Mapping[int, str], writer: BackwardWriter) -> dict[int, str]:
        emitter = self._emitter
        seeds_by_blob = {entry.outputs[index].blob: seed for index, seed in seeds.items()}
        environment = _Environment(emitter, self._region, writer)
        gradient = differentiate_control_flow(self._analysis.activity, seeds_by_blob, self._wrt_blobs, environment)
        emitter.insertions[emitter.start] += build_operator_protos(gradient.declarations)
        self._analysis.ir.insert_calls(gradient.before, gradient.after)
        emitter.get_insertion_point().net.append(build_operator_protos(gradient.backward))

        dependencies = [*entry.inputs, *map(emitter.get_version, seeds.values())]
        backward_entry = TapeEntry(proto.OperatorDef(type="While", is_gradient_op=True), dependencies)
        cotangents = {}
        for blob, cotangent in gradient.cotangents.items():
            primal = self._region.inputs[blob]
            gradient_type = get_gradient_type(primal.abstract_value)
            emitter.record_write(cotangent, Version(cotangent, backward_entry, abstract_value=gradient_type))
            cotangents[entry.inputs.index(primal)] = cotangent
        return cotangents


class _Environment:
    """The `control_flow.Environment` of a region."""

    requires_all_cotangents = True

    def __init__(self, emitter: Emitter, region: Region, writer: BackwardWriter) -> None:
        self.source_location = build_context.get_source_location()
        self._emitter = emitter
        self._region = region
        self._writer = writer

    def create_blob(self, stem: str) -> str:
        return self._emitter.create_blob(stem)

    def read_entry_value(self, blob: str) -> str:
        version = self._region.inputs.get(blob)
        return self._writer.read_version(version) if version else blob

    def read_exit_value(self, blob: str) -> str:
        return self._writer.read_version(self._region.outputs.get(blob) or self._region.inputs[blob])


def get_gradient_type(abstract_value: Any) -> ValueType | None:
    """Return the type of the gradient of `abstract_value`: an array of the same dtype and shape."""
    if isinstance(abstract_value, int | float):
        abstract_value = get_value_type(abstract_value)
    if abstract_value is None or len(abstract_value.parts) != 1:
        return None
    return ValueType(None, (abstract_value.parts[0]._replace(category=ValueCategory.ARRAY),))
