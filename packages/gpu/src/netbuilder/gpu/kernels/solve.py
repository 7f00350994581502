"""Linear systems, each solved by one thread block."""

import numpy as np

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import THREADS_PER_BLOCK
from ..cuda.syntax import format_literal


def emit_solve(writer: KernelWriter) -> None:
    node = writer.kernel.root
    matrix, right_side = node.inputs
    # `solve_system` works in place, on copies of both operands.
    copies = [writer.allocate_scratch(matrix.shape, node.dtype), writer.outputs[node]]
    for operand_index, (operand, address) in enumerate(zip(node.inputs, copies, strict=True)):
        with writer.emit_parallel_loop(operand.shape) as (source, point):
            value = writer.load_operand(source, operand_index, point)
            source.emit_store(source.format_element(address, node.dtype, operand.shape, point), value)

    batch_shape = matrix.shape[:-2]
    thread_count = estimate_element_count(batch_shape) * THREADS_PER_BLOCK
    with writer.emit_function(thread_count, estimate_element_count(matrix.shape[-2:])) as source:
        size, column_count = source.get_sizes(right_side.shape[-2:])
        matrices, solutions = (source.get_pointer(address, node.dtype) for address in copies)
        with source.emit_loop("block", source.count_elements(batch_shape), "blocks") as system:
            arguments = [
                f"{matrices} + (i64){system} * {size} * {size}",
                f"{solutions} + (i64){system} * {size} * {column_count}",
                f"{size}, {column_count}",
                format_literal(np.nan, node.dtype),
            ]
            source.emit(f"solve_system({', '.join(arguments)});")
