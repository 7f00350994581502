"""The hook implementations."""

from typing import Any

from netbuilder.extend.compiler import Backend, select_backend
from netbuilder.hooks import hookimpl

from .backend import CudaBackend

_DLPACK_CUDA_DEVICE_TYPES = (2, 13)  # device memory, and managed memory


@hookimpl
def netbuilder_backends() -> list[Backend]:
    return [CudaBackend()]


@hookimpl
def netbuilder_adopt(tensor: Any) -> Any:
    device_type, _ = tensor.__dlpack_device__()
    if device_type not in _DLPACK_CUDA_DEVICE_TYPES:
        return None
    select_backend("gpu")  # raises if a requirement is missing
    from .runtime.values import import_dlpack_tensor

    return import_dlpack_tensor(tensor)
