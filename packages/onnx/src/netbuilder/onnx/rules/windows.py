"""Rules for convolution and pooling."""

from typing import Any

import numpy as np

from netbuilder.extend.tensor_ir import BOOL, FLOAT64, INT64, Node, primitives
from netbuilder.extend.tracing import Tracer, apply_primitive, to_tracer

from ..builder import GraphBuilder
from .reductions import needs_float64_sum
from .table import register_rule

_CHANNEL_BLOCK_SIZE = 8  # of ONNX Runtime's blocked image layout


def _get_window_attributes(node: Node) -> dict[str, Any]:
    params = node.params
    pads = [*(before for before, _ in params.pads), *(after for _, after in params.pads)]
    return {"kernel_shape": params.kernel, "strides": params.strides, "dilations": params.dilations, "pads": pads}


def _emit_operand(builder: GraphBuilder, x: Node) -> str:
    """Return the value of `x` for a convolution, where `tanh` needs no clipping and can stay fused."""
    if x.primitive is primitives.TANH:
        return builder.emit("Tanh", builder.emit_full(x.inputs[0]))
    return builder.emit_full(x)


@register_rule(primitives.CONV)
def _translate_conv(builder: GraphBuilder, node: Node) -> str:
    operands = [_emit_operand(builder, x) for x in node.inputs]
    return builder.emit("Conv", *operands, group=node.params.group, **_get_window_attributes(node))


@register_rule(primitives.CONV_TRANSPOSE)
def _translate_conv_transpose(builder: GraphBuilder, node: Node) -> str:
    return builder.emit(
        "ConvTranspose",
        *map(builder.emit_full, node.inputs),
        group=node.params.group,
        output_padding=node.params.output_padding,
        **_get_window_attributes(node),
    )


def _emit_pool(builder: GraphBuilder, op_type: str, x: str, node: Node, **attributes: Any) -> str:
    """Pool `x` over the windows of `node`. An empty kernel denotes a global pool."""
    if not node.params.kernel:
        return builder.emit(f"Global{op_type}", x)
    return builder.emit(op_type, x, **attributes, **_get_window_attributes(node))


@register_rule(primitives.AVERAGE_POOL)
def _translate_average_pool(builder: GraphBuilder, node: Node) -> str:
    (x,) = node.inputs
    spatial_axes = tuple(range(2, len(x.shape)))
    if not node.params.kernel and needs_float64_sum(x, spatial_axes):
        return builder.emit_full(Tracer(x).mean(spatial_axes, FLOAT64, keepdims=True).astype(x.dtype).node)
    count_include_pad = int(node.params.includes_pads)
    return _emit_pool(builder, "AveragePool", builder.emit_full(x), node, count_include_pad=count_include_pad)


@register_rule(primitives.MAX_POOL)
def _translate_max_pool(builder: GraphBuilder, node: Node) -> str:
    """Emit and correct `MaxPool`. In ONNX Runtime it skips NaN, and turns a window of -inf into the lowest float."""
    (source,) = node.inputs
    if source.primitive is primitives.TANH:  # it is monotonic, so it can be applied to the smaller, pooled image
        maxima = apply_primitive(primitives.MAX_POOL, [Tracer(source.inputs[0])], *node.params, shape=node.shape)
        return builder.emit_full(to_tracer(np.tanh(maxima)).node)

    x = builder.emit_full(source)
    pooled = _emit_pool(builder, "MaxPool", x, node)
    channel_count = source.shape[1]
    has_whole_blocks = isinstance(channel_count, int) and channel_count % _CHANNEL_BLOCK_SIZE == 0
    if len(node.params.kernel) == 2 and has_whole_blocks and _is_rectified(source):
        return builder.emit("Add", pooled, _mark_nan_windows(builder, node, x))
    slow_branch = builder.create_child()
    fast_branch = builder.create_child()
    return builder.emit(
        "If",
        _detect_nonfinite(builder, x),
        then_branch=slow_branch.build_subgraph([], [(_restore_nonfinite(slow_branch, node, x, pooled), node)]),
        else_branch=fast_branch.build_subgraph([], [(pooled, node)]),
    )


def _is_rectified(node: Node) -> bool:
    """Return whether `node` results from ReLU, so that no element is negative."""
    if node.primitive in (primitives.VIEW, primitives.RESHAPE, primitives.CONCATENATE):
        return all(map(_is_rectified, node.inputs))
    if node.primitive is not primitives.MAXIMUM:
        return False
    return any(x.primitive is primitives.CONSTANT and np.all(x.params.value >= 0) for x in node.inputs)


def _mark_nan_windows(builder: GraphBuilder, node: Node, x: str) -> str:
    """Return NaN for each window of the non-negative `x` that has a NaN, and 0 for the others.

    This is the ReLU of the negated window sum, as a depthwise convolution, which stays in the blocked layout.
    """
    channel_count = node.shape[1]
    filters = builder.emit_constant(np.full((channel_count, 1, *node.params.kernel), -1), node.dtype)
    negated_sums = builder.emit("Conv", x, filters, group=channel_count, **_get_window_attributes(node))
    return builder.emit("Relu", negated_sums)


def _detect_nonfinite(builder: GraphBuilder, x: str) -> str:
    """Return a bool that is true if `x` has a NaN or an infinity, or if its sum overflows."""
    checksum = builder.emit("ReduceSum", builder.emit("GlobalAveragePool", x), keepdims=0)
    return builder.emit("IsNaN", builder.emit("Sub", checksum, checksum))


def _restore_nonfinite(builder: GraphBuilder, node: Node, x: str, pooled: str) -> str:
    """Correct `pooled` by also pooling a rank of each element: 0 for -inf, 1 for other numbers and 2 for NaN."""
    exceeds_minus_infinity = builder.emit("Greater", x, builder.emit_constant(-np.inf, node.dtype))
    is_number = builder.emit_cast(exceeds_minus_infinity, BOOL, node.dtype)
    is_nan = builder.emit_cast(builder.emit("IsNaN", x), BOOL, node.dtype)
    ranks = builder.emit("Sum", is_number, is_nan, is_nan)
    window_ranks = builder.emit_cast(_emit_pool(builder, "MaxPool", ranks, node), node.dtype, INT64)
    corrections = builder.emit_constant([-np.inf, -0.0, np.nan], node.dtype)
    return builder.emit("Add", pooled, builder.emit("Gather", corrections, window_ranks))
