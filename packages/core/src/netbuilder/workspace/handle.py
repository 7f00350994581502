"""The handle of a run that has its own thread."""

import contextvars
import math
import threading
import time

from netbuilder import forking
from netbuilder.errors import NetBuilderError, RunError, skip_library_frames
from netbuilder.runtime import interrupts
from netbuilder.runtime.activity import Activity
from netbuilder.runtime.debugger import PausePoint, StepMode
from netbuilder.runtime.host_thread import HostThread
from netbuilder.runtime.profiler import Profile
from netbuilder.runtime.progress import Progress
from netbuilder.runtime.run import Run

_PAUSE_TIMEOUT_SECONDS = 2
_SAMPLE_INTERVAL_SECONDS = 0.004


class RunHandle:
    """Starts `run` on a new thread, and controls it. Its `profile` is sampled while a thread waits for it.

    With a `host_thread`, the run is in the foreground: see `Workspace.start_in_foreground`.
    """

    def __init__(self, run: Run, paused: bool = False, host_thread: HostThread | None = None) -> None:
        self.error: BaseException | None = None
        self.profile = Profile()
        self._run = run
        self._host_thread = host_thread
        self._ended = threading.Event()
        forking.call_in_child(self._mark_ended_in_child)

        run.is_background = host_thread is None
        run.host_thread = host_thread
        run.debugger.can_pause = True
        run.debugger.profile = self.profile
        run.debugger.is_active = paused
        self._start_thread()

    def _start_thread(self) -> None:
        run = self._run
        identity = object()
        thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._execute, identity),
            name=f"netbuilder {run.snapshot.plan.name}",
            daemon=True,
        )
        try:
            with interrupts.defer_interrupts():
                run.register(identity)
                self._start_time = self._end_time = run.debugger.read_clock()
                thread.start()
        except BaseException:  # the caller gets no handle, so the run must not continue
            if thread.ident:
                run.stop()
            else:
                run.unregister(identity)
            raise

    def _execute(self, identity: object) -> None:
        try:
            self._run.execute(identity)
        except BaseException as error:
            self._traceback = skip_library_frames(error.__traceback__)
            self.error = error
        finally:
            self._end_time = self._run.debugger.read_clock()
            self._ended.set()
            if self._host_thread:
                self._host_thread.wake()

    def _mark_ended_in_child(self) -> None:
        if not self.is_done():
            self._end_time = self._run.debugger.read_clock()
        self._ended = threading.Event()  # another thread may hold the lock of the old one
        self._ended.set()

    @property
    def status(self) -> str:
        """One of "running", "paused", "failed", "stopped" and "done"."""
        if not self.is_done():
            return "paused" if self.is_paused() else "running"
        if self.error:
            return "failed"
        return "stopped" if self.was_stopped else "done"

    @property
    def was_stopped(self) -> bool:
        return self._run.was_stopped

    @property
    def seconds(self) -> float:
        """The elapsed time, excluding pauses."""
        end_time = self._end_time if self.is_done() else self._run.debugger.read_clock()
        return end_time - self._start_time

    @property
    def reason(self) -> str:
        """Why the run has paused or stopped itself, or an empty string."""
        return self._run.debugger.reason

    def is_done(self) -> bool:
        return self._ended.is_set()

    def is_paused(self) -> bool:
        return bool(self._run.debugger.pause_points) and not self.is_done()

    def has_compiled(self) -> bool:
        return self.profile.has_native_code

    def pause(self) -> None:
        """Pause before the next operator."""
        self._run.debugger.pause(self.reason)
        self._wait_until_paused()

    def resume(self) -> None:
        self._run.debugger.resume()

    def step(self, mode: StepMode = "operator") -> None:
        """Advance a paused run by one operator, or with "pass" to the start of the next loop iteration."""
        if mode not in ("operator", "pass"):
            raise ValueError(f"mode must be 'operator' or 'pass', got {mode!r}")
        if not self.is_paused():
            raise RunError(f"`step` requires a paused run, but the status is {self.status!r}")
        self._run.debugger.resume(mode)
        self._wait_until_paused()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the run has ended or is paused, and return whether it has ended. If it failed, raise its error."""
        if timeout is None and not self.is_done() and self._run.depends_on_current_thread():
            raise RunError(
                "`wait` with timeout=None would deadlock: the caller is part of the run, or has paused its workspace"
            )
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._wait_for_end(min(_SAMPLE_INTERVAL_SECONDS, max(deadline - time.monotonic(), 0))):
            self.profile.take_sample()
            if self.is_paused() or time.monotonic() >= deadline:
                break
        if isinstance(self.error, NetBuilderError):
            raise self.error.with_traceback(None)
        if self.error:
            raise self.error.with_traceback(self._traceback)
        return self.is_done()

    def _wait_until_paused(self) -> None:
        if not (self._host_thread and self._host_thread.is_current_thread()):
            self._run.debugger.wait_until_paused(self.is_done, _PAUSE_TIMEOUT_SECONDS)
            return
        deadline = time.monotonic() + _PAUSE_TIMEOUT_SECONDS
        while not (self.is_paused() or self.is_done()) and time.monotonic() < deadline:
            self._wait_for_end(_SAMPLE_INTERVAL_SECONDS)  # the run may need a host call to get to its pause point

    def _wait_for_end(self, timeout: float) -> bool:
        """Return whether the run ends within `timeout` seconds. The host thread serves a host call meanwhile."""
        with interrupts.defer_interrupts():  # an interrupt inside `Event.wait` can leave its lock held
            if self._host_thread and self._host_thread.is_current_thread() and not self.is_done():
                self._host_thread.serve_request(timeout)
                return self.is_done()
            return self._ended.wait(timeout)

    def stop(self) -> None:
        """Cancel the run at its next safepoint, and wait for that. Blobs keep the values that it has computed.

        If the caller is an operator of the run, or has paused the workspace, this returns immediately.
        """
        if self.is_paused():
            self._run.debugger.reason = ""  # it explains the pause, and not the stop
        self._run.stop()
        if not self._run.depends_on_current_thread():
            while not self._wait_for_end(_SAMPLE_INTERVAL_SECONDS):
                pass

    def progress(self) -> Progress | None:
        """Return the progress of the outermost counted loop, if one is running."""
        return self._run.get_progress()

    def list_pause_points(self) -> list[PausePoint]:
        """Return the pause point of each paused thread."""
        return list(self._run.debugger.pause_points.copy().values()) if self.is_paused() else []

    def get_activity(self) -> Activity:
        """Return the current state of the run's threads and queues."""
        return self._run.get_activity()

    def describe_blocked_threads(self) -> list[str]:
        """Describe the wait of each thread if all of them are blocked on queues. Otherwise return an empty list."""
        return self._run.describe_blocked_threads()

    def __repr__(self) -> str:
        return f"<run of {self._run.snapshot.plan.name!r}: {self.status}>"
