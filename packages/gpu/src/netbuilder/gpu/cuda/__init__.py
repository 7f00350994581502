"""Renders block plans and kernel IR as CUDA source. This needs neither CuPy nor a device.

A region becomes a state machine, `dispatch_next_stage`, which a single thread runs: it computes the scalars, tests the
guards and takes the branches. When it reaches work on arrays it returns the number of a *stage*, and its next call
continues after that stage. The kernel `control` calls it, and runs the small stages itself. A large stage has its own
kernels, which are predicated on the current stage number. So the host can launch many iterations speculatively.

A stage is a list of *launch groups*, each of which is one launch. A group runs independent *device functions*
concurrently, on separate thread blocks. A device function computes a fused kernel, or one step of it.
"""
