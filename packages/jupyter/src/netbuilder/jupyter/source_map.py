"""The correspondence between a program's operators and the user's source lines."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple, TypeAlias

from netbuilder.extend.program_ir import Origin
from netbuilder.operators import Trait
from netbuilder.printer import Op, Outline, iter_operators
from netbuilder.staging import Statement

StatementTable: TypeAlias = dict[Origin, Statement]  # by the origin of a top-level operator

_SOURCE_LOCATION = re.compile(r"(?P<file>.*?), line (?P<number>\d+): (?P<text>.*)")


class SourceLine(NamedTuple):
    file: str
    number: int
    text: str


def parse_location(source_location: str) -> SourceLine | None:
    match = _SOURCE_LOCATION.fullmatch(source_location)
    return SourceLine(match["file"], int(match["number"]), match["text"]) if match else None


class SourceMap:
    """A line is identified by its source location. Its *entries* are the operators at which its executions start."""

    def __init__(self, outline: Outline, recorded_statements: StatementTable) -> None:
        self.operators = {op.origin: op for op in iter_operators(*outline.parts)}
        self.temporaries = outline.temporaries
        self._statements = _assign_statements(recorded_statements, self.operators.values())
        self._entries: dict[Statement, Origin] = {}
        self._entries_by_location: dict[str, list[Origin]] = defaultdict(list)

        write_counts = Counter(name for op in self.operators.values() for name in op.outputs)
        constants = {name for name in self.temporaries if write_counts[name] == 1}
        for origin, statement in self._statements.items():
            op = self.operators[origin]
            if not (op.has_trait(Trait.LITERAL) and op.outputs[0] in constants):  # the runtime folds those
                self._add_entry(statement, origin)

    def _add_entry(self, innermost: Statement, origin: Origin) -> None:
        for statement in innermost.list_enclosing_statements():
            if statement not in self._entries and not statement.has_iterations:
                self._entries[statement] = origin
                self._entries_by_location[statement.source_location].append(origin)

    def list_locations(self) -> list[str]:
        """Return the lines that have entries."""
        return list(self._entries_by_location)

    def list_entries(self, source_location: str) -> list[Origin]:
        """Return the entries of a line: one for each call site and each unrolled iteration."""
        return list(dict.fromkeys(self._entries_by_location.get(source_location, ())))

    def list_entries_up_to_depth(self, call_depth: int) -> list[Origin]:
        """Return the entries of all lines that are inside at most `call_depth` calls."""
        origins = (origin for statement, origin in self._entries.items() if statement.call_depth <= call_depth)
        return list(dict.fromkeys(origins))

    def find_current_statement(self, origin: Origin, breakpoint_locations: Collection[str]) -> Statement | None:
        """Return the statement at which a thread is paused if the operator at `origin` is next.

        Of several that start there, that is the innermost one with a breakpoint, or else the outermost one.
        """
        innermost = self._statements.get(origin)
        if innermost is None:
            return None
        starting = [item for item in innermost.list_enclosing_statements() if self._entries.get(item) == origin]
        with_breakpoint = [statement for statement in starting if statement.source_location in breakpoint_locations]
        return next(iter(with_breakpoint or reversed(starting)), innermost)

    def list_active_locations(self, origin: Origin) -> list[str]:
        """Return the line of the operator at `origin`, followed by the lines of the calls around it."""
        statement = self._statements.get(origin)
        return list_call_stack(statement) if statement else []

    def find_moved_location(self, source_location: str) -> str | None:
        """Return the line of this program that corresponds to a line of an earlier version, if it has one.

        That is the nearest line with the same text, or else the line with the same number.
        """
        old_line = parse_location(source_location)
        if old_line is None:
            return None
        lines = {location: parse_location(location) for location in self._entries_by_location}
        candidates = [
            (line.text != old_line.text, abs(line.number - old_line.number), location)
            for location, line in lines.items()
            if line and line.file == old_line.file and (line.text == old_line.text or line.number == old_line.number)
        ]
        return min(candidates)[-1] if candidates else None

    def find_moved_operator(self, origin: Origin, previous: "SourceMap") -> Origin | None:
        """Return the operator of this program that corresponds to the one at `origin` in `previous`, if it has one."""
        old_op = previous.operators[origin]
        index = previous._list_operators(old_op.title, old_op.proto.debug_info).index(origin)
        location = self.find_moved_location(old_op.proto.debug_info) or old_op.proto.debug_info
        origins = self._list_operators(old_op.title, location)
        return origins[index] if index < len(origins) else None

    def _list_operators(self, title: str, source_location: str) -> list[Origin]:
        return [
            op.origin for op in self.operators.values() if (op.title, op.proto.debug_info) == (title, source_location)
        ]


def list_call_stack(statement: Statement) -> list[str]:
    """Return the source locations of `statement` and of the calls around it, innermost first."""
    locations: dict[int, str] = {}
    for enclosing in statement.list_enclosing_statements():
        locations.setdefault(enclosing.call_depth, enclosing.source_location)
    return list(locations.values())


def _assign_statements(recorded: StatementTable, operators: Collection[Op]) -> dict[Origin, Statement]:
    """Return the statement of each operator that has one, in program order.

    A cell records its statements. For any other line, each sequence of consecutive operators counts as one.
    """
    recorded_locations = {
        statement.source_location
        for innermost in set(recorded.values())
        for statement in innermost.list_enclosing_statements()
    }
    statements: dict[Origin, Statement] = {}
    previous_key = None
    for op in operators:
        statement = recorded.get(op.origin[:2])
        location = op.proto.debug_info
        key = (op.origin[:-1], statement, location)
        if location and location not in recorded_locations and not op.proto.is_gradient_op:
            if key != previous_key:
                inferred = Statement(location, statement, statement.call_depth + 1 if statement else 0)
            statement = inferred
            previous_key = key
        else:
            previous_key = None
        if statement:
            statements[op.origin] = statement
    return statements
