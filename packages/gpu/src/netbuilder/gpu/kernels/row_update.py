"""`update_rows`. A thread updates one element of a row, or if the body mixes elements, a thread block the whole row."""

from netbuilder.extend.compiler import (
    ExpressionBuilder,
    KernelIR,
    RowUpdate,
    ScalarAssignment,
    create_domain,
    make_indices,
)
from netbuilder.extend.tensor_ir import DType, FusionClass, Node, Shape, primitives, topological_sort

from ..cuda.expressions import Evaluator
from ..cuda.kernel_writer import KernelWriter, ScratchAllocator, count_blocks, estimate_element_count
from ..cuda.source import THREADS_PER_BLOCK, Point, Source
from ..cuda.syntax import format_type, multiply
from .repeated_indices import KeyGroups, is_known_sorted

_ASSUMED_GROUP_SIZE = 4


def emit_row_update(writer: KernelWriter) -> None:
    kernel = writer.kernel
    update = kernel.row_update
    assert update is not None
    body: primitives.RowUpdateBody = kernel.root.params.body

    def get_table_index(source: Source, point: Point) -> str:
        return writer.create_evaluator(source, point).evaluate(update.table_index)

    indices = kernel.root.inputs[len(body.rows)]
    groups = KeyGroups(writer, kernel.shape, get_table_index, is_known_sorted(indices))
    is_elementwise = _is_elementwise(body)
    threads_per_row = estimate_element_count(body.rows[0].shape) if is_elementwise else THREADS_PER_BLOCK
    thread_count = estimate_element_count(kernel.shape) * threads_per_row

    with (
        writer.emit_function(thread_count, _ASSUMED_GROUP_SIZE) as source,
        source.emit_grid_stride_loop(multiply(source.count_elements(kernel.shape), threads_per_row)) as thread,
    ):

        def allocate_block_scratch(shape: Shape, dtype: DType) -> str:
            element_count = estimate_element_count(shape)
            address = writer.allocate_scratch((count_blocks(thread_count), element_count), dtype)
            pointer = f"{source.get_pointer(address, dtype)} + (i64)block * {element_count}"
            return source.declare(pointer, f"{format_type(dtype)}* const")

        rank = source.declare(f"{thread} / {threads_per_row}")
        with (
            groups.emit_if_first(source, rank) as table_index,
            groups.emit_group_loop(source, rank, table_index) as point,
        ):
            evaluator = writer.create_evaluator(source, point)
            evaluator.define(update.table_index, table_index)
            addresses = _bind_body_inputs(writer, evaluator, update)
            if is_elementwise:
                _emit_element_update(source, body, addresses, source.declare(f"{thread} % {threads_per_row}"))
            else:
                _emit_block_update(writer, source, update, addresses, allocate_block_scratch)


def _is_elementwise(body: primitives.RowUpdateBody) -> bool:
    """Return whether each element of the new rows depends only on the elements at its index, and on loop invariants."""
    shape = body.rows[0].shape
    if estimate_element_count(shape) == 0 or any(result.shape != shape for result in body.results):
        return False
    for node in topological_sort(body.results):
        fusion_class = node.primitive.fusion_class
        is_invariant_view = node.primitive is primitives.VIEW and node.inputs[0] in body.invariants
        is_aligned = node.shape == shape and (fusion_class is FusionClass.ELEMENTWISE or is_invariant_view)
        if fusion_class is not FusionClass.LEAF and not is_aligned:
            return False
    return True


def _bind_body_inputs(writer: KernelWriter, evaluator: Evaluator, update: RowUpdate) -> dict[Node, str]:
    """Return the address of each input of the body, in the iteration of `evaluator`."""
    source = evaluator.source
    addresses = {}
    for inner, outer in update.invariants.items():
        if inner.shape:
            addresses[inner] = source.get_pointer(writer.addresses[outer], outer.dtype)
        else:
            addresses[inner] = "&" + source.declare(source.get_scalar(outer), format_type(outer.dtype))
    for row, array, row_index in update.rows:
        index = evaluator.evaluate_index(row_index)
        pointer = source.get_pointer(writer.outputs.get(array) or writer.addresses[array], row.dtype)
        addresses[row] = f"{pointer} + (i64){index} * {estimate_element_count(row.shape)}"
    return addresses


def _emit_element_update(
    outer: Source, body: primitives.RowUpdateBody, addresses: dict[Node, str], offset: str
) -> None:
    source = Source(addresses, outer.element_rules, outer)
    domain = create_domain(body.rows[0].shape)
    point = source.unravel_offset(offset, body.rows[0].shape)
    builder = ExpressionBuilder(in_memory=addresses)
    evaluator = Evaluator(source, domain, point)
    values = [evaluator.evaluate(builder.get_element(result, make_indices(domain))) for result in body.results]
    for row, value in zip(body.rows, values, strict=False):
        source.emit_store(source.format_element(addresses[row], row.dtype, row.shape, point), value)
    outer.emit(*source.format_compound_statement())


def _emit_block_update(
    writer: KernelWriter,
    source: Source,
    update: RowUpdate,
    addresses: dict[Node, str],
    allocate_scratch: ScratchAllocator,
) -> None:
    for step in update.steps:
        if not isinstance(step, KernelIR):
            addresses[step.node] = "&" + _emit_thread_local_scalar(source, step, addresses)
            continue
        outputs = {}
        for node in step.members:
            if node in step.aliases:
                outputs[node] = addresses[step.aliases[node]]
            elif node in step.stored or not node.shape:
                outputs[node] = allocate_scratch(node.shape, node.dtype)
        inner_writer = KernelWriter(
            step,
            writer.rule_set,
            addresses=addresses,
            outputs=outputs,
            allocate_scratch=allocate_scratch,
            enclosing=source,
        )
        inner_writer.emit_kernel()
        addresses.update(outputs)
    for (row, _, _), result in zip(update.rows, update.results, strict=False):
        pointer_type = f"{format_type(row.dtype)}*"
        with source.emit_loop("threadIdx.x", estimate_element_count(row.shape), THREADS_PER_BLOCK) as offset:
            destination = f"(({pointer_type})({addresses[row]}))[{offset}]"
            source.emit(f"{destination} = (({pointer_type})({addresses[result]}))[{offset}];")
    source.emit("__syncthreads();")


def _emit_thread_local_scalar(outer: Source, assignment: ScalarAssignment, addresses: dict[Node, str]) -> str:
    source = Source(addresses, outer.element_rules, outer)
    variable = outer.declare(0, format_type(assignment.node.dtype))
    source.emit(f"{variable} = {Evaluator(source).evaluate(assignment.value)};")
    outer.emit(*source.format_compound_statement())
    return variable
