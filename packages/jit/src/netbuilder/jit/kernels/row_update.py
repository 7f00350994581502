"""`update_rows`: one loop over the indices, with the kernels of the body inside it."""

from netbuilder.extend.compiler import KernelIR, RowAccess, RowUpdate, estimate_element_count
from netbuilder.extend.tensor_ir import Node

from ..llvm.expressions import emit_scalar_assignment, make_point
from ..llvm.kernel_writer import KernelWriter, emit_base_copies
from ..llvm.scope import Scope
from ..llvm.values import Int
from .repeated_indices import emit_partition_iterations


def emit_row_update(writer: KernelWriter) -> None:
    builder = writer.builder
    update = writer.kernel.row_update
    assert update is not None
    tables = update.rows[: writer.kernel.root.params.body.table_count]
    body_scope = _create_body_scope(writer.scope, update)

    def get_table_index(iteration: Int) -> Int:
        return writer.create_evaluator(make_point(iteration)).evaluate(update.table_index).name

    def compute_row_address(access: RowAccess, row_index: Int) -> str:
        pointer = writer.outputs.get(access.array) or writer.scope.pointers[access.array]
        row_length = estimate_element_count(access.row.shape, dynamic_size=1)
        return builder.compute_address(pointer, access.row.dtype, builder.multiply(row_index, row_length))

    min_row_bytes = min(_get_row_bytes(table.row) for table in tables)
    for iteration, prefetched_iteration in emit_partition_iterations(writer, get_table_index, min_row_bytes):
        prefetched_index = get_table_index(prefetched_iteration)
        for table in tables:
            builder.prefetch(compute_row_address(table, prefetched_index), _get_row_bytes(table.row))
        evaluator = writer.create_evaluator(make_point(iteration))
        for access in update.rows:
            row_index = evaluator.evaluate_index(access.row_index).base
            body_scope.pointers[access.row] = compute_row_address(access, row_index)
        for step in update.steps:
            if isinstance(step, KernelIR):
                _emit_body_kernel(writer, body_scope, step)
            else:
                emit_scalar_assignment(body_scope, step)
        for (row, _, _), result in zip(update.rows, update.results, strict=False):
            builder.copy_bytes(body_scope.pointers[row], body_scope.pointers[result], _get_row_bytes(row))


def _get_row_bytes(row: Node) -> int:
    assert row.static_bytes is not None, "rows have static shapes"
    return row.static_bytes


def _create_body_scope(outer_scope: Scope, update: RowUpdate) -> Scope:
    scope = outer_scope.create_empty(outer_scope.builder)
    for inner, outer in update.invariants.items():
        if inner.shape:
            scope.pointers[inner] = outer_scope.pointers[outer]
        else:
            scope.scalars[inner] = outer_scope.get_scalar(outer)
    return scope


def _emit_body_kernel(writer: KernelWriter, scope: Scope, kernel: KernelIR) -> None:
    """Emit `kernel` with its results on the stack."""
    outputs = {}
    for node in kernel.stored:
        if node in kernel.aliases:
            outputs[node] = scope.pointers[kernel.aliases[node]]
        else:
            outputs[node] = scope.builder.allocate_stack(f"[{_get_row_bytes(node)} x i8], align 32")
    emit_base_copies(scope, kernel, outputs)
    KernelWriter(scope, writer.rules, kernel, outputs).emit_kernel()
    scope.pointers.update(outputs)
