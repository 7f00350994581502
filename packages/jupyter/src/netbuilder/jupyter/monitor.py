"""The thread that keeps an output current during a run."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Callable
from typing import Any

from netbuilder.workspace import RunHandle

_INITIAL_DELAY_SECONDS = 0.3  # a foreground run that ends sooner is displayed only once, at its end
_REFRESH_INTERVAL_SECONDS = 0.2
_MAX_REFRESH_INTERVAL_SECONDS = 1
_FULL_REFRESH_INTERVAL_SECONDS = 3
_REFRESH_TIME_FRACTION = 0.01  # a refresh holds the GIL, which an interpreted run needs too
_POLL_SECONDS = 0.05


class RunMonitor:
    """Calls `refresh(is_full)` periodically while `run` is running, and once at each pause.

    A full refresh includes what the user does not currently see. With `on_end`, the monitor also samples the run's
    profile, and reports its end; without it, another thread waits for the run.
    """

    def __init__(self, run: RunHandle, refresh: Callable[[bool], None], on_end: Callable[[], None] | None) -> None:
        self._run = run
        self._refresh = refresh
        self._on_end = on_end
        self._cancelled = threading.Event()
        self._refresh_time = time.monotonic() + _INITIAL_DELAY_SECONDS
        self._full_refresh_time = self._refresh_time
        self._displayed_pause_points: list[Any] = []
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=(self._monitor,), name="netbuilder inspector", daemon=True
        )
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def join(self) -> None:
        self._thread.join()

    def _monitor(self) -> None:
        while self._wait_for_interval():
            self._refresh_if_due()
        if self._on_end:
            self._on_end()

    def _wait_for_interval(self) -> bool:
        """Return whether there is still a run to monitor."""
        if self._on_end and not self._run.is_paused():
            with contextlib.suppress(BaseException):  # the run stores its error
                self._run.wait(_POLL_SECONDS)
        else:
            self._cancelled.wait(_POLL_SECONDS)
        return not (self._run.is_done() or self._cancelled.is_set())

    def _refresh_if_due(self) -> None:
        pause_points = self._run.list_pause_points()
        is_changed = list(map(id, pause_points)) != list(map(id, self._displayed_pause_points))
        if not (is_changed or (not pause_points and time.monotonic() >= self._refresh_time)):
            return
        is_full = is_changed or time.monotonic() >= self._full_refresh_time
        self._displayed_pause_points = pause_points
        start_time = time.thread_time()
        self._refresh(is_full)
        min_interval = (time.thread_time() - start_time) / _REFRESH_TIME_FRACTION
        if is_full:
            self._full_refresh_time = time.monotonic() + max(min_interval, _FULL_REFRESH_INTERVAL_SECONDS)
        interval = min(max(min_interval, _REFRESH_INTERVAL_SECONDS), _MAX_REFRESH_INTERVAL_SECONDS)
        self._refresh_time = time.monotonic() + interval
