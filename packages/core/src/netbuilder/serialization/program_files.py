"""Parsing nets and plans from Caffe2's binary and text formats."""

import contextlib
import io
import os
import pathlib
import re
from typing import Any

from google.protobuf import message, text_format
from google.protobuf.unknown_fields import UnknownFieldSet

from netbuilder.proto.netbuilder_pb2 import NetDef, PlanDef

from .format_detection import detect_other_binary_format, detect_other_text_format
from .text_format import iter_top_level_tokens, parse_text

MAX_BYTES = (1 << 31) - 1  # protobuf's limit
MAX_TEXT_BYTES = 1 << 29
_MAX_PARSE_ERROR_LENGTH = 300
_UTF16_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
# The binary tag of an operator or a net is a control character, and the text format has none.
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_PLAN_FIELDS = ("network", "execution_step")


def read_program(path: str | os.PathLike[str]) -> NetDef | PlanDef:
    """Return the net or plan in a file. Raise `ValueError` with the cause, to which the caller adds `path`."""
    size = os.path.getsize(path)
    if size > MAX_BYTES:
        raise ValueError(f"its size of {size:,} bytes exceeds protobuf's limit of 2 GiB")
    return parse_program(pathlib.Path(path).read_bytes())


def parse_program(data: bytes) -> NetDef | PlanDef:
    """Return the net or plan in `data`. Raise `ValueError` with the cause."""
    if not data.strip():
        raise ValueError("it is empty")
    if data.startswith(_UTF16_BYTE_ORDER_MARKS):
        raise ValueError("it is encoded as UTF-16; save it as UTF-8")
    try:
        return _parse_binary(data) if _CONTROL_CHARACTER.search(data) else _parse_text(data)
    except text_format.ParseError as error:
        raise ValueError(f"it is cut short or corrupt at {str(error)[:_MAX_PARSE_ERROR_LENGTH]}") from None
    except RecursionError:
        raise ValueError("its messages are nested too deeply") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8, or it is corrupt: {error.reason} at byte {error.start}") from None
    except message.DecodeError:
        raise ValueError(detect_other_binary_format(data) or "it is cut short, corrupt or in another format") from None


def _parse_text(data: bytes) -> NetDef | PlanDef:
    if len(data) > MAX_TEXT_BYTES:
        raise ValueError(f"its size of {len(data):,} bytes exceeds the text format's limit of 512 MiB")
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()  # translates newlines
    if cause := detect_other_text_format(text):
        raise ValueError(cause)
    program = parse_text(text, PlanDef) if _is_plan_text(text) else parse_text(text, NetDef)
    body = program.op if isinstance(program, NetDef) else program.execution_step
    if UnknownFieldSet(program) and not body:
        raise ValueError("it has unknown fields and no operators, so it is in another format")
    if not program.ByteSize():
        raise ValueError("it is empty except for comments")
    # Raise now if the nesting exceeds 100 levels, beyond which protobuf cannot copy a message.
    type(program).FromString(program.SerializeToString())
    return program


def _is_plan_text(text: str) -> bool:
    for token in iter_top_level_tokens(text):
        if token == "op" or token in _PLAN_FIELDS:
            return token in _PLAN_FIELDS
    return False


def _parse_binary(data: bytes) -> NetDef | PlanDef:
    # The two messages share their first field numbers, so a successful parse needs validation too.
    with contextlib.suppress(message.DecodeError):
        plan = PlanDef.FromString(data)
        has_operator_types = all(op.type for net in plan.network for op in net.op)
        if plan.execution_step and has_operator_types and _has_valid_strings(plan):
            return plan
    net = NetDef.FromString(data)
    if not (_has_valid_strings(net) and all(op.type.isidentifier() for op in net.op)):
        raise message.DecodeError
    if net.op and UnknownFieldSet(net.op[0]) and (cause := detect_other_binary_format(data)):
        raise ValueError(cause)
    if not net.op and (UnknownFieldSet(net) or not net.HasField("name")):
        raise message.DecodeError
    return net


def _has_valid_strings(parsed: message.Message) -> bool:
    """Return whether all string fields are UTF-8. Protobuf returns `bytes` for one that is not."""
    for field, value in parsed.ListFields():
        items: Any = [value] if isinstance(value, str | bytes | message.Message) else value
        if field.type == field.TYPE_STRING and not all(isinstance(item, str) for item in items):
            return False
        if field.type == field.TYPE_MESSAGE and not all(map(_has_valid_strings, items)):
            return False
    return True
