"""Replaying an inspection's run on a thread, so that its panels display the values at a past iteration."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from netbuilder.errors import NetBuilderError, ReplayError
from netbuilder.extend.values import ValueType
from netbuilder.subscribe import CancellationToken, History, Replay, get_history, record_history

from .inspection import Inspection
from .tensors import OmittedValue

_MAX_HISTORY_COUNT = 4  # of all inspectors; the snapshots of earlier runs are freed
_QUICK_REPLAY_SECONDS = 0.1  # a replay that ends sooner is never displayed as running
_OMITTED_OBJECT = OmittedValue(ValueType(object, ()), "object", "", None, "Snapshots do not include Python objects.")

_recent_histories: list[weakref.ref[History]] = []  # the latest last


class Destination(NamedTuple):
    """An iteration of the loop that assigns `blob`."""

    blob: str
    iteration: int
    loop_index: int | None = None
    write_index: int | None = None  # of a point of the curve, which identifies the loop if `loop_index` is None


class ReplayedValues:
    """The `BlobValues` of `replay`."""

    def __init__(self, replay: Replay, warnings: list[str]) -> None:
        self.replay = replay
        self.blob = replay.blob
        self.iteration = replay.iteration
        self.warnings = warnings

    def get_value(self, name: str) -> Any:
        if name in self.replay.omitted_names:
            return _OMITTED_OBJECT
        return self.replay.blob_values.get(name)

    def hold(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class TimeTravel:
    """Records the runs of `inspection`, and sets its `replayed_values`. It calls `on_change` when a replay ends."""

    def __init__(self, inspection: Inspection, on_change: Callable[[], None]) -> None:
        self.pending: Destination | None = None  # of the replay that is running
        self.error = ""  # of the latest replay
        self._inspection = inspection
        self._on_change = on_change
        self._cancellation = CancellationToken()
        self._lock = threading.Lock()  # held while a result is published or cancelled
        needs_history = inspection.can_run and get_history(inspection.program) is None
        self._own_history = record_history(inspection.program) if needs_history else None
        inspection.run_listeners.append(lambda _run: self._handle_start())

    @property
    def displayed(self) -> ReplayedValues | None:
        values = self._inspection.replayed_values
        return values if isinstance(values, ReplayedValues) else None

    def count_iterations(self, blob: str) -> list[int]:
        """Return the number of completed iterations of each recorded loop that assigns `blob`."""
        history = get_history(self._inspection.program)
        return history.count_iterations(blob) if history else []

    def start_replay(self, destination: Destination) -> None:
        """Replay `destination`, instead of the pending one if there is one."""
        self.cancel_replay()
        self.pending = destination
        has_ended = threading.Event()
        arguments = (destination, self._cancellation, has_ended)
        threading.Thread(target=self._run_replay, args=arguments, name="netbuilder replay", daemon=True).start()
        has_ended.wait(_QUICK_REPLAY_SECONDS)

    def cancel_replay(self) -> None:
        with self._lock:
            self._cancellation.set()
            self._cancellation = CancellationToken()
            self.pending = None
            self.error = ""

    def return_to_present(self) -> None:
        self.cancel_replay()
        self._inspection.replayed_values = None

    def close(self) -> None:
        self.return_to_present()
        if self._own_history:
            self._own_history.cancel()

    def _handle_start(self) -> None:
        self.return_to_present()
        if self._own_history:
            _mark_as_latest(self._own_history)

    def _run_replay(
        self, destination: Destination, cancellation: CancellationToken, has_ended: threading.Event
    ) -> None:
        values = None
        error_message = ""
        try:
            values = self._compute_values(destination, cancellation)
        except NetBuilderError as error:
            error_message = str(error)
        except Exception as error:
            error_message = f"{type(error).__name__}: {error}"
        with self._lock:
            if cancellation.is_set:
                return
            self.pending = None
            self.error = error_message
            if values:
                self._inspection.replayed_values = values
        has_ended.set()
        self._on_change()

    def _compute_values(self, destination: Destination, cancellation: CancellationToken) -> ReplayedValues:
        blob, iteration, loop_index, write_index = destination
        history = get_history(self._inspection.program)
        if history is None:
            raise ReplayError("the history of this program has been cancelled")
        counts = history.count_iterations(blob)
        warnings = []
        if loop_index is None and 0 < iteration == max(counts, default=0):  # the last point of a curve
            warnings.append(f"iteration {iteration:,} has not run to its end, so this is the one before it")
            iteration -= 1
        if write_index is None:
            replay = history.replay(blob, iteration, loop_index, cancellation)
        else:
            replay = history.replay_point(blob, iteration, write_index, cancellation)
        return ReplayedValues(replay, [*warnings, *replay.warnings])


def _mark_as_latest(history: History) -> None:
    """Free the snapshots of all but the most recently started runs."""
    histories = [other for reference in _recent_histories if (other := reference()) and other is not history]
    histories = [other for other in histories if other.snapshot_count] + [history]
    for old_history in histories[:-_MAX_HISTORY_COUNT]:
        old_history.clear()
    _recent_histories[:] = map(weakref.ref, histories[-_MAX_HISTORY_COUNT:])
