"""The report of what a run has compiled, and of why the rest was interpreted."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from netbuilder.compiler.blocks import ExitCause
from netbuilder.compiler.listing import format_passes
from netbuilder.errors import RunError, suggest_names
from netbuilder.operators import Trait
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph, Fork, Instruction

from .compilation_state import CompilationState, CompilationUnit

_MAX_LINES_PER_REASON = 8


class InterpretedOperator(NamedTuple):
    operator: str
    source_location: str
    reason: str
    in_loop: bool
    is_host_call: bool


class HostCallCost(NamedTuple):
    function: str
    source_location: str
    reason: str
    in_loop: bool
    time_share: float  # the fraction of the run's time


class CompiledPart(NamedTuple):
    name: str
    operator_count: int
    source: str


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Describes the latest run of a program. Its `repr` is a summary."""

    name: str
    compiled: list[CompiledPart]
    interpreted: list[InterpretedOperator]
    host_calls: list[HostCallCost]  # the most expensive first
    _units: Sequence[CompilationUnit] = dataclasses.field(default=(), compare=False)  # those of `compiled`

    @property
    def source(self) -> str:
        """The generated code."""
        return "\n".join(part.source for part in self.compiled)

    @property
    def interpreted_in_loops(self) -> list[InterpretedOperator]:
        return [operator for operator in self.interpreted if operator.in_loop]

    def format_ir(self, after: str | None = None) -> str:
        """Return the IR of each compiled part after each compiler pass, or only after the pass named `after`.

        The IR is not kept during a run, so this compiles the parts again.
        """
        if len(self._units) != len(self.compiled):
            raise RunError(f"the IR of {self.name!r} is only available in the process that compiled it")
        sections = []
        pass_names: dict[str, None] = {}
        for part, unit in zip(self.compiled, self._units, strict=True):
            for pass_name, text in format_passes(unit.region, unit.backend.compile).items():
                pass_names[pass_name] = None
                if after in (None, pass_name):
                    sections.append(f"=== {part.name}, after {pass_name} ===\n{text}")
        if after is not None and pass_names and not sections:
            advice = suggest_names(after, pass_names) or f" Choose from {', '.join(pass_names)}."
            raise ValueError(f"after={after!r} is not a compiler pass of {self.name!r}.{advice}")
        return "\n\n".join(sections)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_units": ()}  # native code cannot be pickled

    def __repr__(self) -> str:
        lines = [f"{self.name}: {'compiled' if self.compiled else 'nothing was compiled'}"]
        lines += [f"  {part.name}: {part.operator_count} operators in native code" for part in self.compiled]
        operators = [operator for operator in self.interpreted if not operator.is_host_call]
        lines += _format_interpreted("inside loops", [operator for operator in operators if operator.in_loop])
        lines += _format_interpreted("outside loops", [operator for operator in operators if not operator.in_loop])
        lines += _format_host_calls(self.host_calls)
        if self.compiled:
            lines.append(f"generated code: {len(self.source.splitlines())} lines, in the `source` of this explanation")
        return "\n".join(lines)


def _format_interpreted(title: str, operators: Sequence[InterpretedOperator]) -> Iterator[str]:
    yield f"interpreted {title}: {len(operators) or 'none'}"
    operator_types: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # by reason and location
    for operator in operators:
        operator_types[operator.reason][operator.source_location].append(operator.operator)
    for reason, types_by_location in operator_types.items():
        yield f"  because {reason}"
        for location, types in list(types_by_location.items())[:_MAX_LINES_PER_REASON]:
            yield f"    {', '.join(dict.fromkeys(types))} at {location}"
        if len(types_by_location) > _MAX_LINES_PER_REASON:
            yield f"    and {len(types_by_location) - _MAX_LINES_PER_REASON} more lines"


def _format_host_calls(host_calls: Sequence[HostCallCost]) -> Iterator[str]:
    if host_calls:
        yield f"host calls, which run as Python: {len(host_calls)}"
    for call in host_calls:
        yield f"  {call.time_share:4.0%} of the time: {call.function} at {call.source_location}"
        yield f"    {'inside a loop' if call.in_loop else 'outside loops'}, because {call.reason}"


def build_explanation(name: str, state: CompilationState) -> Explanation:
    units = [unit for unit in state.units if unit.compiled is not None]
    compiled_parts = list(map(_describe_unit, units))
    return Explanation(name, compiled_parts, list(_iter_interpreted(state)), _list_host_calls(state), units)


def _get_covered_pcs(unit: CompilationUnit) -> set[int]:
    return {pc for block in unit.region.blocks for pc in block.covered_pcs}


def _describe_unit(unit: CompilationUnit) -> CompiledPart:
    assert unit.compiled is not None
    instructions = unit.region.cfg.instructions
    loop = instructions[unit.region.span.start].loop
    operator_count = sum(isinstance(instructions[pc], Apply) for pc in _get_covered_pcs(unit))
    return CompiledPart(f"loop {loop.name!r}" if loop else "whole step", operator_count, unit.compiled.source)


def _iter_interpreted(state: CompilationState) -> Iterator[InterpretedOperator]:
    native_pcs = {(unit.region.cfg, pc) for unit in state.units for pc in _get_covered_pcs(unit)}
    exit_reasons = {
        (unit.region.cfg, region_exit.pc): region_exit.reason
        for unit in state.units
        for region_exit in unit.region.iter_exits()
        if region_exit.cause is not ExitCause.END
    }
    for cfg in state.cfgs:
        for pc in cfg.list_reachable_pcs():
            instruction = cfg.instructions[pc]
            if (cfg, pc) in native_pcs or not _is_listed(instruction):
                continue
            reason = _get_fallback_reason(state, cfg, instruction, exit_reasons.get((cfg, pc)))
            if reason is None:
                continue
            in_loop = instruction.loop is not None
            if isinstance(instruction, Apply):
                operator = instruction.call.operator
                location = instruction.call.source_location
                yield InterpretedOperator(
                    operator.name, location, reason, in_loop, operator.has_trait(Trait.CALLS_HOST)
                )
            else:
                yield InterpretedOperator("threads", "a concurrent step", reason, in_loop, is_host_call=False)


def _is_listed(instruction: Instruction) -> bool:
    if isinstance(instruction, Apply):
        call = instruction.call
        return bool(call.source_location) and not call.operator.has_trait(Trait.RAISES | Trait.BOOKKEEPING)
    return isinstance(instruction, Fork)


def _get_fallback_reason(
    state: CompilationState, cfg: ControlFlowGraph, instruction: Instruction, exit_reason: str | None
) -> str | None:
    """Return why `instruction` was interpreted, or None if the run has not reached it."""
    if state.backend is None:
        return exit_reason or "no compiler is in use"
    if instruction.fallback_reason or exit_reason:
        return instruction.fallback_reason or exit_reason
    if exit_reason is None and state.compile_eagerly:
        return None
    if exit_reason is None and cfg.has_costly_operators_outside_loops and not instruction.loop:
        return "outside loops, transposed convolutions and the gradients of convolutions take too long to compile"
    return "it did not run often enough to amortize compilation"


def _list_host_calls(state: CompilationState) -> list[HostCallCost]:
    """Return the host calls of the latest run, including the operators that have called Python for an operand."""
    total_seconds = (state.end_time or time.perf_counter()) - state.start_time
    costs = []
    for instruction in (instruction for cfg in state.cfgs for instruction in cfg.instructions):
        if not isinstance(instruction, Apply):
            continue
        call = instruction.call
        if call.host_site and (call.operator.has_trait(Trait.CALLS_HOST) or call.host_site in state.host_call_seconds):
            cost = HostCallCost(
                function=call.arguments.get("function") or call.title,
                source_location=call.source_location,
                reason=call.arguments.get("reason", "an operand is a Python object"),
                in_loop=instruction.loop is not None,
                time_share=state.host_call_seconds.get(call.host_site, 0.0) / total_seconds,
            )
            costs.append(cost)
    return sorted(costs, key=lambda cost: -cost.time_share)
