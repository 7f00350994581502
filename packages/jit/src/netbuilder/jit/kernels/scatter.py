"""Scatters. Assignments to the same element are applied in order."""

from collections.abc import Iterator, Sequence

from netbuilder.extend.compiler import KernelIR, is_slice_update

from ..llvm.expressions import Point, VectorIndex, make_chunk_index, make_point
from ..llvm.kernel_writer import Execution, KernelWriter
from ..llvm.loops import emit_chunked_loop
from ..llvm.values import Int
from .iteration import emit_vector_loops, find_vector_axis, prefetch_gathered_rows, should_outline_kernel
from .maps import emit_map
from .repeated_indices import emit_partition_iterations

_ASSUMED_DYNAMIC_ROW_LENGTH = 2
_MIN_PRIVATIZED_ITEM_SIZE = 4  # narrower lanes need care; see `KernelWriter.get_chunk_widths`


def _writes_whole_rows(kernel: KernelIR) -> bool:
    return kernel.root.is_row_selection and kernel.shape[1] != 1


def select_scatter_execution(kernel: KernelIR) -> Execution:
    if not should_outline_kernel(kernel):
        return Execution.INLINE
    if _writes_whole_rows(kernel):
        return Execution.PARALLEL_BY_ROW
    if is_slice_update(kernel.root):
        return Execution.PARALLEL
    can_privatize = kernel.stores[0].accumulates and kernel.root.dtype.itemsize >= _MIN_PRIVATIZED_ITEM_SIZE
    return Execution.PRIVATIZED if can_privatize else Execution.SERIAL


def emit_scatter(writer: KernelWriter) -> None:
    node = writer.kernel.root
    if is_slice_update(node):
        emit_map(writer)
        return
    has_adjacent_lanes = node.params.strides[-1] == (find_vector_axis(writer.sizes), 1)
    widths = [writer.scope.get_lane_count([node])] if has_adjacent_lanes else []
    if _writes_whole_rows(writer.kernel):
        points = _emit_row_loops(writer, widths)
    else:
        points = emit_vector_loops(writer, writer.sizes, widths, writer.partition, prefetches_rows=True)
    for point, lanes in points:
        writer.emit_body(writer.create_evaluator(point, lanes))


def _emit_row_loops(writer: KernelWriter, widths: Sequence[int]) -> Iterator[tuple[Point, int]]:
    (store,) = writer.kernel.stores
    length = writer.sizes[1]
    row_bytes = store.array.dtype.itemsize * (length if isinstance(length, int) else _ASSUMED_DYNAMIC_ROW_LENGTH)

    def get_row_index(iteration: Int) -> Int:
        return writer.create_evaluator(make_point(iteration, 0)).evaluate_index(store.indices[0]).base

    for iteration, prefetched_iteration in emit_partition_iterations(writer, get_row_index, row_bytes):
        prefetch_gathered_rows(writer, prefetched_iteration)
        for start, lanes in emit_chunked_loop(writer.builder, length, writer.get_chunk_widths(length, widths)):
            yield (VectorIndex(iteration), make_chunk_index(start, lanes)), lanes
