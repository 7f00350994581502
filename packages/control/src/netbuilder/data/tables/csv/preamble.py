"""Recognizes the comments and the title above a table."""

import collections
from collections.abc import Sequence

from .header import has_label_above_values, is_all_text
from .options import CsvOptions
from .tokenizer import Row
from .values import MISSING_VALUES

_MAX_TITLE_ROW_COUNT = 20


def get_usual_field_count(rows: Sequence[Row]) -> int:
    counts = collections.Counter(len(row.fields) for row in rows if not row.is_blank)
    return counts.most_common(1)[0][0] if counts else 0


def skip_preamble(rows: list[Row], options: CsvOptions) -> list[Row]:
    """Return `rows` without the comments and the title above the table."""
    field_count = get_usual_field_count([row for row in rows if not row.text.startswith("#")] or rows)
    start = 0
    for index, row in enumerate(rows):
        if (
            row.is_blank
            or row.text.strip() == '""'
            or _is_leading_comment(row, rows[index + 1 :], field_count, options)
        ):
            start = index + 1
        else:
            break
    if options.skiprows is None and options.header is not False:
        start += _count_title_rows(rows[start:], field_count, options)
    return rows[start:]


def _is_leading_comment(row: Row, rows_below: Sequence[Row], field_count: int, options: CsvOptions) -> bool:
    """Return whether `row` is a comment. A row such as `#id,name` is the header, unless another header follows."""
    if not row.text.startswith("#") or row.fields[0] in MISSING_VALUES:
        return False
    if len(row.fields) != field_count:
        return len(row.fields) == 1 or row.text.startswith(("# ", "##")) or _starts_with_header(rows_below, options)
    if field_count == 1:
        return row.text.startswith("# ") and bool(rows_below) and is_all_text(rows_below[0], options)
    return _starts_with_header([below for below in rows_below if not below.text.startswith("#")], options)


def _starts_with_header(rows: Sequence[Row], options: CsvOptions) -> bool:
    return bool(rows) and is_all_text(rows[0], options) and has_label_above_values(rows[0], rows[1:], options)


def _count_title_rows(rows: Sequence[Row], field_count: int, options: CsvOptions) -> int:
    """Return the number of rows above the header. Rows count as a title only if a header unambiguously follows them."""
    widths = [get_width(row) for row in rows]
    if max(widths, default=0) == 1:
        return _count_title_rows_of_single_column(rows, options)
    for index, row in enumerate(rows[: _MAX_TITLE_ROW_COUNT + 1]):
        if widths[index] < 2 or len(row.fields) < field_count:
            continue
        if index == 0 or widths[index] <= max(widths[:index]):
            return 0
        is_separated = widths[index - 1] == 0 and is_all_text(row, options)
        return index if is_separated or _starts_with_header(rows[index:], options) else 0
    return 0


def _count_title_rows_of_single_column(rows: Sequence[Row], options: CsvOptions) -> int:
    """Return the length of a title, which is text and an empty row above a label whose values are not text."""
    for index, row in enumerate(rows[: _MAX_TITLE_ROW_COUNT + 1]):
        if index and get_width(row) and not get_width(rows[index - 1]):
            return index if _starts_with_header(rows[index:], options) else 0
        if not is_all_text(row, options):
            break
    return 0


def get_width(row: Row) -> int:
    """Return the number of fields up to the last that is not empty."""
    return next((count for count in range(len(row.fields), 0, -1) if row.fields[count - 1]), 0)
