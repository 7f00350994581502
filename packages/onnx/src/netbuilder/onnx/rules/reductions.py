"""Rules for the primitives that combine or sort the elements along axes."""

import math
from collections.abc import Sequence

import numpy as np

from netbuilder.extend.tensor_ir import BOOL, FLOAT64, INT64, Node, Untraceable, primitives
from netbuilder.extend.tracing import Tracer

from ..builder import GraphBuilder
from .dtypes import UINT64, emit_narrowed, emit_widened
from .table import register_rule

_REDUCTION_OP_TYPES = {
    primitives.ADD: "ReduceSum",
    primitives.MULTIPLY: "ReduceProd",
    primitives.MAXIMUM: "ReduceMax",
    primitives.MINIMUM: "ReduceMin",
}
_MAX_FLOAT32_TERMS = 4096
_MAX_EXACT_INTEGER = 2.0**53  # of float64


def needs_float64_sum(x: Node, axes: Sequence[int]) -> bool:
    """Return whether a sum over `axes` may be too long for float32.

    ONNX Runtime adds sequentially, not pairwise, so its sum of 10**7 equal terms is wrong by 1%.
    """
    sizes = [x.shape[axis] for axis in axes]
    term_count = math.prod(size if isinstance(size, int) else math.inf for size in sizes)
    return x.dtype == np.float32 and term_count > _MAX_FLOAT32_TERMS


def _reject_uint64(x: Node) -> None:
    if x.dtype == UINT64:
        raise Untraceable("ONNX Runtime has no maximum, minimum or sort along an axis for uint64")


@register_rule(primitives.REDUCE)
def _translate_reduce(builder: GraphBuilder, node: Node) -> str:
    (x,) = node.inputs
    combiner, axes = node.params
    if x.dtype == BOOL:
        return _reduce_bools(builder, x, axes, is_any=combiner is primitives.MAXIMUM)
    if x.dtype.kind != "f" and combiner is primitives.ADD:
        return builder.emit_cast(_sum_integers(builder, x, axes), INT64, x.dtype)
    if x.dtype.kind != "f" and combiner is primitives.MULTIPLY:
        return builder.emit_cast(_multiply_integers(builder, x, axes), INT64, x.dtype)
    if combiner is primitives.ADD and needs_float64_sum(x, axes):
        return builder.emit_full(Tracer(x).astype(FLOAT64).sum(axes).astype(x.dtype).node)

    _reject_uint64(x)
    op_type = _REDUCTION_OP_TYPES[combiner]
    result = builder.emit(op_type, emit_widened(builder, x), builder.emit_constant(axes), keepdims=0)
    if x.dtype.kind == "f" and combiner in (primitives.MAXIMUM, primitives.MINIMUM):  # runtimes may skip NaN
        has_nan = builder.emit_full(np.isnan(Tracer(x)).any(axes).node)
        return builder.emit("Where", has_nan, builder.emit_constant(math.nan, x.dtype), result)
    return emit_narrowed(builder, result, x.dtype)


def _reduce_bools(builder: GraphBuilder, x: Node, axes: Sequence[int], is_any: bool) -> str:
    """Compute `any` or `all` by counting, which is also correct for an empty axis."""
    mask = builder.emit_full(x) if is_any else builder.emit("Not", builder.emit_full(x))
    count = builder.emit("ReduceSum", builder.emit_cast(mask, BOOL, INT64), builder.emit_constant(axes), keepdims=0)
    is_nonzero = builder.emit_cast(count, INT64, BOOL)
    return is_nonzero if is_any else builder.emit("Not", is_nonzero)


def _sum_integers(builder: GraphBuilder, x: Node, axes: Sequence[int]) -> str:
    """Take the last prefix sum, which is exact. ONNX Runtime reduces integers as float64, which rounds."""
    result = builder.emit_cast(builder.emit_full(x), x.dtype, INT64)
    for axis in reversed(axes):
        padded = builder.emit("Pad", result, builder.emit_constant([1, 0]), "", builder.emit_constant([axis]))
        prefix_sums = builder.emit("CumSum", padded, builder.emit_constant(axis))
        result = builder.emit("Gather", prefix_sums, builder.emit_constant(-1), axis=axis)
    return result


def _multiply_integers(builder: GraphBuilder, x: Node, axes: Sequence[int]) -> str:
    """Multiply in float64, with a guard that the product is exact."""
    product = Tracer(x).astype(FLOAT64).prod(axes)
    is_exact = np.less(abs(product), _MAX_EXACT_INTEGER).all()
    builder.emit_guard(is_exact.node, "check that a product of integers is below 2**53")
    return builder.emit_full(product.astype(INT64).node)


@register_rule(primitives.MATMUL)
def _translate_matmul(builder: GraphBuilder, node: Node) -> str:
    assert not node.has_strong_zero, "tracing for export decomposes a matmul that has a strong zero"
    result = builder.emit("MatMul", *(emit_widened(builder, operand) for operand in node.inputs))
    return emit_narrowed(builder, result, node.dtype)


@register_rule(primitives.CUMSUM)
def _translate_cumsum(builder: GraphBuilder, node: Node) -> str:
    result = builder.emit("CumSum", emit_widened(builder, node.inputs[0]), builder.emit_constant(-1))
    return emit_narrowed(builder, result, node.dtype)


@register_rule(primitives.NONZERO)
def _translate_nonzero(builder: GraphBuilder, node: Node) -> str:
    indices = builder.emit("NonZero", builder.emit_full(node.inputs[0]))
    return builder.emit("Squeeze", indices, builder.emit_constant([0]))


@register_rule(primitives.SORT, primitives.ARGSORT)
def _translate_sort(builder: GraphBuilder, node: Node) -> str:
    """Sort with `TopK`, which is stable but does not order NaN. A second sort moves each NaN to the end."""
    (x,) = node.inputs
    _reject_uint64(x)
    length = builder.emit_int_vector(node.shape[-1:])

    def emit_argsort(keys: str) -> str:
        return builder.emit_multi_output("TopK", [keys, length], 2, largest=0)[1]

    def apply_permutation(values: str, permutation: str) -> str:
        return builder.emit("GatherElements", values, permutation, axis=-1)

    if x.dtype.kind == "f":
        is_nan = builder.emit("IsNaN", builder.emit_full(x))
        order = emit_argsort(builder.emit("Where", is_nan, builder.emit_constant(0, x.dtype), builder.emit_full(x)))
        nan_flags = apply_permutation(builder.emit_cast(is_nan, BOOL, INT64), order)
        order = apply_permutation(order, emit_argsort(nan_flags))
    else:
        order = emit_argsort(emit_widened(builder, x))
    return order if node.primitive is primitives.ARGSORT else apply_permutation(builder.emit_full(x), order)
