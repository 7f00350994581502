"""Compiles generated source to a cubin. This needs no driver.

NVRTC is called directly, because CuPy's wrapper flushes subnormal numbers to zero, which NumPy does not.
"""

import importlib.resources
from typing import Any

from cuda.bindings import nvrtc

_MAX_OPTIMIZED_LINES = 3000  # beyond this, the last optimization passes take many seconds
_HEADER_DIRECTORY = importlib.resources.files("netbuilder.gpu.cuda")
PRELUDE = "".join((_HEADER_DIRECTORY / name).read_text() for name in ("prelude.cuh", "collectives.cuh"))


def _call_nvrtc(function: Any, *arguments: Any) -> Any:
    """Call `function`, check its status, and return its result if it has one."""
    status, *results = function(*arguments)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"{function.__name__} failed with status {status.name}")
    return results[0] if results else None


def compile_cubin(source: str, compute_capability: str) -> bytes:
    """Compile `source` for a device with `compute_capability`, such as "90"."""
    options = [
        f"--gpu-architecture=sm_{compute_capability}".encode(),
        b"--std=c++17",
        b"--fmad=false",  # each operation rounds as NumPy's does
        b"--disable-warnings",
    ]
    if source.count("\n") > _MAX_OPTIMIZED_LINES:
        options.append(b"--Ofast-compile=min")
    program = _call_nvrtc(nvrtc.nvrtcCreateProgram, (PRELUDE + source).encode(), b"region.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(_call_nvrtc(nvrtc.nvrtcGetProgramLogSize, program))
            _call_nvrtc(nvrtc.nvrtcGetProgramLog, program, log)
            raise RuntimeError(log.rstrip(b"\0").decode())
        cubin = bytearray(_call_nvrtc(nvrtc.nvrtcGetCUBINSize, program))
        _call_nvrtc(nvrtc.nvrtcGetCUBIN, program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
