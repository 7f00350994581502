"""Conversion of a fed value to a blob's value."""

from typing import Any

import numpy as np

from netbuilder import hooks
from netbuilder.errors import PluginError
from netbuilder.proto.tensors import as_tensor

_DLPACK_HOST_DEVICE_TYPES = (1, 3)  # kDLCPU and kDLCUDAHost


def copy_tensor(value: Any) -> Any:
    """Return a copy of `value` that a blob can hold. A DLPack tensor on a device stays on that device."""
    if type(value) is np.ndarray or not hasattr(type(value), "__dlpack_device__"):
        return as_tensor(value)
    device_type, _ = value.__dlpack_device__()
    if device_type in _DLPACK_HOST_DEVICE_TYPES:
        return as_tensor(value)
    for plugin_name, call_hook in hooks.iter_hook_calls("netbuilder_adopt", tensor=value):
        try:
            adopted = call_hook()
        except Exception as error:
            error.add_note(f"in netbuilder_adopt of {hooks.manager().describe(plugin_name)}")
            raise
        if adopted is not None:
            return adopted
    raise PluginError(
        f"this tensor is on a device of DLPack type {int(device_type)}, which no plugin handles. "
        "Copy it to the host, or for CUDA add the extra cuda12 or cuda13"
    )
