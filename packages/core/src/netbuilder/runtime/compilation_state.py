"""The compilation history that a workspace keeps for each program."""

import dataclasses
from typing import NamedTuple
from weakref import WeakKeyDictionary

from netbuilder.compiler.abstract_values import TypeEnvironment
from netbuilder.compiler.regions import Region
from netbuilder.operators.python.objects import HostSite
from netbuilder.program_ir.cfg import ControlFlowGraph

from .backends import Backend, CompiledRegion
from .profiler import Profile


class CompilationUnit(NamedTuple):
    region: Region
    backend: Backend
    compiled: CompiledRegion | None  # None if the region only exits to the interpreter


@dataclasses.dataclass
class CompilationState:
    # Accumulated over all runs: the types for which each pc was compiled, and the interpreter's work.
    compiled_entry_types: WeakKeyDictionary[ControlFlowGraph, dict[int, list[TypeEnvironment]]] = dataclasses.field(
        default_factory=WeakKeyDictionary
    )
    interpreted_work: WeakKeyDictionary[ControlFlowGraph, float] = dataclasses.field(default_factory=WeakKeyDictionary)
    # For each graph whose stores may be deferred, the slots whose deferred values have been read.
    demanded_slots: WeakKeyDictionary[ControlFlowGraph, set[int]] = dataclasses.field(default_factory=WeakKeyDictionary)

    # The record of the latest run, for `explain`.
    backend: Backend | None = None
    compile_eagerly: bool = False
    profile: Profile | None = None
    cfgs: list[ControlFlowGraph] = dataclasses.field(default_factory=list)
    units: list[CompilationUnit] = dataclasses.field(default_factory=list)
    host_call_seconds: dict[HostSite, float] = dataclasses.field(default_factory=dict)
    start_time: float = 0.0
    end_time: float | None = None

    def clear_code(self) -> None:
        """Forget which code the latest run has used."""
        self.cfgs = []
        self.units = []
