"""The `reduce` primitive."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netbuilder.values import Array

from ..core import FusionClass, Node, Primitive, Shape, StaticShape, VjpContext, check_invariant
from ..dtypes import DType
from ..registry import register_primitive
from .elementwise import ADD, MULTIPLY, Combiner


class ReduceParams(NamedTuple):
    combiner: Combiner
    axes: tuple[int, ...]  # ascending


def get_reduction_identity(combiner: Primitive, dtype: DType) -> float:
    """Return the result of reducing no elements."""
    assert isinstance(combiner, Combiner), f"{combiner} is not the combiner of a reduction"
    return combiner.get_identity(dtype)


class _Reduce(Primitive):
    """`x` reduced over `axes`, which the result lacks."""

    fusion_class = FusionClass.REDUCTION
    params_type = ReduceParams

    def infer_shape(self, inputs: Sequence[Node], params: ReduceParams) -> Shape:
        return tuple(dim for axis, dim in enumerate(inputs[0].shape) if axis not in params.axes)

    def verify_operands(self, node: Node) -> None:
        combiner, axes = node.params
        rank = len(node.inputs[0].shape)
        check_invariant(isinstance(combiner, Combiner), f"combiner={combiner} is not associative and commutative")
        valid_axes = tuple(axis for axis in range(rank) if axis in axes)
        check_invariant(axes == valid_axes, f"axes={axes} must be ascending and less than the rank {rank}")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        combiner, axes = node.params
        if 0 in operands[0].shape:
            return np.full(shape, combiner.get_identity(node.dtype), node.dtype)
        return combiner.ufunc.reduce(operands[0], axes, node.dtype)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        combiner, axes = node.params
        x = context.to_tracer(node.inputs[0])
        cotangent = np.expand_dims(cotangent, axes)
        result = np.expand_dims(context.to_tracer(node), axes)
        if combiner is ADD:
            return cotangent
        if combiner is MULTIPLY:
            return _compute_product_vjp(context, cotangent, x, axes)
        is_extremum: Array = np.equal(x, result)
        return np.where(is_extremum, cotangent / is_extremum.astype(x.dtype).sum(axes, keepdims=True), 0)


def _compute_product_vjp(context: VjpContext, cotangent: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """Multiply `cotangent` by the other factors. Zero factors are excluded from the product, and counted."""
    is_zero: Array = np.equal(x, 0)
    nonzero_factors: Array = np.where(is_zero, 1, x)
    zero_count = is_zero.astype(x.dtype).sum(axes, keepdims=True)
    other_factors = nonzero_factors.prod(axes, keepdims=True) / nonzero_factors
    has_no_other_zero = zero_count == is_zero.astype(x.dtype)
    return np.where(has_no_other_zero, context.strong_multiply(cotangent, other_factors), 0)


REDUCE = register_primitive(_Reduce("reduce"))
