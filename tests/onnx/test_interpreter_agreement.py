"""Exported operators, NumPy functions and generated programs agree with the interpreter."""

import math

import numpy as np
import pytest
from cell_comparison import run_in_python
from exported import RUNTIME_ERRORS, create_runner, export_cell
from generated import INPUTS, VARIABLES, generate_program
from operator_cases import generate_calls

from netbuilder import core
from netbuilder.onnx import ExportError, export
from netbuilder.tracing.numpy_rules.elementwise import UFUNC_NAMES
from netbuilder.workspace import Workspace

BATCH_SIZES = 3, 0, 1, 5
CALL_GROUPS = [
    pytest.param(group, id=group[0][0]) for group in zip(*(list(generate_calls(n)) for n in BATCH_SIZES), strict=True)
]
NOT_EXPORTED = [
    "SparseToDenseMask",
    "MergeIdLists",
    "RowWiseCounter",
    "RowWiseSparseAdam",
    "SmartDecaySparseAdam",
    "SparseMomentumSGDUpdate",
    "SparseAdagrad",
    "RowWiseSparseAdagrad",
    "SparseAdam",
    "SparseFtrl",
    "SparseNormalize",
    "ScatterWeightedSum",
]
REQUIRE_NONEMPTY_BATCH = [
    "AveragedLoss",
    "ReduceMean",
    "ReduceFrontSum",
    "ReduceFrontMean",
    "Moments",
    "Reshape",
    "LayerNorm",
    "SpatialBN",
    "SoftmaxWithLoss",
]


def assert_close(actual, expected, label=""):
    expected = np.asarray(expected)
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(actual, expected, strict=True, err_msg=label)
    tolerance = 1000 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10, strict=True, err_msg=label)


def create_feed(inputs, float_dtype):
    return {f"in{index}": x.astype(float_dtype) if x.dtype.kind == "f" else x for index, x in enumerate(inputs)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("group", CALL_GROUPS)
def test_operator_matches_the_interpreter_for_any_batch_size(group, dtype):
    op_type, _, output_count, arguments = group[0]
    feeds = [create_feed(inputs, dtype) for _, inputs, _, _ in group]
    outputs = [f"out{index}" for index in range(output_count)]
    net = core.Net("n")
    getattr(net, op_type)(list(feeds[0]), outputs, **arguments)
    dynamic = {
        name: [axis for axis in range(x.ndim) if len({feed[name].shape[axis] for feed in feeds}) > 1]
        for name, x in feeds[0].items()
    }
    if op_type in NOT_EXPORTED or "random_seed" in arguments or (op_type == "Tile" and not arguments):
        with pytest.raises(ExportError, match=op_type):
            export(net, feeds[0], outputs, dynamic=dynamic)
        return
    run = create_runner(export(net, feeds[0], outputs, dynamic=dynamic))
    for batch_size, feed in zip(BATCH_SIZES, feeds, strict=True):
        reference = Workspace("numpy")
        for name, value in feed.items():
            reference.feed(name, value)
        reference.run(net)
        try:
            results = run(**feed)
        except RUNTIME_ERRORS as error:
            assert batch_size == 0 and op_type in REQUIRE_NONEMPTY_BATCH and f"for {op_type}" in str(error)
            continue
        for name, actual in zip(outputs, results, strict=True):
            assert_close(actual, reference.fetch(name), f"{name} for {batch_size} rows")


def assert_matches_numpy(expressions, *feeds):
    source = "\n".join(f"r{n} = {expression}" for n, expression in enumerate(expressions))
    names = [f"r{n}" for n in range(len(expressions))]
    run = create_runner(export_cell(source, names, **feeds[0]))
    for feed in feeds:
        expected = run_in_python(source, **feed)
        for name, expression, actual in zip(names, expressions, run(**feed), strict=True):
            assert_close(actual, expected[name], expression)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int32", "int64", "uint8", "uint32", "uint64", "bool"])
def test_ufuncs_agree_with_numpy_on_boundary_values(dtype):
    if np.dtype(dtype).kind == "f":
        values = np.array([0, 1e-9, -0.3, 0.5, 1, -1, 2.5, -7, 30, math.inf, -math.inf, math.nan], dtype)
    else:
        values = np.array([1, -1, 2, 3, -7, 64, 2**31 - 1, -(2**31), 2**32 + 5, 2**53 + 1, -(2**63)]).astype(dtype)
    a, b = (x.ravel() for x in np.meshgrid(values, values))
    expressions = []
    for name in UFUNC_NAMES:
        call = f"np.{name}({'a, b' if getattr(np, name).nin == 2 else 'a'})"
        if a.dtype.kind != "f" and name in ("floor_divide", "remainder", "fmod"):
            call = f"np.{name}(a, b + (b == 0))"
        try:
            result = run_in_python(f"r = {call}", a=a, b=b)["r"]
        except (TypeError, ValueError):
            continue
        if a.dtype.kind == "f" or (result.dtype.kind != "f" and name not in ("power", "reciprocal", "signbit")):
            expressions.append(call)
    assert_matches_numpy(expressions, {"a": a, "b": b})


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8", "bool"])
def test_array_functions_agree_with_numpy(dtype):
    def create_inputs(row_count):
        rng = np.random.default_rng(row_count)
        x = rng.integers(-(2**62), 2**62, (row_count, 6)) if "int" in dtype else rng.integers(-2, 3, (row_count, 6))
        x = x.astype(dtype)
        if x.dtype.kind == "f" and row_count > 1:
            x[1, 2:4] = math.nan, math.inf
        return {"x": x, "i": rng.integers(-6, 6, row_count)}

    expressions = """x.sum(0); x.sum(); (x % 7).prod(1); x.max(1); x.min(1); x.argmax(1); x.argmin(1)
        x.any(0); x.all(0); np.diff(x); np.flip(x); np.triu(x); np.stack([x, x], 1)
        x.cumsum(0); np.sort(x); np.argsort(x, kind='stable'); np.sort(x, 0); x[::-1, 1::2]; x[1:, -1]; x[:, i]
        x[np.arange(len(x)), i]; x[x > 0]; x.T @ x; np.concatenate([x, x[:2]]); np.roll(x, 2, 1); np.tile(x, (2, 1))
        x.reshape(-1, 2, 3).transpose(2, 0, 1); np.where(i[:, None] > 0, x, x[:, :1]); np.repeat(x, i % 3, 0)"""
    assert_matches_numpy(
        [x.strip() for x in expressions.replace("\n", ";").split(";")], *map(create_inputs, BATCH_SIZES)
    )


@pytest.mark.parametrize("seed", [0, 7, 8])
def test_generated_programs_agree_with_python(seed):
    source = generate_program(seed, iteration_count=3)
    run = create_runner(export_cell(source, VARIABLES, **INPUTS))
    for feed in (INPUTS, {name: x[::-1] - 2 for name, x in INPUTS.items()}):
        expected = run_in_python(source, **feed)
        for name, actual in zip(VARIABLES, run(**feed), strict=True):
            np.testing.assert_array_equal(actual, expected[name], err_msg=name)
