"""Records: named, nested groups of columns, whose leaves may hold blobs or arrays."""

from .construction import (
    NamedTuple,
    RawTuple,
    Tuple,
    as_record,
    dtype_for_core_type,
    equal_schemas,
    from_blob_list,
    from_column_list,
    from_dtype,
    is_schema_subset,
)
from .fields import FeatureSpec, Field, List, Map, Metadata, Scalar, Struct
from .records import ConstRecord, FeedRecord, FetchRecord, InitEmptyRecord, NewRecord

__all__ = [
    "ConstRecord",
    "FeatureSpec",
    "FeedRecord",
    "FetchRecord",
    "Field",
    "InitEmptyRecord",
    "List",
    "Map",
    "Metadata",
    "NamedTuple",
    "NewRecord",
    "RawTuple",
    "Scalar",
    "Struct",
    "Tuple",
    "as_record",
    "dtype_for_core_type",
    "equal_schemas",
    "from_blob_list",
    "from_column_list",
    "from_dtype",
    "is_schema_subset",
]
