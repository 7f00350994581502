"""Prefetches the next rows of a large matrix while a kernel works on the current ones.

In a kernel with stages, only the first stage that reads a matrix would wait for memory, which would be idle during the
others. So each of the first two such stages prefetches one half of the next tile, at half the rate at which it reads.
"""

from typing import NamedTuple

from netbuilder.extend.compiler import KernelIR, Load, RowTiling, estimate_element_count
from netbuilder.extend.tensor_ir import Node

from ..llvm.expressions import Evaluator
from ..llvm.scope import Scope
from ..llvm.values import Int

_MIN_MATRIX_BYTES = 1 << 24  # a smaller one is likely to be in the L3 cache
_MAX_TILE_BYTES = 1 << 18  # two tiles must fit the L2 cache
_ASSUMED_DYNAMIC_SIZE = 1 << 16
_CACHE_LINE_BYTES = 64


class TilePrefetch(NamedTuple):
    """When `load` reads at some offset, the element at `origin + offset // 2` is prefetched."""

    load: Load
    origin: Int


def plan_prefetches(scope: Scope, kernel: KernelIR, stage: KernelIR, first_point: Evaluator) -> list[TilePrefetch]:
    """Return the prefetches of `stage`. `first_point` evaluates its expressions at the start of the current tile."""
    tiling = kernel.row_tiling
    assert tiling is not None
    builder = scope.builder
    prefetches = []
    for load in {load.array: load for load in stage.loads if _is_prefetchable(load, tiling)}.values():
        readers = [other for other in kernel.stages if any(item.array is load.array for item in other.loads)]
        is_input = all(load.array not in other.members for other in kernel.stages)
        if is_input and len(readers) > 1 and stage in readers[:2]:
            tile_length = _count_tile_elements(load, tiling)
            tile_start = first_point.evaluate_offset(load.shape, load.indices).base
            distance = tile_length + readers.index(stage) * tile_length // 2
            prefetches.append(TilePrefetch(load, builder.add(builder.divide(tile_start, 2), distance)))
    return prefetches


def emit_prefetch(scope: Scope, prefetch: TilePrefetch, evaluator: Evaluator, lanes: int) -> None:
    builder = scope.builder
    array = prefetch.load.array
    offset = evaluator.evaluate_offset(prefetch.load.shape, prefetch.load.indices)
    if offset.step != 1:
        return
    start = builder.add(prefetch.origin, builder.divide(offset.base, 2))
    _prefetch_elements(scope, array, start, lanes // 2)


def prefetch_next_rows(scope: Scope, kernel: KernelIR, evaluator: Evaluator, lanes: int) -> None:
    """If `kernel` reduces one row of a large matrix, prefetch the row after it, which a loop is likely to read next."""
    if len(kernel.domain) != 1:
        return
    for load in kernel.loads:
        if len(load.shape) == 2 and (load.array.static_bytes or 0) >= _MIN_MATRIX_BYTES:
            offset = evaluator.evaluate_offset(load.shape, load.indices)
            if offset.step == 1:
                row_length = scope.get_sizes(load.shape)[1]
                _prefetch_elements(scope, load.array, scope.builder.add(offset.base, row_length), lanes)


def _prefetch_elements(scope: Scope, array: Node, start: Int, count: int) -> None:
    builder = scope.builder
    for element in range(0, count, _CACHE_LINE_BYTES // array.dtype.itemsize):
        address = builder.compute_address(scope.pointers[array], array.dtype, builder.add(start, element))
        builder.call("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 2", "i32 1")  # a read, into L2


def _count_tile_elements(load: Load, tiling: RowTiling) -> int:
    """Return 0 if the length of a row is dynamic."""
    return tiling.tile_size * estimate_element_count(load.shape[tiling.rank :], dynamic_size=0)


def _is_prefetchable(load: Load, tiling: RowTiling) -> bool:
    item_size = load.array.dtype.itemsize
    return (
        not any(index.is_indirect for index in load.indices)
        and estimate_element_count(load.shape, _ASSUMED_DYNAMIC_SIZE) * item_size >= _MIN_MATRIX_BYTES
        and 0 < _count_tile_elements(load, tiling) * item_size <= _MAX_TILE_BYTES
    )
