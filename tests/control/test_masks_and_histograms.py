"""Reductions and assignments of masked selections, and histograms."""

import numpy as np
import pytest
from cell_comparison import assert_like_python

from netbuilder import workspace
from netbuilder.control import grad, staged


@pytest.fixture
def jit_backend(monkeypatch, empty_workspace):
    monkeypatch.setenv("NETBUILDER_BACKEND", "jit")


@pytest.mark.parametrize("shape", [(37,), (5, 9), (11, 1)])
def test_masked_selections_are_not_materialized(jit_backend, shape):
    x, y = np.random.default_rng(0).normal(size=(2, *shape))
    x.flat[0], y.flat[0] = np.nan, -9
    source = """
        for step in range(3):
            mask = y > step / 4 - 1
            statistics = x[mask].mean() + x[mask].std() + (x[mask] * y[mask]).max() + x[mask].prod()
            has_positive = (x[mask] > 0).any()
            x[x > 0] = np.log(x[x > 0]) + y[x > 0]
    """
    program = assert_like_python(source, x=x, y=y)
    assert "nonzero" not in workspace.explain(program).format_ir(after="kernel fusion")


def test_selections_by_different_masks_are_paired_by_position(backend):
    source = """
        x[x > 0] = x[x < 0] * 2
        dot = x[y > 0] @ x[y < 0]
        index = x[y > 0].argmax()
        empty_sum = x[y > 9].sum()
    """
    assert_like_python(source, x=np.array([1.0, -2, -3, 4]), y=np.array([1, 1, -1, -1]))


def test_maximum_of_an_empty_selection_raises(backend):
    with pytest.raises(ValueError, match="zero-size array"):
        staged(lambda x: x[x > 9].max())(np.arange(3.0))


def test_elements_outside_a_mask_have_no_gradient(backend):
    gradient = grad(lambda x: np.sqrt(x[x > 0]).sum())(np.array([4.0, -1, 0, np.nan]))
    np.testing.assert_array_equal(gradient, [0.25, 0, 0, 0])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_histograms_put_values_on_edges_into_numpys_bins(jit_backend, dtype):
    rng = np.random.default_rng(0)
    x = (rng.integers(-30, 71, (40, 25)) * (1 if dtype == "int32" else 0.1)).astype(dtype)
    source = """
        for bins in range(10, 101, 45):
            counts, edges = np.histogram(x, bins)
            sums = np.histogram(x, bins, (-1, 2.3), weights=weights)[0]
            constant, unit_edges = np.histogram(x * 0, 4, density=True)
            totals += counts[:10]
    """
    program = assert_like_python(source, x=x, weights=rng.random((40, 25), "f"), totals=np.zeros(10, int))
    assert workspace.explain(program).interpreted == []


@pytest.mark.parametrize(
    "call", ["x, [0, 1, 5]", "x, 'auto'", "x[:0]", "x, weights=np.arange(4)", "x + 1e15, 3", "x[0]"]
)
def test_other_histograms_run_in_numpy(backend, call):
    assert_like_python(f"x += 1\ncounts, edges = np.histogram({call})", x=np.array([0.0, 1, 3, 3.5]))


@pytest.mark.parametrize(("values", "bins", "message"), [([1, np.nan], 3, "not finite"), ([1, 2.0], 0, "positive")])
def test_invalid_histograms_raise_numpys_errors(backend, values, bins, message):
    with pytest.raises(ValueError, match=message):
        staged(lambda x, bins: np.histogram(x, bins))(np.array(values), bins)


def test_histogram_of_an_image(backend):
    image = np.random.default_rng(0).integers(0, 256, (9, 11), np.uint8)
    assert_like_python("image //= 2\ncounts, edges = np.histogram(image, bins=256, range=[0, 256])", image=image)


def test_histogram_has_a_gradient_for_its_weights(backend):
    gradient = grad(lambda weights, x: np.histogram(x, 2, weights=weights)[0] @ np.array([3.0, 5]))
    np.testing.assert_array_equal(gradient(np.ones(3), np.array([0.0, 9, 1])), [3, 5, 3])
