"""Compiled array code returns NumPy's results, for static and for dynamic sizes."""

import random

import numpy as np
import pytest
from cell_comparison import assert_like_python, assert_same_value, run_in_python
from generated import SEEDS

from netbuilder import workspace

DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float32", "float64"]
SPECIAL_VALUES = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-40, 1e-310, 88.5, -100.0, 700.0, 1e30, 0.5, 2.5]


pytestmark = pytest.mark.usefixtures("compiler")


def sample_array(seed, shape, dtype="float32"):
    rng = np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(rng.integers(-16, 17, shape) / 4, dtype)
    low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[kind]
    return np.asarray(rng.integers(low, high, shape), dtype)


def assert_expressions_match_numpy(expressions, **inputs):
    """Assert that each expression that NumPy accepts is compiled and has NumPy's result. Returns their number."""
    lines = []
    for index, expression in enumerate(expressions):
        line = f"r{index} = {expression}"
        try:
            result = run_in_python(line, **inputs)[f"r{index}"]
        except (TypeError, ValueError, IndexError, OverflowError):
            continue
        if getattr(result, "dtype", None) != np.float16:
            lines.append(line)
    program = assert_like_python("\n".join(lines), **inputs)
    assert workspace.explain(program).interpreted == []
    return len(lines)


@pytest.mark.parametrize("seed", range(24))
def test_binary_operators_promote_and_broadcast(seed):
    generator = random.Random(seed)
    left, right = DTYPES[seed % 8], generator.choice(DTYPES)
    shapes = generator.choice([[(3, 19), (19,)], [(5, 1), (1, 9)], [(40,), ()], [(2, 1, 3), (4, 1)], [(0, 3), (1, 3)]])
    a, b = sample_array(seed, shapes[0], left), sample_array(seed + 1, shapes[1], right)
    divisor = np.where(b == 0, np.ones_like(b), b)
    mixes_signedness = np.result_type(a, b).kind == "f" and "f" not in (a.dtype.kind, b.dtype.kind)
    comparisons = [] if mixes_signedness else ["<", ">=", "==", "!="]
    expressions = [f"a {op} b" for op in ["+", "-", "*", "/", "&", "|", "^", "<<", ">>", *comparisons]]
    expressions += ["a // divisor", "a % divisor", "a + 1", "2.5 * a", "a // 4", "a % -3", "7 - a", "a / 2", "a > 1.5"]
    expressions += ["np.maximum(a, b)", "np.minimum(a, 1)", "np.where(a > 0, a, b)", "np.logical_xor(a, b)"]
    if left != "bool":
        expressions += ["a ** 2", "a ** abs(b)"]
    assert assert_expressions_match_numpy(expressions, a=a, b=b, divisor=divisor) > 10


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary_functions_and_casts(dtype):
    names = [
        "negative",
        "abs",
        "sign",
        "square",
        "floor",
        "ceil",
        "rint",
        "trunc",
        "isnan",
        "isinf",
        "isfinite",
        "invert",
        "logical_not",
    ]
    casts = [f"abs(a).astype(np.{target})" for target in DTYPES]
    assert (
        assert_expressions_match_numpy(
            [*(f"np.{name}(a)" for name in names), *casts, "a.clip(1, 3)"], a=sample_array(0, (3, 7), dtype)
        )
        > 10
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "log2", "tanh", "sqrt", "sin", "cos"])
def test_math_functions_are_accurate_over_the_whole_range(notebook, name, dtype):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        x = np.concatenate(
            [SPECIAL_VALUES, rng.normal(size=999) * 10.0 ** rng.integers(-8, 3, 999), 2.0 ** rng.uniform(-140, 120, 99)]
        )
        notebook["x"] = x = x.astype(dtype)
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    info = np.finfo(dtype)
    actual = np.asarray(notebook.run(f"y = np.{name}(x)")["y"])
    np.testing.assert_allclose(actual, expected, rtol=5 * info.eps, atol=2 * info.smallest_subnormal)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nan_and_infinity_propagate(dtype):
    a = np.array([x for x in SPECIAL_VALUES if x not in (1e-40, 1e-310, 1e30)], dtype)
    pairs = [f"a[:, None] {op} a" for op in ["+", "*", "/", "//", "%", "<", "==", "!="]]
    others = [
        "np.maximum(a[:, None], a)",
        "np.minimum(a[:, None], a)",
        "a.max()",
        "a.min()",
        "a.argmax()",
        "a.argmin()",
    ]
    assert_expressions_match_numpy([*pairs, *others, "np.sign(a)", "a.astype(bool)", "a[:6].sum()"], a=a)


@pytest.mark.parametrize("seed", range(16))
def test_reductions(seed):
    generator = random.Random(seed)
    shape = [generator.choice([1, 2, 3, 10, 37, 130]) for _ in range(seed % 3 + 1)]
    shape[0] = 0 if seed == 7 else shape[0]
    axes = [None, 0, -1, (0, -1), 1]
    names = ["sum", "min", "max", "any", "all", "argmax", "argmin", "mean", "var", "std", "prod"]
    expressions = [
        f"a.{name}(axis={generator.choice(axes)}, keepdims={generator.random() < 0.3})"
        for name in names
        for _ in (0, 1)
    ]
    a = sample_array(seed, shape, generator.choice(["float32", "float64", "int32", "bool"]))
    a = np.sign(a) if a.dtype.kind == "f" and seed % 2 else a
    expressions = [x for x in expressions if "prod" not in x or seed % 2]
    assert (
        assert_expressions_match_numpy(
            [*expressions, "(a * a).sum(0) + a.max(0)", "a - a.mean(-1, keepdims=True)"], a=a
        )
        > 5
    )


def test_long_float32_sum_is_accurate(notebook):
    notebook["x"] = np.full(1 << 22, 0.1, np.float32)
    assert float(notebook.run("total = x.sum()")["total"]) == pytest.approx(0.1 * (1 << 22), rel=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_matmuls(seed):
    generator = random.Random(seed)
    if seed < 2:  # large enough to be packed
        m, k, n = 190, 150, 170
        dtype = ["float32", "float64"][seed]
    else:
        m, k, n = (generator.choice([0, 1, 2, 3, 7, 8, 10, 17, 32, 50, 100]) for _ in range(3))
        dtype = generator.choice(["float32", "float32", "float64", "int32"])
    shapes = {
        "a": (m, k),
        "b": (k, n),
        "at": (k, m),
        "bt": (n, k),
        "v": (k,),
        "c": (n,),
        "t": (2, m, k),
        "s": (3, 1, k, n),
    }
    inputs = {name: sample_array([seed, index], shape, dtype) for index, (name, shape) in enumerate(shapes.items())}
    matmuls = [
        "a @ b",
        "at.T @ b",
        "a @ bt.T",
        "(at.T @ bt.T).T",
        "np.maximum(a @ b + c, 0)",
        "a @ v",
        "v @ b",
        "at.T @ v",
    ]
    assert_expressions_match_numpy(
        [*matmuls, "v @ bt.T", "v @ v", "t @ b", "t @ s", "np.dot(t, s)", "(a + 1) @ b[:, ::-1]", "bt.T + b"], **inputs
    )


def test_large_matmuls_with_a_vector():
    a, u, v = sample_array(0, (600, 500)), sample_array(1, 600), sample_array(2, 500)
    assert_expressions_match_numpy(
        ["a @ v", "u @ a", "a.T @ u", "v @ a.T", "a @ v[:, None]", "u[None] @ a", "a @ a[:1].T", "(a @ a.T)[0]"],
        a=a,
        u=u,
        v=v,
    )


def generate_index_expression(generator, shape):
    def generate_bound():
        return generator.choice(["", "", "i", "-j", generator.randint(-6, 6)])

    def generate_item(size):
        slices = [
            f"{generate_bound()}:{generate_bound()}{generator.choice(['', '', ':2', ':-1', ':-2', ':j', ':-j'])}"
        ] * 3
        return generator.choice([*slices, ":", "i", "-1", "indices", "indices[:, None]", "[1, 0, 1]", f"masks[{size}]"])

    items = [generate_item(size) for size in shape[: generator.randint(1, len(shape))]]
    for extra in ("None", "..."):
        if generator.random() < 0.25:
            items.insert(generator.randint(0, len(items)), extra)
    return ", ".join(items)


def make_indexing_inputs(seed):
    masks = {size: np.arange(size) % 2 == 0 for size in (4, 5, 11)}
    return {
        "a": sample_array(seed, (4, 5, 11)),
        "indices": np.array([2, -1, 0], np.int32),
        "masks": masks,
        "i": np.int64(1),
    }


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_indexing(seed):
    generator = random.Random(seed)
    inputs = make_indexing_inputs(seed)
    lines = ["j = int(a.size > 0) + 1", "i = int(indices[0]) - 1"]
    for index in range(10):
        key = generate_index_expression(generator, (4, 5, 11))
        change = generator.choice([f"= r{index} * 2", "= 3", "+= 1", f"-= r{index}.sum()"])
        code = f"r{index} = a[{key}].copy()\na[{key}] {change}"
        try:
            run_in_python("\n".join([*lines, code]), **inputs)
        except IndexError:
            continue
        lines.append(code)
    program = assert_like_python("\n".join([*lines, "b = a[a > 0]", "a[a < -1] = 0", "c = a[a[..., 0] > 0]"]), **inputs)
    assert workspace.explain(program).interpreted == []


def test_dynamic_sizes_inside_a_loop(notebook):
    source = """
        total = np.zeros(20)
        for n in range(0, 44):
            rows = a[:n]
            matmuls = np.tanh(rows @ w) @ w.T[:, : n % 13]
            gram = rows.T @ rows
            total += gram.sum(0) + rows.sum(0) + matmuls.sum() + (rows * rows).sum(1).sum()
            flat = rows.reshape(-1)[::3]
    """
    program = assert_like_python(source, a=sample_array(0, (43, 20), "float64"), w=sample_array(1, (20, 9), "float64"))
    assert len(workspace.explain(program).compiled) == 1


def test_a_size_that_differs_between_runs_compiles_only_once_more(notebook):
    workspace.FeedBlob("x", np.ones((3, 4)))
    program = notebook.build("y = (x * 2).sum(0)")
    sources = set()
    for rows in range(3, 12):
        workspace.FeedBlob("x", x := sample_array(rows, (rows, 4), "float64"))
        workspace.RunPlan(program)
        assert_same_value(notebook["y"], (x * 2).sum(0))
        sources.add(workspace.explain(program).source)
    assert len(sources) == 2


def test_swapped_buffers_keep_their_values():
    source = """
        a, b, c = x + 0, x * 2, x * 3
        for i in range(7):
            a, b, c = b, c + a, a
            d = a.copy()
            if i % 2:
                a = a.reshape(6, 4).T.reshape(4, 6) + 1
            e = b.reshape(-1).copy()
            c = c[::-1] - c
            e[1:] = e[:-1]
    """
    assert_like_python(source, x=sample_array(0, (4, 6), "float64"))
