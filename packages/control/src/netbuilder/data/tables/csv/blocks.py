"""Streams the data of a CSV file as blocks of text columns.

Arrow parses a block that is plain RFC 4180. Its parser accepts malformed quotes and reports no line numbers, so every
other block goes through `tokenizer`, which defines the dialect.
"""

import itertools
import pathlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .layout import Layout
from .options import CsvOptions
from .text import MAX_ROW_LENGTH, ROW_LENGTH_MESSAGE, read_text_chunks
from .tokenizer import CsvError, Dialect, Row, UnclosedQuoteError, split_rows

# Each column of a block has a fixed cost, so a wide file gets larger blocks. Sizes are in characters.
BLOCK_SIZE_PER_COLUMN = 1 << 14
MIN_BLOCK_SIZE = 1 << 20
MAX_BLOCK_SIZE = 1 << 23


class Block(NamedTuple):
    """Consecutive rows as columns of strings, with their source text and its first line number."""

    columns: list[pa.Array]
    text: str
    line_number: int
    layout: Layout

    @property
    def row_count(self) -> int:
        return len(self.columns[0])

    def get_row(self, index: int) -> Row:
        """Return a row with its line number, for an error message. This tokenizes the block again."""
        return next(itertools.islice(_split_data_rows(self.text, self.line_number, self.layout), index, None))


def read_blocks(path: pathlib.Path, layout: Layout, options: CsvOptions) -> Iterator[Block]:
    """Yield the blocks of a file that have rows."""
    size = min(max(BLOCK_SIZE_PER_COLUMN * len(layout.column_names), MIN_BLOCK_SIZE), MAX_BLOCK_SIZE)
    unclosed_quote: UnclosedQuoteError | None = None
    text = ""
    for line_number, chunk in read_text_chunks(path, options, size, layout.start_line, layout.stop_line):
        if unclosed_quote:  # the previous chunk ended inside a row
            if len(text) - unclosed_quote.offset > MAX_ROW_LENGTH:
                raise CsvError(unclosed_quote.line_number, f"a quote is not closed, or {ROW_LENGTH_MESSAGE}")
            line_number = unclosed_quote.line_number
            chunk = text[unclosed_quote.offset :] + chunk
        text = chunk
        unclosed_quote = None
        columns = _parse_with_arrow(text, layout)
        if columns is None:
            columns, unclosed_quote = _parse_with_tokenizer(text, line_number, layout)
        if len(columns[0]):
            yield Block(columns, text, line_number, layout)
    if unclosed_quote:
        raise unclosed_quote


def _parse_with_tokenizer(
    text: str, line_number: int, layout: Layout
) -> tuple[list[pa.Array], UnclosedQuoteError | None]:
    column_count = len(layout.column_names)
    fields: list[str] = []
    unclosed_quote = None
    try:
        for row in _split_data_rows(text, line_number, layout):
            fields += row.fields[:column_count]
    except UnclosedQuoteError as error:
        unclosed_quote = error.with_traceback(None)
    return [pa.array(fields[index::column_count], pa.string()) for index in range(column_count)], unclosed_quote


def _split_data_rows(text: str, line_number: int, layout: Layout) -> Iterator[Row]:
    """Yield the rows that are neither blank nor comments. Raise at one with a wrong number of fields."""
    column_count = len(layout.column_names)
    for row in split_rows(text, line_number, layout.dialect):
        if row.is_blank:
            continue
        if len(row.fields) >= column_count and not any(row.fields[column_count:]):
            yield row
        elif not _is_comment(row):
            raise _make_field_count_error(row, layout)


def _is_comment(row: Row) -> bool:
    """Return whether a row that does not fit the table is a comment."""
    return row.text.startswith(("# ", "##")) or row.text.strip() == "#"


def _make_field_count_error(row: Row, layout: Layout) -> CsvError:
    column_count = len(layout.column_names)
    delimiter = layout.dialect.delimiter
    advice = "Add the missing fields, start a comment with '# ', or pass skipfooter=... for lines below the table"
    if len(row.fields) > column_count:
        advice = (
            f"Quote each field that contains {delimiter!r}, or pass delimiter=..., decimal=',' for decimal commas, "
            "or skiprows=... for lines above the header"
        )
    message = f"{row.excerpt} has {len(row.fields)} fields separated by {delimiter!r}, expected {column_count}"
    return CsvError(row.line_number, f"{message}. {advice}")


def _parse_with_arrow(text: str, layout: Layout) -> list[pa.Array] | None:
    """Return the columns of `text`, or None if Arrow's result could differ from the tokenizer's."""
    dialect = layout.dialect
    column_count = len(layout.column_names)
    is_supported = len(dialect.delimiter) == 1 and (dialect.delimiter + dialect.quotechar).isascii()
    if not is_supported or any(character and character in text for character in ("\0", "\ufeff", dialect.escapechar)):
        return None
    data = text.encode()
    if dialect.quotechar and dialect.quotechar in text and not _has_regular_quotes(data, dialect):
        return None

    names = list(map(str, range(layout.usual_field_count)))
    try:
        table = pyarrow.csv.open_csv(
            pa.BufferReader(_copy_to_arrow_buffer(data)),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter, quote_char=dialect.quotechar or False, newlines_in_values=True
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        ).read_all()
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if any(character in text for character in dialect.padding):
        columns = [pc.ascii_trim(column, dialect.padding) for column in columns]
    has_extra_values = any(pc.not_equal(column, "").true_count for column in columns[column_count:])
    return None if has_extra_values or _has_blank_row(columns) else columns[:column_count]


def _copy_to_arrow_buffer(data: bytes) -> pa.Buffer:
    """Return a copy of `data` that Arrow owns.

    A thread of Arrow may release the parser's input after the parser has returned. Releasing a Python object takes the
    GIL, which aborts the process if the interpreter is shutting down.
    """
    buffer = pa.allocate_buffer(len(data))
    memoryview(buffer).cast("B")[:] = data
    return buffer


def _has_regular_quotes(data: bytes, dialect: Dialect) -> bool:
    """Return whether each quote opens a field, closes one or is doubled, and no quoted value has padding."""
    characters = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quote = ord(dialect.quotechar)
    indices = np.flatnonzero(characters == quote)
    if len(indices) % 2:
        return False
    opening, closing = indices[::2], indices[1::2]
    outside = characters[np.concatenate([opening - 1, closing + 1])]
    inside = characters[np.concatenate([opening + 1, closing - 1])]
    is_boundary = np.isin(outside, list(f"{dialect.delimiter}\r\n".encode()))
    has_padding = np.isin(inside, list(dialect.padding.encode()))
    return bool(np.all((outside == quote) | (is_boundary & ~has_padding)))


def _has_blank_row(columns: list[pa.Array]) -> bool:
    is_blank = pa.scalar(True)
    for column in columns:
        is_blank = pc.and_(is_blank, pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)))
        if not is_blank.true_count:
            return False
    return True
