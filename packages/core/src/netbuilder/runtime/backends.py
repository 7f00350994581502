"""The interface of a compiler back end, and back-end selection."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from netbuilder import hooks, proto
from netbuilder.compiler.blocks import Block, Exit
from netbuilder.compiler.placement import Placement
from netbuilder.compiler.regions import Region
from netbuilder.errors import PluginError, suggest_names
from netbuilder.program_ir.cfg import ControlFlowGraph
from netbuilder.values.slots import BlobSlot

# The back ends of netbuilder's own packages, each with the extra of the root project that installs it.
_INSTALL_EXTRAS = {"jit": "", "gpu": "cuda13"}


class RegionExecutor(Protocol):
    """The frame and buffers of a compiled region, for one thread of one run."""

    work: int  # the approximate number of operators that it has executed

    def load_blobs(self, entry: Block, slots: Sequence[BlobSlot], /) -> None:
        """Load the live-in blobs of `entry` from `slots`, and make `entry` the next block to run."""

    def run_slice(self) -> Exit:
        """Run until an exit, or pause at a loop header after a time slice of some milliseconds."""

    def write_back_blobs(self, region_exit: Exit, slots: Sequence[BlobSlot], /) -> None:
        """Store in `slots` the blobs that have been written since `load_blobs`."""

    def get_current_group(self) -> int:
        """Return the index in `CompiledRegion.groups` of the running code. The profiler's thread calls this."""


class MeteredExecutor(Protocol):
    """An executor whose slices can be shortened. A replay interprets the regions of any other."""

    def run_metered_slice(self, fuel: int) -> Exit:
        """Run until an exit, or pause at the first back edge after `fuel` is used. An operator uses at least one."""


class AbortableExecutor(Protocol):
    """An executor that can abandon a long block outside loops, and deoptimize at its start."""

    def set_abort_test(self, should_abort: Callable[[], bool] | None) -> None:
        """Make the running thread call `should_abort` every few tens of milliseconds of such a block."""


class CompiledRegion(Protocol):
    source: str  # the generated code, for display
    groups: Sequence[Sequence[int]]  # the pcs of each group of fused instructions

    def create_executor(self) -> RegionExecutor: ...


@runtime_checkable
class Backend(Protocol):
    name: str
    device_type: int  # `auto` uses the first CPU back end for hot code, and the others for operators placed on them

    def missing(self) -> str:
        """Return the requirement that this machine lacks and how to install it, or an empty string."""

    def compile(self, region: Region) -> CompiledRegion: ...


class BackendSelection(NamedTuple):
    backend: Backend | None
    compile_eagerly: bool  # compile on the first execution, without waiting until the code is hot
    placement: Placement = Placement.HOST
    device_backends: Sequence[Backend] = ()  # each compiles the threads whose operators are placed on its device
    has_direct_entry: bool = False  # a program that is compiled whole will be called through a `DirectEntry`

    def select_for_thread(self, cfg: ControlFlowGraph) -> "BackendSelection":
        """Return the selection for the device on which `cfg` has operators, or this one."""
        for backend in self.device_backends:
            if backend.device_type in cfg.devices and not backend.missing():
                return BackendSelection(backend, compile_eagerly=True, placement=Placement.PLACED)
        return self


def select_backend(name: str | None) -> BackendSelection:
    """Return the selection for the back end `name`. The default is `NETBUILDER_BACKEND`, or else `auto`."""
    name = name or os.environ.get("NETBUILDER_BACKEND") or "auto"
    if name == "numpy":
        return BackendSelection(None, compile_eagerly=False)
    backends = _get_backends()
    if name == "auto":
        return _select_automatically(list(backends.values()))
    if name in backends:
        backend = backends[name]
        if missing_requirement := backend.missing():
            raise PluginError(f"the back end {name!r} cannot run here: {missing_requirement}")
        placement = Placement.HOST if backend.device_type == proto.CPU else Placement.ALL
        return BackendSelection(backend, compile_eagerly=True, placement=placement)
    if name in _INSTALL_EXTRAS:
        raise hooks.make_missing_package_error(f"the back end {name!r}", name, _INSTALL_EXTRAS[name])
    known_names = list_backend_names()
    advice = suggest_names(name, known_names) or f" Choose from {', '.join(known_names)}."
    raise ValueError(f"there is no back end {name!r}.{advice}{hooks.format_plugin_problems()}")


def list_backend_names() -> list[str]:
    """Return the names that `select_backend` knows."""
    return ["auto", "numpy", *_get_backends()]


def _get_backends() -> dict[str, Backend]:
    return _collect_backends(tuple(hooks.manager().hook.netbuilder_backends.get_hookimpls()))


def _select_automatically(backends: Sequence[Backend]) -> BackendSelection:
    cpu_backends = (backend for backend in backends if backend.device_type == proto.CPU and not backend.missing())
    device_backends = [backend for backend in backends if backend.device_type != proto.CPU]
    return BackendSelection(next(cpu_backends, None), compile_eagerly=False, device_backends=device_backends)


@functools.lru_cache(maxsize=1)
def _collect_backends(_hook_implementations: object) -> dict[str, Backend]:
    """Return the back ends by name. The argument is the cache key, which changes when a plugin is registered."""
    return hooks.collect_contributions("netbuilder_backends", _get_backend_name)


def _get_backend_name(backend: object) -> str:
    if isinstance(backend, type) or not isinstance(backend, Backend):
        raise TypeError(f"expected an object with `name`, `device_type`, `missing` and `compile`, got {backend!r}")
    return backend.name
