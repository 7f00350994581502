import collections
import contextlib
import linecache
import os
import shutil
import signal
import sys
import textwrap

import emulator
import numpy as np
import pytest

from netbuilder import gpu as gpu_package
from netbuilder import workspace
from netbuilder.compiler.observers import observe_passes
from netbuilder.compiler.regions import Region
from netbuilder.compiler.schedule import Schedule
from netbuilder.compiler.verifier import verify_region, verify_schedule
from netbuilder.control import build_cell

# A shell starts background jobs with interrupts ignored, and some tests end only by one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def empty_workspace(monkeypatch):
    monkeypatch.delenv("NETBUILDER_BACKEND", raising=False)
    workspace.ResetWorkspace(".")
    yield
    workspace.ResetWorkspace()


@pytest.fixture(autouse=True, scope="session")
def verified_passes():
    """Verify the IR after each pass of each compilation."""

    def verify_ir(pass_name, ir):
        if isinstance(ir, Region):
            verify_region(ir)
        elif isinstance(ir, Schedule):
            verify_schedule(ir)

    with observe_passes(verify_ir):
        yield


HAS_GPU = not gpu_package.missing()
CAN_EMULATE = not HAS_GPU and sys.platform == "linux" and shutil.which("g++")
GPU_PARAMETERS = [
    pytest.param(
        "emulated", marks=pytest.mark.skipif(not CAN_EMULATE, reason="the emulator needs Linux, g++ and no GPU")
    ),
    pytest.param("device", marks=[pytest.mark.device, pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")]),
]


def pytest_collection_modifyitems(config, items):
    """Keep one in three of a function's many cases on the emulator, which runs a C++ compiler for each."""
    if "NETBUILDER_TEST_PROGRAMS" in os.environ:
        return
    cases = collections.defaultdict(list)
    for item in items:
        if "emulated" in getattr(getattr(item, "callspec", None), "id", "").split("-"):
            cases[item.path, item.originalname].append(item)
    deselected = {item for group in cases.values() if len(group) > 5 for item in set(group) - set(group[::3])}
    config.hook.pytest_deselected(items=list(deselected))
    items[:] = [item for item in items if item not in deselected]


@contextlib.contextmanager
def use_backend(name, monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", "gpu" if name in ("emulated", "device") else name)
    if name == "emulated":
        emulator.install(monkeypatch)
    gpu_package.missing.cache_clear()
    yield os.environ["NETBUILDER_BACKEND"]
    workspace.ResetWorkspace()
    gpu_package.missing.cache_clear()
    emulator.check_freed()


@pytest.fixture(params=GPU_PARAMETERS)
def gpu(request, monkeypatch, empty_workspace):
    with use_backend(request.param, monkeypatch):
        yield


@pytest.fixture(params=GPU_PARAMETERS[:1])
def emulated(request, monkeypatch, empty_workspace):
    """The emulator, for tests that count CUDA calls or limit device memory."""
    with use_backend(request.param, monkeypatch):
        yield emulator


@pytest.fixture(params=["jit", *GPU_PARAMETERS])
def compiler(request, monkeypatch, empty_workspace):
    with use_backend(request.param, monkeypatch) as name:
        yield name


@pytest.fixture(params=["numpy", "jit", "auto", *GPU_PARAMETERS])
def any_backend(request, monkeypatch, empty_workspace):
    with use_backend(request.param, monkeypatch) as name:
        yield name


@pytest.fixture(params=["numpy", "jit"])
def backend(request, monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", request.param)
    return request.param


class Notebook(dict):
    """The globals of a notebook, with methods for staged and for ordinary cells."""

    def build(self, source, name="cell", **options):
        self.program = build_cell(textwrap.dedent(source).lstrip("\n"), self, name, **options).program
        return self.program

    def run(self, source, name="cell", **options):
        workspace.RunPlan(self.build(source, name, **options))
        return self

    def run_python(self, source):
        text, filename = textwrap.dedent(source), f"<ipython-input-{id(source)}>"
        linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
        exec(compile(text, filename, "exec"), self)
        return self

    def list_interpreted_in_loops(self):
        return workspace.explain(self.program).interpreted_in_loops


@pytest.fixture
def notebook():
    return Notebook(np=np, __name__="__main__")
