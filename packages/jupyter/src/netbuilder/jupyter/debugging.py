"""The breakpoints, pause conditions and numerics check that the inspector has set on a program."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from netbuilder.core import Program
from netbuilder.errors import BuildError
from netbuilder.extend.program_ir import Origin
from netbuilder.operators import Trait
from netbuilder.printer import Outline
from netbuilder.staging import CellPlan
from netbuilder.subscribe import (
    Breakpoint,
    NumericsCheck,
    NumericsError,
    PauseCondition,
    break_at,
    check_numerics,
    pause_when,
)
from netbuilder.workspace import RunHandle

from .blob_values import BlobValues
from .condition_parser import ParsedCondition, parse_condition
from .expressions import ExpressionFormatter
from .source_map import SourceMap, StatementTable
from .tensors import get_array


class _Debuggee(Protocol):
    """The part of an `Inspection` that its settings use."""

    program: Program
    outline: Outline
    statements: StatementTable
    blob_names: list[str]
    run: RunHandle | None

    @property
    def values(self) -> BlobValues: ...

    def get_operator_indices(self, origins: Iterable[Origin | None]) -> list[int]: ...


class ConditionSource(NamedTuple):
    """A pause condition as the user has entered it."""

    expression: str
    blob: str  # the blob that `x` stands for, or empty

    def __str__(self) -> str:
        return f"{self.expression}, for x = {self.blob}" if self.blob else self.expression


class DebugSettings:
    def __init__(self, inspection: _Debuggee) -> None:
        self.line_breakpoints: dict[str, Breakpoint] = {}  # by source location
        self.operator_breakpoints: dict[Origin, Breakpoint] = {}
        self.pause_conditions: dict[ConditionSource, PauseCondition] = {}
        self.numerics_check: NumericsCheck | None = None
        self.dropped_settings: list[str] = []  # those of the previous version that do not apply to this program
        self._inspection = inspection
        self._program = inspection.program
        self._outline = inspection.outline
        self._statements = inspection.statements
        self._namespace: dict[str, Any] = {}
        self._step_breakpoint: Breakpoint | None = None

    @functools.cached_property
    def source_map(self) -> SourceMap:
        return SourceMap(self._outline, self._statements)

    @functools.cached_property
    def formatter(self) -> ExpressionFormatter:
        return ExpressionFormatter(self.source_map.operators.values(), self._outline)

    @property
    def can_pause(self) -> bool:
        return bool(self.line_breakpoints or self.operator_breakpoints or self.pause_conditions)

    # Breakpoints

    @property
    def breakpoints(self) -> list[int]:
        """The indices of the operators before which a run pauses."""
        entries = [
            origin for location in list(self.line_breakpoints) for origin in self.source_map.list_entries(location)
        ]
        return self._inspection.get_operator_indices([*self.operator_breakpoints, *entries])

    def toggle_line_breakpoint(self, source_location: str) -> None:
        if source_location in self.line_breakpoints:
            self.line_breakpoints.pop(source_location).cancel()
        elif entries := self.source_map.list_entries(source_location):
            self.line_breakpoints[source_location] = break_at(self._program, *entries)

    def toggle_operator_breakpoint(self, origin: Origin) -> None:
        """Set a breakpoint before the operator at `origin`, or remove those that pause there."""
        locations = [location for location in self.line_breakpoints if origin in self.source_map.list_entries(location)]
        for location in locations:
            self.toggle_line_breakpoint(location)
        if origin in self.operator_breakpoints:
            self.operator_breakpoints.pop(origin).cancel()
        elif not locations:
            self.operator_breakpoints[origin] = break_at(self._program, origin)

    def set_step_targets(self, origins: list[Origin]) -> None:
        """Pause once, before whichever of the operators at `origins` comes first. This replaces earlier targets."""
        if self._step_breakpoint:
            self._step_breakpoint.cancel()
        self._step_breakpoint = break_at(self._program, *origins, temporary=True) if origins else None

    # Pause conditions

    def add_pause_condition(self, expression: str, selected_blob: str, namespace: dict[str, Any]) -> None:
        """Pause when the Python `expression` is true, or raise `BuildError` if it can never be.

        In it, `x` stands for `selected_blob`, unless `x` is a variable and that blob can be named too.
        """
        self._namespace = namespace
        has_alias = not (selected_blob.isidentifier() and "x" in self._inspection.blob_names)
        source = ConditionSource(expression.strip(), selected_blob if has_alias else "")
        parsed = self._parse_condition(source)
        if source.blob and "x" not in parsed.names:
            source = source._replace(blob="")
        values = [get_array(self._inspection.values.get_value(blob)) for blob in parsed.blobs]
        if all(value is not None for value in values):
            _check_predicate(source, parsed, values)
        self._subscribe_condition(source, parsed)

    def remove_pause_condition(self, source: ConditionSource) -> None:
        self.pause_conditions.pop(source).cancel()

    def _parse_condition(self, source: ConditionSource) -> ParsedCondition:
        operators = [op for op in self.source_map.operators.values() if not op.has_trait(Trait.UNSETS_OUTPUTS)]
        written_blobs = {name for op in operators for name in op.writes} - self.source_map.temporaries
        read_blobs = {name for op in operators for name in op.inputs} - self.source_map.temporaries
        blobs_by_name = {name: name for name in written_blobs | read_blobs}
        if source.blob in blobs_by_name:
            blobs_by_name["x"] = source.blob
        object_names = self._program.interface.variables if isinstance(self._program, CellPlan) else []
        parsed = parse_condition(source.expression, blobs_by_name, object_names, self._namespace)
        if written_blobs.isdisjoint(parsed.blobs):
            raise BuildError(f"the condition `{source}` would never be tested: the program assigns no variable in it")
        return parsed

    def _subscribe_condition(self, source: ConditionSource, parsed: ParsedCondition) -> None:
        if source not in self.pause_conditions:
            reason = f"the condition `{source}` is true"
            self.pause_conditions[source] = pause_when(self._program, parsed.blobs, parsed.predicate, reason)

    # The numerics check

    @property
    def fault(self) -> NumericsError | None:
        """The error that the check has found in the latest run."""
        error = self._inspection.run.error if self._inspection.run else None
        return error if isinstance(error, NumericsError) else None

    def toggle_numerics_check(self) -> None:
        if self.numerics_check:
            self.numerics_check.cancel()
            self.numerics_check = None
        else:
            self.numerics_check = check_numerics(self._program)

    # The life cycle

    def copy_from(self, previous: "DebugSettings") -> None:
        """Apply the settings of an earlier version of the program."""
        self._namespace = previous._namespace
        if previous.numerics_check and not self.numerics_check:
            self.toggle_numerics_check()
        for old_location in previous.line_breakpoints:
            location = self.source_map.find_moved_location(old_location)
            if location is None:
                self.dropped_settings.append(f"the breakpoint at {old_location}")
            elif location not in self.line_breakpoints:
                self.toggle_line_breakpoint(location)
        for old_origin in previous.operator_breakpoints:
            origin = self.source_map.find_moved_operator(old_origin, previous.source_map)
            if origin is None:
                self.dropped_settings.append(f"the breakpoint before {previous.source_map.operators[old_origin].title}")
            elif origin not in self.operator_breakpoints:
                self.operator_breakpoints[origin] = break_at(self._program, origin)
        for source in previous.pause_conditions:
            try:
                self._subscribe_condition(source, self._parse_condition(source))
            except BuildError:
                self.dropped_settings.append(f"the condition `{source}`")

    def close(self) -> None:
        """Cancel the subscriptions. The settings remain for `copy_from`."""
        self.set_step_targets([])
        breakpoints = [*self.line_breakpoints.values(), *self.operator_breakpoints.values()]
        for subscription in filter(None, [*breakpoints, *self.pause_conditions.values(), self.numerics_check]):
            subscription.cancel()


def _check_predicate(source: ConditionSource, parsed: ParsedCondition, values: list[Any]) -> None:
    """Raise `BuildError` unless the predicate gives a truth value for `values`."""
    try:
        with np.errstate(all="ignore"):
            result = np.asarray(parsed.predicate(*(np.broadcast_to(value, value.shape) for value in values)))
    except Exception as error:
        raise BuildError(f"the condition `{source}` raises {type(error).__name__}: {error}") from None
    if result.dtype.kind not in "biuf":
        raise BuildError(f"the condition `{source}` must give a truth value, got {result.tolist()!r:.80}")
