"""The blobs that make up the state of a job, and their transfer between a workspace and a checkpoint."""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from netbuilder.extend.building import get_weight_claims
from netbuilder.extend.operators import Cursor
from netbuilder.staging.interface.state import read_state, write_state
from netbuilder.workspace import Workspace

from ..job import Job
from ..session import LocalSession, Session
from ..task import TaskGroup
from .blob_usage import BlobUsage
from .digests import compute_plan_digest, compute_value_digest, describe_type
from .encoding import SavedState, encode_blob, is_mutable, is_stateful, restore_state
from .file_format import Fingerprint, Layout


class _FinalValue(NamedTuple):
    """The value that a job has left in a blob of its external state, which epochs may have resized."""

    get_value: Callable[[], Any]  # a weak reference
    initial_type: str


_final_values: weakref.WeakKeyDictionary[Workspace, dict[str, _FinalValue]] = weakref.WeakKeyDictionary()


class JobState:
    """The state is what `init_group` and the epochs write, and the mutable objects, such as cursors, that they read.

    *External* state is the part that exists before the job, and *inputs* are the blobs that the job only reads.
    Create this object before `init_group` runs.
    """

    def __init__(self, job: Job, session: Session) -> None:
        self._job = job
        self._session = session
        self._workspace = session.workspace
        self.init = BlobUsage([job.init_group], session)
        self.epoch = BlobUsage([job.epoch_group], session)
        self.exit = BlobUsage([job.download_group, job.exit_group], session)
        self._live_names = self.epoch.live_in | self.exit.live_in
        self._checkpointed_nodes = set(job.nodes_to_checkpoint())
        nets = [net for plan in (*self.init.plans, *self.epoch.plans) for net in plan.Nets()]
        self._workspace.bind_weights(get_weight_claims(nets))
        # The values before the job, for detecting undeclared writes.
        self._baseline: dict[str, Any] | None = None
        if self.init.has_undeclared_writes() or self.epoch.has_undeclared_writes():
            declared_names = self.init.writes | self.epoch.writes
            self._baseline = {
                name: self.get_value(name) for name in set(self._workspace.list_blob_names()) - declared_names
            }

    def get_value(self, name: str) -> Any:
        return self._workspace.peek_remote(name, required=False)

    def _read_values(self) -> dict[str, Any]:
        """Return the values of the state, with the parts of it that staged code keeps in Python objects."""
        values = {name: self.get_value(name) for name in self.get_names()}
        for interface in self.epoch.interfaces:
            values |= {name: value for name, value in read_state(interface).items() if value is not None}
        return values

    def get_names(self) -> list[str]:
        """Return the blobs of the state that have a value now."""
        names = self.init.writes | self.epoch.writes
        names |= {name for name in self.epoch.reads if is_mutable(self.get_value(name))}
        if self._baseline is not None:
            constant_names = self.init.captured.keys() | self.epoch.captured.keys()
            other_names = set(self._workspace.list_blob_names()) - constant_names
            names |= {name for name in other_names if self.get_value(name) is not self._baseline.get(name)}
        return sorted(name for name in names if self.get_value(name) is not None and self._is_checkpointed(name))

    def get_live_names(self) -> list[str]:
        """Return the blobs of the state whose values after `init_group` the rest of the job reads."""
        live_names = self.epoch.live_in | (self.exit.live_in & self.init.writes)
        return [name for name in self.get_names() if name in live_names and name not in self.epoch.captured]

    def _get_nodes(self, name: str) -> list[str]:
        """Return the nodes whose tasks write the blob, or else one that reads it."""
        writers = [*self.init.writers.get(name, ()), *self.epoch.writers.get(name, ())]
        return writers or self.epoch.readers.get(name, [])[:1]

    def _get_owner_node(self, name: str) -> str:
        """Return the node that holds a mutable object between epochs."""
        nodes = [*self.epoch.readers.get(name, ()), *self._get_nodes(name)]
        return nodes[0] if nodes else "local"

    def _is_checkpointed(self, name: str) -> bool:
        nodes = self._get_nodes(name)
        return not nodes or not self._checkpointed_nodes.isdisjoint(nodes)

    def compute_fingerprint(self, is_resuming: bool) -> Fingerprint:
        """Return the fingerprint of the job. Call this directly after `init_group`."""
        blob_indices: dict[str, int] = {}
        init_digest = self._compute_group_digest(self._job.init_group, blob_indices)
        init_blob_count = len(blob_indices)
        epoch_digest = self._compute_group_digest(self._job.epoch_group, blob_indices)

        input_names = (self.init.reads | self.epoch.reads) - self.init.writes - self.epoch.writes
        input_names -= {*self.init.captured, *self.epoch.captured}
        inputs = {name: self.get_value(name) for name in sorted(input_names)}
        input_digests = {
            name: compute_value_digest(value)
            for name, value in inputs.items()
            if value is not None and not is_mutable(value)
        }

        initial_types = {name: describe_type(self.get_value(name)) for name in self.get_live_names()}
        external_names = [name for name in initial_types if name not in self.init.writes]
        final_values = _final_values.get(self._workspace, {}) if is_resuming else {}
        for name in final_values.keys() & external_names:
            if final_values[name].get_value() is self.get_value(name):
                initial_types[name] = final_values[name].initial_type
        return Fingerprint(
            init_digest=init_digest,
            epoch_digest=epoch_digest,
            input_digests=input_digests,
            initial_types=initial_types,
            external_names=external_names,
            blob_indices=blob_indices,
            init_blob_count=init_blob_count,
        )

    def _compute_group_digest(self, group: TaskGroup, blob_indices: dict[str, int]) -> str:
        (plans,) = LocalSession.compile(group).rounds  # so that the digest does not depend on the session
        return compute_plan_digest(plans["local"], blob_indices, self.epoch.writes)

    def record_final_values(self, fingerprint: Fingerprint) -> None:
        """Record the external state, so that a later job in this workspace can distinguish it from fed values."""
        final_values = _final_values.setdefault(self._workspace, {})
        for name in fingerprint.external_names:
            with contextlib.suppress(TypeError):  # a number has no weak references, and cannot be resized
                final_values[name] = _FinalValue(weakref.ref(self.get_value(name)), fingerprint.initial_types[name])

    def encode_values(self, nodes_by_stem: Mapping[str, Sequence[str]]) -> tuple[dict[str, dict[str, Any]], Layout]:
        """Return the records of each file, and their layout."""
        layout = Layout()
        records_by_stem: dict[str, dict[str, Any]] = {stem: {} for stem in nodes_by_stem}
        stem_by_node = {node: stem for stem, nodes in nodes_by_stem.items() for node in nodes}
        names_by_object: dict[int, str] = {}
        for name, value in self._read_values().items():
            if is_stateful(value) and name not in self._live_names and name not in self.init.writes:
                continue  # each epoch creates it again
            if is_mutable(value) and names_by_object.setdefault(id(value), name) != name:
                layout.aliases[name] = names_by_object[id(value)]
                continue
            records = encode_blob(name, value, layout, self._session, self._get_owner_node(name))
            if records is None:
                if name in self._live_names:
                    layout.unsaved_names.append(name)
                continue
            stems = [stem_by_node[node] for node in self._get_nodes(name) if node in stem_by_node]
            for stem in stems or list(nodes_by_stem)[:1]:
                records_by_stem[stem].update(records)
        return records_by_stem, layout

    def restore_values(self, values: Mapping[str, Any], aliases: Mapping[str, str]) -> None:
        """Put `values` in the workspace. Raise `ValueError` if a `Stateful` rejects its state."""
        for name, value in values.items():
            if isinstance(value, SavedState) and is_stateful(self.get_value(name)):
                try:
                    restore_state(name, value, self._session, self._get_owner_node(name))
                except ValueError as error:
                    raise ValueError(f"blob {name!r} cannot be restored: {error}") from None
        staged_names = {name for interface in self.epoch.interfaces for name in read_state(interface)}
        for name, value in values.items():
            if not (isinstance(value, SavedState) or name in staged_names):
                self._restore_value(name, value)
        for interface in self.epoch.interfaces:
            write_state(interface, values)
        for name, original in aliases.items():
            self._workspace.put(name, self.get_value(original))

    def _restore_value(self, name: str, value: Any) -> None:
        current = self.get_value(name)
        if isinstance(value, Cursor) and isinstance(current, Cursor) and len(value.position) == len(current.position):
            current.position = value.position  # version 1 loses field names that are empty or have spaces
            return
        self._workspace.put(name, value)
