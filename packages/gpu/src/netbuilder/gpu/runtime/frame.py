"""The frame of a running region: its words on the host and on the device, and the buffers that they point to."""

from collections.abc import Iterable, Mapping

import numpy as np

from netbuilder.extend.compiler import CAPACITY, DATA

from ..cuda.stages import CudaProgram
from .device import NO_MEMORY, Device, Memory
from .launcher import Launcher

_MAX_CACHED_BUFFER_BYTES = 1 << 20


class Frame:
    """Reused between runs to cache CUDA graphs, branch predictions and buffers of up to 1 MiB."""

    def __init__(self, device: Device, program: CudaProgram, constants: Mapping[int, Memory]) -> None:
        self.words = np.zeros(program.plan.layout.size, np.int64)
        for offset, memory in constants.items():
            self.words[offset] = memory.address
        self.buffers: dict[int, Memory] = {}  # by offset
        self._device = device
        self._capacity_flag_offsets = program.capacity_flag_offsets
        self._device_words = device.allocate(self.words.nbytes)
        self.launcher = Launcher(device, program, self.words, self._device_words.address)

    def upload_words(self) -> None:
        self._device.write_array(self._device_words, self.words)

    def download_words(self) -> None:
        self._device.read_array(self._device_words, self.words)

    def bind_buffer(self, buffer: int, memory: Memory) -> None:
        self.buffers[buffer] = memory
        self.words[buffer + DATA] = memory.address
        self.words[buffer + CAPACITY] = memory.capacity

    def grow_buffer(self, buffer: int, byte_count: int, extra_bytes: int = 0) -> None:
        """Give `buffer` a capacity of `byte_count`, plus `extra_bytes` if available. Its contents are preserved."""
        old_memory = self.buffers.get(buffer, NO_MEMORY)
        if byte_count <= old_memory.capacity:
            return
        try:
            memory = self._device.allocate(byte_count + extra_bytes)
        except MemoryError:
            memory = self._device.allocate(byte_count)
        self._device.copy_bytes(memory.address, old_memory.address, old_memory.capacity)
        self.bind_buffer(buffer, memory)

    def release_buffers(self, buffers: Iterable[int]) -> None:
        for buffer in self.buffers.keys() & buffers:
            del self.buffers[buffer]
            self.words[buffer + DATA] = self.words[buffer + CAPACITY] = 0
        self.words[self._capacity_flag_offsets] = False

    def release_large_buffers(self) -> None:
        large = [buffer for buffer, memory in self.buffers.items() if memory.capacity > _MAX_CACHED_BUFFER_BYTES]
        self.release_buffers(large)
