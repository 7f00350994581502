"""Primitives whose elements are an affine function of the index: `iota`, `view` and `reshape`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.values import Array

from ..core import (
    AddNode,
    FusionClass,
    Node,
    Primitive,
    Shape,
    StaticShape,
    VjpContext,
    are_shapes_compatible,
    check_invariant,
)
from ..dtypes import INT64, DType
from ..registry import register_primitive

_TRANSPOSE_AXES = (1, 0)


class IndexingPrimitive(Primitive):
    """A primitive whose caller chooses the shape of the result."""

    fusion_class = FusionClass.INDEXING

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> None:
        return None


class _Iota(IndexingPrimitive):
    """The vector whose element `i` is `i`."""

    input_count = 0

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> DType:
        return INT64

    def verify_operands(self, node: Node) -> None:
        check_invariant(len(node.shape) == 1, f"its rank is {len(node.shape)}, expected 1")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return np.arange(shape[0])


class ViewParams(NamedTuple):
    axes: tuple[int | None, ...]  # for each axis of the input, an axis of the result, or None to read index 0


class _View(IndexingPrimitive):
    """A transposition and broadcast of `x`: element `i` is `x[i[axes[0]], i[axes[1]], ...]`."""

    params_type = ViewParams

    def verify_operands(self, node: Node) -> None:
        axes = node.params.axes
        source_shape = node.inputs[0].shape
        check_invariant(len(axes) == len(source_shape), f"axes={axes} does not match the input shape {source_shape}")
        for axis, dim in zip(axes, source_shape, strict=True):
            if axis is not None:
                is_valid = 0 <= axis < len(node.shape) and are_shapes_compatible((dim,), (node.shape[axis],))
                check_invariant(is_valid, f"the result has no axis {axis} of size {dim}")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        axes = node.params.axes
        permutation = sorted(range(len(axes)), key=lambda axis: -1 if axes[axis] is None else axes[axis])
        unbroadcast_shape = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        result = operands[0].transpose(permutation).reshape(unbroadcast_shape)
        return result if result.shape == shape else np.broadcast_to(result, shape)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        axes = node.params.axes
        mapped_axes = sorted(axis for axis in axes if axis is not None)
        broadcast_axes = [axis for axis, dim in enumerate(node.shape) if axis not in mapped_axes and dim != 1]
        sizes = context.to_tracer(node).shape
        summed = cotangent.sum(broadcast_axes).reshape([sizes[axis] for axis in mapped_axes])
        inverse_axes = tuple(axes.index(axis) for axis in mapped_axes)
        return context.apply_primitive(self, [summed], inverse_axes, shape=node.inputs[0].shape)

    def simplify(self, add_node: AddNode, inputs: Sequence[Node], shape: Shape, params: ViewParams) -> Node | None:
        (source,) = inputs
        if source.primitive is self:
            composed_axes = tuple(None if axis is None else params.axes[axis] for axis in source.params.axes)
            return add_node(self, source.inputs, source.dtype, shape, composed_axes)
        if params.axes == tuple(range(len(shape))) and source.shape == shape:
            return source
        if source.primitive.fusion_class is FusionClass.MATMUL and params.axes == _TRANSPOSE_AXES and len(shape) == 2:
            # (a @ b).T is b.T @ a.T
            factors = [add_node(self, [x], x.dtype, x.shape[::-1], _TRANSPOSE_AXES) for x in reversed(source.inputs)]
            return add_node(source.primitive, factors, source.dtype, shape, *source.params)
        return None

    def is_transpose(self, node: Node) -> bool:
        return node.params.axes == _TRANSPOSE_AXES and len(node.shape) == 2

    def keeps_order(self, node: Node) -> bool:
        if not node.inputs[0].shape:
            return False
        mapped_axes = [axis for axis in node.params.axes if axis is not None and node.shape[axis] != 1]
        return mapped_axes == [axis for axis, dim in enumerate(node.shape) if dim != 1]


class _Reshape(IndexingPrimitive):
    """The elements of `x`, in row-major order, with another shape."""

    def verify_operands(self, node: Node) -> None:
        source = node.inputs[0]
        if None not in (node.static_bytes, source.static_bytes):
            check_invariant(node.static_bytes == source.static_bytes, f"cannot reshape {source.shape} to {node.shape}")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return operands[0].reshape(shape)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        return cotangent.reshape(context.to_tracer(node.inputs[0]).shape)

    def simplify(self, add_node: AddNode, inputs: Sequence[Node], shape: Shape, params: Any) -> Node | None:
        (source,) = inputs
        if source.keeps_order:
            return add_node(self, source.inputs, source.dtype, shape)
        if source.shape == shape or not source.shape:
            return add_node(VIEW, inputs, source.dtype, shape, tuple(range(len(source.shape))))
        return None

    def keeps_order(self, node: Node) -> bool:
        return True


IOTA = register_primitive(_Iota("iota"))
VIEW = register_primitive(_View("view"))
RESHAPE = register_primitive(_Reshape("reshape"))
