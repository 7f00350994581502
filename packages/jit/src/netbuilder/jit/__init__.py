"""The back end `jit`: native code for the CPU. Each region becomes one LLVM function, which runs without the GIL.

| Module | Job |
|---|---|
| `backend` | The entry point for the run time. |
| `executor` | Compiles a region, and runs it on a frame. |
| `rules` | The table with the rule for each primitive. |
| `kernels` | The loop schedule of each kind of kernel: SIMD, tiling and partitioning among threads. |
| `llvm` | Renders block plans and kernel IR as LLVM IR. |
| `runtime` | Machine code, the thread pool, NumPy's C interface and time slices. |
"""
