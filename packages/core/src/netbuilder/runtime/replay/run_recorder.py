"""The recording of the latest run of a program."""

from netbuilder.errors import ReplayError

from ..bound_step import BoundStep, StepExecution
from ..tiering import TieringController
from .loops import RecordedLoop, list_recorded_loops
from .recorder import Recorder, list_counter_slots
from .recording import Recording


class RunRecorder:
    """Gives each step of a run a `Recorder`, and starts a new recording for each run."""

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self._max_count = max_count
        self._max_bytes = max_bytes
        self._recording: Recording | None = None
        self._run_identity: object = None
        self._has_threads = False
        self._is_freed = False

    def create_monitor(
        self, step: BoundStep, execution: StepExecution, tiering: TieringController | None
    ) -> Recorder | None:
        """Return the recorder of `step`, if it can be replayed. This is a `MonitorFactory`."""
        if execution.run_identity is not self._run_identity:
            self._run_identity = execution.run_identity
            self._recording = None
            self._has_threads = self._is_freed = False
        self._has_threads |= step.cfg.has_threads
        if self._is_freed or step.cfg.has_threads or not list_counter_slots(step.cfg):
            return None
        recording = self._recording or Recording(step.debugger.read_clock, self._max_count, self._max_bytes)
        self._recording = recording
        return Recorder(recording, step, execution.host, tiering)

    def free_snapshots(self) -> None:
        """Record nothing more until the next run."""
        self._is_freed = True
        if self._recording:
            self._recording.close()
        self._recording = None

    def count_snapshots(self) -> int:
        return len(self._recording.snapshots) if self._recording else 0

    def count_bytes(self) -> int:
        return self._recording.count_bytes() if self._recording else 0

    def list_loops(self, blob: str) -> list[RecordedLoop]:
        return list_recorded_loops(self._recording, blob) if self._recording else []

    def get_recorded_loops(self, blob: str) -> tuple[Recording, list[RecordedLoop]]:
        """Return the recording and its loops that assign `blob`. If there are none, raise an error with the cause."""
        recording = self._recording
        if recording and (loops := list_recorded_loops(recording, blob)):
            return recording, loops
        if self._is_freed:
            raise ReplayError("the snapshots of this run have been freed; run the program again")
        if self._run_identity is None:
            raise ReplayError("the program has not run since its history was started")
        if self._has_threads:
            raise ReplayError("a step that starts threads cannot be replayed, because their timing is not recorded")
        if recording and not recording.snapshots:
            raise ReplayError(
                f"the run has no snapshot: its variables exceed {recording.max_snapshot_bytes:,} bytes, "
                "or a copy of them would have taken more than 1% of its time"
            )
        raise ReplayError(f"the run had no watch of {blob!r} in a loop; watch it, and run the program again")
