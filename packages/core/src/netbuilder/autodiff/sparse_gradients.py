"""Sparse gradients in the backward pass of a net, which users receive as a blob of indices and a blob of values."""

from typing import NamedTuple

from netbuilder import proto
from netbuilder.operators import find_operator
from netbuilder.operators.arguments import is_flag_set
from netbuilder.operators.caffe2.gathering import GatherGradient
from netbuilder.operators.gradient import JoinRows


class SparseBlobs(NamedTuple):
    indices: str
    values: str


def find_sparse_blobs(op: proto.OperatorDef) -> SparseBlobs | None:
    """Return the components of the first output of `op`, or None if that is not a sparse gradient."""
    operator = find_operator(op.type)
    if operator is GatherGradient and not is_flag_set(op, "axis") and not is_flag_set(op, "dense_gradient"):
        return SparseBlobs(indices=op.input[2], values=op.input[0])
    if operator is JoinRows:
        return SparseBlobs(indices=op.output[1], values=op.output[2])
    return None
