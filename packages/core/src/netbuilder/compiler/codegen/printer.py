"""Block plans and kernel IR as text. `v3` is a node of the tensor IR, and `@12` an offset in the frame."""

import math
import textwrap
from collections.abc import Iterable

from netbuilder.tensor_ir import primitives

from ..blocks import Block
from ..printer import format_row_tiling
from .block_plan import AllocationBarrier, BlobStore, BlockPlan, Edge, Guard, PlanStep, SideExit
from .kernel_ir import (
    AffineIndex,
    Expression,
    IndexTerm,
    IndexValue,
    Indices,
    IndirectIndex,
    KernelIR,
    Load,
    LoopVariable,
    Operation,
    Result,
    RowUpdate,
    Scalar,
    ScalarAssignment,
)


class _ExpressionPrinter:
    """Prints each load and each operation once, as a line that defines a temporary."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._temporaries: dict[Expression, str] = {}

    def format_expression(self, expression: Expression) -> str:
        if isinstance(expression, Scalar):
            node = expression.node
            return str(node.params.value) if node.primitive is primitives.CONSTANT else str(node)
        if isinstance(expression, IndexValue):
            return self.format_index(expression.index)
        if isinstance(expression, Result):
            return "result"
        if expression not in self._temporaries:
            definition = self._format_definition(expression)
            self._temporaries[expression] = f"t{len(self._temporaries)}"
            self.lines.append(f"{self._temporaries[expression]} = {definition}")
        return self._temporaries[expression]

    def format_index(self, index: AffineIndex) -> str:
        summands = []
        for term, coefficient in index.terms:
            text = self._format_term(term)
            summands.append(text if coefficient == 1 else f"{coefficient} * {text}")
        if index.constant or not summands:
            summands.append(str(index.constant))
        return " + ".join(summands)

    def format_indices(self, indices: Indices) -> str:
        return f"[{', '.join(map(self.format_index, indices))}]"

    def _format_term(self, term: IndexTerm) -> str:
        if isinstance(term, LoopVariable):
            return term.name
        return self.format_expression(term.value if isinstance(term, IndirectIndex) else term)

    def _format_definition(self, expression: Load | Operation) -> str:
        if isinstance(expression, Operation):
            operands = ", ".join(map(self.format_expression, expression.operands))
            return f"{expression.node.primitive.name}({operands})"
        is_reshaped = expression.shape != expression.array.shape
        array = f"{expression.array}.reshape{expression.shape}" if is_reshaped else str(expression.array)
        return f"load {array}{self.format_indices(expression.indices)}{_format_ranges(expression.indices)}"


def _format_ranges(indices: Indices) -> str:
    """Return a comment with the inclusive range of each index."""
    ranges = [["?" if math.isinf(bound) else bound for bound in index.compute_range()] for index in indices]
    return f"  # {', '.join(f'{low}..{high}' for low, high in ranges)}" if ranges else ""


def _format_variables(variables: Iterable[LoopVariable]) -> str:
    return ", ".join(f"{variable.name} < {variable.extent}" for variable in variables)


def _format_suite(header: str, lines: Iterable[str]) -> str:
    return "\n".join([header, *(textwrap.indent(line, "  ") for line in lines)])


def format_scalar(assignment: ScalarAssignment) -> str:
    printer = _ExpressionPrinter()
    value = printer.format_expression(assignment.value)
    return _format_suite(f"scalar {assignment.node} = {value}", printer.lines)


def format_kernel(kernel: KernelIR) -> str:
    if kernel.row_tiling:
        return _format_suite(f"{format_row_tiling(kernel.row_tiling)}:", map(format_kernel, kernel.stages))
    printer = _ExpressionPrinter()
    lines = printer.lines
    lines += [f"copy {node.base} to {node}" for node in kernel.base_copies]
    lines += [f"copy the border of {node.base} to {node}" for node in kernel.border_copies]
    if kernel.operands:
        operands = ", ".join(printer.format_expression(operand.value) for operand in kernel.operands)
        inner = [item for operand in kernel.operands for item in operand.variables if item not in kernel.domain]
        inner_text = f" over {_format_variables(dict.fromkeys(inner))}" if inner else ""
        lines.append(f"result = {kernel.root.primitive.name}({operands}){inner_text}")
    for value in kernel.values:
        printer.format_expression(value)
    for store in kernel.stores:
        destination = f"{store.array}{printer.format_indices(store.indices)}"
        assignment = f"{destination} {'+=' if store.accumulates else '='} {printer.format_expression(store.value)}"
        lines.append(f"{'sunk ' if store.is_sunk else ''}store {assignment}")
    reduced = ", ".join(kernel.domain[axis].name for axis in kernel.reduction_axes)
    for reduction in kernel.reductions:
        term = printer.format_expression(reduction.value)
        lines.append(f"{reduction.node} = reduce {reduction.combiner.name}({term}) over {reduced}")
    if kernel.row_update:
        _print_row_update(printer, kernel.row_update)
    return _format_suite(f"{'sunk ' if kernel.is_sunk else ''}kernel for {_format_variables(kernel.domain)}:", lines)


def _print_row_update(printer: _ExpressionPrinter, update: RowUpdate) -> None:
    """Print the body as a function, because its nodes belong to another graph."""
    bindings = [f"{access.row}={access.array}[{printer.format_index(access.row_index)}]" for access in update.rows]
    bindings += [f"{inner}={outer}" for inner, outer in update.invariants.items()]
    body = [format_kernel(step) if isinstance(step, KernelIR) else format_scalar(step) for step in update.steps]
    body.append(f"return {', '.join(map(str, update.results))}")
    printer.lines.append(_format_suite(f"update_rows({', '.join(bindings)}):", body))


def format_block_plan(plan: BlockPlan) -> str:
    lines = [f"{node} = is_set @{offset}" for node, offset in plan.is_set_flags]
    lines += [f"{node}: {node.dtype}{list(node.shape)} = input @{offset}" for node, offset in plan.inputs]
    lines += [f"{node}: {node.dtype}{list(node.shape)} = constant @{offset}" for node, offset in plan.constants]
    lines += [_format_step(plan, step) for step in plan.steps]
    lines += [_format_blob_store(store) for store in plan.stores]
    edges = [_format_edge(edge) for edge in plan.successors]
    lines.append(f"{edges[1]} if {plan.condition} else {edges[0]}" if plan.condition else edges[0])
    return _format_suite(f"block {plan.block.pc}:", lines)


def _format_step(plan: BlockPlan, step: PlanStep) -> str:
    if isinstance(step, Guard):
        return f"guard {step.condition} else {_format_target(step.side_exit)}"
    if isinstance(step, AllocationBarrier):
        return f"allocation barrier {step.node}"
    if isinstance(step, ScalarAssignment):
        return format_scalar(step)
    buffers = [f"  {node} in @{plan.buffers[node]}" for node in step.kernel.stored]
    return "\n".join([f"{'hoisted ' if step.hoisting else ''}{format_kernel(step.kernel)}", *buffers])


def _format_blob_store(store: BlobStore) -> str:
    parts = ", ".join(f"{source} to @{destination.offset}" for destination, source in store.parts)
    return f"{'sunk ' if store.is_sunk else ''}store slot {store.slot}: {parts or 'unset'}"


def _format_edge(edge: Edge) -> str:
    return _format_target(edge.target) + (" or pause" if edge.pause else "")


def _format_target(target: Block | SideExit) -> str:
    if isinstance(target, Block):
        return f"goto {target.pc}"
    return f"exit {target.exit.pc} ({target.exit.cause})"
