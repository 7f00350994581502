"""Saving and resuming during one call of `JobRunner.train`."""

import dataclasses
import secrets
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from netbuilder.errors import RunError
from netbuilder.extend.operators import Timer, can_be_saved
from netbuilder.extend.runtime import RandomState

from ..job import Job
from ..session import Session
from .compatibility import find_changes, find_type_mismatches, match_blob_names
from .digests import describe_type
from .encoding import decode_blobs
from .file_format import Fingerprint, Metadata
from .job_state import JobState
from .managers import Checkpoint, MultiNodeCheckpointManager

_MAX_PROBLEMS_SHOWN = 5
_NAMING_ADVICE = "If only generated names differ, build the job under `with core.NamingContext():`"


@dataclasses.dataclass
class _SavedJob:
    """The content of a checkpoint, under the blob names of the current job."""

    values: dict[str, Any]
    aliases: dict[str, str]
    unsaved_names: list[str]
    initial_types: dict[str, str]
    changes: list[str]  # how the current job differs from the saved one
    random_state: RandomState | None  # None leaves the workspace's random state unchanged


class Checkpointer:
    """Saves and resumes one run of a job. Create it before `init_group` runs, and call `start` afterwards."""

    def __init__(
        self, job: Job, manager: MultiNodeCheckpointManager, session: Session, resume_from_epoch: int | None
    ) -> None:
        self._job = job
        self._manager = manager
        self._workspace = session.workspace
        self._checkpoint = manager.select_checkpoint(job, resume_from_epoch)
        self._is_epoch_explicit = resume_from_epoch is not None
        self._is_rollback_pending = self._is_epoch_explicit
        self._state = JobState(job, session)
        self._fingerprint: Fingerprint | None = None

    def start(self) -> tuple[int, bool]:
        """Resume, or else save epoch 0. Return the epoch, and whether a stop condition has ended the job."""
        self._fingerprint = self._state.compute_fingerprint(is_resuming=self._checkpoint is not None)
        if self._checkpoint is None:
            self.save(0, is_finished=False)
            return 0, False
        return self._checkpoint.epoch, self._resume_job(self._checkpoint, self._fingerprint)

    def save(self, epoch: int, is_finished: bool) -> None:
        assert self._fingerprint is not None
        records_by_stem, layout = self._state.encode_values(self._manager.get_nodes_by_stem(self._job))
        if layout.unsaved_names:
            message = f"checkpoints cannot hold the blobs {layout.unsaved_names}, so resuming this job will raise"
            warnings.warn(message, stacklevel=1)
        saved_names = {*layout.aliases, *layout.structures, *layout.unsaved_names}.union(*records_by_stem.values())
        fingerprint = _drop_unused_indices(self._fingerprint, saved_names)
        user_seed, seed_counter = self._workspace.get_random_state()
        metadata = Metadata(secrets.token_hex(8), fingerprint, layout, user_seed, seed_counter)
        self._manager.write_checkpoint(epoch, metadata, records_by_stem, is_finished)
        if self._is_rollback_pending:
            self._manager.abandon_later_checkpoints(self._job, epoch)
            self._is_rollback_pending = False
        self._manager.prune_checkpoints(self._job, epoch)

    def close(self) -> None:
        if self._fingerprint is not None:
            self._state.record_final_values(self._fingerprint)

    def _resume_job(self, checkpoint: Checkpoint, fingerprint: Fingerprint) -> bool:
        records, is_finished = self._manager.read_records(checkpoint)
        if checkpoint.metadata is None:
            saved = self._decode_version_1(checkpoint, records, fingerprint)
        else:
            saved = self._decode_version_2(checkpoint.metadata, records, fingerprint)

        saved_names = {*saved.values, *saved.aliases, *saved.unsaved_names}
        missing_names = [name for name in fingerprint.initial_types if name not in saved_names]
        if checkpoint.metadata and not saved.changes:  # the same job needs nothing that it did not save
            missing_names = []
        elif self._is_epoch_explicit:  # a changed job may have new external state
            missing_names = [name for name in missing_names if name not in fingerprint.external_names]
        problems = [f"the checkpoint does not have blob {name!r}" for name in missing_names]
        problems += find_type_mismatches(saved.initial_types, fingerprint.initial_types)
        if problems:
            self._reject_checkpoint(checkpoint, problems + saved.changes, _NAMING_ADVICE if missing_names else "")

        unsaved_names = saved.unsaved_names if checkpoint.epoch else []
        changes = saved.changes + [f"the state of blob {name!r} was not saved" for name in unsaved_names]
        if changes and not self._is_epoch_explicit:
            self._reject_checkpoint(
                checkpoint, changes, f"To continue regardless, pass resume_from_epoch={checkpoint.epoch}"
            )

        try:
            self._state.restore_values(saved.values, saved.aliases)
        except ValueError as error:
            self._reject_checkpoint(checkpoint, [str(error)], "")
        if saved.random_state:
            self._workspace.set_random_state(saved.random_state)
        if checkpoint.metadata:
            _inherit_external_state(fingerprint, checkpoint.metadata.fingerprint)
        return is_finished and not saved.changes

    def _decode_version_2(self, metadata: Metadata, records: Mapping[str, Any], fingerprint: Fingerprint) -> _SavedJob:
        renames = match_blob_names(metadata.fingerprint, fingerprint)
        layout = metadata.layout

        def rename_blob(name: str) -> str:
            return renames.get(name, name)

        values = {rename_blob(name): value for name, value in decode_blobs(records, layout).items()}
        changes = find_changes(metadata.fingerprint, fingerprint, values)
        random_state = None
        if any(usage.uses_workspace_seed() for usage in (self._state.init, self._state.epoch, self._state.exit)):
            user_seed = self._workspace.get_random_state().user_seed
            if user_seed in (None, metadata.user_seed):
                random_state = RandomState(metadata.user_seed, metadata.seed_counter)
            else:
                changes.append(f"the workspace's seed is {user_seed}, but was {metadata.user_seed}")
        return _SavedJob(
            values=values,
            aliases={rename_blob(name): rename_blob(original) for name, original in layout.aliases.items()},
            unsaved_names=list(map(rename_blob, layout.unsaved_names)),
            initial_types={
                rename_blob(name): type_name for name, type_name in metadata.fingerprint.initial_types.items()
            },
            changes=changes,
            random_state=random_state,
        )

    def _decode_version_1(self, checkpoint: Checkpoint, records: dict[str, Any], fingerprint: Fingerprint) -> _SavedJob:
        """Version 1 has no metadata, so derive it from the blobs and from the checkpoint of epoch 0."""
        state = self._state
        unsaved_names = []
        timers = {}
        for name in fingerprint.initial_types:
            value = state.get_value(name)
            is_written = name in state.init.writes or name in state.epoch.writes
            if is_written and can_be_saved(value):
                continue
            if isinstance(value, Timer):  # its value is not reproducible, so restarting it loses nothing
                timers[name] = value
            else:
                unsaved_names.append(name)

        first_checkpoint = self._manager.find_checkpoint(self._job, 0)
        first_records = self._manager.read_records(first_checkpoint)[0] if first_checkpoint else records
        initial_types = {name: describe_type(value) for name, value in first_records.items()}
        changes: list[str] = []
        if not first_checkpoint:  # either the job has changed, or its epochs have resized the blobs
            changes = find_type_mismatches(initial_types, fingerprint.initial_types)
            initial_types = {}

        # Each run of a plan that draws random numbers has consumed one seed.
        user_seed, counter = self._workspace.get_random_state()
        seed_count = checkpoint.epoch * len(state.epoch.plans) if state.epoch.uses_workspace_seed() else 0
        random_state = RandomState(user_seed, counter + seed_count)
        return _SavedJob(
            values=records | timers,
            aliases={},
            unsaved_names=unsaved_names,
            initial_types=initial_types,
            changes=changes,
            random_state=random_state,
        )

    def _reject_checkpoint(self, checkpoint: Checkpoint, problems: Sequence[str], advice: str) -> NoReturn:
        lines = [f"cannot resume from {checkpoint.paths[0]}:"]
        lines += [f"  {problem}" for problem in problems[:_MAX_PROBLEMS_SHOWN]]
        lines.append("To start from the beginning, use another directory" + (f". {advice}" if advice else ""))
        raise RunError("\n  ".join(lines)) from None


def _drop_unused_indices(fingerprint: Fingerprint, saved_names: Collection[str]) -> Fingerprint:
    used_names = {*saved_names, *fingerprint.input_digests}
    indices = {name: index for name, index in fingerprint.blob_indices.items() if name in used_names}
    return dataclasses.replace(fingerprint, blob_indices=indices)


def _inherit_external_state(current: Fingerprint, saved: Fingerprint) -> None:
    """Add to `current` the external state that was not in the workspace until the checkpoint supplied it."""
    for name in saved.external_names:
        if name not in current.initial_types and name in current.blob_indices:
            current.external_names.append(name)
            current.initial_types[name] = saved.initial_types[name]
