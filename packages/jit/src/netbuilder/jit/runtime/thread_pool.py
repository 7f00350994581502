"""The pool of native threads that run the partitions of large kernels. Its code is in `thread_pool.ll`."""

import ctypes
import functools
import importlib.resources
import os

from ..llvm.target import X86_SPIN_HINT, Target, detect_host_target
from .engine import MachineCode

_MAX_DEFAULT_THREADS = 16


@functools.cache
def get_thread_count() -> int:
    """Return `NETBUILDER_THREADS`, or else the number of cores that this process may use, up to `OMP_NUM_THREADS`."""
    if setting := os.environ.get("NETBUILDER_THREADS"):
        return max(int(setting), 1)
    import loky  # here, because it takes some tens of milliseconds

    # OpenMP has a count for each level of nesting, and ignores an invalid one.
    openmp_setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limit = int(openmp_setting) if openmp_setting.isdecimal() else 0
    return min(int(loky.cpu_count()), limit or _MAX_DEFAULT_THREADS)


def read_pool_source(target: Target) -> str:
    source = importlib.resources.files(__package__).joinpath("thread_pool.ll").read_text()
    return source.replace(X86_SPIN_HINT, target.spin_hint)


@functools.cache
def start_thread_pool() -> int:
    """Start the worker threads once, and return the address of `parallel_for`."""
    code = MachineCode(read_pool_source(detect_host_target()))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # the workers execute it until the process exits
    return int(code.run(None, get_thread_count() - 1))
