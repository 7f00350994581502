"""Batching of matrix-vector products across the iterations of a counted loop.

`x[i] @ y[:, i:]` reads a whole matrix in each iteration. If the loop changes neither array, one matmul computes it for
a batch of iterations, several times faster. That matmul is *memoized*: it runs again when its operands' bounds change.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netbuilder.program_ir.cfg import LoopHeader
from netbuilder.tensor_ir import Dim, Node, primitives, topological_sort
from netbuilder.tracing import Selection, Tracer, apply_primitive, get_constant_value, to_dim, to_size, to_tracer
from netbuilder.values import get_parts

from ..blocks import Block
from ..graph_editing import redefine_node
from ..matmul_operands import AxisMap, resolve_view
from ..operation_costs import estimate_element_count
from ..placement import Placement
from ..regions import Region
from .lookahead_guards import load_counter

_MAX_BATCH_SIZE = 128
_MIN_BATCH_SIZE = 8
_MAX_BATCH_MULTIPLICATIONS = 1 << 30  # keeps interrupts prompt
_MIN_MATRIX_SIZE = 1 << 14  # in elements
_ASSUMED_DYNAMIC_SIZE = 256


class _Factor(NamedTuple):
    """A view of `array`. Its `inner_axis` is summed over, and `outer_axis` has the matmul's rows or columns."""

    array: Node
    axis_maps: Sequence[AxisMap]
    inner_axis: int
    outer_axis: int


class _Product(NamedTuple):
    """The slopes are how much an index grows in one iteration."""

    vector: _Factor
    matrix: _Factor
    inner_size: Dim
    row_slope: int
    start_slope: int
    stop_slope: int

    @property
    def has_varying_columns(self) -> bool:
        return bool(self.start_slope or self.stop_slope)


def batch_matrix_vector_products(region: Region) -> None:
    """Rewrite the products in the first block of each counted loop's body, and set `memoized_nodes`."""
    if region.placement is not Placement.HOST:
        return
    for header in region.blocks:
        instruction = region.cfg.instructions[header.pc]
        loop = instruction.loop
        if not isinstance(instruction, LoopHeader) or loop is None or loop.counter is None:
            continue
        count_slot, limit_slot = loop.counter
        if limit_slot in region.cfg.constants and region.cfg.constants[limit_slot] < _MIN_BATCH_SIZE:
            continue
        for body in header.list_successor_blocks():
            is_in_loop = region.cfg.instructions[body.pc].loop is loop
            if is_in_loop and count_slot in body.loads and not body.memoized_nodes:
                _batch_products(region, body, count_slot, limit_slot)


def _batch_products(region: Region, body: Block, count_slot: int, limit_slot: int) -> None:
    if not any(map(_is_matrix_vector_product, body.graph.nodes)):
        return
    count = get_parts(body.loads[count_slot])[0]
    nodes = topological_sort(body.list_root_nodes())
    matcher = _ProductMatcher(nodes, region.find_invariant_inputs(body), count.node)
    for node in filter(_is_matrix_vector_product, nodes):
        if product := matcher.match_product(node):
            with body.graph.record_nodes():
                limit = load_counter(region.cfg, body, limit_slot)
                batched, replacement = _build_batch(node, product, count, limit)
            left, right = batched.inputs
            body.memoized_nodes.update([batched, left, right] if product.has_varying_columns else [batched, left])
            redefine_node(body, node, replacement)


def _is_matrix_vector_product(node: Node) -> bool:
    if node.primitive is not primitives.REDUCE or node.params.combiner is not primitives.ADD:
        return False
    (terms,) = node.inputs
    has_ranks = len(terms.shape) == 2 and len(node.shape) == 1
    return has_ranks and terms.primitive is primitives.MULTIPLY and node.dtype.kind == "f"


class _ProductMatcher:
    def __init__(self, nodes: Sequence[Node], invariant_inputs: set[Node], count: Node) -> None:
        self._count = count
        self._invariants = set(invariant_inputs)
        for node in nodes:
            if node.primitive is not primitives.INPUT and self._invariants.issuperset(node.dependencies):
                self._invariants.add(node)
        self._compute_slope = functools.cache(self._compute_uncached_slope)

    def match_product(self, node: Node) -> _Product | None:
        (terms,) = node.inputs
        (inner_axis,) = node.params.axes
        inner_size = terms.shape[inner_axis]
        if isinstance(inner_size, Node) and inner_size not in self._invariants:
            return None
        for first, second in (terms.inputs, terms.inputs[::-1]):
            vector = self._match_factor(first, inner_axis, outer_view_axis=None)
            matrix = self._match_factor(second, inner_axis, outer_view_axis=1 - inner_axis)
            if vector and matrix:
                return self._match_slopes(vector, matrix, inner_size, node.shape[0])
        return None

    def _match_factor(self, view: Node, inner_view_axis: int, outer_view_axis: int | None) -> _Factor | None:
        """Match a view that BLAS accepts, in which only the index on the outer axis varies between iterations."""
        array, axis_maps = resolve_view(view)
        inner_axes, outer_axes = [], []
        for axis, (view_axis, step, starts) in enumerate(axis_maps):
            is_invariant = all(start in self._invariants for start, _ in starts)
            if view_axis == inner_view_axis and step == 1 and is_invariant:
                inner_axes.append(axis)
            elif view_axis == outer_view_axis and (step == 1 or (view_axis is None and not is_invariant)):
                outer_axes.append(axis)
            elif view_axis is not None or not is_invariant:
                return None
        if array not in self._invariants or len(inner_axes) != 1 or len(outer_axes) != 1:
            return None
        is_blas_matrix = len(axis_maps) - 1 in (*inner_axes, *outer_axes)
        return _Factor(array, axis_maps, inner_axes[0], outer_axes[0]) if is_blas_matrix else None

    def _match_slopes(self, vector: _Factor, matrix: _Factor, inner_size: Dim, length: Dim) -> _Product | None:
        """One end of the columns must be fixed. Of a sliding window, a batch would compute mostly unused elements."""
        column_count = matrix.array.shape[matrix.outer_axis]
        row_slope = self._sum_slopes(vector.axis_maps[vector.outer_axis].starts, None)
        start_slope = self._sum_slopes(matrix.axis_maps[matrix.outer_axis].starts, column_count)
        length_slope = self._compute_slope(length, column_count) if isinstance(length, Node) else 0
        if row_slope is None or start_slope is None or length_slope is None:
            return None
        stop_slope = start_slope + length_slope
        if abs(row_slope) != 1 or abs(start_slope) + abs(stop_slope) > 1:
            return None
        max_length = column_count if length_slope else length
        is_large = estimate_element_count((inner_size, max_length), _ASSUMED_DYNAMIC_SIZE) >= _MIN_MATRIX_SIZE
        if not is_large or estimate_element_count((inner_size,), _ASSUMED_DYNAMIC_SIZE) < 2 * _MIN_BATCH_SIZE:
            return None
        return _Product(vector, matrix, inner_size, row_slope, start_slope, stop_slope)

    def _sum_slopes(self, terms: Sequence[tuple[Node, int]], size: "Dim | None") -> int | None:
        slope_sum = 0
        for node, coefficient in terms:
            slope = self._compute_slope(node, size)
            if slope is None:
                return None
            slope_sum += coefficient * slope
        return slope_sum

    def _compute_uncached_slope(self, node: Node, size: "Dim | None") -> int | None:
        """Return the growth of `node` in one iteration, except where it wraps around or is clamped to [0, `size`]."""
        if node in self._invariants or node is self._count:
            return int(node is self._count)
        primitive = node.primitive
        if primitive in (primitives.ADD, primitives.SUBTRACT, primitives.NEGATIVE):
            signs = {primitives.ADD: (1, 1), primitives.SUBTRACT: (1, -1), primitives.NEGATIVE: (-1,)}[primitive]
            return self._sum_slopes(list(zip(node.inputs, signs, strict=True)), size)
        if primitive is primitives.WHERE:
            slope = self._compute_slope(node.inputs[1], size)
            return slope if slope == self._compute_slope(node.inputs[2], size) else None
        if primitive not in (primitives.MULTIPLY, primitives.MINIMUM, primitives.MAXIMUM):
            return None
        first, second = sorted(node.inputs, key=lambda operand: operand in self._invariants)
        constant = get_constant_value(Tracer(second))
        if primitive is primitives.MULTIPLY:
            return None if constant is None else self._sum_slopes([(first, constant)], size)
        bound = size if primitive is primitives.MINIMUM else 0
        is_clamp = size is not None and (second if constant is None else constant) == bound
        return self._compute_slope(first, size) if is_clamp else None


def _build_batch(node: Node, product: _Product, count: Any, limit: Any) -> tuple[Node, Node]:
    """Return the matmul for the batch of the current iteration, and the part of it that is equal to `node`.

    Whatever the slopes really are, the matmul is within the arrays and includes that part.
    """
    vector, matrix = product.vector, product.matrix
    inner_size = to_size(product.inner_size)
    column_count = to_size(matrix.array.shape[matrix.outer_axis])
    affordable_size = _MAX_BATCH_MULTIPLICATIONS // np.maximum(np.multiply(inner_size, column_count), 1)
    batch_size = np.clip(np.minimum(affordable_size, inner_size), _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
    earlier_count = np.subtract(count, 1) % batch_size  # of the iterations in the batch
    later_count = np.maximum(np.minimum(batch_size - 1 - earlier_count, np.subtract(limit, count)), 0)

    def widen_range(factor: _Factor, length: Any, start_slope: int, stop_slope: int) -> tuple[Any, Any, Any]:
        """Return the start and the length of the range for the batch, and the offset of the current range in it."""
        size = to_size(factor.array.shape[factor.outer_axis])
        start = _compute_start(factor.axis_maps[factor.outer_axis])
        low = np.subtract(start, {1: earlier_count, 0: 0, -1: later_count}[start_slope])
        high = np.add(start, length) + {1: later_count, 0: 0, -1: earlier_count}[stop_slope]
        low = np.clip(low, 0, size)
        widened_length = np.where(np.equal(length, 0), 0, np.clip(high, low, size) - low)
        return low, widened_length, start - low

    first_row, row_count, row_offset = widen_range(vector, 1, product.row_slope, product.row_slope)
    length = to_size(node.shape[0])
    first_column = _compute_start(matrix.axis_maps[matrix.outer_axis])
    column_offset = 0
    if product.has_varying_columns:
        first_column, length, column_offset = widen_range(matrix, length, product.start_slope, product.stop_slope)

    left = _select_matrix(vector, first_row, (to_dim(row_count), product.inner_size), outer_view_axis=0)
    right = _select_matrix(matrix, first_column, (product.inner_size, to_dim(length)), outer_view_axis=1)
    batched = apply_primitive(primitives.MATMUL, [left, right])
    offsets = (to_tracer(row_offset).node, to_tracer(column_offset).node)
    return batched.node, Selection(node.shape, offsets, ((None, 0), (0, 1))).gather(batched).node


def _compute_start(axis_map: AxisMap) -> Any:
    terms = [Tracer(start) if factor == 1 else np.multiply(Tracer(start), factor) for start, factor in axis_map.starts]
    return functools.reduce(np.add, terms) if terms else to_tracer(np.int64(0))


def _select_matrix(factor: _Factor, outer_start: Any, shape: tuple[Dim, Dim], outer_view_axis: int) -> Tracer:
    starts = [to_tracer(_compute_start(axis_map)).node for axis_map in factor.axis_maps]
    starts[factor.outer_axis] = to_tracer(outer_start).node
    strides: list[tuple[int | None, int]] = [(None, 0)] * len(starts)
    strides[factor.outer_axis] = (outer_view_axis, 1)
    strides[factor.inner_axis] = (1 - outer_view_axis, 1)
    return Selection(shape, tuple(starts), tuple(strides)).gather(Tracer(factor.array))
