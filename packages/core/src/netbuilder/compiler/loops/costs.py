"""The cost of one iteration of a loop, in units of fuel, with or without vectors."""

import dataclasses
import math

from netbuilder.tensor_ir import Node, primitives, topological_sort

from ..operation_costs import count_element_operations
from .builder import compute_offset_polynomial
from .lanes import find_lane_stride, find_varying_values, is_mostly_adjacent
from .nest import Access, Loop, LoopNest, iter_statements
from .values import get_constant

_LOOP_OVERHEAD = 2
_DIVISION_COST = 4
_STRIDED_COST = 1.5  # for each lane
_GATHER_COST = 3
_ADJACENCY_TEST_COST = 5
_SCAN_STEP_COST = 4
_CACHE_MISS_COST = 4  # of an access of a large array that has no neighbor in the next iteration
_MAX_CACHED_BYTES = 1 << 19
_MIN_LANE_BYTES = 4
_INTEGER_DIVISIONS = (primitives.QUOTIENT, primitives.FMOD)


@dataclasses.dataclass(frozen=True)
class Vectorization:
    """`loop` as vectors of `lanes` iterations. `varying` has the values that are vectors."""

    loop: Loop
    lanes: int
    varying: set[Node]

    @classmethod
    def from_loop(cls, nest: LoopNest, loop: Loop) -> "Vectorization":
        """Return the vectorization in which the widest value fills one register."""
        varying = find_varying_values(loop)
        loops = [item for item in iter_statements([loop]) if isinstance(item, Loop)]
        sizes = [
            value.dtype.itemsize for item in loops for value in list_computed_values(nest, item) if value in varying
        ]
        return cls(loop, nest.target.vector_bytes // max([_MIN_LANE_BYTES, *sizes]), varying)


def list_computed_values(nest: LoopNest, loop: Loop) -> list[Node]:
    """Return the values that each iteration of `loop` computes or loads, apart from affine addresses."""
    roots = [carried.next for carried in loop.carried]
    for statement in iter_statements([loop]):
        roots.append(statement.predicate)
        if isinstance(statement, Access):
            offset = compute_offset_polynomial(nest.values, statement.array, statement.indices)
            roots += [statement.value, *(symbol for symbol in offset.symbols if symbol.inputs)]
        elif isinstance(statement, Loop):
            roots += filter(None, [statement.trip_count, statement.exit_condition])
            roots += [value for carried in statement.carried for value in (carried.initial, carried.next) if value]
        else:
            roots.append(statement.condition)
    return [value for value in topological_sort(roots) if nest.values.depths[value] == loop.depth]


def estimate_iteration_cost(nest: LoopNest, loop: Loop, vectorization: Vectorization | None) -> float:
    """Return the cost of the statements of `loop` without its inner loops, for all lanes of `vectorization`."""
    cost: float = _LOOP_OVERHEAD
    for value in list_computed_values(nest, loop):
        if value.inputs:
            cost += _estimate_operation_cost(nest, value, vectorization)
    for statement in loop.body:
        if isinstance(statement, Access):
            cost += _estimate_access_cost(nest, statement, loop, vectorization)
    if vectorization and vectorization.loop is loop:
        step_count = vectorization.lanes.bit_length()
        cost += sum(_SCAN_STEP_COST * step_count if scan.combiner else 1 for scan in loop.scans)
    return cost


def estimate_scalar_cost(value: Node) -> int:
    if value.primitive in _INTEGER_DIVISIONS and value.dtype.kind != "f" and get_constant(value.inputs[1]) is not None:
        return _DIVISION_COST
    return (
        _DIVISION_COST if value.primitive in (primitives.DIVIDE, primitives.SQRT) else count_element_operations(value)
    )


def _estimate_operation_cost(nest: LoopNest, value: Node, vectorization: Vectorization | None) -> float:
    cost = estimate_scalar_cost(value)
    if vectorization is None or value not in vectorization.varying:
        return cost
    if value.primitive in _INTEGER_DIVISIONS and get_constant(value.inputs[1]) is None:
        return cost * vectorization.lanes
    return cost * _count_registers(nest, value, vectorization)


def _estimate_access_cost(nest: LoopNest, access: Access, loop: Loop, vectorization: Vectorization | None) -> float:
    miss_cost = _CACHE_MISS_COST if _is_large(access) and not _is_sequential(nest, access, loop) else 0
    if vectorization is None:
        return 1 + miss_cost
    lane_stride = find_lane_stride(nest.values, access, vectorization.loop, vectorization.varying)
    if lane_stride == 0:
        return 1 + miss_cost
    if lane_stride is None and is_mostly_adjacent(nest.values, access, vectorization.loop, vectorization.varying):
        return _ADJACENCY_TEST_COST * _count_registers(nest, access.value, vectorization)
    if lane_stride in (1, -1):
        return (1 + miss_cost) * _count_registers(nest, access.value, vectorization)
    return vectorization.lanes * ((_STRIDED_COST if lane_stride else _GATHER_COST) + miss_cost)


def _count_registers(nest: LoopNest, value: Node, vectorization: Vectorization) -> int:
    item_size = max(item.dtype.itemsize for item in (value, *value.inputs))
    return math.ceil(vectorization.lanes * item_size / nest.target.vector_bytes)


def _is_large(access: Access) -> bool:
    sizes = [get_constant(size) for size in access.array.sizes]
    return None in sizes or math.prod(sizes) * access.array.dtype.itemsize > _MAX_CACHED_BYTES


def _is_sequential(nest: LoopNest, access: Access, loop: Loop) -> bool:
    """Return whether the next iteration of `loop` accesses the same element or an adjacent one."""
    offset = compute_offset_polynomial(nest.values, access.array, access.indices)
    changing = {symbol for symbol in offset.symbols if nest.values.depths[symbol] >= loop.depth}
    return find_lane_stride(nest.values, access, loop, changing) in (-1, 0, 1)
