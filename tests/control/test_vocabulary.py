"""Each function of the supported NumPy API agrees with NumPy or Python, and is compiled."""

import math
import re
import textwrap

import numpy as np
import pytest
from cell_comparison import assert_like_python, run_in_python

from netbuilder import workspace
from netbuilder.operators.python.calls import FUNCTIONS

CALLS = """
    np.zeros(n); np.ones((n, 2), int); np.empty((n, 0)); np.full((2, n), s); np.eye(n, k=1); np.arange(n, 9, 2)
    np.zeros_like(a); np.ones_like(k, float); np.full_like(a, s); np.empty_like(v[:0]); np.arange(s, 3, 0.5)
    np.linspace(0, s, n); np.linspace(v, 2, 3, endpoint=False); np.array([s, v[0], 1]); np.asarray([[n, 1], [2, 3]])
    np.sum(a, 1); np.prod(a, axis=0, keepdims=True); np.mean(k); np.var(a, ddof=1); np.std(a, (0, 1)); np.median(a, 1)
    np.min(a, 0); np.max(k); np.amin(v); np.amax(a, -1); np.any(k > 2); np.all(a > 0, axis=1); np.median(k)
    np.argmin(a, axis=1, keepdims=True); np.argmax(v); np.count_nonzero(k); np.trace(q); np.diag(a); np.diag(v)
    np.sort(a); np.sort(a, axis=0); np.sort(k)[::-1]; np.argsort(k); np.argsort(a, None, kind="stable"); v.argsort()
    np.cumsum(a); a.cumsum(0); np.cumsum(k > 1); np.diff(a, 2); np.diff(k); np.searchsorted(np.sort(v), a, "right")
    np.dot(a, v); np.matmul(a.T, a); np.outer(k, v); np.inner(a, a); np.subtract.outer(k, v); np.add.outer(a, v)
    np.einsum("ij,kj->ik", a, a); np.einsum("ii", q); np.einsum("ij,j,ij->i", a, v, a); np.einsum("...j,j", a, v)
    np.einsum("bij,bjk->kbi", np.stack([q, q.T]), np.stack([a.T, a.T])); np.einsum("ii->i", q); np.einsum("i,j", k, v)
    np.stack([v, v * 2], 1); np.stack(a, -1); np.concatenate((a, q)); np.concatenate([k, [n]]); np.concatenate(a)
    np.vstack([a, v]); np.hstack([v, s]); np.column_stack([a, a[:, 0]]); np.append(k, 0.5); np.tile(v, (2, n))
    np.roll(v, n); np.roll(a, -1, 0); np.roll(a, (1, -5), axis=(0, 1)); np.roll(a, 5); np.flip(a, 1); np.triu(q, 1)
    np.tril(a); np.repeat(v, n); np.repeat(k, k); np.take(a, k % 3, 0); np.take_along_axis(a, a.argsort(), 1)
    np.reshape(a, (2, -1)); np.ravel(a); np.transpose(a); np.moveaxis(a, 0, 1); np.swapaxes(a, 0, 1); a[:1].squeeze()
    np.squeeze(a[None], 0); np.expand_dims(v, 1); np.broadcast_to(v, (n, 4)); np.astype(a, int); np.copy(a)
    np.bincount(k); np.bincount(k, k * s, minlength=9); np.flatnonzero(a > 0.5); np.nonzero(a > 0.5); np.where(k)
    np.where(a > 0.5, a, 0); np.clip(a, 0.3, None); a.clip(max=s); np.round(a, 1); np.around(k, -1); np.shape(a)
    np.allclose(v, v + 1e-12); np.isclose(a, s, atol=0.2); np.array_equal(k, k[::-1]); np.nan_to_num(np.log(a - 0.5))
    np.linalg.norm(a); np.linalg.norm(a, axis=1, keepdims=True); np.linalg.norm(v, np.inf); np.linalg.norm(k, 3)
    np.linalg.norm(a, 1); np.linalg.solve(q, v); np.linalg.solve(np.stack([q, q.T]), a.T); np.linalg.inv(q)
    np.identity(n); np.diagonal(a); q.diagonal(); np.ptp(a, axis=0); np.cross(a[:, :3], v[1:]); np.kron(a, v)
    np.vdot(a, a); np.polyval(v, s); np.polyval([1, 2, 3], a); np.polyder(v); np.trapezoid(a, v); np.trapezoid(v, dx=s)
    np.trapezoid(a, v[:3], axis=0); np.interp(a, np.sort(v), v); np.interp(s, [0, 1, 2], v[:3]); np.pad(a, 1)
    np.pad(a, ((0, 1), (2, 0)), constant_values=s); np.pad(v, 5, "reflect"); np.pad(a, (1, 2), mode="wrap")
    np.cov(a); np.cov(a.T, bias=True); np.cov(v); np.cov(v, q, ddof=2); np.cov(q, a.T, rowvar=False); np.cov(k, k * k)
    np.corrcoef(a); np.corrcoef(v, q[0]); np.corrcoef(a, rowvar=False); np.corrcoef(v)
    len(a); sum(a); min(v); max(k); int(v[0] * 9); float(k[0]); round(s * 9); round(v[0]); round(s, 2); round(v[1], 1)
    math.log(s); math.log(n, 2); math.hypot(s, n, 1); math.isclose(s, 0.5, abs_tol=0.3); math.floor(-s); math.ceil(n)
"""
EXPLICIT_CALLS = [call.strip() for line in CALLS.strip().splitlines() for call in line.split(";")]
INTEGER_UFUNC_PATTERN = re.compile("bitwise|invert|shift")


def format_elementwise_call(name, function):
    """Return a call of `function` whose operands are in its domain."""
    if not isinstance(function, np.ufunc):
        if name in ("math.atan2", "math.copysign", "math.fmod", "math.pow"):
            return f"{name}(s, v[0])"
        return f"{name}(n)" if name == "math.acosh" else f"{name}(s)"
    if INTEGER_UFUNC_PATTERN.search(name):
        operands = ["k", "k[::-1]"]
    else:
        operands = ["a + 1" if name == "np.arccosh" else "a", "v"]
    return f"{name}({', '.join(operands[: function.nin])})"


ALL_CALLS = EXPLICIT_CALLS + [
    format_elementwise_call(name, function)
    for name, function in sorted(FUNCTIONS.items())
    if not any(call.startswith(name + "(") for call in EXPLICIT_CALLS)
]
CALL_GROUPS = [ALL_CALLS[start : start + 12] for start in range(0, len(ALL_CALLS), 12)]


def create_inputs(dtype):
    rng = np.random.default_rng(0)
    a, v, q = (rng.uniform(0.1, 0.9, shape).astype(dtype) for shape in [(3, 4), 4, (4, 4)])
    return {"a": a, "v": v, "q": q + 2 * np.eye(4, dtype=dtype), "k": np.array([3, 0, 3, 1, 4])}


def wrap_in_loop(lines):
    return "import math\nfor n in range(2, 4):\n    s = n / 7\n" + textwrap.indent("\n".join(lines), "    ")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("calls", CALL_GROUPS, ids=lambda calls: calls[0])
def test_calls_agree_with_python(backend, calls, dtype):
    names = [f"r{n}" for n in range(len(calls))]
    source = wrap_in_loop(f"{name} = {call}" for name, call in zip(names, calls, strict=True))
    program = assert_like_python(source, names, **create_inputs(dtype))
    assert backend == "numpy" or not workspace.explain(program).interpreted_in_loops


@pytest.mark.parametrize("calls", CALL_GROUPS, ids=lambda calls: calls[0])
def test_calls_have_gradients(notebook, calls):
    inputs = create_inputs(np.float64)
    differentiable_calls = [
        x for x in calls if not re.search("gamma|nonzero|np.where.k|shape\\(a\\)|nan_to|repeat\\(k", x)
    ]
    terms = (f"y = y + np.sin(np.asarray({call}) * 1.0).sum()" for call in differentiable_calls)
    source = "y = a.sum() + v.sum() + q.sum()\n" + wrap_in_loop(["s = s * v[0]", *terms])
    notebook.update(inputs)
    notebook.run(source + "\ngradients = ops.gradients(y, [a, v, q])")
    for name, gradient in zip("avq", notebook["gradients"], strict=True):
        step = 1e-6 * np.random.default_rng(1).normal(size=gradient.shape)
        high, low = (run_in_python(source, **{**inputs, name: inputs[name] + x})["y"] for x in (step, -step))
        assert (gradient * step).sum() == pytest.approx((high - low) / 2, rel=1e-4)


def test_interpreted_functions_agree_with_python(backend):
    lines = ["p = q @ q.T * s", "u, r = np.linalg.qr(a * s)", "d = np.linalg.det(p)", "d += u.shape[1]"]
    lines += ["c = np.linalg.cholesky(p)", "e = np.linalg.eigh(p).eigenvalues", "x = np.linalg.lstsq(a.T * s, v)[0]"]
    lines += ["z = np.linalg.svd(a * s, compute_uv=False)", "g = math.gcd(n, 6) + math.comb(9, n) + math.factorial(n)"]
    assert_like_python(wrap_in_loop(lines), list("urdcexzg"), **create_inputs(np.float64))


def test_huge_factorial_is_rejected_before_it_is_computed(notebook):
    with pytest.raises(OverflowError, match="64 bits"):
        notebook.run("import math\nfor n in range(10**9, 10**9 + 1):\n    y = math.factorial(n)")


def test_in_place_functions_agree_with_python(backend):
    lines = ["np.add.at(v, k % 4, s)", "np.subtract.at(a, (k % 3, 1), k)", "q.sort(axis=0)", "k.fill(n)"]
    assert_like_python(wrap_in_loop(lines), **create_inputs(np.float64))


def test_nan_and_ties_are_ordered_as_in_python(backend):
    v = np.array([2, math.nan, 1, 2, -math.inf, 1])
    calls = ["np.sort(v)", "np.argsort(v)", "min(v)", "max(v[1:])", "np.fmax(v, 1.5)", "np.median(v)", "round(n + 0.5)"]
    calls += ["round(2.675 + 0 * n, 2)", "np.searchsorted(np.sort(v), v)", "np.logaddexp(v, v[::-1])"]
    assert_like_python(wrap_in_loop(f"r{n} = {call}" for n, call in enumerate(calls)), v=v)


@pytest.mark.parametrize(
    "source",
    [
        "log = []\nfor i in range(50):\n    if i % 3:\n        log.append(i * 0.5)\nr = np.array(log), len(log)",
        "log = []\nwhile not log or log[-1] < 90:\n    log.append(sum(log[-2:]) + 1)\nr = np.array(log), int(max(log))",
        "log = [v, v * 2]\nfor i in range(4):\n    log.append(log[i] + log[-1])\nr = np.stack(log, 1), np.mean(log, 0)",
        "d = {'x': []}\ndef add(log, x):\n    log.append(x)\nfor x in v:\n    add(d['x'], x)\nr = np.array(d['x'])",
        "r = 0\nfor i in range(4):\n    x = []\n    for j in range(i + 1):\n        x.append(j)\n    r += np.mean(x)",
        "z = []\nfor i in range(4):\n    z.append(i if i < 2 else v[i])\nz.append(7)\nr = 0\nfor x in z:\n    r += x",
        "log = []\nfor i in range(0):\n    log.append(v)\nr = len(log)",
    ],
)
def test_growing_lists_agree_with_python(backend, source):
    assert_like_python(source, ["r"], v=np.array([0.5, 1, 2, 4]))


def test_list_grows_in_later_cells_independently_of_its_copies(notebook, backend):
    notebook.run_python("log = []").run("for i in range(3000):\n    log.append(i)\nearlier = log.copy()")
    notebook.run("for i in range(2):\n    log.append(-1)\n    print(len(log))\nearlier.append(5)")
    assert notebook["log"] == [*range(3000), -1, -1]
    assert notebook["earlier"][-2:] == [2999, 5]
