"""Generates a Python function that loads a frame, runs a region to its end and stores its results, for small calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netbuilder.extend.compiler import BUFFER_WORDS, DATA, UNTOUCHED, Block, RegionPlan
from netbuilder.extend.values import BlobSlot, TensorType, ValueCategory

from ..llvm.frame import FUEL, MUST_MATERIALIZE, PARALLEL_THRESHOLD
from .numpy_abi import DATA_POINTER_OFFSET, read_word


class FastCallWriter:
    """The function returns True if it has reached the end, or None if the inputs or the exit need the general path.

    It assumes that the general path has loaded the frame once, which writes the static sizes. `namespace` has the
    executor's `words`, `floats`, `frame_address`, `take_part`, `run` and `time_slices`.
    """

    def __init__(self, plan: RegionPlan, blob_slots: Sequence[BlobSlot], namespace: dict[str, Any]) -> None:
        self._plan = plan
        self._blob_slots = blob_slots
        self._namespace = {**namespace, "ndarray": np.ndarray, "read_word": read_word}
        self._lines: list[str] = []

    def generate_function(self, entry: Block) -> Callable[[], bool | None] | None:
        """Return the function, or None if an input or an output has no fast path."""
        end_pc = len(self._plan.cfg.instructions)
        if not self._emit_inputs(entry):
            return None
        entry_number = self._plan.entry_blocks.index(entry)
        end_exits = {number for number, side_exit in enumerate(self._plan.side_exits) if side_exit.exit.pc == end_pc}
        self._lines.append(f"words[{FUEL}], words[{PARALLEL_THRESHOLD}] = time_slices.next_slice")
        self._emit_bailout(f"run(frame_address, {entry_number}) not in {self._add_constant(end_exits)}")
        if not self._emit_outputs(end_pc):
            return None
        exec("def call():\n " + "\n ".join([*self._lines, "return True"]), self._namespace)
        call: Callable[[], bool | None] = self._namespace.pop("call")
        return call

    def _add_constant(self, value: Any) -> str:
        name = f"constant{len(self._namespace)}"
        self._namespace[name] = value
        return name

    def _format_blob(self, slot: int) -> str:
        return f"{self._add_constant(self._blob_slots[slot])}.value"

    def _emit_bailout(self, condition: str) -> None:
        self._lines.append(f"if {condition}: return None")

    def _emit_inputs(self, entry: Block) -> bool:
        initial_words = dict.fromkeys(self._plan.cleared_offsets, UNTOUCHED) | {MUST_MATERIALIZE: 1}
        unread_guards = dict(entry.type_guards)
        for slot, tag_offset, frame_slot in self._plan.list_entry_inputs(entry):
            value_type = entry.entry_types[slot].type
            if value_type is None or value_type.container is not None:
                return False
            (tensor_type,) = value_type.parts
            (offset,) = frame_slot.offsets
            self._lines.append(f"value = {self._format_blob(slot)}")
            if tensor_type.shape and slot not in self._plan.mutated_slots:
                self._emit_readonly_array(tensor_type, offset)
            elif tensor_type.shape or not self._emit_scalar(tensor_type, offset):
                return False
            initial_words[tag_offset] = frame_slot.tag
            if entry.entry_types[slot].constant is None:
                del unread_guards[slot]
        for slot, guard in unread_guards.items():
            self._emit_bailout(f"not {self._add_constant(guard)}({self._format_blob(slot)})")
        self._lines += [f"words[{offset}] = {value}" for offset, value in initial_words.items()]
        return True

    def _emit_scalar(self, tensor_type: TensorType, offset: int) -> bool:
        scalar_type = tensor_type.dtype.type
        if tensor_type.category is ValueCategory.NUMBER:
            scalar_type = type(scalar_type().item())
        if tensor_type.category is ValueCategory.ARRAY or scalar_type not in (int, float, np.float64):
            return False
        self._emit_bailout(f"type(value) is not {self._add_constant(scalar_type)}")
        self._lines.append(f"{'words' if scalar_type is int else 'floats'}[{offset}] = value")
        return True

    def _emit_readonly_array(self, tensor_type: TensorType, buffer: int) -> None:
        has_dtype = f"value.dtype is {self._add_constant(tensor_type.dtype)}"
        self._emit_bailout(f"not (type(value) is ndarray and {has_dtype} and value.flags.c_contiguous)")
        self._emit_bailout(f"len(shape := value.shape) != {len(tensor_type.shape)}")
        for axis, size in enumerate(tensor_type.shape):
            if size is None:
                self._lines.append(f"words[{buffer + BUFFER_WORDS + axis}] = shape[{axis}]")
            else:
                self._emit_bailout(f"shape[{axis}] != {size}")
        self._lines.append(f"words[{buffer + DATA}] = read_word(id(value) + {DATA_POINTER_OFFSET}).value")

    def _emit_outputs(self, end_pc: int) -> bool:
        for slot, tag_offset, is_dead, frame_slots in self._plan.list_write_backs(end_pc):
            if is_dead:
                continue
            for tag, layout, offsets in frame_slots:
                if layout.container is not None:
                    return False
                value = f"take_part({offsets[0]}, {self._add_constant(layout.parts[0])})"
                self._lines.append(f"if words[{tag_offset}] == {tag}: {self._format_blob(slot)} = {value}")
        return True
