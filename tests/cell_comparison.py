"""Comparing staged code with the same code run by Python."""

import copy
import textwrap

import numpy as np

from netbuilder import workspace
from netbuilder.control import build_cell


def assert_same_value(actual, expected, label="", rtol=0.0):
    """Assert equal types, dtypes, shapes and values."""
    actual = actual.peek(required=True) if hasattr(actual, "peek") else actual
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), label
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_same_value(actual_item, expected_item, label, rtol)
        return
    actual = actual.as_array() if hasattr(actual, "as_array") else actual
    assert type(actual) is type(expected), f"{label}: {actual!r} has another type than {expected!r}"
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.kind == "f":
        tolerance = rtol or 200 * float(np.finfo(expected.dtype).eps)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


def run_in_python(source, **inputs):
    namespace = {"np": np, **copy.deepcopy(inputs)}
    with np.errstate(all="ignore"):
        exec(textwrap.dedent(source), namespace)
    return namespace


def assert_like_python(source, names=None, rtol=0.0, **inputs):
    """Compare `names`, by default all numbers and arrays, between a cell and CPython. Return the program."""
    expected = run_in_python(source, **inputs)
    namespace = {"np": np, **copy.deepcopy(inputs)}
    program = build_cell(textwrap.dedent(source), namespace).program
    workspace.RunPlan(program)
    numeric_names = (name for name, x in expected.items() if isinstance(x, int | float | np.generic | np.ndarray))
    for name in names or numeric_names:
        assert_same_value(namespace[name], expected[name], f"{name} after\n{source}", rtol)
    return program
