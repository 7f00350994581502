"""Compiles a region, and runs it: loads blobs into a frame, calls the machine code, and writes the blobs back."""

import ctypes
import math
import struct
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netbuilder.extend.building import copy_aligned
from netbuilder.extend.compiler import (
    BUFFER_WORDS,
    CAPACITY,
    DATA,
    LOST,
    UNTOUCHED,
    Block,
    Exit,
    FrameSlot,
    Region,
    plan_region,
    read_scalar,
    write_scalar,
)
from netbuilder.extend.tensor_ir import primitives
from netbuilder.extend.tracing import get_capacity
from netbuilder.extend.values import BlobSlot, TensorType, ValueCategory, get_parts, owns_buffer, to_host

from .llvm.block import COST_MODEL
from .llvm.frame import FUEL, MUST_MATERIALIZE, OWNER, PARALLEL_THRESHOLD, PROFILE_GROUP
from .llvm.target import detect_host_target
from .module import render_module
from .rules import PLAN_OPTIONS, RULES
from .runtime.blas_threads import shorten_blas_spinning
from .runtime.engine import compile_module
from .runtime.fast_call import FastCallWriter
from .runtime.memory import OwnedMemory, free_allocation, view_memory
from .runtime.numpy_abi import get_data_address
from .runtime.thread_pool import get_thread_count, start_thread_pool
from .runtime.time_slices import TimeSliceController

_MAX_COPIED_BYTES = 4096  # a larger result takes the allocation from the frame
_CACHE_LINE_BYTES = 64
_WORD_BYTES = 8
_MAX_VIEWS_PER_BUFFER = 4
_MAX_RANK = 64
_BUFFER_FORMATS = [struct.Struct(f"{BUFFER_WORDS + rank}q") for rank in range(_MAX_RANK + 1)]
_AbortTest = ctypes.CFUNCTYPE(ctypes.c_int32)


class _Input(NamedTuple):
    slot: int
    tag_offset: int
    frame_slot: FrameSlot
    first_offset: int
    is_readonly_array: bool


class NativeRegion:
    def __init__(self, region: Region) -> None:
        self.plan = plan_region(region, PLAN_OPTIONS)
        module = render_module(self.plan, detect_host_target(), RULES, get_thread_count())
        self.source = module.source
        self.abort_test_offset = module.abort_test_offset
        self.groups: Sequence[Sequence[int]] = module.profile_groups
        self.time_slices = TimeSliceController()
        self.entry_numbers = {block: number for number, block in enumerate(self.plan.entry_blocks)}
        self.inputs = {entry: self._list_inputs(entry) for entry in self.plan.entry_blocks}
        self.table_slots = _find_table_slots(region)
        nodes = (node for block in region.blocks for node in block.graph.nodes)
        self.has_resize = any(node.primitive is primitives.RESIZE for node in nodes)
        # Without the comments, which hold source lines, equal code is compiled once.
        code = "\n".join(line for line in self.source.splitlines() if not line.startswith("  ;"))
        self.machine_code = compile_module(code, start_thread_pool() if module.uses_thread_pool else None)
        if module.uses_thread_pool:
            shorten_blas_spinning()

    def create_executor(self) -> "NativeExecutor":
        return NativeExecutor(self)

    def _list_inputs(self, entry: Block) -> list[_Input]:
        inputs = []
        for slot, tag_offset, frame_slot in self.plan.list_entry_inputs(entry):
            container, parts = frame_slot.layout
            is_readonly_array = container is None and bool(parts[0].shape) and slot not in self.plan.mutated_slots
            first_offset = frame_slot.offsets[0] if frame_slot.offsets else 0
            inputs.append(_Input(slot, tag_offset, frame_slot, first_offset, is_readonly_array))
        return inputs


def _find_table_slots(region: Region) -> set[int]:
    """Return the blobs that `update_rows` updates, whose rows should be aligned to cache lines."""
    slots = set()
    for block in region.blocks:
        tables = {node.base for node in block.graph.nodes if node.primitive is primitives.UPDATE_ROWS}
        if tables:
            slots.update({slot for slot, value in block.loads.items() if get_parts(value)[0].node in tables})
    return slots


def _is_misaligned(table: NDArray[Any]) -> bool:
    return table.nbytes > _MAX_COPIED_BYTES and table.ctypes.data % _CACHE_LINE_BYTES != 0


class NativeExecutor:
    def __init__(self, region: NativeRegion) -> None:
        self.work = 0
        self._region = region
        self._plan = region.plan
        self._free_allocation = free_allocation  # the global may be gone when the interpreter shuts down
        self._frame = np.zeros(region.plan.layout.size, np.int64)
        self._frame_address = self._frame.ctypes.data
        self._words = memoryview(self._frame)  # type: ignore[arg-type]
        self._floats = self._words.cast("B").cast("d")
        self._cached_views: dict[Any, NDArray[Any]] = {}  # each is valid while its buffer has the same words
        self._borrowed_arrays: list[NDArray[Any]] = []
        self._entry_number = 0
        self._abort_test: Any = None
        for offset, array in region.plan.layout.constants.items():
            self._words[offset] = array.ctypes.data

    def __del__(self) -> None:
        for buffer in self._plan.layout.buffers:
            self._release_buffer(buffer)

    def load_blobs(self, entry: Block, blob_slots: Sequence[BlobSlot]) -> None:
        words = self._words
        region = self._region
        self._entry_number = region.entry_numbers[entry]
        for offset in self._plan.cleared_offsets:
            words[offset] = 0
        words[MUST_MATERIALIZE] = True
        for slot, tag_offset, frame_slot, offset, is_readonly_array in region.inputs[entry]:
            blob = blob_slots[slot]  # a local for its value would be a second holder of the array
            if blob.value is None:
                continue
            words[tag_offset] = frame_slot.tag
            value_type = type(blob.value)
            if value_type is np.ndarray and is_readonly_array and blob.value.flags.c_contiguous:
                self._bind_buffer(offset, blob.value, 0, 0)
            elif value_type is int:
                words[offset] = blob.value
            elif value_type is float or value_type is np.float64:
                self._floats[offset] = blob.value
            else:
                self._load_parts(blob, frame_slot, is_table=slot in region.table_slots)

    def _load_parts(self, blob: BlobSlot, frame_slot: FrameSlot, is_table: bool) -> None:
        blob.value = to_host(blob.value)
        if is_table and _is_misaligned(blob.value):
            blob.value = copy_aligned(blob.value, blob.value.dtype)
        is_writable = owns_buffer(blob)
        parts = zip(get_parts(blob.value), frame_slot.layout.parts, frame_slot.offsets, strict=False)
        for part, tensor_type, offset in parts:
            if tensor_type.shape:
                self._borrow_buffer(offset, part, is_writable)
            else:
                write_scalar(self._frame, offset, tensor_type, part)

    def set_abort_test(self, should_abort: Callable[[], bool] | None) -> None:
        offset = self._region.abort_test_offset
        if offset is not None:
            self._abort_test = should_abort and _AbortTest(should_abort)
            self._words[offset] = ctypes.cast(self._abort_test, ctypes.c_void_p).value or 0

    def run_slice(self) -> Exit:
        time_slices = self._region.time_slices
        fuel, _ = time_slices.next_slice
        start_time = time.perf_counter()
        region_exit = self.run_metered_slice(fuel)
        if self._words[FUEL] <= 0:
            time_slices.record_slice(fuel - self._words[FUEL], time.perf_counter() - start_time)
        return region_exit

    def run_metered_slice(self, fuel: int) -> Exit:
        words = self._words
        region = self._region
        _, words[PARALLEL_THRESHOLD] = region.time_slices.next_slice
        words[FUEL] = fuel
        exit_number: int = region.machine_code.run(self._frame_address, self._entry_number)
        region_exit, resume_block = self._plan.side_exits[exit_number]
        self.work += (fuel - words[FUEL]) // COST_MODEL.operator_overhead
        if resume_block is not None:
            self._entry_number = region.entry_numbers[resume_block]
        return region_exit

    def generate_call(self, entry: Block, blob_slots: Sequence[BlobSlot]) -> Callable[[], bool | None] | None:
        """Return a function that combines `load_blobs`, `run_slice` and `write_back_blobs` in the common case."""
        namespace = {
            "words": self._words,
            "floats": self._floats,
            "frame_address": self._frame_address,
            "take_part": self._take_part,
            "run": self._region.machine_code.run,
            "time_slices": self._region.time_slices,
        }
        return FastCallWriter(self._plan, blob_slots, namespace).generate_function(entry)

    def get_current_group(self) -> int:
        return self._words[PROFILE_GROUP]

    def write_back_blobs(self, region_exit: Exit, blob_slots: Sequence[BlobSlot]) -> None:
        words = self._words
        for slot, tag_offset, is_dead, frame_slots in self._plan.list_write_backs(region_exit.pc):
            tag = words[tag_offset]
            if is_dead or tag < UNTOUCHED:
                blob_slots[slot].value = None
                blob_slots[slot].is_lost = tag == LOST
            elif tag != UNTOUCHED and frame_slots:
                _, (container, parts), offsets = frame_slots[tag - 1]
                if container is None:
                    blob_slots[slot].value = self._take_part(offsets[0], parts[0])
                else:
                    blob_slots[slot].value = container(*map(self._take_part, offsets, parts))
        if self._borrowed_arrays:
            for buffer in self._plan.layout.buffers:
                if words[buffer + OWNER] < 0:
                    self._release_buffer(buffer)
            self._borrowed_arrays.clear()

    def _release_buffer(self, buffer: int) -> None:
        words = self._words
        owner = words[buffer + OWNER]
        words[buffer + DATA] = words[buffer + CAPACITY] = words[buffer + OWNER] = 0  # first, in case of an interrupt
        if owner > 0:
            self._free_allocation(owner)

    def _borrow_buffer(self, buffer: int, array: NDArray[Any], is_writable: bool) -> None:
        if not array.flags.c_contiguous:
            array = np.ascontiguousarray(array)
            is_writable = True
        self._release_buffer(buffer)
        self._borrowed_arrays.append(array)
        capacity = 0
        if is_writable:
            capacity = len(get_capacity(array)) if self._region.has_resize else array.nbytes
        self._bind_buffer(buffer, array, capacity, -len(self._borrowed_arrays))

    def _bind_buffer(self, buffer: int, array: NDArray[Any], capacity: int, owner: int) -> None:
        _BUFFER_FORMATS[array.ndim].pack_into(
            self._words, _WORD_BYTES * buffer, get_data_address(array), capacity, owner, *array.shape
        )

    def _take_part(self, offset: int, tensor_type: TensorType) -> Any:
        """Return the scalar or the array at `offset`."""
        dtype, shape, category = tensor_type
        if shape:
            descriptor = _BUFFER_FORMATS[len(shape)].unpack_from(self._words, _WORD_BYTES * offset)
            view = self._cached_views.get((offset, descriptor))
            return self._take_array(offset, descriptor, dtype) if view is None else view.copy()
        if dtype.char == "d" and category is not ValueCategory.ARRAY:
            return self._floats[offset] if category is ValueCategory.NUMBER else np.float64(self._floats[offset])
        if dtype.kind == "i" and category is ValueCategory.NUMBER:
            return self._words[offset]
        return read_scalar(self._frame, offset, tensor_type)

    def _take_array(self, buffer: int, descriptor: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """Return the array in `buffer`, whose words are `descriptor`. A large one takes the allocation with it."""
        address, capacity, owner, *shape = descriptor
        if owner < 0:
            borrowed = self._borrowed_arrays[-owner - 1]
            if borrowed.dtype == dtype and borrowed.shape == tuple(shape):
                return borrowed
            return np.ndarray(shape, dtype, get_capacity(borrowed))
        byte_count = math.prod(shape) * dtype.itemsize
        if not byte_count:
            return np.empty(shape, dtype)
        if byte_count <= _MAX_COPIED_BYTES or byte_count < capacity // 2:
            view = np.ndarray(shape, dtype, view_memory(address, byte_count))
            if len(self._cached_views) > _MAX_VIEWS_PER_BUFFER * len(self._plan.layout.buffers):
                self._cached_views.clear()
            self._cached_views[buffer, descriptor] = view
            return view.copy()
        self._words[buffer + OWNER] = self._words[buffer + CAPACITY] = 0
        return np.ndarray(shape, dtype, np.asarray(OwnedMemory(address, capacity, owner)))
