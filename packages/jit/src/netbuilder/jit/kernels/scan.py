"""Scans along the last axis: cumulative sums, and the indices of true elements."""

from netbuilder.extend.compiler import KernelIR
from netbuilder.extend.tensor_ir import INT64

from ..llvm.expressions import make_point
from ..llvm.kernel_writer import Execution, KernelWriter
from ..llvm.loops import emit_loop, emit_nested_loops
from ..llvm.values import make_constant
from .iteration import should_outline_kernel


def emit_cumsum(writer: KernelWriter) -> None:
    builder = writer.builder
    *outer_sizes, length = writer.sizes
    for outer_indices in emit_nested_loops(builder, outer_sizes):
        # Adding to +0.0 would lose the sign of a leading -0.0.
        accumulator = builder.create_variable(make_constant(-0.0, writer.kernel.root.dtype))
        for index in emit_loop(builder, 0, length):
            point = make_point(*outer_indices, index)
            accumulator.store(writer.scope.ops.accumulate(accumulator.load(), writer.load_operand(0, point)))
            writer.emit_result(point, accumulator.load())


def select_nonzero_execution(kernel: KernelIR) -> Execution:
    return Execution.SERIAL if should_outline_kernel(kernel) else Execution.INLINE


def emit_nonzero(writer: KernelWriter) -> None:
    builder = writer.builder
    counter = builder.create_variable(make_constant(0, INT64))
    for index in emit_loop(builder, 0, writer.sizes[0]):
        point = make_point(index)
        with builder.emit_if(writer.load_operand(0, point).name):
            writer.emit_result(point, counter.load())
            counter.store(writer.scope.ops.add(counter.load(), 1))
