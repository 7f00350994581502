"""Protobuf's text format, with preservation of unknown fields.

An unknown field in text has no field number. Its source text is stored under a reserved number, where protobuf
preserves it like any unknown binary field, and is written back verbatim.
"""

import difflib
import functools
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_encoding, text_format
from google.protobuf.message import Message

from netbuilder.proto import netbuilder_pb2

MessageT = TypeVar("MessageT", bound=Message)

_CARRIER_NAME = "unknown_text_field"
_CARRIER_NUMBER = (1 << 29) - 1  # the largest valid field number
_MIN_MISSPELLING_SIMILARITY = 0.8
_USER_STACK_LEVEL = 6  # the caller of `netbuilder.load`
_CARRIER_LINE = re.compile(rf'(?m)^( *){_CARRIER_NAME}: "(.*)"$')
_RENAMED_FIELDS = {"cuda_gpu_id": "device_id"}
_TOKEN = re.compile(r"""#.*|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'|[\w.+-]+|\S""")
_CLOSING_BRACKETS = {"{": "}", "<": ">", "[": "]"}


def parse_text(text: str, message_type: type[MessageT]) -> MessageT:
    """Parse `text` as a `message_type`, or raise `text_format.ParseError`."""
    try:
        return text_format.Parse(text, message_type())
    except text_format.ParseError as error:
        if "has no field named" not in str(error):
            raise
    rewriter = _UnknownFieldRewriter(text)
    extended = text_format.Parse(rewriter.rewrite(message_type.DESCRIPTOR), _get_extended_type(message_type)())
    if rewriter.unknown_names:
        names = ", ".join(rewriter.unknown_names)
        warnings.warn(f"unknown fields are kept for saving, but have no effect: {names}", stacklevel=_USER_STACK_LEVEL)
    return message_type.FromString(extended.SerializePartialToString())


def format_text(message: Message) -> str:
    """Return `message` as text. Unknown binary fields appear under their numbers, as with `protoc --decode`."""
    extended = _get_extended_type(type(message)).FromString(message.SerializePartialToString())
    output = io.StringIO()
    text_format.PrintMessage(extended, output, print_unknown_fields=True)
    return _CARRIER_LINE.sub(lambda match: match[1] + text_encoding.CUnescape(match[2]).decode(), output.getvalue())


def iter_top_level_tokens(text: str) -> Iterator[str]:
    """Yield the tokens of `text` that are outside all braces, which include the names of its top-level fields."""
    depth = 0
    for match in _TOKEN.finditer(text):
        if match[0] in ("{", "<"):
            depth += 1
        elif match[0] in ("}", ">"):
            depth -= 1
        elif depth == 0:
            yield match[0]


@functools.cache
def _build_extended_pool() -> Any:
    """Return a copy of the schema in which each message also has the carrier field."""
    schema = descriptor_pb2.FileDescriptorProto.FromString(netbuilder_pb2.DESCRIPTOR.serialized_pb)
    field = descriptor_pb2.FieldDescriptorProto
    nested_messages = [nested for outer in schema.message_type for nested in outer.nested_type]
    for message in [*schema.message_type, *nested_messages]:
        message.field.add(name=_CARRIER_NAME, number=_CARRIER_NUMBER, type=field.TYPE_BYTES, label=field.LABEL_REPEATED)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return pool


def _get_extended_type(message_type: type[Message]) -> type[Message]:
    descriptor = _build_extended_pool().FindMessageTypeByName(message_type.DESCRIPTOR.full_name)
    return message_factory.GetMessageClass(descriptor)


class _UnknownFieldRewriter:
    """Replaces each unknown field of a text by a carrier field, and each renamed field by its current name."""

    def __init__(self, text: str) -> None:
        self.unknown_names: dict[str, None] = {}
        self._text = text
        self._pieces: list[str] = []  # the rewritten text up to `_copied_offset`
        self._copied_offset = 0
        self._tokens = (match for match in _TOKEN.finditer(text) if not match[0].startswith("#"))
        self._next_token = next(self._tokens, None)
        self._consumed_offset = 0

    def rewrite(self, descriptor: Any) -> str:
        self._scan_fields(descriptor, "")
        return "".join([*self._pieces, self._text[self._copied_offset :]])

    def _peek_token(self) -> str:
        return self._next_token[0] if self._next_token else ""

    def _consume_token(self) -> re.Match[str]:
        token = self._next_token
        if token is None:
            raise text_format.ParseError("the end of the file, inside a field")
        self._next_token = next(self._tokens, None)
        self._consumed_offset = token.end()
        return token

    def _replace_text(self, start: int, replacement: str) -> None:
        """Replace the text from `start` to the end of the last consumed token, and keep the line numbers."""
        line_ends = "\n" * self._text.count("\n", start, self._consumed_offset)
        self._pieces += [self._text[self._copied_offset : start], replacement, line_ends]
        self._copied_offset = self._consumed_offset

    def _scan_fields(self, descriptor: Any, closing_bracket: str) -> None:
        """Consume fields up to `closing_bracket`. `descriptor` is None inside an unknown field."""
        while self._peek_token() != closing_bracket:
            name = self._consume_token()
            if name[0] in ",;":
                continue
            if descriptor and _RENAMED_FIELDS.get(name[0]) in descriptor.fields_by_name:
                self._replace_text(name.start(), _RENAMED_FIELDS[name[0]])
                self._scan_value(None)
            elif descriptor and name[0] not in descriptor.fields_by_name:
                self._wrap_unknown_field(name, descriptor)
            else:
                self._scan_value(descriptor and descriptor.fields_by_name[name[0]].message_type)

    def _scan_value(self, descriptor: Any) -> None:
        if self._peek_token() == ":":
            self._consume_token()
        token = self._consume_token()[0]
        if token == "[":
            while self._peek_token() != "]":
                if self._peek_token() == ",":
                    self._consume_token()
                else:
                    self._scan_value(descriptor)
            self._consume_token()
        elif token in _CLOSING_BRACKETS:
            self._scan_fields(descriptor, _CLOSING_BRACKETS[token])
            self._consume_token()
        while token[0] in "\"'" and self._peek_token().startswith(('"', "'")):  # adjacent strings are one value
            self._consume_token()

    def _wrap_unknown_field(self, name: re.Match[str], descriptor: Any) -> None:
        intended_name = _find_similar_field(name[0], list(descriptor.fields_by_name))
        if intended_name or not re.fullmatch(r"\w+", name[0]) or self._peek_token() not in (":", "{", "<"):
            line = self._text.count("\n", 0, name.start()) + 1
            column = name.start() - self._text.rfind("\n", 0, name.start())
            advice = f' Did you mean "{intended_name}"?' if intended_name else ""
            raise text_format.ParseError(f'{descriptor.name} has no field "{name[0]}".{advice}', line, column)
        self._scan_value(None)
        self.unknown_names[name[0]] = None
        source = self._text[name.start() : self._consumed_offset]
        self._replace_text(name.start(), f'{_CARRIER_NAME}: "{text_encoding.CEscape(source.encode(), as_utf8=False)}"')


def _find_similar_field(name: str, field_names: list[str]) -> str | None:
    """Return the field that differs from `name` by about one character, by case, or by character order."""
    anagrams = [field for field in field_names if sorted(field) == sorted(name.lower())]
    matches = anagrams or difflib.get_close_matches(name.lower(), field_names, cutoff=_MIN_MISSPELLING_SIMILARITY)
    return matches[0] if matches else None
