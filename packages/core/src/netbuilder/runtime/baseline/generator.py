"""Generation of the Python function of a loop nest.

The function's variable `pc` is the pc at which execution continues: a forward jump sets it, and each segment of code
before that pc is skipped. The function returns a pc and its remaining fuel, of which each iteration uses one unit.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import numpy as np

from netbuilder.operators.python.lists import extend_tensor_list, get_item_type
from netbuilder.program_ir.cfg import Apply, ConditionalBranch, Instruction, LoopHeader, LoopSpan
from netbuilder.values.slots import UNSHARED_REFERENCE_COUNTS

from .analysis import LoopAnalysis
from .categories import BOOL, INT, NUMBER, NUMPY, TENSOR, TENSOR_TYPES, UNSET, is_subset
from .templates import Statement

LoopFunction = Callable[..., tuple[int, int]]
_SIGNATURE = "run(slots, pc, fuel, exit_flags, execute_operator, evaluate_branch)"
_EXIT_FLAGS = "lock, cancellation, debugger, interrupts"
_EXIT_CONDITION = (
    "(fuel := fuel - 1) < 0 or lock.is_requested or cancellation.is_set or debugger.is_active or interrupts"
)


def _raise_deoptimization() -> NoReturn:
    raise ValueError("the instruction loop must execute this instruction")


def generate_function(analysis: LoopAnalysis) -> LoopFunction:
    emitter = _FunctionEmitter(analysis)
    source = emitter.emit_function()
    namespace = {
        **analysis.global_objects,
        "RESTART_PCS": emitter.restart_pcs,
        "TENSOR_TYPES": TENSOR_TYPES,
        "ndarray": np.ndarray,
        "getrefcount": sys.getrefcount,
        "deoptimize": _raise_deoptimization,
        "extend_tensor_list": extend_tensor_list,
        "get_item_type": get_item_type,
        "__name__": __name__,
    }
    exec(compile(source, f"<baseline code of {analysis.loop.name!r}>", "exec"), namespace)
    function: LoopFunction = namespace["run"]
    return function


def get_operator_pcs(function: LoopFunction) -> dict[int, int]:
    """Return, by line number, the pcs of the operators that a generated function runs inline."""
    pcs: dict[int, int] = function.__globals__["RESTART_PCS"]
    return pcs


class _FunctionEmitter:
    def __init__(self, analysis: LoopAnalysis) -> None:
        self.restart_pcs: dict[int, int] = {}  # by line number, the instruction to interpret if that line raises
        self._analysis = analysis
        self._instructions = analysis.cfg.instructions
        self._reachable_pcs = set(analysis.pcs)
        self._lines: list[str] = []
        self._indent = 0
        self._jump_targets: set[int] = set()
        self._has_forward_jump = False  # a statement of the current segment sets `pc` and falls through

    def _emit_line(self, text: str, restart_pc: int | None = None) -> None:
        self._lines.append(" " * self._indent + text)
        if restart_pc is not None:
            self.restart_pcs[len(self._lines)] = restart_pc

    @contextlib.contextmanager
    def _emit_block(self, header: str) -> Iterator[None]:
        self._emit_line(header)
        line_count = len(self._lines)
        self._indent += 1
        yield
        if len(self._lines) == line_count:
            self._emit_line("pass")
        self._indent -= 1

    def emit_function(self) -> str:
        """Return the source of the function."""
        with self._emit_block(f"def {_SIGNATURE}:"):
            self._emit_prologue()
            with self._emit_block("try:"):
                self._emit_loop(self._analysis.loop)
                self._emit_line("return pc, fuel")
            with self._emit_block("except Exception as error:"):
                with self._emit_block("if error.__traceback__.tb_lineno not in RESTART_PCS:"):
                    self._emit_line("raise")
                self._emit_line("return RESTART_PCS[error.__traceback__.tb_lineno], fuel")
            with self._emit_block("finally:"):
                self._emit_epilogue()
        return "\n".join(self._lines)

    def _emit_prologue(self) -> None:
        analysis = self._analysis
        self._emit_line(f"{_EXIT_FLAGS} = exit_flags")
        for slot in analysis.used_slots:
            if slot in analysis.cfg.constants:
                continue
            if slot in analysis.memory_slots:
                self._emit_line(f"slot{slot} = slots[{slot}]")
            else:
                self._emit_line(f"value{slot} = slots[{slot}].value")
        for slot in analysis.batched_appends.values():
            self._emit_line(f"pending{slot}, item_type{slot} = [], get_item_type(slot{slot}.value)")

    def _emit_epilogue(self) -> None:
        analysis = self._analysis
        for slot in sorted(analysis.written_slots - analysis.memory_slots - analysis.cfg.constants.keys()):
            self._emit_line(f"slots[{slot}].value = value{slot}")
        for slot in analysis.batched_appends.values():
            self._emit_line(f"slot{slot}.value = extend_tensor_list(slot{slot}.value, pending{slot})")

    # Control flow

    def _emit_loop(self, loop: LoopSpan) -> None:
        with self._emit_block(f"while pc < {loop.end_pc}:"):
            pc = loop.header_pc
            while pc < loop.end_pc:
                inner_loop = self._instructions[pc].loop
                if pc not in self._reachable_pcs:
                    pc += 1
                elif inner_loop is not loop and inner_loop is not None:
                    self._emit_loop(inner_loop)
                    pc = inner_loop.end_pc
                else:
                    pc = self._emit_segment(pc, loop)
            with self._emit_block(f"if pc < {loop.end_pc}:"):
                self._emit_line(f"pc = {loop.header_pc}")

    def _emit_segment(self, pc: int, loop: LoopSpan) -> int:
        """Emit instructions up to the next pc that may be skipped or jumped to, and return that pc."""
        self._has_forward_jump = False
        with self._emit_block(f"if pc <= {pc}:"):
            while True:
                next_pc = self._find_next_pc(pc, loop)
                self._emit_instruction(pc, next_pc, loop)
                pc = next_pc
                is_in_same_loop = pc < loop.end_pc and self._instructions[pc].loop is loop
                if not is_in_same_loop or self._has_forward_jump or pc in self._jump_targets:
                    return pc

    def _find_next_pc(self, pc: int, loop: LoopSpan) -> int:
        """Return the first reachable pc after `pc`, or the end of `loop`."""
        return next(filter(self._reachable_pcs.__contains__, range(pc + 1, loop.end_pc)), loop.end_pc)

    def _emit_instruction(self, pc: int, next_pc: int, loop: LoopSpan) -> None:
        instruction = self._instructions[pc]
        if isinstance(instruction, ConditionalBranch):
            self._emit_branch(instruction, pc, next_pc, loop)
            return
        if isinstance(instruction, LoopHeader):
            self._emit_line(f"if {_EXIT_CONDITION}: return {pc}, fuel + 1")
        elif isinstance(instruction, Apply):
            self._emit_operator(instruction, pc)
        self._emit_edge(instruction, 0, next_pc, loop)

    def _emit_branch(self, branch: ConditionalBranch, pc: int, next_pc: int, loop: LoopSpan) -> None:
        condition = self._analysis.get_expression(branch.reads[0])
        if not is_subset(self._analysis.categories[branch.reads[0]], BOOL):
            condition = f"({condition} if type({condition}) is bool else evaluate_branch({pc}, {condition}))"
        with self._emit_block(f"if {condition}:"):
            self._emit_edge(branch, 1, next_pc, loop)
        with self._emit_block("else:"):
            self._emit_edge(branch, 0, next_pc, loop)

    def _emit_edge(self, instruction: Instruction, target_index: int, next_pc: int, loop: LoopSpan) -> None:
        analysis = self._analysis
        for slot in instruction.freed_slots[target_index]:
            if slot in analysis.used_slots and not is_subset(analysis.categories[slot], NUMBER):
                self._emit_line(f"{analysis.get_expression(slot)} = None")

        target_pc = instruction.targets[target_index]
        continued_loop = next((outer for outer in loop.list_enclosing_loops() if outer.header_pc == target_pc), None)
        if continued_loop is loop:
            self._emit_line(f"pc = {target_pc}; continue")
            return
        if target_pc == next_pc and next_pc != loop.end_pc:
            return
        if continued_loop and continued_loop.header_pc >= analysis.loop.header_pc:
            target_pc = continued_loop.end_pc - 1  # the back edge of the outer loop
        self._jump_targets.add(target_pc)
        if target_pc >= loop.end_pc:
            self._emit_line(f"pc = {target_pc}; break")
        else:
            self._emit_line(f"pc = {target_pc}")
            self._has_forward_jump = True

    # Operators

    def _emit_operator(self, instruction: Apply, pc: int) -> None:
        analysis = self._analysis
        statement = analysis.translate(instruction)
        if pc in analysis.batched_appends:
            item = analysis.get_expression(instruction.reads[0])
            slot = analysis.batched_appends[pc]
            self._emit_line(f"pending{slot}.append({item}) if type({item}) is item_type{slot} else deoptimize()", pc)
        elif statement is None:
            self._emit_interpreter_call(instruction, pc)
        elif analysis.has_tensor_inputs(instruction):
            for operand in self._list_inputs(instruction, UNSET):
                self._emit_line(f"if {operand} is None: return {pc}, fuel")
            self._emit_statement(instruction, statement, pc)
        else:
            guards = [f"type({operand}) in TENSOR_TYPES" for operand in self._list_inputs(instruction, ~TENSOR)]
            with self._emit_block(f"if {' and '.join(guards)}:"):
                self._emit_statement(instruction, statement, pc)
            with self._emit_block("else:"):
                self._emit_interpreter_call(instruction, pc)

    def _list_inputs(self, instruction: Apply, categories: int) -> Sequence[str]:
        """Return the expressions of the inputs that may have one of `categories`."""
        analysis = self._analysis
        slots = [slot for slot in dict.fromkeys(instruction.reads) if analysis.categories[slot] & categories]
        return list(map(analysis.get_expression, slots))

    def _emit_interpreter_call(self, instruction: Apply, pc: int) -> None:
        self._emit_line(f"if execute_operator({pc}): return {instruction.targets[0]}, fuel")

    def _emit_statement(self, instruction: Apply, statement: Statement, pc: int) -> None:
        if not statement.update:
            self._emit_assignment(instruction, statement, pc)
            return
        array = self._analysis.get_expression(instruction.reads[0])
        array_count, base_count = UNSHARED_REFERENCE_COUNTS
        is_base_unshared = f"{array}.base is None or getrefcount({array}.base) == {base_count}"
        is_unshared = f"getrefcount({array}) == {array_count} and ({is_base_unshared})"
        with self._emit_block(f"if type({array}) is ndarray:"):
            self._emit_line(f"if not ({is_unshared}): return {pc}, fuel")
            self._emit_line(statement.update, pc)
        with self._emit_block("else:"):
            if statement.expressions and not instruction.call.arguments.get("array"):
                self._emit_assignment(instruction, statement, pc)
            else:
                self._emit_line(f"return {pc}, fuel")

    def _emit_assignment(self, instruction: Apply, statement: Statement, pc: int) -> None:
        targets = ", ".join(map(self._analysis.get_expression, instruction.writes))
        expression = ", ".join(statement.expressions)
        if not (statement.may_overflow and statement.categories[0] & INT):
            self._emit_line(f"{targets} = {expression}", pc)
            return
        self._emit_line(f"result = {expression}", pc)
        overflows = f"not {-(2**63)} <= result < {2**63}"
        if statement.categories[0] & NUMPY:
            self._emit_line(f"if type(result) is int and {overflows}: return {pc}, fuel")
            self._emit_line(f"{targets} = result; result = None")  # a second reference would prevent in-place updates
        else:
            self._emit_line(f"if {overflows}: return {pc}, fuel")
            self._emit_line(f"{targets} = result")
