"""Matrix multiplication and fully connected layers."""

from collections.abc import Callable

import numpy as np

from netbuilder.primitives import Array, require, strong_matmul

from ..checks import check_dtypes
from ..definition import operator
from ..gradient_definition import gradient_of
from ..layouts import reshape_to_matrix


def _multiply_matrices(a: Array, b: Array, matmul: Callable[[Array, Array], Array] = np.matmul) -> Array:
    check_dtypes(a, b, kinds="f")
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"rows of length {a.shape[1]} cannot be multiplied by columns of length {b.shape[0]}")
    return matmul(a, b)


@operator()
def MatMul(
    a: Array, b: Array, *, axis_a: int = 1, axis_b: int = 1, trans_a: bool = False, trans_b: bool = False
) -> Array:
    """Return `a @ b`. Each input is flattened to a matrix at its axis, and then transposed if its flag is set."""
    a = reshape_to_matrix(a, axis_a)
    b = reshape_to_matrix(b, axis_b)
    return _multiply_matrices(a.T if trans_a else a, b.T if trans_b else b)


@operator()
def FC(x: Array, w: Array, b: Array, *, axis: int = 1, axis_w: int = 1) -> Array:
    """Return `x @ w.T + b`, for `x` of shape [m, k], `w` of shape [n, k] and `b` of shape [n].

    Inputs of higher rank are flattened to matrices at `axis` and `axis_w`.
    """
    check_dtypes(x, w, b)
    y = _multiply_matrices(reshape_to_matrix(x, axis), reshape_to_matrix(w, axis_w).T)
    require(b.size == y.shape[1], lambda: f"the bias has {b.size} elements, but there are {y.shape[1]} outputs")
    y = y + b.ravel()
    return y if axis == 1 else y.reshape(*x.shape[:axis], y.shape[1])


@gradient_of(FC, "i0 i1 g0", "i1 i2 i0")
def FCGradient(
    x: Array, w: Array, dy: Array, *, axis: int = 1, axis_w: int = 1, output_count: int
) -> tuple[Array, ...]:
    """Return the gradients of FC's weights, bias and input."""
    rows = reshape_to_matrix(x, axis)
    weights = reshape_to_matrix(w, axis_w)
    dy = dy.reshape(rows.shape[0], weights.shape[0])
    dw = _multiply_matrices(dy.T, rows, strong_matmul).reshape(w.shape)
    db = dy.sum(0)
    if output_count <= 2:
        return dw, db
    return dw, db, _multiply_matrices(dy, weights, strong_matmul).reshape(x.shape)


@operator()
def FCTransposed(x: Array, w: Array, b: Array, *, axis: int = 1, axis_w: int = 1) -> Array:
    """Return `x @ w + b`, which is FC with weights of shape [k, n]."""
    return FC(x, reshape_to_matrix(w, axis_w).T, b, axis=axis)


@gradient_of(FCTransposed, "i0 i1 g0", "i1 i2 i0")
def FCTransposedGradient(
    x: Array, w: Array, dy: Array, *, axis: int = 1, axis_w: int = 1, output_count: int
) -> tuple[Array, ...]:
    """Return the gradients of FCTransposed's weights, bias and input."""
    dw, *others = FCGradient(x, reshape_to_matrix(w, axis_w).T, dy, axis=axis, output_count=output_count)
    return dw.T.reshape(w.shape), *others


def _transpose_matrices(x: Array) -> Array:
    return x.transpose(*range(x.ndim - 2), -1, -2) if x.ndim > 1 else x


@operator()
def BatchMatMul(a: Array, b: Array, *, trans_a: bool = False, trans_b: bool = False, broadcast: bool = False) -> Array:
    """Return `a @ b` for batches of matrices, each transposed if its flag is set.

    The batch shapes may differ only with `broadcast`.
    """
    check_dtypes(a, b, kinds="f")
    if not broadcast and (min(a.ndim, b.ndim) < 2 or a.shape[:-2] != b.shape[:-2]):
        raise ValueError(
            f"shapes {list(a.shape)} and {list(b.shape)} are not equal batches of matrices; set broadcast=1"
        )
    if trans_a:
        a = _transpose_matrices(a)
    if trans_b:
        b = _transpose_matrices(b)
    return (a @ b).reshape(1) if a.ndim == b.ndim == 1 else a @ b
