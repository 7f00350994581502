"""Reductions. The order of their terms depends only on the sizes, so results are reproducible."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from netbuilder.extend.compiler import merge_by_axes, split_by_axes
from netbuilder.extend.tensor_ir import FLOAT64, DType, Node, Primitive, Shape, primitives

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import THREADS_PER_BLOCK, Point, Source
from ..cuda.syntax import Int, divide_rounding_up, format_literal, format_type, multiply, select_counter_type
from .iteration import SATURATING_THREAD_COUNT, select_unroll_factor

_WARP_SIZE = 32
_MIN_PARTITIONS = 8  # fewer do not repay a second launch
_MAX_PARTITIONS = 1024
_FEW_STEPS = 16  # for one thread
_MIN_STEPS = 4
_LONG_SUM = 256  # a thread accumulates a longer sum of float32 in float64

# Given a point of the kept axes and one of the reduced axes, returns the term for each accumulator.
TermEmitter: TypeAlias = Callable[[Source, Point, Point], Sequence[str]]
# Uses the results at a point of the kept axes.
Epilogue: TypeAlias = Callable[[Source, Point, Sequence[str]], None]


class Accumulator(NamedTuple):
    combiner: Primitive
    dtype: DType

    def format_combination(self, source: Source, a: str, b: str) -> str:
        return source.element_rules[self.combiner]([a, b], self.dtype, self.dtype)

    def format_lambda(self, source: Source) -> str:
        type_text = format_type(self.dtype)
        return (
            f"[]({type_text} a, {type_text} b) -> {type_text} {{ return {self.format_combination(source, 'a', 'b')}; }}"
        )

    def declare_variable(self, source: Source) -> str:
        identity = primitives.get_reduction_identity(self.combiner, self.dtype)
        return source.declare(format_literal(identity, self.dtype), format_type(self.dtype))

    def emit_update(self, source: Source, variable: str, term: str) -> None:
        converted_term = f"({format_type(self.dtype)}){term}"
        source.emit(f"{variable} = {self.format_combination(source, variable, converted_term)};")

    def widen_sum(self) -> "Accumulator":
        is_float_sum = self.combiner is primitives.ADD and self.dtype.kind == "f"
        return self._replace(dtype=FLOAT64) if is_float_sum else self


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReductionLoop:
    """At each point of `kept_shape`, combines terms over `reduced_shape`.

    `is_along_rows` says whether the terms of one result are adjacent in memory.
    """

    kept_shape: Shape
    reduced_shape: Shape
    is_along_rows: bool
    accumulators: Sequence[Accumulator]
    emit_terms: TermEmitter
    emit_epilogue: Epilogue
    allows_partitions: bool = True


def emit_reduction(writer: KernelWriter) -> None:
    kernel = writer.kernel
    axes = kernel.reduction_axes

    def emit_terms(source: Source, kept: Point, reduced: Point) -> list[str]:
        evaluator = writer.create_evaluator(source, merge_by_axes(kept, reduced, axes))
        writer.emit_body(evaluator)
        return [evaluator.evaluate(reduction.value) for reduction in kernel.reductions]

    def store_results(source: Source, point: Point, results: Sequence[str]) -> None:
        for (node, _), result in zip(kernel.reductions, results, strict=True):
            if node in writer.outputs:
                source.emit_store(writer.format_output(source, node, point), result)

    _, reduced_shape = split_by_axes(kernel.shape, axes)
    loop = ReductionLoop(
        kept_shape=kernel.reductions[0].node.shape,
        reduced_shape=reduced_shape,
        is_along_rows=all(dim == 1 for dim in kernel.shape[axes[-1] + 1 :]),
        accumulators=[Accumulator(reduction.combiner, reduction.node.dtype) for reduction in kernel.reductions],
        emit_terms=emit_terms,
        emit_epilogue=store_results,
    )
    emit_reduction_loop(writer, loop)


def emit_reduction_loop(writer: KernelWriter, loop: ReductionLoop) -> None:
    """Emit `loop`. If it has few results and many terms, partitions of the terms are reduced first."""
    result_count = max(estimate_element_count(loop.kept_shape), 1)
    term_count = estimate_element_count(loop.reduced_shape)
    lanes = _select_lane_count(result_count, term_count, loop.is_along_rows)
    partition_count = min(4 * SATURATING_THREAD_COUNT // (result_count * lanes), term_count // lanes, _MAX_PARTITIONS)
    can_partition = loop.allows_partitions and not writer.enclosing
    if not can_partition or partition_count < _MIN_PARTITIONS or term_count <= lanes * _FEW_STEPS:
        _emit_block_reduction(writer, loop, lanes, partition_count=1)
        return

    partial_shape = (*loop.kept_shape, partition_count)
    buffers = [(writer.allocate_scratch(partial_shape, item.dtype), item.dtype) for item in loop.accumulators]

    def format_partial_results(source: Source, point: Point) -> list[str]:
        return [source.format_element(address, dtype, partial_shape, point) for address, dtype in buffers]

    def store_partial_results(source: Source, point: Point, results: Sequence[str]) -> None:
        for element, result in zip(format_partial_results(source, point), results, strict=True):
            source.emit_store(element, result)

    first_loop = dataclasses.replace(loop, emit_epilogue=store_partial_results)
    _emit_block_reduction(writer, first_loop, lanes, partition_count)
    second_loop = dataclasses.replace(
        loop,
        reduced_shape=(partition_count,),
        is_along_rows=True,
        emit_terms=lambda source, kept, partition: format_partial_results(source, kept + partition),
        allows_partitions=False,
    )
    emit_reduction_loop(writer, second_loop)


def _select_lane_count(result_count: int, term_count: int, is_along_rows: bool) -> int:
    """Return how many threads of a block share a result: a power of two, chosen so that loads are coalesced."""
    saturating_lanes = SATURATING_THREAD_COUNT // result_count
    if result_count * term_count <= THREADS_PER_BLOCK * _FEW_STEPS:
        limit = min(THREADS_PER_BLOCK // result_count, term_count)
    elif is_along_rows:
        limit = min(THREADS_PER_BLOCK, max(saturating_lanes, _WARP_SIZE), term_count // _MIN_STEPS)
    else:
        coalescing_lanes = 32 if result_count <= 1024 else 8  # which leaves 8 or 32 adjacent results to a block
        limit = min(
            max(THREADS_PER_BLOCK // result_count, coalescing_lanes), saturating_lanes, term_count // _MIN_STEPS
        )
    return 1 << (max(limit, 1).bit_length() - 1)


def _emit_block_reduction(writer: KernelWriter, loop: ReductionLoop, lanes: int, partition_count: int) -> None:
    """With several partitions, each has its own results, and the epilogue gets its number as a last index."""
    results_per_block = THREADS_PER_BLOCK // lanes
    lane_stride = 1 if loop.is_along_rows else results_per_block
    step_count = max(estimate_element_count(loop.reduced_shape) // (lanes * partition_count), 1)
    accumulators = loop.accumulators
    if step_count > _LONG_SUM or any(isinstance(dim, Node) for dim in loop.reduced_shape):
        accumulators = [accumulator.widen_sum() for accumulator in accumulators]
    unroll_factor = select_unroll_factor(estimate_element_count(loop.kept_shape + loop.reduced_shape))
    block_count = divide_rounding_up(estimate_element_count(loop.kept_shape), results_per_block) * partition_count

    with writer.emit_function(block_count * THREADS_PER_BLOCK, step_count) as source:
        result_count = source.count_elements(loop.kept_shape)
        lane = source.declare(f"threadIdx.x / {lane_stride} % {lanes}", "const u32")
        offset_in_block = f"threadIdx.x / {lanes}" if loop.is_along_rows else f"threadIdx.x % {results_per_block}"
        item_count = multiply(_count_groups(result_count, results_per_block), partition_count)
        with source.emit_loop("block", item_count, "blocks") as item:
            offset_type = select_counter_type(result_count)
            first_offset = f"({offset_type}){item} / {partition_count} * {results_per_block}"
            offset = source.declare(f"{first_offset} + {offset_in_block}", f"const {offset_type}")
            variables = [accumulator.declare_variable(source) for accumulator in accumulators]

            def emit_step(term_offset: str) -> None:
                terms = loop.emit_terms(source, point, source.unravel_offset(term_offset, loop.reduced_shape))
                for accumulator, variable, term in zip(accumulators, variables, terms, strict=True):
                    accumulator.emit_update(source, variable, term)

            with source.emit_braces(f"if ({offset} < {result_count})"):
                point = source.unravel_offset(offset, loop.kept_shape)
                source.emit_unrolled_loop(
                    start=f"{item} % {partition_count} * {lanes} + {lane}",
                    stop=source.count_elements(loop.reduced_shape),
                    step=lanes * partition_count,
                    emit_body=emit_step,
                    unroll_factor=unroll_factor if step_count >= unroll_factor else 1,
                )
            if lanes > 1:
                for accumulator, variable in zip(accumulators, variables, strict=True):
                    arguments = f"{variable}, {accumulator.format_lambda(source)}"
                    source.emit(f"{variable} = reduce_across_threads<{lanes}, {lane_stride}>({arguments});")
            with source.emit_braces(f"if ({lane} == 0 && {offset} < {result_count})"):
                result_point = source.unravel_offset(offset, loop.kept_shape)
                if partition_count > 1:
                    result_point += (f"({item} % {partition_count})",)
                loop.emit_epilogue(source, result_point, variables)


def _count_groups(count: Int, group_size: int) -> Int:
    if isinstance(count, int):
        return divide_rounding_up(count, group_size)
    return f"(({count} + {group_size - 1}) / {group_size})"
