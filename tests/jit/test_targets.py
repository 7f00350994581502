"""Kernels that are large enough to run in parallel, generated for the host and for other targets."""

import os
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
from cell_comparison import assert_like_python

from netbuilder import workspace
from netbuilder.jit import executor
from netbuilder.jit.llvm.target import Target
from netbuilder.jit.runtime.thread_pool import get_thread_count, read_pool_source

LOOP = """
total = np.float32(0)
for step in range(3):
    hidden = np.tanh(x @ w.T + bias)
    w = w - 0.01 * (hidden.T @ x)
    columns, rows = hidden.sum(axis=0), hidden.max(axis=1)
    gathered = w[ids] @ x[0]
    total += np.exp(-hidden * hidden).mean() + (hidden @ w).std()
"""
TARGETS = {"SSE2": Target(16, 16), "AVX2": Target(32, 16), "AVX-512": Target(64, 32)}


@pytest.fixture(autouse=True)
def eager_compilation(monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")


def run_loop_and_get_source(seed):
    rng = np.random.default_rng(seed)
    batch, inputs, units = rng.integers(3, 400, 3)
    x, w = ((rng.normal(size=(n, inputs)) / inputs**0.5).astype("f") for n in (batch, units))
    bias, ids = rng.normal(size=units).astype("f"), rng.integers(0, units, 3000)
    program = assert_like_python(LOOP, rtol=1e-3, x=x, w=w, bias=bias, ids=ids)
    assert workspace.explain(program).interpreted == []
    return workspace.explain(program).source


@pytest.mark.parametrize("seed", range(8))
def test_large_kernels_of_odd_sizes(seed):
    run_loop_and_get_source(seed)


@pytest.mark.parametrize("name", TARGETS)
def test_code_for_other_vector_widths_is_correct(monkeypatch, name):
    monkeypatch.setattr(executor, "detect_host_target", lambda: TARGETS[name])
    assert f"<{TARGETS[name].vector_bytes // 4} x float>" in run_loop_and_get_source(0)


@pytest.mark.parametrize(
    ("triple", "cpu", "target", "instruction"),
    [
        ("x86_64-unknown-linux-gnu", "haswell", TARGETS["AVX2"], "vfmadd"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", Target(16, 32, ""), "fmla"),
    ],
)
def test_code_compiles_for_other_processors(monkeypatch, triple, cpu, target, instruction):
    monkeypatch.setattr(executor, "detect_host_target", lambda: target)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu)
    sources = [run_loop_and_get_source(0), read_pool_source(target)]
    assert instruction in "".join(machine.emit_assembly(llvm.parse_assembly(source)) for source in sources)


def test_matmul_with_a_transpose_that_is_stored():
    x, w = np.random.default_rng(0).normal(size=(2, 40, 40))
    program = assert_like_python(
        "for step in range(3):\n    transposed = (w + step).T\n    x = x @ transposed", x=x, w=w
    )
    assert workspace.explain(program).interpreted == []


def test_very_long_function_is_not_optimized():
    body = "".join(f"    x = np.tanh(x @ w + {n / 100})\n    total += x.sum()\n" for n in range(120))
    x, w = np.random.default_rng(0).normal(0, 0.2, (2, 6, 6))
    program = assert_like_python(f"total = x.sum()\nfor step in range(3):\n{body}", rtol=1e-9, x=x, w=w)
    assert "optnone" in workspace.explain(program).source


SEEDED_SCRIPT = f"""
import hashlib
import numpy as np
from netbuilder import workspace
from netbuilder.control import build_cell

x, w = np.random.default_rng(0).normal(0, 0.05, (2, 301, 301)).astype("f")
names = dict(np=np, x=x, w=w, bias=x[1], ids=np.arange(3000) % 301)
workspace.RunPlan(build_cell({LOOP!r}, names).program)
for blob in workspace.FetchBlobs(["w", "columns", "total"]):
    print(hashlib.sha256(blob.tobytes()).hexdigest())
"""


def test_arrays_do_not_depend_on_the_thread_count_nor_sums_on_timing():
    def compute_digests(thread_count):
        environment = os.environ | {"NETBUILDER_THREADS": thread_count}
        return subprocess.check_output([sys.executable, "-c", SEEDED_SCRIPT], env=environment).split()

    one_thread, two_threads, five_threads, repeated = map(compute_digests, "1255")
    assert one_thread[:2] == two_threads[:2] == five_threads[:2]
    assert five_threads == repeated and len(five_threads) == 3


@pytest.mark.parametrize(("target", "cpu"), [("AVX2", "haswell"), ("AVX-512", "skylake-avx512")])
@pytest.mark.parametrize(("dtype", "length"), [("int8", 14), ("int16", 31), ("bool", 15)])
def test_narrow_lanes_avoid_the_instruction_on_which_llvm_aborts(monkeypatch, target, cpu, dtype, length):
    monkeypatch.setattr(executor, "detect_host_target", lambda: TARGETS[target])
    source = "doubled = x[0, ::-1] + x[0, ::-1]\ndot = x[1] @ doubled\nlow = x[:, ::-1].min(axis=1)\ngram = x.T @ x"
    x = np.random.default_rng(0).integers(0, 100, (3, length)).astype(dtype)
    module = llvm.parse_assembly(workspace.explain(assert_like_python(source, x=x)).source)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine(cpu)
    assert "vpblendw" not in machine.emit_assembly(module)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 6),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "64"}, 6),
        ({"OMP_NUM_THREADS": "all"}, 6),
        ({"OMP_NUM_THREADS": "1", "NETBUILDER_THREADS": "9"}, 9),
    ],
)
def test_thread_count_respects_the_quota_and_the_environment(monkeypatch, variables, expected):
    monkeypatch.setattr("loky.cpu_count", lambda: 6)
    monkeypatch.setattr(os, "environ", variables)
    assert get_thread_count.__wrapped__() == expected
