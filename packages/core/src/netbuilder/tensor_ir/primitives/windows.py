"""Convolution and pooling of images in the layout NCHW.

Only graphs for export and for a CPU have them. Any other graph, including one that is differentiated, expresses the
same computations with slices and a matmul, so these have no VJP.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from netbuilder.values import Array

from ..core import FusionClass, Node, Primitive, StaticShape, check_invariant
from ..registry import register_primitive

Sizes: TypeAlias = tuple[int, ...]  # one for each spatial axis
Pads: TypeAlias = tuple[tuple[int, int], ...]  # before and after each spatial axis


class ConvParams(NamedTuple):
    kernel: Sizes
    strides: Sizes
    dilations: Sizes
    pads: Pads
    group: int


class PoolParams(NamedTuple):
    kernel: Sizes  # empty for global pooling, which only exports have
    strides: Sizes
    dilations: Sizes
    pads: Pads
    includes_pads: bool = False  # whether an average counts the padding


class _WindowPrimitive(Primitive):
    """The caller chooses the shape of the result."""

    fusion_class = FusionClass.WINDOW
    is_host_only = True

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> None:
        return None

    def verify_operands(self, node: Node) -> None:
        images = node.inputs[0]
        check_invariant(len(images.shape) == len(node.shape) > 2, f"the images have the shape {images.shape}")


class _Conv(_WindowPrimitive):
    """The inputs are the images, the filters and, only in an export, a bias."""

    params_type = ConvParams
    input_count = None

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        images, filters = operands
        group = node.params.group
        matrices = filters.reshape(group, shape[1] // group, math.prod(filters.shape[1:]))
        result = np.empty(shape, node.dtype)
        for image, image_result in zip(images, result, strict=True):
            columns = np.stack(_list_taps(image, node.params, shape, pad_value=0), axis=1)
            image_result[...] = (matrices @ columns.reshape(group, matrices.shape[2], -1)).reshape(shape[1:])
        return result


class _WinogradConv(_Conv):
    """A 3x3 convolution whose filters are transformed for F(2x2, 3x3), and have the shape [16, filters, channels]."""

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        images, transformed = operands
        inverse = np.array([[1, 0, 0, 0], [0, 1, -1, 0], [0, 0, 0, 1]], node.dtype)
        filters = transformed.transpose(1, 2, 0) @ np.kron(inverse, inverse).T
        return super().evaluate(node, shape, [images, filters])


class _MaxPool(_WindowPrimitive):
    params_type = PoolParams

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return functools.reduce(np.maximum, _list_taps(operands[0], node.params, shape, -np.inf))


class _AveragePool(_WindowPrimitive):
    params_type = PoolParams

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        (images,) = operands
        ones = np.ones(images.shape[2:], node.dtype)
        counts = functools.reduce(np.add, _list_taps(ones, node.params, shape, int(node.params.includes_pads)))
        return functools.reduce(np.add, _list_taps(images, node.params, shape, 0)) / np.maximum(counts, 1)


def _list_taps(images: Array, params: ConvParams | PoolParams, shape: StaticShape, pad_value: float) -> list[Array]:
    """Return, for each element of the kernel, that element of every window."""
    leading_pads = [(0, 0)] * (images.ndim - len(params.pads))
    padded: Array = np.pad(images, [*leading_pads, *params.pads], constant_values=pad_value)
    taps = []
    for tap in np.ndindex(params.kernel):
        axes = zip(tap, params.dilations, params.strides, shape[2:], strict=True)
        slices = [
            slice(index * dilation, index * dilation + stride * (count - 1) + 1, stride)
            for index, dilation, stride, count in axes
        ]
        taps.append(padded[..., *slices])
    return taps


CONV = register_primitive(_Conv("conv"))
WINOGRAD_CONV = register_primitive(_WinogradConv("winograd_conv"))
MAX_POOL = register_primitive(_MaxPool("max_pool"))
AVERAGE_POOL = register_primitive(_AveragePool("average_pool"))
