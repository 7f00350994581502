"""Histograms with bins of equal width."""

from collections.abc import Sequence

import numpy as np

from netbuilder.tensor_ir import FLOAT64, INT64, Untraceable
from netbuilder.tensor_ir.primitives import ScatterMode
from netbuilder.values import Array

from ..tracer import Tracer, require, to_dim, to_tracer
from .broadcasting import create_iota
from .casting import cast, promote_dtypes
from .creation import MAX_LENGTH, full
from .selection import Selection
from .shapes import normalize_size, ravel

_MIN_BIN_WIDTH = 16  # in units of the rounding error of an edge; then an estimated bin is off by at most 1


def histogram(
    a: Array, bins: Array = 10, range: Sequence[Array] | None = None, density: bool | None = None, weights: Array = None
) -> tuple[Array, Array]:
    """Lower `np.histogram`, which has two results and so is not in `RULES`. `bins` is a number."""
    a = to_tracer(a)
    bin_count = normalize_size(bins)
    require((bin_count > 0) & (bin_count < MAX_LENGTH), lambda: f"`bins` must be positive, got {bin_count}")
    increments: Array = np.int64(1)
    if weights is not None:
        weights = to_tracer(weights)
        require(weights.shape == a.shape, lambda: f"`weights` has shape {weights.shape}, expected {a.shape}")
        increments = cast(ravel(weights), FLOAT64)
    if a.dtype.kind == "b" or (weights is not None and weights.dtype.kind != "f"):
        raise Untraceable("it is a histogram of bools, or its weights are not floats")

    binning = _Binning(a, bin_count, range)
    edges = binning.edges
    values: Array = cast(ravel(a), edges.dtype)
    if range is not None:
        increments = np.where((values >= edges[0]) & (values <= edges[-1]), increments, 0)
    totals = full(bin_count, 0, increments.dtype)
    indices = binning.find_bins(values)  # they are in bounds, so they need no guard
    selection = Selection(indices.node.shape, (indices.node,), strides=((None, 0),))
    counts: Array = selection.scatter(totals, to_tracer(increments), ScatterMode.ADD)
    if weights is not None:
        counts = cast(counts, weights.dtype)
    if density:
        counts = counts / cast(edges[1:] - edges[:-1], FLOAT64) / counts.sum()
    return counts, edges


class _Binning:
    """`bin_count` bins between `limits`, by default the extrema of `a`. The edges are rounded as by `np.linspace`."""

    def __init__(self, a: Tracer, bin_count: Array, limits: Sequence[Array] | None) -> None:
        low, high = (a.min(), a.max()) if limits is None else map(to_tracer, limits)
        self._dtype = np.result_type(promote_dtypes(low, high, a), 1.0)
        limit_dtype = np.result_type(low.dtype, high.dtype, 1.0)
        margin = cast(to_tracer(np.where(low == high, 0.5, 0.0)), limit_dtype)
        low = np.subtract(cast(low, limit_dtype), margin)
        high = np.add(cast(high, limit_dtype), margin)
        self._low = low
        self._width = (high - low) / bin_count
        self._last_bin = bin_count - 1

        precision = np.finfo(self._dtype if self._dtype.itemsize < limit_dtype.itemsize else limit_dtype)
        rounding_error = np.maximum(abs(low), abs(high)) * precision.eps + precision.tiny
        require(
            (self._width > _MIN_BIN_WIDTH * rounding_error) & (high - low < precision.max),
            lambda: f"the range from {low} to {high} must be finite and wide enough for {bin_count} bins",
        )
        indices = create_iota(to_dim(bin_count + 1))
        self.edges: Array = np.where(indices == bin_count, cast(high, self._dtype), self._compute_left_edges(indices))

    def find_bins(self, values: Array) -> Tracer:
        """Return the index of the last edge that does not exceed each value, clamped to the bins."""
        scale = np.divide(1, cast(self._width, FLOAT64))
        position = np.subtract(cast(values, FLOAT64), self._low) * scale
        estimate: Array = cast(np.where(position > 0, np.minimum(position, self._last_bin), 0), INT64)
        is_too_high = (values < self._compute_left_edges(estimate)) & (estimate > 0)
        is_too_low = (values >= self._compute_left_edges(estimate + 1)) & (estimate < self._last_bin)
        return to_tracer(estimate - is_too_high + is_too_low)

    def _compute_left_edges(self, indices: Array) -> Tracer:
        return cast(self._low + cast(indices, self._low.dtype) * self._width, self._dtype)
