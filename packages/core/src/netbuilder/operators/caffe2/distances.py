"""Dot products and distances between corresponding rows of two tensors."""

import numpy as np

from netbuilder.primitives import Array

from ..checks import check_dtypes, check_same_shape
from ..definition import operator
from ..gradient_definition import derive_gradient
from ..layouts import reshape_to_matrix


def _reshape_to_matrices(a: Array, b: Array) -> tuple[Array, Array]:
    check_dtypes(a, b, kinds="f")
    check_same_shape(a, b)
    return reshape_to_matrix(a, min(a.ndim, 1)), reshape_to_matrix(b, min(b.ndim, 1))


@operator()
def DotProduct(a: Array, b: Array) -> Array:
    """Return `sum(a * b)` for each row."""
    return np.multiply(*_reshape_to_matrices(a, b)).sum(1)


@operator()
def SquaredL2Distance(a: Array, b: Array) -> Array:
    """Return `sum((a - b) ** 2) / 2` for each row."""
    return 0.5 * np.square(np.subtract(*_reshape_to_matrices(a, b))).sum(1)


@operator()
def L1Distance(a: Array, b: Array) -> Array:
    """Return `sum(abs(a - b))` for each row."""
    return np.abs(np.subtract(*_reshape_to_matrices(a, b))).sum(1)


DotProductGradient = derive_gradient(DotProduct, "i0 i1 g0", "i0 i1")
SquaredL2DistanceGradient = derive_gradient(SquaredL2Distance, "i0 i1 g0", "i0 i1")
L1DistanceGradient = derive_gradient(L1Distance, "i0 i1 g0", "i0 i1")
