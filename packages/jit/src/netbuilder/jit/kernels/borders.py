"""The border of a slice assignment that does not run in place: the elements outside the box that it assigns."""

from collections.abc import Sequence

from netbuilder.extend.compiler import get_storage_node
from netbuilder.extend.tensor_ir import Node

from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_nested_loops
from ..llvm.values import Int, to_value


def emit_border_copy(writer: KernelWriter, update: Node) -> None:
    """Copy the border from the base of `update`, or set it to zero if the base has no buffer.

    The partitions split the rows as in the kernel's own loops, so a cache line tends to stay with one thread.
    """
    builder = writer.builder
    sizes = writer.scope.get_sizes(update.shape)
    domain = writer.scope.get_sizes(writer.kernel.shape)
    starts = [_get_start(writer, start) for start in update.inputs[2:]]
    lengths: list[Int] = []  # of the loops over the earlier axes
    is_within_row = False  # whether those include the first axis of the domain
    for axis, (domain_axis, _) in enumerate(update.params.strides):
        size, start = sizes[axis], starts[axis]
        length = 1 if domain_axis is None else domain[domain_axis]
        if length != size:
            stop = builder.add(start, length)
            counts = [start, builder.add(size, builder.multiply(stop, -1))]
            if not is_within_row:
                counts = _restrict_to_outer_rows(writer, counts, domain)
            slab_size = builder.multiply(*sizes[axis + 1 :])
            for outer_indices in emit_nested_loops(builder, lengths, writer.partition):
                row = _compute_row(writer, sizes[:axis], starts[:axis], outer_indices)
                for first, count in zip([0, stop], counts, strict=True):
                    offset = builder.multiply(builder.add(builder.multiply(row, size), first), slab_size)
                    _emit_range_copy(writer, update, offset, builder.multiply(count, slab_size))
        lengths.append(1 if domain_axis is None else writer.sizes[domain_axis])
        if domain_axis == 0:
            starts[axis] = builder.add(start, writer.first_row or 0)
            is_within_row = True


def _restrict_to_outer_rows(writer: KernelWriter, counts: list[Int], domain: Sequence[Int]) -> list[Int]:
    """Return the lengths of the slabs before and after the box. They belong to its first and to its last row."""
    if writer.first_row is None:
        return counts
    ops = writer.scope.ops
    stop_row = writer.builder.add(writer.first_row, writer.sizes[0])
    conditions = [ops.equal(to_value(writer.first_row), 0), ops.equal(to_value(stop_row), to_value(domain[0]))]
    return [ops.select(condition, to_value(count), 0).name for condition, count in zip(conditions, counts, strict=True)]


def _get_start(writer: KernelWriter, start: Node) -> Int:
    value = writer.scope.get_scalar(start)
    return value.name if value.is_register else int(value.name)


def _compute_row(writer: KernelWriter, sizes: Sequence[Int], starts: Sequence[Int], indices: Sequence[Int]) -> Int:
    builder = writer.builder
    row: Int = 0
    for size, start, index in zip(sizes, starts, indices, strict=True):
        row = builder.add(builder.multiply(row, size), builder.add(start, index))
    return row


def _emit_range_copy(writer: KernelWriter, update: Node, offset: Int, element_count: Int) -> None:
    if element_count == 0:
        return
    builder = writer.builder
    byte_count = builder.multiply(element_count, update.dtype.itemsize)
    destination = builder.compute_address(writer.outputs[update], update.dtype, offset)
    base_pointer = writer.scope.pointers.get(get_storage_node(update.inputs[0]))
    if base_pointer is None:
        builder.call("void", "llvm.memset.p0.i64", f"ptr {destination}", "i8 0", f"i64 {byte_count}", "i1 false")
    else:
        builder.copy_bytes(destination, builder.compute_address(base_pointer, update.dtype, offset), byte_count)
