"""A workspace: named blobs, and the runs that change them."""

import contextlib
import os
import pathlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder import proto
from netbuilder.core import Net, Plan
from netbuilder.core.blob import Blob, BlobReference, get_blob_name
from netbuilder.core.blob_leases import LEASES, BlobLease, LeasedBlobs
from netbuilder.core.weights import WeightClaim
from netbuilder.errors import NetBuilderError, RunError, combine_error_types, suggest_names
from netbuilder.primitives import as_array
from netbuilder.runtime.backends import select_backend
from netbuilder.runtime.baseline.tier import generate_ahead_of_time
from netbuilder.runtime.conflicts import check_write_conflicts
from netbuilder.runtime.explanation import Explanation, build_explanation
from netbuilder.runtime.host_thread import HostThread
from netbuilder.runtime.links import Links
from netbuilder.runtime.plan_snapshot import take_plan_snapshot
from netbuilder.runtime.random_streams import stream_offset
from netbuilder.runtime.run import EndCallback, Run
from netbuilder.runtime.store import Store
from netbuilder.values import to_host

from .created_net import CreatedNet
from .feeding import copy_tensor
from .handle import RunHandle
from .plan_sources import get_plan_source
from .weights import WeightRegistry

_WORKER_SEED_STRIDE = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: spreads consecutive seeds apart


class RandomState(NamedTuple):
    """The state that determines the random numbers of a workspace's later runs."""

    user_seed: int | None  # the argument of `Workspace.seed`
    counter: int  # advances by one for each run that draws random numbers


class WorkspaceSettings(NamedTuple):
    """The arguments of `Workspace.configure`."""

    backend: str | None
    root_directory: pathlib.Path
    seed: int
    stream_offset: int


class Workspace:
    """Holds blobs and runs programs on them.

    `backend` is `auto`, `numpy`, `jit`, `gpu` or that of a plugin. The default is `NETBUILDER_BACKEND`, or else
    `auto`. The files of operators such as `Save` are under `root_folder`.
    """

    def __init__(self, backend: str | None = None, root_folder: str | os.PathLike[str] = ".") -> None:
        if backend:
            select_backend(backend)  # validates it
        self._store = Store(backend)
        self._store.root_directory = pathlib.Path(root_folder)
        self._nets: dict[str, CreatedNet] = {}
        self._leased_blobs = LeasedBlobs()
        self.weights = WeightRegistry(self._store)

    @property
    def store(self) -> Store:
        return self._store

    @property
    def links(self) -> Links:
        return self._store.links

    # Blobs

    @property
    def blobs(self) -> dict[str, "BlobHandle"]:
        return {name: BlobHandle(self, name) for name in self.list_blob_names()}

    def list_blob_names(self) -> list[str]:
        """Return the names of all blobs, sorted."""
        self._remove_expired_blobs()
        return sorted(self._store.slots)

    def __contains__(self, blob: Blob) -> bool:
        self._remove_expired_blobs()
        return get_blob_name(blob) in self._store.slots

    def create_blob(self, name: Blob) -> "BlobHandle":
        blob_name = get_blob_name(name)
        self._store.get_slot(blob_name)
        return BlobHandle(self, blob_name)

    def feed(self, blob: Blob, value: Any) -> None:
        """Set a blob to a copy of `value`."""
        self.put(blob, copy_tensor(value))

    def fetch(self, blob: Blob) -> NDArray[Any]:
        """Return a copy of a blob's value."""
        value = self.peek(blob)
        try:
            return value.copy() if type(value) is np.ndarray else np.array(as_array(value), order="C")
        except TypeError as error:
            message = f"blob {get_blob_name(blob)!r} cannot be fetched: {error}"
            raise combine_error_types(RunError, TypeError)(message) from None

    def put(self, blob: Blob, value: Any) -> None:
        """Set a blob to `value` without a copy. The caller must not modify `value` afterwards."""
        self._remove_expired_blobs()
        name = get_blob_name(blob)
        self._store.safepoint_lock.call_exclusively(self._store.get_slot(name).set, value)
        if self._store.links:
            self._store.links.push([name])

    def put_leased(self, name: str, value: Any, scope: str) -> BlobReference:
        """Set a blob as `put` does. It is removed once no returned reference and no program that uses it is alive."""
        reference = BlobReference(name)
        reference.lease = LEASES.register(BlobLease(name, scope))
        self.put(name, value)
        self._leased_blobs.names.add(name)
        return reference

    def peek(self, blob: Blob, required: bool = True) -> Any:
        """Return a blob's value without a copy. The caller must not modify it, and later runs do not."""
        return to_host(self.peek_remote(blob, required))

    def peek_remote(self, blob: Blob, required: bool = True) -> Any:
        """Return a blob's value as `peek` does, but a value on a device as a `RemoteValue`, without a transfer."""
        name = get_blob_name(blob)
        if self._store.links:
            self._store.links.pull([name])
        value = self._store.safepoint_lock.call_exclusively(self._store.get_value, name)
        if value is None and required:
            slot = self._store.slots.get(name)
            if slot is None:
                message = f"there is no blob {name!r}.{suggest_names(name, self.list_blob_names())}"
                raise combine_error_types(RunError, KeyError)(message)
            raise RunError(f"blob {name!r} has no value: {slot.get_unset_reason()}")
        return value

    def remove(self, blob: Blob) -> None:
        name = get_blob_name(blob)
        with self._store.safepoint_lock.acquire_exclusive():
            self._store.slots.pop(name, None)
            self._store.links.remove(name)

    def _remove_expired_blobs(self) -> None:
        for name in self._leased_blobs.pop_expired():
            self.remove(name)

    def paused(self) -> AbstractContextManager[None]:
        """Hold the live runs at a safepoint during the block, so that several blobs can be read or fed atomically."""
        return self._store.safepoint_lock.acquire_exclusive()

    def reset(self, root_folder: str | os.PathLike[str] | None = None) -> None:
        """Stop the live runs, and remove all blobs and nets."""
        if root_folder is not None:
            self._store.root_directory = pathlib.Path(root_folder)
            self._store.root_directory.mkdir(parents=True, exist_ok=True)
        self.stop_runs()
        with self._store.safepoint_lock.acquire_exclusive():
            self._store.slots.clear()
            self._store.links.clear()
            self._store.compilation_states.clear()
            self._nets.clear()
            self._leased_blobs.names.clear()
            self.weights.clear()

    # Settings

    def seed(self, seed: int) -> None:
        """Make the random numbers of later runs depend only on `seed`."""
        self.set_random_state(RandomState(int(seed), int(seed) << 32))

    def get_random_state(self) -> RandomState:
        return RandomState(self._store.user_seed, self._store.seed)

    def set_random_state(self, state: RandomState) -> None:
        self._store.user_seed = state.user_seed
        self._store.seed = state.counter

    def get_settings(self) -> WorkspaceSettings:
        """Return the settings for a worker's workspace. Each call allocates a new seed."""
        return WorkspaceSettings(
            backend=self._store.backend or os.environ.get("NETBUILDER_BACKEND"),
            root_directory=self._store.root_directory.absolute(),
            seed=self._store.allocate_seed() * _WORKER_SEED_STRIDE,
            stream_offset=stream_offset.get(),
        )

    def configure(self, backend: str | None, root_directory: pathlib.Path, seed: int, stream_offset: int = 0) -> None:
        """Apply the result of another workspace's `get_settings`."""
        select_backend(backend)  # validates it
        self._store.backend = backend
        self._store.root_directory = root_directory
        self._store.seed = seed
        self._store.stream_offset = stream_offset

    # Weights

    def bind_weights(self, claims: Sequence[WeightClaim]) -> None:
        """Make blob names refer to the weights of the models in `claims`. Running a model's net does this."""
        if claims and self.weights.bind(claims):
            for net in list(self._nets.values()):
                for run in net.list_runs():
                    run.unbind_slots()

    def view_weights(self, claims: Sequence[WeightClaim]) -> "Workspace":
        """Return a workspace for reading, with this one's blobs and the weights of the models in `claims`."""
        view = Workspace()
        view._store.safepoint_lock = self._store.safepoint_lock
        view._store.slots = self._store.slots | self.weights.resolve_readable_slots(claims)
        return view

    # Runs

    def run(self, program: Any, backend: str | None = None) -> None:
        """Run an operator, a net, a step, a plan or a builder, once."""
        self._create_run(program, backend).execute()

    def start(
        self, program: Any, backend: str | None = None, paused: bool = False, on_end: EndCallback | None = None
    ) -> RunHandle:
        """Start `program` on a new thread. With `paused`, it pauses before its first operator.

        Before the run counts as ended, it calls `on_end` with a function that returns a blob's value by name.
        """
        run = self._create_run(program, backend)
        run.on_end = on_end
        return RunHandle(run, paused)

    @contextlib.contextmanager
    def start_in_foreground(
        self, program: Any, backend: str | None = None, on_end: EndCallback | None = None
    ) -> Iterator[RunHandle]:
        """Start `program` for a caller that waits. During the block, the handle's `wait` runs the host calls."""
        run = self._create_run(program, backend)
        run.on_end = on_end
        host_thread = HostThread()
        with host_thread.accept_requests():
            yield RunHandle(run, host_thread=host_thread)

    def stop_runs(self) -> None:
        """Stop the live runs. The blobs keep the values that those have computed."""
        for run in list(self._store.live_runs):
            run.stop()

    def _create_run(self, program: Any, backend: str | None) -> Run:
        self._remove_expired_blobs()
        source = get_plan_source(program)
        self.bind_weights(source.weight_claims)
        return Run(source, self._store, backend)

    def prepare(self, plan: Plan) -> None:
        """Lower `plan` and generate its baseline code ahead of its first run, which reports any error."""
        interface_blobs = (name for interface in plan.interfaces for name in interface.blob_names)
        existing_blobs = {*self._store.slots, *plan.captured, *interface_blobs}
        with contextlib.suppress(NetBuilderError):
            cfg = take_plan_snapshot(plan.Proto()).get_executable(0, existing_blobs).cfg
            inputs = {name: self._store.get_value(name) for name in cfg.blob_names} | plan.read_captured()
            generate_ahead_of_time(cfg, inputs)

    def check_write_conflicts(self, program: Any) -> None:
        """Raise `RunError` if `program` would write a blob that a live run uses."""
        if self._store.live_runs:
            check_write_conflicts(Run(get_plan_source(program), self._store), self._store)

    def explain(self, program: Any) -> Explanation:
        """Return what the latest run of `program` compiled, why the rest was interpreted, and the generated code."""
        snapshot = get_plan_source(program, refresh=False).snapshot
        keys = {snapshot.key}
        if isinstance(program, Net) and program.Name() in self._nets:
            keys.update(run.source.snapshot.key for run in self._nets[program.Name()].list_runs())
        for key, state in self._store.compilation_states.list_items():
            if key in keys:
                return build_explanation(snapshot.plan.name, state)
        raise RunError(f"{snapshot.plan.name!r} is not among the recent runs of this workspace; run it first")

    # Created nets

    def create_net(self, net: Net | proto.NetDef, overwrite: bool = False) -> None:
        """Keep a snapshot of `net` for `run_net`, and create the blobs that it writes."""
        name = net.Name() if isinstance(net, Net) else net.name
        if name in self._nets and not overwrite:
            raise RunError(f"net {name!r} already exists; pass overwrite=True to replace it")
        self._nets[name] = CreatedNet(net, self._store)

    def remove_net(self, name: str) -> None:
        self._nets.pop(name, None)

    def has_net(self, name: str) -> bool:
        return name in self._nets

    def run_net(self, name: str, num_iter: int = 1) -> None:
        net = self._nets.get(name)
        if net is None:
            advice = suggest_names(name, self._nets) or " Create it with CreateNet."
            raise RunError(f"there is no net {name!r}.{advice}")
        self.bind_weights(net.source.weight_claims)
        net.get_run(num_iter).execute()


class BlobHandle:
    """A blob of one workspace, as in Caffe2's `ws.blobs[name]`."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace = workspace
        self._name = name

    def feed(self, value: Any) -> None:
        self._workspace.feed(self._name, value)

    def fetch(self) -> NDArray[Any]:
        return self._workspace.fetch(self._name)
