"""Makes the idle threads of NumPy's OpenBLAS sleep sooner.

By default they spin for about 0.1 s after each call, and occupy the cores that the thread pool needs. OpenBLAS reads
that timeout when it starts its threads, so they are stopped once, as at a fork, and its next call starts them again.
"""

import ctypes
import importlib
import os
import sys
import threading
import time

_TIMEOUT_VARIABLE = "OPENBLAS_THREAD_TIMEOUT"
_TIMEOUT_LOG2_CYCLES = 19  # some hundred microseconds, which is about as long as our workers spin
_MAX_STAT_BYTES = 256  # the state is within them

_is_settled = sys.platform != "linux"


def shorten_blas_spinning() -> None:
    """Do nothing with another BLAS or the user's own timeout. If a thread may be in BLAS, a later call retries."""
    global _is_settled
    if _is_settled:
        return
    # This finds the symbols of the libraries that NumPy links. Calls through it hold the GIL.
    library = ctypes.PyDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    has_functions = hasattr(library, "openblas_read_env") and hasattr(library, "blas_thread_shutdown_")
    if _TIMEOUT_VARIABLE in os.environ or not has_functions:
        _is_settled = True
        return

    time.sleep(0)  # releases the GIL, so that no request for it is pending below
    other_threads = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if all(_is_sleeping(library, thread) for thread in other_threads):
        os.putenv(_TIMEOUT_VARIABLE, str(_TIMEOUT_LOG2_CYCLES))
        library.openblas_read_env()
        os.unsetenv(_TIMEOUT_VARIABLE)
        library.blas_thread_shutdown_()
        _is_settled = True


def _is_sleeping(library: ctypes.PyDLL, thread: threading.Thread) -> bool:
    """Read the state of `thread` without releasing the GIL, so that it cannot enter BLAS afterwards."""
    descriptor = library.open(f"/proc/self/task/{thread.native_id}/stat".encode(), os.O_RDONLY)
    if descriptor < 0:
        return False
    text = ctypes.create_string_buffer(_MAX_STAT_BYTES)
    library.read(descriptor, text, ctypes.c_size_t(_MAX_STAT_BYTES))
    library.close(descriptor)
    return text.raw.rpartition(b") ")[2].startswith(b"S")
