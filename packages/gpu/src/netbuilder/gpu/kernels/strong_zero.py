"""The slow path of a matmul with a strong zero.

Such a matmul first runs as an ordinary one. Only sums that are NaN can differ, so only those are computed again.
"""

from netbuilder.extend.tensor_ir import Primitive, primitives

from ..cuda.kernel_writer import KernelWriter
from ..cuda.source import Point, Source
from ..cuda.syntax import Int


def emit_matmul_term(writer: KernelWriter, source: Source, point: Point, k: Int, multiplication: Primitive) -> str:
    """Return term `k` of the element at `point`."""
    *batch, row, column = point
    factors = [writer.load_operand(source, 0, (*batch, row, k)), writer.load_operand(source, 1, (*batch, k, column))]
    dtype = writer.kernel.root.dtype
    return f"({source.element_rules[multiplication](factors, dtype, dtype)})"


def emit_strong_sum(writer: KernelWriter, source: Source, point: Point, lvalue: str) -> None:
    """If the ordinary sum in `lvalue` is NaN, compute it again without the terms that have a factor of 0."""
    with source.emit_braces(f"if ({lvalue} != {lvalue})"):
        accumulator = source.declare(0, "f64")
        with source.emit_loop(0, source.count_elements(writer.kernel.root.inputs[0].shape[-1:])) as k:
            source.emit(f"{accumulator} += {emit_matmul_term(writer, source, point, k, primitives.STRONG_MULTIPLY)};")
            source.emit(f"if ({accumulator} != {accumulator}) break;")
        source.emit(f"{lvalue} = {accumulator};")


def recompute_nan_sums(writer: KernelWriter) -> None:
    """Scan the result that a library has stored, and replace the sums that are NaN."""
    node = writer.kernel.root
    with writer.emit_parallel_loop(node.shape) as (source, point):
        emit_strong_sum(writer, source, point, writer.format_output(source, node, point))
