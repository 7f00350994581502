"""The host side of a run: devices, memory, NVRTC, cuBLAS and kernel launches."""
