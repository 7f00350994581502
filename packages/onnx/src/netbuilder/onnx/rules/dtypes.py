"""The dtypes in which a model computes. Runtimes have few operators for bool, short integers and unsigned integers."""

import numpy as np

from netbuilder.extend.tensor_ir import INT64, DType, Node

from ..builder import GraphBuilder

UINT64 = np.dtype(np.uint64)


def get_compute_dtype(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" or dtype == np.int32 else INT64


def emit_widened(builder: GraphBuilder, node: Node) -> str:
    """Return the full value of `node` in its compute dtype."""
    return builder.emit_cast(builder.emit_full(node), node.dtype, get_compute_dtype(node.dtype))


def emit_narrowed(builder: GraphBuilder, value: str, dtype: DType) -> str:
    """Convert `value` from the compute dtype of `dtype` back to `dtype`."""
    return builder.emit_cast(value, get_compute_dtype(dtype), dtype)
