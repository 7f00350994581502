"""Adding the results of a running step's operators to the journal."""

import dataclasses
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.program_ir.cfg import Apply
from netbuilder.values.slots import BlobSlot

from .host_writes import HostWriteDetector
from .journal import Journal, JournalKey, calls_python
from .recording import Recording
from .saved_values import SCALAR_BYTES, copy_value, count_bytes

_CHUNK_BYTES = 16 << 10  # reserved at once
_CHECK_TIME_FRACTION = 0.01  # of the run, for all detectors together
_IMMUTABLE_TYPES = frozenset([bool, int, float, np.bool_, np.int64, np.float32, np.float64])


class JournalWriter:
    """Writes to the journal of the latest snapshot of `recording`. `slots` are the program's own, by index."""

    def __init__(self, recording: Recording, slots: Mapping[int, BlobSlot]) -> None:
        self._recording = recording
        self._slots = slots
        self._journal: Journal | None = None  # while it takes results
        self._reserved_bytes = 0  # that the journal has not used yet

    def start_journal(self, journal: Journal) -> None:
        self._journal = None if journal.is_truncated else journal
        self._reserved_bytes = 0

    def create_substitutes(self, operators: Collection[Apply]) -> dict[Apply, Apply]:
        """Return a copy of each of `operators` that also writes its results to the journal."""
        callers = [apply for apply in operators if calls_python(apply)]
        substitutes = {apply: self._wrap_operator(apply) for apply in operators}
        return substitutes | {apply: self._wrap_python_call(apply, len(callers)) for apply in callers}

    def _wrap_operator(self, apply: Apply) -> Apply:
        def apply_and_record(*values: Any, **supplied: Any) -> Sequence[Any]:
            results = apply.function(*values, **supplied)
            self.record_results(apply, results)
            return results

        return dataclasses.replace(apply, function=apply_and_record)

    def _wrap_python_call(self, apply: Apply, caller_count: int) -> Apply:
        other_slots = {index: slot for index, slot in self._slots.items() if index not in apply.writes}
        detector = HostWriteDetector(other_slots, _CHECK_TIME_FRACTION / caller_count)

        def call_and_record(*values: Any, run: Any) -> Sequence[Any]:
            fingerprints = detector.take_fingerprints() if time.perf_counter() >= detector.due_time else None
            results = apply.function(*values, run=run)
            if fingerprints:
                detector.find_writes(fingerprints)
            if detector.written_indices:
                self._record_host_writes(apply, detector.written_indices)
            self.record_results(apply, results)
            return results

        return dataclasses.replace(apply, function=call_and_record)

    def record_results(self, key: JournalKey, results: Sequence[Any]) -> None:
        if not results:
            results = (False,)  # so that the position in the list identifies the call
        is_immutable = _IMMUTABLE_TYPES.issuperset(map(type, results))
        byte_count = SCALAR_BYTES * len(results) if is_immutable else sum(map(count_bytes, results))
        if journal := self._reserve_bytes(byte_count):
            journal.results[key].extend(results if is_immutable else list(map(copy_value, results)))

    def _record_host_writes(self, apply: Apply, slot_indices: Collection[int]) -> None:
        if journal := self._reserve_bytes(sum(count_bytes(self._slots[index].value) for index in slot_indices)):
            values = {index: copy_value(self._slots[index].value) for index in slot_indices}
            journal.host_writes[apply, len(journal.results[apply])] = values

    def _reserve_bytes(self, byte_count: int) -> Journal | None:
        """Return the journal if it has room for `byte_count` more bytes. Otherwise it takes no more results."""
        self._reserved_bytes -= byte_count
        if self._journal and self._reserved_bytes < 0:
            if self._recording.reserve_journal_bytes(self._journal, _CHUNK_BYTES - self._reserved_bytes):
                self._reserved_bytes = _CHUNK_BYTES
            else:
                self._journal.is_truncated = True
                self._journal = None
        return self._journal
