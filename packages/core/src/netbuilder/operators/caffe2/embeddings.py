"""Pooled lookups in embedding tables. The gradient of a table is sparse."""

from collections.abc import Callable

import numpy as np

from netbuilder.primitives import Array, strong_multiply
from netbuilder.proto import OperatorDef

from ..arguments import is_flag_set
from ..checks import check_dtypes
from ..definition import operator
from ..gradient_definition import gradient_of
from ..gradient_rule import GradientRule
from ..layouts import broadcast_to_rows
from .segments import LengthsSum, broadcast_segments, divide_by_counts, gather_rows


def _scale_rows(rows: Array, weights: Array, multiply: Callable[[Array, Array], Array] = np.multiply) -> Array:
    check_dtypes(rows, weights)
    return multiply(rows, broadcast_to_rows(weights, rows))


@operator()
def SparseLengthsSum(table: Array, indices: Array, lengths: Array) -> Array:
    """Return the sum of each segment of the rows `table[indices]`."""
    return LengthsSum(gather_rows(table, indices), lengths)


@operator()
def SparseLengthsMean(table: Array, indices: Array, lengths: Array) -> Array:
    """Return the mean of each segment of the rows `table[indices]`, or 0 for an empty segment."""
    return divide_by_counts(SparseLengthsSum(table, indices, lengths), lengths)


@operator()
def SparseLengthsWeightedSum(
    table: Array, weights: Array, indices: Array, lengths: Array, *, grad_on_weights: bool = False
) -> Array:
    """Apply SparseLengthsSum with a weight for each index.

    A net's backward pass computes the gradient of `weights` only with `grad_on_weights`.
    """
    return LengthsSum(_scale_rows(gather_rows(table, indices), weights), lengths)


@gradient_of(SparseLengthsSum, "g0 i2 i1", row_indices_input=1)
def SparseLengthsIndicesInGradientSumGradient(dy: Array, lengths: Array, indices: Array) -> Array:
    """Return the gradients of the rows that SparseLengthsSum gathered."""
    return broadcast_segments(dy, lengths, indices.size)


@gradient_of(SparseLengthsMean, "g0 i2 i1", row_indices_input=1)
def SparseLengthsIndicesInGradientMeanGradient(dy: Array, lengths: Array, indices: Array) -> Array:
    """Return the gradients of the rows that SparseLengthsMean gathered."""
    return broadcast_segments(divide_by_counts(dy, lengths), lengths, indices.size)


@operator(forward=SparseLengthsWeightedSum)
def SparseLengthsIndicesInGradientWeightedSumGradient(
    weights: Array, dy: Array, lengths: Array, indices: Array
) -> Array:
    """Return the gradients of the rows that SparseLengthsWeightedSum gathered."""
    return _scale_rows(broadcast_segments(dy, lengths, indices.size), weights, strong_multiply)


@operator(outputs=2, forward=SparseLengthsWeightedSum)
def SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient(
    weights: Array, dy: Array, lengths: Array, table: Array, indices: Array
) -> tuple[Array, Array]:
    """Return the gradients of the rows that SparseLengthsWeightedSum gathered, and of its weights."""
    cotangents = broadcast_segments(dy, lengths, indices.size)
    weight_gradient = strong_multiply(cotangents, gather_rows(table, indices)).sum(tuple(range(1, cotangents.ndim)))
    return _scale_rows(cotangents, weights, strong_multiply), weight_gradient


def _make_weighted_sum_rule(op: OperatorDef) -> GradientRule:
    full_rule = GradientRule(
        SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient.name,
        reads=("i1", "g0", "i3", "i0", "i2"),
        writes=(0, 1),
        requires_all_outputs=True,
        row_indices_input=2,
    )
    if is_flag_set(op, "grad_on_weights"):
        return full_rule
    return GradientRule(
        SparseLengthsIndicesInGradientWeightedSumGradient.name,
        reads=("i1", "g0", "i3", "i2"),
        writes=(0,),
        row_indices_input=2,
        fallback_rule=full_rule,
    )


SparseLengthsWeightedSum.gradient = _make_weighted_sum_rule
