"""Loops that run as vectors and on threads have the results, the errors and the pauses of those that do not."""

import _thread
import copy
import os
import threading

import numpy as np
import pytest
from generated_loops import LoopGenerator

from netbuilder import workspace
from netbuilder.control import NetBuilder, build_cell, ops, staged
from netbuilder.jit import executor
from netbuilder.jit.llvm.target import Target
from netbuilder.jit.runtime import time_slices

SEEDS = range(int(os.environ.get("NETBUILDER_TEST_PROGRAMS", "16")))
MANDELBROT = """
for i in range(30):
    for j in range(70):
        c_real, c_imaginary = j / 25 - 2, i / 15 - 1
        x = y = 0.0
        count = 0
        while count < 50 and x * x + y * y <= 4:
            x, y = x * x - y * y + c_real, 2 * x * y + c_imaginary
            count += 1
        counts[i, j] = count
"""


@pytest.fixture(autouse=True)
def eager_compilation(monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")


def get_error(function, *arguments):
    try:
        function(*arguments)
    except (ArithmeticError, IndexError, ValueError) as error:
        return error
    return None


def assert_equal_to_python(source, **variables):
    """Compare the error and all variables exactly, and return a function that formats the nests."""
    expected = copy.deepcopy(variables)
    expected_error = get_error(exec, source, {"np": np}, expected)
    actual = {"np": np, **variables}
    program = build_cell(source, actual).program
    assert isinstance(get_error(workspace.RunPlan, program), type(expected_error)), source
    for name, value in expected.items():
        assert type(actual[name]) is type(value), f"{name} in\n{source}"
        np.testing.assert_array_equal(actual[name], value, f"{name} in\n{source}")
    return lambda: workspace.explain(program).format_ir(after="loop versioning")


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_loops(seed):
    generator = LoopGenerator(seed)
    variables = generator.create_variables()
    assert_equal_to_python(generator.generate_source(), **variables)


@pytest.mark.parametrize("target", [Target(16, 16), Target(32, 16), Target(64, 32)], ids=["SSE2", "AVX2", "AVX-512"])
def test_while_loop_runs_under_a_mask(target, monkeypatch):
    monkeypatch.setattr(executor, "detect_host_target", lambda: target)
    format_nests = assert_equal_to_python(MANDELBROT, counts=np.zeros((30, 70), np.int16))
    assert "lanes" in format_nests()


@pytest.mark.parametrize(
    "statement",
    [
        "b[i] += a[ids[i]]",
        "b[i] += 1; b[i] += 7 // int(50_000 - ids[i] // 2)",
        "total += 1 << 47; b[i] += 1",
        "total += int(ids[i]) << 46",
        "b[i + 9] = a[i]",
        "b[i] += 1\n    if ids[i] > 5:\n        break",
        "if ids[i] > 5:\n        break\n    b[i] += 1",
    ],
)
def test_iterations_after_the_first_failure_leave_no_trace(statement):
    ids = np.ones(90_000, np.int64)
    ids[[41_003, 70_000]] = 100_000, 200_000
    source = f"total = 0\nfor i in range(90_000):\n    {statement}"
    variables = {"a": np.arange(90_000.0), "b": np.zeros(90_000), "ids": ids}
    if "total" not in statement:
        assert_equal_to_python(source, **variables)
        return
    expected = copy.deepcopy(variables)
    exec(source.replace("\n    ", "\n    before = total\n    ", 1) + "\n    if total >= 2**63: break", {}, expected)
    with pytest.raises(OverflowError):
        workspace.RunPlan(build_cell(source, variables).program)
    assert (variables["i"], variables["total"]) == (expected["i"], expected["before"])
    assert variables["b"].sum() == (expected["i"] if "b[" in statement else 0)


@pytest.mark.parametrize(
    "source",
    [
        "for i in range(500):\n    if a[i] % 97 == 5:\n        last = a[i]",
        "a[7::7] = np.nan\nbest = a[0]\nfor i in range(500):\n    best = max(best, a[i])",
        "for i in range(500):\n    b[i] = a[i - 1] + a[(i + 1) % 500]",
        "for i in range(499, 6, -1):\n    a[i] = max(a[i], a[i - 7] + 9)",
        "for i in range(480):\n    window = a[i : i + 20]\n    b[i] = window.sum()",
        "for i in range(1, 500):\n    v, j = -a[i], i - 1\n    while j >= 0 and b[j] > v:\n        b[j + 1] = b[j]\n"
        "        j -= 1\n    b[j + 1] = v",
        "for i in range(60):\n    s = 0.0\n    for j in range(60):\n        if j > i + 9:\n"
        "            s += a[j]\n    b[i] = s",
    ],
)
def test_variables_and_arrays_are_those_of_python(source):
    assert "nest at" in assert_equal_to_python(source, a=np.arange(500.0), b=np.zeros(500))()


@pytest.mark.parametrize("target", [Target(32, 16), Target(64, 32)], ids=["AVX2", "AVX-512"])
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_scan_has_the_sequential_rounding_overflow_and_nan(dtype, target, monkeypatch):
    monkeypatch.setattr(executor, "detect_host_target", lambda: target)
    costs = (np.random.default_rng(0).normal(size=(2, 203)) * 50).astype(dtype)
    costs[0, 40:60] = 2**31 - 1 if dtype is np.int32 else np.inf
    costs[1, 45:50] = 2**31 - 1 if dtype is np.int32 else np.nan
    source = """
previous = costs[0, 0]
for i in range(1, 203):
    current = costs[0, i]
    table[i] = min(table[i - 1] + costs[1, i], current) if i % 7 else previous
    previous = current
"""
    with np.errstate(all="ignore"):
        format_nests = assert_equal_to_python(source, costs=costs, table=np.zeros(203, dtype))
    assert format_nests().count("scan of") == 2


def test_variables_of_an_inner_loop_have_their_last_values():
    source = """
for start in range(1, 130):
    n = start % 43 + 1
    while n != 1:
        half, remainder = n // 2, n % 2
        is_even = remainder == 0
        if is_even:
            n = half
        else:
            tripled, doubled, odd = 3 * n, 2 * n, n
            n = tripled + 1
"""
    assert "lanes" in assert_equal_to_python(source)()


@pytest.mark.parametrize(
    ("body", "listed_text"),
    [
        ("x = x / 2 + np.random.normal(size=3); out[i] = x.sum() * np.random.random()", "has no nest"),
        ("x = x / 2 + np.random.normal()\n    if x[0] > 0:\n        out[i] = np.random.normal()", "has no nest"),
        ("for t in range(20):\n        out[i] += np.random.normal()", "threads"),
    ],
)
def test_random_draws_are_those_of_the_interpreter(body, listed_text, monkeypatch):
    monkeypatch.setattr(executor, "get_thread_count", lambda: 2)
    results = {}
    for backend in ("numpy", "jit"):
        variables = {"np": np, "x": np.zeros(3), "out": np.zeros(200)}
        program = build_cell(f"for i in range(200):\n    {body}", variables).program
        np.random.seed(0)
        workspace.current().seed(0)
        workspace.current().run(program, backend=backend)
        results[backend] = variables["out"]
    assert results["jit"].std() > 0.3
    np.testing.assert_allclose(results["jit"], results["numpy"], atol=1e-12)
    assert listed_text in workspace.explain(program).format_ir(after="loop versioning")


def test_sum_does_not_depend_on_the_pauses(monkeypatch):
    source = (
        "s = 0.0\nfor i in range(20_000):\n    x = 1 + i % 50 * 1.1\n    while x > 1:\n        x *= 0.9\n    s += x"
    )
    sums = set()
    for fuel in (1, 30_000, 10**9):
        monkeypatch.setattr(time_slices.TimeSliceController, "_plan_slice", lambda _, fuel=fuel: (fuel, 0))
        variables = {}
        workspace.RunPlan(build_cell(source, variables, f"cell{fuel}").program)
        sums.add(variables["s"])
    assert len(sums) == 1


def test_endless_iteration_can_be_interrupted():
    source = "for i in range(64):\n    n = i\n    while n >= 37:\n        n = n % 2 + 37\n    done[i] = 1"
    done = np.zeros(64)
    program = build_cell(source, {"done": done}).program

    def interrupt_when_reached():
        while not done[:37].all() or done[37:].any():
            pass
        _thread.interrupt_main()

    threading.Thread(target=interrupt_when_reached, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        workspace.RunPlan(program)
    assert done.sum() == 37


def test_plan_with_constant_blobs_is_vectorized():
    with NetBuilder("squares") as builder:
        total, divisor = ops.Const(0, "total"), ops.Const(3, "divisor")
        with ops.loop(1000) as loop:
            ops.Add([total, ops.Div([loop.iter(), divisor])], total)
    workspace.RunPlan(builder)
    assert workspace.FetchBlob(total) == sum(i // 3 for i in range(1000))
    assert "lanes" in workspace.explain(builder).format_ir(after="loop versioning")


def test_failing_call_updates_its_argument_once():
    @staged
    def accumulate(totals, ids):
        for i in range(len(ids)):
            totals[ids[i]] += 1

    totals = np.zeros(50_000)
    for _ in range(4):
        accumulate(totals, np.array([1, 2, 3]))
    with pytest.raises(IndexError):
        accumulate(totals, np.array([1, 50_000, 3]))
    assert totals[:4].tolist() == [0, 5, 4, 4]


@pytest.mark.parametrize("failing_index", [150, 199])
def test_array_of_the_iteration_before_an_error_is_kept(failing_index):
    ids = np.zeros(200, np.int64)
    ids[failing_index] = 1000
    source = "for i in range(200):\n    x = a[ids[i]]\n    row = matrix[i] * x\n    b[i] = row.sum()"
    matrix = np.arange(4000.0).reshape(200, 20)
    assert_equal_to_python(source, a=np.ones(200), b=np.zeros(200), ids=ids, matrix=matrix)
