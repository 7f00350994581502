"""The run of a cell that waits for it."""

import contextlib
import time
from collections.abc import Iterator

from netbuilder.extend.runtime import interrupts
from netbuilder.workspace import RunHandle

from .monitor import RunMonitor
from .output import Output

_POLL_SECONDS = 0.02


class ForegroundRun:
    """Waits for `run` in short intervals, between which the caller can let the kernel handle messages.

    If the caller does so, `accepts_actions` is true.
    """

    def __init__(self, output: Output, run: RunHandle, accepts_actions: bool) -> None:
        self.run = run
        self.was_interrupted = False
        self._output = output
        self._inspector = output.inspector
        self._accepts_actions = accepts_actions
        self._has_received_action = False

    @contextlib.contextmanager
    def attach(self) -> Iterator[None]:
        """Handle the inspector's actions and an interrupt during the block. Afterwards, display the final state."""
        inspector = self._inspector
        inspection = self._output.inspection
        inspection.cell_poll_time = time.monotonic()
        monitor = RunMonitor(self.run, self._output.refresh_live_run, on_end=None)
        try:
            with inspector.enter_foreground(self._accepts_actions) if inspector else contextlib.nullcontext():
                yield
        except KeyboardInterrupt:
            self.was_interrupted = True
            interrupts.call_interruptibly(self.run.pause if inspector else self.run.stop)
        finally:
            monitor.cancel()
            monitor.join()
            inspection.cell_poll_time = None
            inspection.is_error_raised = self.run.is_done() and inspection.run is self.run
            if inspector:
                inspector.state.shows_error = not inspection.is_error_raised
            if inspector or self._output.is_shown or not self.run.error:
                self._output.show()

    def poll(self) -> bool:
        """Wait for one interval, and return whether the cell has to wait further."""
        return interrupts.call_interruptibly(self._poll)

    def _poll(self) -> bool:
        if self._inspector:
            self._has_received_action |= self._inspector.handle_queued_actions()
        with contextlib.suppress(Exception):  # the run stores its error
            if self.run.is_paused():
                time.sleep(_POLL_SECONDS)
            else:
                self.run.wait(_POLL_SECONDS)
        self._output.inspection.cell_poll_time = time.monotonic()
        if self.run.is_paused():
            # A pause that the program itself requests ends the cell, so that the next cell can resume the run.
            is_debugged = self._has_received_action or self._output.inspection.debugging.can_pause
            return self._accepts_actions and is_debugged
        return not self.run.is_done()
