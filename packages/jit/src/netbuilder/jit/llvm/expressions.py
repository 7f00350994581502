"""Renders the expressions of the kernel IR, at one point or at a vector of adjacent points."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from netbuilder.extend.compiler import (
    AffineIndex,
    Expression,
    ExpressionEvaluator,
    IndexTerm,
    Indices,
    IndirectIndex,
    Load,
    LoopVariable,
    Operation,
    Scalar,
    ScalarAssignment,
    Store,
)
from netbuilder.extend.tensor_ir import INT64, DType, Shape

from .division import emit_division_by_reciprocal
from .masks import MIN_MASKED_LANE_BYTES, create_mask, load_masked, make_lane_numbers, store_masked
from .scope import Scope
from .values import Int, Value, make_constant, to_value


class VectorIndex(NamedTuple):
    """An index for each lane. In lane `k` it is `base + k * step`, plus that lane of `offsets`.

    With `active_lanes`, which is at least 1, only that many lanes are in the domain. The others access no memory.
    """

    base: Int
    step: Int = 0
    offsets: Value | None = None
    active_lanes: Int | None = None


Point: TypeAlias = tuple[VectorIndex, ...]  # an index for each axis


def make_point(*indices: Int) -> Point:
    """Return the point that has `indices` in every lane."""
    return tuple(map(VectorIndex, indices))


def make_chunk_index(start: Int, lanes: int) -> VectorIndex:
    """Return the index of `lanes` adjacent elements."""
    return VectorIndex(start, step=1 if lanes > 1 else 0)


def get_active_lanes(point: Point) -> Int | None:
    return next((index.active_lanes for index in point if index.active_lanes is not None), None)


class Evaluator(ExpressionEvaluator[Value]):
    """Evaluates expressions with `variables` bound to `point`. A value that is equal in all `lanes` is a scalar.

    If `is_flat`, `point` is a single index, which is the row-major offset of every access.
    """

    def __init__(
        self,
        scope: Scope,
        variables: Sequence[LoopVariable] = (),
        point: Point = (),
        lanes: int = 1,
        is_flat: bool = False,
    ) -> None:
        super().__init__()
        self._scope = scope
        self._builder = scope.builder
        self._lanes = lanes
        self._flat_offset = point[0] if is_flat else None
        self._bindings = {} if is_flat else dict(zip(variables, point, strict=True))
        self._defined_indices: dict[Expression, VectorIndex] = {}
        self._active_lanes = get_active_lanes(point)
        self.mask = create_mask(scope.ops, self._active_lanes, lanes)

    def store(self, value: Value, address: str) -> None:
        """Store the active lanes of `value` in adjacent elements."""
        store_masked(self._builder, value, address, self.mask)

    def emit_store(self, store: Store, pointer: str) -> None:
        """Run `store`, whose array is at `pointer`. Its active lanes must have different elements."""
        builder = self._builder
        dtype = store.array.dtype
        offset = self.evaluate_offset(store.array.shape, store.indices)
        value = self.evaluate_vector(store.value)
        if store.accumulates:
            value = self._scope.ops.accumulate(
                builder.splat(self._load_elements(pointer, dtype, offset), self._lanes), value
            )
        if self._lanes == 1 or (offset.offsets is None and offset.step == 1):
            self.store(value, builder.compute_address(pointer, dtype, offset.base))
            return
        # In descending order, so the last active lane overwrites the inactive ones, which have its offset.
        for lane, lane_offset in reversed(list(enumerate(self._list_lane_offsets(offset)))):
            builder.store(builder.extract_lane(value, lane), builder.compute_address(pointer, dtype, lane_offset))

    def define_index(self, expression: Expression, index: VectorIndex) -> None:
        """Use `index` wherever `expression` is an indirect index."""
        self._defined_indices[expression] = index

    def evaluate_vector(self, expression: Expression) -> Value:
        return self._builder.splat(self.evaluate(expression), self._lanes)

    def evaluate_index(self, index: AffineIndex) -> VectorIndex:
        result = VectorIndex(index.constant)
        for term, coefficient in index.terms:
            result = self._add_indices(result, self._scale_index(self._evaluate_term(term), coefficient))
        return result

    def evaluate_offset(self, shape: Shape, indices: Indices) -> VectorIndex:
        if self._flat_offset is not None:
            return self._flat_offset
        return self.compute_offset(shape, tuple(map(self.evaluate_index, indices)))

    def compute_offset(self, shape: Shape, point: Point) -> VectorIndex:
        """Return the row-major offset of `point` in an array of `shape`."""
        offset = VectorIndex(0)
        for index, size in zip(point, self._scope.get_sizes(shape), strict=True):
            offset = self._add_indices(self._scale_index(offset, size), index)
        return offset

    def emit_scalar(self, scalar: Scalar) -> Value:
        return self._scope.get_scalar(scalar.node)

    def emit_index_value(self, index: AffineIndex) -> Value:
        return self._convert_index(self.evaluate_index(index))

    def emit_operation(self, operation: Operation, operands: list[Value]) -> Value:
        if operation in self._scope.reciprocals and operands[0].lanes == self._scope.get_lane_count([operation.node]):
            dividend, divisor = operands
            return emit_division_by_reciprocal(self._scope.ops, dividend, divisor, self._scope.reciprocals[operation])
        rule = self._scope.element_rules[operation.node.primitive]
        return rule(self._scope.ops, operands, operation.node.dtype)

    def _evaluate_term(self, term: IndexTerm) -> VectorIndex:
        if isinstance(term, LoopVariable):
            return self._bindings[term]
        if isinstance(term, IndirectIndex) and term.value in self._defined_indices:
            return self._defined_indices[term.value]
        value = self.evaluate(term.value if isinstance(term, IndirectIndex) else term)
        if value.lanes > 1:
            return VectorIndex(0, offsets=value)
        return VectorIndex(value.name if value.is_register else int(value.name))

    def emit_load(self, load: Load) -> Value:
        offset = self.evaluate_offset(load.shape, load.indices)
        return self._load_elements(self._scope.pointers[load.array], load.array.dtype, offset)

    def _load_elements(self, pointer: str, dtype: DType, offset: VectorIndex) -> Value:
        builder = self._builder
        if self._lanes == 1 or (offset.offsets is None and offset.step == 0):
            return builder.load(builder.compute_address(pointer, dtype, offset.base), dtype)
        if offset.offsets is None and offset.step == 1:
            return self._load_adjacent(pointer, dtype, offset.base, self.mask)
        if offset.offsets is None and offset.step == -1 and dtype.itemsize >= MIN_MASKED_LANE_BYTES:
            mask = self.mask and self._reverse_lanes(self.mask)
            lowest_offset = builder.add(offset.base, 1 - self._lanes)
            return self._reverse_lanes(self._load_adjacent(pointer, dtype, lowest_offset, mask))
        result = make_constant(0, dtype, self._lanes)
        for lane, lane_offset in enumerate(self._list_lane_offsets(offset)):
            element = builder.load(builder.compute_address(pointer, dtype, lane_offset), dtype)
            result = builder.insert_lane(result, element, lane)
        return result

    def _load_adjacent(self, pointer: str, dtype: DType, offset: Int, mask: Value | None) -> Value:
        address = self._builder.compute_address(pointer, dtype, offset)
        return load_masked(self._builder, address, dtype, self._lanes, mask)

    def _reverse_lanes(self, vector: Value) -> Value:
        return self._builder.shuffle(vector, vector, range(vector.lanes)[::-1])

    def _list_lane_offsets(self, offset: VectorIndex) -> list[Int]:
        """Return the offset of each lane. An inactive lane gets that of an active one, which is in bounds."""
        builder = self._builder
        if offset.offsets is None:
            lane_numbers: Sequence[Int] = range(self._lanes)
            if self._active_lanes is not None:
                last_lane = builder.add(self._active_lanes, -1)
                lane_numbers = [0, *(builder.minimum(lane, last_lane) for lane in range(1, self._lanes))]
            return [builder.add(offset.base, builder.multiply(offset.step, lane)) for lane in lane_numbers]
        offsets = self._convert_index(offset._replace(base=0))
        if self.mask is not None:
            offsets = self._scope.ops.select(self.mask, offsets, builder.shuffle(offsets, offsets, [0] * self._lanes))
        return [builder.add(offset.base, builder.extract_lane(offsets, lane).name) for lane in range(self._lanes)]

    def _add_indices(self, a: VectorIndex, b: VectorIndex) -> VectorIndex:
        offsets = self._scope.ops.add(a.offsets, b.offsets) if a.offsets and b.offsets else a.offsets or b.offsets
        return VectorIndex(self._builder.add(a.base, b.base), self._builder.add(a.step, b.step), offsets)

    def _scale_index(self, index: VectorIndex, factor: Int) -> VectorIndex:
        if factor == 1:
            return index
        offsets = index.offsets and self._scope.ops.multiply(index.offsets, self._splat_integer(factor))
        return VectorIndex(
            self._builder.multiply(index.base, factor), self._builder.multiply(index.step, factor), offsets
        )

    def _convert_index(self, index: VectorIndex) -> Value:
        ops = self._scope.ops
        result = to_value(index.base)
        if self._lanes > 1 and index.step != 0:
            steps = ops.multiply(make_lane_numbers(INT64, self._lanes), self._splat_integer(index.step))
            result = ops.add(self._splat_integer(index.base), steps)
        if index.offsets:
            result = ops.add(self._builder.splat(result, self._lanes), index.offsets)
        return result

    def _splat_integer(self, integer: Int) -> Value:
        return self._builder.splat(to_value(integer), self._lanes)


def emit_scalar_assignment(scope: Scope, assignment: ScalarAssignment) -> None:
    scope.scalars[assignment.node] = Evaluator(scope).evaluate(assignment.value)
