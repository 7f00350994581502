"""Arithmetic with a strong zero: zero times anything, including infinity and NaN, is zero.

Wherever the IEEE operation does not give NaN, the result is the same. These functions use only NumPy, so on tracers
they expand into ordinary primitives, as an exporter needs.
"""

import functools
from collections.abc import Callable

import numpy as np

from netbuilder.values import Array, SymbolicArray


def compute_strong_product(a: Array, b: Array) -> Array:
    """Return `a * b` for floats, and 0 wherever a factor is 0."""
    product = a * b
    if not _may_contain_nan(product):
        return product
    return np.where(np.isnan(product) & ((a == 0) | (b == 0)), 0, product)


def compute_strong_quotient(a: Array, b: Array) -> Array:
    """Return `a / b` for floats, and 0 wherever `a` is 0 or `b` is infinite."""
    quotient = np.divide(a, b)
    if not _may_contain_nan(quotient):
        return quotient
    return np.where(np.isnan(quotient) & ((a == 0) | np.isinf(b)), 0, quotient)


def compute_strong_matmul(a: Array, b: Array) -> Array:
    """Return `a @ b` for float matrices, without the terms that have a factor of 0."""
    result = a @ b
    if not _may_contain_nan(result):
        return result
    return np.where(np.isnan(result), _sum_nonzero_terms(a, b), result)


def _may_contain_nan(x: Array) -> bool:
    return isinstance(x, SymbolicArray) or bool(np.count_nonzero(np.isnan(x)))


def _sum_nonzero_terms(a: Array, b: Array) -> Array:
    """Compute the strong matmul with ordinary ones: one adds the finite terms, and the others count the rest."""
    finite_a, finite_b = (np.where(np.isfinite(x), x, 0) for x in (a, b))
    finite_sum = finite_a @ finite_b

    def count_terms(predicate: Callable[[Array], Array], get_weight: Callable[[Array], Array]) -> Array:
        """Sum `get_weight(a) * get_weight(b)` over the terms, once for each factor that satisfies `predicate`."""
        weights_a, weights_b = (get_weight(x).astype(x.dtype) for x in (a, b))
        return np.where(predicate(a), weights_a, 0) @ weights_b + weights_a @ np.where(predicate(b), weights_b, 0)

    nonfinite_count = count_terms(lambda x: ~np.isfinite(x), functools.partial(np.not_equal, 0))
    signed_infinity_count = count_terms(np.isinf, lambda x: np.where(np.isnan(x), 0, np.sign(x)))
    nonfinite_sum = np.where(abs(signed_infinity_count) == nonfinite_count, signed_infinity_count * np.inf, np.nan)
    return np.where(nonfinite_count == 0, finite_sum, nonfinite_sum)
