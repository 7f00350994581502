"""Staged gradients at ties, at 0, in saturation, at the edges of domains, and where a cotangent is 0."""

import math

import numpy as np
import pytest

from netbuilder import workspace

# Each is valid at 0.5, and is NaN or has an infinite derivative at some of SINGULAR_POINTS.
UNARY_FUNCTIONS = [
    "sqrt",
    "cbrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "arcsin",
    "arccos",
    "arctan",
    "sinh",
    "cosh",
    "tanh",
    "arcsinh",
    "arctanh",
    "abs",
    "square",
    "reciprocal",
    "sign",
]
BINARY_FUNCTIONS = [
    "multiply",
    "divide",
    "power",
    "float_power",
    "fmod",
    "remainder",
    "hypot",
    "arctan2",
    "logaddexp",
    "copysign",
    "fmax",
]
ELEMENTWISE_EXPRESSIONS = [
    *(f"np.{name}(x)" for name in UNARY_FUNCTIONS),
    *(f"np.{name}(x, 0.8 * x)" for name in BINARY_FUNCTIONS),
    *("np.arccosh(x + 1)", "x ** 1.5", "x ** -2", "2 ** x"),
]
ROW_EXPRESSIONS = [
    *(f"np.{name}(x, axis=1)" for name in ["prod", "max", "min", "ptp", "mean", "var", "std", "median", "linalg.norm"]),
    *("np.linalg.norm(x, 3, 1)", "np.einsum('ij,ij->i', x, x)", "np.cumsum(np.sort(x), 1)[:, -1] ** 2"),
]
# These leave compiled code when a result is not finite.
GUARDED_EXPRESSIONS = [
    "np.interp(x, [0, 0, 1], [1, 2, 4]).sum(1)",
    "np.linalg.solve(x[:, :, None] * x[:, None] + np.eye(2), x[:, :, None]).sum((1, 2))",
]
SINGULAR_POINTS = [0.0, -0.0, 1.0, -1.0, -2.0, 1e-320, np.inf, -np.inf, np.nan]

# An expression of x, a point, and the derivative there.
DERIVATIVES = [
    ("np.logaddexp(0, x)", 0.0, 0.5),
    ("np.logaddexp(x, x)", 3.0, 1.0),
    ("np.logaddexp(x, 2 * x)", 0.0, 1.5),
    ("np.logaddexp(x, -np.inf)", 1.0, 1.0),
    ("np.logaddexp(0, x)", 800.0, 1.0),
    ("np.logaddexp(0, x)", -50.0, math.exp(-50)),
    ("np.exp(np.logaddexp(x - np.inf, x - np.inf)) + x", 0.0, 1.0),
    ("np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))", 0.0, 0.5),
    ("np.fmax(x, 0) + np.log1p(np.exp(-abs(x)))", 0.0, 0.5),
    ("np.fmin(0, x) - np.log1p(np.exp(-abs(x)))", 0.0, 0.5),
    ("np.fmax(x, np.nan)", 0.0, 1.0),
    ("np.sin(x % (2 * np.pi))", 0.0, 1.0),
    ("np.sin(x % (-2 * np.pi))", 0.0, 1.0),
    ("np.fmod(1.0, x)", 0.1, -9.0),
    ("1 / (1 + np.exp(-x))", -800.0, 0.0),
    ("1 / (1 + np.exp(-x))", 800.0, 0.0),
    ("x / (1 + np.exp(-x))", -800.0, 0.0),
    ("np.tanh(np.exp(x))", 800.0, 0.0),
    ("1 / np.cosh(x)", 800.0, 0.0),
    ("np.exp(-1 / (x * x))", 0.0, 0.0),
    ("np.arctan(np.sinh(x))", 800.0, 0.0),
    ("np.expm1(x)", -50.0, math.exp(-50)),
    ("np.arcsinh(x)", 1e200, 1e-200),
    ("np.arccosh(x)", 1e200, 1e-200),
    ("np.arctan2(x, 1e-200)", 1e-200, 5e199),
    ("np.arctan2(x, 1e200)", 1e200, 5e-201),
    ("np.hypot(x, x) * 1e100", 1e300, 2**0.5 * 1e100),
    ("x * np.log(x)", 1e-310, math.log(1e-310) + 1),
    ("np.hypot(x, x) ** 2 + x", 0.0, 1.0),
    ("np.hypot(x, 0)", 0.0, 0.0),
    ("np.sqrt(x * x)", 0.0, 0.0),
    ("np.sqrt(np.maximum(x, 0))", -1.0, 0.0),
    ("np.sqrt(x * 0)", 2.0, 0.0),
    ("abs(x) ** 1.5", 0.0, 0.0),
    ("x ** (x * 0)", 0.0, 0.0),
    ("x ** (x * 0 + 1)", 0.0, 1.0),
    ("x ** (x * 0 + 2)", -3.0, -6.0),
    ("0.0 ** x", 2.0, 0.0),
    ("np.float_power(x, 0.5)", 4.0, 0.25),
    # A derivative that is really infinite or undefined stays so.
    ("np.sqrt(x)", 0.0, np.inf),
    ("np.sqrt(x)", -0.0, np.inf),
    ("np.sqrt(x)", -1.0, np.nan),
    ("np.log(x)", 0.0, np.inf),
    ("np.cbrt(x)", 0.0, np.inf),
    ("np.arccos(x)", 1.0, -np.inf),
    ("np.arctanh(x)", 1.0, np.inf),
    ("x * x", np.nan, np.nan),
]


def compute_gradients(notebook, losses, arguments):
    """Return the gradient of each loss with respect to `x`, the corresponding argument. All are in one program."""
    lines = []
    for index, (loss, argument) in enumerate(zip(losses, arguments, strict=True)):
        notebook[f"argument{index}"] = np.array(argument)
        lines += [f"x = argument{index} * 1.0", f"gradient{index} = ops.gradients({loss}, x)"]
    notebook.run("\n".join(lines))
    return [np.asarray(notebook[f"gradient{index}"]) for index in range(len(losses))]


def compute_central_differences(loss, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    differences = [eval(loss, {"np": np, "x": x + step}) - eval(loss, {"np": np, "x": x - step}) for step in steps]
    return np.reshape(differences, x.shape) / 2e-6


@pytest.mark.parametrize("shape", [(), (9,)], ids=["scalar", "vector"])
def test_derivatives_at_special_points(notebook, backend, shape):
    losses = [f"np.sum({expression})" for expression, _, _ in DERIVATIVES]
    gradients = compute_gradients(notebook, losses, [np.full(shape, point) for _, point, _ in DERIVATIVES])
    for (expression, point, expected), gradient in zip(DERIVATIVES, gradients, strict=True):
        np.testing.assert_allclose(gradient, np.full(shape, expected), 1e-12, err_msg=f"{expression} at {point}")


@pytest.mark.parametrize(
    ("expressions", "valid_item"),
    [(ELEMENTWISE_EXPRESSIONS, 0.5), (ROW_EXPRESSIONS, [0.5, 0.7]), (GUARDED_EXPRESSIONS, [0.5, 0.7])],
    ids=["items", "rows", "guarded"],
)
def test_unselected_items_contribute_nothing(notebook, backend, expressions, valid_item):
    valid = np.array([valid_item])
    x = np.concatenate([valid, [np.full(valid.shape[1:], point) for point in SINGULAR_POINTS]])
    losses = [f"np.where(np.arange(len(x)) == 0, {expression}, 0).sum()" for expression in expressions]
    for loss, gradient in zip(losses, compute_gradients(notebook, losses, [x] * len(losses)), strict=True):
        np.testing.assert_allclose(gradient[:1], compute_central_differences(loss, valid), 1e-6, 1e-9, err_msg=loss)
        np.testing.assert_array_equal(gradient[1:], 0, err_msg=loss)


def test_reductions_at_ties_and_zeros(notebook, backend):
    cases = [
        ("np.linalg.norm(x) ** 2 + x.sum()", [0.0, 0.0], [1, 1]),
        ("np.linalg.norm(x)", [0.0, 0.0], [0, 0]),
        ("np.linalg.norm(x)", [1e-200, 0.0], [0, 0]),
        ("np.linalg.norm(x, 3)", [0.0, 0.0], [0, 0]),
        ("np.sqrt(x @ x)", [0.0, 0.0], [0, 0]),
        ("x.std()", [2.0, 2.0], [0, 0]),
        ("np.sqrt((x[:, None] - x) ** 2).sum()", [1.0, 3.0], [-2, 2]),
        ("x.max() + np.log(np.exp(x - x.max()).sum())", [1.0, 1.0], [0.5, 0.5]),
        ("np.log(np.exp(x - x.max()).sum()) + x.max()", [1.0, -np.inf], [1, 0]),
        ("x.max() + x.min()", [1.0, 1.0], [1, 1]),
        ("np.median(x)", [1.0, 1.0], [0.5, 0.5]),
        ("x.prod()", [0.0, 3.0], [3, 0]),
        ("x.prod()", [0.0, 0.0], [0, 0]),
    ]
    losses, arguments, expected = zip(*cases, strict=True)
    for loss, actual, reference in zip(losses, compute_gradients(notebook, losses, arguments), expected, strict=True):
        np.testing.assert_allclose(actual, reference, 1e-12, err_msg=loss)


def test_math_functions_of_numbers(notebook, backend):
    notebook.update(math=math)
    losses = ["math.hypot(x, 0, x) ** 2 + x", "math.erf(x)", "math.erfc(x * 1e200)", "math.pow(x, 1)"]
    gradients = compute_gradients(notebook, losses, [0.0, 0.0, 1.0, 0.0])
    np.testing.assert_allclose(gradients, [1, 2 / math.sqrt(math.pi), 0, 1], 1e-12)


def test_guard_inside_a_differentiated_loop(notebook, backend):
    notebook.update(x=np.array([-1.0, 0.0, 16.0]))
    notebook.run("""
        y = x * 1.0
        for step in range(2):
            y = np.where(y > 0, np.sqrt(y), 3 * y)
        gradient = ops.gradients(y.sum(), x)
    """)
    np.testing.assert_allclose(np.asarray(notebook["gradient"]), [9, 9, 1 / 32])


@pytest.mark.parametrize("weight_shape", [(5,), (5, 3)])
def test_masked_rows_with_missing_features_do_not_affect_training(notebook, any_backend, weight_shape):
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(40, 5)), rng.normal(size=(40, *weight_shape[1:]))
    features[3, 1], features[17, 0] = np.nan, np.inf
    is_complete = np.isfinite(features).all(1)
    expected, x, y = np.zeros(weight_shape), features[is_complete], targets[is_complete]
    for _ in range(20):
        expected -= 0.01 * 2 * x.T @ (x @ expected - y)
    notebook.update(features=features, targets=targets, is_complete=is_complete, w=np.zeros(weight_shape))
    notebook.run("""
        for step in range(20):
            loss = np.where(is_complete, ((features @ w - targets) ** 2).T, 0).sum()
            w -= 0.01 * ops.gradients(loss, w)
    """)
    np.testing.assert_allclose(np.asarray(notebook["w"]), expected, 1e-10)
    assert any_backend not in ("jit", "gpu") or workspace.explain(notebook.program).interpreted_in_loops == []
