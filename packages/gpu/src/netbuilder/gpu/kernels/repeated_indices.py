"""Parallel updates whose indices may repeat.

Floats must be added in a fixed order for a run to be reproducible. So the updates are sorted by index, and the thread
that has the first of a group with equal indices applies the whole group in order.
"""

import contextlib
from collections.abc import Callable, Iterator

from netbuilder.extend.tensor_ir import INT64, Node, Shape, primitives

from ..cuda.kernel_writer import KernelWriter, estimate_element_count
from ..cuda.source import Point, Source
from ..cuda.syntax import Int
from .sort import MergeSort

# For each primitive, how many of its first inputs must be non-negative for its result to be.
_SIGN_OPERAND_COUNTS = {primitives.VIEW: 1, primitives.GATHER: 1, primitives.CUMSUM: 1, primitives.SCATTER: 2}


def _is_non_negative(node: Node) -> bool:
    if node.primitive is primitives.CONSTANT:
        return bool((node.params.value >= 0).all())
    operand_count = _SIGN_OPERAND_COUNTS.get(node.primitive)
    return operand_count is not None and all(map(_is_non_negative, node.inputs[:operand_count]))


def is_known_sorted(node: Node) -> bool:
    """Return whether the vector that `node` is or broadcasts never decreases, like the ids of segments."""
    primitive = node.primitive
    if primitive is primitives.WHERE and node.inputs[0].primitive is primitives.LESS:
        condition, _, index = node.inputs
        compared, bound = condition.inputs
        wraps_negative_index = (
            compared is index and bound.primitive is primitives.CONSTANT and not bound.params.value.any()
        )
        return wraps_negative_index and _is_non_negative(index) and is_known_sorted(index)
    if primitive is primitives.GATHER:
        return node.params.strides == ((0, 1),) and is_known_sorted(node.inputs[0])
    if primitive is primitives.VIEW:
        return is_known_sorted(node.inputs[0])
    if primitive is primitives.CUMSUM:
        return len(node.shape) == 1 and _is_non_negative(node.inputs[0])
    return primitive is primitives.IOTA


class KeyGroups:
    """The points of `shape`, ranked so that those with equal keys are adjacent. It sorts them unless `is_sorted`."""

    def __init__(
        self, writer: KernelWriter, shape: Shape, compute_key: Callable[[Source, Point], Int], is_sorted: bool
    ) -> None:
        self._shape = shape
        self._compute_key = compute_key
        self._needs_sort = not is_sorted and estimate_element_count(shape) > 1
        if self._needs_sort:
            self._keys = writer.allocate_scratch(shape, INT64)
            self._order = writer.allocate_scratch(shape, INT64)
            with writer.emit_parallel_loop(shape) as (source, point):
                key = compute_key(source, point)
                source.emit(f"{source.format_element(self._keys, INT64, shape, point)} = {key};")
            MergeSort(writer, self._keys, INT64, batch_shape=(), row_shape=shape).emit_functions(self._order)

    @contextlib.contextmanager
    def emit_if_first(self, source: Source, rank: str) -> Iterator[str]:
        """Emit code that runs only if `rank` is the first of its group. Yields the key."""
        key = source.declare(self._get_key(source, rank))
        previous_key = self._get_key(source, f"({rank} - ({rank} > 0))")
        with source.emit_braces(f"if ({rank} == 0 || {previous_key} != {key})"):
            yield key

    @contextlib.contextmanager
    def emit_group_loop(self, source: Source, first_rank: str, key: str) -> Iterator[Point]:
        """Loop over the points of a group. Its end is found first, so that the loads of several points can overlap."""
        end = source.declare(f"{first_rank} + 1", "i64")
        with source.emit_braces(f"for (; {end} < {source.count_elements(self._shape)}; {end}++)"):
            source.emit(f"if ({self._get_key(source, end)} != {key}) break;")
        with source.emit_loop(first_rank, end) as rank:
            yield source.unravel_offset(self._get_offset(source, rank), self._shape)

    def _get_offset(self, source: Source, rank: str) -> str:
        return source.declare(f"{source.get_pointer(self._order, INT64)}[{rank}]" if self._needs_sort else rank)

    def _get_key(self, source: Source, rank: str) -> Int:
        offset = self._get_offset(source, rank)
        if self._needs_sort:
            return f"{source.get_pointer(self._keys, INT64)}[{offset}]"
        return self._compute_key(source, source.unravel_offset(offset, self._shape))
