"""Tables: DataFrames and Arrow tables as records, and CSV and Parquet files as streams of batches.

PyArrow is optional and slow to import, so only `reader` and `dependencies` are imported before a table is used.
"""

from typing import Any

from netbuilder.schema import Field

from .dependencies import require_pyarrow
from .reader import TableReader

__all__ = ["TableReader", "convert_table"]


def convert_table(table: Any) -> Field:
    """Return the columns of a pandas DataFrame, or of any table that Arrow accepts, as a record of arrays."""
    require_pyarrow()
    from . import records

    return records.convert_columns(records.convert_to_arrow(table))
