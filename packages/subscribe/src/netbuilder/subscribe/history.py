"""`record_history`: snapshots of a run, from which its variables at any iteration can be replayed."""

import dataclasses
import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netbuilder.core import Program
from netbuilder.errors import ReplayError
from netbuilder.extend.building import Blob, get_blob_name
from netbuilder.extend.operators import TensorList
from netbuilder.extend.runtime import (
    CancellationToken,
    InstrumentedPlan,
    RecordedLoop,
    RunRecorder,
    invalidate_instrumentation,
    replay_iteration,
)

from .curves import Curve
from .targets import BuildValueError, resolve_program
from .watches import list_traces


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replay(Mapping[str, Any]):
    """The variables at the end of `iteration`, by name. Changing them changes nothing else.

    Attributes:
        blob: The variable whose loop `iteration` refers to.
        loop_index: The index of that loop, among those that assign `blob`.
        blob_values: The values as blobs hold them. Indexing converts a list to a Python list.
        omitted_names: The variables that hold a Python object, a queue or a reader, which are not recorded.
        warnings: The reasons why the values may differ from those of the run.
        matches_curve: Whether `blob` equals the value on its watch's curve, or None if the curve cannot tell.
    """

    blob: str
    iteration: int
    loop_index: int
    blob_values: Mapping[str, Any]
    omitted_names: Sequence[str]
    warnings: Sequence[str]
    matches_curve: bool | None

    def __getitem__(self, name: str) -> Any:
        if name in self.omitted_names:
            raise KeyError(f"{name!r} holds an object that snapshots do not include")
        value = self.blob_values[name]
        return value.to_list() if isinstance(value, TensorList) else value

    def __iter__(self) -> Iterator[str]:
        return iter(self.blob_values)

    def __len__(self) -> int:
        return len(self.blob_values)

    def __repr__(self) -> str:
        return "\n".join([f"<Replay of iteration {self.iteration:,}: {', '.join(self)}>", *self.warnings])


class History:
    """The snapshots of the latest run of a program. It can be used during the run."""

    def __init__(self, program: Program, max_snapshots: int, max_bytes: int) -> None:
        self._get_program = weakref.ref(program)
        self._recorder = RunRecorder(max_snapshots, max_bytes)

    def cancel(self) -> None:
        """Free the snapshots, and record no more runs."""
        program = self._get_program()
        if program is not None and _histories.get(program) is self:
            del _histories[program]
            invalidate_instrumentation()
        self.clear()

    def clear(self) -> None:
        """Free the snapshots. The next run is recorded again."""
        self._recorder.free_snapshots()

    @property
    def snapshot_count(self) -> int:
        return self._recorder.count_snapshots()

    @property
    def byte_count(self) -> int:
        """The memory of the snapshots, and of the recorded results of host calls."""
        return self._recorder.count_bytes()

    def count_iterations(self, blob: Blob) -> list[int]:
        """Return the number of completed iterations of each recorded loop that assigns `blob`."""
        return [loop.iteration_count for loop in self._recorder.list_loops(get_blob_name(blob))]

    def replay(
        self, blob: Blob, iteration: int, loop_index: int | None = None, cancellation: CancellationToken | None = None
    ) -> Replay:
        """Return the variables at the end of an iteration, or raise `ReplayError`.

        Args:
            blob: A watched variable. The iteration is one of the innermost loop that assigns it.
            iteration: Counts from 0, as in `Trace.steps`.
            loop_index: Selects one of several loops that assign `blob`. The default is the last that has `iteration`.
            cancellation: Another thread can `set()` this to end the replay. An interrupt ends it too.
        """
        name = get_blob_name(blob)
        iteration = operator.index(iteration)
        recording, loops = self._recorder.get_recorded_loops(name)
        loop_index = _select_loop(loops, name, iteration, loop_index)
        loop = loops[loop_index]
        result = replay_iteration(recording, loop, iteration, cancellation or CancellationToken())

        matches_curve = self._compare_with_curves(name, result.iteration, result.values.get(name))
        if matches_curve is False and loop.has_last_write:
            result.warnings.append(f"{name!r} differs from the value that the run recorded")
        elif not matches_curve:
            matches_curve = None  # the curve may have the value of another assignment
        return Replay(
            name, result.iteration, loop_index, result.values, result.omitted_blobs, result.warnings, matches_curve
        )

    def replay_point(
        self, blob: Blob, iteration: int, write_index: int, cancellation: CancellationToken | None = None
    ) -> Replay:
        """Replay a point of the curve of `blob`, which is its assignment number `write_index` in the run.

        If several loops have `iteration`, this selects the one that gives the value of the point, or else the last.
        """
        counts = self.count_iterations(blob)
        loop_indices = [index for index, count in enumerate(counts) if iteration < count]
        for loop_index in loop_indices[:-1]:
            replay = self.replay(blob, iteration, loop_index, cancellation)
            if self._compare_with_curves(replay.blob, iteration, replay.get(replay.blob), write_index):
                return replay
        return self.replay(blob, iteration, None, cancellation)

    def _compare_with_curves(
        self, blob: str, iteration: int, value: Any, write_index: int | None = None
    ) -> bool | None:
        """Return whether a curve of `blob` has `value` at `iteration`, or None if none has a point there."""
        program = self._get_program()
        traces = [] if program is None else list_traces(program)
        curves = [trace.read_curve() for trace in traces if trace.blob == blob]
        comparisons = {_compare_with_curve(curve, iteration, value, write_index) for curve in curves} - {None}
        return any(comparisons) if comparisons else None

    def __repr__(self) -> str:
        return f"<History: {self.snapshot_count} snapshots, {self.byte_count:,} bytes>"


# Not in a program's metadata, which its copies inherit.
_histories = weakref.WeakKeyDictionary[Program, History]()


def _select_loop(loops: Sequence[RecordedLoop], blob: str, iteration: int, loop_index: int | None) -> int:
    if loop_index is not None and not 0 <= loop_index < len(loops):
        raise ReplayError(f"loop_index must be in range({len(loops)}) for {blob!r}, got {loop_index}")
    indices = range(len(loops)) if loop_index is None else [loop_index]
    for index in reversed(indices):
        if 0 <= iteration < loops[index].iteration_count:
            return index
    count = max(loops[index].iteration_count for index in indices)
    raise ReplayError(
        f"there is no iteration {iteration:,}: the loop of {blob!r} has completed {count:,}, counted from 0"
    )


def _compare_with_curve(curve: Curve, iteration: int, value: Any, write_index: int | None) -> bool | None:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not array.size:
        return None
    elements = array.astype(np.float64).ravel()
    if curve.is_summary:  # the mean and the norm depend on the order of a sum
        pairs = zip([elements.min(), elements.max()], curve.series[2:], strict=False)
    else:
        pairs = zip(list(elements[: len(curve.series)]), curve.series, strict=False)

    comparisons = []
    for element, series in pairs:
        is_selected = series.iterations == iteration
        if write_index is not None and curve.write_stride:
            is_selected &= series.indices * curve.write_stride == write_index
        recorded = series.values[is_selected]
        if recorded.size:
            comparisons.append(bool(np.isnan(recorded).any() if np.isnan(element) else element in recorded))
    return all(comparisons) if comparisons else None


def get_history(program: Any) -> History | None:
    """Return the history that `record_history` or an inspector has started for `program`, if there is one."""
    return _histories.get(resolve_program(program))


def attach_history(instrumented: InstrumentedPlan) -> None:
    """Record the run in the history of the largest of its programs that has one."""
    programs = [program for program in instrumented.list_programs() if program in _histories] if _histories else []
    if programs:
        history = _histories[max(programs, key=lambda program: len(program.Nets()))]
        instrumented.create_monitor = history._recorder.create_monitor


def record_history(program: Any, max_snapshots: int = 256, max_bytes: int = 256 << 20) -> History:
    """Keep snapshots of each run of `program`, until `cancel()`. This replaces its earlier history, if any.

    Only loops that have a watch or a `check_numerics` count their iterations, so only those can be replayed.
    """
    for name, limit in (("max_snapshots", max_snapshots), ("max_bytes", max_bytes)):
        if not isinstance(limit, int | np.integer) or limit < 1:
            raise BuildValueError(f"{name} must be a positive integer, got {limit!r}")
    program = resolve_program(program)
    if previous := get_history(program):
        previous.cancel()
    history = _histories[program] = History(program, int(max_snapshots), int(max_bytes))
    invalidate_instrumentation()
    return history
