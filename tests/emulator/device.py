"""The state of the emulated device: its memory, its stream and its counters."""

import collections
import ctypes
import types
import weakref

import numpy as np

RED_ZONE_BYTES = 64  # after each allocation
POISON = 0xF7

counts = collections.Counter()  # of calls, and of the bytes copied in each direction
state = types.SimpleNamespace(captured_work=None, memory_limit=1 << 32, device_count=1, driver_version=13000)
allocations = weakref.WeakValueDictionary()  # by address
freed_memory = []


def enqueue_work(work):
    if state.captured_work is None:
        work()
    else:
        state.captured_work.append(work)


def assert_not_capturing(operation):
    assert state.captured_work is None, f"{operation} during a capture"


class MemoryPointer:
    def __init__(self, size):
        assert_not_capturing("an allocation")
        allocated_bytes = sum(allocation.size for allocation in list(allocations.values()))
        if allocated_bytes + size > state.memory_limit:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        self.size = size
        self.bytes = np.full(size + RED_ZONE_BYTES, POISON, np.uint8)
        self.ptr = self.bytes.ctypes.data
        allocations[self.ptr] = self

    def __del__(self):  # must not call a ufunc: during a garbage collection, its context variable can be partly set
        if hasattr(self, "bytes"):
            ctypes.memset(self.ptr, POISON, self.size)
            freed_memory.append(self.bytes)


def check_freed():
    """Assert that nothing has written past the end of a freed allocation, or to it after the free."""
    while freed_memory:
        assert (freed_memory.pop() == POISON).all()


def get_device_bytes(address, size):
    """Return `size` bytes at `address`, which must be the start of a live allocation that is large enough."""
    assert size <= allocations[address].size
    return allocations[address].bytes[:size]


def copy_memory(destination, source, size):
    assert_not_capturing("a copy")
    for address in (destination, source):
        if address in allocations:
            get_device_bytes(address, size)
    if source not in allocations:
        counts["uploaded_bytes"] += size
    elif destination not in allocations:
        counts["downloaded_bytes"] += size
    ctypes.memmove(destination, source, size)
