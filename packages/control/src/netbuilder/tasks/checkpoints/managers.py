"""The checkpoint files in a directory: naming, finding, abandoning and pruning them."""

import numbers
import os
import pathlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from netbuilder.errors import RunError

from ..contexts import Node
from ..job import Job
from . import file_format
from .file_format import Metadata


class Checkpoint(NamedTuple):
    """A complete set of files for one epoch."""

    epoch: int
    paths: list[pathlib.Path]
    metadata: Metadata | None  # None in format version 1


class MultiNodeCheckpointManager:
    """Keeps a file `<db_prefix>/<node>.<epoch>` for each node and epoch. A checkpoint needs all its files.

    With `max_to_keep`, only that many of the latest epochs keep their files.
    """

    def __init__(
        self, db_prefix: str | os.PathLike[str], db_type: str = "minidb", *, max_to_keep: int | None = None
    ) -> None:
        if max_to_keep is not None and (not isinstance(max_to_keep, numbers.Integral) or max_to_keep < 1):
            raise ValueError(f"max_to_keep must be None or an integer of at least 1, got {max_to_keep!r}")
        self.directory = pathlib.Path(db_prefix)
        self._db_type = db_type
        self._max_to_keep = max_to_keep

    def get_nodes_by_stem(self, job: Job) -> dict[str, list[str]]:
        """Return the stem of each file, and the nodes whose blobs it holds."""
        return {node: [node] for node in job.nodes_to_checkpoint()}

    def get_latest_epoch(self, job: Job) -> int | None:
        """Return the latest epoch that has a complete checkpoint, or None."""
        checkpoints = (self.find_checkpoint(job, epoch) for epoch in self._list_epochs(job))
        return next((checkpoint.epoch for checkpoint in checkpoints if checkpoint), None)

    def find_checkpoint(self, job: Job, epoch: int) -> Checkpoint | None:
        paths = self._get_paths(job, epoch)
        headers = [header for path in paths if (header := file_format.read_header(path))]
        # An interrupted rollback leaves complete files from two different runs.
        checkpoint_ids = {header.metadata and header.metadata.checkpoint_id for header in headers}
        if len(headers) != len(paths) or len(checkpoint_ids) != 1:
            return None
        return Checkpoint(epoch, paths, headers[0].metadata)

    def select_checkpoint(self, job: Job, epoch: int | None) -> Checkpoint | None:
        """Return the checkpoint of `epoch`, or else the latest within the job's epoch limit.

        Return None only if starting from the beginning would overwrite no completed epoch.
        """
        if epoch is not None:
            if checkpoint := self.find_checkpoint(job, epoch):
                return checkpoint
            latest = self.get_latest_epoch(job)
            advice = "it has none that is complete" if latest is None else f"the latest complete one is epoch {latest}"
            raise RunError(f"the checkpoint of epoch {epoch} in {self.directory} is missing or corrupt; {advice}")

        epochs = self._list_epochs(job)
        for candidate in epochs:
            is_within_limit = job.max_epochs is None or candidate <= max(job.max_epochs, 0)
            if is_within_limit and (checkpoint := self.find_checkpoint(job, candidate)):
                return checkpoint
        latest = self.get_latest_epoch(job)
        if latest is not None:
            raise RunError(
                f"{self.directory} has a checkpoint of epoch {latest}, but none within the job's epoch limit of "
                f"{job.max_epochs}. Raise the limit, or use another directory"
            )
        for path in (path for epoch in epochs if epoch > 0 for path in self._get_paths(job, epoch)):
            if file_format.read_header(path):
                raise RunError(
                    f"{path} is complete, but no epoch has a file for each of {list(self.get_nodes_by_stem(job))}. "
                    "The job's nodes have changed, or files are missing. To start again, use another directory"
                )
        return None

    def read_records(self, checkpoint: Checkpoint) -> tuple[dict[str, Any], bool]:
        """Return the records of all files, and whether a stop condition had ended the job."""
        records: dict[str, Any] = {}
        is_finished = False
        for path in checkpoint.paths:
            file_records, is_finished = file_format.read_file(path, self._db_type)
            records |= file_records
        return records, is_finished

    def write_checkpoint(
        self, epoch: int, metadata: Metadata, records_by_stem: Mapping[str, Mapping[str, Any]], is_finished: bool
    ) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        for stem, records in records_by_stem.items():
            file_format.write_file(self._get_path(stem, epoch), self._db_type, metadata, records, is_finished)

    def abandon_later_checkpoints(self, job: Job, epoch: int) -> None:
        """Exclude the epochs after `epoch` from resuming. Without `max_to_keep`, their files are only renamed."""
        later_epochs = [later for later in self._list_epochs(job) if later > epoch]
        for path in (path for later in later_epochs for path in self._get_paths(job, later) if path.is_file()):
            if self._max_to_keep is None:
                path.replace(path.with_name(f"{path.name}.abandoned"))
            else:
                path.unlink()

    def prune_checkpoints(self, job: Job, epoch: int) -> None:
        """Apply `max_to_keep` to the epochs up to `epoch`, whose checkpoint is complete."""
        if self._max_to_keep is None:
            return
        epochs = [earlier for earlier in self._list_epochs(job) if earlier <= epoch]
        for expired in epochs[self._max_to_keep :]:
            for path in self._get_paths(job, expired):
                path.unlink(missing_ok=True)

    def _get_path(self, stem: str, epoch: int) -> pathlib.Path:
        return self.directory / f"{_escape_stem(stem)}.{epoch}"

    def _get_paths(self, job: Job, epoch: int) -> list[pathlib.Path]:
        return [self._get_path(stem, epoch) for stem in self.get_nodes_by_stem(job)]

    def _list_epochs(self, job: Job) -> list[int]:
        """Return the epochs for which any of the job's files exists, the latest first."""
        stems = set(map(_escape_stem, self.get_nodes_by_stem(job)))
        epochs = set()
        for path in self.directory.glob("*.*"):
            stem, _, suffix = path.name.rpartition(".")
            if stem in stems and suffix.isdecimal():
                epochs.add(int(suffix))
        return sorted(epochs, reverse=True)


class CheckpointManager(MultiNodeCheckpointManager):
    """Keeps one file for each epoch, `<db_prefix>/<node_name>.<epoch>`, with the blobs of all nodes.

    With `max_to_keep`, only that many of the latest epochs keep their files.
    """

    def __init__(
        self,
        db_prefix: str | os.PathLike[str],
        node_name: str | Node = "local",
        db_type: str = "minidb",
        *,
        max_to_keep: int | None = None,
    ) -> None:
        super().__init__(db_prefix, db_type, max_to_keep=max_to_keep)
        self._node_name = str(node_name)

    def get_nodes_by_stem(self, job: Job) -> dict[str, list[str]]:
        return {self._node_name: job.nodes_to_checkpoint()}


def _escape_stem(stem: str) -> str:
    """Percent-encode the characters that a file name cannot have. Distinct stems stay distinct."""
    return re.sub(r"[%/\\\0]", lambda match: f"%{ord(match[0]):02X}", stem)
