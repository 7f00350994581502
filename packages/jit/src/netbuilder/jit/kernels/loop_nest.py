"""Kernels whose points are independent of each other, apart from their reductions."""

from netbuilder.extend.compiler import KernelIR

from ..llvm.expressions import VectorIndex
from ..llvm.kernel_writer import Execution, KernelWriter
from ..llvm.loops import emit_nested_loops
from .iteration import should_outline_kernel
from .maps import emit_map
from .reduction import emit_reduction
from .row_tiles import emit_row_tiles

_MAX_TRANSPOSE_TILE_SIZE = 8


def select_loop_nest_execution(kernel: KernelIR) -> Execution:
    return Execution.PARALLEL if should_outline_kernel(kernel) else Execution.INLINE


def emit_loop_nest(writer: KernelWriter) -> None:
    tile_size = min(writer.lanes, _MAX_TRANSPOSE_TILE_SIZE)
    is_transpose = writer.kernel.root.is_transposed and len(writer.kernel.members) == 1
    if writer.kernel.stages:
        emit_row_tiles(writer)
    elif writer.kernel.reductions:
        emit_reduction(writer)
    elif is_transpose and all(isinstance(size, int) and size >= tile_size for size in writer.sizes):
        _emit_transpose(writer, tile_size)
    else:
        emit_map(writer)


def _emit_transpose(writer: KernelWriter, tile_size: int) -> None:
    """Transpose square tiles in registers. The last tile along an axis overlaps its neighbor."""
    builder = writer.builder
    (store,) = writer.kernel.stores
    row_count, column_count = map(int, writer.sizes)
    tile_counts = [-(-row_count // tile_size), -(-column_count // tile_size)]
    for tile_row, tile_column in emit_nested_loops(builder, tile_counts, writer.partition):
        row = builder.minimum(builder.multiply(tile_row, tile_size), row_count - tile_size)
        column = builder.minimum(builder.multiply(tile_column, tile_size), column_count - tile_size)
        columns = []
        for offset in range(tile_size):
            point = (VectorIndex(row, step=1), VectorIndex(builder.add(column, offset)))
            columns.append(writer.create_evaluator(point, tile_size).evaluate_vector(store.value))
        for offset, vector in enumerate(builder.transpose_vectors(columns)):
            point = (VectorIndex(builder.add(row, offset)), VectorIndex(column, step=1))
            builder.store(vector, writer.compute_output_address(store.array, point))
