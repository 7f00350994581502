"""The modules that replace CuPy's."""

import contextlib
import ctypes
import functools
import itertools
import pathlib
import subprocess
import tempfile
import types

import numpy as np

from .device import MemoryPointer, assert_not_capturing, copy_memory, counts, enqueue_work, state

SOURCE_DIRECTORY = pathlib.Path(__file__).parent
DLPACK_CUDA = 2
library_counter = itertools.count()


def compile_library(source, *flags, mode=ctypes.DEFAULT_MODE):
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/{next(library_counter)}.so"  # the loader identifies a library by its path
        command = ["g++", "-xc++", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", *flags, "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(path, mode)


@functools.cache
def load_thread_scheduler():
    source = (SOURCE_DIRECTORY / "threads.cpp").read_text()
    return compile_library(source, "-O1", "-fcf-protection=none", mode=ctypes.RTLD_GLOBAL)


class Array:
    """CuPy's array, or another library's tensor on the device."""

    def __init__(self, shape, dtype, memptr=None):
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.ndim = len(shape)
        self.nbytes = int(np.prod(shape)) * self.dtype.itemsize
        self.data = memptr or MemoryPointer(self.nbytes)

    def copy(self):
        result = Array(self.shape, self.dtype)
        copy_memory(result.data.ptr, self.data.ptr, self.nbytes)
        return result

    def get(self):
        counts["downloaded_bytes"] += self.nbytes
        return self.data.bytes[: self.nbytes].view(self.dtype).reshape(self.shape).copy()

    def __dlpack__(self, **options):
        return self

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0


def upload_array(values):
    array = Array(values.shape, values.dtype)
    array.data.bytes[: array.nbytes] = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return array


class Stream(contextlib.nullcontext):
    ptr = 1

    def __init__(self, non_blocking):
        super().__init__()

    def synchronize(self):
        assert_not_capturing("a synchronization")
        counts["synchronizations"] += 1

    def begin_capture(self):
        state.captured_work = []

    def end_capture(self):
        captured_work = state.captured_work
        state.captured_work = None

        def launch_graph(stream):
            counts["graph_launches"] += 1
            for work in captured_work:
                work()

        return types.SimpleNamespace(launch=launch_graph)


class Device(contextlib.nullcontext):
    compute_capability = "90"


class Cubin(bytes):
    source = ""


class Module:
    def load(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        load_thread_scheduler()
        flags = ["-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing"]
        self.library = compile_library(cubin.source, *flags, "-include", SOURCE_DIRECTORY / "cuda.h")

    def get_function(self, name):
        def run_kernel(block_count, thread_count, arguments):
            words = map(ctypes.c_int64, arguments)
            kernel = getattr(self.library, name)
            divergence_count = load_thread_scheduler().launch_kernel(kernel, block_count, thread_count, *words)
            assert not divergence_count, f"some threads of {name} missed a barrier"

        def launch_kernel(grid, block, arguments, stream):
            counts["kernel_launches"] += 1
            enqueue_work(functools.partial(run_kernel, *grid, *block, [int(argument) for argument in arguments]))

        return launch_kernel


def create_module(name, **attributes):
    module = types.ModuleType(name)
    vars(module).update(attributes)
    return module


runtime = create_module(
    "cupy.cuda.runtime",
    CUDARuntimeError=RuntimeError,
    driverGetVersion=lambda: state.driver_version,
    getDeviceCount=lambda: state.device_count,
    getDeviceProperties=lambda device_id: {"name": b"emulated GPU"},
    memcpyAsync=lambda destination, source, size, kind, stream: copy_memory(destination, source, size),
    memcpyDefault=4,
)
cuda = create_module(
    "cupy.cuda",
    runtime=runtime,
    alloc=MemoryPointer,
    Device=Device,
    Stream=Stream,
    Module=Module,
    get_current_stream=lambda: Stream(non_blocking=False),
)
cupy = create_module(
    "cupy",
    cuda=cuda,
    ndarray=Array,
    asarray=upload_array,
    ascontiguousarray=lambda array: array,
    from_dlpack=lambda tensor: tensor.__dlpack__(),
)
MODULES = (cupy, cuda, runtime)
