"""The thread schedule of each kind of kernel on a GPU. `jit.kernels` has the same modules."""
