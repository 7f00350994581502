"""The back end `gpu`: programs as CUDA kernels, whose loops are replayed as graphs. CuPy is loaded on first use.

| Module | Job |
|---|---|
| `backend` | The entry point for the run time. |
| `executor` | Compiles a region, and runs it on a frame. |
| `rules` | The table with the rule for each primitive. |
| `kernels` | The thread schedule of each kind of kernel. |
| `cuda` | Renders block plans and kernel IR as CUDA source. |
| `runtime` | Devices, memory, NVRTC, cuBLAS and kernel launches. |
"""

from typing import Any

from netbuilder import workspace
from netbuilder.extend.building import Blob
from netbuilder.extend.compiler import select_backend

from .runtime.requirements import describe_missing_requirement as missing

__all__ = ["device_name", "fetch", "missing"]


def device_name(device_id: int = 0) -> str:
    """Return the model name of the GPU `device_id`."""
    select_backend("gpu")  # raises if a requirement is missing
    from .runtime.device import get_device

    return get_device(device_id).name


def fetch(blob: Blob, source: workspace.Workspace | None = None) -> Any:
    """Return a CuPy array with a copy of `blob`, from `source` or else the current workspace."""
    select_backend("gpu")  # raises if a requirement is missing
    import cupy

    from .runtime.values import DeviceValue

    source = source or workspace.current()
    value = source.peek_remote(blob)
    if isinstance(value, DeviceValue) and value.type.container is None:
        return value.export()
    return cupy.asarray(source.fetch(blob))
