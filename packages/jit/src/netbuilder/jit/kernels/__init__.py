"""The loop schedule of each kind of kernel on a CPU. `gpu.kernels` has the same modules."""
