"""Prefetches the arrays that a map streams from main memory. The processor's own prefetcher stops at each page."""

from netbuilder.extend.compiler import Indices, KernelIR
from netbuilder.extend.tensor_ir import Node, Shape

from ..llvm.expressions import Evaluator
from ..llvm.kernel_writer import KernelWriter

_MIN_ARRAY_BYTES = 1 << 22
_DISTANCE_BYTES = 2048
_CACHE_LINE_BYTES = 64


def emit_stream_prefetches(writer: KernelWriter, evaluator: Evaluator, lanes: int) -> None:
    """Prefetch ahead of the point of `evaluator`, for each large array whose accesses are adjacent."""
    builder = writer.builder
    for array, (shape, indices) in _find_leading_accesses(writer.kernel).items():
        offset = evaluator.evaluate_offset(shape, indices)
        if offset.step != 1:
            continue
        pointer = writer.outputs.get(array) or writer.scope.pointers[array]
        item_size = array.dtype.itemsize
        for distance in range(_DISTANCE_BYTES, _DISTANCE_BYTES + lanes * item_size, _CACHE_LINE_BYTES):
            address = builder.compute_address(pointer, array.dtype, builder.add(offset.base, distance // item_size))
            builder.call("void", "llvm.prefetch.p0", f"ptr {address}", "i32 0", "i32 2", "i32 1")  # a read, into L2


def _find_leading_accesses(kernel: KernelIR) -> dict[Node, tuple[Shape, Indices]]:
    """Return the access of each large array that reaches an element first."""
    accesses = [(load.array, load.shape, load.indices) for load in kernel.loads]
    accesses += [(store.array, store.array.shape, store.indices) for store in kernel.stores]
    accesses.sort(key=lambda access: [index.constant for index in access[2]])
    return {
        array: (shape, indices)
        for array, shape, indices in accesses
        if (array.static_bytes or 0) >= _MIN_ARRAY_BYTES and not any(index.is_indirect for index in indices)
    }
