"""Inference with a Caffe2 model: an init net that creates the weights, and a predict net."""

import itertools
import os
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netbuilder import forking, proto
from netbuilder.core import Net
from netbuilder.core.blob import Blob, get_blob_name, to_list
from netbuilder.core.plan import find_proto_owner
from netbuilder.core.weights import WeightOwner, claim_weights, get_weight_claims
from netbuilder.errors import FileError, RunError, suggest_names
from netbuilder.operators import get_operators
from netbuilder.operators.confinement import confine_operators
from netbuilder.program_ir.analysis.input_types import infer_input_type
from netbuilder.proto.arguments import walk_operators
from netbuilder.serialization.program_files import parse_program, read_program
from netbuilder.values import get_value_type

from .inference import read_blob_types
from .workspace import Workspace

NetSource = Net | proto.NetDef | bytes | str | os.PathLike[str]

_slice_serials = itertools.count(1)


class Predictor:
    """Runs `init_net` once, and `predict_net` on demand. Each is a net, the path of a file, or a file's bytes.

    The blobs are in `workspace`, by default a private one. Predictors that share a workspace keep their own weights.
    """

    def __init__(self, init_net: NetSource, predict_net: NetSource, workspace: Workspace | None = None) -> None:
        init_net = _load_net(init_net)
        self.net = _load_net(predict_net)
        self.workspace = workspace or Workspace()
        self._is_workspace_shared = workspace is not None
        self._lock = forking.create_lock()
        self._slices: dict[tuple[str, ...], Net] = {}  # by the names of their outputs

        net_proto = self.net.Proto()
        exposed_reads = _list_exposed_reads(net_proto.op)
        declared_inputs = [name for name in net_proto.external_input if name in exposed_reads]
        self._feedable_blobs = list(dict.fromkeys([*declared_inputs, *exposed_reads]))
        initialized_blobs = {name for op in init_net.Proto().op for name in op.output}
        # Exporters often give the input a placeholder in the init net, and list it first.
        self.inputs = [name for name in self._feedable_blobs if name not in initialized_blobs]
        self.inputs = self.inputs or self._feedable_blobs[:1]
        self.outputs = list(net_proto.external_output)
        if not self.outputs and net_proto.op:
            self.outputs = list(net_proto.op[-1].output[:1])
        self._load_weights(init_net, initialized_blobs.difference(self.inputs))

    def _load_weights(self, init_net: Net, weight_names: set[str]) -> None:
        owner = WeightOwner(self.net.Name() or "predictor")
        owner.private_workspace = None if self._is_workspace_shared else self.workspace
        if any(claim.owner for claim in get_weight_claims([init_net])):
            weight_names = set()  # they belong to the layer model that generated the net
        claim_weights(init_net, owner, weight_names)
        claim_weights(self.net, owner)
        self._weight_claims = get_weight_claims([self.net])
        self.workspace.run(init_net)
        self.workspace.weights.record_values(owner)
        blob_types = read_blob_types(self.workspace, self._feedable_blobs)
        self.net.weight_types = {name: blob_types[name] for name in weight_names if name in blob_types}
        if not self._is_workspace_shared:  # a view reads the current workspace, which lacks the placeholders
            self.net.input_types = {name: blob_types[name] for name in self.inputs if name in blob_types}

    def bind_weights(self) -> None:
        """Make the blob names of the workspace refer to this model's weights. `run` does this too."""
        self.workspace.bind_weights(self._weight_claims)

    def run(
        self, inputs: Mapping[Blob, Any] | Sequence[Any] | Any, outputs: Blob | Sequence[Blob] | None = None
    ) -> list[NDArray[Any]]:
        """Return the values of `outputs`, which may be any blobs of the net. Only the operators that they need run.

        `inputs` is a mapping from blobs to arrays, a list in the order of `self.inputs`, or a single array.
        """
        output_names = tuple(self.outputs if outputs is None else map(get_blob_name, to_list(outputs)))
        feeds = self._collect_feeds(inputs)
        net = self._slices.get(output_names) or self._slices.setdefault(output_names, self._slice_net(output_names))
        missing_inputs = [name for name in self.inputs if name not in feeds and name in net.Proto().external_input]
        if missing_inputs:
            raise RunError(f"the net needs a value for {', '.join(map(repr, missing_inputs))}")
        with self._lock:
            self.bind_weights()
            for name, value in feeds.items():
                self.workspace.feed(name, value)
            if not self.workspace.has_net(net.Name()):
                self.workspace.create_net(net)
            try:
                self.workspace.run_net(net.Name())
            except TypeError as error:
                if isinstance(error, RunError) and (cause := self._describe_dtype_mismatch(feeds)):
                    input_error = type(error)(f"{cause}\n{error}")
                    input_error.origin = error.origin
                    raise input_error from None
                raise
            return list(map(self.workspace.fetch, output_names))

    def _describe_dtype_mismatch(self, input_names: Collection[str]) -> str:
        """Return advice for an input that is an array of floats or of pixels, in a dtype that no weight has."""
        weights = (
            self.workspace.peek(name, required=False) for name in self._feedable_blobs if name not in input_names
        )
        weight_dtypes = {weight.dtype for weight in weights if isinstance(weight, np.ndarray)}
        float_dtypes = [dtype for dtype in weight_dtypes if dtype.kind == "f"]
        for name in input_names if len(float_dtypes) == 1 else ():
            dtype = np.asarray(self.workspace.peek(name)).dtype
            if (dtype.kind == "f" or dtype == np.uint8) and dtype not in weight_dtypes:
                return (
                    f"the input {name!r} is {dtype}, but the model's weights are {float_dtypes[0]}. "
                    f"Convert the input with .astype(np.{float_dtypes[0]})"
                )
        return ""

    def _collect_feeds(self, inputs: Any) -> dict[str, Any]:
        """Return the argument `inputs` of `run` as a mapping from blob names to values."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = list(dict.fromkeys([*self.inputs, *self._feedable_blobs]))
            if len(values) > len(names):
                raise RunError(f"there are {len(values)} values for the inputs {self.inputs}")
            inputs = dict(zip(names, values, strict=False))
        feeds = {get_blob_name(blob): value for blob, value in inputs.items()}
        for name in feeds:
            if name not in self._feedable_blobs:
                advice = suggest_names(name, self._feedable_blobs) or f" It takes {self.inputs}."
                raise RunError(f"the net has no input {name!r}.{advice}")
        return feeds

    def _slice_net(self, output_names: tuple[str, ...]) -> Net:
        """Return the backward slice of the net: the operators on which the last values of `output_names` depend."""
        known_names = self.net.UsedBlobNames()
        for name in output_names:
            if name not in known_names and name not in self.workspace:
                raise RunError(f"the net has no blob {name!r}.{suggest_names(name, known_names)}")

        keeps_effects = output_names == tuple(self.outputs)
        live_blobs = set(output_names)
        kept_operators = []
        for op in reversed(self.net.Proto().op):
            nested_operators = list(walk_operators([op]))
            is_effect_only = op.type in get_operators() and not op.output
            writes_live_blob = any(not live_blobs.isdisjoint(nested.output) for nested in nested_operators)
            if writes_live_blob or (keeps_effects and is_effect_only):
                kept_operators.append(op)
                if len(nested_operators) == 1:  # the writes of control flow are conditional
                    live_blobs.difference_update(op.output)
                live_blobs.update(name for nested in nested_operators for name in nested.input)

        name = self.net.Name() or "predict"
        net = Net(proto.NetDef(name=name, op=kept_operators[::-1], external_input=sorted(live_blobs)))
        net.copy_metadata_from(self.net)
        if self._is_workspace_shared:  # no other predictor may find the net, and it must not keep the weights alive
            net.Proto().name += f" ({next(_slice_serials)})"
            weakref.finalize(self, self.workspace.remove_net, net.Name())
        return net

    def __repr__(self) -> str:
        operator_types = {op.type for op in walk_operators(self.net.Proto().op, enters_do=True)}
        sections = {
            "to feed": list(map(_format_blob_name, self.inputs)),
            "outputs": list(map(_format_blob_name, self.outputs)),
            "unknown operators": sorted(operator_types - get_operators().keys()),
        }
        lines = [f"{self.net.Name() or 'predictor'}: {len(self.net)} operators"]
        lines += [f"  {title}: {', '.join(names)}" for title, names in sections.items() if names]
        for name in self.inputs:
            value = self.workspace.peek(name, required=False)
            if np.size(value) > 1:
                lines.append(f"  {name!r} is now {get_value_type(value)}")
            elif input_type := infer_input_type(name, self.net.Proto().op, self.net.weight_types):
                lines.append(f"  {name!r} takes {input_type}")
        return "\n".join(lines)


def _format_blob_name(name: str) -> str:
    """Return `name`, quoted if it could be read as a number."""
    return repr(name) if name[:1].isdigit() else name


def _list_exposed_reads(ops: Sequence[proto.OperatorDef]) -> list[str]:
    """Return the blobs that `ops` read before they write them, in order."""
    reads: dict[str, None] = {}
    written_blobs: set[str] = set()
    for op in walk_operators(ops):
        reads.update(dict.fromkeys(name for name in op.input if name not in written_blobs))
        written_blobs.update(op.output)
    return list(reads)


def _load_net(source: NetSource) -> Net:
    """Return a new `Net`, which shares the `NetDef` of `source` if that has one."""
    if isinstance(source, proto.NetDef):
        source = find_proto_owner(source) or Net.from_proto(source)
    if isinstance(source, Net):
        return source.create_alias()
    label = "the data" if isinstance(source, bytes) else source
    try:
        program = parse_program(source) if isinstance(source, bytes) else read_program(source)
    except ValueError as error:
        raise FileError(f"{label} holds no net: {error}") from None
    if isinstance(program, proto.PlanDef):
        raise FileError(f"{label} holds a plan, not a net; open it with netbuilder.load")
    confine_operators(program.op)
    net = Net.from_proto(program)
    net.is_confined = True
    return net
