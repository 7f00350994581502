"""Type inference and storage assignment for a loop nest, which decide what each instruction is translated to."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from netbuilder.operators.python.lists import PyAppend, PyList
from netbuilder.operators.python.statements import Constant
from netbuilder.program_ir.cfg import Apply, ControlFlowGraph, LoopSpan

from .categories import ANY, NUMBER_LIST, NUMPY, TENSOR, UNSET, get_category, is_subset
from .templates import TEMPLATES, Operand, Statement, TemplateContext


class LoopAnalysis:
    """`entry_categories` has the categories of the blobs that are live on entry to `loop`, by slot index."""

    def __init__(self, cfg: ControlFlowGraph, loop: LoopSpan, entry_categories: Mapping[int, int]) -> None:
        self.cfg = cfg
        self.loop = loop
        self.pcs = [pc for pc in cfg.list_reachable_pcs() if loop.header_pc <= pc < loop.end_pc]
        self._operators = {pc: apply for pc in self.pcs if isinstance(apply := cfg.instructions[pc], Apply)}
        self.used_slots = sorted({slot for pc in self.pcs for slot in self._list_slots(pc)})
        self.written_slots = {slot for instruction in self._operators.values() for slot in instruction.writes}
        self.global_objects: dict[str, Any] = {}  # the globals of the generated function
        self._global_names: dict[int, str] = {}  # by the id of the object

        self.categories: dict[int, int] = defaultdict(int, entry_categories)
        self.categories.update({slot: get_category(value) for slot, value in cfg.constants.items()})
        self.has_callouts = False  # other code can read and write the visible blobs while the function runs
        self.memory_slots: set[int] = set()  # the other slots are in local variables while the function runs
        self.batched_appends: dict[int, int] = {}  # by pc, the slot of a list that is extended once, at the exit
        self._infer_categories()
        self._assign_storage()

    def bind_global(self, value: Any) -> str:
        """Return the name of a global of the generated function that refers to `value`."""
        if id(value) not in self._global_names:
            name = f"constant{len(self.global_objects)}"
            self._global_names[id(value)] = name
            self.global_objects[name] = value
        return self._global_names[id(value)]

    def get_expression(self, slot: int) -> str:
        """Return the Python expression for the value of `slot`."""
        if slot in self.cfg.constants:
            return self.bind_global(self.cfg.constants[slot])
        return f"slot{slot}.value" if slot in self.memory_slots else f"value{slot}"

    def has_tensor_inputs(self, instruction: Apply) -> bool:
        return all(is_subset(self.categories[slot], TENSOR | UNSET) for slot in instruction.reads)

    def translate(self, instruction: Apply) -> Statement | None:
        """Return the statement that equals `instruction` on tensors, or None if there is none."""
        call = instruction.call
        template = TEMPLATES.get(call.operator)
        if template is None or call.observer or instruction.fallback_reason:
            return None
        operands = list(map(self._make_operand, instruction.reads))
        if not all(operand.categories for operand in operands):
            return None
        is_in_place = (
            instruction.reads[:1] == instruction.writes[:1] and instruction.writes[0] in instruction.donatable_slots
        )
        context = TemplateContext(call.arguments, len(call.outputs), is_in_place, self.bind_global)
        try:
            return template(context, *operands)
        except (LookupError, StopIteration, TypeError, ValueError):  # the operator reports its invalid arguments
            return None

    def _make_operand(self, slot: int) -> Operand:
        constant = self.cfg.constants.get(slot)
        return Operand(
            expression=self.get_expression(slot),
            categories=self.categories[slot] & TENSOR,
            constant=constant if type(constant) in (int, float) else None,
            is_written=slot in self.written_slots,
        )

    def _list_slots(self, pc: int) -> tuple[int, ...]:
        instruction = self.cfg.instructions[pc]
        return instruction.reads + instruction.writes

    def _is_visible(self, slot: int) -> bool:
        """Return whether code outside the thread can access `slot`."""
        return not self.cfg.scratch_mask >> slot & 1

    def _infer_categories(self) -> None:
        """Iterate to a fixed point. The analysis is flow-insensitive."""
        categories = self.categories
        previous_categories = None
        while categories != previous_categories:
            previous_categories = dict(categories)
            for instruction in self._operators.values():
                if all(categories[slot] for slot in instruction.reads):
                    for slot, category in zip(instruction.writes, self._infer_results(instruction), strict=True):
                        categories[slot] |= category

    def _infer_results(self, instruction: Apply) -> list[int]:
        statement = self.translate(instruction)
        if statement and self.has_tensor_inputs(instruction):
            return list(statement.categories)
        if self._is_batched_append(instruction):
            return [NUMBER_LIST]
        call = instruction.call
        if call.operator is Constant and not call.observer:
            return [NUMPY]
        if call.operator is PyList and call.arguments.get("item_kind") in ("number", "scalar"):
            return [NUMBER_LIST]
        if instruction.needs_run or instruction.fallback_reason or call.observer:
            self.has_callouts = True
            for slot in self.used_slots:
                if self._is_visible(slot) and slot not in self.cfg.constants:
                    self.categories[slot] = ANY
        return [ANY] * len(instruction.writes)

    def _is_batched_append(self, instruction: Apply) -> bool:
        """Return whether `instruction` appends a tensor to a list of numbers that nothing else in the nest uses."""
        call = instruction.call
        if call.operator is not PyAppend or instruction.fallback_reason or call.observer:
            return False
        item_slot, list_slot = instruction.reads
        if instruction.writes != (list_slot,) or self.categories[list_slot] != NUMBER_LIST:
            return False
        user_count = sum(list_slot in self._list_slots(pc) for pc in self.pcs)
        return user_count == 1 and is_subset(self.categories[item_slot], TENSOR | UNSET)

    def _assign_storage(self) -> None:
        for pc, instruction in self._operators.items():
            statement = self.translate(instruction)
            if self._is_batched_append(instruction):
                self.batched_appends[pc] = instruction.writes[0]
                self.memory_slots.add(instruction.writes[0])
            elif not (statement and self.has_tensor_inputs(instruction)):
                self.memory_slots.update(instruction.reads, instruction.writes)
            elif statement.update and self.categories[instruction.reads[0]] & NUMPY:
                self.memory_slots.add(instruction.reads[0])  # so that the reference count shows whether it is shared
        if self.has_callouts:
            self.memory_slots.update(filter(self._is_visible, self.used_slots))


def has_inline_form(cfg: ControlFlowGraph, loop: LoopSpan) -> bool:
    """Return whether generated Python can probably run all of `loop` without calling the interpreter."""
    body = cfg.instructions[loop.header_pc : loop.end_pc]
    calls = (instruction.call for instruction in body if isinstance(instruction, Apply))
    return all((call.operator in TEMPLATES or call.operator is PyAppend) and not call.observer for call in calls)
