"""The target-independent compiler: from a control-flow graph to blocks of fused kernels."""
