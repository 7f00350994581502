"""An exported backward pass also has a strong zero."""

import numpy as np
from exported import create_runner, export_cell


def test_masked_row_contributes_nothing():
    x = np.array([[1.0, 3.0], [np.nan, np.inf], [0.0, 0.0]])
    w = np.ones((2, 2))
    source = "y = x @ w\ngradient = ops.gradients(np.where(y > 0, np.sqrt(y), 0).sum(), w)"
    (gradient,) = create_runner(export_cell(source, ["gradient"], x=x.copy(), w=w.copy()))(x=x, w=w)
    np.testing.assert_allclose(gradient, [[0.25, 0.25], [0.75, 0.75]])
