"""The snapshots of one run, bounded in count, in memory and in the time that they take."""

import threading
from collections.abc import Callable, Sequence

from netbuilder.values.slots import BlobSlot

from .journal import Journal
from .saved_values import SharedInput, count_bytes
from .snapshot import Snapshot

_JOURNAL_FRACTION = 0.25  # of `max_bytes`
_PERIODIC_FRACTION = 0.25  # of `max_count`; the rest is for the snapshots that follow a change

# Memory is copied at 2 GB/s or more, so the snapshots and the journal each take about 1% of the run's time at most.
_BYTES_PER_SECOND = 24 << 20
_INITIAL_BYTES = 16 << 20


class CopyBudget:
    """A token bucket for the bytes that may be copied."""

    def __init__(self, read_clock: Callable[[], float]) -> None:
        self._read_clock = read_clock
        self._empty_time = read_clock() - _INITIAL_BYTES / _BYTES_PER_SECOND

    def compute_available_time(self, byte_count: int) -> float:
        """Return the time from which `byte_count` bytes are available."""
        return self._empty_time + byte_count / _BYTES_PER_SECOND

    def try_spend(self, byte_count: int) -> bool:
        available_time = self.compute_available_time(byte_count)
        if available_time > self._read_clock():
            return False
        self._empty_time = available_time
        return True


class Recording:
    """The run's thread adds to it, and other threads read it while they hold `lock`."""

    def __init__(self, read_clock: Callable[[], float], max_count: int, max_bytes: int) -> None:
        self.lock = threading.Lock()
        self.snapshots: list[Snapshot] = []  # the oldest first
        self.start_time = read_clock()
        self.snapshot_budget = CopyBudget(read_clock)
        self.journal_budget = CopyBudget(read_clock)
        self.max_journal_bytes = int(max_bytes * _JOURNAL_FRACTION)
        self.max_snapshot_bytes = max_bytes - self.max_journal_bytes
        self._max_count = max_count

    def count_bytes(self) -> int:
        with self.lock:
            return self._count_snapshot_bytes() + self._count_journal_bytes()

    def close(self) -> None:
        """Free the snapshots. A live run adds no more."""
        with self.lock:
            self.max_snapshot_bytes = self.max_journal_bytes = 0
            self.snapshots.clear()

    def find_snapshot(self, counter: BlobSlot, iteration_count: int) -> Snapshot | None:
        """Return the latest snapshot at which the loop of `counter` had completed fewer than `iteration_count`."""
        for snapshot in reversed(self.snapshots):
            if snapshot.iteration_counts.get(counter, iteration_count) < iteration_count:
                return snapshot
        return None

    # Snapshots

    def add_snapshot(self, snapshot: Snapshot) -> Snapshot:
        """Add `snapshot`, and return the latest one. That is an earlier one if there is no room for two."""
        with self.lock:
            self.snapshots.append(snapshot)
            while len(self.snapshots) > 1 and (candidates := self._list_eviction_candidates()):
                index = min(candidates, key=self._compute_gap_without)
                self.snapshots[index - 1].merge_successor(self.snapshots.pop(index))
            return self.snapshots[-1]

    def _list_eviction_candidates(self) -> Sequence[int]:
        """Return the indices of the snapshots of which one has to be evicted. There are none within the limits."""
        snapshots = self.snapshots
        inner_indices = range(1, len(snapshots) - 1)
        periodic_indices = [index for index in inner_indices if not snapshots[index - 1].changes]
        if len(periodic_indices) > max(self._max_count * _PERIODIC_FRACTION, 1):
            return periodic_indices
        if len(snapshots) <= self._max_count and self._count_snapshot_bytes() <= self.max_snapshot_bytes:
            return ()
        if len(periodic_indices) > len(snapshots) * _PERIODIC_FRACTION:
            return periodic_indices
        return inner_indices or [1]

    def _compute_gap_without(self, index: int) -> float:
        successor = self.snapshots[min(index + 1, len(self.snapshots) - 1)]
        return successor.time - self.snapshots[index - 1].time

    def _count_snapshot_bytes(self) -> int:
        """Return the size of the copies, and of the shared inputs that the run has replaced since."""
        inputs = {}
        for snapshot in self.snapshots:
            inputs.update(_get_shared_inputs(snapshot))
        current_inputs = _get_shared_inputs(self.snapshots[-1]) if self.snapshots else {}
        replaced_bytes = sum(count_bytes(inputs[key].value) for key in inputs.keys() - current_inputs.keys())
        return replaced_bytes + sum(snapshot.byte_count for snapshot in self.snapshots)

    # Journals

    def reserve_journal_bytes(self, journal: Journal, byte_count: int) -> bool:
        """Return whether the latest `journal` may grow by `byte_count`. The oldest are discarded to make room."""
        if journal.byte_count + byte_count > self.max_journal_bytes or not self.journal_budget.try_spend(byte_count):
            return False
        with self.lock:
            excess_bytes = self._count_journal_bytes() + byte_count - self.max_journal_bytes
            for snapshot in self.snapshots[:-1]:
                if excess_bytes > 0 and snapshot.journal.byte_count:
                    excess_bytes -= snapshot.journal.byte_count
                    snapshot.journal.discard_results()
            journal.byte_count += byte_count
        return True

    def _count_journal_bytes(self) -> int:
        return sum(snapshot.journal.byte_count for snapshot in self.snapshots)


def _get_shared_inputs(snapshot: Snapshot) -> dict[int, SharedInput]:
    """Return the shared inputs of `snapshot`, by the ids of their values."""
    return {id(saved.value): saved for saved in snapshot.shared_inputs.values()}
