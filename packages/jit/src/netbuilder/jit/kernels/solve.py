"""Linear systems, which NumPy's own loop solves with its LAPACK."""

from ..llvm.kernel_writer import KernelWriter
from ..llvm.numpy_calls import emit_gufunc_call


def emit_solve(writer: KernelWriter) -> None:
    emit_gufunc_call(writer, core_sizes=writer.sizes[-2:])
