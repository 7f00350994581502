"""One GPU: memory, copies, kernels and graphs, all on one stream."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from ..cuda.source import THREADS_PER_BLOCK
from . import blas, nvrtc

_MAX_CACHED_MODULES = 256
_WORD_BYTES = 8


class Memory(NamedTuple):
    """An allocation, which returns to CuPy's pool when nothing refers to it."""

    pointer: Any
    address: int
    capacity: int


NO_MEMORY = Memory(None, 0, 0)  # for an empty array


class Device:
    def __init__(self, device_id: int) -> None:
        self.device_id = device_id
        self.name: str = runtime.getDeviceProperties(device_id)["name"].decode()
        self._cupy_device = cupy.cuda.Device(device_id)
        self._lock = threading.RLock()
        with self._cupy_device:
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self.load_module = functools.lru_cache(maxsize=_MAX_CACHED_MODULES)(self._load_module)

    @contextlib.contextmanager
    def use_caller_stream(self) -> Iterator[None]:
        """Select this device but keep the caller's stream, which orders their tensors. Synchronizes on exit."""
        with self._cupy_device:
            yield
            cupy.cuda.get_current_stream().synchronize()

    @contextlib.contextmanager
    def acquire(self) -> Iterator[None]:
        """Lock and select this device and its stream, as all methods below require. Synchronizes on exit."""
        with self._lock, self._cupy_device, self._stream:
            try:
                yield
            finally:
                self._stream.synchronize()

    def allocate(self, byte_count: int) -> Memory:
        """Allocate whole words, so that a copy between buffers does not depend on their dtypes."""
        capacity = max(byte_count + -byte_count % _WORD_BYTES, _WORD_BYTES)
        pointer = cupy.cuda.alloc(capacity)
        return Memory(pointer, pointer.ptr, capacity)

    def copy_bytes(self, destination: int, source: int, byte_count: int) -> None:
        """Copy between addresses on any device, or on the host."""
        if byte_count:
            runtime.memcpyAsync(destination, source, byte_count, runtime.memcpyDefault, self._stream.ptr)

    def write_array(self, memory: Memory, array: NDArray[Any]) -> None:
        """Copy `array` to `memory`. CUDA has read pageable memory when the call returns, so `array` may then change."""
        array = np.ascontiguousarray(array)
        self.copy_bytes(memory.address, array.ctypes.data, array.nbytes)

    def read_array(self, memory: Memory, array: NDArray[Any]) -> None:
        """Fill `array` from `memory`, after all earlier work has completed."""
        self.copy_bytes(array.ctypes.data, memory.address, array.nbytes)
        self._stream.synchronize()

    def upload_array(self, array: NDArray[Any]) -> Memory:
        memory = self.allocate(array.nbytes)
        self.write_array(memory, array)
        return memory

    def _load_module(self, source: str) -> Callable[[str], Any]:
        """Compile `source`, and return a function that looks up its kernels by name."""
        module = cupy.cuda.Module()
        module.load(nvrtc.compile_cubin(source, self._cupy_device.compute_capability))
        return functools.cache(module.get_function)

    def launch_kernel(self, kernel: Any, block_count: int, *arguments: int) -> None:
        kernel((block_count,), (THREADS_PER_BLOCK,), tuple(map(np.int64, arguments)), stream=self._stream)

    @functools.cached_property
    def blas(self) -> blas.Blas:
        """The cuBLAS handle. The first access allocates, so it must not be during a capture."""
        self._blas_workspace = self.allocate(blas.WORKSPACE_BYTES)
        return blas.Blas(self._stream.ptr, self._blas_workspace.address)

    def capture_graph(self, launch: Callable[[], None]) -> Callable[[], None]:
        """Return a function that replays `launch` as one graph. `launch` must not allocate, copy or synchronize."""
        self._stream.begin_capture()
        try:
            launch()
        finally:
            graph = self._stream.end_capture()
        return functools.partial(graph.launch, self._stream)


_devices: dict[int, Device] = {}


def get_device(device_id: int) -> Device:
    """Return a device. `device_id` wraps around, so that a net from a machine with more GPUs runs here."""
    device_id %= runtime.getDeviceCount()
    return _devices.get(device_id) or _devices.setdefault(device_id, Device(device_id))
