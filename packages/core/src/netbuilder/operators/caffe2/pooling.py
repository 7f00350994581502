"""Max pooling and average pooling."""

import functools
import math

import numpy as np

from netbuilder.primitives import Array, full, map_row_chunks
from netbuilder.tensor_ir import Primitive, primitives

from ..checks import check_dtypes, check_same_shape
from ..definition import operator
from ..gradient_definition import gradient_of
from ..layouts import from_channels_first, to_channels_first
from .windows import WINDOW_KERNEL_COMPILE_COST, WindowArguments, WindowGeometry


def _resolve_pooling(x: Array, window: WindowArguments, is_global: bool) -> tuple[Array, WindowGeometry | None]:
    """Return `x` in NCHW order, and its windows, or None if a single window covers the whole image."""
    check_dtypes(x, kinds="f")
    x = to_channels_first(x, window.order)
    if is_global:
        return x, None
    geometry = window.compute_geometry(x.shape[2:])
    static_sizes = [size for size in x.shape[2:] if isinstance(size, int)]
    covers_image = list(geometry.kernel) == static_sizes and not geometry.has_padding
    return x, None if covers_image else geometry


def _try_emit_pool_primitive(
    primitive: Primitive, x: Array, geometry: WindowGeometry | None, *params: int
) -> Array | None:
    """Return the pooling as one primitive, or None if it must be expanded. Global pooling has an empty kernel."""
    if geometry is not None and geometry.can_compile_as_primitive(x):
        return geometry.emit_primitive(primitive, [x], [*x.shape[:2], *geometry.window_counts], *params)
    if geometry is None:
        geometry = WindowGeometry((), (), (), (), (), window_counts=[1] * (x.ndim - 2))
    # Runtimes disagree on the result of a window that contains only padding.
    may_have_empty_window = any(
        max(pads) >= size or (dilation > 1 and any(pads))
        for pads, size, dilation in zip(geometry.pads, geometry.kernel, geometry.dilations, strict=True)
    )
    if not geometry.can_export_as_primitive(x) or x.ndim < 3 or may_have_empty_window:
        return None
    return geometry.emit_primitive(primitive, [x], [*x.shape[:2], *geometry.window_counts], *params)


@operator(compile_cost=WINDOW_KERNEL_COMPILE_COST)
def MaxPool(x: Array, *, global_pooling: bool = False, window: WindowArguments) -> Array:
    """Return the maximum of each window, which is specified as in Conv. `legacy_pad=3` rounds the output size up."""
    x, geometry = _resolve_pooling(x, window, global_pooling)
    y = _try_emit_pool_primitive(primitives.MAX_POOL, x, geometry)
    if y is not None:
        return from_channels_first(y, window.order)
    if geometry is None:
        y = x.max(tuple(range(2, x.ndim)), keepdims=True)
    else:
        y = map_row_chunks(functools.partial(geometry.reduce_windows, np.maximum, -np.inf), x)
    return from_channels_first(y, window.order)


@gradient_of(MaxPool, "i0 o0 g0")
def MaxPoolGradient(x: Array, y: Array, dy: Array, *, global_pooling: bool = False, window: WindowArguments) -> Array:
    """Return the gradient of MaxPool. Each tied element gets the full gradient."""
    check_same_shape(y, dy)
    x, geometry = _resolve_pooling(x, window, global_pooling)
    y = to_channels_first(y, window.order)
    dy = to_channels_first(dy, window.order)
    if geometry is None:
        dx = np.where(x == y, dy, 0)
    else:
        dx = geometry.scatter_taps([np.where(tap == y, dy, 0) for tap in geometry.extract_taps(x, -np.inf)])
    return from_channels_first(dx, window.order)


def _count_window_elements(x: Array, geometry: WindowGeometry, includes_padding: bool) -> Array:
    if includes_padding or not geometry.has_padding:
        return math.prod(geometry.kernel)
    return np.maximum(geometry.reduce_windows(np.add, 0, full(x.shape[2:], 1, x.dtype)), 1)


@operator(compile_cost=WINDOW_KERNEL_COMPILE_COST)
def AveragePool(
    x: Array, *, global_pooling: bool = False, count_include_pad: bool = False, window: WindowArguments
) -> Array:
    """Return the mean of each window, which is specified as in MaxPool. `count_include_pad` counts the padding."""
    x, geometry = _resolve_pooling(x, window, global_pooling)
    y = _try_emit_pool_primitive(primitives.AVERAGE_POOL, x, geometry, count_include_pad)
    if y is not None:
        return from_channels_first(y, window.order)
    if geometry is None:
        y = x.sum(tuple(range(2, x.ndim)), keepdims=True) / math.prod(x.shape[2:])
    else:
        sums = map_row_chunks(functools.partial(geometry.reduce_windows, np.add, 0), x)
        y = sums / _count_window_elements(x, geometry, count_include_pad)
    return from_channels_first(y, window.order)


@gradient_of(AveragePool, "i0 o0 g0")
def AveragePoolGradient(
    x: Array,
    y: Array,
    dy: Array,
    *,
    global_pooling: bool = False,
    count_include_pad: bool = False,
    window: WindowArguments,
) -> Array:
    """Return the gradient of AveragePool."""
    check_same_shape(y, dy)
    x, geometry = _resolve_pooling(x, window, global_pooling)
    dy = to_channels_first(dy, window.order)
    if geometry is None:
        dx = full(x.shape, 0, x.dtype) + dy / math.prod(x.shape[2:])
    else:
        tap_gradient = dy / _count_window_elements(x, geometry, count_include_pad)
        dx = geometry.scatter_taps([tap_gradient] * math.prod(geometry.kernel))
    return from_channels_first(dx, window.order)
