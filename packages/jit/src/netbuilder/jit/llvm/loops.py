"""Loops. Each function is a generator: the body of a Python `for` over it emits the body of the loop.

A loop whose bounds are constant and that has at most one iteration is unrolled.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .builder import Builder, Variable
from .values import Int, to_value


class Partition(NamedTuple):
    """One of `total` ranges into which the iterations of a loop are split, for threads to run."""

    number: str
    total: Int


def emit_loop(builder: Builder, start: Int, stop: Int, step: int = 1) -> Iterator[Int]:
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from range(start, stop, step)
        return
    counter = builder.allocate_stack("i64")
    body_label = builder.create_name("loop")
    end_label = builder.create_name("end.loop")
    builder.emit(f"store i64 {start}, ptr {counter}")
    has_constant_bounds = isinstance(start, int) and isinstance(stop, int)
    is_entered = "true" if has_constant_bounds else builder.assign(f"icmp slt i64 {start}, {stop}")
    builder.branch(is_entered, body_label, end_label)
    builder.emit_label(body_label)
    index = builder.assign(f"load i64, ptr {counter}")
    yield index
    next_index = builder.add(index, step)
    builder.emit(f"store i64 {next_index}, ptr {counter}")
    builder.branch(builder.assign(f"icmp slt i64 {next_index}, {stop}"), body_label, end_label)
    builder.emit_label(end_label)


def emit_variable_step_loop(builder: Builder, size: Int, partition: Partition | None) -> Iterator[tuple[Variable, Int]]:
    """Loop while an index is less than a stop, and yield both. The body must increase the index."""
    start, stop = _compute_partition_bounds(builder, size, 1, partition) if partition else (0, size)
    counter = builder.create_variable(to_value(start))
    test_label, body_label, end_label = map(builder.create_name, ["test", "loop", "end.loop"])
    builder.jump(test_label)
    builder.emit_label(test_label)
    builder.branch(builder.assign(f"icmp slt {counter.load()}, {stop}"), body_label, end_label)
    builder.emit_label(body_label)
    yield counter, stop
    builder.jump(test_label)
    builder.emit_label(end_label)


def emit_nested_loops(
    builder: Builder, sizes: Sequence[Int], partition: Partition | None = None
) -> Iterator[tuple[Int, ...]]:
    """Loop over the indices of `sizes`. `partition` applies to the outermost loop whose size is not 1."""
    if not sizes:
        with _emit_if_last_partition(builder, partition):
            yield ()
        return
    is_trivial = sizes[0] == 1
    for index, _ in emit_chunked_loop(builder, sizes[0], [1], None if is_trivial else partition):
        for inner_indices in emit_nested_loops(builder, sizes[1:], partition if is_trivial else None):
            yield (index, *inner_indices)


def emit_chunked_loop(
    builder: Builder, size: Int, widths: Sequence[int], partition: Partition | None = None
) -> Iterator[tuple[Int, int]]:
    """Loop over `size` elements in chunks, and yield the start and the width of each.

    Each of `widths` divides the one before it. The remainder after the last width is one chunk if `size` is constant,
    and otherwise single elements. `partition` applies to the chunks of the first width; the last partition also has
    all other chunks.
    """
    main_width, *remainder_widths = dict.fromkeys(widths if isinstance(size, int) else [*widths, 1])
    start = builder.round_down(size, main_width)
    bounds = _compute_partition_bounds(builder, size, main_width, partition) if partition else [0, start]
    for index in emit_loop(builder, bounds[0], bounds[1], main_width):
        yield index, main_width
    if start == size:
        return
    with _emit_if_last_partition(builder, partition):
        for width in remainder_widths:
            stop = builder.round_down(size, width)
            for index in emit_loop(builder, start, stop, width):
                yield index, width
            start = stop
        if isinstance(size, int) and isinstance(start, int) and start < size:
            yield start, size - start


def emit_masked_loop(
    builder: Builder, size: Int, width: int, masked_width: int, partition: Partition | None = None
) -> Iterator[tuple[Int, int, Int | None]]:
    """Loop over `size` elements in whole chunks of `width`, and over the remainder in chunks of `masked_width`.

    Yields the start and the width of each chunk and, in the remainder, the number of elements that are left.
    """
    remainder_start = builder.round_down(size, width)
    bounds = _compute_partition_bounds(builder, size, width, partition) if partition else [0, remainder_start]
    for index in emit_loop(builder, bounds[0], bounds[1], width):
        yield index, width, None
    with _emit_if_last_partition(builder, partition):
        for index in emit_loop(builder, remainder_start, size, masked_width):
            yield index, masked_width, builder.assign(f"sub nsw i64 {size}, {index}")


def _compute_partition_bounds(builder: Builder, size: Int, width: int, partition: Partition) -> list[Int]:
    chunk_count = builder.divide(size, width)
    bounds = []
    for offset in (0, 1):
        scaled = builder.multiply(chunk_count, builder.add(partition.number, offset))
        bounds.append(builder.multiply(builder.divide(scaled, partition.total), width))
    return bounds


def _emit_if_last_partition(builder: Builder, partition: Partition | None) -> contextlib.AbstractContextManager[None]:
    if partition is None:
        return contextlib.nullcontext()
    last_number = builder.add(partition.total, -1)
    return builder.emit_if(builder.assign(f"icmp eq i64 {partition.number}, {last_number}"))
