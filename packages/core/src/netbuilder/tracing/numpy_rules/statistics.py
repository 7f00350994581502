"""Covariance and correlation matrices."""

import numpy as np

from netbuilder.tensor_ir import FLOAT64, Untraceable
from netbuilder.values import Array, ValueCategory

from ..tracer import Tracer, register_rule, require, to_tracer
from .casting import cast


@register_rule(np.cov)
def cov(m: Tracer, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    variables = _to_rows(m, is_transposed=not rowvar and to_tracer(m).ndim == 2)
    if y is not None:
        other = _to_rows(y, is_transposed=False)
        variables = np.concatenate([variables, other.T if not rowvar and other.shape[0] != 1 else other])
    variable_count, sample_count = variables.shape
    degrees_of_freedom = sample_count - (int(not bias) if ddof is None else ddof)
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"ddof must be an integer, got {ddof}")
    min_variable_count = 1 if isinstance(variable_count, int) else 2  # with one, the result has rank 0
    for is_ordinary in (degrees_of_freedom > 0, sample_count > 0, variable_count >= min_variable_count):
        if is_ordinary is False:
            raise Untraceable(f"the covariance of {variable_count} variables in {sample_count} samples is undefined")
        require(is_ordinary, "the covariance has too few variables or samples")

    # Centering keeps the order in memory, and the product of an array with its own transpose takes half the work.
    if variables.node.is_transposed:
        centered = (variables.T - variables.T.mean(0)).T
    else:
        centered = variables - variables.mean(1, keepdims=True)
    result = centered @ centered.T * (1 / degrees_of_freedom)
    is_scalar = isinstance(variable_count, int) and variable_count == 1
    return Tracer(result[0, 0].node, ValueCategory.ARRAY) if is_scalar else result


@register_rule(np.corrcoef)
def corrcoef(x: Tracer, y: Array = None, rowvar: bool = True) -> Array:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviations = np.sqrt(np.diag(covariance))
    return np.clip(covariance / deviations[:, None] / deviations, -1, 1)


def _to_rows(x: Array, is_transposed: bool) -> Array:
    """Return `x` as a float64 matrix."""
    x = cast(to_tracer(x), FLOAT64)
    if x.ndim > 2:
        raise ValueError(f"a covariance requires arrays of rank at most 2, got rank {x.ndim}")
    matrix = x[(None,) * (2 - x.ndim)] if x.ndim < 2 else x
    return matrix.T if is_transposed else matrix
