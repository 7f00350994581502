"""The properties of a processor that generated code depends on."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm

X86_SPIN_HINT = "call void @llvm.x86.sse2.pause()"


class Target(NamedTuple):
    vector_bytes: int
    vector_registers: int
    spin_hint: str = X86_SPIN_HINT  # the instruction for the body of a spin loop


@functools.cache
def detect_host_target() -> Target:
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return Target(vector_bytes=64, vector_registers=32)
    if features.get("avx"):
        return Target(vector_bytes=32, vector_registers=16)
    if "sse2" in features:
        return Target(vector_bytes=16, vector_registers=16)
    return Target(vector_bytes=16, vector_registers=32, spin_hint="")  # AArch64


@functools.cache
def has_fused_multiply_add() -> bool:
    """Return whether `llvm.fmuladd` rounds once on this processor. On AArch64, which lists no such feature, it does."""
    return bool(llvm.get_host_cpu_features().get("fma", True))
