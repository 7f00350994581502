"""Reads a text file as chunks that end at line ends."""

import collections
import io
import itertools
import pathlib
from collections.abc import Iterator

import pyarrow as pa

from .options import CsvOptions
from .tokenizer import CsvError, count_line_ends

MAX_ROW_LENGTH = 1 << 24  # in characters
_SCAN_CHUNK_SIZE = 1 << 20
_MAX_EXCERPT_LENGTH = 40
ROW_LENGTH_MESSAGE = f"the row is longer than the limit of {MAX_ROW_LENGTH} characters"
ENCODING_ADVICE = "Pass the file's encoding, such as encoding='cp1252' or encoding='utf-16'"


def read_text_chunks(
    path: pathlib.Path, options: CsvOptions, size: int, start_line: int = 1, stop_line: int | None = None
) -> Iterator[tuple[int, str]]:
    """Yield the lines in `range(start_line, stop_line)` as chunks of about `size` characters, with line numbers."""
    with io.TextIOWrapper(pa.input_stream(path), options.encoding, "surrogateescape", newline="") as file:
        line_number = 1
        while line_number < start_line and _read_line(file, line_number):
            line_number += 1
        while line_number != stop_line and (text := file.read(size)):
            text += _read_line(file, line_number + count_line_ends(text))
            if line_number == 1:
                text = text.removeprefix("\ufeff")
            line_count = count_line_ends(text)
            if stop_line is not None and line_number + line_count >= stop_line:
                line_count = stop_line - line_number
                text = "".join(itertools.islice(io.StringIO(text, newline=""), line_count))
            if not text.isascii():
                _validate_decoding(text, line_number, options.encoding)
            yield line_number, text
            line_number += line_count


def _read_line(file: io.TextIOBase, line_number: int) -> str:
    line = file.readline(MAX_ROW_LENGTH)
    if len(line) == MAX_ROW_LENGTH:
        raise CsvError(line_number, ROW_LENGTH_MESSAGE)
    return line


def _validate_decoding(text: str, line_number: int, encoding: str) -> None:
    """Raise at the first byte that was decoded as a surrogate. The decoder's own error would not give its line."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        prefix = text[: error.end]
        line_start = max(prefix.rfind("\n"), prefix.rfind("\r")) + 1
        data = prefix[line_start:][-_MAX_EXCERPT_LENGTH:].encode(errors="surrogateescape")
        message = f"the bytes {data!r} are not valid {encoding}. {ENCODING_ADVICE}"
        raise CsvError(line_number + count_line_ends(prefix), message) from None


def read_last_lines(path: pathlib.Path, options: CsvOptions, count: int) -> list[tuple[int, str]]:
    """Return the last `count` lines that are not blank, with their line numbers."""
    last_lines: collections.deque[tuple[int, str]] = collections.deque(maxlen=count)
    for line_number, text in read_text_chunks(path, options, _SCAN_CHUNK_SIZE):
        lines = enumerate(io.StringIO(text, newline=""), line_number)
        last_lines.extend((number, line) for number, line in lines if line.strip(" \t\r\n,;"))
    return list(last_lines)
