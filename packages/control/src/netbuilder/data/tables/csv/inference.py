"""Infers the type of each column from all of its values."""

import dataclasses
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .options import CsvOptions
from .tokenizer import format_excerpt
from .values import (
    CURRENCY_SYMBOLS,
    FALSE_VALUES,
    MAX_EXACT_INTEGER,
    TRUE_VALUES,
    NumberFormat,
    build_number_like_pattern,
    cast_numbers,
    convert_to_ascii,
    get_number_formats,
    mask_missing,
    parse_numbers,
    strip_unit,
)

# A number would lose the spelling of these: leading zeros, hexadecimal codes and telephone numbers.
_IDENTIFIER = r"^(?:0[0-9][0-9.,]*|0[xX][0-9a-fA-F]+|\+[0-9]{8,})$"
_IP_ADDRESS = r"^(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d)$"
_BOOLEAN_WORDS = frozenset([*TRUE_VALUES, *FALSE_VALUES])


class Example(NamedTuple):
    """A value, and the index of its row in the whole table."""

    row_index: int
    value: str


class InvalidValueError(Exception):
    """A value that its column cannot hold. The caller adds the path and the line number."""

    def __init__(self, column_name: str, example: Example, message: str) -> None:
        super().__init__(f"column {column_name!r} holds {format_excerpt(example.value)}, {message}")
        self.row_index = example.row_index


class ColumnType(NamedTuple):
    data_type: pa.DataType
    number_format: NumberFormat | None = None  # None for text and for boolean words
    is_plain: bool = False  # the column needs no check for missing values


@dataclasses.dataclass
class _NumberStatistics:
    """Statistics of a column's values, parsed in one number format."""

    first_invalid: Example | None = None
    first_large_integer: Example | None = None  # that float64 could round
    is_integer: bool = True  # by spelling
    is_whole: bool = True  # by value
    minimum: float = 0
    maximum: float = 0


def find_example(values: pa.Array, is_selected: pa.Array, row_offset: int) -> Example | None:
    """Return the first of `values` for which `is_selected` is true."""
    if not is_selected.true_count:
        return None
    index = pc.index(is_selected, True).as_py()
    return Example(row_offset + index, values[index].as_py())


class ColumnProfile:
    """A summary of the values of one column, whose size does not depend on their number."""

    def __init__(self, name: str, options: CsvOptions) -> None:
        self._name = name
        self._options = options
        self._is_plain = not options.na_values  # all values so far are numerals that Arrow casts, and none is missing
        self._statistics = {number_format: _NumberStatistics() for number_format in get_number_formats(options)}
        self._value_count = 0
        self._number_count = 0
        self._missing_count = 0
        self._first_text: Example | None = None
        self._first_with_separator: Example | None = None
        self._first_by_currency: dict[str, Example] = {}
        self._words: set[str] | None = set()  # the distinct values, as long as all are boolean words
        self._has_identifier = False
        self._is_ip_address = True

    def update(self, column: pa.Array, row_offset: int) -> None:
        values, plain_numbers = self._cast_plain_numerals(column)
        value_count = len(values) - values.null_count
        self._value_count += value_count
        self._missing_count += values.null_count
        if not value_count:
            return
        if plain_numbers is None:
            self._update_spellings(values, row_offset)
        else:
            self._number_count += value_count
            self._words = None
            self._is_ip_address = False
        if not self._has_identifier and (plain_numbers is None or _may_have_leading_zero(values)):
            self._has_identifier = pc.match_substring_regex(values, _IDENTIFIER).true_count > 0
        if self._first_text:
            return

        for number_format in self._get_valid_formats():
            numbers = parse_numbers(values, number_format, plain_numbers)
            _update_statistics(self._statistics[number_format], values, numbers, row_offset)
        is_plain_integer = plain_numbers is not None and pa.types.is_integer(plain_numbers.type)
        if len(self._get_valid_formats()) > 1 and not (self._first_with_separator or is_plain_integer):
            has_separator = pc.match_substring_regex(convert_to_ascii(values), "[.,]")
            self._first_with_separator = find_example(values, has_separator, row_offset)

    def _cast_plain_numerals(self, column: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """Return `column` with nulls for missing values, and as numbers if all other values are plain numerals."""
        if self._is_plain:
            numbers = cast_numbers(column)
            if numbers is not None and not (pa.types.is_floating(numbers.type) and pc.is_nan(numbers).true_count):
                return column, numbers
            self._is_plain = False
        values = mask_missing(strip_unit(column, self._name), self._options)
        return values, cast_numbers(values)

    def _update_spellings(self, values: pa.Array, row_offset: int) -> None:
        """Update the summary for a block whose values are not all plain numerals."""
        ascii_values = convert_to_ascii(values)
        is_number = pc.match_substring_regex(ascii_values, build_number_like_pattern(self._options))
        self._number_count += is_number.true_count
        self._first_text = self._first_text or find_example(values, pc.invert(is_number), row_offset)
        if self._is_ip_address:
            self._is_ip_address = not pc.match_substring_regex(values, _IP_ADDRESS).false_count
        if self._words is not None:
            self._words.update(pc.ascii_lower(pc.unique(ascii_values).drop_null()).to_pylist())
            if not _BOOLEAN_WORDS.issuperset(self._words):
                self._words = None
        if self._first_text:
            return
        for symbol in CURRENCY_SYMBOLS:
            if example := find_example(values, pc.match_substring(values, symbol), row_offset):
                self._first_by_currency.setdefault(symbol, example)

    def _get_valid_formats(self) -> list[NumberFormat]:
        return [
            number_format for number_format, statistics in self._statistics.items() if statistics.first_invalid is None
        ]

    def get_unambiguous_format(self) -> NumberFormat | None:
        """Return the only number format in which all values are numbers, if there is one."""
        formats = self._get_valid_formats()
        is_numeric = self._number_count and not (self._first_text or self._has_identifier or self._is_ip_address)
        return formats[0] if is_numeric and len(formats) == 1 else None

    def infer_type(self, known_formats: Collection[NumberFormat], delimiter: str) -> ColumnType:
        """Return the type that holds all values. `known_formats` are those of the table's other columns."""
        if self._is_boolean():
            return ColumnType(pa.float64() if self._missing_count else pa.bool_())
        if 2 * self._number_count <= self._value_count or self._has_identifier or self._is_ip_address:
            return ColumnType(pa.string())
        number_format = self._choose_format(known_formats, delimiter)
        statistics = self._statistics[number_format]
        if statistics.is_integer and not self._missing_count:
            for dtype in np.int64, np.uint64:
                if np.iinfo(dtype).min <= statistics.minimum and statistics.maximum <= np.iinfo(dtype).max:
                    return ColumnType(pa.from_numpy_dtype(dtype), number_format, self._is_plain)
        if statistics.first_large_integer is None:
            return ColumnType(pa.float64(), number_format, self._is_plain)
        if statistics.is_whole:
            return ColumnType(pa.string())
        raise InvalidValueError(
            self._name,
            statistics.first_large_integer,
            f"which float64 would round, and also fractions. Pass dtype={{{self._name!r}: 'float64'}} to accept "
            f"that. {self._get_text_advice()}",
        )

    def infer_conversion(
        self, data_type: pa.DataType, known_formats: Collection[NumberFormat], delimiter: str
    ) -> ColumnType:
        """Return how to convert the column to the numeric `data_type`."""
        if self._words:
            return ColumnType(data_type)
        return ColumnType(data_type, self._choose_format(known_formats, delimiter), self._is_plain)

    def _is_boolean(self) -> bool:
        """Return whether all values are boolean words. A column of only `F` or only `T` is more likely a category."""
        return bool(self._words) and self._words not in ({"t"}, {"f"})

    def _get_text_advice(self) -> str:
        return f"To read the column as text, pass dtype={{{self._name!r}: 'str'}}"

    def _choose_format(self, known_formats: Collection[NumberFormat], delimiter: str) -> NumberFormat:
        self._validate_numbers()
        formats = self._get_valid_formats()
        example = self._first_with_separator
        if len(formats) == 1 or example is None:
            return formats[0]
        # Each separator is followed by three digits, so it could be the decimal or the thousands separator.
        point_format, comma_format = formats
        has_comma = "," in example.value
        if comma_format not in known_formats and (point_format in known_formats or not has_comma):
            return point_format
        is_comma_known = comma_format in known_formats and point_format not in known_formats
        if is_comma_known and (has_comma or delimiter != ","):
            return comma_format
        raise InvalidValueError(
            self._name,
            example,
            "whose separator could mark decimals or thousands. Pass decimal='.' or decimal=','",
        )

    def _validate_numbers(self) -> None:
        if example := self._first_text:
            raise InvalidValueError(
                self._name,
                example,
                f"which is not a number. Correct it, or pass na_values={example.value[:80]!r} if it marks a missing "
                "value, skiprows=... if its line is the header, skiprows=... and names=... if it is a unit below the "
                f"header, or skipfooter=... if it is below the table. {self._get_text_advice()}",
            )
        if not self._get_valid_formats():
            example = max(
                statistics.first_invalid for statistics in self._statistics.values() if statistics.first_invalid
            )
            advice = "Write all its numbers alike, and check the options decimal and thousands"
            if example.value.endswith("%"):
                advice = "Write percentages as plain numbers"
            message = f"which is not a number in the format of the column. {advice}. {self._get_text_advice()}"
            raise InvalidValueError(self._name, example, message)
        if len(self._first_by_currency) > 1:
            message = f"and also another currency. Convert the amounts. {self._get_text_advice()}"
            raise InvalidValueError(self._name, max(self._first_by_currency.values()), message)


def _may_have_leading_zero(numerals: pa.Array) -> bool:
    """Return False if no value has a leading zero. String comparison is several times faster than a regex."""
    return bool(pc.and_(pc.greater_equal(numerals, "00"), pc.less(numerals, "1")).true_count)


def _update_statistics(statistics: _NumberStatistics, values: pa.Array, numbers: pa.Array, row_offset: int) -> None:
    if numbers.null_count > values.null_count:
        statistics.first_invalid = find_example(values, pc.and_(numbers.is_null(), values.is_valid()), row_offset)
        return
    extremes = pc.min_max(numbers).as_py()
    statistics.minimum = min(statistics.minimum, extremes["min"])
    statistics.maximum = max(statistics.maximum, extremes["max"])
    if pa.types.is_floating(numbers.type):
        statistics.is_integer = False
        statistics.is_whole = statistics.is_whole and not pc.not_equal(pc.floor(numbers), numbers).true_count
    if statistics.first_large_integer is None and max(-extremes["min"], extremes["max"]) >= MAX_EXACT_INTEGER:
        is_large = pc.greater_equal(pc.abs(numbers.cast(pa.float64(), safe=False)), float(MAX_EXACT_INTEGER))
        is_integer = pc.match_substring_regex(values, r"^[-+]?[0-9]+$|^[-+]?[0-9]{1,3}(?:[^eE][0-9]{3})+$")
        statistics.first_large_integer = find_example(values, pc.and_(is_large, is_integer), row_offset)
