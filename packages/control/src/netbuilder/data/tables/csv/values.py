"""The spellings of missing values, booleans and numbers, and their conversion in Arrow arrays."""

import functools
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .options import CsvOptions

# These are missing values in a column of numbers or booleans, and ordinary values in a column of text.
MISSING_VALUES = frozenset(
    [
        *("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "-nan", "NULL", "null", "None", "<NA>", r"\N"),
        *("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!"),
    ]
)
TRUE_VALUES = ("true", "yes", "t")
FALSE_VALUES = ("false", "no", "f")
CURRENCY_SYMBOLS = "$€£¥"
MAX_EXACT_INTEGER = 2**53  # of float64

_CAST_PROBE_LENGTH = 16
_UNIT_IN_NAME = re.compile(r"[_ (\[]([A-Za-z°µ/]{1,5})[)\]]?$")
_TYPOGRAPHIC_CHARACTERS = r"[\x{2212}\x{00A0}\x{202F}\x{2019}\x{FF10}-\x{FF19}]"
# The minus sign, two no-break spaces, the apostrophe, and the full-width forms of ASCII.
_ASCII_EQUIVALENTS = {0x2212: "-", 0xA0: " ", 0x202F: " ", 0x2019: "'"} | {
    code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)
}


class NumberFormat(NamedTuple):
    decimal: str
    thousands: str  # each character is an accepted separator

    def build_pattern(self) -> str:
        """Return a regular expression for a number, with an optional sign and currency symbol."""
        decimal = _build_character_class(self.decimal)
        integer = r"\d+"
        if self.thousands:
            integer += rf"|[1-9]\d{{0,2}}(?:{_build_character_class(self.thousands)}\d{{3}})+"
        if "," in self.thousands:
            integer += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # lakh and crore
        magnitude = rf"(?:(?:(?:{integer})(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))"
        prefix, suffix = f"(?:[{CURRENCY_SYMBOLS}] ?)?", f"(?: ?[{CURRENCY_SYMBOLS}])?"
        signed = f"(?:[-+]{prefix}|{prefix}[-+]?){magnitude}{suffix}"
        return rf"(?:{signed}|\({prefix}{magnitude}{suffix}\)|{prefix}{magnitude}-{suffix})"


def _build_character_class(characters: str) -> str:
    return "[" + "".join("\\" + item if item in "\\]^-" else item for item in characters) + "]"


def get_number_formats(options: CsvOptions) -> list[NumberFormat]:
    """Return the formats that `options` allow. The one with a decimal point comes first."""
    formats = []
    for decimal in options.decimal or ".,":
        thousands = ".,' ".replace(decimal, "") if options.thousands is None else options.thousands
        if decimal != thousands:
            formats.append(NumberFormat(decimal, thousands))
    return formats


@functools.lru_cache(maxsize=16)
def build_number_like_pattern(options: CsvOptions) -> str:
    """Return a regular expression for text that is meant as a number, whether or not `options` can convert it."""
    formats = dict.fromkeys([*get_number_formats(CsvOptions()), *get_number_formats(options)])
    return f"^(?:{'|'.join(number_format.build_pattern() for number_format in formats)})(?: ?%)?$"


def is_number_like(value: str, options: CsvOptions) -> bool:
    return re.match(build_number_like_pattern(options), value.translate(_ASCII_EQUIVALENTS).strip()) is not None


@functools.lru_cache(maxsize=16)
def _build_missing_set(na_values: tuple[str, ...]) -> pa.Array:
    return pa.array([*MISSING_VALUES, *na_values], pa.string())


def mask_missing(values: pa.Array, options: CsvOptions) -> pa.Array:
    """Return `values` with null for each missing value."""
    is_missing = pc.is_in(values, _build_missing_set(options.na_values))
    return pc.if_else(is_missing, None, values) if is_missing.true_count else values


def strip_unit(values: pa.Array, column_name: str) -> pa.Array:
    """Remove the unit that ends the column's name from each value: `186 cm` in `height_cm` becomes `186`."""
    unit = _UNIT_IN_NAME.search(column_name)
    if unit is None or not pc.ends_with(values, f" {unit[1]}").true_count:
        return values
    return pc.replace_substring_regex(values, f" {unit[1]}$", "")


def convert_to_ascii(values: pa.Array) -> pa.Array:
    """Return `values` without surrounding whitespace, and with ASCII for typographic digits, signs and spaces."""
    if pc.string_is_ascii(values).false_count and pc.match_substring_regex(values, _TYPOGRAPHIC_CHARACTERS).true_count:
        values = pa.array([value and value.translate(_ASCII_EQUIVALENTS) for value in values.to_pylist()], pa.string())
    return pc.ascii_trim_whitespace(values)


def cast_numbers(values: pa.Array) -> pa.Array | None:
    """Return plain numerals as the first of int64, uint64 and float64 that holds them, or None for other text."""
    probe = values[:_CAST_PROBE_LENGTH]
    has_point = pc.match_substring(probe, ".").true_count > 0
    for data_type in [pa.float64()] if has_point else [pa.int64(), pa.uint64(), pa.float64()]:
        try:
            probe.cast(data_type)  # a cast that fails is slow, since it formats an error for each value
            numbers = values.cast(data_type)
        except pa.ArrowInvalid:
            continue
        # Arrow takes a plus sign in a float only, so it would make floats of signed integers.
        if data_type == pa.float64() and not has_point and pc.starts_with(values, "+").true_count:
            return None
        return numbers
    return None


def parse_numbers(values: pa.Array, number_format: NumberFormat, plain_numbers: pa.Array | None) -> pa.Array:
    """Return `values` as numbers, with null for each invalid one. `plain_numbers` is `cast_numbers(values)`."""
    if plain_numbers is not None and (number_format.decimal == "." or pa.types.is_integer(plain_numbers.type)):
        return plain_numbers
    values = convert_to_ascii(values)
    is_valid = pc.match_substring_regex(values, f"^{number_format.build_pattern()}$")
    is_negative = pc.match_substring_regex(values, r"(?:^|[^eE])-|^\(")
    numerals = pc.utf8_trim(pc.if_else(is_valid, values, None), f"+-() {CURRENCY_SYMBOLS}")
    for separator in number_format.thousands:
        numerals = pc.replace_substring(numerals, separator, "")
    numerals = pc.replace_substring(numerals, number_format.decimal, ".")
    return cast_numbers(pc.binary_join_element_wise(pc.if_else(is_negative, "-", ""), numerals, ""))


def parse_booleans(values: pa.Array) -> pa.Array:
    """Return `values` as booleans, with null for each invalid one."""
    words = pc.ascii_lower(pc.ascii_trim_whitespace(values))
    is_true = pc.is_in(words, pa.array([*TRUE_VALUES, "1"]))
    is_false = pc.is_in(words, pa.array([*FALSE_VALUES, "0"]))
    return pc.if_else(pc.or_(is_true, is_false), is_true, None)
