"""The accuracy of the math functions on vectors, and the independence of their lanes."""

import functools
import math

import numpy as np
import pytest
from cell_comparison import assert_like_python

from netbuilder.jit.kernels.elementwise import emit_fmod
from netbuilder.jit.llvm.arithmetic import Arithmetic
from netbuilder.jit.llvm.builder import Builder
from netbuilder.jit.llvm.loops import emit_loop
from netbuilder.jit.llvm.values import make_constant
from netbuilder.jit.llvm.vector_math.functions import emit_math_function
from netbuilder.jit.runtime.engine import MachineCode

SAMPLE_SIZE = 6000
FLOAT_DTYPES = ["float32", "float64"]
# For each function, its reference and its largest error in ULP. Below 1, a representable result is exact.
REFERENCES = {
    "exp": (np.exp, 1.5),
    "exp2": (np.exp2, 1.5),
    "expm1": (np.expm1, 2.5),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 2),
    "tanh": (np.tanh, 3.5),
    "log": (np.log, 1.5),
    "log2": (np.log2, 0.99),
    "log10": (np.log10, 0.99),
    "log1p": (np.log1p, 2),
    "asinh": (np.arcsinh, 3),
    "acosh": (np.arccosh, 3),
    "atanh": (np.arctanh, 3),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tan": (np.tan, 4),
    "asin": (np.arcsin, 2.5),
    "acos": (np.arccos, 2),
    "atan": (np.arctan, 2.5),
    "atan2": (np.arctan2, 2.5),
    "pow": (np.power, 0.99),
    "cbrt": (np.cbrt, 0.99),
    "hypot": (np.hypot, 1.5),
    "fmod": (np.fmod, 0),
    "erf": (np.vectorize(math.erf, [float]), 3),
    "erfc": (np.vectorize(math.erfc, [float]), 5),
}


def map_lanes(emit_element, arrays, lanes, result_dtype=None):
    """Return `emit_element(ops, *operands)` for each vector of `arrays`, whose length is a multiple of `lanes`."""
    result = np.empty(len(arrays[0]), result_dtype or arrays[0].dtype)
    builder = Builder()
    ops = Arithmetic(builder)
    pointers = [builder.assign(f"inttoptr i64 {array.ctypes.data} to ptr") for array in (*arrays, result)]
    for index in emit_loop(builder, 0, len(result), lanes):
        addresses = [
            builder.compute_address(pointer, array.dtype, index)
            for pointer, array in zip(pointers, (*arrays, result), strict=True)
        ]
        with ops.use_vector_math():
            value = emit_element(ops, *(builder.load(address, arrays[0].dtype, lanes) for address in addresses[:-1]))
        builder.store(value, addresses[-1])
    lines = ["define i64 @run(ptr %frame, i64 %entry) #0 {", *builder.prologue, *builder.lines, "ret i64 0", "}"]
    lines += [*builder.declarations, "attributes #0 = { nounwind }", '!0 = !{!"branch_weights", i32 2000, i32 1}']
    code = MachineCode("\n".join(lines))
    code.run(None, 0)
    return result


def list_special_values(dtype):
    info = np.finfo(dtype)
    magnitudes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, np.pi, 1000, info.max, np.inf]
    return np.array([*magnitudes, *np.negative(magnitudes), np.nan], dtype)


def sample_floats(seed, dtype):
    """Return a mixture of all bit patterns, moderate numbers, integers, and numbers near 1 and multiples of pi / 2."""
    rng = np.random.default_rng(seed)
    size = SAMPLE_SIZE
    candidates = [
        np.frombuffer(rng.bytes(size * np.dtype(dtype).itemsize), dtype),
        rng.normal(size=size) * 10.0 ** rng.integers(-8, 4, size),
        rng.uniform(-3, 3, size),
        rng.integers(-40, 40, size),
        1 + rng.normal(size=size) * 10.0 ** rng.integers(-8, 0, size),
        np.rint(2.0 ** rng.uniform(0, 42, size)) * (np.pi / 2),
    ]
    with np.errstate(invalid="ignore"):
        return np.choose(rng.integers(0, len(candidates), size), candidates).astype(dtype)


def sample_operands(seed, dtype, operand_count):
    """Return samples that start with all pairs of special values."""
    operands = [sample_floats(seed + index, dtype) for index in range(operand_count)]
    for operand, grid in zip(operands, np.meshgrid(*[list_special_values(dtype)] * 2), strict=False):
        operand[: grid.size] = grid.ravel()
    return operands


def measure_errors(actual, reference, operands):
    """Return the errors in ULP. A NaN, an infinity or the sign of a zero that differs has an infinite error."""
    with np.errstate(all="ignore"):
        exact = reference(*(operand.astype(np.longdouble) for operand in operands))
        rounded = exact.astype(actual.dtype)
        spacing = np.spacing(np.minimum(abs(rounded), np.finfo(actual.dtype).max * 0.75))
        errors = np.nan_to_num(abs(actual - exact) / spacing, nan=np.inf)
    errors[(actual == rounded) | (np.isnan(actual) & np.isnan(rounded))] = 0
    errors[(rounded == 0) & (np.signbit(actual) != np.signbit(rounded))] = np.inf
    return errors


def assert_accurate(actual, reference, operands, max_error):
    errors = measure_errors(actual, reference, operands)
    worst = errors.argmax()
    if np.finfo(np.longdouble).nmant == np.finfo(actual.dtype).nmant and max_error:
        max_error += 1  # the reference has an error too
    assert errors[worst] <= max_error, f"got {actual[worst]} for {[operand[worst] for operand in operands]}"


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("name", REFERENCES)
def test_function_is_accurate_whatever_the_other_lanes_are(name, dtype):
    reference, max_error = REFERENCES[name]
    operands = sample_operands(0, dtype, getattr(reference, "nin", 1))
    emit_element = functools.partial(emit_math_function, name)
    actual = map_lanes(emit_element, operands, lanes=8)
    assert_accurate(actual, reference, operands, max_error)
    np.testing.assert_array_equal(map_lanes(emit_element, operands, lanes=1), actual)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("exponent", [-1, -2, -7, 5, 12, 31, -0.5, 1.5, -2.5])
def test_constant_power_is_accurate(exponent, dtype):
    def emit_power(ops, base):
        return emit_math_function("pow", ops, base, make_constant(exponent, base.dtype, base.lanes))

    operands = sample_operands(1, dtype, 1)
    assert_accurate(map_lanes(emit_power, operands, lanes=8), lambda x: np.power(x, exponent), operands, 0.99)


def sample_integers(seed, dtype, bit_count):
    """Return integers of up to `bit_count` bits, after all pairs of the limits of `dtype` and of small numbers."""
    rng = np.random.default_rng(seed)
    info = np.iinfo(dtype)
    shifts = rng.integers(info.bits - bit_count, info.bits, (2, 1024)).astype(dtype)
    operands = rng.integers(info.min, info.max, (2, 1024), dtype) >> shifts
    special_values = np.array([info.min, info.max, 0, 1, 2, -1 if info.min else 3], dtype)
    operands[:, :36] = np.reshape(np.meshgrid(special_values, special_values), (2, -1))
    return list(operands)


@pytest.mark.parametrize(
    ("dtype", "bit_count"), [("int8", 8), ("uint16", 16), ("int32", 32), ("int64", 54), ("int64", 64), ("uint64", 55)]
)
def test_integer_remainder_is_exact(dtype, bit_count):
    a, b = sample_integers(0, dtype, bit_count)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(map_lanes(emit_fmod, [a, b], lanes=8), np.fmod(a, b))


@pytest.mark.parametrize(("instruction", "ufunc"), [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)])
def test_overflow_is_detected_in_each_lane(instruction, ufunc):
    a, b = sample_integers(1, "int64", 64)
    a[36:40], b[36:40] = [2**32, -(2**32), 3037000499, 3037000500], [2**31, 2**31, 3037000499, 3037000500]
    actual = map_lanes(lambda ops, *operands: ops.detect_overflow(instruction, *operands), [a, b], 8, bool)
    np.testing.assert_array_equal(actual, ufunc(a, b) != ufunc(a, b, dtype=object))


def test_representable_results_are_exact(notebook, monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")
    notebook["n"] = n = np.arange(23.0)
    notebook.run("powers = 10.0 ** n\nlogs = np.log10(powers) + np.log2(np.exp2(n)) + np.cbrt(n ** 3)")
    assert np.asarray(notebook["powers"]).tolist() == [float(10**k) for k in range(23)]
    np.testing.assert_array_equal(notebook["logs"], 3 * n)


def test_integer_division_of_arrays(monkeypatch):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")
    a, b = sample_integers(2, "int64", 56)
    source = "r0, r1, r2, r3 = a // 1000003, a % -7, a // b, a % b\nr4, r5 = c // 10, c % b.astype(np.int8).clip(1)"
    assert_like_python(source, a=a[36:], b=b[36:] | 1, c=a[36:].astype(np.int32))
