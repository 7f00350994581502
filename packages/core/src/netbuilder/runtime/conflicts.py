"""Write conflicts between the live runs of a workspace."""

from netbuilder.errors import RunError

from .store import LiveRun, Store


def check_write_conflicts(run: LiveRun, store: Store) -> None:
    """Raise `RunError` if `run` would write a blob that another run of `store` uses."""
    for other in list(store.live_runs):
        if conflicts := _find_conflicts(run, other, store):
            name = run.snapshot.plan.name
            other_name = other.snapshot.plan.name
            user = f"an earlier {other_name!r}" if other_name == name else repr(other_name)
            advice = "That run is paused: resume it" if other.debugger.pause_points else "Wait for that run"
            raise RunError(
                f"{name!r} would write blob {min(conflicts)!r}, which {user} is using in a run that has not ended. "
                f"{advice}, or stop it"
            )


def _find_conflicts(run: LiveRun, other: LiveRun, store: Store) -> set[str]:
    """Return the blobs of the workspace that `run` would write and `other` uses."""
    fed_blobs = {name for name, array in run.source.captured.items() if other.source.captured.get(name) is not array}
    names = (run.snapshot.written_blobs | fed_blobs) & (other.snapshot.read_blobs | other.snapshot.written_blobs)
    # Any other name is private to a child workspace in each of the two runs.
    global_name_sets = (store.slots, fed_blobs, run.snapshot.global_outputs, other.snapshot.global_outputs)
    return {name for name in names if any(name in global_names for global_names in global_name_sets)}
