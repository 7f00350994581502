"""Splits CSV text into rows and fields, by RFC 4180. A line may end with LF, CR LF or CR."""

import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n)?")
_MAX_EXCERPT_LENGTH = 80


class CsvError(Exception):
    """An error at a line. The caller adds the file's path."""

    def __init__(self, line_number: int, message: str) -> None:
        super().__init__(f"line {line_number}: {message}")
        self.line_number = line_number


class UnclosedQuoteError(CsvError):
    """The text ends inside a quoted field of the row that starts at `offset`."""

    def __init__(self, line_number: int, text: str, offset: int) -> None:
        super().__init__(
            line_number,
            f"a quote in {format_excerpt(get_line(text, offset)[1])} is not closed. "
            "Close it, or pass quotechar='' if the file does not quote its fields",
        )
        self.offset = offset


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotechar: str
    escapechar: str
    strips_padding: bool

    @functools.cached_property
    def padding(self) -> str:
        """The characters that are removed around a field, outside its quotes."""
        return "".join(space for space in " \t" if self.strips_padding and space not in self.delimiter)

    @functools.cached_property
    def field_pattern(self) -> re.Pattern[str]:
        """Matches a field and its terminator. The groups `closing` and `end` are None in a malformed field."""
        delimiter, quote, escape = map(re.escape, (self.delimiter, self.quotechar, self.escapechar))
        padding = f"[{self.padding}]*+" if self.padding else ""
        escaped = f"|{escape}." if escape else ""
        quoted = rf"{quote}(?P<quoted>(?:[^{quote}{escape}]++|{quote}{quote}{escaped})*+)(?P<closing>{quote})?"
        unquoted = rf"(?P<unquoted>(?:[^{delimiter}\r\n]++|(?!{delimiter})[^\r\n])*+)"
        return re.compile(rf"{padding}(?:{quoted}{padding}|{unquoted})(?P<end>{delimiter}|\r\n?|\n|\Z)?", re.DOTALL)

    def unescape(self, content: str) -> str:
        """Return the value of a quoted field with this content."""
        if not self.escapechar:
            return content.replace(2 * self.quotechar, self.quotechar)
        special = re.escape(self.quotechar + self.escapechar)
        return re.sub(f"[{special}]([{special}])", r"\1", content)


class Row(NamedTuple):
    line_number: int
    text: str
    fields: list[str]

    @property
    def is_blank(self) -> bool:
        """Whether the row has only whitespace and delimiters. A lone `""` is a missing value, not a blank row."""
        return self.text.isspace() or (len(self.fields) > 1 and not any(self.fields))

    @property
    def excerpt(self) -> str:
        return format_excerpt(self.text.rstrip("\r\n"))


def format_excerpt(text: str) -> str:
    return repr(text if len(text) <= _MAX_EXCERPT_LENGTH else text[:_MAX_EXCERPT_LENGTH] + "...")


def count_line_ends(text: str) -> int:
    count = text.count("\n")
    return count + text.count("\r") - text.count("\r\n") if "\r" in text else count


def get_line(text: str, offset: int) -> re.Match[str]:
    """Return the line at `offset`. Group 1 excludes its line end."""
    line = _LINE.match(text, offset)
    assert line is not None
    return line


def split_rows(text: str, line_number: int, dialect: Dialect) -> Iterator[Row]:
    """Yield the rows of `text`, whose first line has `line_number`."""
    offset = 0
    while offset < len(text):
        line = get_line(text, offset)
        if dialect.quotechar and dialect.quotechar in line[1]:
            row = _split_quoted_row(text, offset, line_number, dialect)
            line_number += count_line_ends(row.text)
        else:
            row = Row(
                line_number, line[0], [field.strip(dialect.padding) for field in line[1].split(dialect.delimiter)]
            )
            line_number += 1
        offset += len(row.text)
        yield row


def _split_quoted_row(text: str, start: int, line_number: int, dialect: Dialect) -> Row:
    fields = []
    offset = start
    while True:
        field = dialect.field_pattern.match(text, offset)
        assert field is not None
        if field["quoted"] is None:
            fields.append(field["unquoted"].rstrip(dialect.padding))
        elif field["closing"] is None:
            raise UnclosedQuoteError(line_number, text, start)
        elif field["end"] is None:
            raise CsvError(
                line_number,
                f"text follows the closing quote in {format_excerpt(get_line(text, offset)[1])}. Double each quote "
                r"inside a quoted field, or pass escapechar='\\' or quotechar='' if the file is written that way",
            )
        else:
            fields.append(dialect.unescape(field["quoted"]))
        offset = field.end()
        if field["end"] != dialect.delimiter:
            return Row(line_number, text[start:offset], fields)
