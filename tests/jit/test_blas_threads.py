"""Compiled code shortens the spinning of OpenBLAS's threads, but not while another thread uses them."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, os, sys, threading
import numpy as np
from netbuilder import workspace
from netbuilder.control import build_cell
from netbuilder.jit.runtime.blas_threads import shorten_blas_spinning

library = ctypes.CDLL(np._core._multiarray_umath.__file__)
if not hasattr(library, "openblas_thread_timeout"):
    sys.exit(77)
matrix = np.ones((300, 300))
is_done = threading.Event()
sums = set()

def multiply_until_done():
    while not (sums and is_done.is_set()):
        sums.add(float((matrix @ matrix).sum()))

thread = threading.Thread(target=multiply_until_done)
thread.start()
for _ in range(20):
    shorten_blas_spinning()
is_done.set()
thread.join()
workspace.current().run(build_cell("y = np.exp(matrix)", globals()).program, backend="jit")
sums.add(float((matrix @ matrix).sum()))
print(library.openblas_thread_timeout(), sums, os.popen("printenv OPENBLAS_THREAD_TIMEOUT").read())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the states of threads from /proc")
def test_timeout_is_set_without_disturbing_blas_or_the_environment():
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_THREAD_TIMEOUT"}
    environment |= {"NETBUILDER_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, timeout=100
    )
    if process.returncode == 77:
        pytest.skip("NumPy has another BLAS")
    assert process.stdout.split() == ["19", "{27000000.0}"], process.stderr
