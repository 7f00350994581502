"""The VJP of a net's If, While or Do operator.

The forward operator does not change. The backward pass runs its nets again, on copies of the blobs that they write and
with the tapes of `control_flow`, so their operators must be repeatable.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping

from netbuilder import proto
from netbuilder.errors import BuildError, append_source_location
from netbuilder.operators import Operator, Trait
from netbuilder.operators.caffe2.control_flow import Unset
from netbuilder.operators.gradient import Snapshot, ZerosLike
from netbuilder.program_ir.analysis.use_def import compute_use_defs
from netbuilder.program_ir.from_proto import build_node, create_call, inline_scopes
from netbuilder.program_ir.passes.insertion import insert_nodes
from netbuilder.program_ir.passes.renaming import rename_blobs
from netbuilder.program_ir.structured import Block, Body, Call, Node, map_bodies, walk_calls
from netbuilder.program_ir.to_proto import build_operator_protos
from netbuilder.proto.arguments import walk_operators

from .backward_pass import BackwardWriter, TapeEntry
from .control_flow import ActivityAnalysis, differentiate_control_flow


class RecomputedOperator:
    """A control-flow operator as one tape entry. `defined_blobs` are those that earlier operators have accessed."""

    def __init__(
        self, op: proto.OperatorDef, defined_blobs: Collection[str], allocate_blob: Callable[[str], str]
    ) -> None:
        self._op = op
        self._allocate_blob = allocate_blob
        body = _remove_diagnostics(inline_scopes((build_node(op),)))
        self._root: Node = body[0] if len(body) == 1 and not isinstance(body[0], Call) else Block(op.name, body)
        self._use_defs = compute_use_defs([self._root])

        outer_blobs = {blob for nested in walk_operators([op]) for blob in (*nested.input, *nested.output)}
        self.writes = [blob for blob in self._use_defs.writes if blob in outer_blobs]
        exposed_reads = [blob for blob in self._use_defs.exposed_reads if blob in outer_blobs]
        # On a path that does not write an output, its earlier value passes through.
        overwritten_blobs = [blob for blob in self.writes if blob in defined_blobs]
        self.reads = list(dict.fromkeys([*exposed_reads, *overwritten_blobs]))

    def emit_vjp(self, entry: TapeEntry, seeds: Mapping[int, str], writer: BackwardWriter) -> dict[int, str]:
        self._validate_repeatable()
        prefix = writer.allocate_cotangent(entry.outputs[0])
        environment = _Environment(prefix, self._allocate_blob, self._op.debug_info)
        values = {version.blob: writer.read_version(version) for version in entry.inputs}
        copies = {blob: environment.create_blob(blob) for blob in self._use_defs.writes}
        renames = values | copies
        environment.entry_values = {renames[blob]: value for blob, value in values.items()}
        (root,) = rename_blobs((self._root,), lambda blob: renames.get(blob, blob))

        inputs = list(environment.entry_values)
        activity = ActivityAnalysis(root, dict.fromkeys(inputs), local_blobs=set(copies.values()).difference(inputs))
        output_seeds = {copies[self.writes[index]]: seed for index, seed in seeds.items()}
        gradient = differentiate_control_flow(activity, output_seeds, inputs, environment)

        nodes: list[Node] = [self._create_call(Unset, [], list(copies.values()))]
        nodes += [self._create_call(Snapshot, [values[blob]], [copies[blob]]) for blob in values if blob in copies]
        nodes += gradient.declarations
        nodes += insert_nodes((root,), gradient.before, gradient.after)
        nodes += gradient.backward

        cotangents = {}
        for index, version in enumerate(entry.inputs):
            cotangents[index] = writer.allocate_cotangent(version)
            if cotangent := gradient.cotangents.get(renames[version.blob]):
                nodes.append(self._create_call(Snapshot, [cotangent], [cotangents[index]]))
            else:
                nodes.append(self._create_call(ZerosLike, [values[version.blob]], [cotangents[index]]))

        # The tapes would otherwise stay in the workspace.
        internal_blobs = [blob for blob in compute_use_defs(nodes).writes if blob not in cotangents.values()]
        nodes.append(self._create_call(Unset, [], internal_blobs))
        for op in build_operator_protos(nodes):
            writer.emit_operator(op)
        return cotangents

    def _create_call(self, operator: Operator, inputs: list[str], outputs: list[str]) -> Call:
        return create_call(operator, inputs, outputs, source_location=self._op.debug_info)

    def _validate_repeatable(self) -> None:
        for call in walk_calls(self._root):
            operator = call.operator
            is_random = operator.has_trait(Trait.USES_RANDOM_STREAM) and not call.arguments.get("is_test")
            if is_random or operator.updates or not operator.traceable:
                message = (
                    f"the gradient of {self._op.type} runs its nets again, which {operator.name} cannot do "
                    f"because it has state or side effects; move it out of the {self._op.type}"
                )
                raise BuildError(append_source_location(call.source_location, message))


@dataclasses.dataclass
class _Environment:
    """The `control_flow.Environment` of one recomputation."""

    prefix: str
    allocate_blob: Callable[[str], str]
    source_location: str
    entry_values: dict[str, str] = dataclasses.field(default_factory=dict)
    requires_all_cotangents: bool = False

    def create_blob(self, stem: str) -> str:
        return self.allocate_blob(f"{self.prefix}/{stem}")

    def read_entry_value(self, blob: str) -> str:
        return self.entry_values[blob]

    def read_exit_value(self, blob: str) -> str:
        return blob


def _remove_diagnostics(body: Body) -> Body:
    """Return `body` without the operators that print or assert, which have run in the forward pass."""
    return tuple(
        map_bodies(node, _remove_diagnostics)
        for node in body
        if not (isinstance(node, Call) and node.operator.has_trait(Trait.PRINTS | Trait.ASSERTS))
    )
