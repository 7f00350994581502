"""Vectorized loops over an iteration domain."""

from collections.abc import Iterator, Sequence

from netbuilder.extend.compiler import KernelIR, estimate_element_count
from netbuilder.extend.tensor_ir import primitives

from ..llvm.expressions import Point, VectorIndex, make_chunk_index, make_point
from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import Partition, emit_chunked_loop, emit_masked_loop, emit_nested_loops
from ..llvm.values import Int

_MIN_OUTLINED_POINTS = 64
_MIN_PREFETCHED_ELEMENTS = 1 << 18  # a smaller table is likely to be in the cache
_HIGH_LATENCY_PRIMITIVES = frozenset([primitives.EXP, primitives.EXPM1, primitives.LOG, primitives.TANH])
_MAX_NODES_FOR_FULL_UNROLLING = 23  # more would spill registers


def should_outline_kernel(kernel: KernelIR) -> bool:
    return estimate_element_count(kernel.shape, dynamic_size=_MIN_OUTLINED_POINTS) >= _MIN_OUTLINED_POINTS


def find_vector_axis(sizes: Sequence[Int]) -> int | None:
    """Return the last axis whose size is not 1."""
    return max((axis for axis, size in enumerate(sizes) if size != 1), default=None)


def select_vector_widths(writer: KernelWriter, sizes: Sequence[Int], min_vector_count: int) -> list[int]:
    """Return the chunk widths for the vector axis of `sizes`.

    A kernel with a long dependency chain interleaves several vectors, if that axis has `min_vector_count` of them.
    """
    kernel = writer.kernel
    vector_axis = find_vector_axis(sizes)
    length = 1 if vector_axis is None else sizes[vector_axis]
    has_long_chain = kernel.reductions or any(node.primitive in _HIGH_LATENCY_PRIMITIVES for node in kernel.nodes)
    is_long = not isinstance(length, int) or length >= min_vector_count * writer.lanes
    if not (has_long_chain and is_long):
        return [writer.lanes]
    unroll_factor = 4 if len(kernel.nodes) <= _MAX_NODES_FOR_FULL_UNROLLING else 2
    return [unroll_factor * writer.lanes, writer.lanes]


def emit_vector_loops(
    writer: KernelWriter,
    sizes: Sequence[Int],
    widths: Sequence[int] = (),
    partition: Partition | None = None,
    prefetches_rows: bool = False,
    masks_remainder: bool = False,
) -> Iterator[tuple[Point, int]]:
    """Loop over `sizes`, and yield each point with its number of lanes. Without `widths`, the loops are scalar.

    With `masks_remainder`, the caller must respect the `active_lanes` of a point.
    """
    builder = writer.builder
    axis = find_vector_axis(sizes)
    if not widths or axis is None:
        for indices in emit_nested_loops(builder, sizes, partition):
            yield make_point(*indices), 1
        return
    has_outer_loop = find_vector_axis(sizes[:axis]) is not None
    outer_partition, inner_partition = (partition, None) if has_outer_loop else (None, partition)
    trailing_indices = make_point(*(0 for _ in sizes[axis + 1 :]))
    for outer_indices in emit_nested_loops(builder, sizes[:axis], outer_partition):
        if prefetches_rows and len(sizes) == 2 and axis == 1:
            prefetch_gathered_rows(writer, builder.compute_prefetch_index(outer_indices[0], sizes[0]))
        for index, lanes in _emit_vector_loop(writer, sizes[axis], widths, inner_partition, masks_remainder):
            yield (*make_point(*outer_indices), index, *trailing_indices), lanes


def _emit_vector_loop(
    writer: KernelWriter, size: Int, widths: Sequence[int], partition: Partition | None, masks_remainder: bool
) -> Iterator[tuple[VectorIndex, int]]:
    builder = writer.builder
    if masks_remainder and isinstance(size, str) and writer.supports_masks:
        for start, lanes, active_lanes in emit_masked_loop(builder, size, widths[0], widths[-1], partition):
            yield VectorIndex(start, step=1, active_lanes=active_lanes), lanes
    else:
        for start, lanes in emit_chunked_loop(builder, size, writer.get_chunk_widths(size, widths), partition):
            yield make_chunk_index(start, lanes), lanes


def prefetch_gathered_rows(writer: KernelWriter, row: Int) -> None:
    """Prefetch the rows of large tables that the kernel gathers for `row` of its domain."""
    builder = writer.builder
    for load in writer.kernel.loads:
        if not load.is_row_selection:
            continue
        row_count, row_length = writer.scope.get_sizes(load.shape)
        if isinstance(row_length, str):
            continue
        if isinstance(row_count, str) or row_count * row_length >= _MIN_PREFETCHED_ELEMENTS:
            table = load.array
            index = writer.create_evaluator(make_point(row, 0)).evaluate_index(load.indices[0])
            offset = builder.multiply(index.base, row_length)
            address = builder.compute_address(writer.scope.pointers[table], table.dtype, offset)
            builder.prefetch(address, row_length * table.dtype.itemsize)
