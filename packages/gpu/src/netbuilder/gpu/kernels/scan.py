"""Scans along the last axis: cumulative sums, and the indices of true elements."""

from collections.abc import Callable
from typing import TypeAlias

from netbuilder.extend.tensor_ir import INT64, DType, primitives

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import THREADS_PER_BLOCK, Point, Source
from ..cuda.syntax import Int, divide_rounding_up, format_literal, format_type
from .reduction import Accumulator

# One thread scans a whole row if that is short. With many rows, it may have as many elements as a block has threads.
_MAX_SHORT_ROW_LENGTH = 8
_MANY_ROWS = 1024
_CHUNK_LENGTH = 4096
_MAX_CHUNK_COUNT = 1024  # over all rows

# Receives a point, the element of the operand there, and the sum up to and including it.
_Consumer: TypeAlias = Callable[[Source, Point, str, str], None]


def emit_cumsum(writer: KernelWriter) -> None:
    def store_sum(source: Source, point: Point, element: str, running_sum: str) -> None:
        writer.emit_result(source, point, running_sum)

    _Scan(writer, writer.kernel.root.dtype, store_sum).emit_functions()


def emit_nonzero(writer: KernelWriter) -> None:
    def store_index(source: Source, point: Point, element: str, true_count: str) -> None:
        with source.emit_braces(f"if ({element})"):
            writer.emit_result(source, point, f"{true_count} - 1")

    _Scan(writer, INT64, store_index).emit_functions()


class _Scan:
    """An inclusive sum. A long row is split into chunks, each for one thread block, which are summed first."""

    def __init__(self, writer: KernelWriter, dtype: DType, consume: _Consumer) -> None:
        self._writer = writer
        self._consume = consume
        self._shape = writer.kernel.operands[0].node.shape
        self._accumulator = Accumulator(primitives.ADD, dtype)
        self._dtype = dtype
        self._zero = format_literal(-0.0, dtype)  # adding to +0.0 would lose the sign of a leading -0.0

    def emit_functions(self) -> None:
        writer = self._writer
        row_count = estimate_element_count(self._shape[:-1])
        length = estimate_element_count(self._shape[-1:])
        if length <= (THREADS_PER_BLOCK if row_count >= _MANY_ROWS else _MAX_SHORT_ROW_LENGTH):
            with writer.emit_parallel_loop(self._shape[:-1], length) as (source, row):
                self._emit_serial_scan(source, row, (0, length), self._zero, self._consume)
            return
        max_chunk_count = 1 if writer.enclosing else max(_MAX_CHUNK_COUNT // max(row_count, 1), 1)
        is_static = isinstance(self._shape[-1], int)
        chunk_count = min(
            divide_rounding_up(length, _CHUNK_LENGTH) if is_static else THREADS_PER_BLOCK, max_chunk_count
        )
        chunk_sums = None
        if chunk_count > 1:
            chunk_sums = writer.allocate_scratch((*self._shape[:-1], chunk_count), self._dtype)
            self._emit_chunk_function(chunk_count, chunk_sums, stores_chunk_sums=True)
        self._emit_chunk_function(chunk_count, chunk_sums, stores_chunk_sums=False)

    def _emit_serial_scan(
        self, source: Source, row: Point, bounds: tuple[Int, Int], initial: str, consume: _Consumer | None = None
    ) -> str:
        running_sum = source.declare(initial, format_type(self._dtype))
        with source.emit_loop(*bounds) as index:
            element = self._writer.load_operand(source, 0, (*row, index))
            self._accumulator.emit_update(source, running_sum, element)
            if consume:
                consume(source, (*row, index), element, running_sum)
        return running_sum

    def _emit_chunk_function(self, chunk_count: int, chunk_sums: str | None, stores_chunk_sums: bool) -> None:
        """Emit the function that fills the buffer at `chunk_sums`, or else the one that scans each chunk."""
        grid = (*self._shape[:-1], chunk_count)
        threads_per_row = chunk_count * THREADS_PER_BLOCK
        steps_per_thread = divide_rounding_up(estimate_element_count(self._shape[-1:]), threads_per_row)
        with (
            self._writer.emit_function(estimate_element_count(grid) * THREADS_PER_BLOCK, steps_per_thread) as source,
            source.emit_loop("block", source.count_elements(grid), "blocks") as item,
        ):
            length = source.count_elements(self._shape[-1:])
            point = source.unravel_offset(item, grid)
            row, chunk = point[:-1], point[-1]
            width = source.declare(f"({length} + {threads_per_row - 1}) / {threads_per_row}")
            start = source.declare(f"({chunk} * {THREADS_PER_BLOCK} + threadIdx.x) * {width}")
            stop = source.declare(f"minimum<i64>({start} + {width}, {length})")
            thread_sum = self._emit_serial_scan(source, row, (start, stop), self._zero)
            add_lambda = self._accumulator.format_lambda(source)
            if chunk_sums and stores_chunk_sums:
                source.emit(
                    f"{thread_sum} = reduce_across_threads<{THREADS_PER_BLOCK}, 1>({thread_sum}, {add_lambda});"
                )
                source.emit(
                    f"if (threadIdx.x == 0) {source.get_pointer(chunk_sums, self._dtype)}[{item}] = {thread_sum};"
                )
                return
            earlier_sum = source.declare(self._zero, format_type(self._dtype))
            if chunk_sums:
                with source.emit_loop(f"{item} - {chunk} + threadIdx.x", item, THREADS_PER_BLOCK) as earlier_item:
                    term = f"{source.get_pointer(chunk_sums, self._dtype)}[{earlier_item}]"
                    source.emit(f"{earlier_sum} = {self._accumulator.format_combination(source, earlier_sum, term)};")
            prefix = f"scan_exclusive({thread_sum}, {earlier_sum}, {add_lambda})"
            self._emit_serial_scan(source, row, (start, stop), prefix, self._consume)
