"""The geometry of the sliding windows of convolution and pooling, and the arguments that specify it."""

import enum
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.primitives import Array, full, padded, require, update_slices
from netbuilder.tensor_ir import Primitive, get_active_graph, is_exporting, is_tracing
from netbuilder.tracing import Tracer, to_dims, to_tracer

# The relative compile time of an operator that is unrolled over the elements of a kernel.
WINDOW_COMPILE_COST = 60
WINDOW_KERNEL_COMPILE_COST = 8  # of one that usually is a primitive
_MAX_EXPORTED_SPATIAL_RANK = 3
_MAX_COMPILED_SPATIAL_RANK = 2
_MAX_COMPILED_STRIDE = 4  # along a row, where a kernel loads all elements and discards those between the windows
_MAX_COMPILED_PIXELS = 1 << 30


class LegacyPad(enum.IntEnum):
    """The values of the argument `legacy_pad`."""

    EXPLICIT = 0
    VALID = 1
    SAME = 2
    CEIL = 3


class WindowGeometry(NamedTuple):
    """The windows of one call. Each field has one item per spatial axis."""

    image_sizes: Sequence[Any]
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[Any, Any]]
    window_counts: Sequence[Any]

    @property
    def has_padding(self) -> bool:
        return any(before or after for before, after in self.pads)

    def can_export_as_primitive(self, x: Array) -> bool:
        """Return whether `x` is traced for export, and other runtimes support these windows on it."""
        has_static_pads = all(isinstance(pad, int) for pair in self.pads for pad in pair)
        is_supported = has_static_pads and x.dtype == np.float32 and len(self.kernel) <= _MAX_EXPORTED_SPATIAL_RANK
        return is_exporting() and is_supported

    def can_compile_as_primitive(self, x: Array) -> bool:
        """Return whether `x` is traced for a CPU, whose kernels support these windows on it."""
        if not (is_tracing() and get_active_graph().is_for_host and 0 < len(self.kernel) <= _MAX_COMPILED_SPATIAL_RANK):
            return False
        if not all(isinstance(size, int) and size > 0 for size in x.shape[1:]):
            return False
        padded_sizes = [size + sum(pads) for size, pads in zip(self.image_sizes, self.pads, strict=True)]
        return self.strides[-1] <= _MAX_COMPILED_STRIDE and math.prod(padded_sizes) <= _MAX_COMPILED_PIXELS

    def emit_primitive(
        self, primitive: Primitive, inputs: Sequence[Array], shape: Sequence[Any], *params: Any
    ) -> Array:
        """Add a convolution or pooling `primitive` on NCHW images to the graph.

        Its parameters are the kernel, the strides, the dilations and the pads, followed by `params`.
        """
        nodes = [to_tracer(x).node for x in inputs if x is not None]
        settings = map(tuple, (self.kernel, self.strides, self.dilations, self.pads))
        return Tracer(get_active_graph().add_node(primitive, nodes, nodes[0].dtype, to_dims(shape), *settings, *params))

    def extract_taps(self, x: Array, pad_value: float = 0) -> list[Array]:
        """Return one tap per kernel element: a strided view of `x` with that element of every window."""
        x = self._pad_images(x, pad_value)
        return [x[key] for key in self._iter_tap_keys()]

    def scatter_taps(self, taps: Sequence[Array]) -> Array:
        """Apply the transpose of `extract_taps`: add each element of `taps` to the image element that it came from."""
        padded_sizes = []
        unpadded_key = []
        for size, (before, after) in zip(self.image_sizes, self.pads, strict=True):
            padded_sizes.append(before + size + after)
            unpadded_key.append(slice(before, before + size))
        zeros = full([*taps[0].shape[: -len(self.kernel)], *padded_sizes], 0, taps[0].dtype)
        sums = update_slices(zeros, zip(self._iter_tap_keys(), taps, strict=True), "add")
        return sums[..., *unpadded_key]

    def reduce_windows(self, ufunc: np.ufunc, pad_value: float, x: Array) -> Array:
        """Reduce each window with `ufunc`, one axis at a time, which needs fewer operations than all taps at once."""
        x = self._pad_images(x, pad_value)
        for axis, tap_slices in enumerate(self._list_tap_slices(), x.ndim - len(self.kernel)):
            leading_slices = [slice(None)] * axis
            x = functools.reduce(ufunc, [x[*leading_slices, tap_slice] for tap_slice in tap_slices])
        return x

    def _list_tap_slices(self) -> list[list[slice]]:
        """Return, for each spatial axis and each kernel index on it, the slice of the padded image."""
        if is_tracing():
            get_active_graph().has_unrolled_windows = True
        slices = []
        for axis, kernel_size in enumerate(self.kernel):
            stride = self.strides[axis]
            extent = (self.window_counts[axis] - 1) * stride
            starts = (index * self.dilations[axis] for index in range(kernel_size))
            slices.append([slice(start, start + extent + 1, stride) for start in starts])
        return slices

    def _iter_tap_keys(self) -> Iterable[tuple[Any, ...]]:
        return ((..., *key) for key in itertools.product(*self._list_tap_slices()))

    def _pad_images(self, x: Array, pad_value: float) -> Array:
        leading_pads = [(0, 0)] * (x.ndim - len(self.pads))
        return padded(x, [*leading_pads, *self.pads], pad_value)


def resolve_axis_values(
    name: str, count: int, shared: int | None, components: Sequence[int | None], values: Sequence[int]
) -> Sequence[int]:
    """Return the `count` values of the setting `name`, or an empty sequence if it is not specified.

    A setting has three forms, in this order of precedence: one `shared` value, as in `stride`; `components`, as in
    `stride_h` and `stride_w`; and a list of `values`, as in `strides`.
    """
    if shared is not None:
        return [shared] * count
    specified = [value for value in components if value is not None]
    if specified:
        require(
            None not in components, lambda: f"specify all or none of the {name}_* arguments, got {list(components)}"
        )
        values = specified
    require(len(values) in (0, count), lambda: f"expected {count} values for {name}, got {list(values)}")
    return values


def compute_dilated_size(kernel_size: int, dilation: int) -> int:
    return dilation * (kernel_size - 1) + 1


class WindowSettings(NamedTuple):
    """The validated window arguments, with one item per spatial axis."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[int, int]]


class WindowArguments(NamedTuple):
    """The arguments that convolution and pooling share."""

    kernel: int | None = None
    kernel_h: int | None = None
    kernel_w: int | None = None
    kernels: Sequence[int] = ()
    stride: int | None = None
    stride_h: int | None = None
    stride_w: int | None = None
    strides: Sequence[int] = ()
    dilation: int | None = None
    dilation_h: int | None = None
    dilation_w: int | None = None
    dilations: Sequence[int] = ()
    pad: int | None = None
    pad_t: int | None = None
    pad_l: int | None = None
    pad_b: int | None = None
    pad_r: int | None = None
    pads: Sequence[int] = ()
    legacy_pad: int = 0
    order: str = "NCHW"

    def resolve_settings(self, rank: int, filter_sizes: Sequence[Any] = ()) -> WindowSettings:
        """Validate the arguments for `rank` spatial axes. The default kernel is `filter_sizes`."""
        require(rank > 0, lambda: f"the input needs a batch, a channel and a spatial axis, got rank {rank + 2}")
        kernel = resolve_axis_values("kernel", rank, self.kernel, (self.kernel_h, self.kernel_w), self.kernels)
        if filter_sizes and kernel and list(kernel) != list(filter_sizes):
            raise ValueError(f"the kernel is {list(kernel)}, but the filters are {list(filter_sizes)}")
        kernel = kernel or [int(size) for size in filter_sizes]
        require(bool(kernel), "one of the arguments kernel, kernels, or kernel_h and kernel_w is required")
        strides = resolve_axis_values("stride", rank, self.stride, (self.stride_h, self.stride_w), self.strides)
        dilations = resolve_axis_values(
            "dilation", rank, self.dilation, (self.dilation_h, self.dilation_w), self.dilations
        )
        for name, values in (("kernel", kernel), ("strides", strides), ("dilations", dilations)):
            if min(values, default=1) <= 0:
                raise ValueError(f"{name} must be positive, got {list(values)}")
        return WindowSettings(kernel, strides or [1] * rank, dilations or [1] * rank, self._resolve_pads(rank))

    def _resolve_pads(self, rank: int) -> list[tuple[int, int]]:
        sides = (self.pad_t, self.pad_l, self.pad_b, self.pad_r)
        pads = list(resolve_axis_values("pad", 2 * rank, self.pad, sides, self.pads)) or [0] * (2 * rank)
        if min(pads) < 0:
            raise ValueError(f"pads must not be negative, got {pads}")
        if not LegacyPad.EXPLICIT <= self.legacy_pad <= LegacyPad.CEIL:
            raise ValueError(f"legacy_pad must be 0, 1 (no padding), 2 (same size) or 3 (ceil), got {self.legacy_pad}")
        if any(pads) and self.legacy_pad in (LegacyPad.VALID, LegacyPad.SAME):
            raise ValueError(f"pads={pads} cannot be combined with legacy_pad={self.legacy_pad}")
        return list(zip(pads[:rank], pads[rank:], strict=True))

    def compute_geometry(self, image_sizes: Sequence[Any], filter_sizes: Sequence[Any] = ()) -> WindowGeometry:
        """Return the windows over an image. The default kernel is `filter_sizes`."""
        kernel, strides, dilations, explicit_pads = self.resolve_settings(len(image_sizes), filter_sizes)
        pads = []
        window_counts = []
        for axis, size in enumerate(image_sizes):
            window_size = compute_dilated_size(kernel[axis], dilations[axis])
            before, after = self._apply_legacy_pad(explicit_pads[axis], size, window_size, strides[axis])
            pads.append((before, after))
            window_counts.append(_count_windows(before + size + after, window_size, strides[axis]))
        return WindowGeometry(image_sizes, kernel, strides, dilations, pads, window_counts)

    def _apply_legacy_pad(self, pads: tuple[int, int], size: Any, window_size: int, stride: int) -> tuple[Any, Any]:
        """Return the pads before and after one axis."""
        if self.legacy_pad == LegacyPad.SAME:
            window_count = (size + stride - 1) // stride
            padding = max((window_count - 1) * stride + window_size - size, 0)
            return padding // 2, padding - padding // 2
        if self.legacy_pad == LegacyPad.CEIL:
            before = pads[0]
            last_start = (size + 2 * before - window_size + stride - 1) // stride * stride
            if before and last_start >= size + before:  # the last window must not start in the padding
                last_start = last_start - stride
            return before, max(last_start + window_size - size - before, 0)
        return pads


def _count_windows(padded_size: Any, window_size: int, stride: int) -> Any:
    require(
        padded_size >= window_size,
        lambda: f"the kernel is larger than the padded image: dilated size {window_size}, image size {padded_size}",
    )
    return (padded_size - window_size) // stride + 1
