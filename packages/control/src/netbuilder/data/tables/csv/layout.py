"""Finds the delimiter, the column names and the lines of data of a CSV file, from a sample of its start."""

import collections
import dataclasses
import itertools
import pathlib
import re
import unicodedata
from collections.abc import Sequence

from .header import is_header
from .options import CsvOptions
from .preamble import get_usual_field_count, get_width, skip_preamble
from .text import ENCODING_ADVICE, MAX_ROW_LENGTH, read_last_lines, read_text_chunks
from .tokenizer import CsvError, Dialect, Row, count_line_ends, get_line, split_rows
from .values import is_number_like

_DELIMITERS = ",;\t|"
_SAMPLE_CHUNK_SIZE = 1 << 16
_SAMPLE_ROW_COUNT = 100
_CODE_FENCE = "```"
_DELIMITER_DIRECTIVE = re.compile(r'"?sep=([^"])"?')  # a first line for Excel


@dataclasses.dataclass(frozen=True)
class Layout:
    """The dialect, the columns and the range of data lines of one file."""

    dialect: Dialect
    column_names: tuple[str, ...]
    usual_field_count: int  # exceeds the number of columns if rows have trailing delimiters
    start_line: int
    stop_line: int | None


@dataclasses.dataclass
class _Candidate:
    """The sample, split with one candidate dialect."""

    dialect: Dialect
    rows: list[Row]  # from the table's first row on, without blank rows
    error: CsvError | None  # the error that ended the sample early, if any


def detect_layout(path: pathlib.Path, options: CsvOptions) -> Layout | None:
    """Return the layout of a file, or None if it has no rows."""
    line_number = (options.skiprows or 0) + 1
    text = _read_sample(path, options)
    first_line = get_line(text, 0)
    if "\0" in first_line[1]:
        raise CsvError(line_number, f"{first_line[1][:20]!r} has NUL characters. {ENCODING_ADVICE}")
    directive = _DELIMITER_DIRECTIVE.fullmatch(first_line[1])
    is_fenced = first_line[1].startswith(_CODE_FENCE)
    if directive or is_fenced:
        line_number += 1
        text = text[first_line.end() :]
    stop_line = _find_footer(path, options, is_fenced)

    delimiter = options.delimiter or (directive and directive[1])
    delimiters = [delimiter] if delimiter else list(_DELIMITERS)
    candidates = [_split_sample(text, line_number, stop_line, delimiter, options) for delimiter in delimiters]
    candidate = _choose_candidate(candidates, options)
    if not candidate.rows:
        if candidate.error:
            raise candidate.error
        return None

    first_row, *data_rows = candidate.rows
    if is_header(first_row, data_rows, options):
        labels = _get_labels(first_row, data_rows, options)
        start_line = first_row.line_number + count_line_ends(first_row.text.rstrip("\r\n")) + 1
    else:
        data_rows = candidate.rows
        labels = [""] * max(_count_columns(first_row, data_rows), min(len(options.names), len(first_row.fields)))
        start_line = first_row.line_number
    if len(options.names) > len(labels):
        message = f"{first_row.excerpt} has {len(labels)} fields, but names has {len(options.names)}"
        raise CsvError(first_row.line_number, message)
    names = _make_unique_names([*options.names, *labels[len(options.names) :]])
    return Layout(candidate.dialect, names, max(get_usual_field_count(data_rows), len(names)), start_line, stop_line)


def _read_sample(path: pathlib.Path, options: CsvOptions) -> str:
    chunks: list[str] = []
    line_count = length = 0
    for _, text in read_text_chunks(path, options, _SAMPLE_CHUNK_SIZE, (options.skiprows or 0) + 1):
        chunks.append(text)
        line_count += sum(bool(line.strip()) for line in text.splitlines())
        length += len(text)
        if line_count >= _SAMPLE_ROW_COUNT or length > MAX_ROW_LENGTH:
            break
    return "".join(chunks)


def _find_footer(path: pathlib.Path, options: CsvOptions, is_fenced: bool) -> int | None:
    """Return the number of the first line after the table, or None if the table extends to the end of the file."""
    footer_length = options.skipfooter or 0
    if not footer_length and not is_fenced:
        return None
    lines = read_last_lines(path, options, footer_length + 1)
    if is_fenced and lines and lines[-1][1].strip() == _CODE_FENCE:
        footer_length += 1
    return lines[-footer_length:][0][0] if lines and footer_length else None


def _split_sample(
    text: str, line_number: int, stop_line: int | None, delimiter: str, options: CsvOptions
) -> _Candidate:
    escapechar = "" if options.escapechar == options.quotechar else options.escapechar
    dialect = Dialect(delimiter, options.quotechar, escapechar, options.normalize_text)
    rows: list[Row] = []
    error = None
    row_count = 0
    try:
        for row in split_rows(text, line_number, dialect):
            if row_count == _SAMPLE_ROW_COUNT or (stop_line is not None and row.line_number >= stop_line):
                break
            rows.append(row)
            row_count += not row.is_blank
    except CsvError as caught:
        error = caught
    rows = skip_preamble(rows, options)
    return _Candidate(dialect, [row for row in rows if not row.is_blank], error)


def _choose_candidate(candidates: Sequence[_Candidate], options: CsvOptions) -> _Candidate:
    """Return the candidate under which most rows have as many fields as the first row, which must have several."""

    def count_matching_rows(candidate: _Candidate) -> int:
        field_count = len(candidate.rows[0].fields) if candidate.rows else 0
        if field_count < 2:
            return 0
        return sum(len(row.fields) >= field_count - 1 and not any(row.fields[field_count:]) for row in candidate.rows)

    def compute_tiebreak_score(candidate: _Candidate) -> tuple[int, float, int]:
        field_count = len(candidate.rows[0].fields)
        fields = [field for row in candidate.rows[:5] for field in row.fields]
        return (
            sum(len(row.fields) == field_count for row in candidate.rows),
            sum(is_number_like(field, options) for field in fields) / len(fields),
            field_count,
        )

    best_count = max(map(count_matching_rows, candidates))
    best = [candidate for candidate in candidates if count_matching_rows(candidate) == best_count]
    if best_count:
        candidate = best[0] if len(best) == 1 else max(best, key=compute_tiebreak_score)
        if len(candidates) == 1 or not _is_column_of_numbers(candidate, options):
            return candidate
    # There is a single column. Its delimiter must not split its numbers.
    separators = (options.decimal, options.thousands)
    return next((candidate for candidate in candidates if candidate.dialect.delimiter not in separators), candidates[0])


def _is_column_of_numbers(candidate: _Candidate, options: CsvOptions) -> bool:
    """Return whether the delimiter occurs only as the `decimal` or `thousands` separator of one number in each row."""
    is_separator = candidate.dialect.delimiter in (options.decimal, options.thousands)
    return is_separator and all(is_number_like(row.text, options) for row in candidate.rows)


def _count_columns(first_row: Row, data_rows: Sequence[Row]) -> int:
    """Return the number of fields of `first_row`, without those that only trailing delimiters cause."""
    return min(len(first_row.fields), max(1, *map(get_width, [first_row, *data_rows])))


def _get_labels(header: Row, data_rows: Sequence[Row], options: CsvOptions) -> list[str]:
    fields = header.fields[: _count_columns(header, data_rows)]
    labels = [unicodedata.normalize("NFC", field.strip()) for field in fields]
    if options.header is None and len(labels) > 1 and not any(labels[1:]):
        raise CsvError(
            header.line_number,
            f"{header.excerpt} could be a title, column names or data. "
            f"Pass skiprows={header.line_number}, header=True or header=False",
        )
    return labels


def _make_unique_names(labels: Sequence[str]) -> tuple[str, ...]:
    """Name an unlabelled column after its index, and number the repetitions of a label."""
    digit_count = len(str(len(labels) - 1))
    reserved = set(labels)
    suffixes: dict[str, itertools.count[int]] = collections.defaultdict(lambda: itertools.count(1))
    names: dict[str, None] = {}
    for index, label in enumerate(labels):
        name = base = label or f"column{index:0{digit_count}}"
        while name in names or (name != label and name in reserved):
            name = f"{base}_{next(suffixes[base])}"
        names[name] = None
    return tuple(names)
