"""Polynomials, quadrature and interpolation."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from netbuilder.tensor_ir import FLOAT64, Untraceable
from netbuilder.values import Array

from ..tracer import Tracer, register_rule, require, to_tracer
from .broadcasting import unify_dims
from .casting import cast
from .elementwise import where
from .indexing import take
from .sequences import split_adjacent_pairs
from .shapes import reshape
from .sorting import searchsorted

_MAX_UNROLLED_COEFFICIENTS = 256


def _count_coefficients(polynomial: Tracer) -> int:
    count = polynomial.shape[0]
    if not isinstance(count, int) or count > _MAX_UNROLLED_COEFFICIENTS:
        raise Untraceable(
            f"a polynomial needs a static number of coefficients up to {_MAX_UNROLLED_COEFFICIENTS}, got {polynomial}"
        )
    return count


@register_rule(np.polyval)
def polyval(p: Tracer, x: Array) -> Array:
    """Lower to Horner's scheme."""
    p = to_tracer(p)
    x = Tracer(to_tracer(x).node)
    result: Array = np.zeros_like(x)
    for index in range(_count_coefficients(p)):
        result = result * x + p[index]
    return result


@register_rule(np.polyder)
def polyder(p: Tracer) -> Array:
    p = to_tracer(p)
    return p[:-1] * to_tracer(np.arange(_count_coefficients(p) - 1, 0, -1))


@register_rule(np.trapezoid)
def trapezoid(y: Tracer, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = to_tracer(y)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = to_tracer(x)
        dx = np.diff(x, axis=0 if x.ndim == 1 else axis)
        if x.ndim == 1:
            dx = reshape(dx, [*dx.shape, *[1] * (y.ndim - axis - 1)])
    return (dx * np.add(*split_adjacent_pairs(y, axis)) / 2.0).sum(axis)


@register_rule(np.interp)
def interp(x: Array, xp: Tracer, fp: Tracer) -> Array:
    points, knots, values = (cast(to_tracer(item), FLOAT64) for item in (x, xp, fp))
    require(
        knots.ndim == 1 and values.ndim == 1 and knots.size > 1,
        lambda: f"`xp` and `fp` must be vectors of at least 2 elements, got shapes {knots.shape} and {values.shape}",
    )
    unify_dims(knots.node.shape[0], values.node.shape[0])
    right_indices = np.clip(searchsorted(knots, points, "right"), 1, knots.size - 1)
    x0, x1 = take(knots, right_indices - 1), take(knots, right_indices)
    y0, y1 = take(values, right_indices - 1), take(values, right_indices)
    interpolated = np.subtract(y1, y0) / np.subtract(x1, x0) * np.subtract(points, x0) + y0
    clamped = where(points < knots[0], values[0], where(points >= knots[-1], values[-1], interpolated))
    result = Tracer(clamped.node)
    require(np.isfinite(result), "the result of interp is not finite, for which NumPy has special cases")
    return result
