"""The hooks through which a recorder or a replay follows the only thread of a step."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from netbuilder.operators.python.objects import HostSite
from netbuilder.program_ir.cfg import Apply


class Monitor:
    """The executing thread calls these methods. Their defaults leave the execution unchanged."""

    def __init__(self) -> None:
        self.is_requested = False  # `visit` must be called before the next instruction
        self.fuel: int | None = None  # if set, the length of each slice of native code; see `MeteredExecutor`
        self.substitutes: Mapping[Apply, Apply] = {}  # the interpreter executes these instead of their keys
        self.host_sites: Container[HostSite] = ()  # those whose calls go through `call_host`

    def visit(self, pc: int) -> None:
        """Called before a loop header or an entry to native code, when each slot has its current value."""

    def should_yield(self) -> bool:
        """Return whether native code must exit at the end of its slice, so that `visit` is called."""
        return False

    def limit_iterations(self, iteration_count: int) -> int:
        """Return how many iterations the baseline tier may run before the next visit, given that it would run these."""
        return iteration_count

    def call_host(
        self, site: HostSite, inputs: Sequence[Any], call: Callable[[HostSite, Sequence[Any]], Sequence[Any]]
    ) -> Sequence[Any]:
        """Return the outputs of a host call, which `call` makes."""
        return call(site, inputs)

    def notify_compiled(self) -> None:
        """Called when native code has got a new entry point, before it is entered."""

    def notify_resumed(self, pc: int) -> None:
        """Called at the end of a pause before `pc`."""

    def close(self) -> None:
        """Called when the thread ends, or moves to another instrumentation of its step."""
