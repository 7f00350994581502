"""Computes a recurrence for all lanes of a vector: an estimate by a prefix scan, and then its correction."""

import numpy as np

from netbuilder.extend.loops import Scan
from netbuilder.extend.tensor_ir import primitives

from ..llvm.values import Value, format_type, make_constant
from .accesses import emit_any
from .evaluation import NestScope


def emit_scan(scope: NestScope, scan: Scan, initial: Value, mask: Value | None) -> Value:
    """Define the variable of `scan` in each lane of `mask`, and return its next values.

    All lanes of `initial` have its value in the first lane.
    """
    builder = scope.builder
    carried = scan.carried
    if scan.combiner is None:
        results = builder.splat(scope.evaluate(carried.next), initial.lanes)
        scope.define(carried.value, _shift_lanes(scope, results, initial, 1))
        return results

    # Each correction makes at least one more lane exact.
    variable = builder.create_variable(_emit_estimate(scope, scan, initial))
    correction_label = builder.create_name("correct")
    builder.jump(correction_label)
    builder.emit_label(correction_label)
    results = variable.load()
    scope.define(carried.value, _shift_lanes(scope, results, initial, 1))
    corrected = scope.evaluate(carried.next)
    variable.store(corrected)
    has_changed = scope.ops.not_equal(_get_bits(scope, results), _get_bits(scope, corrected))
    has_changed = emit_any(builder, scope.ops.bitwise_and(has_changed, mask) if mask else has_changed)
    builder.jump_unless(scope.ops.invert(has_changed).name, correction_label)
    return results


def _emit_estimate(scope: NestScope, scan: Scan, initial: Value) -> Value:
    """Compose the steps of 2, 4, 8 and more adjacent lanes, and apply the result to `initial`."""
    assert scan.increment is not None
    ops = scope.ops
    lanes = initial.lanes

    def combine_terms(first: Value, second: Value) -> Value:
        is_better = ops.less if scan.combiner is primitives.MINIMUM else ops.greater
        return ops.select(is_better(first, second), first, second)

    increment = scope.builder.splat(scope.evaluate(scan.increment), lanes)
    bound = scan.bound and scope.builder.splat(scope.evaluate(scan.bound), lanes)
    zeros = make_constant(0, initial.dtype, lanes)
    for power in range(lanes.bit_length() - 1):
        distance = 1 << power
        if bound:
            extended = ops.add(_shift_lanes(scope, bound, bound, distance), increment)
            lane_order = [lane + lanes * (lane >= distance) for lane in range(lanes)]
            bound = scope.builder.shuffle(bound, combine_terms(extended, bound), lane_order)
        increment = ops.add(_shift_lanes(scope, increment, zeros, distance), increment)
    estimate = ops.add(initial, increment)
    return combine_terms(bound, estimate) if bound else estimate


def _shift_lanes(scope: NestScope, vector: Value, previous: Value, distance: int) -> Value:
    """Move each lane of `vector` up by `distance`. The last lanes of `previous` fill the first ones."""
    lanes = vector.lanes
    return scope.builder.shuffle(previous, vector, range(lanes - distance, 2 * lanes - distance))


def _get_bits(scope: NestScope, vector: Value) -> Value:
    dtype = np.dtype(f"i{vector.dtype.itemsize}")
    name = scope.builder.assign(f"bitcast {vector} to {format_type(dtype, vector.lanes)}")
    return Value(name, dtype, vector.lanes)
