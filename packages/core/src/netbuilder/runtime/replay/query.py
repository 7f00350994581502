"""Finding the snapshot for an iteration, replaying from it, and stating why the result may be inexact."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from netbuilder.errors import ReplayError, append_source_location
from netbuilder.program_ir.cfg import Apply
from netbuilder.program_ir.structured import demangle_name
from netbuilder.values.slots import BlobSlot

from ..cancellation import CancellationToken, Cancelled
from .loops import RecordedLoop
from .recording import Recording
from .replayer import MissingResult, Replayer
from .saved_values import is_omitted
from .snapshot import Change, ChangeKind, Snapshot


class ReplayResult(NamedTuple):
    iteration: int
    values: dict[str, Any]  # of the blobs that are set
    omitted_blobs: list[str]  # those that hold a mutable object
    warnings: list[str]


def replay_iteration(
    recording: Recording, loop: RecordedLoop, iteration: int, cancellation: CancellationToken
) -> ReplayResult:
    """Return the state at the end of `iteration`, or of the latest earlier one that the journal reaches."""
    with recording.lock:
        snapshot = recording.find_snapshot(loop.counter, iteration + 1)
    if snapshot is None:
        raise ReplayError(
            f"iteration {iteration:,} precedes the first snapshot, which waits until a copy of the variables "
            "would take less than 1% of the run's time"
        )
    try:
        return _replay_or_stop_early(snapshot, loop.counter, iteration, cancellation)
    except Cancelled:
        raise ReplayError(f"the replay of iteration {iteration:,} was cancelled") from None


def _replay_or_stop_early(
    snapshot: Snapshot, counter: BlobSlot, iteration: int, cancellation: CancellationToken
) -> ReplayResult:
    try:
        return _replay_from(snapshot, counter, iteration, cancellation)
    except MissingResult as missing:
        reached_count = missing.iteration_count
        cause = _describe_missing_result(snapshot, missing.apply)

    if reached_count > snapshot.iteration_counts[counter]:
        result = _replay_from(snapshot, counter, reached_count - 1, cancellation)
    elif reached_count and snapshot.is_at_header(counter):
        result = _make_result(reached_count - 1, snapshot.restore_blobs(), list(_describe_changed_inputs(snapshot)))
    else:
        raise ReplayError(f"iteration {iteration:,} cannot be replayed, because {cause}")
    result.warnings.insert(0, f"this is iteration {result.iteration:,} instead of {iteration:,}, because {cause}")
    return result


def _replay_from(
    snapshot: Snapshot, counter: BlobSlot, iteration: int, cancellation: CancellationToken
) -> ReplayResult:
    values = Replayer(snapshot, snapshot.step.counters[counter], iteration + 1, cancellation).run()
    warnings = list(_describe_changed_inputs(snapshot))
    for change, counts in snapshot.changes.copy().items():
        if (change_iteration := counts.get(counter, iteration + 1)) <= iteration:
            warnings.append(_describe_change(change, change_iteration))
    if snapshot.native_code and not snapshot.native_code.is_metered:
        warnings.append("the replay was interpreted on the CPU, which may round differently than the run's back end")
    return _make_result(iteration, values, warnings)


def _make_result(iteration: int, values: dict[str, Any], warnings: list[str]) -> ReplayResult:
    omitted_blobs = [name for name, value in values.items() if is_omitted(value)]
    values = {name: value for name, value in values.items() if value is not None and not is_omitted(value)}
    return ReplayResult(iteration, values, omitted_blobs, warnings)


def _describe_missing_result(snapshot: Snapshot, apply: Apply) -> str:
    if snapshot.journal.is_truncated:
        cause = f"the results of {apply.call.title} were too large to keep, and a replay never calls it again"
    else:
        cause = f"the replay has diverged from the run, which did not call {apply.call.title} there"
    return append_source_location(apply.call.source_location, cause)


def _describe_changed_inputs(snapshot: Snapshot) -> Iterator[str]:
    for slot_index, shared_input in snapshot.shared_inputs.items():
        if shared_input.has_changed():
            name = demangle_name(snapshot.step.cfg.blob_names[slot_index]).rpartition("/")[2]
            yield f"{name!r} is too large to copy, and has been changed in place since that iteration"


def _describe_change(change: Change, iteration: int) -> str:
    match change.kind:
        case ChangeKind.FEED:
            event = f"{change.blob!r} was set from outside the program"
        case ChangeKind.PAUSE:
            event = "the run was paused, so that other code could change its variables"
        case ChangeKind.COMPILATION:
            event = "the loop was compiled, which may change its rounding"
        case ChangeKind.INSTRUMENTATION:
            event = "a subscription was added or removed"
        case ChangeKind.ALIASING:
            return "the program updates arrays that share memory, and their copies do not"
    return f"in iteration {iteration:,}, {event}, and a snapshot after that did not fit within the limits"
