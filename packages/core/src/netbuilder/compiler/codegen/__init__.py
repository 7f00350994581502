"""The two levels of IR that all back ends share, between a schedule and generated code.

| Module | Job |
|---|---|
| `block_plan` | `BlockPlan`: the guards, kernels, buffers and successors of a block. |
| `kernel_ir` | `KernelIR`: the iteration domain, loads, stores and affine indices of a kernel. |
| `region_plan` | `plan_region`, the entry point, and what an executor needs to know about a region. |
| `block_planning`, `kernel_lowering`, `buffer_allocation` | Build those levels. |
| `evaluator` | The base class for rendering expressions. |
| `frame_layout` | Where blobs and buffers are at run time. |
| `wavefronts` | The sequences of maps that can sweep their rows together. |
| `cost_model` | The estimated run time of blocks and kernels. |
| `printer` | Both levels as text. |

A back end chooses the loop schedule of each kernel, such as SIMD tiles or CUDA threads, and renders it.
"""
