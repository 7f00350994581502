"""Parallel updates of rows whose indices may repeat. Each row belongs to one partition, which updates it in order."""

from collections.abc import Callable, Iterator

from netbuilder.extend.tensor_ir import BOOL, INT64

from ..llvm.kernel_writer import KernelWriter
from ..llvm.loops import emit_loop
from ..llvm.values import Int, Value, make_constant, to_value

_BATCH_SIZE = 1024  # iterations
_MIN_STRIPE_BYTES = 512  # of adjacent rows in one partition, to avoid false sharing


def emit_partition_iterations(
    writer: KernelWriter, get_row_index: Callable[[Int], Int], row_bytes: int
) -> Iterator[tuple[Int, Int]]:
    """Loop over the iterations of the first axis that update a row of the writer's partition.

    Yields each iteration with a later one, to prefetch for.
    """
    builder = writer.builder
    ops = writer.scope.ops
    length = writer.sizes[0]
    partition = writer.partition
    if partition is None:
        for iteration in emit_loop(builder, 0, length):
            yield iteration, builder.compute_prefetch_index(iteration, length)
        return

    rows_per_stripe = 1 << (_MIN_STRIPE_BYTES // max(row_bytes, 1)).bit_length()
    selected = builder.allocate_stack(f"[{_BATCH_SIZE} x i64]")

    def load_selected(index: Int) -> str:
        return builder.load(builder.compute_address(selected, INT64, index), INT64).name

    for batch_start in emit_loop(builder, 0, length, _BATCH_SIZE):
        counter = builder.create_variable(make_constant(0, INT64))
        batch_stop = builder.minimum(builder.add(batch_start, _BATCH_SIZE), length)
        for iteration in emit_loop(builder, batch_start, batch_stop):  # a filter without branches
            builder.store(to_value(iteration), builder.compute_address(selected, INT64, counter.load().name))
            stripe = builder.divide(get_row_index(iteration), rows_per_stripe)
            owner = builder.assign(f"urem i64 {stripe}, {partition.total}")
            is_selected = Value(builder.assign(f"icmp eq i64 {owner}, {partition.number}"), BOOL)
            counter.store(ops.add(counter.load(), ops.cast(is_selected, INT64)))
        selected_count = counter.load().name
        for index in emit_loop(builder, 0, selected_count):
            prefetch_index = builder.compute_prefetch_index(index, selected_count)
            yield load_selected(index), load_selected(prefetch_index)
