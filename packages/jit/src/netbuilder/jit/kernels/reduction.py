"""The loop schedules of reductions."""

import math
from collections.abc import Iterator, Sequence

from netbuilder.extend.compiler import Operation, Reduction, merge_by_axes, split_by_axes
from netbuilder.extend.tensor_ir import Node, primitives

from ..llvm.expressions import Point, get_active_lanes, make_chunk_index, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_loop
from ..llvm.masks import create_mask, load_masked, store_masked
from ..llvm.values import Int, Value, make_constant, to_value
from .accumulator import LONG_SUM, Accumulator
from .iteration import emit_vector_loops, find_vector_axis, select_vector_widths
from .prefetch import prefetch_next_rows

_MAX_UNROLLED_OPERATIONS = 64  # on vectors
# A kernel of few nodes and many points reduces several rows at a time, which makes combining the lanes cheaper.
_ROW_TILE_SIZE = 4
_MAX_SHORT_ROW_VECTORS = 8
_MAX_ROW_TILED_NODES = 6
_MIN_ROW_TILED_POINTS = 1024
_ASSUMED_DYNAMIC_SIZE = 32
_MAX_STRIDED_SUM_TERMS = 4
_MAX_STRIDED_TERMS = 8  # of a minimum or a maximum, whose lanes cost more to combine
_MAX_VECTORS_IN_REGISTERS = 8  # for all the results of a row
# Columns are reduced in blocks of rows, because the hardware prefetches only a few rows at a time.
_MIN_BLOCK_ROWS = 8
_BLOCK_ELEMENTS = 1 << 12
_MAX_UNBLOCKED_ELEMENTS = 1 << 15


def emit_reduction(writer: KernelWriter) -> None:
    ReductionSchedule(writer, writer.sizes).emit_loops()


class ReductionSchedule:
    """The loops of the reductions of `writer`. `size_bounds` has an upper bound for each of its sizes."""

    def __init__(self, writer: KernelWriter, size_bounds: Sequence[Int]) -> None:
        self._writer = writer
        self._reductions = writer.kernel.reductions
        self._is_flat = writer.kernel.is_contiguous
        self._sizes = [writer.builder.multiply(*writer.sizes)] if self._is_flat else writer.sizes
        self._axes = writer.kernel.reduction_axes[:1] if self._is_flat else writer.kernel.reduction_axes
        self._kept_sizes, self._reduced_sizes = split_by_axes(self._sizes, self._axes)
        _, reduced_bounds = split_by_axes(size_bounds, writer.kernel.reduction_axes)
        self._term_count = _estimate_product(reduced_bounds, dynamic_size=LONG_SUM)
        self._point_count = _estimate_product(size_bounds, _ASSUMED_DYNAMIC_SIZE)
        self._size_bounds = size_bounds

    def emit_loops(self) -> None:
        vector_axis = find_vector_axis(self._sizes)
        if vector_axis in self._axes and self._has_few_terms():
            self._emit_unrolled_vertical_reduction()
        elif vector_axis is not None and vector_axis in self._axes:
            self._emit_horizontal_reduction(self._sizes[vector_axis])
        elif vector_axis is not None and self._fits_registers(vector_axis):
            self._emit_vertical_reduction_of_short_rows(vector_axis)
        elif self._should_block_rows():
            self._emit_blocked_vertical_reduction()
        else:
            for node, point, result in self._emit_vertical_reduction(self._reduced_sizes):
                self._store_result(node, point, result)

    # In a vertical reduction the vector axis is kept, so each lane has its own result.

    def _emit_vertical_reduction(
        self, reduced_sizes: Sequence[Int], first_row: Int = 0
    ) -> Iterator[tuple[Node, Point, Value]]:
        """Reduce over `reduced_sizes`, whose first axis starts at `first_row`, and yield each vector of results."""
        writer = self._writer
        widths = select_vector_widths(writer, self._sizes, min_vector_count=2)
        for outer, lanes in emit_vector_loops(writer, self._kept_sizes, widths, writer.partition, masks_remainder=True):
            accumulators = self._create_accumulators(lanes, is_looped=True)
            for (row, *inner), _ in emit_vector_loops(writer, reduced_sizes):
                row = row._replace(base=writer.builder.add(row.base, first_row))
                self._accumulate_terms(accumulators, outer, (row, *inner), lanes)
            for reduction, accumulator in zip(self._reductions, accumulators, strict=True):
                yield reduction.node, outer, accumulator.get_partial_results()

    def _has_few_terms(self) -> bool:
        """Return whether loading a vector with one term of each result costs less than combining the lanes of each."""
        kernel = self._writer.kernel
        kept_axis = find_vector_axis(self._kept_sizes)
        if kept_axis is None or kernel.stores or self._reduced_sizes != (self._term_count,):
            return False
        is_sum = all(reduction.combiner is primitives.ADD for reduction in self._reductions)
        max_term_count = _MAX_STRIDED_SUM_TERMS if is_sum else _MAX_STRIDED_TERMS
        result_count = _estimate_product([self._kept_sizes[kept_axis]], _ASSUMED_DYNAMIC_SIZE)
        is_small = self._term_count * len(kernel.nodes) <= 2 * _MAX_UNROLLED_OPERATIONS
        return is_small and 0 < self._term_count <= min(max_term_count, result_count)

    def _emit_unrolled_vertical_reduction(self) -> None:
        writer = self._writer
        for outer, lanes in emit_vector_loops(
            writer, self._kept_sizes, [writer.lanes], writer.partition, masks_remainder=True
        ):
            accumulators = self._create_accumulators(lanes, is_looped=False)
            for term in range(self._term_count):
                self._accumulate_terms(accumulators, outer, make_point(term), lanes)
            for reduction, accumulator in zip(self._reductions, accumulators, strict=True):
                self._store_result(reduction.node, outer, accumulator.get_partial_results())

    def _fits_registers(self, vector_axis: int) -> bool:
        """Return whether one loop can accumulate all of the vector axis, with enough other work for the threads."""
        writer = self._writer
        length = self._sizes[vector_axis]
        if not isinstance(length, int) or vector_axis != len(self._sizes) - 1:
            return False
        vector_count = -(-length // writer.lanes)
        is_partitioned = writer.partition is not None and find_vector_axis(self._kept_sizes[:-1]) is None
        return (
            not is_partitioned
            and vector_count * len(self._reductions) <= _MAX_VECTORS_IN_REGISTERS
            and vector_count * len(writer.kernel.nodes) <= _MAX_UNROLLED_OPERATIONS
        )

    def _emit_vertical_reduction_of_short_rows(self, vector_axis: int) -> None:
        writer = self._writer
        length = int(self._sizes[vector_axis])
        chunks = list(_list_chunks(length, writer.get_chunk_widths(length, [writer.lanes])))
        for outer, _ in emit_vector_loops(writer, self._kept_sizes[:-1], partition=writer.partition):
            accumulators = [self._create_accumulators(lanes, is_looped=True) for _, lanes in chunks]
            for inner, _ in emit_vector_loops(writer, self._reduced_sizes):
                for (chunk, lanes), chunk_accumulators in zip(chunks, accumulators, strict=True):
                    self._accumulate_terms(chunk_accumulators, (*outer, *chunk), inner, lanes)
            for (chunk, _), chunk_accumulators in zip(chunks, accumulators, strict=True):
                for reduction, accumulator in zip(self._reductions, chunk_accumulators, strict=True):
                    self._store_result(reduction.node, (*outer, *chunk), accumulator.get_partial_results())

    def _should_block_rows(self) -> bool:
        """Return whether the terms of one result are too far apart for one loop over them to find them in the cache."""
        if not self._kept_sizes or not all(reduction.node in self._writer.outputs for reduction in self._reductions):
            return False
        first_axis = self._axes[0]
        row_count = self._size_bounds[first_axis]
        element_count = _estimate_product(self._size_bounds[first_axis:], dynamic_size=_MAX_UNBLOCKED_ELEMENTS + 1)
        has_few_rows = isinstance(row_count, int) and row_count <= 2 * _MIN_BLOCK_ROWS
        return element_count > _MAX_UNBLOCKED_ELEMENTS and not has_few_rows

    def _emit_blocked_vertical_reduction(self) -> None:
        """Reduce one block of rows after another, and combine the results in memory."""
        builder = self._writer.builder
        ops = self._writer.scope.ops
        row_count, *other_sizes = self._reduced_sizes
        row_length = builder.multiply(*self._sizes[self._axes[0] + 1 :])
        block_rows = builder.add(builder.divide(_BLOCK_ELEMENTS, builder.add(row_length, 1)), _MIN_BLOCK_ROWS)
        block_count = builder.add(builder.divide(row_count, block_rows), 1)  # the last may be empty
        for block in emit_loop(builder, 0, block_count):
            first_row = builder.multiply(block, block_rows)
            rows = builder.minimum(block_rows, builder.add(row_count, builder.multiply(first_row, -1)))
            is_continued = ops.greater(to_value(block), 0)
            for node, point, result in self._emit_vertical_reduction([rows, *other_sizes], first_row):
                identity = primitives.get_reduction_identity(node.params.combiner, node.dtype)
                previous = self._load_result(node, point, result.lanes)
                previous = ops.select(is_continued, previous, make_constant(identity, node.dtype, result.lanes))
                total = self._writer.scope.combine(node.params.combiner, ops.cast(previous, result.dtype), result)
                self._store_result(node, point, total)

    # In a horizontal reduction the vector axis is reduced, so the lanes are combined at the end.

    def _emit_horizontal_reduction(self, length: Int) -> None:
        writer = self._writer
        is_row_tiled = self._should_tile_rows()
        widths = self._select_horizontal_widths(length, is_row_tiled)
        outer_partition, inner_partition = (writer.partition, None) if self._kept_sizes else (None, writer.partition)
        is_unrolled = inner_partition is None and self._should_unroll(is_row_tiled)
        accumulator_lanes = widths[-1] if is_unrolled or self._term_count >= LONG_SUM else widths[0]
        row_widths = [self._select_row_tile_size(is_unrolled), 1] if is_row_tiled else []

        for outer, row_count in emit_vector_loops(writer, self._kept_sizes, row_widths, outer_partition):
            rows = [self._extract_row(outer, row) for row in range(row_count)]
            accumulators = [self._create_accumulators(accumulator_lanes, is_looped=not is_unrolled) for _ in rows]
            if is_unrolled:
                chunks = _list_chunks(self._term_count, writer.get_chunk_widths(self._term_count, [accumulator_lanes]))
            else:
                chunks = emit_vector_loops(writer, self._reduced_sizes, widths, inner_partition, masks_remainder=True)
            for inner, lanes in chunks:
                for row, row_accumulators in zip(rows, accumulators, strict=True):
                    self._accumulate_terms(row_accumulators, row, inner, lanes)
            for index, reduction in enumerate(self._reductions):
                results = self._combine_lanes(reduction, [row_accumulators[index] for row_accumulators in accumulators])
                self._store_result(reduction.node, outer, results)

    def _should_tile_rows(self) -> bool:
        kernel = self._writer.kernel
        is_simple = len(kernel.nodes) <= _MAX_ROW_TILED_NODES and len(kernel.members) == 1
        return is_simple and self._term_count > 1 and self._point_count >= _MIN_ROW_TILED_POINTS

    def _select_row_tile_size(self, is_unrolled: bool) -> int:
        """Return a power of two. Combining the lanes is most of the work for short rows, so their tile is larger."""
        kept_bounds, _ = split_by_axes(self._size_bounds, self._writer.kernel.reduction_axes)
        axis = find_vector_axis(kept_bounds)
        row_count = 1 if axis is None else _estimate_product([kept_bounds[axis]], _ASSUMED_DYNAMIC_SIZE)
        has_short_rows = is_unrolled and self._term_count <= _MAX_SHORT_ROW_VECTORS * self._writer.lanes
        tile_size = min(2 * _ROW_TILE_SIZE if has_short_rows else _ROW_TILE_SIZE, max(row_count, 1))
        return 1 << (tile_size.bit_length() - 1)

    def _should_unroll(self, is_row_tiled: bool) -> bool:
        operation_count = self._term_count * len(self._writer.kernel.nodes) * (2 if is_row_tiled else 1)
        has_one_static_axis = self._reduced_sizes == (self._term_count,)
        return has_one_static_axis and 0 < operation_count <= _MAX_UNROLLED_OPERATIONS * self._writer.lanes

    def _select_horizontal_widths(self, length: Int, is_row_tiled: bool) -> list[int]:
        lanes = self._writer.lanes
        widths = select_vector_widths(self._writer, self._sizes, min_vector_count=16)
        if is_row_tiled and self._kept_sizes:
            return [2 * lanes, lanes] if len(widths) > 1 else widths
        if isinstance(length, int) and length < lanes:
            return [1 << max(length - 1, 0).bit_length()]  # the next power of two
        return widths

    def _extract_row(self, point: Point, lane: int) -> Point:
        builder = self._writer.builder
        return make_point(*(builder.add(index.base, builder.multiply(index.step, lane)) for index in point))

    def _create_accumulators(self, lanes: int, is_looped: bool) -> list[Accumulator]:
        scope = self._writer.scope
        return [Accumulator(scope, reduction, lanes, self._term_count, is_looped) for reduction in self._reductions]

    def _accumulate_terms(self, accumulators: Sequence[Accumulator], outer: Point, inner: Point, lanes: int) -> None:
        writer = self._writer
        evaluator = writer.create_evaluator(merge_by_axes(outer, inner, self._axes), lanes, self._is_flat)
        prefetch_next_rows(writer.scope, writer.kernel, evaluator, lanes)
        writer.emit_body(evaluator)
        for (_, term), accumulator in zip(self._reductions, accumulators, strict=True):
            if isinstance(term, Operation) and self._is_inlined_product(term.node):
                left, right = map(evaluator.evaluate_vector, term.operands)
                accumulator.add_product(left, right, term.node.has_strong_zero, evaluator.mask)
            else:
                accumulator.add_term(evaluator.evaluate_vector(term), evaluator.mask)

    def _is_inlined_product(self, node: Node) -> bool:
        is_product = node.primitive in (primitives.MULTIPLY, primitives.STRONG_MULTIPLY)
        return is_product and node not in self._writer.kernel.members

    def _combine_lanes(self, reduction: Reduction, accumulators: Sequence[Accumulator]) -> Value:
        """Return a vector with the result of each of `accumulators`, whose number is a power of two."""
        scope = self._writer.scope
        shuffle = scope.builder.shuffle
        lanes = 1 if len(accumulators) == 1 else scope.get_lane_count([reduction.node])
        vectors = [accumulator.fold_lanes(accumulator.get_partial_results(), lanes) for accumulator in accumulators]
        while len(vectors) > 1:  # concatenate them
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [shuffle(first, second, range(2 * first.lanes)) for first, second in pairs]
        (result,) = vectors
        while result.lanes > len(accumulators):
            even_lanes = shuffle(result, result, range(0, result.lanes, 2))
            odd_lanes = shuffle(result, result, range(1, result.lanes, 2))
            result = scope.combine(reduction.combiner, even_lanes, odd_lanes)
        return result

    def _load_result(self, node: Node, point: Point, lanes: int) -> Value:
        writer = self._writer
        mask = create_mask(writer.scope.ops, get_active_lanes(point), lanes)
        return load_masked(writer.builder, writer.compute_output_address(node, point), node.dtype, lanes, mask)

    def _store_result(self, node: Node, point: Point, result: Value) -> None:
        writer = self._writer
        result = writer.scope.ops.cast(result, node.dtype)
        if node.shape:
            mask = create_mask(writer.scope.ops, get_active_lanes(point), result.lanes)
            store_masked(writer.builder, result, writer.compute_output_address(node, point), mask)
        else:
            writer.scope.scalars[node] = result


def _estimate_product(sizes: Sequence[Int], dynamic_size: int) -> int:
    return math.prod(size if isinstance(size, int) else dynamic_size for size in sizes)


def _list_chunks(length: int, widths: Sequence[int]) -> Iterator[tuple[Point, int]]:
    """Cover `length` elements with vectors of the largest of `widths` that fits, or else of all that remain."""
    start = 0
    while start < length:
        remaining = length - start
        lanes = next((width for width in widths if width <= remaining), remaining)
        yield (make_chunk_index(start, lanes),), lanes
        start += lanes
