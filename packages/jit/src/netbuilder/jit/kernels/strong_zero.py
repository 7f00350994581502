"""The slow path of a matmul with a strong zero.

Such a matmul first runs as an ordinary one. Only sums that are NaN can differ, so only those are computed again.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..llvm.expressions import Point, VectorIndex, make_chunk_index, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_chunked_loop, emit_loop, emit_nested_loops
from ..llvm.scope import Scope
from ..llvm.values import Int, Value, make_constant

# For an index along the inner axis, returns vectors of that row of the right operand.
RowLoader: TypeAlias = Callable[[Int], Sequence[Value]]


def emit_if_any_nan(scope: Scope, vectors: Sequence[Value]) -> contextlib.AbstractContextManager[None]:
    return scope.builder.emit_if(_test_lanes_for_nan(scope, "or", vectors).name)


def emit_strong_sums(
    writer: KernelWriter, row: Point, load_right_row: RowLoader, lane_counts: Sequence[int]
) -> list[Value]:
    """Return vectors of one `row` of the matmul, without the terms that have a factor of 0."""
    builder = writer.builder
    scope = writer.scope
    node = writer.kernel.root
    accumulators = [builder.create_variable(make_constant(0, node.dtype, lanes)) for lanes in lane_counts]
    end_label = builder.create_name("end.sum")
    for k in emit_loop(builder, 0, scope.get_sizes(node.inputs[0].shape)[-1]):
        left = writer.load_operand(0, (*row, VectorIndex(k)))
        for accumulator, right in zip(accumulators, load_right_row(k), strict=True):
            left_vector = builder.splat(left, right.lanes)
            accumulator.store(scope.ops.strong_multiply_add(left_vector, right, accumulator.load()))
        # A diverged run has NaN everywhere. The early exit keeps it about as fast as any other.
        is_all_nan = _test_lanes_for_nan(scope, "and", [accumulator.load() for accumulator in accumulators])
        builder.jump_unless(scope.ops.invert(is_all_nan).name, end_label)
    builder.jump(end_label)
    builder.emit_label(end_label)
    return [accumulator.load() for accumulator in accumulators]


def recompute_nan_sums(writer: KernelWriter) -> None:
    """Scan the result that a library has stored, and replace the sums that are NaN."""
    builder = writer.builder
    node = writer.kernel.root
    *row_sizes, column_count = writer.sizes
    for indices in emit_nested_loops(builder, row_sizes):
        row = make_point(*indices)
        for start, lanes in emit_chunked_loop(builder, column_count, [writer.scope.get_lane_count([node])]):
            column = make_chunk_index(start, lanes)
            address = writer.compute_output_address(node, (*row, column))
            load_right_row = functools.partial(_load_right_row, writer, row[:-1], column, lanes)
            with emit_if_any_nan(writer.scope, [builder.load(address, node.dtype, lanes)]):
                (sums,) = emit_strong_sums(writer, row, load_right_row, [lanes])
                builder.store(sums, address)


def _load_right_row(writer: KernelWriter, batch: Point, column: VectorIndex, lanes: int, k: Int) -> list[Value]:
    return [writer.load_operand(1, (*batch, VectorIndex(k), column), lanes)]


def _test_lanes_for_nan(scope: Scope, instruction: str, vectors: Sequence[Value]) -> Value:
    """Return whether any lane (`instruction` is "or") or every lane ("and") of `vectors` is NaN."""
    builder = scope.builder
    lanes = max(vector.lanes for vector in vectors)
    masks = [builder.repeat_lanes(scope.ops.is_nan(vector), lanes) for vector in vectors]
    mask = functools.reduce(functools.partial(scope.ops.emit_binary, instruction), masks)
    if lanes == 1:
        return mask
    return Value(builder.call("i1", f"llvm.vector.reduce.{instruction}.v{lanes}i1", mask), mask.dtype)
