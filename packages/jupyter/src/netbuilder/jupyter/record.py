"""The values that the blobs had at the end of a run, in bounded memory."""

import contextlib
import math
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from netbuilder.extend.values import Composite, RemoteValue, get_parts, get_value_type, to_host

from .tensors import OmittedValue, format_preview, format_type, sample_elements

MAX_RECORD_BYTES = 32 << 20
MAX_TOTAL_BYTES = 256 << 20  # of all records
_MAX_UNEVICTED_BYTES = 256  # a summary would be no smaller
_SAMPLE_SIZE = 2000

_TOO_LARGE_NOTE = f"Its elements were not kept: an output keeps {MAX_RECORD_BYTES >> 20} MiB of its run's values."
_EVICTED_NOTE = f"Its elements were not kept: the latest outputs keep {MAX_TOTAL_BYTES >> 20} MiB of values together."

_records: weakref.WeakKeyDictionary["RunRecord", None] = weakref.WeakKeyDictionary()  # oldest first
_records_lock = threading.Lock()


class RunRecord:
    """Implements `BlobValues` with copies of `values`, the smallest first, and with summaries of those that remain.

    Until `release_originals` is called, the originals of the summarized values are still available.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.byte_count = 0  # of the copies
        self._values: dict[str, Any] = {}
        self._originals: dict[str, Any] = {}
        for name, value in sorted(values.items(), key=lambda item: _count_bytes(item[1])):
            if self.byte_count + _count_bytes(value) <= MAX_RECORD_BYTES:
                self.byte_count += _count_bytes(value)
                self._values[name] = _copy_value(value)
            else:
                self._values[name] = _summarize_value(value, _TOO_LARGE_NOTE, includes_sample=True)
                self._originals[name] = value
        with _records_lock:
            _records[self] = None
            _evict_oldest_records()

    def get_value(self, name: str) -> Any:
        return to_host(self._originals.get(name, self._values.get(name)))

    def hold(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def release_originals(self) -> None:
        self._originals = {}

    def evict(self) -> None:
        """Replace the copies of arrays with summaries."""
        self.byte_count = 0
        for name, value in self._values.items():
            if _count_bytes(value) > _MAX_UNEVICTED_BYTES:
                self._values[name] = _summarize_value(value, _EVICTED_NOTE)


def release_originals(except_record: object = None) -> None:
    """Make the records drop the values that they have not copied, before code runs that may change those."""
    with _records_lock:
        for record in _records:
            if record is not except_record:
                record.release_originals()


def _evict_oldest_records() -> None:
    total_bytes = 0
    for record in reversed(list(_records)):
        total_bytes += record.byte_count
        if total_bytes > MAX_TOTAL_BYTES and record.byte_count:
            record.evict()


def _count_bytes(value: Any) -> int:
    if isinstance(value, RemoteValue):
        return sum(math.prod(size or 0 for size in part.shape) * part.dtype.itemsize for part in value.type.parts)
    return sum(part.nbytes for part in get_parts(value) if isinstance(part, np.ndarray))


def _copy_value(value: Any) -> Any:
    value = to_host(value)
    if isinstance(value, np.ndarray):
        return np.array(value)
    if isinstance(value, Composite):
        return type(value)(*map(_copy_value, value.parts))
    if value is None or isinstance(value, np.generic | int | float):
        return value
    return _summarize_value(value, "")  # an object such as a queue, of which only the type shows


def _summarize_value(value: Any, note: str, includes_sample: bool = False) -> OmittedValue:
    if isinstance(value, RemoteValue) and not value.has_host_copy:  # a summary does not justify a transfer
        return OmittedValue(value.type, str(value.type), "", None, note)
    value = to_host(value)
    sample = sample_elements(value, _SAMPLE_SIZE) if includes_sample else None
    return OmittedValue(get_value_type(value), format_type(value), format_preview(value), sample, note)
