"""The operators that compute means and batch normalization over a batch whose rows are on several trainers.

Each has a local part, which returns float64 sums, and a part that takes the totals of those over all trainers.
"""

import functools

import numpy as np

from netbuilder.extend.operators import broadcast_to_channels, is_channels_last
from netbuilder.operators import Trait, operator
from netbuilder.primitives import Array


@operator(traceable=False, gradient="none")
def MeanToSums(mean: Array, x: Array, weights: Array = None) -> Array:
    """The weight of a trainer's `mean` of `x`, then the weighted mean. The weight is `weights.sum()` or `x.size`."""
    weight = np.float64(x.size if weights is None else weights.sum())
    return np.append(weight, weight * mean if weight else np.zeros(mean.size))


@operator(outputs=2, traceable=False, gradient="none")
def SumsToMean(mean: Array, sums: Array, totals: Array) -> tuple[Array, Array]:
    """The mean over all trainers, from the `totals` of their `MeanToSums`, and this trainer's weight fraction."""
    total_weight = totals[0] or 1
    global_mean = (totals[1:] / total_weight).astype(mean.dtype).reshape(mean.shape)
    return global_mean, mean.dtype.type(sums[0] / total_weight)


@operator(traceable=False, gradient="none")
def ScaleLossSeed(seed: Array, row_fraction: Array, *, trainer_count: int) -> Array:
    """The gradient of a trainer's own loss, scaled for averaging. A scalar loss is a mean over the trainer's rows."""
    return seed * seed.dtype.type(trainer_count * (1 if seed.ndim else row_fraction))


def _sum_by_channel(terms: list[Array], order: str) -> Array:
    """Return the element count of each channel, and the sum of each of `terms` over it."""
    rank = terms[0].ndim
    axes = tuple(range(rank - 1)) if is_channels_last(order) else (0, *range(2, rank))
    sums = [term.sum(axes, np.float64) for term in terms]
    return np.stack([np.full_like(sums[0], terms[0].size // sums[0].size), *sums])


@operator(traceable=False, gradient="none")
def BatchNormSums(x: Array, *, order: str = "NCHW") -> Array:
    """For each channel the count, the sum and the sum of squares of `x`."""
    return _sum_by_channel([x, np.square(x, dtype=np.float64)], order)


@operator(outputs=(1, 5), traceable=False, gradient="none")
def SyncBatchNorm(
    x: Array,
    scale: Array,
    bias: Array,
    running_mean: Array,
    running_variance: Array,
    totals: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: str = "NCHW",
) -> tuple[Array, ...]:
    """SpatialBN in training, with the statistics given by the `totals` of `BatchNormSums`."""
    count = totals[0, 0]
    mean, mean_square = totals[1:] / max(count, 1)
    variance = np.maximum(mean_square - mean * mean, 0)
    if count:
        unbiased_variance = variance * (count / (count - 1) if count > 1 else 1)
        running_mean = momentum * running_mean + (1 - momentum) * mean.reshape(running_mean.shape)
        running_variance = momentum * running_variance + (1 - momentum) * unbiased_variance.reshape(running_mean.shape)
    mean = mean.astype(x.dtype)
    inverse_std = (1 / np.sqrt(variance + epsilon)).astype(x.dtype)
    broadcast = functools.partial(broadcast_to_channels, x=x, order=order)
    y = (x - broadcast(mean)) * (broadcast(scale) * broadcast(inverse_std)) + broadcast(bias)
    return y, running_mean.astype(x.dtype), running_variance.astype(x.dtype), mean, inverse_std


def _standardize_channels(x: Array, mean: Array, inverse_std: Array, order: str) -> Array:
    return (x - broadcast_to_channels(mean, x, order)) * broadcast_to_channels(inverse_std, x, order)


@operator(traceable=False, gradient="none")
def BatchNormGradientSums(x: Array, dy: Array, mean: Array, inverse_std: Array, *, order: str = "NCHW") -> Array:
    """For each channel the count, and a trainer's gradients of the scale and of the bias."""
    return _sum_by_channel([dy * _standardize_channels(x, mean, inverse_std, order), dy], order)


@operator(outputs=3, traceable=False, gradient="none", traits=Trait.GRADIENT)
def SyncBatchNormGradient(
    x: Array,
    scale: Array,
    dy: Array,
    mean: Array,
    inverse_std: Array,
    sums: Array,
    totals: Array,
    *,
    order: str = "NCHW",
) -> tuple[Array, Array, Array]:
    """SpatialBNGradient, from this trainer's `BatchNormGradientSums` and the `totals` of those."""
    broadcast = functools.partial(broadcast_to_channels, x=x, order=order)
    mean_product, mean_dy = (totals[1:] / max(totals[0, 0], 1)).astype(x.dtype)
    centered = dy - broadcast(mean_dy) - _standardize_channels(x, mean, inverse_std, order) * broadcast(mean_product)
    scale_gradient, bias_gradient = sums[1:].astype(x.dtype)
    return centered * (broadcast(scale) * broadcast(inverse_std)), scale_gradient, bias_gradient
