"""Compiles a region, and runs it: loads blobs into a frame, allocates buffers on demand, and writes the blobs back."""

import contextlib
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from netbuilder import proto
from netbuilder.errors import RunError, combine_error_types
from netbuilder.extend.compiler import (
    BUFFER_WORDS,
    UNSET,
    UNTOUCHED,
    Block,
    Exit,
    ExitCause,
    FrameSlot,
    Region,
    plan_region,
    read_scalar,
    write_scalar,
)
from netbuilder.extend.program_ir import demangle_name
from netbuilder.extend.values import BlobSlot, ValueType, assemble_parts, is_only_holder

from .cuda.module import render_program
from .cuda.stages import CURRENT_STAGE, FUEL, REQUIRED_BYTES, BufferRequirement
from .rules import PLAN_OPTIONS, RULES
from .runtime.device import NO_MEMORY, get_device
from .runtime.frame import Frame
from .runtime.values import DeviceValue, copy_to_device, ensure_on_device, get_concrete_shape

_SLICE_SECONDS = 0.02
_INITIAL_FUEL = 2_000_000
_MAX_FUEL = 100_000_000
_MAX_FUEL_GROWTH = 4  # the factor from one slice to the next
_FUEL_PER_OPERATOR = 1000


class DeviceRegion:
    def __init__(self, region: Region) -> None:
        self.program = render_program(plan_region(region, PLAN_OPTIONS), RULES)
        self.device = get_device(region.cfg.devices.get(proto.CUDA, 0))
        self.source = self.program.source
        self.groups: Sequence[Sequence[int]] = [sorted({pc for block in region.blocks for pc in block.covered_pcs})]
        # The static requirements that a run has had, as an ordered set. Later runs allocate for them in advance.
        self.known_requirements: dict[BufferRequirement, None] = {}
        self.fuel_per_slice = _INITIAL_FUEL
        self._idle_frames: list[Frame] = []
        with self.device.acquire():
            self.device.load_module(self.source)
            constants = self.program.plan.layout.constants
            self._constants = {offset: self.device.upload_array(array) for offset, array in constants.items()}
            if any(stage.matmuls for stage in self.program.stages):
                _ = self.device.blas  # creates the handle before any capture

    def create_executor(self) -> "DeviceExecutor":
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            with self.device.acquire(), _report_out_of_memory("the frame of a run"):
                frame = Frame(self.device, self.program, self._constants)
        executor = DeviceExecutor(self, frame)
        weakref.finalize(executor, self._recycle_frame, frame).atexit = False
        return executor

    def _recycle_frame(self, frame: Frame) -> None:
        frame.release_buffers(self.program.plan.layout.blob_buffers)
        frame.release_large_buffers()
        self._idle_frames.append(frame)


class DeviceExecutor:
    def __init__(self, region: DeviceRegion, frame: Frame) -> None:
        self.work = 0
        self._region = region
        self._program = region.program
        self._plan = region.program.plan
        self._device = region.device
        self._frame = frame
        self._words = frame.words
        self._failed_allocation = ""  # its description

    def load_blobs(self, entry: Block, blob_slots: Sequence[BlobSlot]) -> None:
        self._words[CURRENT_STAGE] = self._program.start_stages[entry]
        self._words[self._plan.cleared_offsets] = 0
        with self._device.acquire():
            for slot, tag_offset, frame_slot in self._plan.list_entry_inputs(entry):
                if blob_slots[slot].value is not None:
                    with _report_out_of_memory(f"blob {demangle_name(self._plan.cfg.blob_names[slot])!r}"):
                        self._load_blob(blob_slots[slot], frame_slot, is_mutated=slot in self._plan.mutated_slots)
                    self._words[tag_offset] = frame_slot.tag
            with contextlib.suppress(MemoryError):  # it is an error only if the run reaches the requirement
                for requirement in list(self._region.known_requirements):
                    self._frame.grow_buffer(requirement.buffer, requirement.static_bytes or 0)

    def _load_blob(self, blob_slot: BlobSlot, frame_slot: FrameSlot, is_mutated: bool) -> None:
        """Bind a blob to `frame_slot`. If it `is_mutated`, it needs memory that nothing else refers to."""
        is_exclusive = not isinstance(blob_slot.value, DeviceValue) or is_only_holder(blob_slot)
        value = ensure_on_device(self._device, blob_slot)
        if is_mutated and not (is_exclusive and value is blob_slot.value):
            value = copy_to_device(self._device, value)
        for part, tensor_type, offset in zip(value.parts, value.type.parts, frame_slot.offsets, strict=True):
            if tensor_type.shape:
                self._frame.bind_buffer(offset, part)
                self._words[offset + BUFFER_WORDS :][: len(tensor_type.shape)] = get_concrete_shape(tensor_type)
            else:
                write_scalar(self._words, offset, tensor_type, part)

    def run_slice(self) -> Exit:
        words = self._words
        words[FUEL] = granted_fuel = self._region.fuel_per_slice
        with self._device.acquire():
            start_time = time.perf_counter()
            self._frame.upload_words()
            while (region_exit := self._run_predicted_stages()) is None:
                if words[FUEL] > 0 and time.perf_counter() - start_time > _SLICE_SECONDS:  # costs were underestimated
                    granted_fuel -= int(words[FUEL])
                    words[FUEL] = 0
                    self._frame.upload_words()
        used_fuel = granted_fuel - int(words[FUEL])
        if region_exit.cause is ExitCause.PAUSE:
            scale = min(_SLICE_SECONDS / (time.perf_counter() - start_time), _MAX_FUEL_GROWTH)
            self._region.fuel_per_slice = int(min(used_fuel * scale, _MAX_FUEL)) + 1
        self.work += used_fuel // _FUEL_PER_OPERATOR
        return region_exit

    def _run_predicted_stages(self) -> Exit | None:
        """Return None if the device can continue: it has not exited, or its buffers have now been allocated."""
        self._frame.launcher.launch_predicted_stages()
        self._frame.download_words()
        self._frame.launcher.update_profile()
        stage_number = int(self._words[CURRENT_STAGE])
        if stage_number >= 0:
            return None
        region_exit, resume_block = self._plan.side_exits[~stage_number]
        if resume_block is None:
            return region_exit
        self._words[CURRENT_STAGE] = self._program.start_stages[resume_block]
        if region_exit.cause is ExitCause.OUT_OF_MEMORY and self._allocate_required_buffers(resume_block):
            self._frame.upload_words()
            return None
        return region_exit

    def _allocate_required_buffers(self, block: Block) -> bool:
        """Grow the buffers that `block` has found too small. Returns False if an allocation fails."""
        requirements = self._program.requirements[block]
        required_bytes = {item.buffer: int(self._words[item.buffer + REQUIRED_BYTES]) for item in requirements}
        for buffer in required_bytes:
            self._words[buffer + REQUIRED_BYTES] = 0
        for requirement in requirements:
            byte_count = required_bytes[requirement.buffer]
            is_growing = requirement.static_bytes is None and requirement.buffer in self._frame.buffers
            try:
                self._frame.grow_buffer(requirement.buffer, byte_count, extra_bytes=byte_count if is_growing else 0)
            except MemoryError:
                self._failed_allocation = f"{byte_count:,} bytes of {requirement.description}"
                return False
            if requirement.static_bytes:
                self._region.known_requirements[requirement] = None
        return True

    def get_current_group(self) -> int:
        return 0

    def write_back_blobs(self, region_exit: Exit, blob_slots: Sequence[BlobSlot]) -> None:
        for slot, tag_offset, is_dead, frame_slots in self._plan.list_write_backs(region_exit.pc):
            tag = self._words[tag_offset]
            if is_dead or tag == UNSET:
                blob_slots[slot].store(None)
            elif tag != UNTOUCHED and frame_slots:
                blob_slots[slot].store(self._read_value(frame_slots[tag - 1]))
        self._frame.release_buffers(self._plan.layout.blob_buffers)  # the blobs own that memory now
        if region_exit.cause is ExitCause.OUT_OF_MEMORY:
            raise _make_out_of_memory_error(self._failed_allocation)

    def _read_value(self, frame_slot: FrameSlot) -> Any:
        parts = []
        tensor_types = []
        for offset, tensor_type in zip(frame_slot.offsets, frame_slot.layout.parts, strict=True):
            shape = tuple(self._words[offset + BUFFER_WORDS :][: len(tensor_type.shape)].tolist())
            tensor_types.append(tensor_type._replace(shape=shape))
            if shape:
                parts.append(self._frame.buffers.get(offset, NO_MEMORY))
            else:
                parts.append(read_scalar(self._words, offset, tensor_type))
        container = frame_slot.layout.container
        if not any(tensor_type.shape for tensor_type in tensor_types):
            return assemble_parts(container, parts)
        return DeviceValue(self._device, ValueType(container, tuple(tensor_types)), parts)


def _make_out_of_memory_error(description: str) -> Exception:
    return combine_error_types(RunError, MemoryError)(f"the GPU has no memory left for {description}")


@contextlib.contextmanager
def _report_out_of_memory(description: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise _make_out_of_memory_error(description) from None
