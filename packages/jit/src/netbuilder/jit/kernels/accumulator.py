"""The running value of a reduction, with partial results in the lanes of a vector."""

import collections

import numpy as np

from netbuilder.extend.compiler import Reduction
from netbuilder.extend.tensor_ir import FLOAT64, DType, primitives

from ..llvm.builder import Variable
from ..llvm.scope import Scope
from ..llvm.values import Value, make_constant

# Longer sums of float32 accumulate in float64, which makes them at least as accurate as NumPy's pairwise sums.
LONG_SUM = 1 << 14


class Accumulator:
    """A running reduction of `term_count` values, with a partial result in each of `lanes`.

    If `is_looped` is false, the reduction is unrolled as a tree, to shorten the dependency chain.
    """

    def __init__(self, scope: Scope, reduction: Reduction, lanes: int, term_count: int, is_looped: bool) -> None:
        self._scope = scope
        self._combiner = reduction.combiner
        self._lanes = lanes
        self._dtype = _select_accumulator_dtype(reduction, term_count)
        self._identity = primitives.get_reduction_identity(reduction.combiner, reduction.node.dtype)
        self._terms = collections.deque[Value]()
        self._variable: Variable | None = None
        if is_looped:
            self._variable = scope.builder.create_variable(self._make_identity(lanes))

    def add_term(self, value: Value, mask: Value | None = None) -> None:
        """Combine the lanes of `value` where `mask` is true, or all without one."""
        builder = self._scope.builder
        if mask is not None:
            value = self._scope.ops.select(mask, value, self._identity)
        value = self._scope.ops.cast(self.fold_lanes(value, self._lanes), self._dtype)
        if 1 == value.lanes < self._lanes:
            value = builder.insert_lane(self._make_identity(self._lanes), value, 0)
        elif value.lanes < self._lanes:
            padding_mask = [min(lane, value.lanes) for lane in range(self._lanes)]
            value = builder.shuffle(value, self._make_identity(value.lanes), padding_mask)
        if self._variable:
            self._variable.store(self._scope.combine(self._combiner, self._variable.load(), value))
        else:
            self._terms.append(value)

    def add_product(self, left: Value, right: Value, has_strong_zero: bool, mask: Value | None) -> None:
        ops = self._scope.ops
        is_same_type = left.dtype == self._dtype and left.lanes == self._lanes
        if self._variable and self._combiner is primitives.ADD and is_same_type:
            multiply_add = ops.strong_multiply_add if has_strong_zero else ops.multiply_add
            previous = self._variable.load()
            total = multiply_add(left, right, previous)
            self._variable.store(total if mask is None else ops.select(mask, total, previous))
        else:
            self.add_term(ops.strong_multiply(left, right) if has_strong_zero else ops.multiply(left, right), mask)

    def get_partial_results(self) -> Value:
        if self._variable:
            return self._variable.load()
        while len(self._terms) > 1:
            self._terms.append(self._scope.combine(self._combiner, self._terms.popleft(), self._terms.popleft()))
        return self._terms[0]

    def fold_lanes(self, value: Value, max_lanes: int) -> Value:
        """Combine the halves of `value` until it has at most `max_lanes`."""
        while value.lanes > max_lanes:
            half = value.lanes // 2
            low = self._scope.builder.shuffle(value, value, range(half))
            high = self._scope.builder.shuffle(value, value, range(half, 2 * half))
            value = self._scope.combine(self._combiner, low, high)
        return value

    def _make_identity(self, lanes: int) -> Value:
        return make_constant(self._identity, self._dtype, lanes)


def _select_accumulator_dtype(reduction: Reduction, term_count: int) -> DType:
    dtype = reduction.node.dtype
    # Padding a vector of narrower lanes with the identity selects `vpblendw`, on some of whose masks LLVM 22.1 aborts.
    if dtype.itemsize < 4:
        return np.dtype(np.int32)
    is_long_sum = reduction.combiner is primitives.ADD and dtype.kind == "f" and term_count >= LONG_SUM
    return FLOAT64 if is_long_sum else dtype
