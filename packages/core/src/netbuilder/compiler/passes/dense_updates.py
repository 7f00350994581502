"""Dense-update detection.

A slice assignment is *dense* if it writes a box with most of the elements of its array. If it cannot run in place, it
writes a new buffer and copies only the *border* around the box, which is cheaper than a temporary for its values.
"""

import math
from collections.abc import Mapping

import numpy as np

from netbuilder.tensor_ir import Dim, FusionClass, Node, evaluate_nodes, primitives

from ..accesses import compute_write_access, get_domain, is_slice_assignment
from ..schedule import Schedule

_MIN_DENSITY = 0.5  # exclusive
_SAMPLE_SIZE = 1 << 40  # stands for each dynamic size of an input, so a slice of constant length is never dense


def find_dense_updates(schedule: Schedule) -> None:
    """Set `schedule.dense_updates`."""
    if not schedule.options.fuses_slices:
        return
    updates = [node for node in schedule.nodes if is_box_assignment(node)]
    sample_values = _evaluate_sample_sizes(schedule) if updates else {}
    schedule.dense_updates = {node for node in updates if _estimate_density(node, sample_values) > _MIN_DENSITY}


def is_box_assignment(node: Node) -> bool:
    """Return whether `node` assigns to a range of consecutive indices on each axis, with the axes in order."""
    if not is_slice_assignment(node):
        return False
    slices = [index for index in compute_write_access(node) if index.axis is not None]
    axes = [index.axis for index in slices]
    return axes == list(range(len(get_domain(node)))) and all(index.step == 1 for index in slices)


def has_zero_border(node: Node) -> bool:
    """Return whether `node` assigns to a box of an array in which all bits are zero."""
    if not is_box_assignment(node) or node.inputs[0].primitive is not primitives.VIEW:
        return False
    (value,) = node.inputs[0].inputs
    return value.primitive is primitives.CONSTANT and not value.shape and not any(value.params.value.tobytes())


def _evaluate_sample_sizes(schedule: Schedule) -> dict[Node, np.ndarray]:
    """Return the value of each integer scalar that depends only on the sizes of inputs, if those are `_SAMPLE_SIZE`."""
    input_dims = [dim for node in schedule.nodes if node.primitive is primitives.INPUT for dim in node.shape]
    values = {dim: np.asarray(_SAMPLE_SIZE) for dim in input_dims if isinstance(dim, Node)}
    if not values:
        return values
    with np.errstate(all="ignore"):
        for node in schedule.nodes:
            is_arithmetic = node.primitive is primitives.CONSTANT or (
                node.primitive.fusion_class is FusionClass.ELEMENTWISE and node.primitive not in primitives.OVERFLOWS
            )
            if is_arithmetic and not node.shape and node.dtype.kind in "ib" and values.keys() >= set(node.inputs):
                (values[node],) = evaluate_nodes([node], {operand: values[operand] for operand in node.inputs})
    return values


def _estimate_density(update: Node, sample_values: Mapping[Node, np.ndarray]) -> float:
    """Return the fraction of the elements that `update` writes, or NaN if that depends on data."""

    def estimate_size(dim: Dim) -> float:
        return float(dim if isinstance(dim, int) else sample_values.get(dim, math.nan))

    domain = get_domain(update)
    density = 1.0
    for dim, (axis, _) in zip(update.shape, update.params.strides, strict=True):
        length = 1 if axis is None else domain[axis]
        if length != dim:
            density *= estimate_size(length) / (estimate_size(dim) or 1)
    return density
