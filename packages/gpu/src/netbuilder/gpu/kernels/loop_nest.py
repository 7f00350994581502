"""Kernels whose points are independent of each other, apart from their reductions."""

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import THREAD_COUNT, THREAD_NUMBER
from .iteration import select_unroll_factor
from .reduction import emit_reduction


def emit_loop_nest(writer: KernelWriter) -> None:
    if writer.kernel.reductions:
        emit_reduction(writer)
        return
    shape = writer.kernel.shape
    point_count = estimate_element_count(shape)
    with writer.emit_function(point_count) as source:

        def emit_point(offset: str) -> None:
            writer.emit_body(writer.create_evaluator(source, source.unravel_offset(offset, shape)))

        stop = source.count_elements(shape)
        source.emit_unrolled_loop(THREAD_NUMBER, stop, THREAD_COUNT, emit_point, select_unroll_factor(point_count))
