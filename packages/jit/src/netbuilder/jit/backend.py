"""The back end object. LLVM is loaded only when a region is compiled."""

from netbuilder import proto
from netbuilder.extend.compiler import CompiledRegion, Region

from .runtime import numpy_abi


class NativeBackend:
    name = "jit"
    device_type: int = proto.CPU

    def missing(self) -> str:
        return numpy_abi.describe_incompatibility()

    def compile(self, region: Region) -> CompiledRegion:
        from .executor import NativeRegion

        return NativeRegion(region)
