"""Record types that layers take and return."""

from typing import Any

import numpy as np

from netbuilder import schema
from netbuilder.schema import Field, List, Scalar, Struct

IdList = List(np.int64)
IdScoreList = schema.Map(np.int64, np.float32)


def almost_equal_schemas(
    record: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    """Return `schema.equal_schemas(...)`. This is its name in Caffe2's layers API."""
    return schema.equal_schemas(record, original_schema, check_field_names, check_field_types, check_field_metas)


def has_scores(record: Field) -> bool:
    return almost_equal_schemas(record, IdScoreList, check_field_types=False)


def get_key(record: Any) -> Scalar:
    """Return the column of ids in an `IdList` or an `IdScoreList`."""
    key = None
    if has_scores(record):
        key = record.keys
    elif isinstance(record, List):
        key = record.items
    if not isinstance(key, Scalar):
        raise TypeError(f"record must be a list of ids, with or without scores, got {describe_record(record)}")
    return key


def describe_record(record: Any) -> str:
    """Return a description of the type of `record`, for an error message."""
    if isinstance(record, Scalar):
        if record.dtype.base == np.void:
            return "a column of unknown type"
        return f"a column of {record.dtype.base}{list(record.dtype.shape) or ''}"
    if isinstance(record, List):
        return f"a list of ({describe_record(record['values'])})"
    if isinstance(record, Struct):
        return f"a Struct of {list(record.fields)}"
    return repr(record)
