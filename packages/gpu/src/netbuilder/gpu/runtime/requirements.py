"""Checks that the machine has CuPy, a driver, a device and NVRTC."""

import functools

_INSTALL_ADVICE = "Install netbuilder-gpu with the extra cuda12 or cuda13, as `nvidia-smi` reports the CUDA version"
_NO_DEVICE_MESSAGE = "there is no CUDA device. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
_CUDA_ERROR_NO_DEVICE = 100


@functools.cache
def describe_missing_requirement() -> str:
    """Return what this machine lacks to run programs on a GPU and how to install it, or an empty string."""
    try:
        from cupy.cuda import runtime
    except ImportError:
        return f"CuPy is not installed. {_INSTALL_ADVICE}"
    if not runtime.driverGetVersion():
        return "there is no NVIDIA driver. Install one, or start the container with --gpus"
    try:
        if not runtime.getDeviceCount():
            return _NO_DEVICE_MESSAGE
    except runtime.CUDARuntimeError as error:
        if error.status == _CUDA_ERROR_NO_DEVICE:
            return _NO_DEVICE_MESSAGE
        return f"the driver is incompatible with CuPy ({error}). {_INSTALL_ADVICE}"
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        return f"the compiler NVRTC is not installed. {_INSTALL_ADVICE}"
    return ""
