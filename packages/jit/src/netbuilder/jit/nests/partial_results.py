"""The private copies that lanes and threads have of a loop's variables, and how they are combined."""

from collections.abc import Mapping

from netbuilder.extend.loops import Carried, Loop
from netbuilder.extend.tensor_ir import INT64, Primitive, primitives

from ..llvm.values import Value, make_constant
from .evaluation import NestScope

# The other combiners are idempotent, so each copy can start from the initial value.
_IDENTITIES: dict[Primitive | None, float] = {primitives.ADD: -0.0, primitives.MULTIPLY: 1, primitives.BITWISE_XOR: 0}


def get_private_initial(carried: Carried, initial: Value) -> Value:
    """Return the value from which each copy of `carried` starts."""
    return make_constant(_IDENTITIES[carried.combiner], initial.dtype) if carried.combiner in _IDENTITIES else initial


def combine_lanes(
    scope: NestScope,
    loop: Loop,
    vectors: Mapping[Carried, Value],
    initials: Mapping[Carried, Value],
    start: Value,
    stop: Value,
) -> dict[Carried, Value]:
    """Return the variables after the iterations from `start` to `stop`, given the copies of the lanes."""
    ops = scope.ops
    builder = scope.builder
    finals = {scan.carried: builder.extract_lane(vectors[scan.carried], 0) for scan in loop.scans}
    for carried, vector in vectors.items():
        if carried.next is loop.index and carried.combiner:  # the key of variables that each iteration assigns
            finals[carried] = ops.select(ops.less(start, stop), ops.subtract(stop, 1), initials[carried])
        elif carried.combiner:
            result = _reduce_vector(scope, carried.combiner, vector)
            is_from_identity = carried.combiner in _IDENTITIES
            finals[carried] = scope.combine(carried.combiner, initials[carried], result) if is_from_identity else result
    for carried, vector in vectors.items():
        if carried.key:  # without an assignment, every lane has the initial value
            lane = ops.bitwise_and(ops.subtract(finals[carried.key], start), make_constant(loop.lanes - 1, INT64))
            finals[carried] = Value(builder.assign(f"extractelement {vector}, {lane}"), vector.dtype)
    return finals


def combine_partitions(
    scope: NestScope, earlier: Mapping[Carried, Value], later: Mapping[Carried, Value]
) -> dict[Carried, Value]:
    """Return the variables after a range of iterations, given those before it and its private copies."""
    results = {}
    for carried, value in later.items():
        if carried.combiner:
            results[carried] = scope.combine(carried.combiner, earlier[carried], value)
        elif carried.key:
            results[carried] = scope.ops.select(scope.ops.greater_equal(later[carried.key], 0), value, earlier[carried])
    return results


def _reduce_vector(scope: NestScope, combiner: Primitive, vector: Value) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        low = scope.builder.shuffle(vector, vector, range(half))
        high = scope.builder.shuffle(vector, vector, range(half, 2 * half))
        vector = scope.combine(combiner, low, high)
    return vector
