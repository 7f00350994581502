"""The number of threads that a node's compiled code and BLAS use."""

import os
from collections.abc import Mapping
from typing import Any

import threadpoolctl  # type: ignore[import-untyped]

_OPENMP_VARIABLE = "OMP_NUM_THREADS"
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def has_openmp_limit(options: Mapping[str, Any]) -> bool:
    """Return whether this process, or the Ray `options` of a node, set `OMP_NUM_THREADS`."""
    node_variables = (options.get("runtime_env") or {}).get("env_vars", {})
    return _OPENMP_VARIABLE in os.environ or _OPENMP_VARIABLE in node_variables


def configure_threads(reserved_cpus: float, has_user_limit: bool) -> None:
    """Use the reserved CPUs, or all cores if there are none. Call this in the node's process."""
    if reserved_cpus:  # Ray has already limited BLAS
        os.environ.setdefault("NETBUILDER_THREADS", str(max(int(reserved_cpus), 1)))
        return
    # Ray sets OMP_NUM_THREADS=1 for an actor that reserves no CPU, unless the variable is set.
    if has_user_limit or os.environ.get(_OPENMP_VARIABLE) != "1":
        return
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    os.environ[_OPENMP_VARIABLE] = str(core_count)  # for compiled code, and the libraries that are loaded later
    if not any(name in os.environ for name in _BLAS_VARIABLES):
        threadpoolctl.threadpool_limits(core_count)
