"""`matmul` and `solve`. Their two inputs are stacks of matrices with equal batch axes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.values import Array

from ..core import (
    FusionClass,
    Node,
    Primitive,
    Shape,
    StaticShape,
    VjpContext,
    are_shapes_compatible,
    check_invariant,
)
from ..registry import register_primitive
from ..strong_zero import compute_strong_matmul


class MatmulParams(NamedTuple):
    has_strong_zero: bool = False  # whether each term is a `strong_multiply`


class _Matmul(Primitive):
    """`a @ b`."""

    fusion_class = FusionClass.MATMUL
    params_type = MatmulParams
    input_count = 2

    def infer_shape(self, inputs: Sequence[Node], params: MatmulParams) -> Shape:
        a, b = inputs
        return (*a.shape[:-1], b.shape[-1])

    def verify_operands(self, node: Node) -> None:
        _verify_matrices(*node.inputs)

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        a, b = operands
        return compute_strong_matmul(a, b) if node.params.has_strong_zero else a @ b

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        a, b = map(context.to_tracer, node.inputs)
        if input_index == 0:
            return context.strong_matmul(cotangent, _transpose_matrices(b))
        return context.strong_matmul(_transpose_matrices(a), cotangent)

    def has_strong_zero(self, node: Node) -> bool:
        return bool(node.params.has_strong_zero)


class _Solve(Primitive):
    """The `x` with `a @ x == b`. If `a` is singular, compiled code gives NaN, and evaluation raises as NumPy does."""

    input_count = 2

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> Shape:
        return inputs[1].shape

    def verify_operands(self, node: Node) -> None:
        a, b = node.inputs
        _verify_matrices(a, b)
        check_invariant(are_shapes_compatible(a.shape[-1:], a.shape[-2:-1]), f"the matrix {a.shape} is not square")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        a, b = operands
        return np.linalg.solve(a, b)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        is_column_used = np.not_equal(cotangent, 0).any(-2, keepdims=True)
        transposed = _transpose_matrices(context.to_tracer(node.inputs[0]))
        b_cotangent = np.where(is_column_used, np.linalg.solve(transposed, cotangent), 0)
        if input_index == 1:
            return b_cotangent
        return context.strong_matmul(-b_cotangent, _transpose_matrices(context.to_tracer(node)))


def _transpose_matrices(x: Array) -> Array:
    return x.transpose(*range(x.ndim - 2), -1, -2)


def _verify_matrices(a: Node, b: Node) -> None:
    check_invariant(a.dtype == b.dtype, f"the operands have dtypes {a.dtype} and {b.dtype}")
    is_valid = len(a.shape) >= 2 and are_shapes_compatible((*a.shape[:-2], a.shape[-1]), b.shape[:-1])
    check_invariant(is_valid, f"the operands have incompatible shapes {a.shape} and {b.shape}")


MATMUL = register_primitive(_Matmul("matmul"))
SOLVE = register_primitive(_Solve("solve"))
