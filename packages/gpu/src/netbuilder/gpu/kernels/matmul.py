"""Matmuls. Generated ones read any strided view, and have their consumers fused in. Large ones call cuBLAS."""

import enum
import functools
from collections.abc import Sequence

from netbuilder.extend.compiler import MatmulLayout, cost_model
from netbuilder.extend.tensor_ir import Node, primitives

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import THREADS_PER_BLOCK, Point, Source
from ..cuda.syntax import divide_rounding_up, format_type
from .reduction import Accumulator, ReductionLoop, emit_reduction_loop
from .strong_zero import emit_matmul_term, emit_strong_sum, recompute_nan_sums

_TILE_SIZE = 32  # as in `collectives.cuh`
_ASSUMED_DYNAMIC_SIZE = 128
_MIN_TILED_MULTIPLICATIONS = 1 << 22
_MAX_TILED_MULTIPLICATIONS = 1 << 28
_MIN_TILED_SIZE = 16  # of the rows and the columns
_MAX_TILED_INNER_SIZE = 1024


class _Algorithm(enum.Enum):
    REDUCTION = enum.auto()  # a few threads for each element
    TILES = enum.auto()  # a thread block for each square of elements
    LIBRARY = enum.auto()


def _select_algorithm(node: Node) -> _Algorithm:
    dims = (*node.shape, node.inputs[0].shape[-1])
    multiplication_count = cost_model.estimate_element_count(dims, _ASSUMED_DYNAMIC_SIZE)
    is_narrow = any(isinstance(dim, int) and dim < _MIN_TILED_SIZE for dim in node.shape[-2:])
    if multiplication_count < _MIN_TILED_MULTIPLICATIONS or is_narrow or node.dtype.kind != "f":
        return _Algorithm.REDUCTION
    if node.dtype.itemsize != 4 or any(isinstance(dim, Node) for dim in dims):
        return _Algorithm.LIBRARY
    is_long = estimate_element_count(dims[-1:]) > _MAX_TILED_INNER_SIZE
    return _Algorithm.LIBRARY if is_long or multiplication_count > _MAX_TILED_MULTIPLICATIONS else _Algorithm.TILES


def select_matmul_layout(node: Node) -> MatmulLayout:
    return MatmulLayout.LIBRARY if _select_algorithm(node) is _Algorithm.LIBRARY else MatmulLayout.ANY


def emit_matmul(writer: KernelWriter) -> None:
    node = writer.kernel.root
    algorithm = _Algorithm.REDUCTION if writer.enclosing else _select_algorithm(node)
    if algorithm is _Algorithm.REDUCTION:
        _emit_matmul_reduction(writer)
    elif algorithm is _Algorithm.TILES:
        _emit_tiled_matmul(writer)
    else:
        writer.calls_library = True
        if node.has_strong_zero:
            recompute_nan_sums(writer)


def _emit_epilogue(writer: KernelWriter, source: Source, point: Point, sums: Sequence[str]) -> None:
    node = writer.kernel.root
    (result,) = sums
    if node.has_strong_zero:
        result = source.declare(result, format_type(node.dtype))
        emit_strong_sum(writer, source, point, result)
    writer.emit_result(source, point, result)


def _emit_matmul_reduction(writer: KernelWriter) -> None:
    node = writer.kernel.root
    left, right = node.inputs

    def emit_terms(source: Source, point: Point, inner: Point) -> list[str]:
        return [emit_matmul_term(writer, source, point, inner[0], primitives.MULTIPLY)]

    loop = ReductionLoop(
        kept_shape=node.shape,
        reduced_shape=left.shape[-1:],
        is_along_rows=right.is_transposed,
        accumulators=[Accumulator(primitives.ADD, node.dtype)],
        emit_terms=emit_terms,
        emit_epilogue=functools.partial(_emit_epilogue, writer),
    )
    emit_reduction_loop(writer, loop)


def _emit_tiled_matmul(writer: KernelWriter) -> None:
    node = writer.kernel.root
    left, right = node.inputs
    row_count, column_count, inner_size = (estimate_element_count((dim,)) for dim in (*node.shape[-2:], left.shape[-1]))
    grid = (*node.shape[:-2], divide_rounding_up(row_count, _TILE_SIZE), divide_rounding_up(column_count, _TILE_SIZE))
    tile_count = estimate_element_count(grid)
    with (
        writer.emit_function(tile_count * THREADS_PER_BLOCK, inner_size) as source,
        source.emit_loop("block", tile_count, "blocks") as tile,
    ):
        *batch, tile_row, tile_column = source.unravel_offset(tile, grid)
        first_row = source.declare(f"{tile_row} * {_TILE_SIZE}", "const u32")
        first_column = source.declare(f"{tile_column} * {_TILE_SIZE}", "const u32")
        row = f"(i64)({first_row} + i)"
        column = f"(i64)({first_column} + j)"
        with source.emit_braces("const auto a = [&](u32 i, u32 k) -> f32", suffix=";"):
            source.emit(f"if ({row} >= {row_count} || k >= {inner_size}) return 0;")
            source.emit(f"return {writer.load_operand(source, 0, (*batch, row, 'k'))};")
        with source.emit_braces("const auto b = [&](u32 j, u32 k) -> f32", suffix=";"):
            source.emit(f"if ({column} >= {column_count} || k >= {inner_size}) return 0;")
            source.emit(f"return {writer.load_operand(source, 1, (*batch, 'k', column))};")
        with source.emit_braces("const auto epilogue = [&](u32 i, u32 j, f32 sum)", suffix=";"):
            source.emit(f"if ({row} >= {row_count} || {column} >= {column_count}) return;")
            _emit_epilogue(writer, source, (*batch, row, column), ["sum"])
        is_along_inner = f"{int(not left.is_transposed)}, {int(right.is_transposed)}"
        source.emit(f"multiply_tile<{is_along_inner}>({inner_size}, a, b, epilogue);")
