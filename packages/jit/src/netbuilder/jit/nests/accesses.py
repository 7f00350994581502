"""The loads and stores of a loop nest: of one element, of adjacent elements, or of an element for each lane."""

import numpy as np

from netbuilder.extend.loops import Access
from netbuilder.extend.tensor_ir import BOOL, INT64

from ..llvm.builder import Builder
from ..llvm.masks import load_masked, make_lane_numbers, store_masked
from ..llvm.values import Value, format_type, make_constant
from .evaluation import NestScope

_BYTE_DTYPE = np.dtype(np.uint8)  # of a bool in memory


def emit_any(builder: Builder, mask: Value) -> Value:
    """Return whether a lane of `mask` is true."""
    if mask.lanes == 1:
        return mask
    bits = builder.assign(f"bitcast {mask} to i{mask.lanes}")
    return Value(builder.assign(f"icmp ne i{mask.lanes} {bits}, 0"), BOOL)


def emit_access(scope: NestScope, access: Access, lanes: int, mask: Value | None) -> None:
    """Emit `access` for the lanes of `mask`, or for all of them without one."""
    assert access.offset is not None
    offset = scope.evaluate(access.offset)
    if access.lane_stride is None and offset.lanes == 1:
        _emit_scalar_access(scope, access, offset, mask and emit_any(scope.builder, mask))
        return

    builder = scope.builder
    dtype = _BYTE_DTYPE if access.array.dtype == BOOL else access.array.dtype
    mask = mask and builder.splat(mask, lanes)
    stored = builder.splat(scope.ops.cast(scope.evaluate(access.value), dtype), lanes) if access.is_store else None
    prototype = make_constant(0, dtype, lanes)
    emit_vector_access = _emit_lane_accesses
    if access.lane_stride in (1, -1):
        emit_vector_access = _emit_adjacent_access
    elif access.is_mostly_adjacent and not access.is_store:
        emit_vector_access = _emit_mostly_adjacent_load
    loaded = emit_vector_access(scope, access, offset, mask, stored or prototype)
    if loaded is not None:
        scope.define(access.value, scope.ops.cast(loaded, access.array.dtype))


def _emit_scalar_access(scope: NestScope, access: Access, offset: Value, condition: Value | None) -> None:
    dtype = access.array.dtype
    address = scope.builder.compute_address(scope.get_pointer(access.array), dtype, offset.name)
    if condition is not None:
        address = scope.select_address(condition, address)
    if access.is_store:
        scope.builder.store(scope.evaluate(access.value), address)
    else:
        scope.define(access.value, scope.builder.load(address, dtype))


def _emit_adjacent_access(
    scope: NestScope, access: Access, offset: Value, mask: Value | None, vector: Value
) -> Value | None:
    """Store `vector`, or return a loaded vector of its type."""
    builder = scope.builder
    is_reversed = access.lane_stride == -1

    def order_lanes(value: Value) -> Value:
        return builder.shuffle(value, value, range(value.lanes)[::-1]) if is_reversed else value

    lowest_offset = scope.ops.subtract(offset, vector.lanes - 1) if is_reversed else offset
    address = builder.compute_address(scope.get_pointer(access.array), vector.dtype, lowest_offset.name)
    mask = mask and order_lanes(mask)
    if access.is_store:
        store_masked(builder, order_lanes(vector), address, mask)
        return None
    return order_lanes(load_masked(builder, address, vector.dtype, vector.lanes, mask))


def _emit_mostly_adjacent_load(
    scope: NestScope, access: Access, offset: Value, mask: Value | None, vector: Value
) -> Value | None:
    """Load one vector if the offsets of the lanes are consecutive, and otherwise each lane alone."""
    builder = scope.builder
    ops = scope.ops
    first_offset = builder.extract_lane(offset, 0)
    expected_offsets = ops.add(builder.splat(first_offset, vector.lanes), make_lane_numbers(INT64, vector.lanes))
    is_irregular = ops.not_equal(offset, expected_offsets)
    is_irregular = emit_any(builder, ops.bitwise_and(is_irregular, mask) if mask else is_irregular)
    result = builder.create_variable(vector)
    regular_label = builder.create_name("adjacent")
    irregular_label = builder.create_name("irregular")
    end_label = builder.create_name("end.load")
    builder.branch(ops.invert(is_irregular).name, regular_label, irregular_label, is_likely=True)

    builder.emit_label(regular_label)
    address = builder.compute_address(scope.get_pointer(access.array), vector.dtype, first_offset.name)
    result.store(load_masked(builder, address, vector.dtype, vector.lanes, mask))
    builder.jump(end_label)
    builder.emit_label(irregular_label)
    result.store(_emit_lane_accesses(scope, access, offset, mask, vector) or vector)
    builder.jump(end_label)
    builder.emit_label(end_label)
    return result.load()


def _emit_lane_accesses(
    scope: NestScope, access: Access, offset: Value, mask: Value | None, vector: Value
) -> Value | None:
    """Store or load each lane of `vector` alone, which is faster than the gather instructions of most processors."""
    builder = scope.builder
    for lane, address in enumerate(_compute_lane_addresses(scope, access, offset, mask, vector)):
        if access.is_store:
            builder.store(builder.extract_lane(vector, lane), address)
        else:
            vector = builder.insert_lane(vector, builder.load(address, vector.dtype), lane)
    return None if access.is_store else vector


def _compute_lane_addresses(
    scope: NestScope, access: Access, offset: Value, mask: Value | None, vector: Value
) -> list[str]:
    """Return an address for each lane. That of an inactive lane is safe to read and write."""
    builder = scope.builder
    lanes = vector.lanes
    base = scope.get_pointer(access.array)
    if access.lane_stride is not None:
        base = builder.compute_address(base, vector.dtype, offset.name)
        if mask is None:
            return [builder.compute_address(base, vector.dtype, lane * access.lane_stride) for lane in range(lanes)]
        offset = scope.ops.multiply(make_lane_numbers(INT64, lanes), access.lane_stride)

    vector_type = f"<{lanes} x ptr>"
    addresses = builder.assign(f"getelementptr {format_type(vector.dtype)}, ptr {base}, {offset}")
    if mask is not None:
        unused = builder.assign(
            f"getelementptr i8, ptr {builder.allocate_stack('i64')}, {make_constant(0, INT64, lanes)}"
        )
        addresses = builder.assign(f"select {mask}, {vector_type} {addresses}, {vector_type} {unused}")
    return [builder.assign(f"extractelement {vector_type} {addresses}, i32 {lane}") for lane in range(lanes)]
