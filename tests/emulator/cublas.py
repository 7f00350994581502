"""cuBLAS as its manual specifies it, with column-major matrices."""

import functools

import numpy as np

from .device import assert_not_capturing, counts, enqueue_work, get_device_bytes

GEMM_DTYPES = {"cublasSgemmStridedBatched_64": np.float32, "cublasDgemmStridedBatched_64": np.float64}
SETUP_FUNCTIONS = ("cublasCreate_v2", "cublasSetStream_v2", "cublasSetWorkspace_v2")


class Cublas:
    def __getattr__(self, name):
        if name in GEMM_DTYPES:
            dtype = np.dtype(GEMM_DTYPES[name])
            return lambda _handle, *arguments: enqueue_work(functools.partial(run_gemm, dtype, *arguments))
        assert name in SETUP_FUNCTIONS
        return lambda *_: assert_not_capturing(name)


def run_gemm(dtype, transposes_a, transposes_b, *arguments):
    values = [getattr(argument, "_obj", argument).value for argument in arguments]  # `_obj` undoes `byref`
    m, n, k, alpha = values[:4]
    a_location, b_location, c_location = values[4:7], values[7:10], values[11:14]
    beta, batch_size = values[10], values[14]

    def view_matrices(location, row_count, column_count, is_transposed=False):
        if is_transposed:
            return view_matrices(location, column_count, row_count).mT
        address, leading_dimension, batch_stride = location
        assert leading_dimension >= max(row_count, 1)
        shape = (batch_size, row_count, column_count)
        byte_count = batch_size * batch_stride * dtype.itemsize
        if not byte_count:
            return np.empty(shape, dtype)
        strides = np.array([batch_stride, 1, leading_dimension]) * dtype.itemsize
        return np.ndarray(shape, dtype, get_device_bytes(address, byte_count), 0, strides)

    assert (alpha, beta) == (1, 0)
    counts["library_matmuls"] += 1
    product = view_matrices(a_location, m, k, transposes_a) @ view_matrices(b_location, k, n, transposes_b)
    view_matrices(c_location, m, n)[...] = product
