"""An emulator of the parts of CuPy and cuBLAS that the GPU back end uses, on the CPU.

Each module is compiled twice: by the real NVRTC, which must accept it, and by g++, to be run. New memory holds a poison
value, a write out of bounds or after a free is detected, and a graph capture rejects the calls that CUDA's rejects.
"""

import sys

from .cublas import Cublas
from .cupy_api import MODULES, Cubin
from .device import allocations, check_freed, counts, state

__all__ = ["allocations", "check_freed", "counts", "install", "state"]

# Lower limits than on a device, because emulated threads are slow.
MAX_BLOCK_COUNT = 2
MAX_REDUCTION_PARTITIONS = 8


def install(monkeypatch):
    from netbuilder.gpu.cuda import kernel_writer
    from netbuilder.gpu.kernels import reduction
    from netbuilder.gpu.runtime import blas, nvrtc

    compile_with_nvrtc = nvrtc.compile_cubin

    def compile_cubin(source, compute_capability):
        cubin = Cubin(compile_with_nvrtc(source, compute_capability))
        cubin.source = nvrtc.PRELUDE + source
        return cubin

    for module in MODULES:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(nvrtc, "compile_cubin", compile_cubin)
    monkeypatch.setattr(blas, "load_library", Cublas)
    monkeypatch.setattr(kernel_writer, "_MAX_BLOCK_COUNT", MAX_BLOCK_COUNT)
    monkeypatch.setattr(reduction, "_MAX_PARTITIONS", MAX_REDUCTION_PARTITIONS)
    counts.clear()
