"""Matmuls by cuBLAS that a CUDA graph can capture.

CuPy rejects its own cuBLAS calls during a capture, so this has its own handle, with a fixed stream and workspace.
"""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from typing import Any

from netbuilder.extend.tensor_ir import DType

WORKSPACE_BYTES = 32 << 20


def load_library() -> Any:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


class Blas:
    def __init__(self, stream: int, workspace_address: int) -> None:
        self._library = load_library()
        self._handle = c_void_p()
        self._call_function("cublasCreate_v2", byref(self._handle))
        self._call_function("cublasSetStream_v2", self._handle, c_void_p(stream))
        self._call_function(
            "cublasSetWorkspace_v2", self._handle, c_void_p(workspace_address), c_size_t(WORKSPACE_BYTES)
        )

    def _call_function(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise RuntimeError(f"{function} failed with status {status}")

    def launch_matmul(
        self, dtype: DType, sizes: Sequence[int], addresses: Sequence[int], is_transposed: Sequence[bool]
    ) -> None:
        """Compute `result = left @ right` for batches of row-major matrices, at `addresses` in that order.

        `sizes` are the batch size, the row count, the inner size and the column count. `is_transposed` says how each
        operand is stored. cuBLAS takes column-major matrices, so it computes `right.T @ left.T`.
        """
        batch_size, row_count, inner_size, column_count = sizes
        left, right, result = addresses
        is_left_transposed, is_right_transposed = is_transposed
        type_letter, scalar_type = ("S", c_float) if dtype.itemsize == 4 else ("D", c_double)
        self._call_function(
            f"cublas{type_letter}gemmStridedBatched_64",
            self._handle,
            int(is_right_transposed),
            int(is_left_transposed),
            c_int64(column_count),
            c_int64(row_count),
            c_int64(inner_size),
            byref(scalar_type(1)),  # alpha
            *_describe_batch(right, inner_size if is_right_transposed else column_count, inner_size * column_count),
            *_describe_batch(left, row_count if is_left_transposed else inner_size, row_count * inner_size),
            byref(scalar_type(0)),  # beta
            *_describe_batch(result, column_count, row_count * column_count),
            c_int64(batch_size),
        )


def _describe_batch(address: int, leading_dimension: int, batch_stride: int) -> tuple[Any, ...]:
    return c_void_p(address), c_int64(max(leading_dimension, 1)), c_int64(batch_stride)
