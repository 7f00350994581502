"""The choice of an algorithm for each matmul. Ours fuse its consumers, but NumPy's BLAS is faster on large matrices."""

import enum
from collections.abc import Sequence

from netbuilder.extend.compiler import KernelIR, MatmulLayout, estimate_element_count, has_contiguous_rows
from netbuilder.extend.tensor_ir import Dim, Node

from ..llvm.kernel_writer import Execution, KernelWriter
from ..llvm.numpy_calls import emit_gufunc_call
from .matmul_panels import L2_CACHE_BYTES, emit_panel_matmul, estimate_product, is_tall_matmul
from .matmul_streaming import MAX_SHORT_ROW_BYTES, MAX_THIN_SIZE, emit_streaming_matmul
from .matmul_tiles import get_inner_size
from .strong_zero import recompute_nan_sums

_L1_CACHE_BYTES = 1 << 15
# A packed panel must fit the L2 cache, and the left operand, which is read once for each panel, the L3.
_MAX_INNER_BYTES = 5000 * 4
_MAX_LEFT_BYTES = 12 << 20
_MAX_STRIDED_BYTES = 6 << 20  # packing a panel reads a short part of each row, which is slow from main memory
# In multiplications for one matrix of the result.
_MAX_UNPACKED_COST = 1 << 22
_MIN_SYMMETRIC_COST = 1 << 22
_MIN_LIBRARY_COST = 1 << 29
_MAX_STREAMED_INNER_SIZE = 1 << 17  # beyond it, the partial sums of float32 would have more rounding error than BLAS's
_MAX_STREAMED_RESULT_SIZE = 1 << 13  # in elements, if the inner size is dynamic
_LARGE_DYNAMIC_SIZE = 4096  # assumed where a kernel for small sizes would be much too slow for large ones


class _Algorithm(enum.Enum):
    LIBRARY = enum.auto()
    STREAMING = enum.auto()
    UNPACKED_PANELS = enum.auto()
    SMALL_PACKED_PANELS = enum.auto()
    PACKED_PANELS = enum.auto()


_LAYOUTS = {
    _Algorithm.LIBRARY: MatmulLayout.STRIDED_LIBRARY,
    _Algorithm.STREAMING: MatmulLayout.RIGHT_BY_ROWS,
    _Algorithm.UNPACKED_PANELS: MatmulLayout.RIGHT_BY_ROWS,
    _Algorithm.SMALL_PACKED_PANELS: MatmulLayout.ANY,
    _Algorithm.PACKED_PANELS: MatmulLayout.LEFT_BY_ROWS,
}


def select_matmul_layout(node: Node) -> MatmulLayout:
    return _LAYOUTS[_select_algorithm(node)]


def select_matmul_execution(kernel: KernelIR) -> Execution:
    return Execution.PROFILED_INLINE if _select_algorithm(kernel.root) is _Algorithm.LIBRARY else Execution.PARALLEL


def emit_matmul(writer: KernelWriter) -> None:
    node = writer.kernel.root
    algorithm = _select_algorithm(node)
    if algorithm is _Algorithm.STREAMING:
        emit_streaming_matmul(writer)
    elif algorithm is not _Algorithm.LIBRARY:
        emit_panel_matmul(writer, is_packed=algorithm is not _Algorithm.UNPACKED_PANELS)
    else:
        emit_gufunc_call(writer, core_sizes=[writer.sizes[-2], get_inner_size(writer), writer.sizes[-1]])
        if node.has_strong_zero:
            recompute_nan_sums(writer)


def _select_algorithm(node: Node) -> _Algorithm:
    left, right = node.inputs
    dims = (*left.shape[-2:], node.shape[-1])
    if node.dtype.kind == "f" and _has_unpredictable_size(node, dims):
        return _Algorithm.LIBRARY
    if _should_stream(node):
        return _Algorithm.STREAMING
    if node.dtype.kind == "f" and _is_faster_in_blas(node):
        return _Algorithm.LIBRARY

    _, inner, columns = dims
    item_size = node.dtype.itemsize
    is_small = estimate_product(*dims) <= _MAX_UNPACKED_COST
    right_bytes = estimate_product(inner, columns) * item_size
    can_pack = isinstance(inner, int) and inner * item_size <= _MAX_INNER_BYTES
    if can_pack and not is_small:
        return _Algorithm.PACKED_PANELS
    if can_pack and (right.is_transposed or right_bytes > _L1_CACHE_BYTES):
        return _Algorithm.SMALL_PACKED_PANELS
    is_right_cached = _is_thin(columns) and right_bytes <= L2_CACHE_BYTES and has_contiguous_rows(left)
    if node.dtype.kind != "f" or is_small or is_right_cached:
        return _Algorithm.UNPACKED_PANELS
    return _Algorithm.LIBRARY


def _has_unpredictable_size(node: Node, dims: Sequence[Dim]) -> bool:
    """Return whether two of `dims` are dynamic. A stack whose third size is small still suits our kernels."""
    static_sizes = [dim for dim in dims if isinstance(dim, int)]
    is_thin_stack = len(node.shape) > 2 and any(size <= 2 * MAX_THIN_SIZE for size in static_sizes)
    return len(static_sizes) < 2 and not is_thin_stack


def _is_faster_in_blas(node: Node) -> bool:
    left, right = node.inputs
    rows, inner = left.shape[-2:]
    columns = node.shape[-1]
    item_size = node.dtype.itemsize
    cost = estimate_product(rows, inner, columns)
    if _is_symmetric(node) and (cost >= _MIN_SYMMETRIC_COST or isinstance(inner, Node)):
        return True  # it computes half of the result
    if isinstance(inner, Node) and len(node.shape) == 2:
        return True  # panels would be many times slower if it were large
    if (_is_thin(columns) or is_tall_matmul(node)) and has_contiguous_rows(left):
        return False  # the left operand is read from memory only a few times
    left_bytes = estimate_product(rows, inner) * item_size
    is_packing_slow = _estimate_large_product(inner, columns) * item_size > _MAX_STRIDED_BYTES
    return cost >= _MIN_LIBRARY_COST or left_bytes > _MAX_LEFT_BYTES or (is_packing_slow and not right.is_transposed)


def _should_stream(node: Node) -> bool:
    """Return whether one operand is thin, and the other exceeds the cache and has its rows along the inner axis."""
    left, right = node.inputs
    rows, inner = left.shape[-2:]
    columns = node.shape[-1]
    item_size = node.dtype.itemsize
    if item_size < 4 or estimate_product(inner) > _MAX_STREAMED_INNER_SIZE:
        return False
    if isinstance(inner, Node):
        is_result_small = _is_thin(min(rows, columns, key=_estimate_large_product)) and (
            _estimate_large_product(rows, columns) <= _MAX_STREAMED_RESULT_SIZE
        )
        return is_result_small and len(node.shape) == 2 and has_contiguous_rows(right)
    candidates = [(rows, columns)] if has_contiguous_rows(right) else []
    if not has_contiguous_rows(left):
        candidates.append((columns, rows))
    for thin_dim, long_dim in candidates:
        row_bytes = _estimate_large_product(long_dim) * item_size
        max_size = MAX_THIN_SIZE if row_bytes > MAX_SHORT_ROW_BYTES else MAX_THIN_SIZE // 2
        if _is_thin(thin_dim, max_size) and estimate_product(inner) * row_bytes > L2_CACHE_BYTES:
            return True
    return False


def _is_thin(dim: Dim, max_size: int = MAX_THIN_SIZE) -> bool:
    return isinstance(dim, int) and 0 < dim <= max_size


def _is_symmetric(node: Node) -> bool:
    return any(first.is_transposed and first.inputs[0] is second for first, second in (node.inputs, node.inputs[::-1]))


def _estimate_large_product(*dims: Dim) -> int:
    return estimate_element_count(dims, _LARGE_DYNAMIC_SIZE)
