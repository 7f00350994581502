"""Recognizing the formats that users mistake for a net or a plan, for error messages."""

import contextlib
import re
from typing import Any

from google.protobuf import empty_pb2, message
from google.protobuf.unknown_fields import UnknownFieldSet

_ONNX_MESSAGE = "it is an ONNX model"
_CAFFE_MESSAGE = "it is a Caffe 1 model"
_MESSAGES_BY_TEXT_PATTERN = {
    r"\Aversion https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
    r"\A\s*<": "it is a web page, perhaps saved instead of a download",
    r"(?m)^ir_version\b": _ONNX_MESSAGE,
    r"(?m)^layers?\s*[{:]": _CAFFE_MESSAGE,
}
_ARCHIVE_MAGIC_NUMBERS = (b"PK\3\4", b"\x1f\x8b")  # zip, gzip

# A protobuf tag is a field number and a wire type.
_VARINT = 0
_LENGTH_DELIMITED = 2
_ONNX_VERSION_TAG = (1, _VARINT)
_ONNX_GRAPH_TAG = (7, _LENGTH_DELIMITED)
_CAFFE_LAYER_TAG = (100, _LENGTH_DELIMITED)
_CAFFE_LEGACY_LAYER_TAG = (2, _LENGTH_DELIMITED)
_CAFFE_LEGACY_LAYER_TYPE_TAG = (5, _VARINT)


def detect_other_text_format(text: str) -> str | None:
    """Return a message that names the format of `text`, or None if it is not recognized."""
    for pattern, description in _MESSAGES_BY_TEXT_PATTERN.items():
        if re.search(pattern, text):
            return description
    return None


def detect_other_binary_format(data: bytes) -> str | None:
    """Return a message that names the format of `data`, or None if it is not recognized."""
    fields = _parse_fields(data)
    if _ONNX_VERSION_TAG in fields and _ONNX_GRAPH_TAG in fields:
        return _ONNX_MESSAGE
    legacy_layer_fields = _parse_fields(fields.get(_CAFFE_LEGACY_LAYER_TAG, b""))
    if _CAFFE_LAYER_TAG in fields or _CAFFE_LEGACY_LAYER_TYPE_TAG in legacy_layer_fields:
        return _CAFFE_MESSAGE
    if data.startswith(_ARCHIVE_MAGIC_NUMBERS):
        return "it is a zip or gzip archive, such as a PyTorch model"
    return None


def _parse_fields(data: bytes) -> dict[tuple[int, int], bytes]:
    """Return the fields of a protobuf message of any type, by tag."""
    with contextlib.suppress(message.DecodeError):
        fields: Any = UnknownFieldSet(empty_pb2.Empty.FromString(data))
        return {(field.field_number, field.wire_type): field.data for field in fields}
    return {}
