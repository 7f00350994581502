"""Saving and loading programs, in Caffe2's binary and text formats and in the formats of plugins."""

import os
import pathlib
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, EncodeError

from netbuilder import hooks, proto, workspace
from netbuilder.core import Net, Plan, to_plan
from netbuilder.core.weights import claim_weights
from netbuilder.errors import BuildError, FileError, append_source_location
from netbuilder.operators import Trait, has_trait
from netbuilder.operators.confinement import confine_operators, release_operators
from netbuilder.operators.python.objects import HostSite
from netbuilder.program_ir.from_proto import INSERTED_OPERATOR_NAME
from netbuilder.proto.arguments import walk_operators
from netbuilder.runtime.instrumentation import InstrumentedPlan
from netbuilder.serialization import program_files
from netbuilder.serialization.atomic_files import replace_file
from netbuilder.serialization.text_format import format_text
from netbuilder.values import to_host

from .plan_sources import get_plan_source
from .stored_values import prepend_fill_step, read_weights

_TEXT_SUFFIXES = (".pbtxt", ".prototxt", ".txt")


def save(program: Any, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a net, a step, a plan or a builder, as text if `path` ends in .pbtxt, .prototxt or .txt.

    Its captured arrays are stored as a first step of fills, so another process can run it. `weights=True` adds the
    current values of the other blobs that it reads, except those of a net's input record.
    A path that ends in .onnx takes the options of `netbuilder.onnx.export`; other plugins can add formats too.
    The file is replaced atomically.
    """
    output_path = pathlib.Path(path)
    suffix = output_path.suffix.lower()
    formats = hooks.collect_contributions("netbuilder_formats", _get_format_suffix)
    if suffix in formats:
        data = formats[suffix].encode(program, **options)
    elif suffix == ".onnx":
        raise hooks.make_missing_package_error(f"saving {output_path.name}", "onnx", extra="onnx")
    else:
        data = _encode_program(program, output_path, **options)
    with replace_file(output_path) as file:
        file.write(data)


def _get_format_suffix(file_format: object) -> str:
    if isinstance(file_format, hooks.Format) and file_format.suffix.startswith(".") and callable(file_format.encode):
        return file_format.suffix.lower()
    raise TypeError(f"expected a `hooks.Format` of a suffix that starts with '.' and a function, got {file_format!r}")


def _encode_program(program: Any, output_path: pathlib.Path, *, weights: bool = False) -> bytes:
    plan = to_plan(program)
    plan.refresh()
    _reject_host_calls(plan, output_path)
    captured = {name: to_host(value) for name, value in plan.read_captured().items()}
    values = read_weights(plan, workspace.current(), captured) if weights else {}
    values.update(captured)
    _check_file_size(output_path, sum(map(_estimate_min_bytes, values.values())))

    plan_proto = _instrument_for_saving(plan)
    if values:
        return _serialize_message(prepend_fill_step(plan_proto, values, captured), output_path)
    if isinstance(program, Net | proto.NetDef):
        return _serialize_message(plan_proto.network[0], output_path)
    return _serialize_message(plan_proto, output_path)


def _instrument_for_saving(plan: Plan) -> proto.PlanDef:
    """Return a copy of `plan` with the plugins' operators, and without the markers that are valid in one process."""
    plan_proto = InstrumentedPlan(get_plan_source(plan), None).plan
    operators = [op for net in plan_proto.network for op in net.op]
    for op in walk_operators(operators, enters_do=True):
        if op.name == INSERTED_OPERATOR_NAME or HostSite.decode(op.name):
            op.ClearField("name")
    release_operators(operators)  # trust is decided when the file is loaded
    return plan_proto


def _serialize_message(message: proto.NetDef | proto.PlanDef, output_path: pathlib.Path) -> bytes:
    """Return the content of the file. Raise `FileError` if `load` could not read it."""
    try:
        data = message.SerializeToString()
        _check_file_size(output_path, len(data))
        type(message).FromString(data)
    except EncodeError:
        raise FileError(f"{output_path} was not written: it would exceed protobuf's limit of 2 GiB") from None
    except DecodeError:
        raise FileError(
            f"{output_path} was not written: protobuf cannot read steps nested more than 100 deep"
        ) from None
    if output_path.suffix in _TEXT_SUFFIXES:
        data = format_text(message).encode()
        _check_file_size(output_path, len(data))
    return data


def _reject_host_calls(plan: Plan, output_path: pathlib.Path) -> None:
    for op in walk_operators((op for net in plan.Proto().network for op in net.op), enters_do=True):
        if has_trait(op, Trait.CALLS_HOST):
            arguments = {argument.name: argument.s.decode() for argument in op.arg}
            problem = f"{arguments['function']} runs as Python, because {arguments['reason']}"
            message = f"{output_path} was not written: files hold no code, and {problem}. Move it to a cell of its own"
            raise FileError(append_source_location(op.debug_info, message))


def _estimate_min_bytes(value: Any) -> int:
    """Return a lower bound of the serialized size of `value`. A varint takes at least one byte."""
    if not isinstance(value, np.ndarray):
        return 0
    return value.nbytes if value.dtype.kind == "f" else value.size


def _check_file_size(output_path: pathlib.Path, byte_count: int) -> None:
    limit = program_files.MAX_TEXT_BYTES if output_path.suffix in _TEXT_SUFFIXES else program_files.MAX_BYTES
    if byte_count > limit:
        raise FileError(
            f"{output_path} was not written: it would take at least {byte_count:,} bytes, and the limit is {limit:,}. "
            "Store large blobs in a separate file, with the operator Save"
        )


def load(path: str | os.PathLike[str], trusted: bool = False) -> Net | Plan:
    """Return the net or plan in a binary or text file, whatever its suffix. Nothing in the file is executed.

    Unless it is `trusted`, its operators can read and write files only under the workspace's root directory.
    """
    try:
        message = program_files.read_program(path)
        net_protos = [message] if isinstance(message, proto.NetDef) else message.network
        operators = (op for net in net_protos for op in net.op)
        if trusted:
            release_operators(operators)
        else:
            confine_operators(operators)
        program = Net.from_proto(message) if isinstance(message, proto.NetDef) else Plan.create_from_proto(message)
    except (ValueError, BuildError) as error:
        raise FileError(f"{path} holds neither a net nor a plan: {error}") from None
    for net in program.Nets():
        net.is_confined = not trusted
        if filled_blobs := [name for op in net.Proto().op if _is_initializer(op) for name in op.output]:
            claim_weights(net, None, filled_blobs)
    program.mark_as_latest()
    return program


def _is_initializer(op: proto.OperatorDef) -> bool:
    """Return whether `op` creates its outputs from its arguments alone."""
    return not op.input and not has_trait(op, Trait.WRITES_UNLISTED_BLOBS)
