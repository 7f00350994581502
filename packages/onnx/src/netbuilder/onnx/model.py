"""`export`, which combines a program, the weights in a workspace and a choice of blobs into one ONNX model."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from google.protobuf.message import DecodeError

import onnx
from netbuilder import proto
from netbuilder.core import Net, Plan, to_plan
from netbuilder.errors import RunError, suggest_names, translate_recursion_error
from netbuilder.extend.building import get_weight_claims
from netbuilder.extend.operators import create_state_from_seed
from netbuilder.extend.program_ir import Executable
from netbuilder.extend.runtime import take_plan_snapshot
from netbuilder.extend.tensor_ir import Graph
from netbuilder.extend.values import to_host
from netbuilder.workspace import Predictor, Workspace, current

from . import signature
from .errors import ExportError
from .main_graph import MainGraph
from .translator import NESTING_MESSAGE, Translator


@contextlib.contextmanager
def _translate_nesting_errors() -> Iterator[None]:
    """Raise `ExportError` if the recursion limit of Python or of protobuf is exceeded."""
    try:
        with translate_recursion_error(ExportError):
            yield
    except DecodeError:
        raise ExportError(NESTING_MESSAGE) from None


@_translate_nesting_errors()
def export(
    program: Any,
    inputs: Any = None,
    outputs: Any = None,
    *,
    dynamic: Mapping[Any, Sequence[int]] | None = None,
    workspace: Workspace | None = None,
) -> onnx.ModelProto:
    """Return a model that computes the `outputs` of one run of `program` from `inputs`. Other blobs become constants.

    Args:
        program: A net, a step, a plan, a builder or a `Predictor`.
        inputs: Blobs, whose current values determine their types, or a mapping from blobs to example values.
            By default a net's input record, or else its first external input.
        outputs: Blobs. By default a net's output record, its external outputs, or else its last result.
        dynamic: For some inputs, the axes whose sizes vary. For the others, that is the first axis.
        workspace: The workspace that has the weights. By default the `Predictor`'s, or else the current one.

    Raises:
        ExportError: With a list of everything that cannot be exported.
    """
    if isinstance(program, Predictor):
        workspace = workspace or program.workspace
        inputs = program.inputs if inputs is None else inputs
        program = program.net
    if isinstance(program, proto.NetDef):
        program = Net.from_proto(program)
    if inputs is None:
        inputs = signature.get_default_inputs(program)
    if outputs is None:
        outputs = signature.get_default_outputs(program)
    plan = to_plan(program)
    weights = (workspace or current()).view_weights(get_weight_claims(plan.Nets()))
    return _export_plan(plan, inputs, outputs, dynamic or {}, weights)


def _export_plan(
    plan: Plan, inputs: Any, outputs: Any, dynamic: Mapping[Any, Sequence[int]], workspace: Workspace
) -> onnx.ModelProto:
    input_names = signature.list_blob_names(inputs)
    output_names = signature.assign_output_names(outputs, input_names)  # by blob name
    captured = plan.read_captured()
    executable = _lower_plan(plan.Proto(), {*workspace.list_blob_names(), *captured, *input_names})
    records = [net.input_record() for net in plan.Nets() if net.input_record() is not None]
    slots = _assign_slots(executable, signature.list_blob_names(records))
    public_slots = {name: slot for name, slot in slots.items() if name not in executable.private_blobs}
    if not output_names:
        raise ExportError("`outputs` is empty, but a model needs at least one output")
    _validate_blob_names([*input_names, *output_names], list(public_slots), plan.Name())

    translator = Translator(executable.cfg, [slots[name] for name in output_names])
    live_names = [name for name, slot in public_slots.items() if translator.live_masks[0] >> slot & 1]
    with workspace.paused():
        values = {name: workspace.peek(name, required=False) for name in [*live_names, *input_names]}
    values |= {name: to_host(value) for name, value in captured.items() if name in values}
    for name in input_names:
        if name in captured or (name in executable.step_ir.created_blobs and name not in live_names):
            # Staging may have specialized the program to the size or the values of a captured array.
            raise ExportError(
                f"{name!r} cannot be an input, because {plan.Name()!r} makes its own value for it. Feed a blob, and "
                "build the program on that: `workspace.FeedBlob('x', example); x = core.BlobReference('x')`"
            )
    input_types = signature.infer_input_types(inputs, dynamic, values, records)
    values |= dict.fromkeys(executable.step_ir.streams, create_state_from_seed(0))
    values |= dict.fromkeys(executable.step_ir.iteration_counters, 0)

    with Graph(is_for_export=True).record_nodes():
        main_graph = MainGraph(input_types, output_names.values())
        main_graph.builder.context.weight_names = {id(values[name]): name for name in live_names}
        initial_values = {slots[name]: value for name, value in (values | main_graph.inputs).items() if name in slots}
        exit_state = translator.translate_program(initial_values, main_graph.builder)
        translator.diagnostics.raise_errors(plan.Name())
        if not exit_state.versions:
            raise ExportError(f"{plan.Name()!r} has no result for any input: {translator.last_failure}")
        for blob_name, output_name in output_names.items():
            main_graph.add_output(output_name, slots[blob_name], exit_state)
        return main_graph.build_model(plan.Name() or "model")


def _lower_plan(plan: proto.PlanDef, existing_blobs: set[str]) -> Executable:
    """Lower the whole plan as one step. A missing blob is an error only later, and only if the outputs need it."""
    single_step_plan = proto.PlanDef(name=plan.name, network=plan.network)
    single_step_plan.execution_step.add(name=plan.name, substep=plan.execution_step)
    snapshot = take_plan_snapshot(single_step_plan)
    reads, writes = snapshot.read_write_sets
    try:
        return snapshot.get_executable(0, existing_blobs | (reads - writes))
    except RunError as error:
        raise ExportError(str(error)) from None


def _assign_slots(executable: Executable, field_blob_names: Sequence[str]) -> dict[str, int]:
    """Return the slot of each blob. Fields of input records that no operator uses get additional slots."""
    slots = {name: slot for slot, name in enumerate(executable.cfg.blob_names)}
    unused_names = [name for name in field_blob_names if name not in slots]
    return slots | {name: slot for slot, name in enumerate(unused_names, len(executable.cfg.blob_names))}


def _validate_blob_names(names: Sequence[str], valid_names: Sequence[str], program_name: str) -> None:
    for name in names:
        if not name:
            raise ExportError(f"the inputs and outputs of a model need names that are not empty, got {list(names)}")
        if name not in valid_names:
            raise ExportError(f"{program_name!r} has no blob {name!r}.{suggest_names(name, valid_names)}")
