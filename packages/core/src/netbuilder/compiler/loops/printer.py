"""The text form of a loop nest. Each value is printed before the first statement that needs it."""

from netbuilder.tensor_ir import Node, primitives, topological_sort

from .nest import Access, Check, FrameWord, Loop, LoopNest, Statement, list_operands, list_used_values
from .values import get_constant

_INDENT = "  "


def format_nest(nest: LoopNest) -> str:
    return _NestPrinter(nest).format_nest()


class _NestPrinter:
    def __init__(self, nest: LoopNest) -> None:
        self._nest = nest
        self._lines: list[str] = []
        self._printed: set[Node] = set()

    def format_nest(self) -> str:
        nest = self._nest
        self._lines.append(f"nest at pc {nest.covered_pcs[0]}, for a strip of {nest.size} iterations:")
        for condition in nest.preconditions:
            self._print_line(0, "require {}", condition)
        self._print_body(nest.body, 0)
        for offset, value, predicate in nest.results:
            self._print_line(0, f"store @{offset} = {{}}{self._format_predicate(predicate, 0)}", value)
        return "\n".join(self._lines)

    def _print_body(self, body: list[Statement], depth: int) -> None:
        for statement in body:
            suffix = self._format_predicate(statement.predicate, depth)
            if isinstance(statement, Check):
                self._print_line(depth, f"check {{}}{suffix}", statement.condition)
            elif isinstance(statement, Access):
                self._print_access(statement, depth, suffix)
            else:
                self._print_loop(statement, suffix)

    def _print_access(self, access: Access, depth: int, suffix: str) -> None:
        element = f"@{access.array.offset}[{', '.join('{}' for _ in access.indices)}]"
        if access.is_store:
            self._print_line(depth, f"store {element} = {{}}{suffix}", *access.indices, access.value)
        else:
            self._print_line(depth, f"{access.value} = load {element}{suffix}", *access.indices)

    def _print_loop(self, loop: Loop, suffix: str) -> None:
        depths = self._nest.values.depths
        outer_depth = loop.depth - 1
        used_values = topological_sort([*list_operands(loop), *list_used_values([loop])])
        self._print_values([value for value in used_values if depths[value] < loop.depth], outer_depth)
        for carried in loop.carried:
            self._print_line(outer_depth, f"{carried.value} = {{}}", carried.initial or carried.value)

        notes = ["threads"] if self._nest.is_parallel and loop is self._nest.loop else []
        if loop.lanes > 1:
            notes.append(f"{loop.lanes} lanes")
            notes += [f"scan of {scan.carried.value}" for scan in loop.scans]
        header = f"for {loop.index} < {self._format_value(loop.trip_count)}" if loop.trip_count else f"for {loop.index}"
        self._print_line(outer_depth, f"{header}{suffix}:{'  # ' if notes else ''}{', '.join(notes)}")
        self._print_body(loop.body, loop.depth)
        for carried in loop.carried:
            self._print_line(loop.depth, f"next {carried.value} = {{}}, finally {carried.final}", carried.next)
        if loop.exit_condition:
            self._print_line(loop.depth, "break if {}", loop.exit_condition)

    def _format_predicate(self, predicate: Node, depth: int) -> str:
        self._print_values([predicate], depth)
        return "" if get_constant(predicate) else f" if {predicate}"

    def _format_value(self, value: Node) -> str:
        return str(get_constant(value) if value.primitive is primitives.CONSTANT else value)

    def _print_line(self, depth: int, template: str, *values: Node) -> None:
        self._print_values(list(values), depth)
        self._lines.append(_INDENT * (depth + 1) + template.format(*map(self._format_value, values)))

    def _print_values(self, values: list[Node], depth: int) -> None:
        for value in topological_sort(values, self._printed):
            definition = self._nest.inputs.get(value)
            if value.inputs:
                operands = ", ".join(map(self._format_value, value.inputs))
                text = f"{value}: {value.dtype} = {value.primitive.name}({operands})"
            elif isinstance(definition, FrameWord):
                text = f"{value}: {value.dtype} = input @{definition.offset}"
            elif definition is not None:
                self._print_values([definition.offset], depth)
                text = f"{value} = load @{definition.array.offset}[{self._format_value(definition.offset)}]"
            else:
                continue
            self._lines.append(_INDENT * (depth + 1) + text)
