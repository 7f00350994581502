"""Exported functions on exact cases, boundary values, NaN and infinities."""

import itertools
import math

import numpy as np
import pytest
from exported import create_runner, export_cell, list_op_types

from netbuilder import core
from netbuilder.onnx import export
from netbuilder.tensor_ir import primitives
from netbuilder.workspace import Workspace

FLOAT_TYPES = [np.float32, np.float64]
INTEGER_TYPES = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
UFUNCS = {primitive.name for primitive in primitives.UFUNCS}
COMPARISONS = sorted(primitive.name for primitive in primitives.COMPARISONS)
BITWISE_UFUNCS = {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}


@pytest.fixture(autouse=True)
def ignore_float_errors():
    with np.errstate(all="ignore"):
        yield


def run_exported(expression, **inputs):
    model = export_cell(f"import math\nresult = {expression}", ["result"], **inputs)
    return create_runner(model)(**inputs)[0]


def evaluate_in_numpy(expression, **inputs):
    return eval(expression, {"np": np, **inputs})


def make_pairs(values):
    return dict(zip("ab", (grid.ravel() for grid in np.meshgrid(values, values)), strict=True))


def make_float_boundaries(dtype, random_value_count):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    extremes = [0, limits.smallest_subnormal, limits.tiny, limits.eps, limits.max / 2, limits.max, np.inf]
    near_one = [0.5, 1 - limits.epsneg, 1, 1 + limits.eps, 1.5, 2, 2.5, 3]
    overflow_edges = [8.6, 88.5, 89.3, 104, 709.7, 710.4, 711, 745, 2**23 + 1, 2**52 + 1, 1e22]
    angles = np.arange(1, 9) * np.pi / 4
    random_values = [*np.exp(rng.uniform(-30, 30, random_value_count)), *rng.uniform(0, 1, random_value_count)]
    magnitudes = np.array([*extremes, *near_one, *overflow_edges, *angles, *random_values, 100 * np.pi])
    return np.array([*magnitudes, *-magnitudes, np.nan]).astype(dtype)


def assert_same_zero_signs(actual, expected):
    is_zero = (actual == 0) & (expected == 0)
    np.testing.assert_array_equal(np.signbit(actual[is_zero]), np.signbit(expected[is_zero]))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("name", [*sorted(UFUNCS - BITWISE_UFUNCS), "floor_divide", "remainder", "sign", "heaviside"])
def test_float_ufunc_matches_numpy_at_boundaries(name, dtype):
    function, limits = getattr(np, name), np.finfo(dtype)
    inputs = {"a": make_float_boundaries(dtype, 500)}
    if function.nin == 2:
        inputs = make_pairs(make_float_boundaries(dtype, 5))
    actual, expected = run_exported(f"np.{name}({', '.join(inputs)})", **inputs), function(*inputs.values())
    np.testing.assert_allclose(actual, expected, rtol=8 * limits.eps, atol=256 * limits.smallest_subnormal, strict=True)
    if name not in ("maximum", "minimum"):  # NumPy leaves the order of 0.0 and -0.0 unspecified
        assert_same_zero_signs(actual, expected)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_logarithm_of_a_power_of_its_base_is_exact(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    np.testing.assert_array_equal(run_exported("np.log2(x)", x=np.ldexp(dtype(1), exponents)), exponents)
    exponents = np.arange(-int(np.log10(limits.max)) + 1, int(np.log10(limits.max)) + 1)
    powers = np.array([float(f"1e{exponent}") for exponent in exponents], dtype)
    np.testing.assert_array_equal(run_exported("np.log10(x)", x=powers), exponents)


def test_digit_count_is_correct_on_both_sides_of_a_power_of_ten():
    numbers = np.array([10**exponent + offset for exponent in range(1, 15) for offset in (-1, 0, 1)])
    digit_counts = [len(str(number)) for number in numbers]
    np.testing.assert_array_equal(run_exported("np.floor(np.log10(x)) + 1", x=numbers), digit_counts)
    assert run_exported("math.floor(math.log10(x))", x=np.int64(1000)) == 3


@pytest.mark.parametrize(("dtype", "root_limit"), [(np.float32, 256), (np.float64, 200_000)])
def test_cube_root_of_a_perfect_cube_is_exact(dtype, root_limit):
    roots = np.arange(-root_limit, root_limit) * np.array([[1], [2.0**-30], [2.0**30]])
    np.testing.assert_array_equal(run_exported("np.cbrt(x)", x=(roots * roots * roots).astype(dtype)), roots)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_hypot_of_a_pythagorean_triple_is_exact(dtype):
    m, n = make_pairs(np.arange(60, dtype=dtype)).values()
    np.testing.assert_array_equal(run_exported("np.hypot(a, b)", a=m * m - n * n, b=2 * m * n), m * m + n * n)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("np.sin(x)", [0, np.pi / 2, -np.pi / 2], [0, 1, -1]),
        ("np.cos(x)", [0, np.pi, 2 * np.pi], [1, -1, 1]),
        ("np.arcsin(x)", [0, 1, -1], [0, np.pi / 2, -np.pi / 2]),
        ("np.arccos(x)", [1, 0, -1], [0, np.pi / 2, np.pi]),
        ("np.arctan(x)", [0, 1, np.inf], [0, np.pi / 4, np.pi / 2]),
        ("np.arctan2(x, x)", [0, 5, -5], [0, np.pi / 4, -3 * np.pi / 4]),
        ("np.exp(x) + np.cosh(x)", [0], [2]),
        ("np.log(x) + np.arccosh(x)", [1], [0]),
        ("np.exp2(x)", [-3, 0, 10], [0.125, 1, 1024]),
        ("np.power(10, x)", [0, 3, 7], [1, 1e3, 1e7]),
        ("np.tanh(x)", [0, 20, -np.inf], [0, 1, -1]),
    ],
)
def test_special_point_is_exact(expression, arguments, expected, dtype):
    np.testing.assert_array_equal(run_exported(expression, x=np.array(arguments, dtype)), np.array(expected, dtype))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("name", ["tanh", "sin", "cos"])
def test_bounded_function_stays_in_its_range(name, dtype):
    assert abs(run_exported(f"np.{name}(x)", x=np.linspace(-20, 20, 200_001, dtype=dtype))).max() <= 1


def test_erf_matches_the_math_module():
    run = create_runner(export_cell("import math\nresult = math.erf(x)", ["result"], x=np.float64(1)))
    arguments = [0, 1e-300, 1e-9, -0.5, 2, 5.9]
    np.testing.assert_allclose([run(x=np.float64(x))[0] for x in arguments], list(map(math.erf, arguments)), rtol=4e-15)
    assert [run(x=np.float64(x))[0] for x in (6, -30, np.inf)] == [1, -1, 1]


@pytest.mark.parametrize("operands", ["a, b", "a, 1.0", "1.0, a", "a, -0.0", "-0.0, a", "a * a + 1, -0.0"])
@pytest.mark.parametrize("condition", ["mask", "mask[:, :1]", "mask[0, 0]", "mask[1, 0]"])
def test_where_preserves_negative_zero(condition, operands):
    inputs = {"mask": np.eye(2, dtype=bool), "a": np.array([[-0.0, 0.0], [-0.0, -0.0]]), "b": np.full((2, 2), -0.0)}
    expression = f"1 / np.where({condition}, {operands}) + 0 * b"
    np.testing.assert_array_equal(run_exported(expression, **inputs), evaluate_in_numpy(expression, **inputs))


def test_adding_zero_clears_the_sign_of_zero():
    assert run_exported("1 / (x * 2 + 0.0)", x=np.array([-0.0])) == np.inf


def assert_all_match_numpy(expressions, **inputs):
    names = [f"result_{index}" for index in range(len(expressions))]
    source = "\n".join(f"{name} = {expression}" for name, expression in zip(names, expressions, strict=True))
    results = create_runner(export_cell(source, names, **inputs))(**inputs)
    for expression, actual in zip(expressions, results, strict=True):
        expected = np.asarray(evaluate_in_numpy(expression, **inputs))
        np.testing.assert_array_equal(actual, expected, strict=True, err_msg=expression)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integer_functions_match_numpy_at_boundaries(dtype):
    limits = np.iinfo(dtype)
    powers = [sign * 2**bit + offset for bit in (0, 3, 6, 15, 24, 31, 32, 53) for sign in (1, -1) for offset in (0, 1)]
    values = [
        x for x in (limits.min, limits.min + 1, limits.max - 1, limits.max, *powers) if limits.min <= x <= limits.max
    ]
    inputs = make_pairs(np.array(values, dtype))
    binary = [*COMPARISONS, *BITWISE_UFUNCS - {"invert"}, "add", "subtract", "multiply", "maximum", "minimum"]
    expressions = [f"np.{name}(a, b)" for name in binary]
    expressions += [f"np.{name}(a, b + (b == 0))" for name in ("floor_divide", "remainder", "fmod")]
    expressions += ["~a", "-a", "abs(a)", "np.sign(a)"]
    expressions += [f"a.astype(np.{target.__name__})" for target in [*INTEGER_TYPES, *FLOAT_TYPES, np.bool]]
    reductions = (
        ["sum", "cumsum"] if dtype == np.uint64 else ["sum", "cumsum", "max", "min", "argmax", "argmin", "sort"]
    )
    for name, axis in itertools.product(reductions, (0, 1)):
        expressions += [f"np.{name}(np.stack([a, b] * {count}, 1 - {axis}), 1 - {axis})" for count in (1, 9)]
    assert_all_match_numpy(expressions, **inputs)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_float_reductions_match_numpy_on_nonfinite_values(dtype):
    rows = np.array(list(itertools.product([np.nan, np.inf, -np.inf, 0, -2], repeat=3)), dtype)
    names = ["sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all", "cumsum", "sort", "median"]
    expressions = [f"np.{name}({operands})" for name in names for operands in ("x, 1", "x.T, 0", "np.tile(x, 8), 1")]
    assert_all_match_numpy([*expressions, "x @ x.T", "x.astype(bool)", "np.argsort(x, kind='stable')"], x=rows)


def test_long_float32_sum_is_accurate():
    x = np.full((1, 1, 1000, 2000), 0.1, np.float32)
    np.testing.assert_allclose(run_exported("x.sum()", x=x), 2e5, rtol=1e-6)
    net = core.Net("pool")
    net.AveragePool("x", "y", global_pooling=True)
    np.testing.assert_allclose(create_runner(export(net, {"x": x}))(x=x)[0].item(), 0.1, rtol=1e-6)


WINDOWS = [
    {"kernel": 2, "stride": 2},
    {"kernel": 3, "pad": 1},
    {"kernel": 3, "stride": 2, "legacy_pad": 3},
    {"kernel": 2, "dilation": 2},
    {"kernel": 2, "dilation": 7, "pad": 1},  # the only window contains only padding
    {"kernel": 2, "order": "NHWC"},
    {"global_pooling": True},
]


def make_images(shape, dtype):
    """Return finite images, and images with special values at several densities."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    finite = rng.integers(-4, 5, shape).astype(dtype)
    specials = [(np.nan, 0.02), (np.nan, 1), (np.inf, 0.1), (-np.inf, 0.8), (-np.inf, 1)]
    images = [np.where(rng.random(shape) < density, value, finite) for value, density in specials]
    mixture = np.array([np.nan, np.inf, -np.inf, limits.smallest_subnormal], dtype)
    return [finite, *images, rng.choice(mixture, shape, p=[0.02, 0.08, 0.8, 0.1])]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(
    ("op_type", "shape", "dtype", "activation"),
    [
        ("MaxPool", (2, 16, 6, 6), np.float32, "Relu"),
        ("MaxPool", (2, 16, 6, 6), np.float32, "Copy"),
        ("MaxPool", (2, 3, 6, 6), np.float32, "Relu"),
        ("MaxPool", (2, 3, 6, 6), np.float32, "Tanh"),
        ("MaxPool", (2, 3, 6), np.float32, "Copy"),
        ("MaxPool", (1, 2, 6, 6, 6), np.float32, "Copy"),
        ("MaxPool", (2, 3, 6, 6), np.float64, "Copy"),
        ("AveragePool", (2, 16, 6, 6), np.float32, "Copy"),
        ("AveragePool", (2, 3, 6), np.float32, "Copy"),
    ],
)
def test_pool_matches_the_interpreter_on_nonfinite_values(op_type, shape, dtype, activation, window):
    net, images = core.Net("pool"), make_images(shape, dtype)
    if op_type == "MaxPool":
        images += [np.full(shape, extreme, dtype) for extreme in (np.finfo(dtype).min, np.finfo(dtype).max)]
    getattr(net, op_type)(getattr(net, activation)("x"), "y", **window)
    run, reference = create_runner(export(net, {"x": images[0]})), Workspace("numpy")
    tolerance = 0 if op_type == "MaxPool" and activation != "Tanh" else 1e-6
    for x in images:
        reference.feed("x", x)
        reference.run(net)
        np.testing.assert_allclose(run(x=x)[0], reference.fetch("y"), rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("filter_count", [3, 16])
def test_nan_pixel_affects_only_its_own_outputs_in_fused_layers(filter_count):
    net, x = core.Net("layers"), np.ones((1, 3, 6, 6), np.float32)
    filters = net.Const(np.ones((filter_count, 3, 1, 1), np.float32))
    net.MaxPool(net.Relu(net.Conv(["x", filters], kernel=1)), "y", kernel=2, stride=2)
    model = export(net, {"x": x})
    x[0, 1, 2, 5] = np.nan
    expected = np.full((1, filter_count, 3, 3), 3.0)
    expected[:, :, 1, 2] = np.nan
    np.testing.assert_array_equal(create_runner(model)(x=x)[0], expected)
    assert ("If" in list_op_types(model.graph)) == (filter_count == 3)


def test_convolution_of_tanh_matches_numpy():
    net, x = core.Net("layers"), np.linspace(-10, 10, 16, dtype=np.float32).reshape(1, 1, 4, 4)
    net.Conv([net.Tanh("x"), net.Const(np.full((1, 1, 1, 1), 2, np.float32))], "y", kernel=1)
    np.testing.assert_allclose(create_runner(export(net, {"x": x}))(x=x)[0], 2 * np.tanh(x), rtol=1e-6)


def test_exported_gradient_ignores_the_branch_that_is_not_selected():
    source = """
from netbuilder.control import ops
hidden = x @ np.eye(2)
result = ops.gradients(np.where(x > 0, np.sqrt(hidden), 0).sum(), x)
"""
    x = np.array([[4.0, 0.0], [-1.0, 16.0]])
    np.testing.assert_array_equal(create_runner(export_cell(source, ["result"], x=x))(x=x)[0], [[0.25, 0], [0, 0.125]])
