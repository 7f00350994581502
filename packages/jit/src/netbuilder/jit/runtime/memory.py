"""Memory that generated code has allocated with `PyMem_RawMalloc`."""

import ctypes

_PYBUF_READ = 0x100

free_allocation = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
_create_memoryview = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def view_memory(address: int, byte_count: int) -> memoryview:
    """Return a read-only view, which does not keep the memory alive."""
    view: memoryview = _create_memoryview(address, byte_count, _PYBUF_READ)
    return view


class OwnedMemory:
    """`byte_count` bytes at `address`, for NumPy to view. They are in `allocation`, which is freed with this object."""

    def __init__(self, address: int, byte_count: int, allocation: int) -> None:
        self._allocation = allocation
        self._free_allocation = free_allocation  # the global may be gone when the interpreter shuts down
        self.__array_interface__ = {"data": (address, False), "shape": (byte_count,), "typestr": "|u1", "version": 3}

    def __del__(self) -> None:
        self._free_allocation(self._allocation)
