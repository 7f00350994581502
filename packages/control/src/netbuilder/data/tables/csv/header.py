"""Decides whether the first row of a table is its header, by comparing it with the rows below."""

import collections
import enum
import itertools
import re
from collections.abc import Sequence

from .options import CsvOptions
from .tokenizer import CsvError, Row
from .values import MISSING_VALUES, is_number_like

_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:])\d\d?\1\d")
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_YEAR = re.compile(r"(1[89]|2[01])[0-9]{2}")
_COMPARED_ROW_COUNT = 20
# The length from which a first row 0, 1, 2, ... is a header, depending on the values below it.
_MIN_RANGE_ABOVE_FRACTIONS = 3
_MIN_RANGE_ABOVE_INTEGERS = 8


class ValueKind(enum.Enum):
    MISSING = enum.auto()
    BOOLEAN = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()
    TEXT = enum.auto()


def classify_value(value: str, options: CsvOptions) -> ValueKind:
    if value in MISSING_VALUES or value in options.na_values:
        return ValueKind.MISSING
    if value.lower() in ("true", "false"):
        return ValueKind.BOOLEAN
    if is_number_like(value, options):
        return ValueKind.NUMBER
    return ValueKind.DATE if _DATE_OR_TIME.match(value) else ValueKind.TEXT


def is_all_text(row: Row, options: CsvOptions) -> bool:
    return all(classify_value(field, options) in (ValueKind.TEXT, ValueKind.MISSING) for field in row.fields)


def has_label_above_values(row: Row, rows_below: Sequence[Row], options: CsvOptions) -> bool:
    """Return whether `row` has text or a date in a column whose other values are mostly of another kind."""
    for index, field in enumerate(row.fields):
        kind = classify_value(field, options)
        if kind not in (ValueKind.TEXT, ValueKind.DATE):
            continue
        values_below = _get_values(rows_below, index, options)
        kinds_below = collections.Counter(classify_value(value, options) for value in values_below)
        if kinds_below and kinds_below.most_common(1)[0][0] not in (kind, ValueKind.TEXT):
            return True
    return False


def _get_values(rows: Sequence[Row], index: int, options: CsvOptions) -> list[str]:
    """Return the first values of a column that are not missing."""
    fields = (row.fields[index] for row in rows if index < len(row.fields))
    values = (field for field in fields if field not in MISSING_VALUES and field not in options.na_values)
    return list(itertools.islice(values, _COMPARED_ROW_COUNT))


def is_header(row: Row, rows_below: Sequence[Row], options: CsvOptions) -> bool:
    """Return whether the first row holds column names. Raise if that is ambiguous."""
    if options.header is not None:
        return options.header
    if has_label_above_values(row, rows_below, options) or tuple(row.fields) == options.names:
        return True
    if not is_all_text(row, options):
        return _is_numeric_header(row, rows_below, options)
    if options.names:
        raise _make_ambiguity_error(row)
    return True


def _is_numeric_header(row: Row, rows_below: Sequence[Row], options: CsvOptions) -> bool:
    """Recognize years and pandas' default names 0, 1, 2, ..., and raise for other rows that may be names."""
    indices = [index for index, field in enumerate(row.fields) if classify_value(field, options) is ValueKind.NUMBER]
    if not indices or not all(_INTEGER.fullmatch(row.fields[index]) for index in indices):
        return False
    labels = [int(row.fields[index]) for index in indices]
    if labels != sorted(set(labels)):
        return False
    values_below = [value for index in indices for value in _get_values(rows_below, index, options)]
    is_above_fractions = bool(values_below) and not any(map(_INTEGER.fullmatch, values_below))

    if labels == list(range(len(labels))) and indices[-1] == len(row.fields) - 1 and indices[0] <= 1:
        has_index_column = row.fields[0] == ""
        min_length = _MIN_RANGE_ABOVE_FRACTIONS if is_above_fractions else _MIN_RANGE_ABOVE_INTEGERS
        if has_index_column or len(labels) >= min_length:
            return True
        raise _make_ambiguity_error(row)
    are_years = all(_YEAR.fullmatch(str(label)) for label in labels)
    year_count_below = sum(bool(_YEAR.fullmatch(value)) for value in values_below)
    if are_years and 2 * year_count_below < len(values_below):
        if len(labels) > 1:
            return True
        raise _make_ambiguity_error(row)
    if is_above_fractions and len(labels) > 1:
        raise _make_ambiguity_error(row)
    return False


def _make_ambiguity_error(row: Row) -> CsvError:
    return CsvError(row.line_number, f"{row.excerpt} could be column names or data. Pass header=True or header=False")
