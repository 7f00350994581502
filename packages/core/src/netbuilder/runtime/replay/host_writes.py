"""Detecting the arrays that Python code updates in place during a call. Its operator does not list them as outputs."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from netbuilder.values import Growable
from netbuilder.values.slots import BlobSlot

from .saved_values import take_fingerprint

_INITIAL_SECONDS = 0.002  # for which the calls are checked regardless of `time_fraction`


class HostWriteDetector:
    """Compares the arrays in `slots` before and after the calls of one operator.

    If that would take more than `time_fraction` of the run, it checks a sample of the calls. An array that one call has
    updated is assumed to be updated by all later ones.
    """

    def __init__(self, slots: Mapping[int, BlobSlot], time_fraction: float) -> None:
        self.written_indices: set[int] = set()
        self.due_time = time.perf_counter() - _INITIAL_SECONDS / time_fraction  # of the next check
        self._slots = slots
        self._time_fraction = time_fraction

    def take_fingerprints(self) -> dict[int, bytes]:
        start_time = time.perf_counter()
        arrays = {index: _get_array(slot.value) for index, slot in self._slots.items()}
        fingerprints = {index: take_fingerprint(array) for index, array in arrays.items() if array is not None}
        self.due_time += (time.perf_counter() - start_time) / self._time_fraction
        return fingerprints

    def find_writes(self, earlier_fingerprints: Mapping[int, bytes]) -> None:
        """Add the slots whose arrays have changed to `written_indices`."""
        for index, fingerprint in self.take_fingerprints().items():
            if earlier_fingerprints.get(index, fingerprint) != fingerprint:
                self.written_indices.add(index)


def _get_array(value: Any) -> Any:
    """Return the array of a tensor or a list in host memory, or else None."""
    array = value.value if isinstance(value, Growable) else value
    return array if isinstance(array, np.ndarray) else None
