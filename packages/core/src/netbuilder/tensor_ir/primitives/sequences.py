"""Primitives that depend on the order of the elements along an axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.values import Array

from ..core import FusionClass, Node, Primitive, StaticShape, VjpContext, are_shapes_compatible, check_invariant
from ..dtypes import BOOL, INT64, DType
from ..registry import register_primitive


class _LastAxisPrimitive(Primitive):
    def verify_operands(self, node: Node) -> None:
        check_invariant(bool(node.inputs[0].shape), "the input has rank 0, expected at least 1")


class _Cumsum(_LastAxisPrimitive):
    """The inclusive prefix sum of `x` along the last axis."""

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return operands[0].cumsum(-1, node.dtype)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        return np.flip(np.cumsum(np.flip(cotangent, -1), -1), -1)


class SortParams(NamedTuple):
    is_stable: bool


class _Sort(_LastAxisPrimitive):
    """`np.sort` along the last axis."""

    params_type = SortParams

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return np.sort(operands[0], stable=node.params.is_stable)

    def compute_vjp(self, context: VjpContext, node: Node, input_index: int, cotangent: Array) -> Array:
        ranks = np.argsort(np.argsort(context.to_tracer(node.inputs[0]), stable=True))
        return np.take_along_axis(cotangent, ranks, -1)

    def allocates_scratch(self, node: Node) -> bool:
        return bool(node.params.is_stable)


class _Argsort(_Sort):
    """`np.argsort` along the last axis."""

    def infer_dtype(self, inputs: Sequence[Node], params: SortParams) -> DType:
        return INT64

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return np.argsort(operands[0], stable=node.params.is_stable)


class _Nonzero(Primitive):
    """The indices of the true elements of a bool vector. The caller computes their count."""

    def infer_dtype(self, inputs: Sequence[Node], params: Any) -> DType:
        return INT64

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> None:
        return None

    def verify_operands(self, node: Node) -> None:
        mask = node.inputs[0]
        is_valid = mask.dtype == BOOL and len(mask.shape) == len(node.shape) == 1
        check_invariant(is_valid, f"expected a bool vector and a vector result, got {mask.dtype}{list(mask.shape)}")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        return np.flatnonzero(operands[0])


class _Resize(Primitive):
    """`x` with another number of rows. The contents of new rows are unspecified."""

    fusion_class = FusionClass.UPDATE

    def infer_shape(self, inputs: Sequence[Node], params: Any) -> None:
        return None

    def verify_operands(self, node: Node) -> None:
        source_shape = node.inputs[0].shape
        is_valid = bool(source_shape and node.shape) and are_shapes_compatible(source_shape[1:], node.shape[1:])
        check_invariant(is_valid, f"cannot resize {source_shape} to {node.shape}")

    def evaluate(self, node: Node, shape: StaticShape, operands: Sequence[Array]) -> Array:
        result = np.zeros(shape, node.dtype)
        kept_rows = operands[0][: shape[0]]
        result[: len(kept_rows)] = kept_rows
        return result

    def get_base(self, node: Node) -> Node:
        return node.inputs[0]


CUMSUM = register_primitive(_Cumsum("cumsum"))
SORT = register_primitive(_Sort("sort"))
ARGSORT = register_primitive(_Argsort("argsort"))
NONZERO = register_primitive(_Nonzero("nonzero"))
RESIZE = register_primitive(_Resize("resize"))
