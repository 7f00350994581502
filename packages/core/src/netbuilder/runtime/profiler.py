"""The time profile of a run. Interpreted operators are timed individually, and generated code is sampled."""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from netbuilder.compiler.regions import Region
from netbuilder.program_ir.cfg import Apply
from netbuilder.program_ir.structured import Call

from .backends import CompiledRegion, RegionExecutor
from .baseline_profile import BaselineProfile


class ProfileEntry(NamedTuple):
    calls: tuple[Call, ...]  # one operator, or a fused group
    seconds: float
    is_native: bool


class Profile:
    """Written by the threads of a run. Other threads read it without a lock, so they iterate over copies."""

    def __init__(self) -> None:
        self.has_native_code = False
        self.compile_seconds = 0.0  # in seconds
        self.interpreted_seconds: dict[Call, float] = defaultdict(float)
        self.baseline = BaselineProfile()
        self._native_seconds: dict[tuple[Region, CompiledRegion], float] = defaultdict(float)
        self._sample_counts: dict[CompiledRegion, Counter[int]] = defaultdict(Counter)  # by group index
        self._active_executors: dict[int, tuple[CompiledRegion, RegionExecutor]] = {}  # by thread id

    def enter_native_code(self, compiled: CompiledRegion, executor: RegionExecutor) -> None:
        self._active_executors[threading.get_ident()] = compiled, executor
        self.has_native_code = True

    def exit_native_code(self, region: Region, seconds: float) -> None:
        compiled, _ = self._active_executors.pop(threading.get_ident())
        self._native_seconds[region, compiled] += seconds

    def take_sample(self) -> None:
        self.baseline.take_sample()
        for compiled, executor in self._active_executors.copy().values():
            self._sample_counts[compiled][executor.get_current_group()] += 1

    def list_entries(self) -> list[ProfileEntry]:
        """Return the time of each operator or fused group, the largest first."""
        call_seconds = defaultdict(float, self.interpreted_seconds.copy())
        for call, seconds in self.baseline.iter_operator_times():
            call_seconds[call] += seconds
        entries = [ProfileEntry((call,), seconds, False) for call, seconds in call_seconds.items()]
        group_seconds: dict[tuple[Call, ...], float] = defaultdict(float)
        for (region, compiled), seconds in self._native_seconds.copy().items():
            for pcs, fraction in self._list_group_fractions(region, compiled):
                instructions = (region.cfg.instructions[pc] for pc in pcs)
                calls = tuple(instruction.call for instruction in instructions if isinstance(instruction, Apply))
                group_seconds[calls] += fraction * seconds
        entries += [ProfileEntry(calls, seconds, True) for calls, seconds in group_seconds.items()]
        return sorted(entries, key=lambda entry: -entry.seconds)

    def _list_group_fractions(self, region: Region, compiled: CompiledRegion) -> list[tuple[Sequence[int], float]]:
        """Return the pcs of each group with its fraction of the samples. A region without samples is one group."""
        sample_counts = dict.copy(self._sample_counts.get(compiled, {}))
        if not sample_counts:
            return [(sorted({pc for block in region.blocks for pc in block.covered_pcs}), 1.0)]
        total_count = sum(sample_counts.values())
        return [(compiled.groups[group], count / total_count) for group, count in sample_counts.items()]
