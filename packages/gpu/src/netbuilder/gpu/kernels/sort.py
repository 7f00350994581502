"""A stable merge sort along the last axis."""

from collections.abc import Sequence

import numpy as np

from netbuilder.extend.compiler import get_storage_node
from netbuilder.extend.tensor_ir import INT64, DType, Node, Shape, primitives

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import Point, Source
from ..cuda.syntax import multiply
from .reduction import Accumulator, ReductionLoop, emit_reduction_loop

_FIRST_RUN_LENGTH = 256
_MAX_SINGLE_RUN_COMPARISONS = 1 << 24
_MERGE_FAN_IN = 16
_MAX_DYNAMIC_LENGTH = 1 << 36


def emit_sort(writer: KernelWriter) -> None:
    node = writer.kernel.root
    (keys,) = node.inputs
    is_argsort = node.primitive is primitives.ARGSORT
    order = writer.outputs[node] if is_argsort else writer.allocate_scratch(keys.shape, INT64)
    keys_address = writer.addresses[get_storage_node(keys)]
    MergeSort(writer, keys_address, keys.dtype, keys.shape[:-1], keys.shape[-1:]).emit_functions(order)
    if not is_argsort:
        with writer.emit_parallel_loop(keys.shape) as (source, point):
            index = source.declare(source.format_element(order, INT64, keys.shape, point))
            writer.emit_result(source, point, writer.load_operand(source, 0, (*point[:-1], index)))


class MergeSort:
    """For each point of `batch_shape`, finds the offsets within `row_shape` that sort the keys at the address `keys`.

    The first pass sorts runs, by counting the keys that precede each one. The other passes merge the runs, alternating
    between two buffers. If the length is dynamic, the last ones may have no work.
    """

    def __init__(self, writer: KernelWriter, keys: str, dtype: DType, batch_shape: Shape, row_shape: Shape) -> None:
        self._writer = writer
        self._keys = keys
        self._dtype = dtype
        self._batch_shape = batch_shape
        self._row_shape = row_shape
        is_dynamic = any(isinstance(dim, Node) for dim in row_shape)
        max_length = _MAX_DYNAMIC_LENGTH if is_dynamic else estimate_element_count(row_shape)
        comparison_count = estimate_element_count(batch_shape) * max_length**2
        is_single_run = max_length <= _FIRST_RUN_LENGTH or comparison_count <= _MAX_SINGLE_RUN_COMPARISONS
        self._first_run_length = max(max_length, 1) if is_single_run else _FIRST_RUN_LENGTH
        self._merged_run_lengths = []  # for each merge pass, the length of the runs that it merges
        run_length = self._first_run_length
        while run_length < max_length:
            self._merged_run_lengths.append(run_length)
            run_length *= _MERGE_FAN_IN

    def emit_functions(self, order: str) -> None:
        """Store the offsets at the address `order`."""
        shape = self._batch_shape + self._row_shape
        buffers = (order, self._writer.allocate_scratch(shape, INT64) if self._merged_run_lengths else order)

        def store_offset(source: Source, point: Point, ranks: Sequence[str]) -> None:
            row_start, run_start, offset = self._locate_key(source, point)
            source.emit(
                f"{self._format_input_buffer(source, buffers, 0)}[{row_start} + {run_start} + {ranks[0]}] = {offset};"
            )

        counting_loop = ReductionLoop(
            kept_shape=shape,
            reduced_shape=(self._first_run_length,),
            is_along_rows=True,
            accumulators=[Accumulator(primitives.ADD, np.dtype(np.uint32))],
            emit_terms=self._emit_comparison,
            emit_epilogue=store_offset,
            allows_partitions=False,
        )
        emit_reduction_loop(self._writer, counting_loop)
        for pass_index in range(len(self._merged_run_lengths)):
            self._emit_merge_pass(buffers, pass_index)

    def _format_input_buffer(self, source: Source, buffers: tuple[str, str], pass_index: int) -> str:
        """Return the input of a merge pass, chosen so that the last pass with work writes the first of `buffers`."""
        length = source.count_elements(self._row_shape)
        has_work = [f"({run_length}LL < {length})" for run_length in self._merged_run_lengths[pass_index:]]
        order, spare = buffers
        remaining_count = " + ".join(["0", *has_work])
        return f"(({remaining_count}) % 2 ? {source.get_pointer(spare, INT64)} : {source.get_pointer(order, INT64)})"

    def _locate_key(self, source: Source, point: Point) -> tuple[str, str, str]:
        """Return the offset of the row of `point`, and within that row the offsets of its first run and of `point`."""
        batch_rank = len(self._batch_shape)
        offset = source.declare(source.compute_offset(self._row_shape, point[batch_rank:]))
        row_number = source.compute_offset(self._batch_shape, point[:batch_rank])
        row_start = source.declare(multiply(row_number, source.count_elements(self._row_shape)))
        run_length = self._first_run_length
        run_start = source.declare(f"{offset} / {run_length} * {run_length}" if self._merged_run_lengths else 0)
        return row_start, run_start, offset

    def _emit_comparison(self, source: Source, point: Point, offset_in_run: Point) -> list[str]:
        row_start, run_start, offset = self._locate_key(source, point)
        other_offset = source.declare(f"{run_start} + {offset_in_run[0]}")
        row_keys = f"{source.get_pointer(self._keys, self._dtype)} + {row_start}"
        length = source.count_elements(self._row_shape)
        return [f"({other_offset} < {length} && sorts_before({row_keys}, {other_offset}, {offset}))"]

    def _emit_merge_pass(self, buffers: tuple[str, str], pass_index: int) -> None:
        shape = self._batch_shape + self._row_shape
        run_length = self._merged_run_lengths[pass_index]
        with self._writer.emit_function(
            estimate_element_count(shape), _MERGE_FAN_IN * run_length.bit_length()
        ) as source:
            length = source.count_elements(self._row_shape)
            origin = source.declare(self._format_input_buffer(source, buffers, pass_index), "i64*")
            destination = source.declare(self._format_input_buffer(source, buffers, pass_index + 1), "i64*")
            count = source.declare(f"{run_length}LL < {length} ? {source.count_elements(shape)} : 0")
            with source.emit_grid_stride_loop(count) as index:
                offset = source.declare(f"{index} % {length}")
                row_start = source.declare(f"{index} - {offset}")
                row = f"{source.get_pointer(self._keys, self._dtype)} + {row_start}, {origin} + {row_start}, {length}"
                merged_index = f"find_merged_index({row}, {run_length}LL, {_MERGE_FAN_IN}, {offset})"
                source.emit(f"{destination}[{row_start} + {merged_index}] = {origin}[{index}];")
