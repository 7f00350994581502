"""Sums, means and extrema over axes."""

from collections.abc import Sequence

import numpy as np

from netbuilder.primitives import Array, arange, require

from ..checks import check_dtypes, check_indices, check_same_shape
from ..definition import Operator, operator
from ..gradient_definition import derive_gradient, gradient_of
from ..layouts import broadcast_to_rows, reshape_to_matrix
from ..traits import Trait


def _convert_sums_to_means(sums: Array, x: Array) -> Array:
    """Divide `sums`, a reduction of `x`, by the number of terms. The mean of zero terms is 0."""
    check_dtypes(x, kinds="f")
    return sums / (x.size // sums.size) if x.size else sums


@operator(traits=Trait.SUMS_ROWS)
def SumElements(x: Array, *, average: bool = False) -> Array:
    """Return the sum of all elements, or their `average`, as a scalar."""
    check_dtypes(x, kinds="iuf")
    result = x.sum(dtype=x.dtype)
    return _convert_sums_to_means(result, x) if average else result


@operator(traits=Trait.AVERAGES_ROWS)
def AveragedLoss(x: Array) -> Array:
    """Return the mean of all elements, as a scalar."""
    return SumElements(x, average=True)


@operator(traits=Trait.SUMS_ROWS)
def ReduceSum(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
    """Return the sum over `axes` (default: all)."""
    check_dtypes(x, kinds="iuf")
    return x.sum(tuple(axes) or None, dtype=x.dtype, keepdims=keepdims)


@operator(traits=Trait.AVERAGES_ROWS)
def ReduceMean(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
    """Return the mean over `axes` (default: all)."""
    return _convert_sums_to_means(ReduceSum(x, axes=axes, keepdims=keepdims), x)


@operator(gradient="none")
def ArgMax(x: Array, *, axis: int = -1, keepdims: bool = True) -> Array:
    """Return the int64 index of the first maximum along `axis`."""
    return np.argmax(x, axis, keepdims=keepdims)


@operator(gradient="none")
def ArgMin(x: Array, *, axis: int = -1, keepdims: bool = True) -> Array:
    """Return the int64 index of the first minimum along `axis`."""
    return np.argmin(x, axis, keepdims=keepdims)


def _define_extremum_reduction(name: str, method_name: str) -> tuple[Operator, Operator]:
    """Return the operator `name` and its gradient operator."""

    def reduce_axes(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
        check_dtypes(x, kinds="iuf")
        return getattr(x, method_name)(tuple(axes) or None, keepdims=keepdims)

    def compute_gradient(dy: Array, x: Array, y: Array, *, axes: Sequence[int] = (), keepdims: bool = True) -> Array:
        check_same_shape(y, dy)
        if axes and not keepdims:
            dy = np.expand_dims(dy, tuple(axes))
            y = np.expand_dims(y, tuple(axes))
        return np.where(x == y, dy, 0)

    reduce_axes.__doc__ = f"Return the {method_name}imum over `axes` (default: all)."
    compute_gradient.__name__ = f"{name}Gradient"
    compute_gradient.__doc__ = f"Return the gradient of {name}. Each tied element gets the full gradient."
    forward = operator(name=name, traits=Trait.REDUCES_ROWS_NONLINEARLY)(reduce_axes)
    return forward, gradient_of(forward, "g0 i0 o0")(compute_gradient)


ReduceMax, ReduceMaxGradient = _define_extremum_reduction("ReduceMax", "max")
ReduceMin, ReduceMinGradient = _define_extremum_reduction("ReduceMin", "min")


def _define_outer_reduction(name: str, is_front: bool, is_mean: bool) -> tuple[Operator, Operator]:
    """Return the operator `name`, which reduces the leading or the trailing axes, and its gradient operator."""

    def reduce_axes(x: Array, lengths: Array = None, *, num_reduce_dim: int = 1) -> Array:
        check_dtypes(x, kinds="f" if is_mean else "iuf")
        require(0 <= num_reduce_dim <= x.ndim, lambda: f"num_reduce_dim={num_reduce_dim} is not in 0 to {x.ndim}")
        if is_front:
            rows = reshape_to_matrix(x, num_reduce_dim).T
            result_shape = x.shape[num_reduce_dim:]
        else:
            rows = reshape_to_matrix(x, x.ndim - num_reduce_dim)
            result_shape = x.shape[: x.ndim - num_reduce_dim]
        term_count = rows.shape[1] or 1
        if lengths is not None:
            check_indices(lengths, rows.shape[1] + 1, "length")
            rows = np.where(arange(rows.shape[1]) < broadcast_to_rows(lengths, rows), rows, 0)
            term_count = np.maximum(lengths.ravel(), 1).astype(x.dtype)
        sums = rows.sum(1, dtype=x.dtype)
        return (sums / term_count if is_mean else sums).reshape(result_shape)

    reduce_axes.__doc__ = (
        f"Return the {'mean' if is_mean else 'sum'} over the {'first' if is_front else 'last'} `num_reduce_dim` axes. "
        "`lengths` limits the number of terms of each result."
    )
    row_trait = Trait.AVERAGES_ROWS if is_mean else Trait.SUMS_ROWS
    forward = operator(name=name, traits=row_trait if is_front else Trait.NONE)(reduce_axes)
    return forward, derive_gradient(forward, "g0 i*")


ReduceFrontSum, ReduceFrontSumGradient = _define_outer_reduction("ReduceFrontSum", is_front=True, is_mean=False)
ReduceFrontMean, ReduceFrontMeanGradient = _define_outer_reduction("ReduceFrontMean", is_front=True, is_mean=True)
ReduceBackSum, ReduceBackSumGradient = _define_outer_reduction("ReduceBackSum", is_front=False, is_mean=False)
ReduceBackMean, ReduceBackMeanGradient = _define_outer_reduction("ReduceBackMean", is_front=False, is_mean=True)


@operator(traits=Trait.SUMS_ROWS)
def SumSqrElements(x: Array, *, average: bool = False) -> Array:
    """Return the sum of the squares of all elements, or their `average`, as a scalar."""
    return SumElements(x * x, average=average)


@operator(traits=Trait.SUMS_ROWS)
def LpNorm(x: Array, *, p: int = 2, average: bool = False) -> Array:
    """Return the sum or the `average` of `abs(x) ** p`, with shape [1]. `p` is 1 or 2, and no root is taken."""
    check_dtypes(x, kinds="f")
    require(p in (1, 2), lambda: f"p must be 1 or 2, got {p}")
    return SumElements(np.abs(x) if p == 1 else x * x, average=average).reshape(1)


@operator(outputs=2, traits=Trait.REDUCES_ROWS_NONLINEARLY)
def Moments(x: Array, *, axes: Sequence[int] = (), keepdims: bool = True) -> tuple[Array, Array]:
    """Return the mean and the biased variance over `axes` (default: all)."""
    mean = ReduceMean(x, axes=axes)
    variance = ReduceMean(np.square(x - mean), axes=axes, keepdims=keepdims)
    return mean.reshape(variance.shape), variance


LpNormGradient = derive_gradient(LpNorm, "i0 g0")
MomentsGradient = derive_gradient(Moments, "g0 g1 i0 o0")
SumElementsGradient = derive_gradient(SumElements, "i0 g0")
AveragedLossGradient = derive_gradient(AveragedLoss, "i0 g0")
ReduceSumGradient = derive_gradient(ReduceSum, "g0 i0 o0")
ReduceMeanGradient = derive_gradient(ReduceMean, "g0 i0 o0")
