"""Vectors of which only the first lanes are active, for the remainder of a loop whose length is dynamic."""

import numpy as np

from netbuilder.extend.tensor_ir import DType

from .arithmetic import Arithmetic
from .builder import Builder
from .values import Int, Value, format_type, make_constant, to_value

# AVX is the first instruction set with masked accesses, and it has none for narrower lanes.
MIN_MASKED_VECTOR_BYTES = 32
MIN_MASKED_LANE_BYTES = 4

_LANE_NUMBER_DTYPE = np.dtype(np.int32)


def make_lane_numbers(dtype: DType, lanes: int) -> Value:
    """Return the constant vector whose lane `k` is `k`."""
    elements = ", ".join(f"{format_type(dtype)} {lane}" for lane in range(lanes))
    return Value(f"<{elements}>", dtype, lanes)


def create_mask(ops: Arithmetic, active_lanes: Int | None, lanes: int) -> Value | None:
    """Return a vector of `lanes` bools whose first `active_lanes` are true, or None if that is None."""
    if active_lanes is None:
        return None
    limit = ops.builder.splat(ops.cast(to_value(active_lanes), _LANE_NUMBER_DTYPE), lanes)
    return ops.less(make_lane_numbers(_LANE_NUMBER_DTYPE, lanes), limit)


def load_masked(builder: Builder, address: str, dtype: DType, lanes: int, mask: Value | None) -> Value:
    """Load the lanes where `mask` is true, or all without one. The others are 0."""
    if mask is None:
        return builder.load(address, dtype, lanes)
    zeros = make_constant(0, dtype, lanes)
    function = f"llvm.masked.load.{zeros.intrinsic_suffix}.p0"
    return zeros._replace(name=builder.call(zeros.type, function, f"ptr {address}", "i32 1", mask, zeros))


def store_masked(builder: Builder, value: Value, address: str, mask: Value | None) -> None:
    if mask is None:
        builder.store(value, address)
    else:
        builder.call("void", f"llvm.masked.store.{value.intrinsic_suffix}.p0", value, f"ptr {address}", "i32 1", mask)
