"""Converts a column of text to its type. No value is rounded to an integer or wrapped around."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .inference import ColumnType, InvalidValueError, find_example
from .options import CsvOptions
from .values import MAX_EXACT_INTEGER, cast_numbers, mask_missing, parse_booleans, parse_numbers, strip_unit


def convert_column(name: str, column: pa.Array, column_type: ColumnType, options: CsvOptions) -> pa.Array:
    data_type, number_format, is_plain = column_type
    if data_type == pa.string():
        if options.na_values:
            return pc.if_else(pc.is_in(column, pa.array(options.na_values)), "", column)
        return column

    values = column if is_plain else mask_missing(strip_unit(column, name), options)
    if number_format is None:
        parsed = parse_booleans(values)
    else:
        parsed = parse_numbers(values, number_format, cast_numbers(values))
    if not parsed.null_count and (parsed.type == data_type or pa.types.is_floating(data_type)):
        return parsed.cast(data_type, safe=False)
    if pa.types.is_floating(data_type):
        is_invalid = pc.and_(parsed.is_null(), values.is_valid())
    else:
        is_invalid = _find_unrepresentable(parsed, data_type)
    if example := find_example(column, is_invalid, 0):
        dtype = np.dtype(data_type.to_pandas_dtype())
        message = f"which {dtype} cannot hold. Correct it, or pass another dtype for the column"
        raise InvalidValueError(name, example, message)
    return parsed.cast(data_type, safe=False)


def normalize_unicode(column: pa.Array) -> pa.Array:
    return pa.array([unicodedata.normalize("NFC", value) for value in column.to_pylist()], pa.string())


def _find_unrepresentable(parsed: pa.Array, data_type: pa.DataType) -> pa.Array:
    """Return whether each value is null, or would change in the integer or boolean `data_type`."""
    if parsed.type == data_type or parsed.type == pa.bool_():
        return parsed.is_null()
    numbers = parsed.fill_null(0).to_numpy()
    minimum, maximum = 0, 1
    if data_type != pa.bool_():
        limits = np.iinfo(data_type.to_pandas_dtype())
        minimum, maximum = limits.min, limits.max
    is_exact = (minimum <= numbers) & (numbers <= maximum)
    if numbers.dtype.kind == "f":
        is_exact &= (numbers == np.floor(numbers)) & (np.abs(numbers) < MAX_EXACT_INTEGER)
    return pc.or_(pa.array(~is_exact), parsed.is_null())
