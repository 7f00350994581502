"""Address lowering: the offset of each access, and the distance between the elements of adjacent lanes."""

from netbuilder.tensor_ir import INT64

from ..builder import compute_offset_polynomial
from ..lanes import find_lane_stride, find_varying_values, is_mostly_adjacent
from ..nest import LoopNest, list_accesses
from ..polynomials import Polynomial


def lower_addresses(nest: LoopNest) -> None:
    """Set `offset` and `lane_stride` of each access, `first_index` of each vectorized loop, and `nest.varying`."""
    values = nest.values
    offsets = {
        access: compute_offset_polynomial(values, access.array, access.indices) for access in list_accesses(nest.body)
    }
    for loop in nest.loops:
        if loop.lanes == 1:
            continue
        loop.first_index = values.create_leaf(INT64, loop.depth)
        varying = find_varying_values(loop)
        nest.varying |= varying
        for access in list_accesses(loop.body):
            stride = find_lane_stride(values, access, loop, varying)
            access.is_mostly_adjacent = stride is None and is_mostly_adjacent(values, access, loop, varying)
            if stride:
                access.lane_stride = stride
                offsets[access] = offsets[access].substitute(loop.index, Polynomial.from_symbol(loop.first_index))
    for access, offset in offsets.items():
        access.offset = values.from_polynomial(offset)
