"""Compiled code returns NumPy's results at infinities, NaN, signed zeros and the limits of a dtype."""

import math

import numpy as np
import pytest
from cell_comparison import assert_like_python, run_in_python

from netbuilder import workspace
from netbuilder.tracing.numpy_rules.elementwise import UFUNC_NAMES

pytestmark = pytest.mark.usefixtures("compiler")

# NumPy does not specify which of two zeros these return.
UNSPECIFIED_ZERO_SIGN = ("maximum", "minimum", "fmax", "fmin")


def make_operand_pairs(dtype):
    limits = np.finfo(dtype)
    magnitudes = np.array([0, limits.smallest_subnormal, 0.5, 1, 2, 3, 100, 800, limits.max, np.inf], dtype)
    values = np.concatenate([magnitudes, -magnitudes, np.array([np.nan], dtype)])
    return {"x": np.repeat(values, values.size), "y": np.tile(values, values.size)}


def assert_compiled_like_numpy(notebook, source, expressions, inputs):
    """Compare the results of `source`, which assigns `expressions[n]` to `result<n>`."""
    expected = run_in_python(f"import math\n{source}", **inputs)
    notebook.update({name: array.copy() for name, array in inputs.items()}, math=math)
    notebook.run(source)
    assert workspace.explain(notebook.program).interpreted == []
    for index, expression in enumerate(expressions):
        actual, reference = (np.asarray(namespace[f"result{index}"]) for namespace in (notebook, expected))
        limits = np.finfo(inputs["x"].dtype)
        tolerances = {"rtol": 8 * limits.eps, "atol": 2 * limits.smallest_subnormal}
        np.testing.assert_allclose(actual, reference, **tolerances, err_msg=expression, strict=True)
        if not any(name in expression for name in UNSPECIFIED_ZERO_SIGN):
            is_zero = reference == 0
            np.testing.assert_array_equal(np.signbit(actual[is_zero]), np.signbit(reference[is_zero]), expression)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_arrays(notebook, dtype):
    ufuncs = [getattr(np, name) for name in UFUNC_NAMES]
    float_ufuncs = [ufunc for ufunc in ufuncs if any(loop.startswith("d") for loop in ufunc.types)]
    expressions = [f"np.{ufunc.__name__}({'x' if ufunc.nin == 1 else 'x, y'})" for ufunc in float_ufuncs]
    expressions += ["np.float_power(x, 0.5)", "x ** 0.5", "x ** y[2]", "x ** y[2:3]", "np.float_power(x, y[2])"]
    expressions += ["np.median(x[None], axis=0)", "np.median(np.stack([x, y]), axis=0)"]
    expressions += ["np.cumsum(np.stack([x, y]), axis=0)", "np.cumsum(-0.0 * np.isfinite(x))"]
    source = "\n".join(f"result{index} = {expression}" for index, expression in enumerate(expressions))
    assert_compiled_like_numpy(notebook, source, expressions, make_operand_pairs(dtype))


def test_scalar_power_differs_from_the_ufunc_as_in_numpy(notebook):
    expressions = ["x[i] ** 0.5", "x[i] ** y[i]", "np.power(x[i], 0.5)", "np.power(x[i], y[i])"]
    expressions += ["math.pow(x[0], 0.5)", "float(x[0]) ** 0.5"]
    lines = [f"result{index} = np.zeros(3)" for index in range(len(expressions))]
    lines.append("for i in range(3):")
    lines += [f"    result{index}[i] = {expression}" for index, expression in enumerate(expressions)]
    inputs = {"x": np.array([-0.0, -np.inf, 2.0]), "y": np.full(3, 0.5)}
    assert_compiled_like_numpy(notebook, "\n".join(lines), expressions, inputs)


@pytest.mark.parametrize(
    "matmul", ["a @ m[i : i + 200]", "a @ m.T[:, i : i + 200].T", "m[i : i + 200].T @ a", "a[:2] @ m[i : i + 200]"]
)
def test_matmul_whose_inner_size_is_static_in_one_operand(matmul):
    rng = np.random.default_rng(0)
    inputs = {"a": rng.normal(size=(120, 200)), "m": rng.normal(size=(203, 180))}
    if matmul.startswith("m"):
        inputs["a"] = inputs["a"].T.copy()
    program = assert_like_python(f"for i in range(3):\n    z = {matmul}", **inputs)
    assert workspace.explain(program).interpreted_in_loops == []
