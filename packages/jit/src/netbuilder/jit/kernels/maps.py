"""Maps and slice updates: kernels in which each point writes elements of its own."""

import math
from collections.abc import Iterator, Sequence

from netbuilder.extend.compiler import Operation, Scalar
from netbuilder.extend.tensor_ir import FLOAT64, Node, primitives

from ..llvm.division import emit_reciprocal
from ..llvm.expressions import Point, VectorIndex, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_nested_loops, emit_variable_step_loop
from ..llvm.values import Int, Value, to_value
from .borders import emit_border_copy
from .iteration import emit_vector_loops, select_vector_widths
from .loop_order import Loop, plan_loops
from .segments import PiecewiseIndices
from .stream_prefetch import emit_stream_prefetches

_MIN_SLOW_DIVISION_BYTES = 64  # on narrower vectors, a division costs about as much as its replacement
_MIN_FREE_MASK_BYTES = 64
_MIN_LONG_BODY_EXPRESSIONS = 32
_MAX_STRIDED_LANES = 4  # moving more elements between lanes and memory costs more than wider arithmetic saves


def emit_map(writer: KernelWriter, prefetches_streams: bool = True) -> None:
    kernel = writer.kernel
    for update in kernel.border_copies:
        emit_border_copy(writer, update)
    if any(load.is_row_selection for load in kernel.loads):
        _emit_row_gather(writer)
        return

    loops = plan_loops(kernel, writer.lanes)
    sizes = [writer.builder.multiply(*(writer.sizes[axis] for axis in loop.axes)) for loop in loops]
    widths = _select_widths(writer, loops, sizes)
    writer.scope.reciprocals = _emit_reciprocals(writer)
    if loops and (piecewise_indices := PiecewiseIndices(kernel, kernel.domain[loops[-1].axes[-1]])).slopes:
        _emit_segmented_loops(writer, loops, sizes, widths, piecewise_indices)
    else:
        for indices, lanes in _emit_loops(writer, loops, sizes, widths):
            evaluator = writer.create_evaluator(_create_point(writer, loops, indices), lanes)
            if prefetches_streams:
                emit_stream_prefetches(writer, evaluator, lanes)
            writer.emit_body(evaluator)
    writer.scope.reciprocals = {}


def _emit_reciprocals(writer: KernelWriter) -> dict[Operation, Value]:
    """Return the reciprocal for each division by a scalar, if the kernel would otherwise wait for the divider."""
    scope = writer.scope
    operations = [expression for expression in writer.kernel.expressions if isinstance(expression, Operation)]
    divisions = [item for item in operations if item.node.primitive is primitives.DIVIDE and item.node.dtype == FLOAT64]
    if scope.target.vector_bytes < _MIN_SLOW_DIVISION_BYTES:
        return {}
    reciprocals = {}
    for division in divisions:
        divisor = division.operands[1]
        if isinstance(divisor, Scalar) and not _is_power_of_two(divisor.node):  # LLVM multiplies by that anyway
            reciprocals[division] = emit_reciprocal(scope.ops, scope.get_scalar(divisor.node))
    return reciprocals


def _is_power_of_two(node: Node) -> bool:
    return node.primitive is primitives.CONSTANT and abs(math.frexp(node.params.value)[0]) == 0.5


def _select_widths(writer: KernelWriter, loops: Sequence[Loop], sizes: Sequence[Int]) -> list[int]:
    kernel = writer.kernel
    if loops and 2 * loops[-1].strided_access_count > len(kernel.loads) + len(kernel.stores):
        return [min(writer.lanes, _MAX_STRIDED_LANES)]
    if all(node.dtype.itemsize == 1 for node in kernel.nodes):
        return [writer.scope.target.vector_bytes, writer.lanes]
    return select_vector_widths(writer, sizes, min_vector_count=2)


def _emit_loops(
    writer: KernelWriter, loops: Sequence[Loop], sizes: Sequence[Int], widths: Sequence[int]
) -> Iterator[tuple[Point, int]]:
    """Where masks are free, a long body is masked in every iteration, so that it needs no copy for the remainder."""
    builder = writer.builder
    lanes = writer.lanes
    has_free_masks = writer.supports_masks and writer.scope.target.vector_bytes >= _MIN_FREE_MASK_BYTES
    has_remainder = bool(loops) and (isinstance(sizes[-1], str) or sizes[-1] % lanes != 0)
    if not (has_free_masks and has_remainder and not loops[-1].strided_access_count):
        yield from emit_vector_loops(writer, sizes, widths, writer.partition, masks_remainder=True)
    elif len(writer.kernel.expressions) >= _MIN_LONG_BODY_EXPRESSIONS:
        vector_count = builder.divide(builder.add(sizes[-1], lanes - 1), lanes)
        for *outer_indices, number in emit_nested_loops(builder, [*sizes[:-1], vector_count], writer.partition):
            start = builder.multiply(number, lanes)
            active_lanes = builder.minimum(builder.add(sizes[-1], builder.multiply(start, -1)), lanes)
            yield (*make_point(*outer_indices), VectorIndex(start, step=1, active_lanes=active_lanes)), lanes
    else:
        for (*outer, index), width in emit_vector_loops(writer, sizes, widths, writer.partition, masks_remainder=True):
            if width < lanes and width.bit_count() > 1:  # LLVM would split each access of such a static remainder
                yield (*outer, index._replace(active_lanes=width)), lanes
            else:
                yield (*outer, index), width


def _create_point(writer: KernelWriter, loops: Sequence[Loop], indices: Point) -> Point:
    point = [VectorIndex(0)] * len(writer.sizes)
    for loop, index in zip(loops, indices, strict=True):
        point[loop.axes[-1]] = index
    return tuple(point)


def _emit_segmented_loops(
    writer: KernelWriter,
    loops: Sequence[Loop],
    sizes: Sequence[Int],
    widths: Sequence[int],
    piecewise_indices: PiecewiseIndices,
) -> None:
    builder = writer.builder
    outer_partition, inner_partition = (writer.partition, None) if len(loops) > 1 else (None, writer.partition)
    for outer_indices in emit_nested_loops(builder, sizes[:-1], outer_partition):
        for counter, stop in emit_variable_step_loop(builder, sizes[-1], inner_partition):
            start = counter.load().name
            first = writer.create_evaluator(_create_point(writer, loops, make_point(*outer_indices, start)))
            remaining_count = builder.assign(f"sub nsw i64 {stop}, {start}")
            length = piecewise_indices.emit_segment_length(writer.scope, first, remaining_count)
            first_values = {expression: first.evaluate(expression).name for expression in piecewise_indices.slopes}
            for (offset,), lanes in emit_vector_loops(writer, [length], widths, masks_remainder=True):
                indices = (*make_point(*outer_indices), offset._replace(base=builder.add(start, offset.base)))
                evaluator = writer.create_evaluator(_create_point(writer, loops, indices), lanes)
                for expression, slope in piecewise_indices.slopes.items():
                    base = builder.add(first_values[expression], builder.multiply(offset.base, slope))
                    evaluator.define_index(expression, VectorIndex(base, slope * offset.step))
                writer.emit_body(evaluator)
            counter.store(to_value(builder.add(start, length)))


def _emit_row_gather(writer: KernelWriter) -> None:
    """Keep the loop over the rows, which prefetches them."""
    widths = select_vector_widths(writer, writer.sizes, min_vector_count=2)
    for point, lanes in emit_vector_loops(
        writer, writer.sizes, widths, writer.partition, prefetches_rows=True, masks_remainder=True
    ):
        writer.emit_body(writer.create_evaluator(point, lanes))
