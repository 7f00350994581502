"""The results of the operators that a replay must not run: host calls, and those with effects or hidden state."""

from collections import defaultdict
from typing import Any, TypeAlias

from netbuilder.operators import Trait
from netbuilder.operators.python.objects import HostSite
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph

# An operator that is never run again, or the host call to which an ordinary operator falls back for an object.
JournalKey: TypeAlias = Apply | HostSite


class Journal:
    """The results since a snapshot. The list of a key has the outputs of all its calls, or a placeholder each."""

    def __init__(self) -> None:
        self.results: dict[JournalKey, list[Any]] = defaultdict(list)
        # The arrays that Python code has updated in place, by the operator and the position of its call in `results`.
        self.host_writes: dict[tuple[Apply, int], dict[int, Any]] = {}
        self.byte_count = 0
        self.is_truncated = False  # some results were not kept, so no later ones may be added

    def extend(self, later: "Journal") -> None:
        """Append the journal that follows this one."""
        if self.is_truncated:
            return
        for (apply, position), values in later.host_writes.items():
            self.host_writes[apply, len(self.results[apply]) + position] = values
        for key, results in later.results.items():
            self.results[key] += results
        self.byte_count += later.byte_count
        self.is_truncated = later.is_truncated

    def discard_results(self) -> None:
        self.results = defaultdict(list)  # a running replay keeps the old ones
        self.host_writes = {}
        self.byte_count = 0
        self.is_truncated = True


def calls_python(apply: Apply) -> bool:
    return apply.call.operator.has_trait(Trait.CALLS_HOST | Trait.CALLS_CALLBACK)


def list_operators(cfg: ControlFlowGraph) -> list[Apply]:
    return [instruction for instruction in cfg.instructions if isinstance(instruction, Apply)]


def find_host_fallbacks(cfg: ControlFlowGraph) -> dict[HostSite, Apply]:
    """Return the operators that a replay runs, but that make a host call if an input is an object."""
    return {
        apply.call.host_site: apply
        for apply in list_operators(cfg)
        if apply.call.host_site and apply.call.operator.traceable
    }
